"""Decides which libraries extension code can use and still be fingerprinted.

Each `check_` function raises Uncacheable for something that no fingerprint can cover.
"""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from warmjit._program import library
from warmjit._program.values import Uncacheable

# The harmless modules of the standard library. The rest can read files, clocks or the environment.
_PURE = frozenset(
    """__future__ abc array ast base64 binascii bisect blake2 codecs collections colorsys contextlib
    copy copyreg ctypes dataclasses decimal difflib enum fnmatch fractions functools graphlib
    hashlib inspect itertools json keyword logging md5 numbers pickle pprint re reprlib sha1 sha2
    sha256 sha3 sha512 shlex statistics string struct textwrap types typing unicodedata warnings
    weakref zlib""".split()
)
# The harmless parts of other modules.
_PURE_NAMES = frozenset("io.BytesIO io.StringIO sys.intern".split())
# These bring in a file, a module that the hasher has not seen, or an address.
_IMPURE = frozenset(
    """builtins.open builtins.input builtins.__import__ numpy.load numpy.loadtxt
    numpy.fromfile numpy.fromregex numpy.genfromtxt numpy.memmap codecs.open ctypes.CDLL
    ctypes.addressof""".split()
)
# Instances of these have a state that never reaches compiled code.
_INERT = frozenset(
    """Logger RootLogger lock RLock CPUTarget CPUContext Context DataModelManager Registry
    AsNumbaTypeRegistry _Runtime _CompilerLock _Feature NotImplementedType
    _ObjModeContextType""".split()
)
_REFUSED = {
    "DUFunc": "calls a numba ufunc from extension code",
    "GUFunc": "calls a numba ufunc from extension code",
}


def is_standard(module: str | None) -> bool:
    """Whether this names an imported module of the standard library."""
    package = str(module).partition(".")[0]  # The classes of Cython have a descriptor there.
    return package in sys.stdlib_module_names and package != "__main__" and module in sys.modules


def is_pure(module: str) -> bool:
    """Whether a module's behaviour depends only on versions that are in the key."""
    package = str(module).partition(".")[0]
    return package in library.TOOLCHAIN or package.lstrip("_") in _PURE or package in _PURE


def is_installed(package: str) -> bool:
    """Whether a package is installed in a `site-packages` folder, and is not the toolchain's."""
    spec = None if package in library.TOOLCHAIN else importlib.util.find_spec(package)
    return "-packages" in ((spec and spec.origin) or "")


def is_installed_code(scope: Mapping[str, Any]) -> bool:
    """Whether these globals are an installed package's, and are not the toolchain's.

    That is one in a `site-packages` folder, or one that has a distribution of its name, as after an
    editable install.
    """
    path, package = scope.get("__file__"), str(scope.get("__package__") or "").partition(".")[0]
    if not isinstance(path, str) or not is_foreign_code(scope):
        return False
    return "-packages" in path or (package != "" and _has_distribution(package))


@functools.cache
def _has_distribution(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))


def is_installed_class(kind: type) -> bool:
    """Whether an installed package, and not the toolchain, defines this class."""
    return is_installed_code(getattr(sys.modules.get(kind.__module__), "__dict__", {}))


def is_foreign_code(scope: Mapping[str, Any]) -> bool:
    """Whether these globals are neither the toolchain's nor the standard library's."""
    module = str(scope.get("__name__"))
    if module.startswith("namedtuple_"):  # The constructor of a named tuple has globals of its own.
        return False
    return module.partition(".")[0] not in library.TOOLCHAIN and not is_standard(module)


def name_of(value: Any) -> str | None:
    """Return a name that fully describes a part of the toolchain or standard library, or None."""
    kind = type(value)
    # A patch that uses `functools.wraps` has both the name and the place of a library's function.
    scope = value.__globals__ if kind is types.FunctionType else {}
    if "__name__" in scope and is_foreign_code(scope):
        return None
    if isinstance(value, types.ModuleType):
        trusted = is_pure(value.__name__) and sys.modules.get(value.__name__) is value
        return f"module {value.__name__}" if trusted else None
    if kind.__name__ in _INERT and (is_standard(kind.__module__) or library.is_toolchain(kind)):
        return f"a {kind.__name__}"
    if kind.__module__ in ("typing", "types") and hasattr(value, "__parameters__"):
        return repr(value)  # Such as `list[int]`.
    if kind.__module__ == "typing" and kind.__name__.startswith(("TypeVar", "ParamSpec")):
        return f"{kind.__name__} {value!r}"  # From Python 3.12 on, their state cannot be read.
    if (kind.__module__, kind.__name__) == ("annotationlib", "ForwardRef"):
        return f"annotation {value.__forward_arg__}"
    if str(kind.__module__).startswith("llvmlite.ir.") and kind.__module__ != "llvmlite.ir.module":
        return f"{kind.__name__} {value}"
    name = library.library_name(value) if callable(value) else None
    if not name and library.is_named(value):
        name = f"{value.__module__}.{value.__qualname__}"
        name = name if is_pure(value.__module__) or name.lstrip("_") in _PURE_NAMES else None
    if name and name.lstrip("_") in _IMPURE:
        raise Uncacheable(f"uses `{name}`")
    return name


def qualified_name(value: Any) -> str:
    """Return the module and name that a function or class claims to have."""
    return f"{getattr(value, '__module__', None)}.{getattr(value, '__name__', None)}"


def check_module(module: types.ModuleType) -> None:
    """Refuse a module of the standard library that `name_of` did not accept."""
    if is_standard(module.__name__):
        raise Uncacheable(f"uses the module `{module.__name__}`")


def check_instance(value: object) -> None:
    """Refuse an instance of one of numba's classes whose state cannot be fingerprinted."""
    kind = type(value)
    if kind.__name__ in _REFUSED and library.is_toolchain(kind):
        raise Uncacheable(_REFUSED[kind.__name__])


def check_names(names: Iterable[str]) -> None:
    """Refuse code that asks for a logger's level, since a logger's state is in no fingerprint."""
    if asked := {"isEnabledFor", "getEffectiveLevel"}.intersection(names):
        raise Uncacheable(f"asks a logger `{min(asked)}`")


def compiled_routine(value: Any, *, overloaded: bool) -> str:
    """Describe a function or class that has no Python code to read. Raises Uncacheable."""
    owner = getattr(value, "__self__", None)
    if isinstance(value, types.BuiltinFunctionType) and isinstance(owner, type):
        return f"{owner.__qualname__}.{value.__name__}"
    name = str(value.__name__)
    module = getattr(value, "__module__", None)
    module = module if isinstance(module, str) else ""
    if overloaded or (isinstance(value, type) and is_pure(module)):
        return name
    if isinstance(value, np.ufunc) and not module:  # SciPy's do not say where they are from.
        special = sys.modules.get("scipy.special")
        module = "scipy" if getattr(special, name, None) is value else ""
    version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", None)
    if is_standard(module) or not isinstance(version, str):
        raise Uncacheable(f"uses `{module}.{name}`" if module else f"uses `{name}`")
    return f"{module}.{name} {version}"
