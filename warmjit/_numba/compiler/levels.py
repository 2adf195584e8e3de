"""Compiles for a portable level of CPU, beside other numba code that is for the host's own.

numba chooses its machine once for the whole process, so its own settings could not do this.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba.core import config

from warmjit._base.errors import Refusal
from warmjit._numba.compiler.session import current_session

#: The families of intrinsics that each level adds. Those of AVX-512 do not follow a level.
_INTRINSICS = {
    "x86-64": "atomic rdtsc sse sse2",
    "x86-64-v2": "sse3 ssse3 sse41 sse42",
    "x86-64-v3": "avx avx2 bmi fma",
}


def machine(codegen: Any) -> Any:
    """Return the LLVM target machine for the current session's level, or else numba's own."""
    session = current_session()
    level = session.cpu_level if session else None
    return _machine(codegen, level) if level else codegen._tm


@functools.cache
def _machine(codegen: Any, level: str) -> Any:
    if not llvm.get_process_triple().startswith("x86_64"):  # LLVM would end the process.
        raise Refusal(f"{level} is for x86-64, and this process is not.", "use the CPU `native`.")
    options = {"opt": config.OPT}
    codegen._customize_tm_options(options)
    options |= {"cpu": level, "features": ""}
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)


def instruction_beyond(library: Any, level: str) -> str | None:
    """Name an x86 intrinsic in the code that the level may lack. LLVM would abort over it."""
    available = " ".join(words for lowest, words in _INTRINSICS.items() if lowest <= level).split()
    names = [each.name for each in library._final_module.functions]
    return next(
        (n for n in names if n.startswith("llvm.x86.") and n.split(".")[2] not in available), None
    )


def finalize(library: Any, link: Callable[[Any], None]) -> None:
    """Emit a library's code for the session's level, and link it with numba's `link`.

    `link` finds that code in the library's object cache, and so emits none for the host's CPU.
    """
    code = machine(library.codegen).emit_object(library._final_module.clone())
    was_cached = library._object_caching_enabled
    library._object_caching_enabled, library._compiled_object = True, code
    try:
        link(library)
    finally:
        library._object_caching_enabled = was_cached
        library._compiled, library._compiled_object = was_cached, code if was_cached else None
