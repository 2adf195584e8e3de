"""Fingerprints what is added to numba through its extension API.

A registration for a function or type of the user's matters only to code that reaches that object,
so it is part of the object's description in the key (`survey`). One that extends numba's own
vocabulary can matter to any code, so it is a condition of the entries that it touches
(`conditions`).
"""
