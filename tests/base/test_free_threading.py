"""Many threads call the same functions at once. On a free-threaded build, the GIL stays off."""

import sysconfig

from support.project import both_ways

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

HAMMER = """
    import sys, threading
    from concurrent.futures import ThreadPoolExecutor

    sys.setswitchinterval(1e-5)
    Pair = collections.namedtuple("Pair", "a b")

    @jit(specialize=["n"])
    def scale(x, n, offset=0.5):
        return x.sum() * n + offset

    @jit
    def add(pair):
        return pair.a + pair.b

    barrier = threading.Barrier(8)

    def work(thread):
        x, wrong = np.full(3, float(thread)), 0
        barrier.wait()
        for step in range(2000):
            n = step % 2
            wrong += scale(x, n) != 3 * thread * n + 0.5
            wrong += scale(x, offset=1.5, n=n) != 3 * thread * n + 1.5
            wrong += add(Pair(thread, step)) != thread + step
            if step % 50 == thread and hasattr(scale, "_changed"):
                scale._changed()  # This replaces the table that the other threads are reading.
                add._changed()
        return wrong

    with ThreadPoolExecutor(8) as pool:
        wrong = sum(pool.map(work, range(8)))
    result = [wrong, getattr(sys, "_is_gil_enabled", lambda: True)()]
    """


@both_ways
def test_cold_and_warm_calls_from_many_threads(project):
    project.write(main=HAMMER)
    cold, warm = project.run(), project.run()
    assert cold.result == warm.result == [0, not IS_FREE_THREADED]
    assert cold.stderr == warm.stderr == ""
    assert (cold.compiles, warm.compiles) == (3, 0)
    # A hit of an adopted function takes no lock, so two threads may both make it.
    assert warm.disk_hits == 3 or (project.is_adopted and warm.disk_hits > 3)


def test_the_compiler_and_the_cache_leave_the_gil_as_it_is(project):
    """Between them, these load each compiled module of the required packages that warmjit uses."""
    project.write(
        main="""
        import sys, warmjit
        from warmjit._tools import cli

        @jit(parallel=True)
        def total(x):
            result = 0.0
            for i in prange(len(x)):
                result += x[i]
            return result

        double = warmjit.vectorize(lambda x: 2 * x)
        value = total(double(np.ones(4)))
        status = cli.main(["prune"])
        result = [value, status, getattr(sys, "_is_gil_enabled", lambda: True)()]
        """
    )
    for run in (project.run(), project.run()):
        assert (run.result, run.stderr) == ([8, 0, not IS_FREE_THREADED], "")
