"""Misses that come together cost one compile, whatever happens to the process that makes it."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.compare import Counter
from support.project import ROOT

from warmjit import WarmjitWarning, gpu, jit
from warmjit._cache import locks
from warmjit._cache.store import Store
from warmjit._engine import misses

# Kernels compile fastest. Each process says when it waits, and when it starts to compile.
PROGRAM = """
import json, os, sys, time, warmjit
from warmjit._cache import locks
from warmjit._engine.gpu_targets import Cuda

def announce(owner, name, then=lambda: None):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args: print(name, flush=True) or then() or original(*args))

def obey():
    while (order := input()) == "fork":
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        print("forked", flush=True)
    if order == "fail":
        raise SystemExit

announce(locks, "_acquire")
announce(Cuda, "compile", obey)
key = warmjit.gpu.jit(lambda: None).entry(arch="sm_90").key
print(json.dumps([key, warmjit.stats().compiles, warmjit.stats().disk_hits]))
"""


class Racer:
    def __init__(self, script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        self.process = subprocess.Popen([sys.executable, script], env=env, **pipes)

    def says(self):
        return self.process.stdout.readline().strip()

    def tell(self, order):
        print(order, file=self.process.stdin, flush=True)

    def finish(self):
        return tuple(json.loads(self.process.communicate("go\n", timeout=60)[0].splitlines()[-1]))


@pytest.fixture
def race(tmp_path):
    """Gives a process that is compiling, and others that have reached its lock."""
    script, racers = tmp_path / "racer.py", []
    script.write_text(PROGRAM)

    def start(count):
        racers.append(Racer(script))
        assert [racers[0].says(), racers[0].says()] == ["_acquire", "compile"]
        racers.extend(Racer(script) for _ in range(count))
        assert [each.says() for each in racers[1:]] == ["_acquire"] * count
        return racers

    yield start
    for each in racers:
        with each.process:
            each.process.kill()


def counts(racers):
    with ThreadPoolExecutor(len(racers)) as pool:
        reports = list(pool.map(Racer.finish, racers))
    assert len({key for key, *_ in reports}) == 1
    return sorted(report[1:] for report in reports)


def test_sixteen_processes_compile_once(race, cache):
    assert counts(race(15)) == [(0, 1)] * 15 + [(1, 0)]
    assert not [*(cache / "locks").iterdir()]


@pytest.mark.parametrize("has_child", [False, True])
def test_one_waiter_takes_over_from_a_killed_owner(race, has_child):
    owner, *others = race(3)
    if has_child:
        owner.tell("fork")
        assert owner.says() == "forked"
    owner.process.send_signal(signal.SIGKILL)
    assert counts(others) == [(0, 1), (0, 1), (1, 0)]


def test_waiters_do_not_take_turns_at_what_leaves_no_entry(race):
    owner, *others = race(2)
    owner.tell("fail")
    assert [each.says() for each in others] == ["compile"] * 2


def test_a_wait_is_bounded(race, monkeypatch):
    race(0)
    monkeypatch.setattr(locks, "COMPILE_TIMEOUT", 0.1)
    counter = Counter()
    with pytest.warns(WarmjitWarning, match="for too long"):
        gpu.jit(lambda: None).entry(arch="sm_90")
    assert counter.compiles == 1


def test_threads_with_functions_of_their_own_compile_once():
    counter = Counter()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: jit(lambda v: v + 1)(n), range(4))) == [1, 2, 3, 4]
    assert (counter.compiles, counter.disk_hits) == (1, 3)


def test_a_compile_inside_a_compile_does_not_wait(cache, monkeypatch):
    monkeypatch.setattr(locks, "COMPILE_TIMEOUT", 1)
    store = Store(str(cache))
    with locks.single_flight(store, "key") as outer, locks.single_flight(store, "key") as inner:
        assert outer and inner


def test_a_lock_that_a_child_inherited_is_free_when_its_owner_is_done(cache):
    store = Store(str(cache))
    with locks.locked_file(store, "lock", 0) as descriptor:
        inherited = os.dup(descriptor)
    with locks.locked_file(store, "lock", 0) as again:
        assert again is not None
    os.close(inherited)


def test_an_overload_calls_a_function_that_another_thread_is_about_to_compile(project, forked):
    project.write(
        main="""
        import numba, signal, threading
        from warmjit._numba.target import Cpu

        signal.alarm(100)
        inside, blocked, real = threading.Event(), threading.Event(), Cpu.compile
        Cpu.compile = lambda *args: blocked.set() or real(*args)
        width = jit(lambda v: v + 1)

        def stub():
            pass

        @numba.extending.overload(stub)
        def _():
            inside.set(), blocked.wait()
            size = width(1)
            return lambda: size

        other = threading.Thread(target=lambda: inside.wait() and width(1))
        other.start()
        result = numba.njit(lambda: stub())(), other.join(), width(2)
        """
    )
    assert forked(project.folder).result == [2, None, 3]


def test_an_entry_that_arrives_meanwhile_must_suit_the_call(monkeypatch):
    def pick(out, x, at):
        out[0] = x[at]

    arrays, compile_or_fetch = (np.zeros(1), np.zeros(2)), misses.compile_once

    def overtaken(*args):
        monkeypatch.setattr(misses, "compile_once", compile_or_fetch)
        assert gpu.jit(pick).entry(*arrays, 1, arch="sm_90").report["assumes"]
        return compile_or_fetch(*args)

    monkeypatch.setattr(misses, "compile_once", overtaken)
    assert gpu.jit(pick).entry(*arrays, -1, arch="sm_90").report["assumes"] == []
