"""Lowers the attributes and methods of arrays, records, tuples and numbers."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from warmjit._infer import buffers, indexing, ir, reductions, stores, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ArrayView, StaticValue, TupleValue, Value, integer
from warmjit._program.architectures import VulkanArch
from warmjit._program.intrinsic_table import ABSENT
from warmjit._program.types.model import INT64, PARTS, Array, Record, Scalar, dtype_of, element_of
from warmjit._specialize import access

_OF_ARRAYS = (
    "shape, size, ndim, strides, dtype, itemsize, nbytes, T, flat, real and, if complex, imag"
)
_LIMITS = "min max eps epsneg resolution tiny bits nmant nexp iexp minexp maxexp precision".split()
_NOT_SINGLE = ir.Fault(ValueError, "`item` needs an array of exactly one item")
#: The attributes of a structured array that hide a field of the same name.
_BEFORE_FIELDS = ("shape", "size", "ndim", "strides", "dtype", "itemsize", "nbytes", "T", "flat")
_ARRAY_METHODS = f"view, reshape, ravel, transpose, fill, item, {', '.join(reductions.METHODS)}"


def attribute(frame: Frame, node: ast.Attribute, owner: Value) -> Value:
    """Lower a read of an attribute of `owner`."""
    name, fix = node.attr, "check the name against docs/vocabulary.md."
    owner = frame.present(node, owner)
    if place := place_of(frame, node, owner):
        return indexing.read(frame, place)
    if isinstance(owner, StaticValue):
        value = access.attribute_value(owner.type.value, name)
        if value is not access.NOTHING:
            return buffers.constant(frame, node, value)
        if isinstance(info := owner.type.value, (np.finfo, np.iinfo)) and name in _LIMITS:
            if (limit := getattr(info, name, None)) is not None:
                is_typed = name in _LIMITS[: _LIMITS.index("bits")]
                limit = info.dtype.type(limit) if is_typed else int(limit)
                return buffers.constant(frame, node, limit)
        if name == "type" and (item := element_of(owner.type.value)) and isinstance(item, Scalar):
            return owner  # bfloat16, which NumPy may not know.
        if getattr(owner.type.value, "__name__", "") == "warmjit.gpu":
            fix = ABSENT.get(name, fix)
    elif isinstance(owner, TupleValue):
        if name in owner.type.fields:
            return owner.items[owner.type.fields.index(name)]
    elif isinstance(owner, ArrayView):
        if not owner.type.is_record and (found := _of_array(frame, node, owner)):
            return found
        item = owner.type.item
        fix = f"arrays in kernels have {_OF_ARRAYS}, and the methods {_ARRAY_METHODS}."
        fix = f"choose among the fields of {item}." if isinstance(item, Record) else fix
    elif name == "value" and owner.type is INT64:
        return owner  # An IntEnum's member is an int64.
    elif name in ("real", "imag"):
        number, kind = frame.number(node, owner, "this")
        if kind in PARTS:
            return ir.Operation(PARTS[kind], name, (number,))
        return number if name == "real" else values.convert(values.ZERO, kind)
    raise frame.error(node, f"a kernel cannot read the attribute `{name}` of this.", fix)


def place_of(frame: Frame, node: ast.Attribute, owner: Value) -> ArrayView | None:
    """Return the memory of a field, or of the `real` or `imag` of a complex array, or else None."""
    if not isinstance(owner, ArrayView):
        return None
    item, name = owner.type.item, node.attr
    if isinstance(item, Record):
        own = owner.type.ndim and name in _BEFORE_FIELDS
        if name in (item.dtype.names or ()) and not own:
            return indexing.field(frame, node, owner, name)
    elif name in ("real", "imag") and item in PARTS:
        offset = item.alignment if name == "imag" else 0
        return indexing.part_of(frame, node, owner, PARTS[item], offset)
    return None


def _of_array(frame: Frame, node: ast.Attribute, array: ArrayView) -> Value | None:
    """Return one of an array's own attributes, or None if it has none of that name."""
    kind = array.type
    match node.attr:
        case "shape":
            return values.pack(array.shape)
        case "size":
            return values.product(array.shape)
        case "ndim":
            return ir.Const(INT64, kind.ndim)
        case "strides":
            unit = 1 if kind.loose else kind.item.size
            return values.pack(integer("mul", stride, unit) for stride in array.strides)
        case "dtype":
            return values.static(dtype_of(kind.item))
        case "itemsize":
            return ir.Const(INT64, kind.item.size)
        case "nbytes":
            return integer("mul", values.product(array.shape), kind.item.size)
        case "T":
            return _transposed(array)
        case "flat" if kind.ndim > 1 and not kind.contiguous:
            return values.instance(np.flatiter, base=array)
        case "flat":
            return _flattened(frame, node, array)
        case "real":
            return array
    return None


def _transposed(array: ArrayView) -> ArrayView:
    kind = replace(array.type, contiguous=array.type.contiguous and array.type.ndim < 2)
    return ArrayView(kind, array.data, array.shape[::-1], array.strides[::-1])


def _flattened(frame: Frame, node: ast.expr, array: ArrayView) -> ArrayView:
    if array.type.ndim == 1:
        return array
    return _reshaped(frame, node, array, [values.product(array.shape)])


def _reshaped(
    frame: Frame, node: ast.expr, array: ArrayView, shape: Sequence[ir.Expr]
) -> ArrayView:
    _expect_contiguous(frame, node, array)
    kind = replace(array.type, ndim=len(shape))
    return ArrayView(kind, array.data, tuple(shape), values.compact_strides(shape))


def _expect_contiguous(frame: Frame, node: ast.expr, array: ArrayView) -> None:
    if not array.type.contiguous:
        what = "this needs a C-contiguous array, and this one may not be."
        raise frame.error(node, what, "index it by each dimension, or pass a C-contiguous one.")


def method(frame: Frame, node: ast.Call, owner: Value, name: str, args: list[Value]) -> Value:
    """Lower a call of a method of an array or a number."""
    owner = frame.present(node, owner)
    if values.class_of(owner.type) is slice and name == "indices" and len(args) == 1:
        return indexing.slice_indices(frame, node, owner, args[0])
    if isinstance(owner, ArrayView) and not owner.type.is_record:
        match name, args:
            case _, [] if name in reductions.METHODS:
                return reductions.of_array(name, frame, node, [owner])
            case "view", [dtype]:
                return _array_view(frame, node, owner, _element(frame, node, dtype))
            case "reshape", [TupleValue() as shape]:
                return _reshape(frame, node, owner, shape.items)
            case "reshape", [_, *_]:
                return _reshape(frame, node, owner, args)
            case "ravel", []:
                _expect_contiguous(frame, node, owner)  # Otherwise NumPy's makes a copy.
                return _flattened(frame, node, owner)
            case "item", []:
                is_single = values.test("eq", values.product(owner.shape), values.ONE)
                frame.expect(node, is_single, _NOT_SINGLE)
                return indexing.read(frame, indexing.flat_item(frame, owner, values.ZERO))
            case "transpose", []:
                return _transposed(owner)
            case "fill", [value]:
                stores.write(frame, node, owner, frame.number(node, value, "the argument")[0])
                return values.NOTHING
        fix = f"write a loop: arrays in kernels have only the methods {_ARRAY_METHODS}."
    else:
        fix = "numbers in kernels have only the methods conjugate, bit_count, item and view."
    if isinstance(owner.type, Scalar):
        number, kind = frame.number(node, owner, "this")
        match name, args:
            case "conjugate", []:
                return ir.Operation(kind, "conjugate", (number,)) if kind in PARTS else number
            case "item", []:
                return number
            case "bit_count", [] if kind.integral:
                return ir.Operation(kind, "popc", (number,))  # As on numba.cuda, sign bits count.
            case "view", [dtype]:
                to = _element(frame, node, dtype)
                if not isinstance(to, Scalar) or to.size != kind.size:
                    what = f"{kind} cannot be viewed as {to}."
                    raise frame.error(node, what, "name a type of the same size.")
                return ir.Operation(to, "bitcast", (number,))
    what = f"a kernel cannot call the method `{name}` of {owner.type} like this."
    raise frame.error(node.func, what, fix)


def _element(frame: Frame, node: ast.Call, dtype: Value) -> Scalar | Record:
    item = element_of(values.known_value(dtype))
    if item is None:
        raise frame.error(node, "`view` takes a dtype.", "pass one such as np.int32.")
    frame.require(node, item)
    return item


def _array_view(frame: Frame, node: ast.Call, array: ArrayView, item: Scalar | Record) -> ArrayView:
    """Lower `array.view(item)`. Items of another size change the length of the last axis."""
    old = array.type.item
    if item.alignment > old.alignment and not array.type.loose:
        _expect_aligned(frame, node, array, item)
    if item.size == old.size:
        kind = replace(array.type, item=item)
        return array._replace(type=kind, data=ir.Cast(values.pointer_type(kind), array.data))
    _expect_contiguous(frame, node, array)
    if not array.shape:
        raise frame.error(node, f"{array.type} cannot be viewed as {item}.", "reshape it first.")
    frame.subdivides |= item.size < old.size
    size = frame.share(integer("mul", array.shape[-1], old.size))
    if frame.context.debug:
        whole = values.test("eq", integer("mod", size, item.size), values.ZERO)
        fault = ir.Fault(ValueError, f"{{}} bytes cannot be viewed as items of {item.size}")
        frame.check(node, whole, fault, size)
    shape = (*array.shape[:-1], frame.share(integer("floordiv", size, item.size)))
    data = ir.Cast(ir.Pointer(item), array.data)
    return ArrayView(Array(item, len(shape), True), data, shape, values.compact_strides(shape))


def _expect_aligned(frame: Frame, node: ast.Call, array: ArrayView, item: Scalar | Record) -> None:
    """On Vulkan, emit a check that the array is aligned for `item`.

    A misaligned access there would reach the wrong bytes. CUDA needs no check, since its hardware
    traps such an access.
    """
    if isinstance(frame.context.arch, VulkanArch) and not isinstance(array.data, ir.Buffer):
        aligned = values.test("is_aligned", array.data, ir.Const(INT64, item.alignment))
        is_empty = values.test("eq", values.product(array.shape), values.ZERO)
        fault = ir.Fault(
            ValueError, f"this view must start at a multiple of {item.alignment} bytes"
        )
        frame.check(node, values.test("or", aligned, is_empty), fault)


def _reshape(frame: Frame, node: ast.Call, array: ArrayView, given: Sequence[Value]) -> ArrayView:
    asked = [frame.share(frame.integer(node, extent, "an extent")) for extent in given]
    frame.positions += asked
    size = frame.share(values.product(array.shape))
    # If one extent is -1, the product of all extents is minus the product of the others.
    rest = integer("floordiv", size, integer("neg", values.product(asked)))
    shape = [
        extent
        if isinstance(extent, ir.Const) and extent.value >= 0
        else frame.keep(values.select(values.test("lt", extent, values.ZERO), rest, extent))
        for extent in asked
    ]
    if frame.context.debug:
        fault = ir.Fault(ValueError, "an array of {} items cannot be reshaped to hold {}")
        wanted = frame.share(values.product(shape))
        frame.check(node, values.test("eq", size, wanted), fault, size, wanted)
    return _reshaped(frame, node, array, shape)
