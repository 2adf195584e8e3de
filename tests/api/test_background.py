"""With `background=True`, a new constant runs generic code until a worker has built its own."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from support.project import define, python

import warmjit
from warmjit import CompileError, CompileForbidden, ConfigError, WarmjitWarning, gpu, jit
from warmjit._api.workers import background

SCORE = """
GAIN = 2

@jit(specialize=["n"], background=True)
def score(x, n):
    total = 0.0
    for i in range(n):
        total += x[i] * GAIN
    return total

x = np.arange(100.0)
"""


@pytest.fixture(autouse=True)
def no_tasks_left():
    yield
    assert warmjit.wait(60)
    background._queue._failures = 0


def scoring():
    return define(SCORE, __name__="cell")


def constants_of(function):
    return sorted(each.call.constants["n"] for each in function._table.all() if each.call.constants)


@pytest.fixture
def paused():
    """Tasks are queued, but none is built until the result is called."""

    def resume():
        background._queue._is_running = False

    background._queue._is_running = True
    yield resume
    if not any(thread.name == "warmjit" for thread in threading.enumerate()):
        resume()


def test_calls_run_generic_code_and_later_their_own(paused):
    made, before = scoring(), warmjit.stats().compiles
    expected = [n * (n - 1) for n in (3, 4, 3, 3)]
    assert [made.score(made.x, n) for n in (3, 4, 3, 3)] == expected
    assert warmjit.stats().compiles == before + 1 and constants_of(made.score) == []
    paused()
    assert warmjit.wait()
    assert constants_of(made.score) == [3, 4] and warmjit.stats().compiles == before + 3
    (generic,) = made.score._table.memo.unspecialized.values()
    generic._code = lambda *args: pytest.fail("the generic code still runs")
    assert [made.score(made.x, n) for n in (3, 4, 3, 3)] == expected
    again = scoring()
    assert again.score(made.x, 3) == 6 and constants_of(again.score) == [3]
    assert warmjit.stats().compiles == before + 3


def test_an_answer_does_not_depend_on_when_a_global_changes(paused):
    made = scoring()
    assert made.score(made.x, 3) == 6
    made.score.py_func.__globals__["GAIN"] = 10
    assert [made.score(made.x, n) for n in (3, 4)] == [6, 60]
    with pytest.warns(WarmjitWarning, match="does not serve this process"):
        paused()
        warmjit.wait()
    assert [made.score(made.x, n) for n in (3, 4)] == [6, 60]


def test_where_generic_code_could_differ_the_call_waits():
    @jit(specialize=["exact"], background=True)
    def half(x, exact):
        return x // 2 if exact else x / 2

    with pytest.warns(WarmjitWarning, match="wait for their compiles, because generic") as said:
        results = [half(5, True), half(5, False)]
    assert [*map(repr, results)] == ["2", "2.5"] and len(said) == 1


def test_a_constant_that_cannot_be_an_argument_makes_the_call_wait():
    pick = jit(specialize=["table"], background=True)(lambda table: table["a"])
    with pytest.warns(WarmjitWarning, match="wait for their compiles"):
        assert [pick({"a": 1}), pick({"a": 2})] == [1, 2]


def test_a_worker_gets_the_items_of_a_constant_array():
    f = jit(specialize=["w"], background=True)(lambda x, w: x * w[1])
    assert f(3, np.array([1, 2])) == 6 and warmjit.wait()
    assert "x * 2" in f.entry(3, np.array([1, 2])).source and not f._table.memo.deferred


def test_errors_reach_the_caller():
    broken = jit(specialize=["n"], background=True)(lambda x, n: x.missing)
    with pytest.raises(CompileError):
        broken(1, 2)
    warmjit.configure(forbid_compile=True)
    made = scoring()
    with pytest.raises(CompileForbidden):
        made.score(made.x, 3)
    with pytest.raises(ConfigError, match="`timeout` cannot be 'soon'"):
        warmjit.wait("soon")


def test_the_queue_is_bounded_and_a_dropped_constant_is_asked_for_again(paused, monkeypatch):
    monkeypatch.setattr(background, "MAX_QUEUED", 2)
    made = scoring()
    assert [made.score(made.x, n) for n in range(2, 6)] == [2, 6, 12, 20]
    assert len(background._queue._tasks) == 2
    paused()
    assert not warmjit.wait(0) and warmjit.wait()
    assert constants_of(made.score) == [2, 3]
    assert made.score(made.x, 5) == 20 and warmjit.wait()
    assert constants_of(made.score) == [2, 3, 5]


def test_a_kernel_is_built_in_the_background_too(any_gpu, paused):
    @gpu.jit(specialize=["n"], background=True)
    def add(x, n):
        x[gpu.grid(1)] += n

    x = gpu.to_device(np.zeros(4, "i4"))
    for n in (1, 2, 2, 2):
        add[1, 4](x, n)
    assert constants_of(add) == []
    paused()
    assert warmjit.wait() and constants_of(add) == [1, 2]
    add[1, 4](x, 2)
    assert x.copy_to_host().tolist() == [9] * 4


def workers_of(marker):
    """Return the ids of the living workers that have a variable with this value."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/environ", "rb") as file:
                variables = file.read()
        except OSError:
            continue
        if b"_WARMJIT_WORKER=" in variables and os.fsencode(marker) in variables:
            found.append(int(name))
    return found


linux = pytest.mark.skipif(not os.path.exists("/proc/self/environ"), reason="needs /proc")


@linux
def test_calls_go_on_when_the_worker_is_killed(cache, monkeypatch):
    monkeypatch.setattr(background, "_queue", background._Queue())
    made = scoring()
    assert made.score(made.x, 3) == 6 and warmjit.wait()
    (worker,) = workers_of(cache)
    os.kill(worker, signal.SIGKILL)
    assert made.score(made.x, 4) == 12 and warmjit.wait()
    assert constants_of(made.score) == [3, 4]
    background._queue._worker.close()


def test_calls_go_on_when_no_worker_can_start(monkeypatch):
    monkeypatch.setattr(background, "_queue", background._Queue())
    monkeypatch.setattr("warmjit._api.workers.process._PROGRAM", "raise SystemExit")
    made = scoring()
    with pytest.warns(WarmjitWarning, match="calls go on with generic code") as said:
        assert [made.score(made.x, n) for n in range(2, 8)] == [n * (n - 1) for n in range(2, 8)]
        assert warmjit.wait()
    assert [each.category for each in said].count(WarmjitWarning) == 1
    assert made.score(made.x, 3) == 6


@linux
def test_a_script_needs_no_guard_and_its_worker_ends_with_it(project, cache):
    ending = """
import os, warmjit
open("runs", "a").write("x")
print(score(x, 3), warmjit.wait(), warmjit.stats().compiles, flush=True)
[score(x, n) for n in range(4, 40)]
os._exit(0)
"""
    project.write(main=SCORE + ending)
    done = python("-m", "main", cwd=project.folder)
    assert (done.stdout, done.stderr) == ("6.0 True 2\n", "")
    assert (project.folder / "runs").read_text() == "x"
    deadline = time.monotonic() + 30
    while workers_of(cache) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert workers_of(cache) == []
