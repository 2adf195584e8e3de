"""What newer Pythons add to a program: deferred annotations, lazy imports and more folding."""

import itertools
import pickle
import sys

import numpy as np
import pytest
from support.compare import outcome
from support.project import both_ways, define

from warmjit import jit

deferred = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs deferred annotations")
lazy = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs `lazy import`")


@lazy
@both_ways
def test_a_lazy_import_is_read_as_its_value(project):
    project.write(
        sizes="N = 1",
        steps="STEP = 10",
        inner="K = 100",
        outer="lazy from inner import K",
        main="""
        lazy import sizes, outer
        lazy from steps import STEP

        @jit
        def f():
            passed = outer
            return sizes.N + STEP + passed.K

        result = f()
        """,
    )
    runs = [project.run(), project.run()]
    for name in ("sizes", "steps", "inner"):
        project.edit(name, "= 1", "= 2")
    runs.append(project.run())
    assert [(run.result, run.counts) for run in runs] == [
        (111, (1, 0)),
        (111, (0, 1)),
        (222, (1, 0)),
    ]


@lazy
@both_ways
def test_the_cache_works_when_every_import_is_lazy(project):
    project.write(
        sizes="N = 1",
        main="""
        from sizes import N
        result = jit(lambda v: np.ones(v).sum() + math.sqrt(N))(2)
        """,
    )
    runs = [project.run(PYTHON_LAZY_IMPORTS=mode) for mode in ("all", "all", "normal")]
    assert [(run.result, run.counts, run.stderr) for run in runs] == [
        (3, (1, 0), ""),
        (3, (0, 1), ""),
        (3, (0, 1), ""),
    ]


@deferred
def test_annotations_may_name_what_is_not_defined():
    cell = define(
        """
        @jit(specialize=["n"])
        def times(x: Undefined, n: int = 2) -> Undefined:
            return x * n

        @jit
        def caller(x: Undefined):
            return times(x, 3)
        """
    )
    assert (cell.times(2), cell.caller(2)) == (4, 6)


@deferred
def test_a_function_with_such_an_annotation_is_pickled_by_name(monkeypatch):
    cell = define("@jit\ndef unresolved(x: Undefined):\n    return x", __name__=__name__)
    monkeypatch.setattr(sys.modules[__name__], "unresolved", cell.unresolved, raising=False)
    assert pickle.loads(pickle.dumps(cell.unresolved)) is cell.unresolved


@deferred
def test_a_kernel_keeps_the_annotations_that_are_defined(emulated_gpu):
    cell = define(
        """
        @gpu.jit
        def store(out: Undefined, value: np.float32):
            out[0] = value
        """
    )
    out = np.zeros(1)
    cell.store.launch(out, 0.1, threads=1).join()
    assert out[0] == float(np.float32(0.1))


def test_annotations_in_extension_code_are_in_the_key(project):
    undefined = "Undefined" if sys.version_info >= (3, 14) else '"Undefined"'
    project.write(
        main=f"""
        import os, numba

        class Record:
            field: int

        @dataclasses.dataclass
        class Number:
            value: {undefined}

        def convert(number: {undefined}):
            return Record.__annotations__["field"](number.value)

        def stub():
            pass

        @numba.extending.overload(stub)
        def _():
            value = convert(Number(2.5))
            return lambda: value

        if os.environ.get("READ"):  # From Python 3.14 on, the class then keeps them.
            Record.__annotations__
        result = jit(lambda: stub())()
        """
    )
    runs = [project.run(), project.run(READ="1")]
    project.edit("main", "field: int", "field: float")
    runs.append(project.run())
    assert [(run.result, run.counts) for run in runs] == [(2, (1, 0)), (2, (0, 1)), (2.5, (1, 0))]


@pytest.mark.parametrize("literal", ["(1, 2)[:1][0] << 63", "(2, 3)[1:][0] ** -1"])
def test_a_slice_of_literals_is_folded_as_python_folds_it(literal):
    f = define(f"def f(n):\n    return n + ({literal})").f
    assert outcome(jit(specialize=["n"])(f), 0) == outcome(jit(f), 0)


@pytest.mark.parametrize(
    "body",
    [
        "return (2 if c else 4) ** -1",
        "return (1024 if c else 2048) >> 65",
        "return (-4.0 if c else 4.0) ** 0.5",
        "return (2 if c else 4 if d else 8) ** -1",
        "return (4 if d else 2 if c else d + 2) ** -1",
        "return -~(True if c else False)",
        "x = ~(True if c else False); return x",
        "x = (2 if c else 4) ** -1; return x",
    ],
)
def test_an_operator_that_python_folds_into_one_branch_gives_the_unspecialized_result(body):
    """From 3.14 on, Python folds it by its own rules, but only near the end of a function."""
    f = define(f"def f(c, d): {body}").f
    specialized, unspecialized = jit(f, specialize=["c"]), jit(f)
    for c, d in itertools.product([True, False], repeat=2):
        np.testing.assert_equal(complex(specialized(c, d)), complex(unspecialized(c, d)))


def test_sources_with_the_same_bytecode_give_the_same_result():
    """From 3.14 on these two share a key, so the second is a hit."""
    for base in ("2", "2.0"):
        f = define(f"def f(c): return ({base} if c else 4) ** -1").f
        assert jit(f, specialize=["c"])(True) == jit(f)(True)
