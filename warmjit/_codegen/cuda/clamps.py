"""Keeps clear of a fault in the assembler of NVRTC 13.0 to 13.3, from sm_90 on.

It turns `v = max(min(x, n), 0)` and a test of `v == n` into one instruction, whose test is wrong.
Seen on an H200, where `len(a[:3]) == 3` was false. NVRTC's PTX shows when that could happen.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from warmjit._codegen.cuda.nvrtc import Nvrtc, Output

_MENDED = (13, 4)
_EXTREMUM = re.compile(rb"\t(min|max)\.s32\s+(%\w+), ([^,]+), ([^;]+);")
_EQUALITY = re.compile(rb"\tsetp\.eq\.[sub]32\s+%\w+, ([^,]+), ([^;]+);")
# The first hides the 0 from the assembler, at no cost. But NVRTC also makes maxima out of `if`s,
# and against those only the second helps, which slows the whole kernel.
_REMEDIES = ("--define-macro=HIDE_CLAMPS", "--ptxas-options=--opt-level=0")


def compile_soundly(nvrtc: Nvrtc, text: str, arch: str, flags: Sequence[str]) -> Output:
    output = nvrtc.compile(text, arch, flags)
    if nvrtc.version < _MENDED and int(re.sub(r"\D", "", arch)) >= 90:
        for remedy in _REMEDIES:
            if is_at_risk(output.ptx):
                output = nvrtc.compile(text, arch, [*flags, remedy])
    return output


def is_at_risk(ptx: bytes) -> bool:
    extrema = _EXTREMUM.findall(ptx)
    results = {result for _, result, _, _ in extrema}
    clamps = {
        result
        for name, result, *operands in extrema
        if name == b"max" and b"0" in operands and results.intersection(operands)
    }
    tests = _EQUALITY.findall(ptx) if clamps else ()
    return any(clamps.intersection(sides) and b"0" not in sides for sides in tests)
