"""Stand-ins for standard modules whose import a warm start cannot afford.

Together, hashlib, json and dataclasses take longer to import than all the rest of warmjit takes
to find and load an entry. The C modules beneath the first two cost almost nothing.
"""

import functools
import importlib
import operator
import os
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn, dataclass_transform


def _sha256() -> Any:
    try:
        return importlib.import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
    except ImportError:  # Some distributions build Python without it.
        return importlib.import_module("hashlib").sha256


_portable_sha256 = _sha256()
_hashed = 0


def sha256(data: bytes) -> Any:
    """OpenSSL's is several times as fast, and past a megabyte in all that repays importing it."""
    global _hashed
    _hashed += len(data)
    if _hashed < 2**20:
        return _portable_sha256(data)
    import hashlib

    return hashlib.sha256(data)


_JSON_RULES = SimpleNamespace(
    strict=True,
    object_hook=None,
    object_pairs_hook=None,
    parse_int=int,
    parse_float=float,
    parse_constant=float,
)


@functools.cache
def _scanner() -> Any:
    return importlib.import_module("_json").make_scanner(_JSON_RULES)


def parse_json(text: str) -> Any:
    """Like `json.loads`, for text with no space around it. Raises ValueError."""
    try:
        value, end = _scanner()(text, 0)
        if end == len(text):
            return value
    except (ImportError, StopIteration, SystemError):  # Its errors need the `json` package.
        pass
    return importlib.import_module("json").loads(text)


def format_json(value: Any) -> str:
    """Like `json.dumps`, with no spaces."""
    try:
        module = importlib.import_module("_json")
        text = module.encode_basestring_ascii
        return "".join(module.make_encoder({}, None, text, None, ":", ",", 0, 0, 1)(value, 0))
    except (ImportError, TypeError):
        return str(importlib.import_module("json").dumps(value, separators=(",", ":")))


def environment_reader(names: Sequence[str]) -> Callable[[], object]:
    """Gives a function whose result changes when any of these variables does."""
    encoded = [name.encode() for name in names]

    def read() -> object:
        present = getattr(os.environ, "_data", None) if os.supports_bytes_environ else None
        return [*map(os.environ.get, names)] if present is None else [*map(present.get, encoded)]

    return read


def may_be_set(names: frozenset[bytes]) -> bool:
    """Whether the environment may have one of these. `os.environ` raises for each that it lacks."""
    present = getattr(os.environ, "_data", None) if os.supports_bytes_environ else None
    return present is None or not names.isdisjoint(present)


def read_file(path: str) -> bytes:
    """With a third of the system calls of `open`. A plain file's short read is its last."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        pieces = [os.read(descriptor, 65536)]
        while len(pieces[-1]) == 65536:
            pieces.append(os.read(descriptor, 65536))
        return b"".join(pieces)
    finally:
        os.close(descriptor)


@dataclass_transform(kw_only_default=True, eq_default=False, frozen_default=True)
class Frozen:
    """A record whose fields are its annotations."""

    def __init__(self, **fields: Any) -> None:
        if fields.keys() != type(self).__annotations__.keys():
            raise TypeError(f"{type(self).__name__} takes {', '.join(type(self).__annotations__)}")
        vars(self).update(fields)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is frozen: `{name}` cannot be changed")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name)

    def __repr__(self) -> str:
        return _show(self, vars(self))


def _show(record: object, fields: dict[str, Any]) -> str:
    return f"{type(record).__name__}({', '.join(f'{k}={v!r}' for k, v in fields.items())})"


class _Fields(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]
    _field_defaults: dict[str, Any]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == len(cls._fields) and not kwargs:
            return tuple.__new__(cls, args)
        if not args and tuple(kwargs) == cls._fields:
            return tuple.__new__(cls, kwargs.values())
        rest = cls._fields[len(args) :]
        given = cls._field_defaults | kwargs
        if len(args) > len(cls._fields) or not kwargs.keys() <= set(rest) <= given.keys():
            raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
        return tuple.__new__(cls, (*args, *map(given.get, rest)))

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Any:
        made = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {min(changes)}")
        return made

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return _show(self, self._asdict())


class _MakesFields(type):
    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, members)
        fields = tuple(members["__annotations__"])
        defaults = {field: members[field] for field in fields if field in members}
        members |= {field: property(operator.itemgetter(n)) for n, field in enumerate(fields)}
        members |= {"__slots__": (), "__match_args__": fields}
        members |= {"_fields": fields, "_field_defaults": defaults}
        return type(name, (_Fields,), members)


if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:

    class NamedTuple(metaclass=_MakesFields):
        """`typing`'s runs the compiler for its constructor, and for every annotation."""
