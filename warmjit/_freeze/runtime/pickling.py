"""Pickles a frozen package's functions by name, since another process has the same package."""

from __future__ import annotations

import pickle
from typing import Any

from warmjit._base.errors import message
from warmjit._program import library


def reduce(jitted: Any) -> str:
    """Return the result of `__reduce__` for a jitted function."""
    if not library.is_named(jitted):
        what = "a frozen function can be pickled only if its module has it under its own name."
        fix = "make the function again in the other process."
        raise pickle.PicklingError(message(jitted._function.where, what, fix))
    return str(jitted.__qualname__)
