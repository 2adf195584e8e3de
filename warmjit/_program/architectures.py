"""What a kernel is compiled for, as one text: a CUDA architecture, or Vulkan and a block."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

VULKAN = "vulkan"
#: After a CUDA architecture, this names the code that reads its grid from the device.
INDIRECT = "-indirect"
DEFAULT_BLOCK = (64, 1, 1)
USAGE = f'write it like "sm_90", "sm_90{INDIRECT}" or "{VULKAN}".'

_CUDA = rf"sm_\d+[af]?({INDIRECT})?"
_EXTENT = r"([1-9]\d{0,3})"
_VULKAN = rf"{VULKAN}(?:-{_EXTENT}x{_EXTENT}x{_EXTENT}(?:\+([1-9]\d{{0,8}}))?)?"
MAX_THREADS = 1024
#: What Vulkan code reports when the driver has ended a loop by itself. It outranks the number of
#: every fault, since a cut loop can cause any of them.
CUT_LOOP = 2**32 - 1


def is_valid(arch: object) -> bool:
    if not isinstance(arch, str) or not re.fullmatch(f"{_CUDA}|{_VULKAN}", arch):
        return False
    return backend_of(arch) != VULKAN or math.prod(block_of(arch)[0]) <= MAX_THREADS


def backend_of(arch: str) -> str:
    return VULKAN if arch.startswith(VULKAN) else "cuda"


def of_vulkan(block: Sequence[int], shared_bytes: int) -> str:
    return f"{VULKAN}-{block[0]}x{block[1]}x{block[2]}" + f"+{shared_bytes}" * bool(shared_bytes)


def block_of(arch: str) -> tuple[tuple[int, ...], int]:
    """The block of Vulkan code, and its bytes of dynamic shared memory."""
    found = re.fullmatch(_VULKAN, arch)
    assert found
    *block, shared = found.groups()
    return tuple(map(int, block)) if block[0] else DEFAULT_BLOCK, int(shared or 0)


def moved(recorded: str, to: str) -> str:
    """`to`, for a launch of the same form as one that ran on `recorded`."""
    if to == VULKAN:
        return recorded if backend_of(recorded) == VULKAN else of_vulkan(DEFAULT_BLOCK, 0)
    is_bare = backend_of(to) != VULKAN and not to.endswith(INDIRECT)
    return to + INDIRECT * (is_bare and recorded.endswith(INDIRECT))
