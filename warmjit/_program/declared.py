"""Moved to `warmjit._numba.declared`."""

from warmjit._numba.declared import Declared as Declared  # MOVED
