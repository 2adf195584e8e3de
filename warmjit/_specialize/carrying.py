"""Partial applications, and how constants are carried into callees that specialize on them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from warmjit._base.errors import Refusal
from warmjit._program import constants
from warmjit._program.function import Spec
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Type
from warmjit._specialize.abstract_values import DYNAMIC, AbstractValue, abstract_tuple
from warmjit._specialize.access import abstract_global
from warmjit._specialize.operators import display_as_tuple
from warmjit._specialize.state import PassState, ResidualExpr, copy_with, locate


# The class is not frozen, because the code that handles constants would then take it apart like a
# tuple, as it does every frozen dataclass.
@dataclass(eq=False)
class PartialApplication:
    """A function together with values for some of its `specialize` items.

    This is the input of the specializer. In residual code it is also a callable constant, which
    takes the function's remaining parameters.
    """

    snapshot: Snapshot
    #: The value of each static item of `specialize`, by the item's text.
    constants: Mapping[str, Any]
    #: The types of the remaining parameters, where they are known.
    types: Mapping[str, Type | None]
    #: Whether Python floats are float32 in the function. `constants` have already been converted.
    single: bool = False

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters that have no constant value."""
        return [name for name in self.snapshot.function.parameters if name not in self.constants]

    def key(self, identify: Callable[[Snapshot], Hashable] = id) -> Hashable:
        """Return a value that is equal for partial applications with the same meaning.

        `identify` decides which snapshots count as the same.
        """
        static_items = tuple(
            (text, identity(v, identify)) for text, v in sorted(self.constants.items())
        )
        return (
            identify(self.snapshot),
            static_items,
            tuple(map(self.types.get, self.parameters)),
            self.single,
        )


def identity(value: Any, identify: Callable[[Snapshot], Hashable] = id) -> Hashable:
    """Return a hashable identity, as `constants.identity` does, for any value in compiled code."""
    if isinstance(value, Snapshot):
        return Snapshot, identify(value)
    if (items := constants.items_of(value)) is not None:
        return type(value), *[identity(item, identify) for item in items]
    try:
        return constants.identity(value)
    # For example, a library function. The partial application keeps the value alive, so its id
    # stays unique.
    except Refusal:
        return id, id(value)


def is_single(snapshot: Snapshot, caller_is: bool = False) -> bool:
    """Whether Python floats are float32 in a function. A callee inherits that from its caller."""
    return caller_is or snapshot.function.options.get("floats") == "single"


def defaults_of(snapshot: Snapshot, single: bool) -> dict[str, Any]:
    """Return a function's default arguments, with floats as float32 if `single` is set."""
    defaults = snapshot.defaults or {}
    return {n: constants.to_single(v) for n, v in defaults.items()} if single else defaults


def carry(
    state: PassState,
    node: ast.Call,
    callee: Snapshot,
    args: list[ResidualExpr],
    keywords: dict[str, ResidualExpr],
) -> ResidualExpr | None:
    """Rewrite the call `node` as a call of a partial application of `callee`.

    Return None, so that the call stays as it is, if no constant can be carried.
    """
    function = callee.function
    # A declared signature may convert the constant to another type, so nothing is carried past one.
    declared = function.options.get("signature") or callee.signatures
    if not function.specs or function.variadic or declared:
        return None
    try:
        function.bind(args, keywords)
    except TypeError:
        return None  # The compiler will report the bad call.
    given = dict(zip(function.parameters, args, strict=False)) | keywords
    single = is_single(callee, state.single)
    defaults = {n: v for n, v in defaults_of(callee, single).items() if n not in given}
    abstracts = {name: expr.abstract for name, expr in given.items()}
    abstracts |= {name: abstract_global(value) for name, value in defaults.items()}
    static_items = {}
    for spec in function.specs:
        abstract = _abstract_item(state, spec, given.get(spec.parameter), abstracts[spec.parameter])
        if abstract.is_static:
            static_items[spec.text] = abstract.value
    types = {name: abstract.type for name, abstract in abstracts.items()}
    partial = PartialApplication(callee, static_items, types, single)
    if state.snapshot in callee.reachable():
        # A recursive call is carried only if it leads back to this same partial application.
        # Otherwise recursion could create new ones without end.
        partial = PartialApplication(callee, static_items, {}, single)
        if (
            partial.key()
            != PartialApplication(state.snapshot, state.constants, {}, state.single).key()
        ):
            return None
    if not static_items:
        return None
    state.stats.carried += 1
    # The arguments that remain keep their order, and so their order of evaluation.
    positional = [
        given[name].node for name in function.parameters[: len(args)] if name not in static_items
    ]
    keywords = keywords | {
        n: state.lift(v, node, n) for n, v in defaults.items() if n not in static_items
    }
    named = [
        ast.keyword(name, expr.node) for name, expr in keywords.items() if name not in static_items
    ]
    partial = state.partials.setdefault(partial.key(), partial)
    name = state.lift(partial, node.func, _readable_name(partial)).node
    result = copy_with(node, func=name, args=positional, keywords=named)
    return ResidualExpr(locate(result, node), DYNAMIC)


def _abstract_item(
    state: PassState, spec: Spec, expr: ResidualExpr | None, abstract: AbstractValue
) -> AbstractValue:
    """Return the abstract value of the `specialize` item `spec`, given the call's argument."""
    if not spec.on_shape:
        if expr and isinstance(expr.node, ast.List):
            return display_as_tuple(state, expr)
        return abstract
    extents = abstract.extents()
    if extents is None:
        return DYNAMIC
    if spec.axis is None:
        return abstract_tuple(extents)
    return extents[spec.axis] if -len(extents) <= spec.axis < len(extents) else DYNAMIC


def _readable_name(partial: PartialApplication) -> str:
    """Return a name for the residual code, such as `power_3_False`."""
    text = "_".join([partial.snapshot.__name__, *map(constants.show, partial.constants.values())])
    words = "".join(c if c.isascii() and c.isalnum() else " " for c in text).split()
    return "_".join(words)[:48]
