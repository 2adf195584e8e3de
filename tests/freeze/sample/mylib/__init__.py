"""A package that uses each feature that works frozen."""

import collections

import numpy as np

import warmjit
from warmjit import jit, prange

SCALE = 3.0
TABLE = np.array([2.0, 3.0, 5.0])
Range = collections.namedtuple("Range", "low high")


class Negative(ValueError):
    pass


@jit
def square(x):
    return x * x


@jit
def total(x):
    result = 0.0
    for item in x.flat:
        result += square(item)
    return result


@jit(specialize=["n"])
def power(x, n):
    result = 1.0
    for _ in range(n):
        result *= x
    return result


@jit("float64(float64, int64)")
def declared(x, n):
    return x * n


@jit
def shifted(x, by=1.5, *, times=2):
    return (x + by) * times


@jit
def scaled(i):
    return TABLE[i] * SCALE


@jit
def checked(x):
    if x < 0:
        raise Negative("negative", x)
    return 10 // x


@jit
def commonest(text):
    counts = {"": 0}
    for word in text.upper().split():
        counts[word] = counts.get(word, 0) + 1
    return sorted([(-count, word) for word, count in counts.items()])[0][1], len({1, len(text)})


@jit
def extremes(x):
    return Range(x.min(), x.max())


@jit
def seed(number):
    np.random.seed(number)


@jit
def draw(n):
    return np.random.random(n)


@jit(nogil=True)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@jit(parallel=True)
def row_sums(x):
    sums = np.zeros(len(x))
    for i in prange(len(x)):
        sums[i] = x[i].sum()
    return sums


@warmjit.vectorize(["int64(int64, int64)", "float64(float64, float64)"])
def plus(a, b):
    return a + b


@warmjit.guvectorize(["void(float64[:], float64[:])"], "(n)->(n)")
def running(x, out):
    out[:] = np.cumsum(x)


@jit
def solved(a, b):
    return np.linalg.solve(a, a @ b)


@jit(tune={"step": [1, 2, 4]})
def count(n, step):
    found = 0
    for start in range(0, n, step):
        found += min(step, n - start)
    return found


@jit
def forgotten(x):
    return x
