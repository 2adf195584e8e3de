"""Constant folding of calls: built-ins, `math`, casts, allocations and kernel intrinsics."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from warmjit._program import constants, library
from warmjit._program.snapshot import Snapshot
from warmjit._program.types import rules
from warmjit._program.types.model import FLOAT64, INT64, Array, Scalar, Tuple, scalar_of
from warmjit._program.vocabulary import Intrinsic, prange
from warmjit._specialize import access, arithmetic, carrying, containers
from warmjit._specialize.abstract_values import (
    DYNAMIC,
    AbstractValue,
    abstract_tuple,
    item_of,
    sequence_of,
    static,
)
from warmjit._specialize.operators import fold_operation, folded, truth_of
from warmjit._specialize.state import PassState, ResidualExpr, copy_with

#: The methods of strings that are folded, with the number of arguments that each takes.
_TEXT_METHODS = {"lower": 0, "upper": 0, "startswith": 1, "endswith": 1}
_MATH = ("math", "cmath")
_EXACT_CLASSES = (int, float, complex, str)


def call(
    state: PassState,
    node: ast.Call,
    callee: ResidualExpr,
    args: list[ResidualExpr],
    named: list[ResidualExpr],
) -> ResidualExpr:
    """Fold the call `node`, given its folded operands. `named` has the values of its keywords."""
    function = callee.abstract.value
    if state.kernel and _is_literal_unroll(function) and len(args) == 1 and not named:
        return args[0]  # A kernel unrolls any loop over a tuple that needs it.
    keywords = {k.arg or "": expr for k, expr in zip(node.keywords, named, strict=True)}
    abstract = DYNAMIC
    if "" not in keywords and not any(isinstance(arg, ast.Starred) for arg in node.args):
        if isinstance(function, Snapshot):
            _note_extents(state, [*args, *named])
            if carried := carrying.carry(state, node, function, args, keywords):
                return carried
        elif _is_allocation(function):
            abstract = _allocation(function, args, keywords)
        elif not keywords:
            abstract, args = _fold_positional_call(state, callee, args)
    nodes = [copy_with(k, value=expr.node) for k, expr in zip(node.keywords, named, strict=True)]
    func = callee.node if abstract.is_static else containers.for_method(state, callee.node)
    result = copy_with(node, func=func, args=[arg.node for arg in args], keywords=nodes)
    return state.residualize(result, abstract)


def _note_extents(state: PassState, args: list[ResidualExpr]) -> None:
    for node, abstract in args if state.kernel else ():
        extents = enumerate(abstract.extents() or ())
        state.extents[node] = {axis: each.value for axis, each in extents if each.is_static}


def is_prange(function: Any) -> bool:
    """Whether `function` is warmjit's or numba's `prange`."""
    from_numba = isinstance(function, type) and str(function.__module__).startswith("numba.")
    return function is prange or (from_numba and function.__name__ == "prange")


def _is_literal_unroll(function: Any) -> bool:
    if isinstance(function, Intrinsic):
        return function.name == "literal_unroll"
    return (library.library_name(function) or "").endswith(".literal_unroll")


def may_round(function: Any) -> bool:
    """Whether an optimizer could round differently in `function`, given constant arguments."""
    if isinstance(function, Snapshot):
        # A callee with `specialize` is exempt, because unrolling gives constants to carry into it.
        return not function.function.specs
    return function is pow or _is_numeric(function)


def _is_numeric(function: Any) -> bool:
    return isinstance(function, np.ufunc) or getattr(function, "__module__", "") in _MATH


def _fold_positional_call(
    state: PassState, callee: ResidualExpr, args: list[ResidualExpr]
) -> tuple[AbstractValue, list[ResidualExpr]]:
    """Return the abstract value of a call without keywords, and its residual arguments."""
    function = callee.abstract.value
    abstracts = [arg.abstract for arg in args]
    if not callee.abstract.is_static:
        found = containers.method(state, callee.node, abstracts)
        return found or _text_method(state, callee.node, abstracts), args
    if function is bool and len(args) == 1 and (truth := truth_of(abstracts[0])) is not None:
        return folded(state, truth, abstracts), args
    if function is float and len(args) == 1 and type(abstracts[0].value) is str:
        if abstracts[0].value.lstrip("+-") in ("inf", "nan"):
            return folded(state, state.apply_float_mode(float(abstracts[0].value)), abstracts), args
    if (function is min or function is max) and len(args) > 2:
        return _extremum(state, function.__name__, args), args
    if operation := rules.operation_of(function, kernel=state.kernel):
        if state.kernel and rules.skips_nan(operation, [each.scalar for each in abstracts]):
            if not all(each.is_static and abs(each.value) > 0 for each in abstracts):
                if all(each.is_static for each in abstracts):
                    # NVRTC would fold two zeros without ordering them, as the GPU does.
                    args = [state.hide(each) for each in args]
                return _type_only(state, operation, abstracts), args
        return fold_operation(state, operation, args)
    if function is complex and state.kernel:
        return DYNAMIC, args  # In a kernel, its precision depends on the arguments.
    if callable(function) and (scalar := scalar_of(function)) and len(args) == 1:
        return _cast(state, scalar, args[0], callee.abstract)
    if function is len and len(args) == 1:
        return access.part_of(state, args[0], _length(abstracts[0])), args
    if function is isinstance and len(args) == 2:
        return _is_instance(state, *abstracts), args
    if function is range:
        if len(args) == 3 and abstracts[2].scalar and abstracts[2].value == 0:
            # A zero step must be an error only if control gets there.
            args = [*args[:2], state.hide(args[2])]
        return _range(abstracts), args
    if (function is enumerate and len(args) == 1) or (function is zip and args):
        args = [containers.as_iterable(state, arg) for arg in args]
        return _zip_or_enumerate(args, is_enumerate=function is enumerate), args
    if isinstance(function, Intrinsic) and function.name in ("grid", "gridsize"):
        rank = abstracts[0].value if abstracts and type(abstracts[0].value) is int else 0
        return AbstractValue(Tuple((INT64,) * rank) if rank in (2, 3) else INT64), args
    numeric = _is_numeric(function)
    power = function is np.power or function is np.float_power
    if state.exact_floats and (power or (numeric and all(each.is_static for each in abstracts))):
        return DYNAMIC, [state.hide(arg) for arg in args]
    return DYNAMIC, args


def _type_only(state: PassState, operation: str, abstracts: list[AbstractValue]) -> AbstractValue:
    scalars = [each.scalar for each in abstracts if each.scalar]
    signature = rules.resolve(operation, *scalars, single=state.single)
    return AbstractValue(signature and signature.result)


def _cast(
    state: PassState, to: Scalar, argument: ResidualExpr, callee: AbstractValue
) -> tuple[AbstractValue, list[ResidualExpr]]:
    if argument.abstract.is_static:
        value = arithmetic.cast(argument.abstract.value, to)
        if value is not None:
            return folded(state, value, [argument.abstract, callee]), [argument]
    return AbstractValue(to if argument.abstract.scalar else None), [state.hide(argument)]


def _extremum(state: PassState, operation: str, args: list[ResidualExpr]) -> AbstractValue:
    """Fold `min` or `max` of more than two arguments."""
    if len({arg.abstract.type for arg in args}) > 1:
        return DYNAMIC
    result, *rest = args
    for arg in rest:
        abstract, _ = fold_operation(state, operation, [result, arg])
        result = ResidualExpr(result.node, abstract)
    return result.abstract


def _length(abstract: AbstractValue) -> AbstractValue:
    if extents := abstract.extents():
        return extents[0]
    if type(abstract.value) is constants.ConstantDict:
        return static(len(abstract.value.keys), specialized=True)
    if isinstance(abstract.value, (str, bytes, tuple, range)):
        return static(len(abstract.value), abstract.specialized)
    items = None if abstract.is_static else abstract.items()
    return DYNAMIC if items is None else static(len(items))


def _is_instance(state: PassState, subject: AbstractValue, classes: AbstractValue) -> AbstractValue:
    # numba and Python disagree about subclasses such as bool, so only plain cases fold.
    choices = classes.value if type(classes.value) is tuple else (classes.value,)
    are_exact = all(any(choice is kind for kind in _EXACT_CLASSES) for choice in choices)
    if are_exact and type(subject.value) in _EXACT_CLASSES and not _is_unsigned(subject):
        return folded(state, type(subject.value) in choices, [subject, classes])
    return DYNAMIC


def _is_unsigned(abstract: AbstractValue) -> bool:
    return abstract.scalar is not None and abstract.scalar.kind == "u"


def _text_method(
    state: PassState, callee: ast.expr, abstracts: list[AbstractValue]
) -> AbstractValue:
    if isinstance(callee, ast.Attribute) and _TEXT_METHODS.get(callee.attr) == len(abstracts):
        texts = [state.values.get(callee.value), *(each.value for each in abstracts)]
        if all(type(text) is str and text.isascii() for text in texts):
            state.stats.folded += 1
            return static(getattr(str, callee.attr)(*texts), specialized=True)
    return DYNAMIC


def _range(bounds: list[AbstractValue]) -> AbstractValue:
    scalars = [bound.scalar for bound in bounds if bound.scalar and bound.scalar.kind in "biu"]
    signature = rules.resolve("range", *scalars) if len(scalars) == len(bounds) else None
    if signature is None:
        return DYNAMIC
    counter = signature.result
    sequence = None
    # Near the ends of its type, numba's range wraps around where Python's does not.
    if all(b.is_static and counter.holds(int(b.value) * 4) for b in bounds):
        numbers = [int(bound.value) for bound in bounds]
        has_zero_step = len(numbers) == 3 and numbers[2] == 0
        if not has_zero_step and len(range(*numbers)) <= constants.MAX_ITEMS:
            sequence = [arithmetic.plain(counter.dtype.type(i)) for i in range(*numbers)]
    return AbstractValue(each=AbstractValue(counter), sequence=sequence)


def _zip_or_enumerate(iterables: list[ResidualExpr], is_enumerate: bool) -> AbstractValue:
    counter = [AbstractValue(INT64)] if is_enumerate else []
    each = counter + [item_of(iterable.abstract) for iterable in iterables]
    sequences = [s for expr in iterables if (s := sequence_of(*expr)) is not None]
    if len(sequences) < len(iterables):
        return AbstractValue(each=abstract_tuple(each))
    rows = enumerate(sequences[0]) if is_enumerate else zip(*sequences, strict=False)
    return AbstractValue(each=abstract_tuple(each), sequence=list(rows))


def _is_allocation(function: Any) -> bool:
    if isinstance(function, Intrinsic):
        return function.name in ("shared.array", "local.array")
    return function is np.empty or function is np.zeros or function is np.ones


def _allocation(
    function: Any, args: list[ResidualExpr], keywords: dict[str, ResidualExpr]
) -> AbstractValue:
    """Return the abstract value of a new array, with those of its extents that are static."""
    given = dict(zip(("shape", "dtype"), args, strict=False)) | keywords
    if "shape" not in given:
        return DYNAMIC
    shape = given["shape"].abstract
    item = scalar_of(given["dtype"].abstract.value) if "dtype" in given else FLOAT64
    sizes = (shape,) if shape.scalar else shape.items()
    if not item or not sizes:
        return DYNAMIC
    # A shared array of size 0 gets its real size at launch.
    least = 1 if isinstance(function, Intrinsic) else 0
    extents = [
        static(int(size.value), size.specialized)
        if size.is_static and size.scalar and size.scalar.integral and least <= size.value < 2**31
        else AbstractValue(INT64)
        for size in sizes
    ]
    return AbstractValue(Array(item, len(sizes)), parts=tuple(extents))
