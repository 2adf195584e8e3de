"""Decides which shared registrations an entry depends on.

An entry records every typing query of its compile, whoever answered it. A registration matters if
it answers one of those queries. So one that is added later is noticed, and one for other types is
not.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import xxhash

from warmjit._numba import monkeypatches
from warmjit._numba.extensions import patches, stored_queries
from warmjit._numba.extensions.hasher import ExtensionHasher, Fingerprint
from warmjit._numba.extensions.registry import (
    EVERYTHING,
    Registration,
    TypingQuery,
    UnportableType,
    registry,
)
from warmjit._program.program import Reach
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
        self.encoder = stored_queries.Encoder()
        #: Whether `conditions` has found code that can look into the program's own objects.
        self.has_exposed_objects = False
        self._by_subject: dict[str | None, list[Registration]] = {}
        for each in self.registrations:
            self._by_subject.setdefault(each.subject, []).append(each)
        self._seen: set[int] = set()
        self._decode = functools.cache(stored_queries.decode)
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
        stored = self.encoder.as_stored(query)
        doubtful = [each for each in registrations if self._answers_to(each, stored)]
        return any(self._answers_to(each, query) for each in doubtful)

    def are_portable(self, kinds: Iterable[Any]) -> bool:
        """Whether these types are numba's own, and hold no class or function of the user's."""
        return not any(type(self.encoder.portable(kind)) is UnportableType for kind in kinds)

    def settle(
        self,
        stored: bytes,
        program: Reach,
        tags_from: Callable[[tuple[Any, ...]], set[str]],
        named: Sequence[Any] | None = None,
    ) -> tuple[bytes, dict[str, str]]:
        """Return a new entry's queries, with the tags that its compile used, and its conditions.

        `tags_from` finds the tags that some values lead to. `named` are the extensions that the
        code names, if they are not all those of the program. Raises Uncacheable.
        """
        found, roots = self._of_registrations(stored, program, {}, named)
        tags = tags_from(roots)
        if exposed := self._exposed(roots, tags, program):
            self.has_exposed_objects = True
            tags = tags_from((*roots, *exposed))
        found |= self._of_what_ran(roots, tags, program)
        return stored_queries.with_tags(stored, tags), found

    def conditions(
        self,
        stored: bytes,
        program: Reach,
        expected: Mapping[str, str],
        named: Sequence[Any] | None = None,
    ) -> dict[str, str]:
        """Return the conditions that an entry with these queries would have now.

        Raises Uncacheable if a registration that answers has no fingerprint.
        """
        found, roots = self._of_registrations(stored, program, expected, named)
        return found | self._of_what_ran(roots, stored_queries.tags_of(stored), program)

    def answering(self, stored: bytes, expected: Mapping[str, str]) -> Iterator[Registration]:
        """Yield the registrations that answer any of the stored queries.

        One whose fingerprint is among the `expected` conditions is not asked again.
        """
        subjects = stored_queries.subjects_of(stored) if self.registrations else ()
        every = functools.cache(lambda: stored_queries.every(stored))
        for registration in (each for each in self.registrations if each.subject in subjects):
            label = EXTENSION + registration.subject
            if label not in expected or self._digest(registration) not in expected[label]:
                asked = (each for each in every() if each[0] == registration.subject)
                if not any(self._answers_to(registration, self._decode(each)) for each in asked):
                    continue
            yield registration

    def _of_registrations(
        self,
        stored: bytes,
        program: Reach,
        expected: Mapping[str, str],
        named: Sequence[Any] | None,
    ) -> tuple[dict[str, str], tuple[Any, ...]]:
        """Return the conditions for the registrations that answer, and all the extensions."""
        found: dict[str, list[str]] = {}
        roots = [*(self.hasher.globals if named is None else named)]
        for registration in self.answering(stored, expected):
            try:
                fingerprint = self.hasher.of(registration.parts)
            except Uncacheable as reason:
                raise Uncacheable(f"an extension of {registration.subject} {reason}") from None
            program.referents.setdefault(fingerprint.digest, fingerprint.objects)
            text = fingerprint.digest + _place(registration)
            found.setdefault(EXTENSION + registration.subject, []).append(text)
            roots.append(registration.parts)
        return {label: " ".join(digests) for label, digests in found.items()}, tuple(roots)

    def _of_what_ran(
        self, roots: tuple[Any, ...], tags: set[str], program: Reach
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

    def _exposed(self, roots: tuple[Any, ...], tags: set[str], program: Reach) -> tuple[Any, ...]:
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


def names_read(stored: bytes, program: Reach) -> set[str]:
    """Return the optional names of the toolchain that a compile with these queries could read."""
    objects = [each for group in program.referents.values() for each in group]
    return monkeypatches.names_read(
        stored_queries.subjects_of(stored),
        stored_queries.module_attributes(stored),
        Fingerprint("", objects).names(),
    )


def exposed_objects(program: Reach, names: set[str]) -> tuple[Any, ...]:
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
