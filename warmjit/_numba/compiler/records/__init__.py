"""Keeps the code of each function that numba compiles, so that a later compile can link it.

A record is valid for the same reasons as an entry. Its key describes all that is known before its
function is compiled, and it lists the typing queries from which its conditions follow.

- `keys` describes one function with its types, and finds the user's objects that it can reach.
- `encoding` turns a compile result into a record's artifacts, and back.
- `cache` looks records up during one compile, and afterwards makes the new ones.
"""
