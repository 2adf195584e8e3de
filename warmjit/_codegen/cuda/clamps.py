"""Works around a bug in the assembler of CUDA 12 and of 13.0 to 13.3, for sm_90 to sm_103.

The assembler turns `v = max(min(x, n), 0)` and a test of `v == n` into one instruction, whose test
is wrong. On an H200, that makes `len(a[:3]) == 3` false.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from warmjit._base.errors import message, warn_once
from warmjit._codegen.cuda.nvrtc import Nvrtc, Output

if TYPE_CHECKING:
    from warmjit._codegen.cuda.linker import Linker

_CLAMP = re.compile(rb"\tmax\.s32\s[^;]* 0[,;]")
_MAXIMUM = re.compile(rb"\tmax\.s32\s+([^,]+), ([^,]+), ([^;]+);")
#: The same maximum, with a 0 added to each operand that the assembler cannot see.
_HIDDEN_MAXIMUM = (
    rb"\t{ .reg .b32 hidden<3>; mov.u32 hidden0, %dynamic_smem_size; shr.u32 hidden0, hidden0, 30;"
    rb" add.s32 hidden1, hidden0, \2; add.s32 hidden2, hidden0, \3; max.s32 \1, hidden1, hidden2; }"
)


def has_bug(version: tuple[int, int], arch: str) -> bool:
    """Whether the assembler of NVRTC or of a driver may miscompile a clamp for an architecture."""
    return version < (13, 4) and arch.startswith(("sm_9", "sm_10"))


def hidden_in_ptx(ptx: bytes) -> bytes:
    """Return PTX in which the driver's assembler cannot recognize a clamp."""
    return _MAXIMUM.sub(_HIDDEN_MAXIMUM, ptx)


def compile_soundly(
    nvrtc: Nvrtc | Linker, text: str, arch: str, flags: Sequence[str], where: str
) -> Output:
    """Compile CUDA C, and compile it again in a safer way if the cubin has the bad instruction.

    The last resort is to turn off the assembler's optimizer, with a warning at `where`.
    """
    output = nvrtc.compile(text, arch, flags)
    if not has_bug(nvrtc.version, arch):
        return output
    if is_affected(output):  # This hides the 0 from the assembler, at next to no cost.
        output = nvrtc.compile(text, arch, [*flags, "--define-macro=HIDE_CLAMPS"])
    if is_affected(output):  # NVRTC has made the clamp out of `if`s.
        output = nvrtc.compile(text, arch, [*flags, "--ptxas-options=--opt-level=0"])
        what = (
            "this kernel is built without optimization, because NVRTC before 13.4 miscompiles a "
            "test of whether an integer that was clamped to 0 and a bound equals that bound."
        )
        warn_once(
            ("clamps", where), message(where, what, "clamp with min and max, or upgrade NVRTC.")
        )
    return output


def is_affected(output: Output) -> bool:
    """Whether the cubin has a VIMNMX.RELU instruction that also sets a predicate.

    The bit patterns are those that nvdisasm shows.
    """
    if not _CLAMP.search(output.ptx):
        return False
    low, high = np.frombuffer(output.cubin, "<u8", len(output.cubin) // 16 * 2).reshape(-1, 2).T
    return bool(((low & 0x1FF == 0x048) & (high & 0xFFFF == 0x1100) & (high >> 17 & 7 != 7)).any())
