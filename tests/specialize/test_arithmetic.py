"""The typing rules and constant folding agree with numba."""

import itertools
import math
import operator

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target
from support.compare import bits

from warmjit._program.types import rules
from warmjit._program.types.model import SCALARS
from warmjit._specialize import arithmetic

FUNCTIONS = {name: function for function, name in rules.FUNCTIONS.items()}
FUNCTIONS |= {name: getattr(operator, name) for name in rules.OPERATORS.values()}
REALS = [scalar for scalar in SCALARS.values() if scalar.kind != "c"]


def arities(name):
    if name in rules.CASES:
        return {len(case.operands) for case in rules.CASES[name]}
    return {2 if name in ("min", "max") else 1}


@pytest.fixture(scope="module")
def typing():
    cpu_target.target_context.refresh()
    return cpu_target.typing_context


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_signature_matches_numba(name, typing):
    function = typing.resolve_value_type(FUNCTIONS[name])
    scalars = SCALARS.values() if name in rules.CASES else REALS
    # Older releases of numba have no `min` or `max` of booleans.
    lacks_booleans = name in ("min", "max") and hasattr(numba.core.typing.builtins, "MinMaxBase")
    for arity in arities(name):
        for given in itertools.product(scalars, repeat=arity):
            try:
                theirs = typing.resolve_function_type(
                    function, [numba.from_dtype(scalar.dtype) for scalar in given], {}
                )
            except numba.core.errors.NumbaError:
                theirs = None
            if lacks_booleans and SCALARS["bool"] in given:
                continue
            ours = rules.resolve(name, *given)
            assert (ours and str(ours.result)) == (theirs and str(theirs.return_type)), given
            if ours and name in rules.CASES:
                assert list(map(str, ours.operands)) == list(map(str, theirs.args)), given


def test_types_unify_as_in_numba(typing):
    for pair in itertools.product(SCALARS.values(), repeat=2):
        theirs = typing.unify_pairs(*(numba.from_dtype(scalar.dtype) for scalar in pair))
        assert str(rules.unify(*pair)) == str(theirs), pair


SAMPLES = {
    "bool": [False, True],
    "int8": [-128, -3, 0, 127],
    "uint32": [0, 3, 2**32 - 1],
    "int64": [-(2**63), -7, -1, 0, 2, 63, 2**53 + 1, 2**63 - 1],
    "uint64": [0, 5, 2**64 - 1],
    "float32": [-0.0, 0.1, 2.5, 3e38, math.nan],
    "float64": [-7.5, -0.0, 0.0, 0.1, 2.5, 1e300, math.inf, math.nan],
}
BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ xor lt eq min max copysign"
UNARY = "neg pos invert abs round floor ceil trunc sqrt fabs isnan int float bool"
PAIRS = [
    ("int64", "int64"), ("uint64", "uint64"), ("int64", "uint64"), ("uint32", "int8"),
    ("bool", "bool"), ("float64", "float64"), ("float32", "float32"), ("int64", "float32"),
]  # fmt: skip


@pytest.mark.parametrize("names", PAIRS + [(name,) for name in SAMPLES], ids="-".join)
def test_folding_gives_the_same_bits_as_numba(names):
    scalars = [SCALARS[name] for name in names]
    usable = [n for n in (BINARY if names[1:] else UNARY).split() if rules.resolve(n, *scalars)]
    operands = ", ".join("ab"[: len(names)])
    branches = "".join(
        f"    if which == {i}: out = out[:{i}] + ({n}({operands}),) + out[{i + 1}:]\n"
        for i, n in enumerate(usable)
    )
    zeros = "".join(f"np.{rules.resolve(n, *scalars).result}(0), " for n in usable)
    scope = {**FUNCTIONS, "np": np}
    exec(f"def run(which, {operands}):\n    out = ({zeros})\n{branches}    return out", scope)
    run = numba.njit(scope["run"])
    folded = 0
    for numbers in itertools.product(*(SAMPLES[name] for name in names)):
        values = [scalar.dtype.type(n) for scalar, n in zip(scalars, numbers, strict=True)]
        for which, name in enumerate(usable):
            ours = arithmetic.evaluate(name, *map(arithmetic.plain, values))
            if ours is not None:
                folded += 1
                ours = np.asarray(ours)
                assert ours.dtype == rules.resolve(name, *scalars).result.dtype
                assert bits(ours.item()) == bits(run(which, *values)[which]), (name, values)
    assert folded > len(usable)
