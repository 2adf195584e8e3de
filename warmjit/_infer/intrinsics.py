"""Types each call of an intrinsic by the rule in its row of `intrinsic_table`, and emits its IR."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from warmjit._infer import buffers, indexing, ir, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import VARIES, ArrayView, TupleValue, Value, convert, integer
from warmjit._program import intrinsic_table
from warmjit._program.architectures import CudaArch
from warmjit._program.intrinsic_table import AtomicRule, EffectRule, Handler, PureRule, Row
from warmjit._program.types import rules
from warmjit._program.types.model import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    NAMED,
    PARTS,
    UINT32,
    UINT64,
    Array,
    Scalar,
    is_integer,
)
from warmjit._program.vocabulary import Intrinsic
from warmjit._specialize import scopes

#: For each number of arguments, an operation in `rules` that takes so many floats of one type.
_TYPED_LIKE = {1: "gpu_cbrt", 2: "gpu_fmod", 3: "gpu_fma"}
_FLOATS = (FLOAT32, FLOAT64)


class _IntrinsicCall:
    """One call of an intrinsic, with its arguments bound to the parameters of its row."""

    def __init__(self, frame: Frame, node: ast.Call, row: Row, given: dict[str, Value]) -> None:
        self.frame = frame
        self.node = node
        self.row = row
        self.name = row.name
        #: The argument for each parameter, with those that were passed by position first.
        self.given = given

    def constant(self, parameter: str, role: str) -> Any:
        """Return the value of an argument that must be known while compiling."""
        value = values.known_value(self.given[parameter])
        if value is not VARIES:
            return value
        frame, partial = self.frame, self.frame.residual.partial
        nodes = dict(zip(self.given, self.node.args, strict=False))
        node = (nodes | {str(k.arg): k.value for k in self.node.keywords}).get(parameter, self.node)
        names = [name for name in partial.parameters if name in scopes.loads([node])]
        if not names:
            what = f"{role} must be a constant, but this is computed at run time."
            raise frame.error(node, what, "compute it from globals and the names in `specialize`.")
        specs = [f'"{n}.shape"' if isinstance(partial.types[n], Array) else f'"{n}"' for n in names]
        what = f"{role} must be a constant, but `{names[0]}` is an argument."
        raise frame.error(node, what, f"add specialize=[{', '.join(specs)}] to @jit.")

    def number(self, parameter: str) -> tuple[ir.Expr, Scalar]:
        """Return an argument that must be a number, and its type."""
        return self.frame.number(self.node, self.given[parameter], f"`{parameter}`")

    def word(self, parameter: str, to: Scalar = UINT32) -> ir.Expr:
        """Return an argument that must be an integer, converted to the type `to`."""
        return self.frame.integer(self.node, self.given[parameter], f"`{parameter}`", to)

    def truth(self, parameter: str) -> ir.Expr:
        """Return an argument as a bool."""
        return self.frame.truth(self.node, self.given[parameter])

    def effect(self, *operands: ir.Expr, result: Scalar | None = None) -> Value:
        """Emit the row's effect, and return its result, or `NOTHING` if it has none."""
        return self.frame.effect(self.node, self.row.ir_name, *operands, result=result)

    def query(self, result: Scalar, *operands: ir.Expr) -> ir.Expr:
        """Emit the row's effect, and return the number that it gives."""
        return values.leaves(self.effect(*operands, result=result))[0]


def lower(
    frame: Frame, node: ast.Call, word: Intrinsic, args: list[Value], keywords: dict[str, Value]
) -> Value:
    """Emit a call of an intrinsic, and return its value."""
    if vector := intrinsic_table.vector_type(word.name):
        return _vector(frame, node, NAMED[vector[0]], vector[1], [*args, *keywords.values()])
    row = intrinsic_table.ROWS[word.name]
    if isinstance(row.rule, str):
        raise frame.error(node, f"{word!r} is not a function.", "drop the parentheses.")
    call = _IntrinsicCall(frame, node, row, _bind(frame, node, row, args, keywords))
    if not row.is_effect:  # The back end refuses effects, once it has dropped the dead ones.
        frame.require_intrinsic(node, row)
    match row.rule:
        case PureRule():
            return _pure(call, row.rule)
        case AtomicRule():
            return _atomic(call, row.rule)
        case EffectRule(handler=Handler(name)) | Handler(name):
            return _HANDLERS[name](call)
        case _:
            return _effect(call, row.rule)


def _vector(frame: Frame, node: ast.Call, item: Scalar, length: int, args: list[Value]) -> Value:
    """Lower a call of a vector type, which joins numbers and shorter vectors in a named tuple."""
    parts = [x for arg in args for x in (arg.items if isinstance(arg, TupleValue) else [arg])]
    if len(parts) != length or node.keywords:
        what = f"this vector has {length} items."
        raise frame.error(node, what, "pass that many numbers, by position.")
    return values.pack([frame.cast(node, part, item) for part in parts], tuple("xyzw"[:length]))


def _bind(
    frame: Frame, node: ast.Call, row: Row, args: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    """Return the argument or the default for each of the row's parameters."""
    defaults = row.defaults
    given = dict(zip(defaults, args, strict=False)) | keywords
    is_each_bound = len(given) == len(args) + len(keywords)
    for name, default in defaults.items():
        if default and name not in given:
            given[name] = buffers.constant(frame, node, ast.literal_eval(default))
    if not is_each_bound or given.keys() != defaults.keys():
        usage = f"{ast.unparse(node.func)}({', '.join(defaults)})"
        raise frame.error(node, "this call has the wrong arguments.", f"write {usage}.")
    return given


def _pure(call: _IntrinsicCall, rule: PureRule) -> Value:
    frame, node = call.frame, call.node
    arguments = [call.given[name] for name in call.row.defaults]
    if rule.arguments == "floats":
        numbers, kinds = frame.numbers(node, arguments)
        signature = rules.resolve(_TYPED_LIKE[len(kinds)], *kinds, single=frame.single)
        if signature is None:
            raise frame.undefined(node, kinds)
        kind = signature.result
    elif rule.arguments in ("integer", "word"):
        number, kind = call.number(*call.row.defaults)
        if not kind.integral:
            raise frame.undefined(node, [kind])
        if rule.arguments == "word":
            kind = UINT64 if kind is UINT64 else UINT32
        numbers = [number]
    else:
        kind = NAMED[rule.arguments]
        numbers = [frame.cast(node, argument, kind) for argument in arguments]
    operands = tuple(convert(number, kind) for number in numbers)
    return ir.Operation(NAMED[rule.result] if rule.result else kind, call.row.ir_name, operands)


def _effect(call: _IntrinsicCall, rule: EffectRule) -> Value:
    operands = [
        call.truth(parameter) if kind == "bool" else call.word(parameter, NAMED[kind])
        for parameter, kind in zip(call.row.defaults, rule.arguments, strict=True)
    ]
    return call.effect(*operands, result=NAMED[rule.result] if rule.result else None)


def _grid(call: _IntrinsicCall) -> Value:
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


def _declare(call: _IntrinsicCall) -> Value:
    space = call.name.partition(".")[0]
    roles = {"shape": "size", "dtype": "dtype", "alignment": "alignment"}
    settings = [
        call.constant(name, f"the {role} of a {space} array") for name, role in roles.items()
    ]
    return buffers.declare(call.frame, call.node, space, *settings)


def _constant_array(call: _IntrinsicCall) -> Value:
    array = call.given["ndarray"]
    if not isinstance(array, ArrayView):
        what = f"gpu.const.array_like takes an array, but this is {array.type}."
        raise call.frame.error(call.node, what, "pass a global NumPy array.")
    if not isinstance(array.data, ir.Buffer) or array.data.space != "table":
        return array  # It is on the device already, or is a part of an array that is.
    return array._replace(data=buffers.in_constant_memory(call.frame, call.node, array.data))


def _atomic(call: _IntrinsicCall, rule: AtomicRule) -> Value:
    frame, node = call.frame, call.node
    array = frame.present(node, call.given["ary"])
    allowed = [NAMED[name] for name in rule.items]
    if not isinstance(array, ArrayView) or array.type.item not in allowed or array.type.loose:
        what = f"gpu.{call.name} cannot work on {array.type}."
        if isinstance(array, ArrayView) and array.type.loose:
            raise frame.error(node, what, "make the structured dtype with align=True.")
        raise frame.error(node, what, f"pass an array of {', '.join(map(str, allowed))}.")
    index = call.given.get("idx", values.ZERO)
    indices = [
        indexing.truncated(frame, node, each, "an index") if each.type in _FLOATS else each
        for each in (index.items if isinstance(index, TupleValue) else [index])
    ]
    place = indexing.apply_indices(frame, node, array, indices)
    if place.type.ndim:
        what = f"gpu.{call.name} needs one index for each dimension of {array.type}."
        raise frame.error(node, what, "pass a tuple of indices.")
    item = array.type.item
    assert isinstance(item, Scalar)
    numbers = [frame.cast(node, call.given[n], item) for n in ("old", "val") if n in call.given]
    return call.effect(place.data, *numbers, result=item)


def _hinted_access(call: _IntrinsicCall) -> Value:
    """Lower a load or a store with a cache hint, such as `ldcg`."""
    frame, node = call.frame, call.node
    array, index = frame.present(node, call.given["array"]), call.given["i"]
    item = array.type.item if isinstance(array, ArrayView) and not array.type.loose else None
    if not (isinstance(array, ArrayView) and isinstance(item, Scalar)) or item in PARTS:
        what = f"gpu.{call.name} cannot work on {array.type}."
        raise frame.error(node, what, "pass an aligned array of real numbers.")
    indices = index.items if isinstance(index, TupleValue) else [index]
    place = indexing.apply_indices(frame, node, array, indices)
    if place.type.ndim:
        what = f"gpu.{call.name} needs one index for each dimension of {array.type}."
        raise frame.error(node, what, "pass a tuple of indices.")
    has_hints = isinstance(frame.context.arch, CudaArch)
    if "value" not in call.given:
        return call.effect(place.data, result=item) if has_hints else indexing.read(frame, place)
    number = frame.cast(node, call.given["value"], item)
    if has_hints:
        return call.effect(place.data, number)
    frame.emit(ir.Store(place.data, number, frame.site(node)))
    return values.NOTHING


def _shuffle(call: _IntrinsicCall) -> Value:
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
    """Return a type that warps can exchange, and that holds every value of `kind`."""
    return kind if kind.bits >= 32 else FLOAT32 if kind.half else INT32


def _match(call: _IntrinsicCall) -> Value:
    number, kind = call.number("value")
    if kind in PARTS:
        raise call.frame.undefined(call.node, [kind])
    lanes = call.query(INT32, call.word("mask"), convert(number, _carrier(kind)))
    return values.pack([lanes, convert(lanes, BOOL)]) if call.name == "match_all_sync" else lanes


def _select(call: _IntrinsicCall) -> Value:
    (first, a), (second, b) = call.number("b"), call.number("c")
    kind = values.unify(a, b, call.frame.single)
    assert isinstance(kind, Scalar)
    return values.select(call.truth("a"), convert(first, kind), convert(second, kind))


def _lanes_below(call: _IntrinsicCall) -> Value:
    lane = convert(call.frame.register(call.node, "laneid"), INT64)
    return convert(integer("sub", integer("lshift", 1, lane), 1), UINT32)


#: The typing rules that the rows name with `Handler`.
_HANDLERS: dict[str, Callable[[_IntrinsicCall], Value]] = {
    "grid": _grid,
    "identity": lambda call: call.given["container"],
    "declare": _declare,
    "constant_array": _constant_array,
    "grid_group": lambda _: values.static(intrinsic_table.INTRINSICS["cg.this_grid()"]),
    "lanes_below": _lanes_below,
    "hinted_access": _hinted_access,
    "shuffle": _shuffle,
    "match": _match,
    "select": _select,
    "to_bfloat16": lambda call: call.frame.cast(call.node, call.given["x"], BFLOAT16),
}
