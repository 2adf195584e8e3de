"""Derives every constant and coefficient of the library from its definition."""

import numpy as np
import pytest
from support.floats import both_precisions

from warmjit._codegen.vulkan.maths import tables

mp = pytest.importorskip("mpmath", minversion="1.4")


@pytest.fixture(autouse=True)
def ninety_digits():
    with mp.workdps(90):
        yield


def stored(name, dtype):
    table = getattr(tables, name)
    if name != "ERFC":
        table = table.single if dtype is np.float32 else table.double
    return [dtype(number) for number in table]


def rounded(number, dtype, bits=None):
    with mp.workprec(bits or np.finfo(dtype).nmant + 1):
        return dtype(float(+number))


CONSTANTS = {
    "PI": lambda: mp.pi,
    "HALF_PI": lambda: mp.pi / 2,
    "QUARTER_PI": lambda: mp.pi / 4,
    "LN2": lambda: mp.ln2,
    "LN10": lambda: mp.ln10,
    "LOG2_E": lambda: 1 / mp.ln2,
    "LOG10_E": lambda: 1 / mp.ln10,
    "TWO_THIRDS": lambda: mp.mpf(2) / 3,
    "LOG_ROOT_TWO_PI": lambda: mp.log(2 * mp.pi) / 2,
}


def parts(number, dtype, bits=None):
    head = rounded(number, dtype, bits)
    return [head, rounded(number - float(head), dtype)]


@both_precisions
@pytest.mark.parametrize("name", CONSTANTS)
def test_a_constant_is_the_nearest_float_and_the_nearest_to_the_rest(name, dtype):
    assert stored(name, dtype) == parts(CONSTANTS[name](), dtype)


@pytest.mark.parametrize("dtype, of_ln2, of_pi", [(np.float32, 15, 12), (np.float64, 41, 26)])
def test_short_parts_leave_room_for_a_multiplier(dtype, of_ln2, of_pi):
    assert stored("LN2_SHORT", dtype) == parts(mp.ln2, dtype, of_ln2)
    head, tail = stored("HALF_PI", dtype)
    assert stored("HALF_PI_SHORT", dtype) == [*parts(mp.mpf(float(head)), dtype, of_pi), tail]


def test_the_table_has_the_bits_of_two_over_pi():
    words = tables.TWO_OVER_PI.double
    with mp.workprec(64 * len(words)):
        bits = int(mp.ldexp(2 / mp.pi, 32 * len(words) - 64))
    assert int.from_bytes(words.astype(">u4").tobytes(), "big") == bits


def test_the_steps_of_erfc_are_the_nearest_floats_until_it_vanishes():
    points = [mp.mpf(n) / 64 for n in range(tables.ERFC_STEPS.size // 2)]
    pairs = [(mp.erfc(x), 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)) for x in points]
    right = [rounded(mp.ldexp(number, 64), np.float32) for pair in pairs for number in pair]
    assert tables.ERFC_STEPS.tolist() == right
    assert pairs[-1][0] < 2.0**-150 < pairs[-2][0]


def in_square(function, reach):
    return lambda square: function(mp.sqrt(square)), 0, reach**2


def stirling(inverse):
    x = 1 / inverse
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def scaled_erfc(t):
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1.25


def about_zero(function, reach):
    # A node can fall on 0, where these are limits.
    return lambda t: function(t + mp.mpf("1e-30")), -reach, reach


#: Each function and its interval.
POLYNOMIALS = {
    "EXP": about_zero(lambda r: (mp.expm1(r) - r) / r**2, 0.35),
    "LOG": (lambda f: (mp.log1p(f) - f) / f**2, -0.293, 0.415),
    "LOG_FINE": in_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5, 0.172),
    "SIN": in_square(lambda r: (mp.sin(r) - r) / r**3, 0.79),
    "COS": in_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4, 0.79),
    "ASIN": in_square(lambda x: (mp.asin(x) - x) / x**3, 0.5),
    "ATAN": in_square(lambda x: (mp.atan(x) - x) / x**3, 0.415),
    "SINH": in_square(lambda x: (mp.sinh(x) - x) / x**3, 1),
    "TANH": in_square(lambda x: (mp.tanh(x) - x) / x**3, 0.625),
    "ERF": in_square(lambda x: mp.erf(x) / x - 1, 1),
    "ERFC": (scaled_erfc, -2.5 / 3.5, 24.5 / 30.5),
    "STIRLING": in_square(stirling, 1 / 8),
    "LGAMMA_1": about_zero(lambda t: mp.loggamma(1 + t) / t, 0.25),
    "LGAMMA_2": about_zero(lambda t: mp.loggamma(2 + t) / t, 0.25),
}


@pytest.mark.long
@pytest.mark.parametrize(
    "name, dtype",
    [(name, np.float64) for name in POLYNOMIALS]
    + [(name, np.float32) for name in POLYNOMIALS if name != "ERFC"],
)
def test_each_polynomial_interpolates_its_function(name, dtype):
    function, *interval = POLYNOMIALS[name]
    fitted = mp.chebyfit(function, interval, len(stored(name, dtype)), asc=True)[::-1]
    derived = [rounded(coefficient, dtype) for coefficient in fitted]
    assert stored(name, dtype) == derived, ", ".join(map(str, derived))
