"""A lookup on one thread is safe from, and does not wait for, what other threads compile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.compare import Counter

from warmjit import jit
from warmjit._numba.target import Cpu

# The miss stops at one import of numba's, and goes on only once the hits are done.
PAUSED_IMPORT = """
    import os, sys, threading

    add, total = jit(lambda v: v + 1), jit(lambda x: (x * 2).sum())
    paused, done = threading.Event(), threading.Event()

    def pause(event, args):
        if event == "import" and args[0] == os.environ["PAUSE_AT"] and not paused.is_set():
            paused.set()
            waits.append(done.wait(60))

    waits, missed = [], []
    if os.environ["PAUSE_AT"]:
        sys.addaudithook(pause)
        new = jit(specialize=["text"])(lambda text: len(text))
        miss = threading.Thread(target=lambda: missed.append(new(os.environ["PAUSE_AT"])))
        miss.start()
        assert paused.wait(60)
    result = [add(1), total(np.ones(2))]
    done.set()
    if os.environ["PAUSE_AT"]:
        miss.join()
        import numba
        result += [waits, missed, numba._helperlib.__name__, numba.njit(lambda: np.ones(2))()]
    """


def test_a_hit_while_another_thread_imports_numba(project):
    project.write(main=PAUSED_IMPORT)
    project.run(PAUSE_AT="")
    for module in ("numba.core.config", "numba.core.types.scalars", "numba.np.linalg"):
        run = project.run(PAUSE_AT=module)
        assert run.result == [2, 4, [True], [len(module)], "numba._helperlib", [1, 1]]
        assert (run.counts, run.stderr) == ((1, 2), "")


def scale(v, n):
    return v * n


@pytest.fixture
def paused_compile(monkeypatch):
    """Gives two events: that a compile has read its globals, and that it may go on."""
    started, resumed, compile = threading.Event(), threading.Event(), Cpu.compile

    def pause():
        def paused(*args):
            monkeypatch.setattr(Cpu, "compile", compile)
            started.set()
            assert resumed.wait(60)
            return compile(*args)

        monkeypatch.setattr(Cpu, "compile", paused)
        return started, resumed

    return pause


def test_a_hit_does_not_wait_for_another_key_of_its_function(paused_compile):
    assert jit(specialize=["n"])(scale)(1, 2) == 2
    function, (started, resumed) = jit(specialize=["n"])(scale), paused_compile()
    with ThreadPoolExecutor() as pool:
        miss = pool.submit(function, 1, 3)
        assert started.wait(60)
        assert function(1, 2) == 2
        resumed.set()
        assert miss.result() == 3


def test_threads_that_make_one_call_share_one_lookup():
    function, counter = jit(lambda x: x.sum()), Counter()
    with ThreadPoolExecutor(8) as pool:
        entries = [*pool.map(lambda _: function.entry(np.ones(2)), range(8))]
    assert (counter.compiles, counter.disk_hits, len({*map(id, entries)})) == (1, 0, 1)


def test_a_compile_under_way_does_not_undo_a_recompile(paused_compile):
    step = 1
    function, (started, resumed) = jit(lambda v: v + step), paused_compile()
    with ThreadPoolExecutor() as pool:
        early = pool.submit(function, 0)
        assert started.wait(60)
        step = 2
        function.recompile()
        resumed.set()
        assert (early.result(), function(0), function(0)) == (1, 2, 2)
