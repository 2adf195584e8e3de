"""Hooks that make numba's own dispatchers ask the cache for their code."""
