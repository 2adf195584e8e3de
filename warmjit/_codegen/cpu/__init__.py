"""Specialized source to object code, through numba."""
