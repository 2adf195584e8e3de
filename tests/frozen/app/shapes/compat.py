"""Passes the decorator on, as libraries do."""

from warmjit import jit as jit
