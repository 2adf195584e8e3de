"""Changes an attribute for the length of a block, which may be nested in another."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def temporarily(state: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute a value in the block, and then restore the one that it had."""
    outer = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, outer)
