"""File locks. The main one lets one of the processes and threads that miss together compile.

A lock only saves work. If it cannot be taken, or the wait times out, each caller compiles.
"""

from __future__ import annotations

import _thread
import contextlib
import io
import os
import stat
import sys
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any

from warmjit._base import forks
from warmjit._base.protection import unprotected
from warmjit._cache import writing
from warmjit._cache.key import LookupDigest
from warmjit._cache.store import Store

if sys.platform == "win32":
    from warmjit._base import windows
else:
    import fcntl

#: How many seconds to wait for a compile. Few take this long, but a stopped process keeps its lock.
COMPILE_TIMEOUT = 300.0
#: What `locked_file` gives in place of a descriptor if the file cannot be opened.
NO_FILE = -1
_LONGEST_PAUSE = 0.05

#: Each lock file that this process has open, with the id of the thread that compiles under it or 0.
_open_files: dict[io.FileIO, int] = {}
#: Keeps a fork from coming between the opening of a file and its addition to `_open_files`.
_opening = _thread.RLock()


class _GeneratorContext(io.RawIOBase):
    """A context manager made from a generator, which it closes at the end of the block.

    Unlike that of `contextlib.contextmanager`, its `__exit__` is C code that calls `close`. So no
    KeyboardInterrupt can skip the generator's clean-up and leave a lock held by a traceback.
    """

    def __init__(self, generator: Generator[Any, None, None]) -> None:
        self._generator = generator
        self.close = generator.close  # type: ignore[method-assign]

    def __enter__(self) -> Any:
        try:
            return next(self._generator)
        except BaseException:
            self._generator.close()
            raise


def single_flight(
    store: Store, lookup: LookupDigest, may_wait: bool = True
) -> AbstractContextManager[bool]:
    """Take the single-flight lock for a lookup. The block gets False if the wait timed out.

    The kernel drops the lock of an owner that dies, and then one waiter takes over. An owner that
    finishes releases all its waiters at once: if it stored no entry, compiling one after another
    would store none either.
    """
    return _GeneratorContext(
        _hold_single_flight(store, store.path(f"locks/{lookup[:32]}.lock"), may_wait)
    )


def locked_file(store: Store, name: str, timeout: float) -> AbstractContextManager[int | None]:
    """Open and lock a permanent file. The block gets its descriptor, or None after a timeout.

    On a file system without locks the block gets the descriptor unlocked. If the file cannot be
    opened, the block gets `NO_FILE`.
    """
    return _GeneratorContext(_hold_file(store, store.path(name), timeout))


def remove_abandoned(store: Store, names: Iterable[str]) -> None:
    """Remove each of the named lock files that no process holds."""
    if sys.platform == "win32":
        for name in names:
            _remove_unless_open(store.path(name))
        return
    ours = []
    for file in [*_open_files]:
        with contextlib.suppress(ValueError):  # Its thread has just closed it.
            ours.append(file.fileno())
    for name in names:
        # On NFS a lock is the whole process's, and closing any descriptor of its file drops it.
        if not any(_is_at(descriptor, store.path(name)) for descriptor in ours):
            with locked_file(store, name, 0) as descriptor, contextlib.suppress(OSError):
                if descriptor is not None and _is_at(descriptor, store.path(name)):
                    os.unlink(store.path(name))


def _hold_single_flight(store: Store, path: str, may_wait: bool) -> Generator[bool, None, None]:
    # A compile can run the user's code, which can start another compile. A thread that holds one
    # lock must not wait for a second, whose owner may be waiting for the first.
    thread = _thread.get_ident()
    compiling = [owner for file, owner in _open_files.copy().items() if not file.closed]
    may_wait = may_wait and thread not in compiling
    try:
        with _GeneratorContext(_opened(store, path, thread)) as descriptor:
            yield from _take_turn(descriptor, path, may_wait)
    finally:
        if sys.platform == "win32":
            _remove_unless_open(path)


def _take_turn(descriptor: int, path: str, may_wait: bool) -> Generator[bool, None, None]:
    """Yield once this caller owns the lock or need not wait any more, and False after a timeout."""
    if descriptor == NO_FILE:
        yield True
        return
    owner, is_pending = os.getpid(), _watch_for_release(descriptor, path)
    is_locked = _acquire(descriptor, COMPILE_TIMEOUT if may_wait else 0, is_pending)
    if not is_locked or not is_pending():
        _unlock(descriptor)
        has_timed_out = may_wait and is_locked is False
        yield not has_timed_out
        return
    try:
        yield True
    finally:
        if os.getpid() == owner and is_pending():
            _release_waiters(descriptor, path)


def _release_waiters(descriptor: int, path: str) -> None:
    """Remove a lock's file. Windows cannot while others have it open, so there it grows instead."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.lseek(descriptor, 0, os.SEEK_END)
            os.write(descriptor, b".")
        else:
            os.unlink(path)


def _watch_for_release(descriptor: int, path: str) -> Callable[[], bool]:
    """Return a function that is true until an owner of the lock has released its waiters."""
    if sys.platform == "win32":
        size = _size_of(descriptor)
        return lambda: _size_of(descriptor) == size
    return lambda: _is_at(descriptor, path)


def _size_of(descriptor: int) -> int | None:
    try:
        return os.fstat(descriptor).st_size
    except OSError:
        return None


def _remove_unless_open(path: str) -> None:
    """Remove a lock's file on Windows, which refuses while an owner or a waiter has it open."""
    with contextlib.suppress(OSError):
        os.unlink(path)


def _hold_file(store: Store, path: str, timeout: float) -> Generator[int | None, None, None]:
    with _GeneratorContext(_opened(store, path, 0)) as descriptor:
        is_busy = descriptor != NO_FILE and _acquire(descriptor, timeout, lambda: True) is False
        yield None if is_busy else descriptor


def _opened(store: Store, path: str, thread: int) -> Generator[int, None, None]:
    """Yield the descriptor of a lock file or `NO_FILE`, and afterwards unlock and close it."""
    owner = os.getpid()
    file = None
    try:
        with _opening:
            for closed in [each for each in _open_files if each.closed]:
                del _open_files[closed]
            if file := _open_regular_file(store, path):
                _open_files[file] = thread
        if file is None:
            yield NO_FILE
            return
        with file:  # Closing it drops the lock, even if the clean-up below is interrupted.
            try:
                yield file.fileno()
            finally:
                if os.getpid() == owner:
                    _unlock(file.fileno())  # A child that C code forked would otherwise keep it.
    finally:
        if file is not None:
            file.close()


def _open_regular_file(store: Store, path: str) -> io.FileIO | None:
    def opener(path: str, _: int) -> int:
        return writing.open_file(store, path, os.O_RDWR | os.O_CREAT)

    try:
        file = io.FileIO(path, "r+", opener=opener)
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return file
    file.close()
    return None


def _acquire(descriptor: int, timeout: float, is_wanted: Callable[[], bool]) -> bool | None:
    """Poll for a lock. Return True once it is taken, or False after the timeout.

    Return None if the file system has no locks, or once `is_wanted` returns False.
    """
    deadline, pause = time.monotonic() + timeout, 0.001
    while True:
        try:
            _lock(descriptor)
            return True
        except BlockingIOError:
            if not is_wanted():
                return None
            if time.monotonic() >= deadline:
                return False
        except OSError:
            return None
        unprotected(time.sleep, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        windows.lock(descriptor)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _unlock(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            windows.unlock(descriptor)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def _is_at(descriptor: int, path: str) -> bool:
    """Whether `path` still names the file that a descriptor has open."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def _close_all() -> None:
    """Close the lock files in a forked child, which would hold them past its parent's death."""
    while _open_files:
        with contextlib.suppress(OSError):
            _open_files.popitem()[0].close()


if sys.platform != "win32":
    forks.LOCKS.append(_opening)
    os.register_at_fork(after_in_child=_close_all)
