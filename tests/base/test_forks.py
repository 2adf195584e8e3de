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


INTERRUPTED_FORK = """
    import os, signal, threading, time, traceback, warnings
    from warmjit._base import forks, protection

    # Python 3.12 and later warn of the threads. That, like these hooks, ignores exceptions.
    warnings.simplefilter("always")
    warnings.showwarning = lambda *args: sorted(args, key=str)
    forking, released, calls = threading.Event(), threading.Event(), []
    os.register_at_fork(after_in_parent=lambda: calls.append(len("an earlier hook") > 0))
    forks.register()
    os.register_at_fork(after_in_parent=lambda: calls.append(len("a later hook") > 0))
    number, forks.TIMEOUT = getattr(signal, os.environ["SIGNAL"]), 120

    def leave(number, frame):
        calls.append("handled")
        signal.signal(number, signal.SIG_IGN)
        raise SystemExit

    def work():
        forking.set()
        while forks._gate.acquire(blocking=False):  # The fork has not begun to wait.
            forks._gate.release()
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, number)
        calls.append(released.wait(60))

    def handlers():
        return [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]

    signal.signal(signal.SIGTERM, leave)
    expected = [signal.default_int_handler, signal.SIG_IGN if number == signal.SIGTERM else leave]
    thread = threading.Thread(target=protection.protected, args=[work])
    thread.start()
    forking.wait()
    try:
        if not os.fork():
            os._exit(0 if handlers() == expected and jit(lambda: 7)() == 7 else 1)
        raised = None
    except BaseException as error:
        raised = [type(error).__name__, traceback.extract_tb(error.__traceback__)[0].line]
    released.set()
    thread.join()
    later = os.fork() or os._exit(0)
    result = [raised, calls, handlers() == expected, [os.wait()[1], os.wait()[1]]]
    """


@pytest.mark.parametrize(
    ("name", "error", "handled"),
    [("SIGINT", "KeyboardInterrupt", []), ("SIGTERM", "SystemExit", ["handled"])],
)
def test_a_signal_ends_a_forks_wait_and_reaches_the_parent(project, name, error, handled):
    project.write(main=INTERRUPTED_FORK)
    run = project.run(SIGNAL=name)
    calls = handled + [True] * 5  # The work was released, and both hooks ended after both forks.
    assert (run.result, run.stderr) == ([[error, "if not os.fork():"], calls, True, [0, 0]], "")


def test_a_handler_that_raises_nothing_runs_once_and_leaves_the_fork_waiting(project):
    project.write(
        main="""
        import os, signal, threading, time, warnings
        from warmjit._base import forks, protection

        warnings.filterwarnings("ignore", ".*fork")
        started, handled, events = threading.Event(), threading.Event(), []
        signal.signal(signal.SIGINT, lambda *_: events.append("handled") or handled.set())
        forks.TIMEOUT = 120

        def work():
            started.set()
            while forks._gate.acquire(blocking=False):
                forks._gate.release()
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
            assert handled.wait(60)
            time.sleep(0.1)
            events.append("worked")

        threading.Thread(target=protection.protected, args=[work]).start()
        started.wait()
        child = os.fork() or os._exit(0)
        result = [[*events], os.waitpid(child, 0)[1]]
        """
    )
    assert project.run().result == [["handled", "worked"], 0]


def test_an_interrupt_never_leaves_forks_and_lookups_waiting(project):
    project.write(
        main="""
        import signal
        from warmjit._base import forks

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 5e-5)
                while True:
                    forks.wait_for_fork()
            except KeyboardInterrupt:
                pass
        result = forks._gate._is_owned()
        """
    )
    assert project.run().result is False
