"""The file locks, which are built differently on Windows and must behave alike."""

import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import ROOT

from warmjit._cache import inventory, locks
from warmjit._cache.store import Store

OWNER = """
import os, sys
from warmjit._cache import locks, store
with locks.single_flight(store.Store(sys.argv[1]), sys.argv[2]):
    print("locked", flush=True)
    if sys.stdin.readline():
        os._exit(1)
"""
KEY = "a" * 32


@pytest.fixture
def store(cache):
    cache.mkdir(0o700)
    return Store(str(cache))


@contextlib.contextmanager
def another_owner(store):
    """Hold the lock in another process, which dies if it is sent a line."""
    command = [sys.executable, "-c", OWNER, store.folder, KEY]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as owner:
        assert owner.stdout.readline() == "locked\n"
        yield owner


def gets_through(store):
    with locks.single_flight(store, KEY) as is_in_time:
        return is_in_time


def test_another_process_holds_a_key_until_it_is_done(store, monkeypatch):
    monkeypatch.setattr(locks, "COMPILE_TIMEOUT", 0)
    with another_owner(store):
        assert not gets_through(store)
        locks.remove_abandoned(store, [f"locks/{KEY}.lock"])
        assert not gets_through(store)
        with locks.single_flight(store, "b" * 32) as other_key:
            assert other_key
    assert inventory.locks(store) == [] and gets_through(store)


def test_the_lock_of_a_dead_process_is_taken_over(store, monkeypatch):
    with another_owner(store) as owner:
        owner.communicate("die\n")
    assert len(inventory.locks(store)) == 1
    with locks.single_flight(store, KEY) as is_in_time, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(locks, "COMPILE_TIMEOUT", 0)
        assert is_in_time and not pool.submit(gets_through, store).result()
    assert inventory.locks(store) == []


def test_an_abandoned_file_is_removed(store):
    with locks.locked_file(store, f"locks/{KEY}.lock", 0):
        pass
    locks.remove_abandoned(store, [file.name for file in inventory.locks(store)])
    assert os.listdir(store.path("locks")) == []


def test_an_owner_releases_all_its_waiters_at_once(store, monkeypatch):
    waiting, all_inside = threading.Barrier(4, timeout=60), threading.Barrier(3, timeout=60)
    has_paused = set()

    def pause(sleep, seconds):
        if threading.get_ident() not in has_paused:
            has_paused.add(threading.get_ident())
            waiting.wait()
        sleep(seconds)

    def wait_for_the_others():
        with locks.single_flight(store, KEY):
            return all_inside.wait()

    monkeypatch.setattr(locks, "unprotected", pause)
    with ThreadPoolExecutor(3) as pool:
        with locks.single_flight(store, KEY):
            waiters = [pool.submit(wait_for_the_others) for _ in range(3)]
            waiting.wait()
        assert sorted(waiter.result() for waiter in waiters) == [0, 1, 2]


def test_a_locked_file_excludes_other_lockers_and_keeps_its_bytes(store, cache):
    with locks.locked_file(store, "counter", 0) as descriptor:
        os.write(descriptor, b"\n\x1a")
        with locks.locked_file(store, "counter", 0) as second:
            assert second is None
        assert (cache / "counter").read_bytes() == b"\n\x1a"
    with locks.locked_file(store, "counter", 0) as descriptor:
        assert os.read(descriptor, 10) == b"\n\x1a"
