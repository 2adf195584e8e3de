"""The operations that have one right answer, to the bit."""

import itertools
import math

import numpy as np
import pytest
from support.floats import (
    COUNT,
    LONG,
    assert_none,
    assert_within,
    couples,
    differ,
    needs_long_double,
    singles,
)
from support.liberties import everywhere, everywhere_at_length


def remainder(x, y):
    defined = np.isfinite(x) & (y != 0)
    rests = map(math.remainder, np.where(defined, x, 0).tolist(), np.where(defined, y, 1).tolist())
    return np.where(defined, list(rests), np.nan).astype(x.dtype)


EXACT = {
    "math.fmod(a, b)": np.fmod,
    "math.remainder(a, b)": remainder,
    "a % b": np.mod,
    "a // b": np.floor_divide,
    "math.nextafter(a, b)": lambda x, y: np.where(x == y, y, np.nextafter(x, y)),
    "math.frexp(a)[0]": lambda x, _: np.frexp(x)[0],
    "math.frexp(a)[1]": lambda x, _: np.where(np.isfinite(x), np.frexp(x)[1], 0),
    "math.modf(a)[0]": lambda x, _: np.modf(x)[0],
}


@everywhere("text", EXACT, double=["math.remainder(a, b)", "a // b"], single=["a % b"])
def test_exact_operations_have_the_hosts_bits(text, dtype, run, rng):
    x, y = couples(rng, dtype)
    ours, right = run(text, dtype, x, y), EXACT[text](x, y)
    assert_none(differ(ours, right), x, y, ours, right)


@everywhere_at_length
def test_ldexp_rounds_once(dtype, run, rng):
    x = singles(rng, dtype)
    reach = rng.integers(np.finfo(dtype).maxexp, size=x.size)
    n = (rng.integers(-3, 4, x.size) * reach).astype(np.int32)
    n[:2] = -(2**31), 2**31 - 1
    ours = run("math.ldexp(a, b)", dtype, x, n)
    assert_none(differ(ours, np.ldexp(x, n)), x, n, ours)


def product_power(x, n):
    """As numba computes it."""
    product, left = np.ones_like(x), abs(n)
    while left.any():
        product, x, left = np.where(left & 1, product * x, product), x * x, left >> 1
    return np.where(n < 0, 1 / product, product)


@everywhere_at_length
def test_rounding_to_decimals_takes_pythons_steps_in_float64(dtype, run, rng):
    given = np.concatenate([singles(rng, dtype), np.arange(-COUNT, COUNT, dtype=dtype) / 1000])
    n = np.where(rng.random(given.size) < 0.8, rng.integers(-4, 25, given.size), 0)
    n[::7] = rng.integers(-340, 340, n[::7].size)
    x = given.astype(np.float64)
    first = product_power(np.full(x.size, 10.0), np.where(n > 22, n - 22, np.minimum(abs(n), 308)))
    second = np.where(n > 22, 1e22, 1)
    scaled = np.where(n < 0, np.where(n < -308, 0 * x, x / first), x * first * second)
    right = np.where(n < 0, np.rint(scaled) * first, np.rint(scaled) / second / first)
    right = np.where(np.isfinite(scaled), right, x).astype(dtype)
    ours = run("round(a, b)", dtype, given, n)
    assert_none(differ(ours, right), given, n, ours, right)


@needs_long_double
@everywhere_at_length
def test_integer_powers_of_floats_are_products_until_they_are_huge(dtype, run, rng):
    small, huge = rng.integers(-20, 20, COUNT), rng.integers(65537, 2**28, COUNT)
    n = np.concatenate([small, huge * rng.choice([-1, 1], COUNT)])
    x = np.concatenate([rng.uniform(0.1, 9, COUNT), 1 + rng.uniform(-80, 80, COUNT) / huge])
    x = (x * rng.choice([-1, 1], x.size)).astype(dtype)
    ours = run("a ** b", dtype, x, n)
    products = product_power(x[:COUNT], small)
    assert_none((small >= 0) & differ(ours[:COUNT], products), x, n, ours)
    assert_within(3, ours[:COUNT], products.astype(LONG), x, n)  # The device's own quotient.
    assert_within(2, ours[COUNT:], (x.astype(LONG) ** n)[COUNT:], x[COUNT:], n[COUNT:])


@pytest.mark.long
@pytest.mark.parametrize("kinds", ["i8 i8", "u8 u8", "i8 u8", "u8 i8"])
def test_powers_of_integers_wrap(kinds, run):
    def right(base, n):
        if n < 0 and abs(base) != 1:
            return 0 if base else 2**63
        return pow(base, abs(n), 2**64)

    values = [0, 1, -1, 2, -2, 3, -7, 40, 63, 64, 2**62 + 1, -(2**63)]
    columns = np.array(list(itertools.product(values, repeat=2))).T
    x, n = (column.astype(kind) for column, kind in zip(columns, kinds.split(), strict=True))
    ours = run("a ** b", np.uint64, x, n)
    assert ours.tolist() == list(map(right, x.tolist(), n.tolist()))
