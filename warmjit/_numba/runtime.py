"""Finds the addresses of the symbols in numba's C runtime, without importing numba."""

from __future__ import annotations

import builtins
import ctypes
import functools
import os
from collections.abc import Iterable

from warmjit._base import host
from warmjit._base.errors import Refusal
from warmjit._base.imports import import_whole, imported
from warmjit._numba.c_modules import extension, random_module, thread_function
from warmjit._numba.installed import package_folder

#: The thread pool's functions that numba calls through ctypes.
THREAD_CONTROLS = tuple(
    """get_num_threads set_num_threads get_thread_id get_parallel_chunksize
    set_parallel_chunksize""".split()
)
_THREADS = (
    *THREAD_CONTROLS,
    *"""numba_parallel_for do_scheduling_signed do_scheduling_unsigned allocate_sched
    deallocate_sched get_sched_size""".split(),
)
_RANDOM_STATES = tuple(f"numba_get_{name}_random_state" for name in ("np", "py", "internal"))
#: The loader supplies these itself.
_CALLBACKS = ("numba_unpickle", "numba_runtime_build_excinfo_struct")
# These import SciPy when first called, and abort the process if it is missing.
_LINEAR_ALGEBRA = ("numba_xx", "numba_ez_", "numba_raw_")
# Where each secret lies in Python's `_Py_HashSecret`.
_HASH_SECRETS = {"siphash_k0": 0, "siphash_k1": 8, "djbx33a_suffix": 16}
# None is the process itself, which Windows cannot search. There LLVM binds the symbols.
_LIBRARIES = () if os.name == "nt" else (None, "libm.so.6", "libgcc_s.so.1")


@functools.cache
def _helpers() -> dict[str, int]:
    """Return the address of each function and variable that numba's C modules export."""
    allocator = extension("numba.core.runtime._nrt_python")
    allocator.memsys_use_cpython_allocator()
    if os.environ.get("NUMBA_NRT_STATS", "0") != "0":  # Later, frees would outnumber allocations.
        allocator.memsys_enable_stats()
    found = {"_Py_NoneStruct": id(None)}
    secret = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_Py_HashSecret"))
    found |= {f"_numba_hashsecret_{name}": secret + at for name, at in _HASH_SECRETS.items()}
    for module in (extension("numba._helperlib"), extension("numba._dynfunc")):
        found |= {f"numba_{name}": address for name, address in module.c_helpers.items()}
    for name, address in allocator.c_helpers.items():
        found[name if name.startswith("_") else f"NRT_{name}"] = address
    return found


def addresses_of(symbols: Iterable[str]) -> dict[str, int | None]:
    """Return `address_of` for each symbol. The results are cached until llvmlite is imported."""
    if imported("llvmlite.binding"):  # A program can then bind symbols of its own.
        return {name: address_of(name) for name in symbols}
    return {name: _settled_address_of(name) for name in symbols}


def address_of(symbol: str) -> int | None:
    """Return the address that numba would bind `symbol` to, or None if only numba can tell.

    Raises Refusal for a symbol whose first call would abort the process.
    """
    if symbol in _THREADS:
        return thread_function(symbol)
    if symbol in _RANDOM_STATES:
        return int(random_module().c_helpers[symbol.removeprefix("numba_")])
    if symbol.startswith(_LINEAR_ALGEBRA):
        _import_scipy()
    if helper := _helpers().get(symbol):
        return helper
    if symbol.startswith("PyExc_"):  # numba means the class, where C means a pointer to it.
        exception = getattr(builtins, symbol.removeprefix("PyExc_"), None)
        return exception and id(exception)
    # A program can give LLVM symbols of its own, even under the names of the C library's.
    llvm = imported("llvmlite.binding")
    address: int | None = llvm.address_of_symbol(symbol) if llvm else None
    return address or _in_libraries(symbol)


def is_provided(symbol: str) -> bool:
    """Whether a process that has only numba's C modules can bind a symbol."""
    is_special = symbol in (*_THREADS, *_CALLBACKS) or symbol.startswith("PyExc_")
    return is_special or symbol in _helpers() or _in_libraries(symbol) is not None


@functools.cache
def blas_integers() -> str:
    """Describe the width of BLAS's integers in SciPy and in numba.

    numba refuses to compile where the two differ, since memory would be corrupted. This function
    reads SciPy's file, because SciPy itself is imported only when the code is loaded.
    """
    try:
        text = host.read_bytes(f"{package_folder('scipy')}/__config__.py")
    except (OSError, ValueError):
        text = b""
    setting = text.partition(b'"cython blas ilp64":')[2].partition(b"\n")[0]
    is_numbas_wide = getattr(extension("numba._helperlib"), "LAPACK_BUILD_ILP64", False)
    scipys, numbas = (64 if is_wide else 32 for is_wide in (b"True" in setting, is_numbas_wide))
    return f"{scipys} bits in SciPy and {numbas} in numba"


@functools.cache
def _import_scipy() -> None:
    try:
        import_whole("scipy.linalg")
        import_whole("scipy.linalg.cython_blas")
        import_whole("scipy.linalg.cython_lapack")
    except ImportError:
        from warmjit._base import installing

        raise Refusal("its linear algebra needs SciPy.", installing.package("scipy")) from None


@functools.cache
def _in_libraries(symbol: str) -> int | None:
    for name in _LIBRARIES:
        try:
            return ctypes.cast(_library(name)[symbol], ctypes.c_void_p).value
        except (OSError, AttributeError):
            continue
    return None


_library = functools.cache(ctypes.CDLL)
_settled_address_of = functools.cache(address_of)
