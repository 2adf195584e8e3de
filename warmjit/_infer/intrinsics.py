"""The functions of the kernel vocabulary."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

from warmjit._infer import buffers, indexing, ir, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import VARIES, Pack, Value, View, convert, integer
from warmjit._program.gpu_words import ATOMICS, HALF_FUNCTIONS
from warmjit._program.types import rules
from warmjit._program.types.model import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    PARTS,
    UINT32,
    UINT64,
    Array,
    Scalar,
    is_integer,
)
from warmjit._program.vocabulary import Intrinsic
from warmjit._specialize import scopes

_GRID_GROUP = Intrinsic("cg.this_grid()", "sync")
_WORDS = (INT32, UINT32, INT64, UINT64)
_REALS = (FLOAT32, FLOAT64)
_ATOMIC_TYPES = {
    **dict.fromkeys(["add", "sub"], (*_WORDS, *_REALS, FLOAT16, BFLOAT16)),
    **dict.fromkeys(["min", "max", "nanmin", "nanmax", "exch"], (*_WORDS, *_REALS)),
    **dict.fromkeys(["and_", "or_", "xor", "cas", "compare_and_swap"], _WORDS),
    **dict.fromkeys(["inc", "dec"], (UINT32, UINT64)),
}


class _Call:
    def __init__(self, frame: Frame, node: ast.Call, name: str, given: dict[str, Value]) -> None:
        self.frame = frame
        self.node = node
        self.name = name
        self.given = given

    def constant(self, parameter: str, role: str) -> Any:
        value = values.known_value(self.given.get(parameter, values.NOTHING))
        if value is not VARIES:
            return value
        frame, variant = self.frame, self.frame.residual.variant
        nodes = dict(zip(self.given, self.node.args, strict=False))
        node = (nodes | {str(k.arg): k.value for k in self.node.keywords}).get(parameter, self.node)
        names = [name for name in variant.parameters if name in scopes.loads([node])]
        if not names:
            what = f"{role} must be a constant, but this is computed at run time."
            raise frame.error(node, what, "compute it from globals and the names in `specialize`.")
        specs = [f'"{n}.shape"' if isinstance(variant.types[n], Array) else f'"{n}"' for n in names]
        what = f"{role} must be a constant, but `{names[0]}` is an argument."
        raise frame.error(node, what, f"add specialize=[{', '.join(specs)}] to @jit.")

    def number(self, parameter: str) -> tuple[ir.Expr, Scalar]:
        return self.frame.number(self.node, self.given[parameter], f"`{parameter}`")

    def word(self, parameter: str, to: Scalar = UINT32) -> ir.Expr:
        return self.frame.integer(self.node, self.given[parameter], f"`{parameter}`", to)

    def truth(self, parameter: str) -> ir.Expr:
        return self.frame.truth(self.node, self.given[parameter])

    def effect(self, *operands: ir.Expr, result: Scalar | None = None) -> Value:
        return self.frame.effect(self.node, self.name, *operands, result=result)

    def query(self, result: Scalar, *operands: ir.Expr) -> ir.Expr:
        return values.leaves(self.effect(*operands, result=result))[0]


def lower(
    frame: Frame, node: ast.Call, word: Intrinsic, args: list[Value], keywords: dict[str, Value]
) -> Value:
    if word.name not in _TABLE:
        raise frame.error(node, f"{word!r} is not a function.", "drop the parentheses.")
    header, handler = _TABLE[word.name]
    names = header.replace("?", "").split()
    given = dict(zip(names, args, strict=False)) | keywords
    needed = {name for name in header.split() if not name.endswith("?")}
    if len(given) != len(args) + len(keywords) or not needed <= given.keys() <= set(names):
        usage = f"{ast.unparse(node.func)}({', '.join(names)})"
        raise frame.error(node, "this call has the wrong arguments.", f"write {usage}.")
    return handler(_Call(frame, node, word.name, given))


def _grid(call: _Call) -> Value:
    rank = call.constant("ndim", "the number of dimensions")
    if not is_integer(rank) or rank not in (1, 2, 3):
        raise call.frame.error(
            call.node, f"a grid cannot have {rank!r} dimensions.", "pass 1, 2 or 3."
        )

    def along(axis: str) -> ir.Expr:
        def register(name: str) -> ir.Expr:
            return convert(ir.Register(INT32, name, axis), INT64)

        if call.name == "gridsize":
            return integer("mul", register("gridDim"), register("blockDim"))
        start = integer("mul", register("blockIdx"), register("blockDim"))
        return integer("add", start, register("threadIdx"))

    return along("x") if rank == 1 else values.pack(map(along, "xyz"[:rank]))


def _declare(call: _Call) -> Value:
    space = call.name.partition(".")[0]
    roles = {"shape": "size", "dtype": "dtype", "alignment": "alignment"}
    settings = [
        call.constant(name, f"the {role} of a {space} array") for name, role in roles.items()
    ]
    return buffers.declare(call.frame, call.node, space, *settings)


def _constant_array(call: _Call) -> Value:
    array = call.given["ndarray"]
    if not isinstance(array, View):
        what = f"gpu.const.array_like takes an array, but this is {array.type}."
        raise call.frame.error(call.node, what, "pass a global NumPy array.")
    if not isinstance(array.data, ir.Buffer) or array.data.space != "table":
        return array  # It is on the device already, or is a part of an array that is.
    return array._replace(data=buffers.in_constant_memory(call.frame, call.node, array.data))


def _atomic(call: _Call) -> Value:
    frame, node, array = call.frame, call.node, call.given["ary"]
    allowed = _ATOMIC_TYPES[call.name.removeprefix("atomic.")]
    if not isinstance(array, View) or array.type.item not in allowed or array.type.loose:
        what = f"gpu.{call.name} cannot work on {array.type}."
        if isinstance(array, View) and array.type.loose:
            raise frame.error(node, what, "make the structured dtype with align=True.")
        raise frame.error(node, what, f"pass an array of {', '.join(map(str, allowed))}.")
    index = call.given.get("idx", values.ZERO)
    place = indexing.narrow(frame, node, array, index.items if isinstance(index, Pack) else [index])
    if place.type.ndim:
        what = f"gpu.{call.name} needs one index for each dimension of {array.type}."
        raise frame.error(node, what, "pass a tuple of indices.")
    item = array.type.item
    assert isinstance(item, Scalar)
    numbers = [frame.cast(node, call.given[n], item) for n in ("old", "val") if n in call.given]
    call.name = call.name.replace("compare_and_swap", "cas")
    return call.effect(place.data, *numbers, result=item)


def _shuffle(call: _Call) -> Value:
    frame, (number, kind) = call.frame, call.number("value")
    (lane,) = call.given.keys() - {"mask", "value"}
    mask, other = frame.share(call.word("mask")), frame.share(call.word(lane, INT32))
    if kind in PARTS:
        parts = (
            ir.Operation(PARTS[kind], name, (frame.share(number),)) for name in ("real", "imag")
        )
        moved = tuple(call.query(PARTS[kind], mask, part, other) for part in parts)
        return ir.Operation(kind, "complex", moved)
    carrier = _carrier(kind)
    return convert(call.query(carrier, mask, convert(number, carrier), other), kind)


def _carrier(kind: Scalar) -> Scalar:
    """A type that warps can exchange, and that holds every value of `kind`."""
    return kind if kind.bits >= 32 else FLOAT32 if kind.half else INT32


def _match(call: _Call) -> Value:
    number, kind = call.number("value")
    if kind in PARTS:
        raise call.frame.undefined(call.node, [kind])
    lanes = call.query(INT32, call.word("mask"), convert(number, _carrier(kind)))
    return values.pack([lanes, convert(lanes, BOOL)]) if call.name == "match_all_sync" else lanes


def _bits(call: _Call) -> Value:
    number, kind = call.number("x")
    if not kind.integral:
        raise call.frame.undefined(call.node, [kind])
    if call.name == "brev":
        kind = UINT64 if kind.bits == 64 else UINT32
    return ir.Operation(UINT32 if call.name == "ffs" else kind, call.name, (convert(number, kind),))


def _selp(call: _Call) -> Value:
    (first, a), (second, b) = call.number("b"), call.number("c")
    kind = values.unify(a, b, call.frame.single)
    assert isinstance(kind, Scalar)
    return values.select(call.truth("a"), convert(first, kind), convert(second, kind))


def _operate(name: str, call: _Call) -> Value:
    return call.frame.operate(call.node, name, *(call.given[n] for n in sorted(call.given)))


def _on_halves(operation: str, call: _Call) -> Value:
    numbers = [call.frame.cast(call.node, call.given[n], FLOAT16) for n in sorted(call.given)]
    tests = operation in rules.COMPARISONS
    return ir.Operation(BOOL if tests else FLOAT16, operation, tuple(numbers))


def _lanes_below(call: _Call) -> Value:
    lane = convert(call.frame.register(call.node, "laneid"), INT64)
    return convert(integer("sub", integer("lshift", 1, lane), 1), UINT32)


def _warp_barrier(call: _Call) -> Value:
    return call.effect(call.word("mask") if call.given else ir.Const(UINT32, 2**32 - 1))


def _vote(call: _Call) -> Value:
    result = INT32 if call.name == "ballot_sync" else BOOL
    return call.effect(call.word("mask"), call.truth("predicate"), result=result)


_Row = tuple[str, Callable[[_Call], Value]]


def _rows(names: str, header: str, handler: Callable[[_Call], Value]) -> dict[str, _Row]:
    return dict.fromkeys(names.split(), (header, handler))


# Each function's parameters, with ? after those that may be left out, and what lowers it.
_TABLE: dict[str, _Row] = {
    **_rows("grid gridsize", "ndim", _grid),
    **_rows("shared.array local.array", "shape dtype alignment?", _declare),
    "const.array_like": ("ndarray", _constant_array),
    **{f"atomic.{name}": ("ary idx val", _atomic) for name in ATOMICS},
    "atomic.cas": ("ary idx old val", _atomic),
    "atomic.compare_and_swap": ("ary old val", _atomic),
    **_rows("syncthreads threadfence threadfence_block threadfence_system", "", _Call.effect),
    **_rows(
        "syncthreads_count syncthreads_and syncthreads_or",
        "predicate",
        lambda call: call.effect(call.truth("predicate"), result=INT32),
    ),
    "cg.this_grid": ("", lambda _: values.static(_GRID_GROUP)),
    "cg.this_grid().sync": ("", lambda call: call.frame.effect(call.node, "grid_sync")),
    "syncwarp": ("mask?", _warp_barrier),
    "nanosleep": ("ns", lambda call: call.effect(call.word("ns"))),
    "activemask": ("", lambda call: call.effect(result=UINT32)),
    "lanemask_lt": ("", _lanes_below),
    "shfl_sync": ("mask value src_lane", _shuffle),
    **_rows("shfl_up_sync shfl_down_sync", "mask value delta", _shuffle),
    "shfl_xor_sync": ("mask value lane_mask", _shuffle),
    **_rows("all_sync any_sync eq_sync ballot_sync", "mask predicate", _vote),
    **_rows("match_any_sync match_all_sync", "mask value", _match),
    **_rows("popc brev clz ffs", "x", _bits),
    "selp": ("a b c", _selp),
    "fma": ("a b c", functools.partial(_operate, "gpu_fma")),
    "cbrt": ("x", functools.partial(_operate, "gpu_cbrt")),
    "bfloat16": ("x", lambda call: call.frame.cast(call.node, call.given["x"], BFLOAT16)),
    **{
        f"fp16.{name}": (" ".join("abc"[:count]), functools.partial(_on_halves, operation))
        for name, (operation, count) in HALF_FUNCTIONS.items()
    },
}
