"""Carries constants into jitted callees that specialize on them."""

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
from warmjit._specialize.access import global_fact
from warmjit._specialize.context import Context, Term, edit, locate
from warmjit._specialize.facts import UNKNOWN, Fact, tuple_fact
from warmjit._specialize.operators import display_as_tuple


# Not declared frozen: among constants, a frozen dataclass is taken apart like a tuple.
@dataclass(eq=False)
class Variant:
    """A function with some of its constants chosen. It takes its other parameters."""

    snapshot: Snapshot
    constants: Mapping[str, Any]
    #: The types of the other parameters, where they are known.
    types: Mapping[str, Type | None]
    #: Whether Python floats are float32 in it. `constants` already have their final types.
    single: bool = False

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.snapshot.function.parameters if name not in self.constants]

    def key(self, identify: Callable[[Snapshot], Hashable] = id) -> Hashable:
        """Equal for variants that mean the same, given what tells snapshots apart."""
        chosen = tuple((text, identity(v, identify)) for text, v in sorted(self.constants.items()))
        return (
            identify(self.snapshot),
            chosen,
            tuple(map(self.types.get, self.parameters)),
            self.single,
        )


def identity(value: Any, identify: Callable[[Snapshot], Hashable] = id) -> Hashable:
    """Like `constants.identity`, for any value that compiled code can refer to."""
    if isinstance(value, Snapshot):
        return Snapshot, identify(value)
    if (items := constants.items_of(value)) is not None:
        return type(value), *[identity(item, identify) for item in items]
    try:
        return constants.identity(value)
    except Refusal:  # A library function, say. The variant keeps it alive.
        return id, id(value)


def is_single(snapshot: Snapshot, caller_is: bool = False) -> bool:
    return caller_is or snapshot.function.options.get("floats") == "single"


def defaults_of(snapshot: Snapshot, single: bool) -> dict[str, Any]:
    defaults = snapshot.defaults or {}
    return {n: constants.to_single(v) for n, v in defaults.items()} if single else defaults


def carry(
    cx: Context, node: ast.Call, callee: Snapshot, args: list[Term], keywords: dict[str, Term]
) -> Term | None:
    """The call of a variant of `callee`, or None if it has no constant to take."""
    function = callee.function
    # A signature may convert the constant.
    declared = function.options.get("signature") or callee.signatures
    if not function.specs or function.variadic or declared:
        return None
    try:
        function.bind(args, keywords)
    except TypeError:
        return None  # The compiler reports it.
    given = dict(zip(function.parameters, args, strict=False)) | keywords
    single = is_single(callee, cx.single)
    defaults = {n: v for n, v in defaults_of(callee, single).items() if n not in given}
    facts = {name: term.fact for name, term in given.items()}
    facts |= {name: global_fact(value) for name, value in defaults.items()}
    chosen = {}
    for spec in function.specs:
        fact = _chosen(cx, spec, given.get(spec.parameter), facts[spec.parameter])
        if fact.known:
            chosen[spec.text] = fact.value
    variant = Variant(callee, chosen, {name: fact.type for name, fact in facts.items()}, single)
    if cx.snapshot in callee.reachable():
        # Recursion would otherwise make variants without end.
        variant = Variant(callee, chosen, {}, single)
        if variant.key() != Variant(cx.snapshot, cx.constants, {}, cx.single).key():
            return None
    if not chosen:
        return None
    cx.ledger.carried += 1
    # The arguments that remain keep their order, and so their order of evaluation.
    positional = [
        given[name].node for name in function.parameters[: len(args)] if name not in chosen
    ]
    keywords = keywords | {
        n: cx.constant(v, node, n) for n, v in defaults.items() if n not in chosen
    }
    named = [ast.keyword(name, term.node) for name, term in keywords.items() if name not in chosen]
    variant = cx.variants.setdefault(variant.key(), variant)
    name = cx.constant(variant, node.func, _name(variant)).node
    return Term(locate(edit(node, func=name, args=positional, keywords=named), node), UNKNOWN)


def _chosen(cx: Context, spec: Spec, term: Term | None, fact: Fact) -> Fact:
    if not spec.on_shape:
        return display_as_tuple(cx, term) if term and isinstance(term.node, ast.List) else fact
    extents = fact.extents()
    if extents is None:
        return UNKNOWN
    if spec.axis is None:
        return tuple_fact(extents)
    return extents[spec.axis] if -len(extents) <= spec.axis < len(extents) else UNKNOWN


def _name(variant: Variant) -> str:
    text = "_".join([variant.snapshot.__name__, *map(constants.show, variant.constants.values())])
    words = "".join(c if c.isascii() and c.isalnum() else " " for c in text).split()
    return "_".join(words)[:48]
