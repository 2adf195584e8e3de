"""Decides which shared registrations an entry depends on.

An entry records every typing query of its compile, whoever answered it. A registration matters if
it answers one of those queries. So one that is added later is noticed, and one for other types is
not.
"""

from __future__ import annotations

import contextlib
import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any

import xxhash
from numba.core import types

from warmjit._numba.extensions import patches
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
_INSTALLED = EXTENSION + "an installed package"
#: The conditions that a rewrite or the like gives to every entry.
ALWAYS_PRESENT = frozenset([EXTENSION + EVERYTHING, _INSTALLED])


class Extensions:
    """The shared registrations. Each is read once, and only if its subject is queried."""

    def __init__(self, hasher: ExtensionHasher, patched: Mapping[str, object]) -> None:
        """`patched` has the value of each keyed monkeypatch."""
        registry.update()
        self.registrations = [*registry.shared(), *patches.as_registrations(patched)]
        self.has_patches = bool(patched)
        self.hasher = hasher
        #: Whether `conditions` has found code that can look into the program's own objects.
        self.has_exposed_objects = False
        self._by_subject: dict[str | None, list[Registration]] = {}
        for each in self.registrations:
            self._by_subject.setdefault(each.subject, []).append(each)
        self._seen: set[int] = set()
        self._portable: dict[Any, Any] = {}
        self._answers: dict[tuple[Any, ...], bool] = {}

    def read(self, subject: str | None) -> list[Registration]:
        """Have the hasher read the registrations for a subject, and return them."""
        found = self._by_subject.get(subject, [])
        for each in found:
            with contextlib.suppress(Uncacheable):  # `conditions` meets it again, if it matters.
                self.hasher.visit(each.parts, self._seen)
        return found

    def is_answered(self, registrations: Iterable[Registration], query: TypingQuery) -> bool:
        """Whether one of the registrations answers a query of the compile that is under way."""
        stored = self._as_stored(query)
        doubtful = [each for each in registrations if self._answers_to(each, stored)]
        return any(self._answers_to(each, query) for each in doubtful)

    def are_portable(self, kinds: Iterable[Any]) -> bool:
        """Whether these types are numba's own, and hold no class or function of the user's."""
        return not any(type(self._as_portable(kind)) is UnportableType for kind in kinds)

    def store(self, asked: Iterable[tuple[str, TypingQuery]]) -> bytes:
        """Encode a compile's queries, each with its subject, so that any process can read them."""
        queries: dict[str, dict[tuple[Any, ...], None]] = {EVERYTHING: {((),): None}}
        for subject, query in asked:
            queries.setdefault(subject, {})[tuple(self._as_stored(query))] = None
        # Only the outer pickle is read where no registration has any of these subjects.
        return pickle.dumps((sorted(queries), pickle.dumps(queries)))

    def settle(
        self, stored: bytes, program: Program, tags_from: Callable[[tuple[Any, ...]], set[str]]
    ) -> tuple[bytes, dict[str, str]]:
        """Return a new entry's queries, with the tags that its compile used, and its conditions.

        `tags_from` finds the tags that some values lead to. Raises Uncacheable.
        """
        found, roots = self._answering(stored, program, {})
        tags = tags_from(roots)
        if exposed := self._exposed(roots, tags, program):
            self.has_exposed_objects = True
            tags = tags_from((*roots, *exposed))
        stored = pickle.dumps((*pickle.loads(stored), *sorted(tags)))
        return stored, found | self._of_what_ran(roots, tags, program)

    def conditions(
        self, stored: bytes, program: Program, expected: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the conditions that an entry with these queries would have now.

        A registration whose fingerprint is among the `expected` conditions is not queried again.
        Raises Uncacheable if one that answers has no fingerprint.
        """
        found, roots = self._answering(stored, program, expected)
        return found | self._of_what_ran(roots, tags_of(stored), program)

    def _answering(
        self, stored: bytes, program: Program, expected: Mapping[str, str]
    ) -> tuple[dict[str, str], tuple[Any, ...]]:
        """Return the conditions for the registrations that answer, and all the extensions."""
        subjects, blob, *_ = pickle.loads(stored)
        queries = None
        found: dict[str, list[str]] = {}
        roots = [*self.hasher.globals]
        for registration in (each for each in self.registrations if each.subject in subjects):
            subject = registration.subject
            label = EXTENSION + subject
            if label not in expected or self._digest(registration) not in expected[label]:
                queries = queries or pickle.loads(blob)
                asked = (TypingQuery(*each) for each in queries[subject])
                if not any(self._answers_to(registration, each) for each in asked):
                    continue
            try:
                fingerprint = self.hasher.of(registration.parts)
            except Uncacheable as reason:
                raise Uncacheable(f"an extension of {subject} {reason}") from None
            program.referents.setdefault(fingerprint.digest, fingerprint.objects)
            found.setdefault(label, []).append(fingerprint.digest + _place(registration))
            roots.append(registration.parts)
        return {label: " ".join(digests) for label, digests in found.items()}, tuple(roots)

    def _of_what_ran(
        self, roots: tuple[Any, ...], tags: set[str], program: Program
    ) -> dict[str, str]:
        """Return the conditions for what installed code has read, and for exposed objects."""
        found = {}
        if tags:
            fingerprint = self.hasher.of(roots, tags)
            program.referents.setdefault(fingerprint.digest, fingerprint.objects)
            found[_INSTALLED] = fingerprint.digest
        if exposed := self._exposed(roots, tags, program):
            try:
                found[_EXPOSED] = self.hasher.of(exposed, tags).digest
            except Uncacheable as reason:
                raise Uncacheable(f"an extension looks into an object that {reason}") from None
        return found

    def _exposed(self, roots: tuple[Any, ...], tags: set[str], program: Program) -> tuple[Any, ...]:
        return exposed_objects(program, self.hasher.read(roots, tags).names()) if roots else ()

    def _digest(self, registration: Registration) -> str:
        try:
            return self.hasher.read(registration.parts).digest
        except Uncacheable:
            return "unknown"

    def _answers_to(self, registration: Registration, query: TypingQuery) -> bool:
        key = id(registration), query
        if key not in self._answers:
            self._answers[key] = False  # While it is asked, it may make the same query.
            self._answers[key] = registration.answers(query)
        return self._answers[key]

    def _as_stored(self, query: TypingQuery) -> TypingQuery:
        named = tuple((name, self._as_portable(kind)) for name, kind in query.keywords)
        return TypingQuery(tuple(map(self._as_portable, query.types)), named, query.attribute)

    def _as_portable(self, kind: Any) -> Any:
        if kind not in self._portable:
            self._portable[kind] = _portable(kind)
        return self._portable[kind]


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
    subjects, blob, *_ = pickle.loads(stored)
    return (
        [TypingQuery(*each) for each in pickle.loads(blob)[subject]] if subject in subjects else []
    )


def every(stored: bytes) -> list[tuple[str, TypingQuery]]:
    """Return all the queries that `store` has encoded, each with its subject."""
    queries = pickle.loads(pickle.loads(stored)[1])
    return [(subject, TypingQuery(*each)) for subject in queries for each in queries[subject]]


def tags_of(stored: bytes) -> set[str]:
    """Return the tags that `settle` has added to some encoded queries."""
    return set(pickle.loads(stored)[2:])


def subjects_of(stored: bytes) -> list[str]:
    """Return the subjects of the queries that `store` has encoded."""
    subjects: list[str] = pickle.loads(stored)[0]
    return subjects


def module_attributes(stored: bytes) -> set[str]:
    """Return the dotted names that the encoded queries take from modules, such as `numpy.pi`."""
    queries = ((query.types[0], query.attribute) for query in load(stored, ANY_ATTRIBUTE))
    return {f"{kind.module}.{name}" for kind, name in queries if isinstance(kind, UnportableType)}


def _portable(kind: Any) -> Any:
    """Return a type if another process can unpickle it, and otherwise an UnportableType."""
    file = io.BytesIO()
    try:
        ToolchainOnly(file).dump(kind)
        pickle.loads(file.getvalue())
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError):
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
