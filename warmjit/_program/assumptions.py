"""What a kernel's fast variant may take for granted, and a launch must therefore check.

An entry lists, by these texts, the facts that its code relies on.
"""

#: Two such numbers can be added without leaving 32 bits.
SMALL = 2**30
#: No array has an extent this large, even where sizes are not small.
HUGE = 2**56
ALIGNMENT = 16

SIZES_ARE_SMALL = "arrays and the grid are smaller than 2**30"


def aligned(array: str) -> str:
    return f"{array} is aligned to {ALIGNMENT} bytes"


def apart(first: str, second: str) -> str:
    """`first` comes before `second` among the arguments."""
    return f"{first} and {second} do not overlap"


def nested(array: str) -> str:
    """Each stride clears all axes with shorter strides, as in any slice of an ordinary array."""
    return f"{array} does not overlap itself"


def counts(number: str) -> str:
    return f"0 <= {number} < 2**30"
