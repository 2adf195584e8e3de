"""Locks, journals and uploads survive a KeyboardInterrupt or a fork at any point."""

import fcntl
import gc
import itertools
import os
import signal
import sys
import threading
import time
import tracemalloc
import weakref

import pytest
from support.caches import made, numbers_in

import warmjit
from warmjit._base import settings
from warmjit._cache import journal, locks
from warmjit._cache.remote import client
from warmjit._cache.store import Store
from warmjit._cache.usage import runs

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def at_point(number, action, work):
    """Run `work`, and `action` at the `number`th place where a signal handler could run.

    Those are the start of each Python function and the return of each C function. Return whether
    there were that many, and the KeyboardInterrupt, whose traceback keeps every frame alive.
    """
    seen = 0

    def profiler(frame, event, function):
        nonlocal seen
        # A generator that is being closed checks for no signal as it resumes.
        is_resuming = event == "call" and frame.f_code.co_flags & 0x20
        is_ours = any(part in frame.f_code.co_filename for part in ("_cache", "contextlib"))
        # From 3.14 on, a profiler sees `with` enter a lock. Only 3.14 checks for signals there,
        # which is a fault in it that leaves any lock held.
        is_entering = event == "c_return" and function.__name__ == "__enter__"
        if event in ("call", "c_return") and is_ours and not is_resuming and not is_entering:
            seen += 1
            if seen == number:
                action()

    sys.setprofile(profiler)
    try:
        work()
    except KeyboardInterrupt as interrupt:
        return True, interrupt
    finally:
        sys.setprofile(None)
    return seen >= number, None


def interrupt():
    raise KeyboardInterrupt


def points(action, work):
    """Run `work` once for each of its points, with `action` there, and yield any interrupt."""
    for number in itertools.count(1):
        is_reached, error = at_point(number, action, work)
        if not is_reached:
            assert number > 10
            return
        yield error


def locked_files(folder):
    found = []
    for path in folder.rglob("*.lock"):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                found.append(path)
    return found


def finishes_on_a_thread(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(20)
    return not thread.is_alive()


def a_use(number, **fields):
    use = dict.fromkeys(["event", "module", "function", "file", "target"], "hit")
    return use | {"time": time.time(), "entry": made(number).name} | fields


@pytest.fixture
def store(cache):
    cache.mkdir(0o700)
    return Store(str(cache))


@pytest.fixture(params=["single_flight", "locked_file"])
def take_lock(request, store):
    def take():
        with (
            locks.single_flight(store, "a")
            if request.param == "single_flight"
            else locks.locked_file(store, "a.lock", 0)
        ):
            locks._is_at(-1, "")  # A place to stop at while the lock is held.

    take()
    return take


def test_an_interrupt_leaves_no_lock_held(cache, take_lock):
    for _ in points(interrupt, take_lock):
        assert locked_files(cache) == [] and all(file.closed for file in locks._open_files)
        assert finishes_on_a_thread(take_lock)


def test_an_interrupt_loses_no_use_that_was_recorded(store):
    def record_and_flush():
        journal.record_use(store, "run", a_use(next(numbers)))
        recorded.append(True)
        journal.flush()

    numbers, recorded = itertools.count(), []
    record_and_flush()
    recorded.clear()
    for number, _ in enumerate(points(interrupt, record_and_flush), 1):
        assert finishes_on_a_thread(journal.flush)
        assert not recorded or made(number).name in runs.recorded(store)[0].entries()
        recorded.clear()


def test_an_interrupt_strands_no_upload(tmp_path):
    warmjit.configure(remote=str(tmp_path / "remote"))
    shared, first, second = client.remote_of(settings.current()), made(0), made(1)

    def upload(entry):
        shared.upload(entry.name, entry.data)
        shared.flush()

    for _ in points(interrupt, lambda: upload(first)):
        assert finishes_on_a_thread(lambda: upload(second))
        assert 1 in numbers_in(tmp_path / "remote")
        (tmp_path / "remote" / second.name).unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_child_forked_during_another_threads_work_inherits_no_lock(store, tmp_path):
    warmjit.configure(remote=str(tmp_path / "remote"))
    shared, entry, use = client.remote_of(settings.current()), made(0), a_use(0)

    def work():
        with locks.single_flight(store, str(os.getpid())):
            journal.record_use(store, "run", use, at_once=True)
            shared.upload(entry.name, entry.data)
            shared.flush()

    def child():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        files = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        work()
        return any(name.startswith(store.path("locks")) for name in files)

    def fork():
        if not (pid := os.fork()):
            status = 1
            try:
                status = int(child())
            finally:
                os._exit(status)
        statuses.append(os.waitpid(pid, 0)[1])

    def fork_on_another_thread():
        threads.append(threading.Thread(target=fork))
        threads[-1].start()
        threads[-1].join(0.02)  # A fork waits while a lock's file is being opened.

    statuses, threads = [], []
    work()
    for number in itertools.count(1, 7):
        if not at_point(number, fork_on_another_thread, work)[0]:
            break
        threads[-1].join()
    assert len(statuses) > 10 and set(statuses) == {0}


def test_a_journal_stays_small_and_keeps_no_object_alive(store):
    class Constants(dict):
        pass

    use = a_use(0, constants=Constants(n=1))
    reference = weakref.ref(use["constants"])
    journal.record_use(store, "run", use)
    use["constants"] = {"n": 1}
    gc.collect()
    assert reference() is None
    tracemalloc.start()
    for _ in range(4999):
        journal.record_use(store, "run", dict(use))
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    journal.flush()
    (run,) = runs.recorded(store)
    assert most < 100_000 and (run.count("hit"), len(run.uses)) == (5000, 3)
