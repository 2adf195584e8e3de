"""Loads an entry's object code and makes it callable. Knows no compiler."""
