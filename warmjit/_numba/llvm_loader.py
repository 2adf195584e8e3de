"""Loads an object through numba and LLVM's linker, for whatever `image` cannot. Compiles nothing.

Each object gets a linker of its own. numba names symbols by a per-process counter, so in a shared
one, objects from two processes could run each other's code.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler_lock, registry

from warmjit._numba import runtime
from warmjit._numba.pickles import Callbacks
from warmjit._program.request import Unloadable

_Unpickle = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_Complete = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)


def link(
    code: bytes, imports: Sequence[str], wanted: Iterable[str], objects: Callbacks
) -> tuple[dict[str, int], object]:
    """Return the addresses of the `wanted` symbols, and what must outlive them."""
    callbacks: dict[str, Any] = {
        "numba_unpickle": _Unpickle(lambda address, size, _: objects.unpickle(address, size)),
        "numba_runtime_build_excinfo_struct": _Complete(objects.complete_exception),
    }
    with compiler_lock.global_compiler_lock:
        _provide(imports)
        module = llvm.parse_assembly("\n".join(f"declare void @{name}()" for name in callbacks))
        module.triple = llvm.get_process_triple()
        machine = llvm.Target.from_triple(module.triple).create_target_machine(jit=True)
        linker = llvm.create_mcjit_compiler(module, machine)
        for name, callback in callbacks.items():
            address = ctypes.cast(callback, ctypes.c_void_p).value
            linker.add_global_mapping(module.get_function(name), address)
        linker.add_object_file(llvm.ObjectFileRef.from_data(code))
        linker.finalize_object()
        return {name: linker.get_global_value_address(name) for name in wanted}, (linker, callbacks)


def _provide(imports: Sequence[str]) -> None:
    """Have numba bind every import, since LLVM aborts the process if one is missing."""
    registry.cpu_target.target_context.refresh()
    for name in imports:
        runtime.address_of(name)  # This starts the thread pool, or checks for SciPy.
        if not llvm.address_of_symbol(name):
            raise Unloadable(
                f"its machine code calls `{name}`, which appears only when it compiles"
            )
