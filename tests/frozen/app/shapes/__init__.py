"""A package of the frozen program."""
