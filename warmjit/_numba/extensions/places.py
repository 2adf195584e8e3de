"""Says where in which package a piece of extension code is, for the reason of an uncached call."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any

from warmjit._numba.extensions import purity


def of_code(code: CodeType, scope: Mapping[str, Any], names: Iterable[str] = ()) -> str:
    """Name the file and package of some code, and the first line that has one of these names."""
    steps = [each for each in dis.get_instructions(code) if isinstance(each.argval, str)]
    found = (each.positions for name in names for each in steps if each.argval == name)
    line = next((each.lineno for each in found if each and each.lineno), code.co_firstlineno)
    return f"at {code.co_filename}:{line}{_package(scope)}"


def is_holder(value: Any) -> bool:
    """Whether a value is a function, class or instance whose source a person could look into."""
    return _scope_of(value) is not None


def of_holder(value: Any) -> str:
    """Return a phrase that names a holder and its place, or "" for None."""
    scope = _scope_of(value)
    if scope is None:
        return ""
    owner = value if isinstance(value, (type, FunctionType)) else type(value)
    members = [owner] if isinstance(owner, FunctionType) else vars(owner).values()
    code = next((each.__code__ for each in members if isinstance(each, FunctionType)), None)
    place = of_code(code, scope) if code else f"at {scope.get('__file__')}{_package(scope)}"
    return f" (in `{owner.__name__}`, {place})"


def _scope_of(value: Any) -> Mapping[str, Any] | None:
    if isinstance(value, FunctionType):
        scope = value.__globals__
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
        scope = getattr(sys.modules.get(module), "__dict__", {})
    return scope if scope and purity.is_foreign_code(scope) else None


def _package(scope: Mapping[str, Any]) -> str:
    name = str(scope.get("__name__")).partition(".")[0]
    is_package = scope.get("__package__") or purity.is_installed_code(scope)
    return f" in the package `{name}`" if is_package else ""
