"""Warm processes, with and without numba."""

import gc
import sys

import numpy as np
import pytest

from warmjit import jit
from warmjit._base import installing
from warmjit._numba.compiler import elf

LIGHT = """
    import traceback

    class TooShort(ValueError):
        def __str__(self):
            return f"{self.args[1]} is too short"

    class Mode(enum.Enum):
        LOW = 1
        HIGH = 2

    Stats = collections.namedtuple("Stats", "low high")
    TABLE = np.array([1.5, 2.5])

    @jit
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @jit
    def is_even(n):
        if n == 0:
            return True
        return is_odd(n - 1)

    @jit
    def is_odd(n):
        if n == 0:
            return False
        return is_even(n - 1)

    @jit(specialize=["n"])
    def moving_mean(x, n):
        if x.size < n:
            raise TooShort("size", x.size)
        out = np.empty(x.size - n + 1)
        for i in range(out.size):
            out[i] = x[i : i + n].sum() / n
        return out

    @jit
    def mixed(pair, mode, z):
        sign = 1 if mode == Mode.HIGH else -1
        return Stats(pair[0] * sign, math.exp(pair[1]) + TABLE[1]), Mode.LOW, z**2, TABLE

    @jit
    def callees(n):
        return fibonacci(n), is_even(n), 6 // n

    def failure(function, *args):
        try:
            function(*args)
        except (TooShort, ZeroDivisionError) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return [type(error).__name__, str(error), frame.line]

    stats, mode, square, table = mixed((2, 0.0), Mode.HIGH, 2j)
    result = [
        moving_mean(np.arange(5.0), 2), failure(moving_mean, np.ones(1), 2),
        [stats, type(stats) is Stats, mode is Mode.LOW, square.real, table],
        callees(10), failure(callees, 0)[:2], is_odd(3),
    ]
    """

LIGHT_RESULT = [
    [0.5, 1.5, 2.5, 3.5],
    ["TooShort", "1 is too short", 'raise TooShort("size", x.size)'],
    [[2, 3.5], True, True, -4.0, [1.5, 2.5]],
    [55, True, 0],
    ["ZeroDivisionError", "integer division by zero"],
    True,
]


def test_a_warm_process_needs_no_numba(project):
    project.write(main=LIGHT)
    cold = project.run()
    project.edit("main", "        if x.size < n:"[4:], "    # Lines move.\n\n    if x.size < n:")
    warm = project.run()
    assert cold.result == warm.result == LIGHT_RESULT
    assert (cold.counts, warm.counts) == ((4, 0), (0, 4))
    assert (warm.compilers, warm.writable_code, warm.numba_loads, warm.stderr) == ([], [], 0, "")
    assert cold.seconds_saved == 0 < warm.seconds_saved


def test_numpys_other_arrays_need_no_numba(project):
    project.write(
        main="""
        np.save("data.npy", np.arange(3.0))
        rows = np.rec.array([(1, 2.5)], dtype=[("a", "i4"), ("b", "f8")])
        pick = jit(specialize=["x.shape"])(lambda x, part: x[part].sum() if x.size == 3 else "no")
        result = [
            pick(np.load("data.npy", mmap_mode="r"), slice(1, 3)),
            jit(lambda rows, row: rows[0].a + row.b)(rows, rows[0]),
        ]
        """
    )
    cold, warm = project.run(), project.run()
    assert (cold.result, warm.result, warm.counts, warm.compilers) == (
        [3, 3.5],
        [3, 3.5],
        (0, 2),
        [],
    )


def test_the_other_loader_runs_the_same_entries(project):
    refuse = "from warmjit._numba import image; image.link = lambda *args: None"
    project.write(main=LIGHT)
    project.run()
    project.edit("main", "import traceback", f"import traceback; {refuse}")
    warm = project.run()
    assert (warm.result, warm.counts, warm.numba_loads) == (LIGHT_RESULT, (0, 4), 4)


@pytest.mark.long
def test_everything_else_loads_through_numba_without_compiling(project):
    project.write(
        main="""
        import numba.core.event

        @jit
        def table(words):
            return {word: len(word) for word in words}

        with numba.core.event.install_recorder("numba:compile") as recorder:
            counts = table(["a", "bc"])
        result = [bool(recorder.buffer), dict(counts)]
        """
    )
    cold, warm = project.run(), project.run(WARMJIT_FORBID_COMPILE="1")
    assert cold.result == [True, {"a": 1, "bc": 2}]
    assert warm.result == [False, {"a": 1, "bc": 2}]
    assert (warm.counts, warm.numba_loads) == ((0, 1), 1)


def test_missing_scipy_is_an_error_and_not_an_abort(project):
    project.write(
        main="""
        import os, sys, warmjit
        if os.environ.get("NO_SCIPY"):
            sys.modules["scipy"] = None
        try:
            result = jit(lambda x: np.dot(x, x))(np.ones(2))
        except warmjit.WarmjitError as error:
            result = str(error)
        """
    )
    assert project.run().result == 2
    assert project.run(NO_SCIPY="1").result.endswith(installing.package("scipy"))


@pytest.mark.long
@pytest.mark.parametrize("options", ["", "parallel=True"])
def test_objects_from_different_processes_keep_their_own_callees(project, options):
    project.write(
        main=f"""
        import os

        def make(k):
            @jit
            def callee(n):
                return k if n == 0 else callee(n - 1)

            @jit({options})
            def caller(x):
                s = 0
                for i in prange(x.size):
                    s += callee(i)
                return s

            return caller

        result = [make(int(k))(np.ones(3)) for k in os.environ["KS"]]
        """
    )
    assert [project.run(KS=k).result for k in "12"] == [[3], [6]]
    mixed = project.run(KS="2131")
    assert (mixed.result, mixed.counts) == ([6, 3, 9, 3], (1, 3))


def test_numba_works_after_its_runtime_was_loaded_without_it(project):
    project.write(
        main="""
        import os

        @jit
        def draw(seed):
            if seed:
                np.random.seed(seed)
            return np.random.random(1)

        first = draw(7)
        import numba
        second = numba.njit(lambda: np.random.random(1))()
        result = [first[0], second[0], numba._helperlib.__name__]
        """
    )
    expected = [*np.random.RandomState(7).random(2), "numba._helperlib"]
    assert project.run().result == expected
    warm = project.run()
    assert (warm.result, warm.counts, warm.numba_loads) == (expected, (0, 1), 0)


def test_importing_and_decorating_touch_nothing(project, cache):
    project.write(main="result = [jit(lambda: 1).__name__, gpu.jit(lambda: None).__name__]")
    assert project.run().compilers == []
    assert not cache.exists()


def test_calls_leak_no_references():
    @jit
    def grow(x, limit):
        if x.size > limit:
            raise ValueError("too long", x.size)
        return x + 1

    x = np.ones(3)

    def references():
        for _ in range(100):
            grow(x, 5)
            with pytest.raises(ValueError, match="too long"):
                grow(x, 1)
        gc.collect()
        return [sys.getrefcount(value) for value in (x, x.dtype, ValueError)]

    assert references() == references()


def test_a_result_outlives_its_function():
    table = np.arange(3.0)
    result = jit(lambda: (table, table * 2))()
    gc.collect()
    assert [array.tolist() for array in result] == [[0, 1, 2], [0, 2, 4]]


def test_a_foreign_object_is_not_flattened():
    code = jit(lambda: 1).entry().artifacts["object"]
    other_machine = code[:18] + (243).to_bytes(2, "little") + code[20:]
    assert elf.flatten(code, []) is not None
    assert elf.flatten(other_machine, []) is elf.flatten(b"\xcf\xfa\xed\xfe" * 20, []) is None


def test_an_entry_that_cannot_be_loaded_is_a_miss(project):
    project.write(
        main="""
        import os, warmjit
        from warmjit._numba import loader

        def fail_once(*args):
            loader.load = load
            raise ImportError("a library is missing")

        load = loader.load
        if os.environ.get("BROKEN"):
            loader.load = fail_once
        try:
            result = jit(lambda v: v + 1)(1)
        except warmjit.CompileForbidden as error:
            result = error.causes
        """
    )
    runs = [project.run(), project.run(BROKEN="1"), project.run()]
    assert [(run.result, run.counts) for run in runs] == [(2, (1, 0)), (2, (1, 0)), (2, (0, 1))]
    assert runs[1].seconds_saved == 0
    refused = project.run(BROKEN="1", WARMJIT_FORBID_COMPILE="1")
    assert refused.result == ["entry could not be loaded: ImportError('a library is missing')"]


def test_an_exception_is_raised_from_a_file_whose_name_is_not_utf8(project):
    project.write(
        main="""
        scope = {}
        exec(compile("def f(): raise ValueError('bad')", "caf\\udce9.py", "exec"), scope)
        try:
            jit(scope["f"])()
        except ValueError as error:
            result = str(error)
        """
    )
    assert [project.run().result for _ in range(2)] == ["bad", "bad"]
