"""Links records in place of compiling functions, and makes records of what had to be compiled."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numba.core import targetconfig

from warmjit._base.protection import is_from_signal
from warmjit._base.timeline import span
from warmjit._cache import entry_file, records
from warmjit._cache.entry_file import Manifest, StoredEntry
from warmjit._cache.key import LookupDigest, digest, entry_key
from warmjit._cache.store import file_name
from warmjit._numba import environment, monkeypatches, validity
from warmjit._numba.compiler import generality, libraries, python_calls
from warmjit._numba.compiler.clones import Clone
from warmjit._numba.compiler.queries import QueryLog
from warmjit._numba.compiler.records import encoding
from warmjit._numba.compiler.records.keys import MAX_EXTENSION_OBJECTS, KeyMaker, Scope
from warmjit._numba.compiler.session import CompilationSession
from warmjit._numba.extensions import conditions, origins, stored_queries
from warmjit._numba.extensions.registry import Topic
from warmjit._numba.thread_state import temporarily
from warmjit._program import library, values
from warmjit._program.request import Request
from warmjit._program.values import Uncacheable

_QUERIES = "questions"


class RecordAccess(NamedTuple):
    """How one compile may use records."""

    store: records.RecordStore
    #: The parts that all of its records have in their keys: the machine, and numba's settings.
    common_parts: Mapping[str, str]
    #: The monkeypatches that are in place. None of them affects every compile.
    patches: monkeypatches.Patches
    may_read: bool
    #: Whether it may link records that are right only in stored code. See `encoding.Binding`.
    may_be_displaced: bool


class NotRecorded(BaseException):
    """A function has no record, and must not be compiled. numba would catch an Exception."""


class _Subject(NamedTuple):
    """One function with its types, of which there may be a record."""

    name: str
    args: tuple[Any, ...]
    lookup: LookupDigest
    scope: Scope
    #: The log that has the queries behind its code.
    log: QueryLog


class RecordCache:
    """Serves one compile. A fault of a record only means that its function is compiled."""

    def __init__(
        self,
        access: RecordAccess,
        request: Request,
        session: CompilationSession,
        extensions: conditions.Extensions,
    ) -> None:
        self._access, self._request = access, request
        self._session, self._extensions = session, extensions
        self._keys = KeyMaker(extensions.hasher)
        self._common = digest(access.common_parts)
        self._toolchain = validity.toolchain()
        #: What has been compiled, with the callees before their callers, and the seconds it took.
        self._compiled: list[tuple[_Subject, Any, float]] = []
        self._may_compile = True
        #: Whether some function's extensions have proved too large, as the others' would.
        self._has_large_extensions = False
        #: The ids of the extensions' objects that were found unchanged once the compile had ended.
        self._unchanged: set[int] = set()

    def without_compiling(self) -> contextlib.AbstractContextManager[None]:
        """Raise NotRecorded in the block for a clone's signature that has no record."""
        return temporarily(self, "_may_compile", False)

    def load_or_compile(
        self, clone: Clone, args: tuple[Any, ...], returns: Any, compile_it: Callable[[], Any]
    ) -> bool:
        """Give a clone a new signature. Return whether it came from a record."""
        subject = self._subject_of_clone(clone, args, returns)
        is_callee = clone.original is not self._request.function.wrapper
        if subject and (result := self._load(subject, is_callee)):
            clone.add_linkable(result)
            return True
        if not self._may_compile:
            raise NotRecorded
        start, count = time.perf_counter(), len(clone.overloads)
        compile_it()
        # A function that calls itself with other types gains signatures. A record would add none.
        if subject and len(clone.overloads) == count + 1:
            self._compiled.append((subject, clone.overloads[args], time.perf_counter() - start))
        return False

    def helper(
        self, context: Any, function: Any, given: tuple[Any, ...], compile_it: Callable[[], Any]
    ) -> tuple[Any, bool]:
        """Return the result for one of numba's helpers, and whether it came from a record.

        `given` are the helper's signature, the types of its variables, and its flags.
        """
        signature, local_types, flags = given
        subject, outer = None, targetconfig.ConfigStack.top_or_none()
        with _ignoring_faults():
            inherited = [getattr(context, name) for name in _INHERITED_FROM_CONTEXT]
            options = _options(flags) if flags else outer and outer.is_set("nrt") and outer.nrt
            if not context.enable_debuginfo:
                described = signature.args, signature.return_type, local_types or None, options
                text, scope = self._keys.of_helper(function, (*described, *map(_option, inherited)))
                subject = self._subject(function.__name__, signature.args, text, scope)
        if subject and (result := self._load(subject, True)):
            return result, True
        start, result = time.perf_counter(), compile_it()
        if subject:
            self._compiled.append((subject, result, time.perf_counter() - start))
        return result, False

    def new_records(self) -> list[StoredEntry]:
        """Return a record of each compiled function that can have one.

        Call it only once nothing is known that could have spoilt all the code of the session.
        """
        made, encoder = [], encoding.Encoder(self._session)
        for subject, result, seconds in self._compiled if self._access.store.may_write else ():
            with _ignoring_faults():
                made.append(self._record(subject, result, seconds, encoder))
                subject.log.records.add(file_name(made[-1]))
        self._compiled = []
        return made

    def _subject_of_clone(
        self, clone: Clone, args: tuple[Any, ...], returns: Any
    ) -> _Subject | None:
        """Describe a clone's signature, or return None if it can have no record."""
        unit = clone._unit()
        if unit and not clone._is_acyclic:
            # Functions that call each other are typed together, and are stored with the outermost.
            if any(each.clone.is_being_compiled() for each in unit.reachable()):
                return None
        with _ignoring_faults():
            flags, pipeline = clone.flags(), clone._compiler.pipeline_class
            if not flags.debuginfo and (unit or not origins.is_foreign(pipeline)):
                described = args, returns, _options(flags), None if unit else pipeline
                text, scope = self._keys.of_clone(clone, described)
                subject = self._subject(clone.py_func.__name__, args, text, scope)
                # What an extension's overload asks, as it chooses the implementation, counts too.
                if clone._overload and origins.is_foreign(clone._overload.template):
                    return subject._replace(log=clone._overload.log)
                return subject
        return None

    def _subject(self, name: str, args: tuple[Any, ...], text: str, scope: Scope) -> _Subject:
        session = self._session
        options = sorted(session.caller_options.fastmath), session.caller_options.error_model
        parts = {"common": self._common, "rules": repr((session.has_our_rules, options))}
        return _Subject(name, args, digest(parts | {"function": text}), scope, session.current_log)

    def _load(self, subject: _Subject, may_fetch: bool) -> Any:
        """Return the result in a subject's record, and act as its compile would have. Or None."""
        if not self._access.may_read:
            return None
        with span("fetch"), _ignoring_faults():
            likely_key = entry_key(subject.lookup, self._toolchain, {})
            accepts = functools.partial(self._accepts, subject.scope)
            if record := self._access.store.find(subject.lookup, likely_key, accepts, may_fetch):
                may_be_displaced = self._access.may_be_displaced
                result = encoding.decode(
                    record, subject.args, subject.scope, self._session, may_be_displaced
                )
                result.metadata[generality.COULD_DIFFER] = record.report["could differ"]
                self._depend_on(record, result)
                return result
        return None

    def _accepts(self, scope: Scope, record: StoredEntry) -> bool:
        """Whether a record's conditions hold now, and no monkeypatch would affect its code."""
        if record.manifest.kind != entry_file.RECORD or record.toolchain != self._toolchain:
            return False
        stored, extensions = record.artifacts[_QUERIES], self._extensions
        expected = validity.of_extensions(record.conditions)
        scope.referents = {"": scope.objects}
        try:
            found = extensions.conditions(stored, scope, expected, scope.extensions)
            if found | environment.conditions(record.conditions) != record.conditions:
                return False
            patches = self._access.patches
            if patches.names and patches.reason_not_to_store(conditions.names_read(stored, scope)):
                return False
            return self._is_unchanged(scope, set())
        except Uncacheable:
            return False

    def _is_unchanged(self, scope: Scope, known: set[int]) -> bool:
        """Whether the extensions are as their fingerprints say. Their own code can change them.

        The objects whose ids are `known` are not read again, and the others are added.
        """
        groups = scope.referents.values()
        objects = {id(each): each for group in groups for each in group if id(each) not in known}
        if is_unchanged := self._extensions.hasher.is_current(objects.values()):
            known.update(objects)
        return is_unchanged

    def _depend_on(self, record: StoredEntry, result: Any) -> None:
        """Have the compile depend on all that a record does."""
        session, stored = self._session, record.artifacts[_QUERIES]
        queries, log = stored_queries.every(stored), session.current_log
        log.restored.update(queries)
        log.records.update([file_name(record), *records.built_from(record)])
        session.history.tags_of_callees |= stored_queries.tags_of(stored)
        if session.watch and record.conditions:
            for query in queries:
                if self._extensions.read(query[0]):
                    session.watch.on_query(Topic(query[0]), stored_queries.decode(query))

    def _record(
        self, subject: _Subject, result: Any, seconds: float, encoder: encoding.Encoder
    ) -> StoredEntry:
        """Make the record of a compile result. Raises Uncacheable."""
        scope, log, extensions = subject.scope, subject.log, self._extensions
        if not isinstance(result.library, libraries.DeferredLibrary) or log.calls_ufunc():
            raise Uncacheable("its compile has done more than make its code")
        stored = stored_queries.store(log.encoded(extensions.encoder))
        stored, found = self._settle(stored, scope)
        fields, artifacts = encoder.encode(result, scope)
        found |= environment.conditions(environment.used_by(stored, fields["imports"]))
        artifacts |= {_QUERIES: stored, **records.encode_names(log.all_records())}
        units = [each for unit in scope.units for each in unit.reachable()]
        return StoredEntry(
            key=entry_key(subject.lookup, self._toolchain, found),
            lookup=subject.lookup,
            parts={},
            toolchain=self._toolchain,
            conditions=found,
            name=subject.name,
            target="cpu",
            signature=[values.without_addresses(str(kind)) for kind in subject.args],
            constants={},
            source=None,
            return_type=values.without_addresses(str(result.signature.return_type)),
            timings={"total": seconds},
            report={"could differ": any(map(generality.could_differ, units))},
            manifest=Manifest(entry_file.RECORD, arch=self._request.cpu_level, for_loader=fields),
            artifacts=artifacts,
        )

    def _settle(self, stored: bytes, scope: Scope) -> tuple[bytes, dict[str, str]]:
        """Return a record's queries with their tags, and its conditions on extensions."""
        extensions, session = self._extensions, self._session
        scope.referents = {"": scope.objects}
        roots = (*scope.extensions, *(each.parts for each in extensions.answering(stored, {})))
        if not roots:
            return stored, {}
        if not self._has_large_extensions:
            extensions.hasher.visit(roots, set(), MAX_EXTENSION_OBJECTS)
            tags_from = functools.partial(session.history.tags, extensions.hasher)
            settled = extensions.settle(stored, scope, tags_from, scope.extensions)
            # Only now is it known what the code that ran has read.
            reached = {id(each) for group in scope.referents.values() for each in group}
            self._has_large_extensions = len(reached) > MAX_EXTENSION_OBJECTS
        if self._has_large_extensions:
            raise Uncacheable("its extensions reach too many objects")
        if python_calls.held_specializations(scope) or not self._is_unchanged(
            scope, self._unchanged
        ):
            raise Uncacheable("its extensions have a state that its key does not describe")
        return settled


#: The attributes of the caller's context that apply to a helper too.
_INHERITED_FROM_CONTEXT = ("enable_boundscheck", "enable_nrt", "auto_parallel", "fastmath")


def _options(flags: Any) -> list[tuple[str, Any]]:
    """List the values of numba's flags. Whether a function is inlined matters only to callers."""
    return [(name, _option(value)) for name, value in flags.values().items() if name != "inline"]


def _option(value: Any) -> Any:
    if library.is_numba_class(type(value), "FastMathOptions"):
        return sorted(value.flags)
    return value.encode() if library.is_numba_class(type(value), "ParallelOptions") else value


@contextlib.contextmanager
def _ignoring_faults() -> Iterator[None]:
    """Leave the block at any error, since pickles and descriptions run the user's code."""
    try:
        yield
    except Exception as error:
        if is_from_signal(error):
            raise
