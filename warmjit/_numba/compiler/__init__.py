"""Specialized source to object code, through numba."""

from warmjit._base.imports import import_whole

# The modules here import parts of numba, which is safe only once all of it has been imported.
import_whole("numba")
