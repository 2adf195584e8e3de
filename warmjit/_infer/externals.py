"""Lowers calls of the user's own CUDA C or PTX."""

from __future__ import annotations

import ast

from warmjit._infer import buffers, indexing, ir, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ArrayView, Value
from warmjit._program.architectures import CudaArch
from warmjit._program.linking import CType, ExternalFunction
from warmjit._program.types.model import INT32, INT64, NAMED, dtype_of


def call(frame: Frame, node: ast.Call, function: ExternalFunction, args: list[Value]) -> Value:
    """Emit a call of an external function, and return its result."""
    if not isinstance(frame.context.arch, CudaArch):
        what = f"`{function.name}` is CUDA code, which Vulkan cannot run."
        raise frame.error(node, what, "write it in Python, with @gpu.jit(device=True).")
    if len(args) != len(function.parameters):
        what = f"`{function.name}` takes {len(function.parameters)} arguments, not {len(args)}."
        raise frame.error(node, what, "pass what its declaration asks for.")
    pairs = zip(args, function.parameters, strict=True)
    operands = tuple(_argument(frame, node, value, wanted) for value, wanted in pairs)
    result, site = NAMED.get(function.result.name), frame.site(node)
    if function.abi == "c":
        target = frame.temporary(result) if result else None
        frame.emit(ir.Effect(target, "external", operands, site, function))
        return target or values.NOTHING
    # Under numba's ABI, the function writes its result to memory, and returns a status.
    length, status = function.result.length, frame.temporary(INT32)
    place = buffers.declare(frame, node, "local", length or 1, dtype_of(result or INT64), None)
    frame.emit(ir.Effect(status, "external", (place.data, *operands), site, function))
    fault = ir.Fault(RuntimeError, f"`{function.name}` returned a status other than 0")
    frame.expect(node, values.test("eq", status, ir.Const(INT32, 0)), fault)
    if result is None:
        return values.NOTHING
    rows = (indexing.row(place, ir.Const(INT64, index)) for index in range(length or 1))
    items = [indexing.read(frame, row) for row in rows]
    return values.pack(items) if length else items[0]


def _argument(frame: Frame, node: ast.Call, value: Value, wanted: CType) -> ir.Expr:
    if not wanted.is_pointer:
        return frame.cast(node, value, NAMED[wanted.name])
    array = _contiguous(frame, node, value)
    if wanted.name and array.type.item is not NAMED[wanted.name]:
        what = f"this passes {array.type} for a pointer to {wanted.name}."
        raise frame.error(node, what, "change the array's dtype, or the declaration.")
    return array.data


def ffi_method(frame: Frame, node: ast.Call, name: str, args: list[Value]) -> Value:
    """Lower cffi's `ffi.from_buffer`. The array itself serves as the pointer."""
    if name != "from_buffer" or len(args) != 1:
        what = "of cffi, a kernel can use only `from_buffer`, with one array."
        raise frame.error(node, what, "pass the array itself to the external function.")
    return _contiguous(frame, node, args[0])


def _contiguous(frame: Frame, node: ast.Call, value: Value) -> ArrayView:
    array = frame.present(node, value)
    if not (isinstance(array, ArrayView) and array.type.contiguous):
        what = f"a pointer needs a C-contiguous array, and this {array.type} may not be one."
        raise frame.error(node, what, "pass a whole array, or a row or a plain slice of one.")
    return array
