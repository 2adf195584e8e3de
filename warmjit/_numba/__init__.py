"""The CPU target. All use of numba's and llvmlite's internals is in this package."""
