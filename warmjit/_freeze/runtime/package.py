"""The runtime of a frozen package, which loads its compiled code. It is a part of warmjit."""

import importlib
import sys
from importlib.machinery import ModuleSpec

#: The module of each of warmjit's public names that a frozen package can use.
_HOMES = {
    **dict.fromkeys(["jit", "njit", "prange"], "_api.decorator"),
    **dict.fromkeys(["vectorize", "guvectorize"], "_vectorize"),
    **dict.fromkeys(["Ufunc", "GeneralizedUfunc"], "_api.ufuncs"),
    **dict.fromkeys(["Trial", "Tuning"], "_api.tuning.results"),
    **dict.fromkeys(["Stats", "stats"], "_base.totals"),
    **dict.fromkeys(["CompileError", "CompileForbidden", "ConfigError"], "_base.errors"),
    **dict.fromkeys(["DeviceError", "WarmjitError", "WarmjitWarning"], "_base.errors"),
    "CpuFunction": "_api.cpu_function",
    "Dispatcher": "_api.dispatcher",
    "Entry": "_cache.entry",
    "wait": "_api.workers.background",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> object:
    if name in ("gpu", "numba"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "__version__":
        return importlib.import_module(f"{__name__}._about").WARMJIT
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"a frozen package cannot use warmjit.{name}")


class _LeftOut:
    """The last finder, which explains why a module of warmjit's is not in this copy."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Refuse a private module of this package, and pass over any other."""
        if name.startswith(f"{__name__}._") and not name.rpartition(".")[2].startswith("__"):
            from warmjit._freeze.runtime.shelf import needs_compiler

            raise needs_compiler(f"warmjit.{name.partition('.')[2]}")
        return None


sys.meta_path.append(_LeftOut)
