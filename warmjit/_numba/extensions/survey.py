"""Moved to `warmjit._numba.extensions.hasher`."""

from warmjit._numba.extensions import hasher

Survey = hasher.ExtensionHasher  # MOVED
Node = hasher.HashedObject  # MOVED
