"""Specialized source in, typed kernel IR out. Scalars are typed by numba's rules."""
