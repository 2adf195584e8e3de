"""Reads the entries that a frozen package ships, and says why a call has none."""

from __future__ import annotations

import functools
import importlib
import marshal
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base import host
from warmjit._base.errors import CompileError, ConfigError, message
from warmjit._freeze import keys
from warmjit._freeze.keys import FrozenKey, Row

if TYPE_CHECKING:
    from warmjit._program.function import Function

#: The name of the runtime's package.
PACKAGE = __name__.partition(".")[0]
_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), keys.FOLDER)
_MOST_LISTED = 20


class NoEntry(CompileError, TypeError):
    """Raised for a call that a frozen package has no code for. It is a TypeError, as in numba."""


class NeedsCompiler(NoEntry, AttributeError):
    """Raised for what only numba can do. To `inspect` and to mocks, such an attribute is absent."""


class FrozenEntry(NamedTuple):
    """What a frozen package keeps of an entry. Loaders read it as they read a `StoredEntry`."""

    name: str
    target: str
    return_type: str
    conditions: Mapping[str, str]
    literals: tuple[str, ...]
    guards: tuple[str, ...]
    for_loader: Mapping[str, Any]
    artifacts: Mapping[str, bytes]

    @property
    def manifest(self) -> FrozenEntry:
        """The entry itself, which has the fields of a manifest too."""
        return self


@functools.cache
def rows(function_name: str) -> list[Row]:
    """Return the index for the functions of one name."""
    path = os.path.join(_FOLDER, keys.index_name(function_name))
    return [Row(*fields) for fields in _read(path)] if os.path.exists(path) else []


def entry(row: Row) -> FrozenEntry:
    """Return the entry that a row names."""
    return FrozenEntry(**_read(os.path.join(_FOLDER, row.content)))


def _read(path: str) -> Any:
    try:
        data = host.read_bytes(path)
        if keys.checksum(data[keys.CHECKSUM_SIZE :]) == data[: keys.CHECKSUM_SIZE]:
            return marshal.loads(data[keys.CHECKSUM_SIZE :])
        reason = "its checksum does not match"
    except OSError as error:
        reason = str(error.strerror)
    what = f"this file of {_distribution()} cannot be used ({reason})."
    raise ConfigError(message(path, what, f"install {_distribution()} again."))


def no_entry(function: Function, key: FrozenKey | None, cause: str = "") -> NoEntry:
    """Return the error for a call without code. It lists the calls that have some."""
    own = [row for row in rows(function.name) if row.function == keys.qualified_name(function)]
    call = key.request.call_text() if key else f"this call of `{function.name}`"
    calls = [*dict.fromkeys(row.call for row in own)]
    cause = cause or (_cause(key, own) if key else "")
    what = f"{_distribution()} was built without code for {call}{cause}."
    listed = "".join(f"    {text}\n" for text in calls[:_MOST_LISTED])
    listed += f"    and {len(calls) - _MOST_LISTED} more\n" * (len(calls) > _MOST_LISTED)
    what += " It has code for:" if calls else " It has no code for that function."
    fix = f"ask the authors of {_distribution()} to add this to its warm-up."
    if not key or "vulkan" not in str(key.request.call.context.arch):
        fix = f"install warmjit, which compiles what is missing, or {fix}"
    fix = f"pass arguments like those, or {fix}" if calls and not cause else fix
    return NoEntry(message(function.where, what, fix, listed))


def needs_compiler(missing: str) -> NeedsCompiler:
    """Return the error for any other use of numba or of warmjit's compiler."""
    what = f"this needs {missing}, which a frozen package does not have."
    fix = f"install a build of {_distribution()} that is not frozen, such as one from its source."
    return NeedsCompiler(message(_distribution(), what, fix))


def _cause(key: FrozenKey, own: list[Row]) -> str:
    """Say why the entries for such a call, if there are any, do not serve it."""
    if reason := key.request.program.uncacheable_reason:
        return f", whose {reason}"
    alike = [row for row in own if row.call == key.request.call_text()]
    if exact := [row.arch for row in alike if row.key == key.digest]:
        wanted = key.request.call.context.arch or "this machine"
        return f" on {wanted}, but only on {', '.join(dict.fromkeys(exact))}"
    if (
        alike
        and sys.flags.optimize
        and all(row.parts["code"] != key.parts["code"] for row in alike)
    ):
        return " under `python -O`, which removes its assertions"
    changes = [
        sorted(x for x in key.parts.keys() | row.parts if key.parts.get(x) != row.parts.get(x))
        for row in alike
    ]
    return f" with the present {' and '.join(min(changes, key=len)[:3])}" if changes else ""


def _distribution() -> str:
    return str(importlib.import_module(f"{PACKAGE}._about").DISTRIBUTION)
