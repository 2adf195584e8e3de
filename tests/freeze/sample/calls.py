"""Calls each function of the sample but one, and prints the results."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import mylib
import numpy as np
from mylib import plain


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, mylib.Negative) as error:
        return type(error).__name__, error.args


x = np.arange(6.0)
mylib.seed(7)
with ThreadPoolExecutor(2) as pool:
    threaded = [*pool.map(mylib.fibonacci, [10, 20])]
results = {
    "callee": mylib.total(x),
    "specialized": mylib.power(2.0, 3),
    "signature": mylib.declared(2, 3),
    "defaults": (mylib.shifted(1.0), mylib.shifted(1.0, times=3, by=0.5)),
    "globals": mylib.scaled(1),
    "exceptions": [outcome(mylib.checked, n) for n in (5, 0, -1)],
    "strings": mylib.commonest("a b é b"),
    "named tuple": mylib.extremes(x),
    "random": mylib.draw(2).tolist(),
    "nogil": threaded,
    "parallel": mylib.row_sums(x.reshape(2, 3)).tolist(),
    "ufunc": (mylib.plus(x, 1).tolist(), int(mylib.plus.reduce(np.arange(4)))),
    "gufunc": mylib.running(x.reshape(2, 3)).tolist(),
    "tuned": mylib.count(1000),
    "numba": (plain.mean(x), plain.dot(np.arange(4), np.arange(4)), plain.halved(x).tolist()),
}
if importlib.util.find_spec("scipy"):
    results["blas"] = mylib.solved(np.diag([2.0, 4.0]), np.array([1.0, 3.0])).tolist()
for name, result in results.items():
    print(f"{name}: {result}")
