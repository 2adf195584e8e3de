"""Regions that overlap under numba's `workqueue` layer, which by itself aborts the process."""

import os
import sys

import pytest
from support.project import both_ways

from warmjit._base import host, native

pytestmark = pytest.mark.skipif(not native.extension, reason="the guard is in the C extension")

SETTINGS = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "3"}

TOTAL = """
    import os, threading, warmjit

    @jit(parallel=True, nogil=True)
    def total(x):
        s = 0.0
        for i in prange(x.size):
            s += x[i]
        return s

    # Its sum rounds differently for each way of dividing it.
    x = np.random.default_rng(0).normal(size=1001) * np.logspace(-8, 8, 1001)[::-1]
    """

NESTED = (
    TOTAL
    + """
    @jit(parallel=True)
    def totals(x):
        out, s = np.empty(7), 0
        for i in prange(7):
            out[i] = total(x)
            s += i
        return out, s

    out, s = totals(x)
    result = [(out == total(x)).all(), s, math.isclose(out[0], x.sum())]
    """
)

#: A worker of `hold` writes to one pipe, and then keeps the pool until it can read from another.
HELD = (
    TOTAL
    + """
    import ctypes
    libc = ctypes.CDLL(None)
    read, write = libc.read, libc.write
    read.argtypes = write.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t]

    @jit(parallel=True, nogil=True)
    def hold(started, finish, byte):
        for i in prange(1):
            byte[i] = write(started, byte.ctypes.data, 1) + read(finish, byte.ctypes.data, 1)

    def while_held(work):
        started, finish = os.pipe(), os.pipe()
        holder = threading.Thread(target=hold, args=[started[1], finish[0], np.zeros(1)])
        holder.start()
        os.read(started[0], 1)
        try:
            return work()
        finally:
            os.write(finish[1], b".")
            holder.join()
    """
)

posix = pytest.mark.skipif(os.name != "posix", reason="it calls the C library")
linux = pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")


def cold_and_warm(project, compiles):
    """Return the result of a process that compiles, which must be that of one that hits."""
    cold, warm = (project.run(timeout=60, **SETTINGS) for _ in range(2))
    assert (cold.compiles, warm.counts) == (compiles, (0, compiles))
    assert cold.result == warm.result
    return warm.result


@both_ways
def test_nested_reductions_round_as_they_do_in_the_pool(project):
    project.write(main=NESTED)
    assert cold_and_warm(project, 2) == [True, 21, True]


@pytest.mark.long
def test_code_that_is_not_stored_is_guarded_too(project):
    project.write(main=NESTED)
    run = project.run(NUMBA_JIT_COVERAGE="1", **SETTINGS)
    assert (run.result, run.uncached) == ([True, 21, True], 2)


@pytest.mark.long
@pytest.mark.parametrize("start", ["", "numba.get_num_threads()"])
def test_a_nested_region_has_thread_ids_and_a_count_of_its_own(project, start):
    project.write(
        main=f"""
        import numba
        {start}

        @jit(parallel=True)
        def inner(ids):
            s = 0
            for i in prange(ids.size):
                ids[i] = numba.get_thread_id()
                numba.set_num_threads(1)
                s += i
            return s

        @jit(parallel=True)
        def outer():
            out = np.zeros((3, 7), np.int64)
            for i in prange(3):
                numba.set_num_threads(2)
                out[i, 4] = inner(out[i, :4])
                out[i, 5], out[i, 6] = numba.get_thread_id(), numba.get_num_threads()
            return out

        result = outer()
        """
    )
    assert cold_and_warm(project, 1) == [[0, 0, 1, 1, 6, worker, 2] for worker in range(3)]


@posix
def test_reductions_and_ufuncs_run_while_another_thread_has_the_pool(project):
    program = """
    @warmjit.vectorize(["f8(f8, f8)"], target="parallel")
    def add(a, b):
        return a + b

    @warmjit.guvectorize(["f8[:], f8[:]"], "(n)->()", target="parallel")
    def last(row, out):
        out[0] = row[-1]

    def work():
        sums = [(add(y, 1.0) == y + 1).all() for y in (x, x[::-3], x[:2], x[:0])]
        return [total(x) == pooled, *sums, (last(x.reshape(11, 91)) == x[90::91]).all()]

    pooled = total(x)
    result = while_held(work)
    """
    project.write(main=HELD + program)
    assert cold_and_warm(project, 4) == [True] * 6


def test_threads_that_compete_for_the_pool_get_the_same_sum(project):
    program = """
    from concurrent.futures import ThreadPoolExecutor

    pooled = total(x)
    with ThreadPoolExecutor(4) as threads:
        sums = threads.map(lambda _: {total(x) for _ in range(500)}, range(4))
    result = [each == {pooled} for each in sums]
    """
    project.write(main=TOTAL + program)
    assert cold_and_warm(project, 1) == [True] * 4


@linux
def test_a_child_gets_its_own_pool_whatever_other_threads_were_doing(project):
    program = """
    import signal
    from concurrent.futures import ThreadPoolExecutor
    from warmjit._numba import runtime

    own_thread = libc.pthread_self
    own_thread.argtypes, own_thread.restype = [], ctypes.c_size_t

    @jit(parallel=True)
    def workers():
        found = np.zeros(6, np.uintp)
        for i in prange(6):
            found[i] = own_thread()
        return found

    pooled, _ = total(x), workers()
    set_num_threads = ctypes.CFUNCTYPE(None, ctypes.c_int)(runtime.address_of("set_num_threads"))

    def fork():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        signal.alarm(20)
        with ThreadPoolExecutor(2) as threads:  # Both may find that there are no workers yet.
            sums = {*threads.map(total, [x] * 4)}
            started = len(os.listdir("/proc/self/task")) - threading.active_count()
        set_num_threads(2)
        used = {*workers().tolist()} - {own_thread()}
        os._exit(0 if (sums, started, len(used)) == ({pooled}, 3, 2) else 1)

    def churn():
        while not done.is_set():
            total(x)

    result, done = [while_held(fork)], threading.Event()
    threading.Thread(target=churn).start()
    result += {fork() for _ in range(100)}
    done.set()
    """
    project.write(main=HELD + program)
    assert cold_and_warm(project, 3) == [0, 0]


@linux
@pytest.mark.parametrize(("count", "expected"), [("5", 5), ("0", None), ("many", None)])
def test_a_private_copy_of_the_layer_needs_only_its_module(project, count, expected):
    project.write(
        main="""
        import ctypes, os
        from warmjit._numba import runtime, threads

        module = runtime.extension("numba.np.ufunc.workqueue")
        own, before = module.parallel_for, len(os.listdir("/proc/self/task"))
        found = {name: threads.workqueue_address_of(name, module) for name in runtime._THREADS}
        result = [
            all(found.values()) and found["numba_parallel_for"] != own,
            ctypes.CFUNCTYPE(ctypes.c_int)(found["get_num_threads"])(),
            len(os.listdir("/proc/self/task")) - before,
        ]
        """
    )
    run = project.run(NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS=count)
    size = expected or host.usable_cores()
    assert (run.result, run.compilers) == ([True, size, size], [])
