"""Times the overhead of calling a CPU function, and the speed of specialized code."""

import ast
import inspect
import timeit

import numba
import numpy as np
from results import Row, side_by_side

import warmjit
from warmjit import jit


def first(x, n):
    """Do almost nothing, so that the call itself is measured."""
    return x[0] + n


def first_literally(x, n):
    """Do what `first` does, with numba's own way to specialize on `n`."""
    return x[0] + numba.literally(n)


def fir(out, x, n):
    """Apply a filter of `n` taps, whose inner loop can be unrolled."""
    for i in range(out.size):
        total = 0.0
        for j in range(n):
            total += x[i + j] * x[j]
        out[i] = total


def modulo(out, x, n):
    """Take each item modulo `n`, which is much faster for a constant divisor."""
    for i in range(out.size):
        out[i] = np.int64(x[i]) % n


def matvec(out, x, n):
    """Multiply one small matrix by many vectors."""
    for block in range(out.size // n - n):
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += x[i * n + j] * x[block * n + j]
            out[block * n + i] = total


def written_in(function, n):
    """Return `function` without its last parameter, and with the value of `n` in its source."""

    class WriteIn(ast.NodeTransformer):
        def visit_Name(self, node):
            return ast.copy_location(ast.Constant(n), node) if node.id == "n" else node

    tree = WriteIn().visit(ast.parse(inspect.getsource(function)))
    del tree.body[0].args.args[-1]
    scope = {"np": np}
    exec(compile(tree, __file__, "exec"), scope)
    return scope[function.__name__]


def timer(statement, number, scale, **names):
    """Return a function that times `statement`, and gives the seconds per run times `scale`."""
    return lambda: timeit.timeit(statement, number=number, globals=names) / number * scale


def one_call(rounds, _):
    """Yield the cost of a call beside numba's, and the cost of profiling it."""
    x = np.ones(4)
    found = {"warmjit": jit(first, specialize=["n"]), "numba": numba.njit(first)}
    literal = numba.njit(first_literally)
    assert {f(x, 8) for f in [*found.values(), literal] * 2} == {9}
    timers = {name: timer("f(x, 8)", 20_000, 1e9, f=f, x=x) for name, f in found.items()}
    times = side_by_side(timers, 10 * rounds)
    peers = side_by_side({"literally": timer("f(x, 8)", 3, 1e9, f=literal, x=x)}, rounds)
    label = "CPU, specialized call"
    yield Row(label, "ns", times["warmjit"], "numba, plain", times["numba"], 1, peers)

    def recorded():
        with warmjit.profile():
            return timers["warmjit"]()

    times = side_by_side({"recorded": recorded, "plain": timers["warmjit"]}, 40 * rounds)
    yield Row(
        "CPU, call while recording", "ns", times["recorded"], "not recording", times["plain"], 1.02
    )


def specialized_code(rounds, _):
    """Yield each function's run time beside numba's for the same constant written in the source."""
    x = np.random.default_rng(0).uniform(0, 1e6, 2**15 + 8)
    for function in (fir, modulo, matvec):
        out, expected = np.zeros(2**15), np.zeros(2**15)
        ours, theirs = jit(function, specialize=["n"]), numba.njit(written_in(function, 8))
        ours(out.copy(), x, 8)  # The first call takes another path.
        ours(out, x, 8)
        theirs(expected, x)
        np.testing.assert_array_equal(out, expected)
        timers = {
            "warmjit": timer("f(out, x, 8)", 10, 1e6, f=ours, out=out, x=x),
            "numba": timer("f(out, x)", 10, 1e6, f=theirs, out=out, x=x),
        }
        times = side_by_side(timers, 20 * rounds)
        label = f"CPU, specialized {function.__name__}"
        yield Row(label, "µs", times["warmjit"], "numba, written in", times["numba"], 1.02)
