"""The system calls that Windows needs in place of POSIX's. No other system imports this module."""

from __future__ import annotations

import ctypes
import os
import sys

assert sys.platform == "win32"  # A type checker on another system skips the rest of the file.

import msvcrt  # noqa: E402
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID  # noqa: E402

#: The byte that stands for a whole file's lock. Nobody else can read a locked byte, so it lies far
#: past the end of the file.
_LOCKED_BYTE = 2**30
_FILE_APPEND_DATA, _FILE_READ_ATTRIBUTES, _FILE_SHARE_ALL, _OPEN_EXISTING = 0x4, 0x80, 0x7, 3
_INVALID_HANDLE = HANDLE(-1).value
_SYNCHRONIZE, _WAIT_TIMEOUT, _ERROR_ACCESS_DENIED = 0x100000, 0x102, 5
_MEM_COMMIT, _PAGE_GUARD = 0x1000, 0x100
#: The bits of every page protection except PAGE_NOACCESS and PAGE_EXECUTE.
_PAGE_READABLE = 0xEE

# This copy is our own, since a program may declare other types on `ctypes.windll.kernel32`.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]
_kernel.CreateFileW.restype = HANDLE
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


def open_for_appending(path: str) -> int:
    """Open an existing file such that each write goes to its end atomically. Raises OSError.

    With `os.O_APPEND`, the C library seeks and then writes, so processes overwrite one another.
    """
    access = _FILE_APPEND_DATA | _FILE_READ_ATTRIBUTES
    handle = _kernel.CreateFileW(path, access, _FILE_SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == _INVALID_HANDLE:
        raise ctypes.WinError(ctypes.get_last_error())
    return msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_NOINHERIT)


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
