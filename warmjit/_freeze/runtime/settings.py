"""The one setting that a frozen package has: WARMJIT_GPU."""

from __future__ import annotations

import os
from types import SimpleNamespace


def current() -> SimpleNamespace:
    """Return the settings. `gpu` is a back end and the number of a device, or None."""
    backend, _, number = os.environ.get("WARMJIT_GPU", "").strip().lower().partition(":")
    is_named = backend in ("cuda", "vulkan") and (number.isdecimal() or not number)
    return SimpleNamespace(gpu=(backend, int(number or 0)) if is_named else None, may_write=False)


def simulates_cuda() -> bool:
    """Return False, since the simulator is numba's."""
    return False
