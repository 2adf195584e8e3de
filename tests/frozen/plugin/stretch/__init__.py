"""A plugin of numba's. Only its entry point leads to the module that extends numba."""


def stretch(x):
    raise NotImplementedError
