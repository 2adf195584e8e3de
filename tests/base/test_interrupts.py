"""An interrupt during a compile reaches the program, and later compiles work."""

import os
import platform
import signal
import threading
import time

import numba
import numpy as np
import pytest

from warmjit import jit

FIRST_COMPILE = """
    import os, signal, sys

    def interrupt(event, args):
        if event == "import" and args[0] == os.environ["AT"] and not outcomes:
            outcomes.append("sent")
            if os.environ["HOW"] == "raise":
                raise KeyboardInterrupt
            for _ in range(3):
                os.kill(os.getpid(), signal.SIGINT)

    outcomes, first = [], jit(lambda x: np.sort(x).sum() + np.dot(x, x))
    sys.addaudithook(interrupt)
    try:
        first(np.ones(2))
    except KeyboardInterrupt:
        outcomes.append("interrupted")
    import numba
    later = [first(np.ones(2)), jit(lambda v: np.median(v))(np.ones(2)), numba.njit(lambda: 1)()]
    result = [outcomes, later, signal.getsignal(signal.SIGINT) is signal.default_int_handler]
    """
MODULES = ["llvmlite.binding.module", "numba.np.ufunc.parallel", "numba.np.linalg"]
MODULES += ["scipy.linalg._basic", "warmjit._numba.compiler.units"]


@pytest.mark.parametrize("how", ["signal", "raise"])
@pytest.mark.parametrize(
    "module", ["numba.core.registry", *(pytest.param(m, marks=pytest.mark.long) for m in MODULES)]
)
def test_ctrl_c_while_the_compiler_is_imported(project, module, how):
    project.write(main=FIRST_COMPILE)
    run = project.run(AT=module, HOW=how)
    assert (run.result, run.stderr) == ([["sent", "interrupted"], [4, 1, 1], True], "")


class Alarm(Exception):
    pass


@pytest.fixture
def alarm():
    def ring(number, frame):
        raise Alarm

    before = signal.signal(signal.SIGALRM, ring)
    yield
    signal.signal(signal.SIGALRM, before)


class AtEvent(numba.core.event.Listener):
    """Sends a signal from inside numba's own code, at the start of the nth event."""

    def __init__(self, count):
        self.left = count

    def on_start(self, event):
        self.left -= 1
        if self.left == 0:
            os.kill(os.getpid(), signal.SIGALRM)

    def on_end(self, event):
        pass


@pytest.mark.parametrize(("kind", "count"), [("run_pass", 50), ("llvm_lock", 30)])
def test_the_exception_of_a_signal_handler_is_no_compile_error(kind, count, alarm):
    function = jit(lambda x: np.cumsum(x)[-1] + count)
    with numba.core.event.install_listener(f"numba:{kind}", AtEvent(count)), pytest.raises(Alarm):
        function(np.ones(2))
    assert function(np.ones(2)) == 2 + count


def test_a_signal_ends_the_wait_for_another_threads_compile(alarm):
    lock, held, done = (
        numba.core.compiler_lock.global_compiler_lock,
        *[threading.Event() for _ in "12"],
    )

    def hold():
        with lock:
            held.set()
            waits.append(done.wait(60))

    waits, function, thread = [], jit(lambda v: v + 1), threading.Thread(target=hold)
    thread.start()
    held.wait()
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(Alarm):
        function(1)
    done.set()
    thread.join()
    assert (waits, function(1)) == ([True], 2)


@pytest.mark.filterwarnings("ignore:(?s).*compiled in every process")
def test_a_signal_ends_an_overload_that_blocks(alarm):
    def stub():
        pass

    @numba.extending.overload(stub)
    def _():
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        time.sleep(60)
        slept.append(True)

    slept = []
    with pytest.raises(Alarm):
        jit(lambda: stub())()
    assert slept == []


DISPOSITIONS = """
    import ctypes, faulthandler, os, signal, sys, threading

    libc = ctypes.CDLL(None)

    def dispositions():
        # The C handler, the mask and the flags, from a `struct sigaction` of glibc's.
        found = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            action = (ctypes.c_uint64 * 19)()
            assert libc.sigaction(number, None, action) == 0
            found.append((action[0], action[1], action[17] % 2**32, signal.getsignal(number)))
        return found

    def during_compile(event, args):
        if event == "import" and args[0] == "numba.core.types" and not during:
            during.append([each[:3] for each in dispositions()])

    signal.signal(signal.SIGTERM, print), signal.signal(signal.SIGALRM, print)
    faulthandler.register(signal.SIGINT, all_threads=False)
    libc.signal(signal.SIGTERM, libc.getpid)  # A program that embeds Python would do this.
    signal.siginterrupt(signal.SIGALRM, False)
    before, during, after = dispositions(), [], []
    sys.addaudithook(during_compile)
    for step in (
        lambda: jit(lambda: 1)(),
        lambda: jit(lambda: 1)(),
        lambda: [t := threading.Thread(target=jit(lambda: 1)), t.start(), t.join()],
        lambda: os.waitpid(os.fork() or os._exit(dispositions() != before), 0)[1] and 1 / 0,
    ):
        step()
        after.append(dispositions() == before)
    os.kill(os.getpid(), signal.SIGINT)
    result = [during == [[each[:3] for each in before]], after]
    """


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads a structure of glibc's")
def test_handlers_that_python_does_not_know_of_survive_compiles_hits_and_forks(project):
    project.write(main=DISPOSITIONS)
    run = project.run()
    assert run.result == [True, [True] * 4]
    assert run.stderr.count("Stack (most recent call first)") == 1
