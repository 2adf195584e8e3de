"""Stands in for the parts of warmjit that a frozen package has no use for.

It has no journal, no builds in the background, no notebook cells, and neither the settings nor the
plugins of numba.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

#: For `background`: a call with new constants gets the generic entry in any case.
defer = None
#: For `plugins`.
on_new_typeof_rule: list[Callable[[], None]] = []


def _nothing(*args: object) -> None:
    """Do nothing, and give a false value."""


activate = announce_step = follow = has_own_type = is_disabled = why_unusable = _nothing
#: For `lookup`.
Trace = _nothing
#: For `builds`.
OwnBuild = run_on_workers = _nothing


def wait(timeout: float | None = None) -> bool:
    """Return True, since no build is ever in flight."""
    return True


def plain_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a decorator's options, which cannot hold numba's objects."""
    return dict(given)


def package(requirement: str) -> str:
    """Return how to install a package."""
    return f"install {requirement}."


def extra(name: str) -> str:
    """Return how to install what one of warmjit's extras has."""
    return package("wgpu" if name == "vulkan" else f"warmjit with its `{name}` extra")
