"""The rounded functions, against long double arithmetic and C's special values.

With `-s`, each test prints its worst error.
"""

import ctypes
import ctypes.util
import functools

import numpy as np
import pytest
from support.floats import (
    LONG,
    assert_within,
    both_precisions,
    couples,
    needs_long_double,
    singles,
)
from support.liberties import everywhere

pytestmark = needs_long_double


class LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result of its own class to a Python float."""


def from_c(name):
    def oracle(values):
        function = ctypes.CDLL(ctypes.util.find_library("m"))[name]
        function.argtypes, function.restype = [ctypes.c_longdouble], LongDouble
        return np.frombuffer(b"".join(bytes(function(float(x))) for x in values), LONG)

    return oracle


TRIGONOMETRY = "sin cos tan sinh cosh tanh".split()
OF_ONE = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log1p log2 log10 cbrt".split()},
    **{name: getattr(np, name) for name in TRIGONOMETRY},
    **{f"a{name}": getattr(np, f"arc{name}") for name in TRIGONOMETRY},
    **{name: from_c(f"{name}l") for name in ("erf", "erfc", "lgamma")},
    "gamma": from_c("tgammal"),
}
OF_TWO = {"pow": np.power, "atan2": np.arctan2, "hypot": np.hypot}


def check(name, run, x, y=None, bound=2):
    if name in OF_TWO:
        ours = run(f"math.{name}(a, b)", x.dtype, x, y)
        return assert_within(bound, ours, OF_TWO[name](x.astype(LONG), y.astype(LONG)), x, y)
    # Below -2, lgamma has zeros between its poles.
    least = np.where(x < -2, 1, 0) if name == "lgamma" else 0
    ours = run(f"math.{name}(a)", x.dtype, x)
    assert_within(bound, ours, OF_ONE[name](x.astype(LONG)), x, least=least)


@everywhere("name", [*OF_ONE, *OF_TWO], single=["exp", "log", "sin", "erfc", "pow", "atan2"])
def test_functions_are_within_two_ulps_or_three_on_a_rough_driver(name, dtype, driver, run, rng):
    given = couples(rng, dtype) if name in OF_TWO else [singles(rng, dtype)]
    check(name, run, *given, bound=3 if "misround" in driver else 2)


@pytest.mark.long
@both_precisions
@pytest.mark.parametrize("name", [*OF_ONE, *OF_TWO])
def test_functions_are_within_two_ulps_for_a_million_arguments(name, dtype, run, rng):
    given = couples(rng, dtype, 112_000) if name in OF_TWO else [singles(rng, dtype, 63_000)]
    check(name, run, *given)


@pytest.mark.long
@pytest.mark.parametrize("driver", ["coarsen+fuse+flush"], indirect=True)
@pytest.mark.parametrize("name", [*OF_ONE, *OF_TWO])
def test_float64_is_within_two_ulps_where_division_has_the_precision_of_float32(name, run, rng):
    given = couples(rng, np.float64) if name in OF_TWO else [singles(rng, np.float64)]
    check(name, run, *given)


@pytest.mark.long
@pytest.mark.parametrize("name", "expm1 log1p cbrt tanh erf erfc gamma lgamma atan2 hypot".split())
def test_fastmath_spoils_no_function_that_the_device_does_not_approximate(name, run, rng):
    given = couples(rng, np.float32) if name in OF_TWO else [singles(rng, np.float32)]
    check(name, functools.partial(run, fastmath=True), *given, bound=3)


OF_HALVES = {
    **{name: OF_ONE[name] for name in "sin cos tanh log log2 log10 exp exp2".split()},
    "exp10": lambda x: 10**x,
}


@pytest.mark.long
@pytest.mark.parametrize("name", OF_HALVES)
def test_every_half_has_all_but_the_nearest_result(name, run):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ours = run(f"gpu.fp16.h{name}(a)", np.float16, x)
    assert_within(0.501, ours, OF_HALVES[name](x.astype(LONG)), x)


WHOLE = np.arange(1.0, 11)
FAMILIAR = {
    "math.log10(a)": (10**WHOLE, WHOLE),
    "math.log2(a)": (0.5 ** (12 * WHOLE), -12 * WHOLE),
    "math.exp2(a)": (12 * WHOLE, 2 ** (12 * WHOLE)),
    "math.cbrt(a)": (WHOLE**3, WHOLE),
    "math.gamma(a)": (WHOLE + 1, np.cumprod(WHOLE)),
    "math.pow(a, np.float32(7))": (-WHOLE, -(WHOLE**7)),
}


@pytest.mark.long
@both_precisions
@pytest.mark.parametrize("text", FAMILIAR)
def test_results_that_are_small_integers_are_exact(text, dtype, run):
    given, right = FAMILIAR[text]
    assert run(text, dtype, given.astype(dtype)).tolist() == right.tolist()
