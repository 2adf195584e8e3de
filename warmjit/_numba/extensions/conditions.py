"""Decides which shared registrations an entry depends on.

An entry records every typing query of its compile, whoever answered it. A registration matters if
it answers one of those queries. So one that is added later is noticed, and one for other types is
not.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

import xxhash
from numba.core import types

from warmjit._numba.extensions.hasher import ExtensionHasher, Fingerprint
from warmjit._numba.extensions.registry import (
    ANY_ATTRIBUTE,
    EVERYTHING,
    Registration,
    TypingQuery,
    UnportableType,
    registry,
)
from warmjit._program import library
from warmjit._program.program import Program
from warmjit._program.request import EXTENSION
from warmjit._program.values import Uncacheable

_EXPOSED = EXTENSION + "the types that it is given"
#: Each registration that has no fingerprint, with the reason. An attempt can be slow to fail.
_uncacheable: dict[tuple[int, ...], tuple[Registration, str]] = {}


class Extensions:
    """The shared registrations at one moment, before a compile can change their state."""

    def __init__(self, hasher: ExtensionHasher) -> None:
        registry.update()
        self.registrations = registry.shared()
        self._hasher = hasher
        self._fingerprints: dict[tuple[int, ...], Fingerprint] = {}

    def fingerprints(self) -> list[Fingerprint]:
        """Return the fingerprint of each registration that has one."""
        results = map(self._read, self.registrations)
        return [each for each in results if isinstance(each, Fingerprint)]

    def _read(self, registration: Registration) -> Fingerprint | str:
        """Return a registration's fingerprint, or the reason why it has none."""
        identity = registration.identity
        if identity not in _uncacheable and identity not in self._fingerprints:
            try:
                self._fingerprints[identity] = self._hasher.of(registration.parts)
            except Uncacheable as reason:
                _uncacheable[identity] = registration, str(reason)
        return self._fingerprints.get(identity) or _uncacheable[identity][1]

    def conditions(
        self, stored: bytes, program: Program, expected: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the conditions for the registrations that answer stored queries.

        A registration whose fingerprint is among the `expected` conditions is not queried again.
        Raises Uncacheable if one that answers has no fingerprint.
        """
        subjects, blob = pickle.loads(stored)
        queries = None
        found: dict[str, list[str]] = {}
        names = program.extension_names()
        for registration in self.registrations:
            subject = registration.subject
            if subject not in subjects:
                continue
            label = EXTENSION + subject
            fingerprint = self._read(registration) if label in expected else None
            if not (isinstance(fingerprint, Fingerprint) and fingerprint.digest in expected[label]):
                queries = queries or pickle.loads(blob)
                if not any(registration.answers(TypingQuery(*each)) for each in queries[subject]):
                    continue
                fingerprint = self._read(registration)
            if isinstance(fingerprint, str):
                raise Uncacheable(f"an extension of {subject} {fingerprint}")
            program.referents.setdefault(fingerprint.digest, fingerprint.objects)
            found.setdefault(label, []).append(fingerprint.digest + _place(registration))
            names |= fingerprint.names()
        if exposed := exposed_objects(program, names):
            try:
                found[_EXPOSED] = [self._hasher.of(exposed).digest]
            except Uncacheable as reason:
                raise Uncacheable(f"an extension looks into an object that {reason}") from None
        return {label: " ".join(digests) for label, digests in found.items()}


def names_in_extensions(program: Program) -> set[str]:
    """Return the names in all the extension code that a program and its conditions lead to."""
    return Fingerprint("", [each for group in program.referents.values() for each in group]).names()


def exposed_objects(program: Program, names: set[str]) -> tuple[Any, ...]:
    """Return the user's objects that extension code with these names can take out of numba's types.

    Such code can read all of an object, and not only what the key describes of it.
    """
    found: list[Any] = []
    if names & {"instance_class", "exc_class"}:
        found += [each for each in program.objects if isinstance(each, type)]
    if "typing_key" in names:
        found += [each for each in program.objects if isinstance(each, FunctionType)]
    if "dispatcher" in names:
        found += [each.function.wrapper for each in program.snapshots if each.defaults is not None]
    if "pymod" in names:
        found += [(module.__name__, module) for module in program.passed_modules()]
    return tuple(found)


def _place(registration: Registration) -> str:
    """Describe which of numba's own registrations precede this one, if any do."""
    if not registration.after:
        return ""
    return "@" + xxhash.xxh32_hexdigest(" ".join(registration.after).encode())


def load(stored: bytes, subject: str) -> list[TypingQuery]:
    """Return the queries about one subject, from those that `store` has encoded."""
    subjects, blob = pickle.loads(stored)
    return (
        [TypingQuery(*each) for each in pickle.loads(blob)[subject]] if subject in subjects else []
    )


def subjects_of(stored: bytes) -> list[str]:
    """Return the subjects of the queries that `store` has encoded."""
    subjects: list[str] = pickle.loads(stored)[0]
    return subjects


def module_attributes(stored: bytes) -> set[str]:
    """Return the dotted names that the encoded queries take from modules, such as `numpy.pi`."""
    queries = ((query.types[0], query.attribute) for query in load(stored, ANY_ATTRIBUTE))
    return {f"{kind.module}.{name}" for kind, name in queries if isinstance(kind, UnportableType)}


def store(asked: Iterable[tuple[str, TypingQuery]]) -> bytes:
    """Encode a compile's queries, each with its subject, so that any process can read them."""
    portable: dict[Any, Any] = {}

    def convert(kind: Any) -> Any:
        if kind not in portable:
            portable[kind] = _portable(kind)
        return portable[kind]

    queries: dict[str, dict[tuple[Any, ...], None]] = {EVERYTHING: {((),): None}}
    for subject, (args, keywords, attribute) in asked:
        named = tuple((name, convert(kind)) for name, kind in keywords)
        queries.setdefault(subject, {})[tuple(map(convert, args)), named, attribute] = None
    # Only the outer pickle is read where no registration has any of these subjects.
    return pickle.dumps((sorted(queries), pickle.dumps(queries)))


def _portable(kind: Any) -> Any:
    """Return a type if another process can unpickle it, and otherwise an UnportableType."""
    file = io.BytesIO()
    try:
        ToolchainOnly(file).dump(kind)
        pickle.loads(file.getvalue())
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        module = kind.pymod.__name__ if isinstance(kind, types.Module) else ""
        return UnportableType(tuple(cls.__name__ for cls in type(kind).__mro__), module)
    return kind


class ToolchainOnly(pickle.Pickler):
    """A pickler that refuses the user's classes and functions, and numba's types that hold them."""

    def reducer_override(self, value: Any) -> Any:
        """Raise PicklingError for a value that another process could not find by its name."""
        named = isinstance(value, (type, FunctionType)) and value.__module__ != "copyreg"
        live = isinstance(value, (types.BaseFunction, types.Dispatcher, types.ClassType))
        if live or (named and not library.is_toolchain(value)):
            raise pickle.PicklingError
        return NotImplemented
