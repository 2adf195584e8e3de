"""Lowers the functions that are defined inside a kernel, by lambda lifting.

An inner function becomes a device function that also takes the variables which it reads from the
function around it. Those are read when it is called, passed on or returned. Nothing can change
them until it comes back to their own function, which then reads them anew. So this gives the
results of Python's closures.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FunctionType

from warmjit._infer import values
from warmjit._infer.frame import Frame, Node
from warmjit._infer.values import OptionalValue, StaticValue, TupleValue, Value
from warmjit._program.function import Function
from warmjit._program.types.model import Optional
from warmjit._specialize import scopes, source
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.state import copy_with, locate


@dataclass(frozen=True, eq=False)
class _Variable:
    """A variable that an inner function reads. As a value, it stands for a read that is to come."""

    name: str
    owner: Frame


class InnerFunction:
    """A function that is defined inside a kernel or a device function."""

    def __init__(self, partial: PartialApplication, known: dict[str, object]) -> None:
        #: The lifted function, with the constants that it reads from the function around it.
        self.partial = partial
        #: The variables that it reads from there, which it takes as keyword-only parameters.
        self.captured: dict[str, _Variable] = partial.snapshot.captured
        #: The value of each of those variables that only ever holds one constant.
        self.known = known


def define(frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Value:
    """Return the value of an inner `def` or `lambda`."""
    if node not in frame.inner_functions:
        frame.inner_functions[node] = values.static(_lifted(frame, node))
    return frame.inner_functions[node]


def closed(frame: Frame, node: Node, value: Value, outer: tuple[object, ...] = ()) -> Value:
    """Return a value in which each inner function comes with the variables that it reads."""
    inner = value.type.value if isinstance(value, StaticValue) else None
    if not isinstance(inner, (InnerFunction, _Variable)):
        return _map_items(value, lambda item: closed(frame, node, item, outer))
    if inner in outer:
        what = "an inner function cannot be recursive."
        raise frame.error(node, what, "define it outside, with device=True.")

    def read(name: str) -> Value:
        found = frame.lower(locate(ast.Name(name, ast.Load()), node))
        return closed(frame, node, found, (*outer, inner))

    if isinstance(inner, _Variable):
        return read(inner.name)
    return values.instance(inner, **{name: read(name) for name in inner.captured})


def reopened(frame: Frame, value: Value) -> Value:
    """Undo `closed` for this function's own variables, in a value that a callee returns."""
    inner = values.class_of(value.type)
    if not (isinstance(value, TupleValue) and isinstance(inner, InnerFunction)):
        return _map_items(value, lambda item: reopened(frame, item))
    if value.items[-1] in frame.inner_functions.values():
        return value.items[-1]
    captured = {
        name: values.static(variable) if variable.owner is frame else reopened(frame, item)
        for (name, variable), item in zip(inner.captured.items(), value.items, strict=False)
    }
    return values.instance(inner, **captured)


def _map_items(value: Value, change: Callable[[Value], Value]) -> Value:
    """Change each item of a tuple, each attribute of an instance, or an optional value's item."""
    if isinstance(value, OptionalValue):
        item = change(value.item)
        return OptionalValue(Optional(values.kind_of(item)), value.is_present, item)
    if not isinstance(value, TupleValue):
        return value
    count = len(value.items) - bool(values.class_of(value.type))
    return values.pack([*map(change, value.items[:count]), *value.items[count:]], value.type.fields)


def _constant_variables(frame: Frame) -> dict[str, object]:
    """Return the value of each variable that is assigned just once, and to a constant."""
    body, found = frame.residual.tree.body, {}
    for index, node in enumerate(body):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if node.value in frame.values:
                others = scopes.stores(body[:index] + body[index + 1 :])
                if name not in others and name not in frame.residual.partial.parameters:
                    found[name] = frame.values[node.value]
    return found


def _lifted(frame: Frame, node: ast.FunctionDef | ast.Lambda) -> InnerFunction:
    definition = source.as_definition(node)
    if definition.decorator_list or definition.args.kwarg:
        what = "an inner function cannot have a decorator or `**kwargs`."
        raise frame.error(node, what, "define it outside, with device=True.")
    if rebound := scopes.rebindable(definition.body):
        what = f"an inner function cannot assign to `{min(rebound)}` outside it."
        raise frame.error(node, what, "return the new value, and assign it in the caller.")
    outer = frame.residual
    own = scopes.stores(definition.body) | {
        each.arg for each in ast.walk(definition.args) if isinstance(each, ast.arg)
    }
    free = scopes.loads(definition.body) - own
    captured = sorted(free & (scopes.stores(outer.tree.body) | {*outer.partial.parameters}))
    constants = {n: v for n, v in outer.partial.constants.items() if n in free - {*captured}}
    function = _function(frame, definition, [*captured, *constants])
    snapshot = copy.copy(frame.snapshot)
    snapshot.function, snapshot.__name__ = function, function.name
    snapshot.inner, snapshot.defaults = (definition, frame.snapshot.outermost), function.defaults()
    around = frame.snapshot.captured
    snapshot.captured = {name: around.get(name) or _Variable(name, frame) for name in captured}
    known = {name: value for name, value in _constant_variables(frame).items() if name in captured}
    return InnerFunction(PartialApplication(snapshot, constants, {}, frame.single), known)


def _function(frame: Frame, definition: ast.FunctionDef, added: list[str]) -> Function:
    """Return a device function with the definition's parameters, and with more by keyword."""
    args = definition.args
    try:
        defaults = tuple(map(ast.literal_eval, args.defaults))
        pairs = zip(args.kwonlyargs, args.kw_defaults, strict=True)
        by_name = {arg.arg: ast.literal_eval(default) for arg, default in pairs if default}
    except ValueError:
        what = "the default of an inner function's parameter must be a literal."
        raise frame.error(definition, what, "pass the value in each call.") from None
    named = [*args.kwonlyargs, *map(ast.arg, added)]
    header = copy_with(args, kwonlyargs=named, kw_defaults=[None] * len(named), defaults=[])
    empty = source.define(definition.name, header, [ast.Pass()], definition)
    module = ast.fix_missing_locations(ast.Module([empty], []))
    codes = source.compile_quietly(module, frame.snapshot.code.co_filename).co_consts
    code = next(c for c in codes if isinstance(c, CodeType) and c.co_name == definition.name)
    py_func = FunctionType(code, {}, None, defaults)
    py_func.__kwdefaults__ = by_name | dict.fromkeys(added)
    options = {**frame.snapshot.function.options}
    options.pop("signature", None)
    return Function(py_func, target="gpu", device=True, options=options)
