"""Compiles for a portable level of CPU, beside other numba code that is for the host's own.

numba chooses its machine once for the whole process, so its own settings could not do this.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm
from numba.core import config
from numba.core.registry import cpu_target

from warmjit._base.errors import Refusal
from warmjit._numba.compiler.libraries import DeferredLibrary
from warmjit._numba.processor import ARM_LEVEL

if TYPE_CHECKING:
    from warmjit._numba.compiler.session import CompilationSession

#: The families of intrinsics that each x86 level adds. Those of AVX-512 do not follow a level.
_INTRINSICS = {
    "x86-64": "atomic rdtsc sse sse2",
    "x86-64-v2": "sse3 ssse3 sse41 sse42",
    "x86-64-v3": "avx avx2 bmi fma",
}
#: Arm's own intrinsics, and those for SVE's scalable vectors.
_ARM_INTRINSIC = re.compile(r"llvm\.(aarch64\.|vscale\.|.*\.nxv\d)")
#: Those that every Arm processor has for certain: exclusive accesses, barriers, hints, and NEON's
#: loads and stores. The names of NEON's other intrinsics do not tell which extension they need.
_ARM_BASELINE = re.compile(
    r"llvm\.aarch64\.((lda?|stl?)x[rp]|clrex|dmb|dsb|isb|hint|neon\.(ld|st)[1-4]\w*)\b"
)


def machine(codegen: Any, level: str | None) -> Any:
    """Return the LLVM target machine for a level, or for None numba's own."""
    return _machine(codegen, level) if level else codegen._tm


@functools.cache
def _machine(codegen: Any, level: str) -> Any:
    triple, is_arm = llvm.get_process_triple(), level == ARM_LEVEL
    if not triple.startswith(("aarch64", "arm64") if is_arm else "x86_64"):  # LLVM would abort.
        what = f"{level} is for another architecture than this process's, which is {triple}."
        raise Refusal(what, "use the CPU `native`.")
    options = {"opt": config.OPT}
    codegen._customize_tm_options(options)
    # By default LLVM would leave half of each AVX-512 register unused, which AMD's cores pay for.
    features = "-prefer-256-bit" if level == "x86-64-v4" else ""
    options |= {"cpu": "generic" if is_arm else level, "features": features}
    return llvm.Target.from_triple(triple).create_target_machine(**options)


def deferred_library(session: CompilationSession, name: str) -> DeferredLibrary:
    """Return an empty library whose object code will be for the session's level."""
    codegen = cpu_target.target_context.codegen()
    emit = functools.partial(_emit, codegen, session.cpu_level, session.uncacheable_reasons)
    return DeferredLibrary(codegen, name, emit)


def _emit(codegen: Any, level: str | None, reasons: list[str], module: Any) -> bytes:
    chosen = _machine(codegen, level) if level and suits(module, level, reasons) else codegen._tm
    return bytes(chosen.emit_object(module))


def suits(module: Any, level: str, reasons: list[str]) -> bool:
    """Whether a module can be emitted for a level. If not, this adds an uncacheable reason."""
    if name := instruction_beyond(module, level):
        reasons.append(f"it names the instruction {name}, which {level} may lack")
    return not name


def instruction_beyond(module: Any, level: str) -> str | None:
    """Name an intrinsic in the code that the level may lack. LLVM would abort over it."""
    names = (each.name for each in module.functions)
    return next((name for name in names if _may_lack(level, name)), None)


def _may_lack(level: str, function: str) -> bool:
    if level == ARM_LEVEL:
        return bool(_ARM_INTRINSIC.match(function)) and not _ARM_BASELINE.match(function)
    if not function.startswith("llvm.x86."):
        return False
    available = " ".join(words for lowest, words in _INTRINSICS.items() if lowest <= level).split()
    return function.split(".")[2] not in available


def finalize(library: Any, level: str, link: Callable[[Any], None]) -> None:
    """Emit a library's code for a level, and link it with numba's `link`.

    `link` finds that code in the library's object cache, and so emits none for the host's CPU.
    """
    code = machine(library.codegen, level).emit_object(library._final_module.clone())
    was_cached = library._object_caching_enabled
    library._object_caching_enabled, library._compiled_object = True, code
    try:
        link(library)
    finally:
        library._object_caching_enabled = was_cached
        library._compiled, library._compiled_object = was_cached, code if was_cached else None
