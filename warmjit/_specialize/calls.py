"""Folds calls of the built-ins, `math`, casts and the kernel vocabulary."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from warmjit._program import constants
from warmjit._program.snapshot import Snapshot
from warmjit._program.types import rules
from warmjit._program.types.model import FLOAT64, INT64, Array, Scalar, Tuple, scalar_of
from warmjit._program.vocabulary import Intrinsic, prange
from warmjit._specialize import access, arithmetic, carrying
from warmjit._specialize.context import Context, Term, edit
from warmjit._specialize.facts import UNKNOWN, Fact, item_of, known, sequence_of, tuple_fact
from warmjit._specialize.operators import folded, operate, truth_of

_TEXT_METHODS = {"lower": 0, "upper": 0, "startswith": 1, "endswith": 1}
_MATH = ("math", "cmath")
_EXACT_CLASSES = (int, float, complex, str)


def call(cx: Context, node: ast.Call, callee: Term, args: list[Term], named: list[Term]) -> Term:
    """`named` holds the values of `node.keywords`."""
    function = callee.fact.value
    keywords = {k.arg or "": term for k, term in zip(node.keywords, named, strict=True)}
    fact = UNKNOWN
    if "" not in keywords and not any(isinstance(arg, ast.Starred) for arg in node.args):
        if isinstance(function, Snapshot):
            if carried := carrying.carry(cx, node, function, args, keywords):
                return carried
        elif _is_allocation(function):
            fact = _allocation(function, args, keywords)
        elif not keywords:
            fact, args = _apply(cx, callee, args)
    nodes = [edit(k, value=term.node) for k, term in zip(node.keywords, named, strict=True)]
    return cx.term(edit(node, func=callee.node, args=[a.node for a in args], keywords=nodes), fact)


def is_prange(function: Any) -> bool:
    from_numba = isinstance(function, type) and function.__module__.startswith("numba.")
    return function is prange or (from_numba and function.__name__ == "prange")


def may_round(function: Any) -> bool:
    """Whether an optimizer could round differently in `function`, given constant arguments."""
    if isinstance(function, Snapshot):
        return not function.function.specs  # Otherwise unrolling has constants to carry to it.
    return function is pow or _is_numeric(function)


def _is_numeric(function: Any) -> bool:
    return isinstance(function, np.ufunc) or getattr(function, "__module__", "") in _MATH


def _apply(cx: Context, callee: Term, args: list[Term]) -> tuple[Fact, list[Term]]:
    function = callee.fact.value
    facts = [arg.fact for arg in args]
    if not callee.fact.known:
        return _text_method(cx, callee.node, facts), args
    if function is bool and len(args) == 1 and (truth := truth_of(facts[0])) is not None:
        return folded(cx, truth, facts), args
    if function is float and len(args) == 1 and type(facts[0].value) is str:
        if facts[0].value.lstrip("+-") in ("inf", "nan"):
            return folded(cx, cx.written(float(facts[0].value)), facts), args
    if (function is min or function is max) and len(args) > 2:
        return _extremum(cx, function.__name__, args), args
    if operation := rules.operation_of(function):
        return operate(cx, operation, args)
    if function is complex and cx.kernel:
        return UNKNOWN, args  # Its precision follows its arguments'.
    if callable(function) and (scalar := scalar_of(function)) and len(args) == 1:
        return _cast(cx, scalar, args[0], callee.fact)
    if function is len and len(args) == 1:
        return access.through(args[0], _length(facts[0])), args
    if function is isinstance and len(args) == 2:
        return _is_instance(cx, *facts), args
    if function is range:
        if len(args) == 3 and facts[2].scalar and facts[2].value == 0:
            args = [*args[:2], cx.hide(args[2])]  # An error only if control gets there.
        return _range(facts), args
    if (function is enumerate and len(args) == 1) or (function is zip and args):
        return _zip(args, counted=function is enumerate), args
    if isinstance(function, Intrinsic) and function.name in ("grid", "gridsize"):
        rank = facts[0].value if facts and type(facts[0].value) is int else 0
        return Fact(Tuple((INT64,) * rank) if rank in (2, 3) else INT64), args
    numeric = _is_numeric(function)
    power = function is np.power or function is np.float_power
    if cx.exact and (power or (numeric and all(fact.known for fact in facts))):
        return UNKNOWN, [cx.hide(arg) for arg in args]
    return UNKNOWN, args


def _cast(cx: Context, to: Scalar, argument: Term, callee: Fact) -> tuple[Fact, list[Term]]:
    if argument.fact.known:
        value = arithmetic.cast(argument.fact.value, to)
        if value is not None:
            return folded(cx, value, [argument.fact, callee]), [argument]
    return Fact(to if argument.fact.scalar else None), [cx.hide(argument)]


def _extremum(cx: Context, operation: str, args: list[Term]) -> Fact:
    if len({arg.fact.type for arg in args}) > 1:
        return UNKNOWN
    result, *rest = args
    for arg in rest:
        fact, _ = operate(cx, operation, [result, arg])
        result = Term(result.node, fact)
    return result.fact


def _length(fact: Fact) -> Fact:
    if extents := fact.extents():
        return extents[0]
    if isinstance(fact.value, (str, bytes, tuple)):
        return known(len(fact.value), fact.derived)
    items = None if fact.known else fact.items()
    return UNKNOWN if items is None else known(len(items))


def _is_instance(cx: Context, subject: Fact, classes: Fact) -> Fact:
    # numba and Python disagree about subclasses such as bool, so only plain cases fold.
    choices = classes.value if type(classes.value) is tuple else (classes.value,)
    are_exact = all(any(choice is kind for kind in _EXACT_CLASSES) for choice in choices)
    if are_exact and type(subject.value) in _EXACT_CLASSES and not _is_unsigned(subject):
        return folded(cx, type(subject.value) in choices, [subject, classes])
    return UNKNOWN


def _is_unsigned(fact: Fact) -> bool:
    return fact.scalar is not None and fact.scalar.kind == "u"


def _text_method(cx: Context, callee: ast.expr, facts: list[Fact]) -> Fact:
    if isinstance(callee, ast.Attribute) and _TEXT_METHODS.get(callee.attr) == len(facts):
        texts = [cx.values.get(callee.value), *(fact.value for fact in facts)]
        if all(type(text) is str and text.isascii() for text in texts):
            cx.ledger.folded += 1
            return known(getattr(str, callee.attr)(*texts), derived=True)
    return UNKNOWN


def _range(bounds: list[Fact]) -> Fact:
    scalars = [bound.scalar for bound in bounds if bound.scalar and bound.scalar.kind in "biu"]
    signature = rules.resolve("range", *scalars) if len(scalars) == len(bounds) else None
    if signature is None:
        return UNKNOWN
    counter = signature.result
    sequence = None
    # Near the ends of its type, numba's range wraps around where Python's does not.
    if all(b.known and counter.holds(int(b.value) * 4) for b in bounds):
        numbers = [int(bound.value) for bound in bounds]
        has_zero_step = len(numbers) == 3 and numbers[2] == 0
        if not has_zero_step and len(range(*numbers)) <= constants.MAX_ITEMS:
            sequence = [arithmetic.plain(counter.dtype.type(i)) for i in range(*numbers)]
    return Fact(each=Fact(counter), sequence=sequence)


def _zip(iterables: list[Term], counted: bool) -> Fact:
    counter = [Fact(INT64)] if counted else []
    each = counter + [item_of(iterable.fact) for iterable in iterables]
    sequences = [s for term in iterables if (s := sequence_of(*term)) is not None]
    if len(sequences) < len(iterables):
        return Fact(each=tuple_fact(each))
    rows = enumerate(sequences[0]) if counted else zip(*sequences, strict=False)
    return Fact(each=tuple_fact(each), sequence=list(rows))


def _is_allocation(function: Any) -> bool:
    if isinstance(function, Intrinsic):
        return function.name in ("shared.array", "local.array")
    return function is np.empty or function is np.zeros or function is np.ones


def _allocation(function: Any, args: list[Term], keywords: dict[str, Term]) -> Fact:
    given = dict(zip(("shape", "dtype"), args, strict=False)) | keywords
    if "shape" not in given:
        return UNKNOWN
    shape = given["shape"].fact
    item = scalar_of(given["dtype"].fact.value) if "dtype" in given else FLOAT64
    sizes = (shape,) if shape.scalar else shape.items()
    if not item or not sizes:
        return UNKNOWN
    # A shared array of size 0 gets its real size at launch.
    least = 1 if isinstance(function, Intrinsic) else 0
    extents = [
        known(int(size.value), size.derived)
        if size.known and size.scalar and size.scalar.integral and least <= size.value < 2**31
        else Fact(INT64)
        for size in sizes
    ]
    return Fact(Array(item, len(sizes)), parts=tuple(extents))
