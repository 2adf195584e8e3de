"""The guards: facts about a launch that a kernel's guarded version may rely on.

The compiler lists the guards that it used, and each launch lists those that it fails. Both name a
guard by its text, which entries and journals store and reports show.
"""

#: The bound on sizes in the guarded version. The sum of two numbers below it fits in an int32.
SMALL = 2**30
#: The bound on sizes in the fallback version. No array has an extent this large.
HUGE = 2**56
#: In bytes. This is the size of the widest load or store.
ALIGNMENT = 16

SIZES_ARE_SMALL = "arrays and the grid are smaller than 2**30"


def aligned(array: str) -> str:
    """Return the guard that an array starts at a multiple of `ALIGNMENT`."""
    return f"{array} is aligned to {ALIGNMENT} bytes"


def apart(first: str, second: str) -> str:
    """Return the guard that two arrays share no memory. Pass them in the order of the arguments."""
    return f"{first} and {second} do not overlap"


def nested(array: str) -> str:
    """Return the guard that an array's items neither overlap nor interleave.

    Each stride then steps past all axes with shorter strides, as in any slice of an ordinary array.
    """
    return f"{array} does not overlap itself"


def counts(number: str) -> str:
    """Return the guard that an integer argument is below `SMALL` and not negative."""
    return f"0 <= {number} < 2**30"
