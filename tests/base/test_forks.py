"""A child that is forked while another thread compiles can hit, compile and exit."""

import pytest
from support.project import both_ways

PROGRAM = """
    import os, signal, sys, threading, time, warnings
    from warmjit._base import forks

    warnings.filterwarnings("ignore", ".*fork")
    cached, fresh, slow = jit(lambda v: v + 1), jit(lambda v: v + SEED), jit(lambda v: v - SEED)
    SEED = int.from_bytes(os.urandom(4))
    reached, released = threading.Event(), threading.Event()

    def stop():
        if not reached.is_set():
            reached.set()
            released.wait(60) if os.environ.get("STUCK") else time.sleep(0.2)

    def in_child():
        signal.alarm(60)
        is_right = cached(1) == 2 and fresh(0) == SEED and slow(0) == -SEED
        os._exit(0 if is_right and threaded(jit(lambda: SEED)) == SEED else 1)

    def threaded(function):
        results = []
        thread = threading.Thread(target=lambda: results.append(function()))
        thread.start(), thread.join()
        return results[0]

    if os.environ["AT"] == "overload":
        import numba

        def stub():
            pass

        @numba.extending.overload(stub)
        def _():
            stop()
            return lambda: 0

        work = numba.njit(lambda: stub() - SEED) if os.environ.get("PLAIN") else None
        work = work or jit(lambda: stub() - SEED)
    else:
        sys.addaudithook(lambda e, args: e == "import" and args[0] == os.environ["AT"] and stop())
        work = lambda: slow(0)

    warnings.filterwarnings("ignore", "(?s).*compiled in every process")
    forks.TIMEOUT = 0.1 if os.environ.get("STUCK") else 60
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    assert reached.wait(60)
    child = os.fork() or in_child()
    released.set()
    thread.join()
    result = [os.waitpid(child, 0)[1], results == [-SEED]]
    """


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    "options",
    [
        {"AT": "numba.core.types"},
        {"AT": "overload", "STUCK": "1"},
        long({"AT": "warmjit._cache.locks"}),
        long({"AT": "string"}),  # `logging` imports it.
        long({"AT": "numba.np.arraymath"}),
        long({"AT": "numba.core.types", "STUCK": "1"}),
        long({"AT": "overload"}),
        long({"AT": "overload", "PLAIN": "1"}),
        long({"AT": "overload", "PLAIN": "1", "STUCK": "1"}),
    ],
    ids=lambda options: "-".join([options["AT"], *[*options][1:]]),
)
def test_a_fork_during_a_compile(project, options):
    project.write(main=PROGRAM)
    run = project.run(**options)
    assert (run.result, run.stderr) == ([0, True], "")


@pytest.mark.long
@both_ways
def test_a_fork_while_the_compiler_loads_its_registries(project):
    project.write(main=PROGRAM)
    assert project.run(AT="numba.np.arraymath").result == [0, True]


@pytest.mark.parametrize("first", ["", "import numba"], ids=["numba last", "numba first"])
def test_a_fork_respects_numbas_lock_before_any_cpu_function_exists(project, first):
    project.header = f"{first}\nfrom warmjit import jit\n"
    project.write(
        main="""
        import os, threading, warnings
        from numba.core.compiler_lock import global_compiler_lock
        from warmjit._base import forks

        warnings.filterwarnings("ignore", ".*fork")
        forks.TIMEOUT = 0.1
        held, released = threading.Event(), threading.Event()

        def hold():
            with global_compiler_lock:
                held.set()
                released.wait(60)

        threading.Thread(target=hold).start()
        assert held.wait(60)
        child = os.fork() or os._exit(0 if global_compiler_lock._lock.acquire(timeout=5) else 1)
        released.set()
        result = os.waitpid(child, 0)[1]
        """
    )
    assert project.run().result == 0
