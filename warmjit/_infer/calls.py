"""Lowers calls: device functions, `math`, built-ins, casts and the kernel vocabulary."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

from warmjit._errors import Refusal
from warmjit._infer import ir
from warmjit._infer.frame import Frame, convert, items_of, pack, run_time_value
from warmjit._program import constants
from warmjit._program.snapshot import Snapshot
from warmjit._program.vocabulary import Intrinsic, at_run_time
from warmjit._specialize import scopes
from warmjit._specialize.carrying import Variant
from warmjit._types import rules
from warmjit._types.model import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    NONE,
    Array,
    Scalar,
    Tuple,
    scalar_of,
    type_of,
)

# CUDA's limits for one block's static shared memory and one thread's local memory.
MAX_BYTES = {"shared": 48 * 1024, "local": 512 * 1024}

# numba has these on the GPU alone, or types them in a way that `rules` has no words for.
_KERNEL_MATH = {"fmod": 2, "remainder": 2, "ldexp": 2, "frexp": 1, "modf": 1}

_Lower = Callable[[ast.expr], ir.Expr]


def lower_call(frame: Frame, node: ast.Call, lower: _Lower) -> ir.Expr:
    if not _is_constant(frame, node.func, lower):
        lower(node.func)  # It may have a more exact complaint.
        what = "a kernel must know which function it calls when it is compiled."
        raise frame.error(node.func, what, "name the argument that decides it in `specialize`.")
    if any(isinstance(arg, ast.Starred) for arg in node.args) or any(
        not k.arg for k in node.keywords
    ):
        raise frame.error(node, "a kernel cannot unpack arguments.", "pass each one by itself.")
    function = frame.values[node.func]
    if isinstance(function, (Snapshot, Variant)):
        return _device_call(frame, node, function, lower)
    if isinstance(function, Intrinsic):
        for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
            _is_constant(frame, argument, lower)
        return _intrinsic(frame, node, function.name)
    operation = rules.operation_of(function)
    operation = operation or next((n for n in _KERNEL_MATH if getattr(math, n) is function), None)
    cast = scalar_of(function) if callable(function) else None
    if not (operation or (cast and cast.kind != "c") or function is len or function is at_run_time):
        name = getattr(function, "__name__", type(function).__name__)
        raise frame.error(node.func, f"a kernel cannot call `{name}`.", _instead_of(function))
    if node.keywords or not node.args:
        raise frame.error(node, "this function needs its arguments by position.", "pass them so.")
    args = [lower(arg) for arg in node.args]
    if operation in ("min", "max"):
        items = items_of(args[0]) if len(args) == 1 and isinstance(args[0].type, Tuple) else args
        frame.scalar(node, items[0], "an operand")
        return functools.reduce(functools.partial(frame.operate, node, operation), items)
    if operation in _KERNEL_MATH:
        return _kernel_math(frame, node, operation, args)
    if operation:
        return frame.operate(node, operation, *args)
    if len(args) > 1:
        raise frame.error(node, "this function takes one argument.", "pass only one.")
    if function is len:
        return _length(frame, node, args[0])
    kind = frame.scalar(node, args[0], "the argument")
    return convert(args[0], cast) if cast else ir.Operation(kind, "at_run_time", (args[0],))


def _is_constant(frame: Frame, node: ast.expr, lower: _Lower) -> bool:
    """Also finds `a.dtype` and `a.dtype.type` where the specializer could not type `a`."""
    if node not in frame.values and isinstance(node, ast.Attribute):
        if node.attr == "type" and _is_constant(frame, node.value, lower):
            if scalar := scalar_of(frame.values[node.value]):
                frame.values[node] = scalar.dtype.type
        elif node.attr == "dtype" and isinstance(array := lower(node.value).type, Array):
            frame.values[node] = array.item.dtype
    return node in frame.values


def _instead_of(function: Any) -> str:
    home = getattr(function, "__module__", None) or "numpy"
    if home.startswith("numba") and "cuda" in home:
        return "import the kernel vocabulary with `from warmjit import gpu as cuda`."
    if getattr(function, "__name__", "") in ("range", "prange", "enumerate", "zip"):
        return "loop with `for i in range(...)`, and index by `i`."
    if isinstance(function, FunctionType) and not home.startswith("numpy"):
        return 'declare it with @jit(target="cuda", device=True).'
    return "write it with operators, loops and the functions listed in docs/kernels.md."


def _kernel_math(frame: Frame, node: ast.Call, name: str, args: list[ir.Expr]) -> ir.Expr:
    kinds = [frame.scalar(node, arg, "an operand") for arg in args]
    if len(args) != _KERNEL_MATH[name] or (name == "ldexp" and not kinds[1].integral):
        what = f"math.{name} is not defined for ({', '.join(map(str, kinds))})."
        raise frame.error(node, what, "pass what Python's own takes.")
    reals = kinds[:1] if name == "ldexp" else kinds
    real = FLOAT32 if set(reals) == {FLOAT32} else FLOAT64
    first = frame.save(convert(args[0], real))
    if name == "frexp":
        parts = [(real, "significand"), (INT32, "exponent")]
    elif name == "modf":
        parts = [(real, "fraction"), (real, "whole")]
    else:
        return ir.Operation(
            real, name, (first, convert(args[1], INT32 if name == "ldexp" else real))
        )
    return pack([ir.Operation(kind, part, (first,)) for kind, part in parts])


def _length(frame: Frame, node: ast.Call, value: ir.Expr) -> ir.Expr:
    if isinstance(value.type, Array):
        return ir.Extent(INT64, value, 0)
    if isinstance(value.type, Tuple):
        return ir.Const(INT64, len(value.type.items))
    raise frame.error(node, f"{value.type} has no length.", "pass an array or a tuple.")


def _device_call(
    frame: Frame, node: ast.Call, callee: Snapshot | Variant, lower: _Lower
) -> ir.Expr:
    variant = callee if isinstance(callee, Variant) else Variant(callee, {}, {})
    snapshot = variant.snapshot
    keywords = {str(keyword.arg): keyword.value for keyword in node.keywords}
    try:
        if isinstance(callee, Snapshot):
            snapshot.function.bind(node.args, keywords)
    except TypeError as error:
        raise frame.error(
            node, f"{error}.", "pass what the function's definition asks for."
        ) from None
    given = dict(zip(variant.parameters, node.args, strict=False)) | keywords
    known = {name: frame.values[arg] for name, arg in given.items() if arg in frame.values}
    known |= {name: value for name, value in (snapshot.defaults or {}).items() if name not in given}
    # Functions, dtypes and text exist only while compiling, so the callee gets them as constants.
    chosen = dict(variant.constants)
    arguments = {}
    for name in dict.fromkeys([*given, *variant.parameters]):
        value = run_time_value(known[name]) if name in known else None
        if name in known and value is None:
            chosen[name] = known[name]
        elif name in given or value:
            arguments[name] = value or lower(given[name])
    chosen |= {name: None for name, value in arguments.items() if value.type == NONE}
    variant = Variant(snapshot, chosen, {name: value.type for name, value in arguments.items()})
    try:
        function = frame.instantiate(variant, getattr(node.func, "id", snapshot.__name__))
    except Refusal as refusal:
        raise frame.error(node, refusal.what, refusal.fix) from None
    target = None if function.result == NONE else frame.temporary(function.result)
    frame.emit(ir.Call(target, function, tuple(arguments[name] for name in variant.parameters)))
    return target or ir.Const(NONE, None)


def _intrinsic(frame: Frame, node: ast.Call, name: str) -> ir.Expr:
    if name in ("shared.array", "local.array"):
        return _buffer(frame, node, name.partition(".")[0])
    if name == "syncthreads":
        _constant_arguments(frame, node, [])
        frame.emit(ir.Barrier())
        return ir.Const(NONE, None)
    if name not in ("grid", "gridsize"):
        raise frame.error(node, f"gpu.{name} is not a function.", "drop the parentheses.")
    (rank,) = _constant_arguments(frame, node, [("ndim", "the number of dimensions")])
    if not _is_integer(rank) or rank not in (1, 2, 3):
        raise frame.error(node, f"a grid cannot have {rank!r} dimensions.", "pass 1, 2 or 3.")

    def along(axis: str) -> ir.Expr:
        def register(family: str) -> ir.Expr:
            return ir.Register(INT32, f"{family}.{axis}")

        blocks = register("blockIdx" if name == "grid" else "gridDim")
        threads = frame.operate(node, "mul", blocks, register("blockDim"))
        return (
            frame.operate(node, "add", threads, register("threadIdx"))
            if name == "grid"
            else threads
        )

    return along("x") if rank == 1 else pack([along(axis) for axis in "xyz"[:rank]])


def _buffer(frame: Frame, node: ast.Call, space: str) -> ir.Expr:
    roles = [("shape", f"the size of a {space} array"), ("dtype", f"the dtype of a {space} array")]
    size, dtype = _constant_arguments(frame, node, roles)
    shape = size if isinstance(size, tuple) else (size,)
    if not shape or not all(_is_integer(extent) and extent > 0 for extent in shape):
        what = f"a {space} array cannot have the shape {constants.show(size)}."
        raise frame.error(node, what, "pass a positive integer, or a tuple of them.")
    item = scalar_of(dtype)
    if item is None or item.kind == "c":
        what = f"a {space} array cannot have the dtype {constants.show(dtype)}."
        raise frame.error(node, what, "pass a bool, integer or float type, such as np.float32.")
    site = (frame.residual.variant.snapshot, node.lineno, node.col_offset)
    buffer = ir.Buffer(Array(item, len(shape)), space, tuple(map(int, shape)), site)
    frame.buffers[buffer] = None
    total = bytes_in(space, list(frame.buffers))
    if total > MAX_BYTES[space]:
        what = f"{space} arrays take {total} bytes here, and the limit is {MAX_BYTES[space]}."
        raise frame.error(node, what, "use a smaller size or a narrower dtype.")
    return buffer


def bytes_in(space: str, buffers: list[ir.Buffer]) -> int:
    """With each array padded to the widest item, as the assembler may lay them out."""
    items = [(math.prod(b.shape), b.type.item.bits // 8) for b in buffers if b.space == space]
    widest = max((size for _, size in items), default=1)
    return sum(-(-count * size // widest) * widest for count, size in items)


def _is_integer(value: Any) -> bool:
    kind = type_of(value)
    return isinstance(kind, Scalar) and kind.integral


def _constant_arguments(frame: Frame, node: ast.Call, roles: list[tuple[str, str]]) -> list[Any]:
    """The values of a call's arguments, given each parameter's name and its description."""
    names = [name for name, _ in roles]
    given = dict(zip(names, node.args, strict=False)) | {k.arg: k.value for k in node.keywords}
    if set(given) != set(names) or len(node.args) + len(node.keywords) != len(names):
        usage = f"{ast.unparse(node.func)}({', '.join(names)})"
        raise frame.error(node, "this call has the wrong arguments.", f"write {usage}.")
    for name, role in roles:
        if given[name] not in frame.values:
            raise _not_constant(frame, given[name], role)
    return [frame.values[given[name]] for name in names]


def _not_constant(frame: Frame, node: ast.expr, role: str) -> Exception:
    variant = frame.residual.variant
    names = [name for name in variant.parameters if name in scopes.loads([node])]
    if not names:
        what = f"{role} must be a constant, but this is computed at run time."
        return frame.error(node, what, "compute it from globals and the names in `specialize`.")
    specs = [f'"{n}.shape"' if isinstance(variant.types[n], Array) else f'"{n}"' for n in names]
    what = f"{role} must be a constant, but `{names[0]}` is an argument."
    return frame.error(node, what, f"add specialize=[{', '.join(specs)}] to @jit.")
