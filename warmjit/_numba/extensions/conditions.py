"""Decides which extensions of numba's own vocabulary an entry depends on.

An entry keeps every question that its compile asked, whoever answered. A registration matters if
it answers one of them, so one that appears later is noticed too, and one for other types is not.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

import xxhash
from numba.core import types

from warmjit._numba.extensions.registry import EVERYTHING, Opaque, Question, Registration, registry
from warmjit._numba.extensions.survey import Finding, Survey
from warmjit._program import library
from warmjit._program.program import Program
from warmjit._program.request import EXTENSION
from warmjit._program.values import Uncacheable

_EXPOSED = EXTENSION + "the types that it is given"
#: Why each registration that cannot be fingerprinted cannot. One attempt can be slow.
_gaps: dict[tuple[int, ...], tuple[Registration, str]] = {}


class Extensions:
    """The shared registrations as they are now, before a compile can change their state."""

    def __init__(self, survey: Survey) -> None:
        registry.update()
        self.registrations = registry.shared()
        self._survey = survey
        self._findings: dict[tuple[int, ...], Finding] = {}

    def findings(self) -> list[Finding]:
        """Of those that can be fingerprinted."""
        return [each for each in map(self._read, self.registrations) if isinstance(each, Finding)]

    def _read(self, registration: Registration) -> Finding | str:
        """Its fingerprint, or why it has none."""
        identity = registration.identity
        if identity not in _gaps and identity not in self._findings:
            try:
                self._findings[identity] = self._survey.of(registration.parts)
            except Uncacheable as reason:
                _gaps[identity] = registration, str(reason)
        return self._findings.get(identity) or _gaps[identity][1]

    def conditions(
        self, stored: bytes, program: Program, expected: Mapping[str, str]
    ) -> dict[str, str]:
        """Those that answer the stored questions. Raises Uncacheable.

        One that is among the `expected` conditions already is not asked again.
        """
        subjects, blob = pickle.loads(stored)
        questions = None
        found: dict[str, list[str]] = {}
        names = program.extension_names()
        for registration in self.registrations:
            subject = registration.subject
            if subject not in subjects:
                continue
            label = EXTENSION + subject
            finding = self._read(registration) if label in expected else None
            if not isinstance(finding, Finding) or finding.digest not in expected[label]:
                questions = questions or pickle.loads(blob)
                if not any(registration.answers(Question(*each)) for each in questions[subject]):
                    continue
                finding = self._read(registration)
            if isinstance(finding, str):
                raise Uncacheable(f"an extension of {subject} {finding}")
            program.referents.setdefault(finding.digest, finding.objects)
            found.setdefault(label, []).append(finding.digest + _place(registration))
            names |= finding.names()
        if exposed := exposed_objects(program, names):
            try:
                found[_EXPOSED] = [self._survey.of(exposed).digest]
            except Uncacheable as reason:
                raise Uncacheable(f"an extension looks into an object that {reason}") from None
        return {label: " ".join(digests) for label, digests in found.items()}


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
    """Says where it stands among numba's own registrations, if it follows any of them."""
    if not registration.after:
        return ""
    return "@" + xxhash.xxh32_hexdigest(" ".join(registration.after).encode())


def load(stored: bytes, subject: str) -> list[Question]:
    """Gives the questions about one subject, from what `store` made."""
    subjects, blob = pickle.loads(stored)
    return [Question(*each) for each in pickle.loads(blob)[subject]] if subject in subjects else []


def store(asked: Iterable[tuple[str, Question]]) -> bytes:
    """The questions of one compile, by subject, in a form that any process can read."""
    portable: dict[Any, Any] = {}

    def convert(kind: Any) -> Any:
        if kind not in portable:
            portable[kind] = _portable(kind)
        return portable[kind]

    questions: dict[str, dict[tuple[Any, ...], None]] = {EVERYTHING: {((),): None}}
    for subject, (args, keywords, attribute) in asked:
        named = tuple((name, convert(kind)) for name, kind in keywords)
        questions.setdefault(subject, {})[tuple(map(convert, args)), named, attribute] = None
    # Only the outer pickle is read where no registration has any of these subjects.
    return pickle.dumps((sorted(questions), pickle.dumps(questions)))


def _portable(kind: Any) -> Any:
    file = io.BytesIO()
    try:
        ToolchainOnly(file).dump(kind)
        pickle.loads(file.getvalue())
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return Opaque(tuple(cls.__name__ for cls in type(kind).__mro__))
    return kind


class ToolchainOnly(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        named = isinstance(value, (type, FunctionType)) and value.__module__ != "copyreg"
        live = isinstance(value, (types.BaseFunction, types.Dispatcher, types.ClassType))
        if live or (named and not library.is_toolchain(value)):
            raise pickle.PicklingError
        return NotImplemented
