"""Makes `import numba.cuda` give modules that hold warmjit's GPU API.

An installed numba-cuda is passed over entirely, because the two compilers cannot be mixed.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "numba.cuda"
FIX = "run this program without `--cuda` or `cuda=True`."
_ORIGIN = "warmjit"
#: This module describes the contents. It lies above this package, and loads with `numba.cuda`.
_CONTENTS = "warmjit.gpu._numba_cuda.modules"


def install() -> None:
    """Put the finder first on `sys.meta_path`, unless numba's simulator is to serve instead."""
    from warmjit._base.settings import simulates_cuda

    if _Finder not in sys.meta_path and not simulates_cuda():
        sys.meta_path.insert(0, _Finder)


def is_too_late() -> bool:
    """Whether the program has imported another `numba.cuda` already."""
    from warmjit._base.settings import simulates_cuda

    module = sys.modules.get(PACKAGE)
    return bool(
        module and getattr(module.__spec__, "origin", "") != _ORIGIN and not simulates_cuda()
    )


class _Finder:
    """The finder and the loader of `numba.cuda` and its submodules."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of a module within `numba.cuda`, and None for any other."""
        if name != PACKAGE and not name.startswith(f"{PACKAGE}."):
            return None
        names = importlib.import_module(_CONTENTS).MODULES
        if name not in names:
            what = f"warmjit's version of numba.cuda has no module {name!r}"
            raise ModuleNotFoundError(f"{what}\nFix: {FIX}", name=name)
        is_package = any(other.startswith(f"{name}.") for other in names)
        return ModuleSpec(name, cls, origin=_ORIGIN, is_package=is_package)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        """Leave it to Python to create the module."""

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """Give the module its contents."""
        importlib.import_module(_CONTENTS).fill(module)
