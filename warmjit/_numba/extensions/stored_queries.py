"""Encodes the typing queries of a compile, so that any process can read them.

Each type is pickled by itself. So the queries of a record can be added to those of the compile that
links it without rebuilding any type, and only an extension's subject ever has to be decoded.
"""

from __future__ import annotations

import functools
import io
import pickle
import zlib
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from numba.core import types

from warmjit._numba.extensions.registry import (
    ANY_ATTRIBUTE,
    EVERYTHING,
    TypingQuery,
    UnportableType,
    subject_about,
)
from warmjit._program import library

#: A query's subject, its types, its keywords with their types, and its attribute.
EncodedQuery = tuple[str, tuple[bytes, ...], tuple[tuple[str, bytes], ...], str]


class Encoder:
    """Encodes queries. It pickles each type only once."""

    def __init__(self) -> None:
        #: For each type, what another process gets in its place, and the pickle of that.
        self._known: dict[Any, tuple[Any, bytes]] = {}
        #: The subject of the queries about a function or a Topic.
        self.subject_about = functools.cache(subject_about)

    def encode(self, subject: str, query: TypingQuery) -> EncodedQuery:
        """Return the form in which a query is stored."""
        kinds = tuple([self._of(kind)[1] for kind in query.types])
        named = tuple([(name, self._of(kind)[1]) for name, kind in query.keywords])
        return subject, kinds, named, query.attribute

    def portable(self, kind: Any) -> Any:
        """Return a type if another process can unpickle it, and otherwise an UnportableType."""
        return self._of(kind)[0]

    def as_stored(self, query: TypingQuery) -> TypingQuery:
        """Return a query as another process would decode it."""
        named = tuple((name, self.portable(kind)) for name, kind in query.keywords)
        return TypingQuery(tuple(map(self.portable, query.types)), named, query.attribute)

    def _of(self, kind: Any) -> tuple[Any, bytes]:
        return self._known.get(kind) or self._known.setdefault(kind, _portable(kind))


def decode(query: EncodedQuery) -> TypingQuery:
    """Return the query that `Encoder.encode` was given, without its subject."""
    _, kinds, named, attribute = query
    keywords = tuple((name, pickle.loads(data)) for name, data in named)
    return TypingQuery(tuple(map(pickle.loads, kinds)), keywords, attribute)


def store(queries: Iterable[EncodedQuery]) -> bytes:
    """Return the bytes that an entry or a record holds for its queries."""
    listed = [(EVERYTHING, (), (), ""), *queries]
    # Only the outer pickle is read where no registration has any of these subjects.
    subjects = sorted({query[0] for query in listed})
    return pickle.dumps((subjects, zlib.compress(pickle.dumps(listed), 1)))


def with_tags(stored: bytes, tags: Iterable[str]) -> bytes:
    """Add to stored queries the tags of the extension code that their compile ran."""
    return pickle.dumps((*pickle.loads(stored), *sorted(tags)))


def every(stored: bytes) -> list[EncodedQuery]:
    """Return the queries that `store` was given."""
    queries: list[EncodedQuery] = pickle.loads(zlib.decompress(pickle.loads(stored)[1]))
    return queries


def load(stored: bytes, subject: str) -> list[TypingQuery]:
    """Decode the stored queries about one subject."""
    queries = every(stored) if subject in subjects_of(stored) else []
    return [decode(query) for query in queries if query[0] == subject]


def tags_of(stored: bytes) -> set[str]:
    """Return the tags that `with_tags` has added."""
    return set(pickle.loads(stored)[2:])


def subjects_of(stored: bytes) -> list[str]:
    """Return the subjects of the stored queries."""
    subjects: list[str] = pickle.loads(stored)[0]
    return subjects


def module_attributes(stored: bytes) -> set[str]:
    """Return the dotted names that the stored queries take from modules, such as `numpy.pi`."""
    queries = ((query.types[0], query.attribute) for query in load(stored, ANY_ATTRIBUTE))
    return {f"{kind.module}.{name}" for kind, name in queries if isinstance(kind, UnportableType)}


def _portable(kind: Any) -> tuple[Any, bytes]:
    file = io.BytesIO()
    try:
        ToolchainOnly(file).dump(kind)
        pickle.loads(file.getvalue())
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError):
        module = kind.pymod.__name__ if isinstance(kind, types.Module) else ""
        stand_in = UnportableType(tuple(cls.__name__ for cls in type(kind).__mro__), module)
        return stand_in, pickle.dumps(stand_in)
    return kind, file.getvalue()


class ToolchainOnly(pickle.Pickler):
    """A pickler that refuses the user's classes and functions, and numba's types that hold them."""

    def reducer_override(self, value: Any) -> Any:
        """Raise PicklingError for a value that another process could not find by its name."""
        named = isinstance(value, (type, FunctionType)) and value.__module__ != "copyreg"
        live = isinstance(value, (types.BaseFunction, types.Dispatcher, types.ClassType))
        if live or (named and not library.is_toolchain(value)):
            raise pickle.PicklingError
        if not isinstance(value, types.Type):
            return NotImplemented
        # numba's serial number would make equal types of two processes look different.
        rebuild, (*maker, state) = value.__reduce__()
        return rebuild, (*maker, {k: v for k, v in (state or {}).items() if k != "_code"})
