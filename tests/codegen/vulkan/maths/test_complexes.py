"""Complex arithmetic and `cmath`."""

import cmath
import itertools
import math

import numpy as np
import pytest
from support.floats import COUNT, assert_none, needs_long_double
from support.liberties import everywhere

DTYPES = (np.complex128, np.complex64)
OF_COMPLEX = {
    **{f"cmath.{name}(a)": getattr(np, name) for name in "exp log sqrt sin cos tan".split()},
    **{f"np.{name}(a)": getattr(np, name) for name in "log10 sinh cosh tanh".split()},
    **{
        f"np.arc{name}(a)": getattr(np, f"arc{name}")
        for name in "sin cos tan sinh cosh tanh".split()
    },
    "abs(a)": abs,
    "cmath.phase(a)": np.angle,
    "cmath.rect(a.real, a.imag)": lambda z: z.real * np.exp(1j * z.imag),
}
ARITHMETIC = ["-a + b.conjugate() - a", "a * b", "a / b", "a ** -3", "a ** (b / np.float32(16))"]


@needs_long_double
@everywhere("text", [*OF_COMPLEX, *ARITHMETIC], ["cmath.log(a)"], ["a / b"], DTYPES)
def test_complex_results_are_within_a_few_ulps_of_their_size(text, dtype, driver, run, rng):
    parts = rng.choice([-1, 1], (4, COUNT)) * 2 ** rng.uniform(-12, 4, (4, COUNT))
    a, b = (parts[:2] + 1j * parts[2:]).astype(dtype)
    a[:8] = [complex(x, y) for x in (-2, -0.5, 0.5, 2) for y in (0.0, -0.0)]  # On the cuts.
    wide = {"a": a.astype(np.clongdouble), "b": b.astype(np.clongdouble)}
    right = OF_COMPLEX[text](wide["a"]) if text in OF_COMPLEX else eval(text, {"np": np}, wide)
    ours = run(text, dtype, a, b)
    size = abs(a) + abs(b) if "+" in text else abs(right).astype(a.real.dtype)
    errors = abs(ours - right) / np.spacing(size)
    print(f"{errors.max():.2f} ULPs")
    # Only a fused multiply-add lets the emitter correct a quotient or a root.
    bound = 32 if "misround" in driver and "fuse" not in driver else 16
    assert_none(~(errors <= bound), a, b, ours, right)


@pytest.mark.long
@pytest.mark.parametrize("dtype", DTYPES)
def test_complex_numbers_are_classified_and_compared_by_both_parts(dtype, run):
    parts = [0.0, -0.0, 1.0, math.inf, math.nan]
    numbers = list(itertools.starmap(complex, itertools.product(parts, repeat=2)))
    rows = list(itertools.product(numbers, repeat=2))
    tests = "a==b a!=b bool(a) cmath.isnan(a) cmath.isinf(a) cmath.isfinite(a)".split()
    text = " + ".join(f"{1 << bit} * ({test})" for bit, test in enumerate(tests))
    ours = run(text, np.int64, *np.array(rows, dtype).T.copy())
    assert ours.tolist() == [eval(text, {"cmath": cmath, "a": a, "b": b}) for a, b in rows]
