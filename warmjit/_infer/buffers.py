"""Lowers constants, and the shared, local and constant arrays that a kernel declares."""

from __future__ import annotations

import ast
import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from warmjit._infer import indexing, ir, ranges, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ONE, ArrayView, Value, convert
from warmjit._program import constants
from warmjit._program.architectures import CudaArch, GpuArch
from warmjit._program.assumptions import ALIGNMENT
from warmjit._program.snapshot import MAX_ARRAY_BYTES
from warmjit._program.types.model import (
    INT32,
    INT64,
    Array,
    Record,
    Scalar,
    element_of,
    is_integer,
    type_of,
)
from warmjit._program.vocabulary import Intrinsic

MAX_LOCAL_BYTES = 512 * 1024
_MAX_CONSTANT_BYTES = 64 * 1024
_ALIGNMENTS = [2**power for power in range(11)]
# A longer tuple of constants is indexed in memory rather than by comparisons.
_MAX_SELECTS = 4
# The most shared memory that a block can have, in KiB, by CUDA capability. Any other architecture
# gets the largest limit here, and the launch checks its real one.
_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}
_SHARED_KIB |= {**dict.fromkeys((50, 52, 53, 60, 61, 62), 48), 70: 96, 72: 96}
_LARGEST_SHARED_KIB = 227


def shared_limit(arch: GpuArch) -> int:
    """Return the most bytes of shared memory that a kernel may declare for an architecture."""
    capability = arch.capability if isinstance(arch, CudaArch) else 0
    return _SHARED_KIB.get(capability, _LARGEST_SHARED_KIB) * 1024


def lay_out(buffers: Iterable[ir.Buffer]) -> tuple[dict[ir.Buffer, int], int]:
    """Return the offset of each buffer when they lie one after another, and their total size."""
    offsets, end = {}, 0
    for buffer in buffers:
        offsets[buffer] = end + -end % buffer.alignment
        end = offsets[buffer] + buffer.size
    return offsets, end


def constant(frame: Frame, node: ast.expr, value: Any) -> Value:
    """Return the value of a Python object: a literal, a global or a specialized argument."""
    if isinstance(value, enum.IntEnum):
        value = value.value
    kind = type_of(value)
    if isinstance(kind, Scalar):
        frame.require(node, kind)
        return ir.Const(kind, value)
    if type(value) is int:
        raise frame.error(node, "an integer must fit in 64 bits.", "write it as a float.")
    if isinstance(value, np.ndarray):
        return _table(frame, node, value)
    if isinstance(value, Intrinsic) and value.is_register:
        name, _, axis = value.name.partition(".")
        return frame.register(node, name, axis)
    if type(value) in (slice, range):
        bounds = [constant(frame, node, each) for each in (value.start, value.stop, value.step)]
        make = indexing.slice_object if type(value) is slice else ranges.make
        return make(frame, node, bounds)
    if (items := constants.items_of(value)) is not None:
        fields = constants.field_names(type(value))
        return values.pack([constant(frame, node, item) for item in items], fields)
    return values.static(value)


def _table(frame: Frame, node: ast.expr, array: np.ndarray[Any, Any]) -> ArrayView:
    """Return a view of a read-only copy of `array`, which becomes part of the code."""
    item = element_of(array.dtype)
    if item is None or type(array) is not np.ndarray:
        what = f"a kernel cannot read a global {type(array).__name__} of dtype {array.dtype}."
        raise frame.error(node, what, "use a plain array of numbers or records.")
    _expect_at_most(frame, node, array.nbytes, MAX_ARRAY_BYTES)
    buffer = ir.Buffer(ir.Pointer(item), "table", array.nbytes, ALIGNMENT, array.tobytes())
    return _whole(frame, node, buffer, array.shape)


def in_constant_memory(frame: Frame, node: ast.expr, table: ir.Buffer) -> ir.Buffer:
    """Return a buffer in constant memory with the contents of a table."""
    _expect_at_most(frame, node, table.size, _MAX_CONSTANT_BYTES)
    buffer = replace(table, space="constant")
    frame.buffers[buffer] = None
    return buffer


def _expect_at_most(frame: Frame, node: ast.expr, size: int, limit: int) -> None:
    if size > limit:
        what = f"this array takes {size} bytes, and the limit for it is {limit}."
        raise frame.error(node, what, "pass it to the kernel as an argument.")


def look_up(frame: Frame, node: ast.expr, column: Sequence[ir.Expr], position: ir.Expr) -> ir.Expr:
    """Return `column[position]` for a position that is known only at run time."""
    kind = column[0].type
    numbers = [item.value for item in column if isinstance(item, ir.Const)]
    if isinstance(kind, Scalar) and len(numbers) == len(column) > _MAX_SELECTS:
        table, target = _table(frame, node, np.array(numbers, kind.dtype)), frame.temporary(kind)
        frame.emit(ir.Load(target, ir.Offset(ir.Pointer(kind), table.data, ((position, ONE),))))
        return target

    def search(low: int, high: int) -> ir.Expr:
        if high - low == 1:
            return column[low]
        middle = (low + high) // 2
        below = values.test("lt", position, ir.Const(INT64, middle))
        return values.select(below, search(low, middle), search(middle, high))

    return search(0, len(column))


def declare(
    frame: Frame, node: ast.Call, space: str, size: Any, dtype: Any, alignment: Any
) -> ArrayView:
    """Lower `gpu.shared.array` or `gpu.local.array`. A shared size of 0 is chosen at launch."""
    item = element_of(dtype)
    if item is None:
        what = f"a {space} array cannot have the dtype {constants.show(dtype)}."
        raise frame.error(node, what, "pass a type such as np.float32, or a structured dtype.")
    if alignment is not None and not (is_integer(alignment) and alignment in _ALIGNMENTS):
        what = f"the alignment cannot be {constants.show(alignment)}."
        raise frame.error(node, what, "pass a power of two, up to 1024.")
    alignment = max(ALIGNMENT, int(alignment or 0))
    shape = size if isinstance(size, tuple) else (size,)
    if space == "shared" and len(shape) == 1 and is_integer(shape[0]) and shape[0] == 0:
        return _dynamic(frame, node, item, alignment)
    if not shape or not all(is_integer(extent) and extent > 0 for extent in shape):
        what = f"a {space} array cannot have the shape {constants.show(size)}."
        raise frame.error(node, what, "pass a positive integer, or a tuple of them.")
    shape = tuple(map(int, shape))
    key = (frame.snapshot, node.lineno, node.col_offset, shape)
    buffer = ir.Buffer(ir.Pointer(item), space, math.prod(shape) * item.size, alignment, key)
    limit = shared_limit(frame.context.arch) if space == "shared" else MAX_LOCAL_BYTES
    total = lay_out(b for b in {**frame.buffers, buffer: None} if b.space == space)[1]
    if total > limit:
        arch = frame.context.arch
        on = f" on sm_{arch.capability}" if space == "shared" and isinstance(arch, CudaArch) else ""
        what = f"{space} arrays take {total} bytes here, and the limit{on} is {limit}."
        raise frame.error(node, what, "use a smaller size or a narrower dtype.")
    return _whole(frame, node, buffer, shape)


def _dynamic(frame: Frame, node: ast.Call, item: Scalar | Record, alignment: int) -> ArrayView:
    view = _whole(frame, node, ir.Buffer(ir.Pointer(item), "dynamic", 0, alignment, None), (0,))
    size = convert(ir.Register(INT32, "dynamic_bytes", ""), INT64)
    return view._replace(shape=(values.integer("floordiv", size, item.size),))


def _whole(frame: Frame, node: ast.expr, buffer: ir.Buffer, shape: tuple[int, ...]) -> ArrayView:
    """Add a buffer to the function, and return a contiguous view of all of it."""
    frame.require(node, buffer.type.item)
    frame.buffers[buffer] = None
    extents = tuple(ir.Const(INT64, extent) for extent in shape)
    kind = Array(buffer.type.item, len(shape), contiguous=True)
    return ArrayView(kind, buffer, extents, values.compact_strides(extents))


def check_totals(root: ir.Function, arch: GpuArch) -> str | None:
    """Return the error text if a kernel and its callees together declare too much memory."""
    limits = {"shared": shared_limit(arch), "constant": _MAX_CONSTANT_BYTES}
    for space, limit in limits.items():
        if (total := lay_out(ir.buffers(root, space))[1]) > limit:
            return f"its {space} arrays and its callees' take {total} bytes; the limit is {limit}."
    return None
