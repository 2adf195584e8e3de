"""Finds what CPU code can change besides its arguments, so that a trial can undo or avoid it."""

from __future__ import annotations

import ctypes

from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import installed
from warmjit._program import values
from warmjit._program.pointers import Address
from warmjit._program.program import Program

#: The end of the names of the functions through which code reaches a generator's state.
_RANDOM_STATE = b"_random_state\0"
#: The class of an `objmode` block, which the code holds as a pickle.
_OBJECT_MODE = b"ObjModeLiftedWith"
_THREAD_POOL = b"numba_parallel_for\0"


class _Generator(ctypes.Structure):
    """The state of one of numba's generators, which is `rnd_state_t` in its source."""

    _fields_ = (
        ("index", ctypes.c_int),
        ("words", ctypes.c_uint * 624),
        ("has_gauss", ctypes.c_int),
        ("gauss", ctypes.c_double),
        ("is_initialized", ctypes.c_int),
    )


class RandomState:
    """This thread's states of `np.random` and of `random` in compiled code, at one moment."""

    def __init__(self) -> None:
        helpers = installed.extension("numba._helperlib")
        addresses = helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()
        self._saved = {each: bytes(_Generator.from_address(each)) for each in addresses}

    def restore(self) -> None:
        """Go back to that moment. Call it on the same thread."""
        for address, state in self._saved.items():
            ctypes.memmove(address, state, len(state))


def draws_random_numbers(entry: StoredEntry) -> bool:
    """Whether an entry's code uses one of numba's generators."""
    return _RANDOM_STATE in entry.artifacts["object"]


def lasting(entry: StoredEntry, program: Program) -> str | None:
    """Say what an entry's code does that could not be undone, if there is anything."""
    if _OBJECT_MODE in entry.artifacts["object"]:
        return "it runs Python in an `objmode` block"
    if any(type(each) is Address or values.is_c_function(each) for each in program.objects):
        return "it uses a C function or an address"
    if draws_random_numbers(entry) and _THREAD_POOL in entry.artifacts["object"]:
        return "it may draw random numbers on several threads"
    return None
