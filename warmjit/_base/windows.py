"""The system calls that Windows needs in place of POSIX's. No other system imports this module."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import sys
import time

assert sys.platform == "win32"  # A type checker on another system skips the rest of the file.

import msvcrt  # noqa: E402
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID  # noqa: E402

#: The byte that stands for a whole file's lock. Nobody else can read a locked byte, so it lies far
#: past the end of the file.
_LOCKED_BYTE = 2**30
#: How many seconds to wait for another writer, which may have been stopped.
_APPEND_TIMEOUT = 10.0
_SYNCHRONIZE, _WAIT_TIMEOUT, _ERROR_ACCESS_DENIED = 0x100000, 0x102, 5
_MEM_COMMIT, _PAGE_GUARD = 0x1000, 0x100
#: The bits of every page protection except PAGE_NOACCESS and PAGE_EXECUTE.
_PAGE_READABLE = 0xEE

# This copy is our own, since a program may declare other types on `ctypes.windll.kernel32`.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.OpenProcess.argtypes = [DWORD, BOOL, DWORD]
_kernel.OpenProcess.restype = HANDLE
_kernel.WaitForSingleObject.argtypes = [HANDLE, DWORD]
_kernel.CloseHandle.argtypes = [HANDLE]
_kernel.VirtualQuery.argtypes = [LPVOID, LPVOID, ctypes.c_size_t]
_kernel.VirtualQuery.restype = ctypes.c_size_t


class _Region(ctypes.Structure):
    """Windows' MEMORY_BASIC_INFORMATION."""

    _fields_ = (
        ("base", LPVOID),
        ("allocation_base", LPVOID),
        ("allocation_protection", DWORD),
        ("size", ctypes.c_size_t),
        ("state", DWORD),
        ("protection", DWORD),
        ("type", DWORD),
    )


def lock(descriptor: int) -> None:
    """Take a file's exclusive lock, or raise BlockingIOError if it is taken. Raises OSError."""
    try:
        _set_lock(descriptor, msvcrt.LK_NBLCK)
    except PermissionError as error:
        raise BlockingIOError(*error.args) from None


def unlock(descriptor: int) -> None:
    """Release a file's lock. Raises OSError if this descriptor does not hold it."""
    _set_lock(descriptor, msvcrt.LK_UNLCK)


def _set_lock(descriptor: int, mode: int) -> None:
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
    try:
        msvcrt.locking(descriptor, mode, 1)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


def append(file: io.FileIO, data: bytes) -> None:
    """Write to a file that was opened with `os.O_APPEND`, under its lock. Raises OSError.

    The C library seeks to the end and then writes, so without a lock writers overwrite one another.
    """
    deadline = time.monotonic() + _APPEND_TIMEOUT
    try:
        while time.monotonic() < deadline:
            try:
                lock(file.fileno())
            except BlockingIOError:
                time.sleep(0.001)
            except OSError:  # This file system has no locks.
                break
            else:
                break
        file.write(data)
    finally:
        with contextlib.suppress(OSError):
            unlock(file.fileno())


def is_running(pid: int) -> bool:
    """Whether a process has this id, and has not ended."""
    handle = _kernel.OpenProcess(_SYNCHRONIZE, False, pid)
    if not handle:
        return ctypes.get_last_error() == _ERROR_ACCESS_DENIED  # Then it is another user's.
    try:
        return bool(_kernel.WaitForSingleObject(handle, 0) == _WAIT_TIMEOUT)
    finally:
        _kernel.CloseHandle(handle)


def is_readable(address: int) -> bool:
    """Whether this process can read the byte at an address."""
    region = _Region()
    if not _kernel.VirtualQuery(address, ctypes.byref(region), ctypes.sizeof(region)):
        return False
    is_accessible = region.protection & _PAGE_READABLE and not region.protection & _PAGE_GUARD
    return bool(region.state == _MEM_COMMIT and is_accessible)
