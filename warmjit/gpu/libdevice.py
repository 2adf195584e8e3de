"""The functions of NVIDIA's libdevice, such as `sinf` and `fadd_rz`, for use in kernels.

Each converts its arguments to the types of its parameters. One that has results in pointers returns
a tuple instead. Vulkan has those functions that `math` or NumPy has too.
"""

from warmjit._program import libdevice_table as _table
from warmjit._program.vocabulary import Intrinsic as _Intrinsic

__all__ = list(_table.FUNCTIONS)
_made: dict[str, _Intrinsic] = {}


def __getattr__(name: str) -> _Intrinsic:
    if name not in _table.FUNCTIONS:
        raise AttributeError(f"libdevice has no function {name!r}")
    made = _Intrinsic(f"libdevice.{name}")
    parameters, results = (", ".join(each) for each in _table.FUNCTIONS[name])
    made.__doc__ = f"Call libdevice's `__nv_{name}` in a kernel: ({parameters}) to ({results})."
    return _made.setdefault(name, made)


def __dir__() -> list[str]:
    return __all__
