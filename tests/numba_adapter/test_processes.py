"""What loaded code shares with numba, and functions that travel to other processes."""

import gc
import pickle

import pytest
from support.project import define, python

from warmjit import jit
from warmjit._base.compile_limits import room_to_compile

POOL = """
    import os

    @jit(parallel=True)
    def total(x):
        s = 0.0
        for i in prange(x.size):
            s += x[i]
        return s

    def threads():
        return len(os.listdir("/proc/self/task"))

    x = np.ones(100)
    first, before = total(x), threads()
    os.environ.update(NUMBA_NUM_THREADS="7", NUMBA_THREADING_LAYER=os.environ["LATER"])
    numbas = os.environ.pop("WITH_NUMBA", None)
    if numbas:
        import numba
        numbas = [numba.njit(parallel=True)(lambda x: x.sum())(x)]
        numbas += [numba.threading_layer(), numba.get_num_threads(), threads() - before]
    result = [first, numbas]
    """


@pytest.mark.long
@pytest.mark.parametrize(("layer", "later"), [("workqueue", "omp"), ("omp", "workqueue")])
def test_numba_takes_over_the_thread_pool_of_loaded_code(layer, later, project):
    project.write(main=POOL)
    settings = {"NUMBA_NUM_THREADS": "3", "NUMBA_THREADING_LAYER": layer, "LATER": later}
    settings["OPENBLAS_NUM_THREADS"] = "1"
    assert project.run(**settings).counts == (1, 0)
    run = project.run(WITH_NUMBA="1", **settings)
    assert (run.result, run.counts, run.numba_loads) == ([100, [100, layer, 3, 0]], (0, 1), 0)


@pytest.mark.long
def test_loaded_code_joins_what_numba_has_started(project):
    project.write(
        main="""
        import os, numba
        from numba.core.runtime import rtsys

        numba.njit(lambda: np.random.seed(5))()
        numba.set_num_threads(2)
        numba.njit(parallel=True)(lambda x: x.sum())(np.ones(9))
        tasks = len(os.listdir("/proc/self/task"))

        @jit(parallel=True)
        def draw(x):
            return np.full(2, np.random.random()), x.sum(), numba.get_num_threads()

        before = rtsys.get_allocation_stats()
        drawn, _, count = draw(np.ones(9))
        drawn = numba.njit(lambda x: x[0])(drawn)
        after = rtsys.get_allocation_stats()
        leaked = (after.alloc - after.free) - (before.alloc - before.free)
        balance = [after.alloc > before.alloc, leaked]
        result = [drawn, count, len(os.listdir("/proc/self/task")) - tasks, balance]
        """
    )
    runs = [project.run(NUMBA_NUM_THREADS="3", NUMBA_NRT_STATS="1") for _ in range(2)]
    assert [run.result for run in runs] == [[0.22199317108973948, 2, 0, [True, 0]]] * 2
    assert (runs[1].counts, runs[1].numba_loads) == ((0, 1), 0)


WORKERS = """
    import multiprocessing, sys, warmjit, library

    Pair = collections.namedtuple("Pair", "a b")
    K = 1

    @jit
    def pair(v):
        return Pair(v, v)

    @jit
    def times(v):
        return v * K

    def make(k):
        @jit("f8(f8[:], i8)")
        def count(x, n):
            return count(x, n - 1) + k if n else x[0]
        return count

    def work(function, *args):
        return function(*args), warmjit.stats().compiles

    if __name__ == "__main__":
        K = library.K = 5
        library.square(0.5)
        tasks = [(pair, 1), (times, 1), (make(2), np.ones(4)[::2], 3)]
        tasks += [(library.square, 2**40), (library.get,)]
        here = [work(*task)[0] for task in tasks]
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            there = pool.starmap(work, tasks * 2)
        print(there == [(value, there[0][1]) for value in here * 2], type(there[0][0]) is Pair)
        print(there[0][1] if sys.argv[1] == "spawn" else 0, here[1:3])
    """


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_workers_get_functions_whole_and_compile_nothing(method, project):
    library = """
        import warmjit
        K = 1
        @jit
        def get(): return K
        @warmjit.vectorize
        def square(v): return v * v
        """
    project.write(main=WORKERS, library=library)
    done = python("main.py", method, cwd=project.folder)
    assert done.stdout.splitlines() == ["True True", "0 [5, 7.0]"], done.stderr


def test_a_notebooks_function_travels_with_its_source(project, tmp_path):
    cell = define("@jit(specialize=['flag'])\ndef pick(v, flag): return v if flag else 'no'")
    (tmp_path / "sent").write_bytes(pickle.dumps(cell.pick))
    load = f"pickle.loads(open({str(tmp_path / 'sent')!r}, 'rb').read())"
    project.write(main=f"import pickle\nresult = [{load}(3, True), {load} is {load}]")
    assert project.run().result == [3, True]


def test_a_function_comes_back_as_itself():
    f = jit(lambda: 1)
    assert pickle.loads(pickle.dumps(f)) is f


@pytest.mark.parametrize("threshold", [0, 700, 10**6])
def test_a_compile_leaves_the_collector_as_it_was(threshold):
    before, during = gc.get_threshold(), []
    gc.set_threshold(threshold, 11, 12)
    try:
        with room_to_compile:
            jit(lambda: 1)()
            during.append(gc.get_threshold()[0])
        assert gc.get_threshold() == (threshold, 11, 12)
        assert during == [threshold and max(threshold, 100_000)]
    finally:
        gc.set_threshold(*before)
