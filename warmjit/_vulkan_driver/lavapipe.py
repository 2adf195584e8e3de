"""Keeps lavapipe from using AVX-512, for which LLVM before 23 can emit wrong code.

It swaps the operands of a masked `vpternlog` (LLVM's bug 157929). Any two bitwise
operations under a condition can become one, so no way of writing a kernel is safe from it.
"""

from __future__ import annotations

import contextlib
import os
import re

from warmjit._errors import DeviceError, message

#: Mesa reads it once, as it starts. "avx" leaves it AVX2 and FMA.
CAP, LEVEL = "GALLIUM_OVERRIDE_CPU_CAPS", "avx"
_FIXED_IN = 23


def _mentions(path: str, word: bytes) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return word in file.read()
    return False


def has_started_uncapped() -> bool:
    return CAP not in os.environ and _mentions("/proc/self/maps", b"libvulkan_lvp")


def check_uncapped(name: str) -> None:
    """Refuses the device of this name, if it is one that has the fault."""
    version = re.match(r"llvmpipe \(LLVM (\d+)", name)
    if version and int(version[1]) < _FIXED_IN and _mentions("/proc/cpuinfo", b" avx512f"):
        what = f"{name} has already been started with AVX-512, with which it can compute wrongly."
        fix = f"set {CAP}={LEVEL}, or call gpu.devices('vulkan') before any other use of Vulkan."
        raise DeviceError(message("Vulkan", what, fix))
