"""Lets one of the processes and threads that miss an entry together compile it for all.

A lock only saves work. Where it cannot be had, or takes too long, each compiles for itself.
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
from warmjit._cache.store import Store

if sys.platform != "win32":
    import fcntl

#: Seconds. A stopped process keeps its lock, and few compiles take this long.
PATIENCE = 300.0
#: What `held` gives where there is no file to lock.
NO_FILE = -1
_LONGEST_PAUSE = 0.05

#: The file of each lock that this process has open, and the thread that compiles under it.
_open: dict[io.FileIO, int] = {}
#: No fork may come between opening a file and noting that.
_noting = _thread.RLock()


class _Scope(io.RawIOBase):
    """Makes a context manager of a generator, which is closed at the end of the block.

    Unlike that of `contextlib.contextmanager`, its `__exit__` is C code that calls `close`. So no
    KeyboardInterrupt can skip the generator's clean-up and leave a lock held by a traceback.
    """

    def __init__(self, steps: Generator[Any, None, None]) -> None:
        self._steps = steps
        self.close = steps.close  # type: ignore[method-assign]

    def __enter__(self) -> Any:
        try:
            return next(self._steps)
        except BaseException:
            self._steps.close()
            raise


def turn(store: Store, name: str, may_wait: bool = True) -> AbstractContextManager[bool]:
    """Waits until no other is at work on `name`. Gives False if it ran out of patience.

    The kernel drops the lock of an owner that dies, and then one waiter takes over. An owner that
    finishes removes the file, which sends all its waiters on at once: if it left no entry, taking
    turns would leave none either.
    """
    return _Scope(_turn(store, store.path(f"locks/{name[:32]}.lock"), may_wait))


def held(store: Store, name: str, patience: float) -> AbstractContextManager[int | None]:
    """The descriptor of a file that stays, locked if the system can. None if another has it."""
    return _Scope(_held(store, store.path(name), patience))


def remove_abandoned(store: Store, names: Iterable[str]) -> None:
    """Remove those of these locks that nobody holds."""
    ours = []
    for file in [*_open]:
        with contextlib.suppress(ValueError):  # Its thread has just closed it.
            ours.append(file.fileno())
    for name in names:
        # On NFS a lock is the whole process's, and closing any descriptor of its file drops it.
        if not any(_is_at(descriptor, store.path(name)) for descriptor in ours):
            with held(store, name, 0) as descriptor, contextlib.suppress(OSError):
                if descriptor is not None and _is_at(descriptor, store.path(name)):
                    os.unlink(store.path(name))


def _turn(store: Store, path: str, may_wait: bool) -> Generator[bool, None, None]:
    # A compile can run the user's code. Waiting in there, it could wait for its own waiter.
    thread = _thread.get_ident()
    compiling = [owner for file, owner in _open.copy().items() if not file.closed]
    may_wait = may_wait and thread not in compiling
    with _Scope(_opened(store, path, thread)) as descriptor:
        if descriptor == NO_FILE or sys.platform == "win32":
            yield True
            return
        owner, patience = os.getpid(), PATIENCE if may_wait else 0
        is_locked = _acquire(descriptor, patience, lambda: _is_at(descriptor, path))
        if not is_locked or not _is_at(descriptor, path):
            _unlock(descriptor)
            yield not may_wait or is_locked is not False
            return
        try:
            yield True
        finally:
            if os.getpid() == owner and _is_at(descriptor, path):
                with contextlib.suppress(OSError):
                    os.unlink(path)


def _held(store: Store, path: str, patience: float) -> Generator[int | None, None, None]:
    with _Scope(_opened(store, path, 0)) as descriptor:
        is_busy = descriptor != NO_FILE and _acquire(descriptor, patience, lambda: True) is False
        yield None if is_busy else descriptor


def _opened(store: Store, path: str, thread: int) -> Generator[int, None, None]:
    owner = os.getpid()
    file = None
    try:
        with _noting:
            for closed in [each for each in _open if each.closed]:
                del _open[closed]
            if file := _open_plain_file(store, path):
                _open[file] = thread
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


def _open_plain_file(store: Store, path: str) -> io.FileIO | None:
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


def _acquire(descriptor: int, patience: float, is_wanted: Callable[[], bool]) -> bool | None:
    """None on a file system that has no locks, or once it is no longer wanted."""
    deadline, pause = time.monotonic() + patience, 0.001
    while sys.platform != "win32":
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if not is_wanted():
                break
            if time.monotonic() >= deadline:
                return False
        except OSError:
            break
        unprotected(time.sleep, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return None


def _unlock(descriptor: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def _close_all() -> None:
    """A forked child shares its parent's locks, and would keep them past the parent's death."""
    while _open:
        with contextlib.suppress(OSError):
            _open.popitem()[0].close()


if sys.platform != "win32":
    forks.LOCKS.append(_noting)
    os.register_at_fork(after_in_child=_close_all)
