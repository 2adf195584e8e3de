"""Names the C functions that Cython modules export, such as those of SciPy's LAPACK.

These are the functions that numba's `get_cython_function_address` finds. An export's name means the
same in every process, so it can stand for the address.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from types import ModuleType

from warmjit._base.imports import import_whole

_TABLE = "__pyx_capi__"
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def names_of(address: int) -> tuple[tuple[str, str], ...]:
    """Return the module and name of each export at an address, among the imported modules."""
    return _index(len(sys.modules)).get(address, ())


def address_of(module: str, name: str) -> int:
    """Import a module, and return the address of one of its exports."""
    return _pointer_in(getattr(import_whole(module), _TABLE)[name])


def _pointer_in(capsule: object) -> int:
    address: int = _capsule_pointer(capsule, _capsule_name(capsule))
    return address


@functools.lru_cache(maxsize=1)
def _index(count_of_modules: int) -> dict[int, tuple[tuple[str, str], ...]]:
    """Return the names of all exports by address. It is made again after each import."""
    found: dict[int, tuple[tuple[str, str], ...]] = {}
    for name, module in sorted(sys.modules.copy().items(), key=lambda item: str(item[0])):
        # Reading an attribute of a subclass could run a lazy import.
        fields = vars(module) if type(module) is ModuleType else {}
        if type(fields.get(_TABLE)) is dict and fields.get("__name__") == name:
            for export, address in _exports(module).items():
                found[address] = (*found.get(address, ()), (name, export))
    return found


@functools.cache
def _exports(module: ModuleType) -> dict[str, int]:
    capsules = sorted(getattr(module, _TABLE).items())
    return {n: _pointer_in(each) for n, each in capsules if type(each).__name__ == "PyCapsule"}
