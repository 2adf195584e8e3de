"""Keeps lookups and compiles correct when threads, forks and signals cut across them."""
