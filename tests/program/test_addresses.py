"""Numbers that are addresses in this process are told from other numbers, on every system."""

import ctypes
import errno
import mmap
import os
import sys

import pytest

from warmjit._numba.compiler.objects import check_for_addresses
from warmjit._program import addresses
from warmjit._program.values import Uncacheable, describe_plain, is_address

SIZE = 2**16


def allocate(hint, is_readable):
    """Map memory for good, at the hinted address or else wherever the system likes."""
    if sys.platform == "win32":
        call = ctypes.WinDLL("kernel32").VirtualAlloc
        call.restype = ctypes.c_uint64
        reserve_and_commit, protection = 0x3000, 4 if is_readable else 1
        rest = ctypes.c_size_t(SIZE), reserve_and_commit, protection
        return call(ctypes.c_void_p(hint), *rest) or call(None, *rest)
    call = ctypes.CDLL(None).mmap
    call.restype = ctypes.c_uint64
    protection = mmap.PROT_READ if is_readable else 0
    rest = protection, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, ctypes.c_int64(0)
    return call(ctypes.c_void_p(hint), ctypes.c_size_t(SIZE), *rest)


# These are typical of macOS, of Linux with 39-bit addresses, of Windows' heap, and of libraries.
@pytest.mark.parametrize("hint", [0x1_5230_0000, 0x55_1230_0000, 0x1D4_5670_0000, 0x7E12_3450_0000])
def test_only_readable_memory_is_an_address(hint):
    readable, forbidden = allocate(hint, True), allocate(hint + 2 * SIZE, False)
    assert is_address(readable) and is_address(readable + SIZE - 1)
    with pytest.raises(Uncacheable, match="is a raw address"):
        describe_plain(readable)
    with pytest.raises(Uncacheable, match="holds a raw address"):
        check_for_addresses(f"store i64 {readable}, ptr %0")
    assert not is_address(forbidden) and describe_plain(forbidden) == hex(forbidden)
    check_for_addresses(f"store i64 {forbidden}, ptr %0")


@pytest.mark.parametrize("number", [0, -(2**40), 2**31, 0x1234_5678_9ABC, 2**48 - 1, 2**70])
def test_other_numbers_are_not(number):
    assert not is_address(number)


def test_usual_constants_stay_cacheable_where_macos_has_its_libraries(monkeypatch):
    monkeypatch.setattr(addresses, "_is_readable", lambda address: True)
    assert not any(map(is_address, [2**32, 2**32 + 1, 2**33 - 4, 5 * 10**9, 10**10]))
    assert all(map(is_address, [0x1_0234_5678, 0x1_8000_0000, 0x3_0000_0000, 2**46]))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows answers without a pipe")
def test_a_number_counts_as_an_address_if_the_system_cannot_be_asked(monkeypatch):
    def no_pipe():
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(os, "pipe", no_pipe)
        assert is_address(0x1234_5678_9ABC)
