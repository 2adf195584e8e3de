"""Keeps lavapipe, Mesa's Vulkan driver for CPUs, from using AVX-512.

LLVM before 23 can give a masked `vpternlog` the wrong truth table (LLVM's bug 157929). Any two
bitwise operations under a condition can become that instruction, so no way of writing a kernel is
safe from the bug.
"""

from __future__ import annotations

import contextlib
import os
import re

from warmjit._base.errors import DeviceError, message

#: The variable that caps the instruction set. Mesa reads it once, as it starts, and ignores unknown
#: values. "avx" still allows AVX2 and FMA.
CAP = "GALLIUM_OVERRIDE_CPU_CAPS"
_LEVELS = ("avx", "sse4.1", "ssse3", "sse3", "sse2", "sse", "nosse")
_FIXED_IN = 23


def _read(name: str) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{name}", "rb") as file:
        return file.read()
    return b""


def level() -> str:
    """Return the cap to start Mesa with: the user's if that is a valid one, and otherwise "avx"."""
    return os.environ[CAP] if os.environ.get(CAP) in _LEVELS else _LEVELS[0]


def may_be_uncapped() -> bool:
    """Whether lavapipe is loaded already, and may have started without a cap.

    Only the environment that the process began with is sure to have reached a loaded driver.
    """
    caps = {f"{CAP}={each}".encode() for each in _LEVELS}
    is_loaded = b"libvulkan_lvp" in _read("self/maps")
    return is_loaded and caps.isdisjoint(_read("self/environ").split(b"\0"))


def check_uncapped(name: str) -> None:
    """Raise `DeviceError` if the device of this name has the bug when it runs without a cap."""
    version = re.match(r"llvmpipe \(LLVM (\d+)", name)
    if version and int(version[1]) < _FIXED_IN and b" avx512f" in _read("cpuinfo"):
        what = f"{name} was loaded earlier, and may use AVX-512, with which it computes wrongly."
        fix = f"start Python with {CAP}=avx, or call gpu.devices() before any other use of Vulkan."
        raise DeviceError(message("Vulkan", what, fix))
