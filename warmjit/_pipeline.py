"""Joins the stages: key, cache, compiler, store and loader."""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from warmjit import _settings, _stats
from warmjit._cache import record as records
from warmjit._cache.key import Key, entry_key
from warmjit._cache.record import Record
from warmjit._cache.store import Store
from warmjit._errors import CompileError, CompileForbidden, ConfigError, Refusal, message, warn_once
from warmjit._lean import NamedTuple
from warmjit._program import constants as constant_values
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import Compiled, Request, Unloadable
from warmjit._targets import host

if TYPE_CHECKING:
    from warmjit._cache.entry import Entry
    from warmjit._targets.interface import Target


class Call(NamedTuple):
    """One set of types and constants. It holds none of the user's data."""

    constants: Mapping[str, Any]
    arguments: Mapping[str, Any]
    released: tuple[str, ...] = ()
    returns: tuple[Any, ...] = ()
    arch: str | None = None


class Specialization:
    """An entry in this process. Its code is loaded when it first runs."""

    def __init__(self, lookup: Lookup, record: Record, runner: Any = None) -> None:
        self.lookup = lookup
        self.manifest = record.manifest
        #: If it has no code: the parameters whose values belong in the lookup.
        self.needs_literals: Sequence[str] = record.manifest.get("literal", ())
        #: The positions, among the function's parameters, of the arguments that `run` takes.
        self.positions = tuple(map(lookup.function.parameters.index, lookup.call.arguments))
        self.run: Any = runner or self._load_and_run
        #: The compiler's own record of the code, once someone has asked to see it.
        self.inspected: Any = None
        self._record = record
        self._entry: Entry | None = None
        self._is_loaded = bool(runner)
        self._lock = _thread.RLock()

    @property
    def entry(self) -> Entry:
        from warmjit._cache.entry import entry_of

        with self._lock:
            self._entry = self._entry or entry_of(self._record, self.lookup.call.constants)
        return self._entry

    def load(self) -> Any:
        with self._lock:
            if not self._is_loaded:
                self.run = self.lookup.load(self._record)
                self._is_loaded = True
        return self.run

    def _load_and_run(self, *args: Any) -> Any:
        return self.load()(*args)


class Lookup:
    """One search for an entry. Reads the function's globals when it is made."""

    def __init__(
        self,
        function: Function,
        target: Target,
        call: Call,
        broken: frozenset[str] = frozenset(),
        general: bool = False,
    ) -> None:
        self._start = time.perf_counter()
        self.function = function
        self.target = target
        self.call = call
        program = Program(function)
        parts = {
            "name": function.name,
            "python": host.python(),
            "warmjit": host.own_compiler(target.name),
        }
        frozen, signature = {}, []
        for text, value in call.constants.items():
            frozen[text], parts[f"constant {text}"] = program.add(f"constant {text}", value)
        for name, value in call.arguments.items():
            identity, type_name = target.describe(value)
            parts[f"argument {name}"] = program.add(f"the type of argument {name}", identity)[1]
            signature.append(type_name)
        for value in call.returns:
            parts["returns"] = program.add("the return type", target.describe(value)[0])[1]
        if call.released:
            parts["released"] = repr(call.released)
        self.request = Request(
            program, frozen, call.arguments, tuple(signature), *call[2:], broken, general
        )
        self._parts = parts | program.parts()
        self._key: Key | None = None
        self._store = Store(_settings.cache_dir())

    def variant(self, broken: frozenset[str], general: bool) -> Lookup:
        """The search for the fast or the general variant, with the globals as they were read."""
        other = object.__new__(Lookup)
        vars(other).update(vars(self))
        other.request = self.request._replace(broken=broken, general=general)
        other._key, other._start = None, time.perf_counter()
        return other

    @property
    def key(self) -> Key:
        self._key = self._key or Key({**self._parts, **self.target.identity(self.request)})
        return self._key

    def fetch(self) -> Specialization | None:
        record = None if self.request.program.gaps else self._find()
        if record is None:
            return None
        if _has_code(record):
            _stats.count("disk_hits")
            spent = time.perf_counter() - self._start
            _stats.count("seconds_saved", max(0.0, record.timings["total"] - spent))
            _trace("hit", self.function, record, self._start)
            if _settings.verify():
                return self._verify(record)
        return Specialization(self, record)

    def compile(self) -> Specialization:
        """Unless another process or thread does so first. Then its entry may not suit the call."""
        from warmjit._cache import locks

        gaps = self.request.program.gaps
        if _settings.forbid_compile():
            raise self._forbidden(gaps[0] if gaps else None)
        if gaps:
            return self._keep(*self._compile(self.request))
        with locks.turn(self._store.folder, self.key.lookup) as is_in_time:
            if not is_in_time:
                what = f"another process has been compiling `{self.function.name}` for too long."
                fix = "none is needed: it is compiled here too. Look for a process that is stopped."
                warn_once("patience", message(self.function.where, what, fix))
            return self.fetch() or self._keep(*self._compile(self.request))

    def load(self, record: Record) -> Any:
        start = time.perf_counter()
        program = self.request.program
        try:
            runner = self.target.load(record, program)
        except Refusal as refusal:
            what = f"`{record.name}` cannot be loaded: {refusal.what}"
            raise ConfigError(message(self.function.where, what, refusal.fix)) from None
        except Unloadable as reason:
            program.gaps.append(str(reason))
            program.is_obscure = True
            return self.compile().load()
        _trace("load", self.function, record, start)
        return runner

    def _compile(self, request: Request, afresh: bool = False) -> tuple[Record, Compiled]:
        from warmjit._stack import deep_stack

        start = time.perf_counter()
        key, target = self.key, self.target
        try:
            with deep_stack:
                compiled = target.compile(request, afresh)
        except RecursionError:
            what = f"`{self.function.name}` nests too deeply to compile."
            fix = "split its longest expression or chain of `elif`."
            raise CompileError(message(self.function.where, what, fix)) from None
        toolchain = target.toolchain()
        record = Record(
            key=entry_key(key.lookup, toolchain, compiled.conditions),
            lookup=key.lookup,
            parts=key.parts,
            toolchain=toolchain,
            conditions=compiled.conditions,
            name=self.function.name,
            target=target.name,
            signature=request.signature,
            constants={text: constant_values.show(v) for text, v in self.call.constants.items()},
            source=compiled.source,
            return_type=compiled.return_type,
            timings={**compiled.timings, "total": time.perf_counter() - start},
            report=compiled.report,
            manifest=compiled.manifest,
            artifacts=compiled.artifacts,
        )
        _stats.count("compiles", _has_code(record))
        return record, compiled

    def _keep(self, record: Record, compiled: Compiled) -> Specialization:
        gap = compiled.gap or next(iter(self.request.program.gaps), None)
        if not gap:
            data = records.encode(record)
            self._save(record.key, data)
            record = records.decode(data)  # A cold call runs on what a warm one would read.
        if _has_code(record):
            if gap:
                self._note_uncached(gap)
            _trace("uncached" if gap else "compile", self.function, record, self._start)
        return Specialization(self, record, compiled.runner)

    def _verify(self, stored: Record) -> Specialization:
        """Compile again. Where that differs from the hit, say so and take the new code."""
        request = self.request
        if not request.suits(stored.manifest.get("fast_if", ())):
            return Specialization(self, stored)  # The call will not run it.
        fresh, compiled = self._compile(request, afresh=True)
        if "missing" in {fresh.conditions[k] for k in fresh.conditions.keys() - stored.conditions}:
            return Specialization(self, stored)  # It was made from source that this process lacks.
        differences = []
        if fresh.return_type != stored.return_type:
            differences.append(f"return type ({stored.return_type}, now {fresh.return_type})")
        # An entry may list more than it needs, if it shared work with other signatures.
        changed = [
            label
            for label, text in fresh.conditions.items()
            if not set(text.split()) <= set(stored.conditions.get(label, "").split())
        ]
        if changed or compiled.gap:
            differences.append(f"dependencies ({compiled.gap or ', '.join(sorted(changed))})")
        if not compiled.gap and fresh.manifest["ir"] != stored.manifest["ir"]:
            differences.append("IR")
        if not differences:
            return Specialization(self, stored)
        path = self._store.path(stored.lookup, stored.key)
        what = (
            f"WARMJIT_VERIFY: the entry for {request.call_text()} differs from a new compile in "
            f"its {' and '.join(differences)}. The new code is used.\n    {path}"
        )
        fix = "look for compile-time code that depends on more than the key covers."
        warn_once(("verify", path), message(self.function.where, what, fix))
        return self._keep(fresh, compiled)

    def _find(self) -> Record | None:
        lookup = self.key.lookup
        expected = self._store.path(lookup, entry_key(lookup, self.target.toolchain(), {}))
        if record := self._read(expected):
            return record
        others = (path for path in self._store.candidates(lookup) if path != expected)
        return next(filter(None, map(self._read, others)), None)

    def _read(self, path: str) -> Record | None:
        """The record at `path`, if it is whole and holds for this process."""
        data = self._store.read(path)
        if data is None:
            return None
        try:
            record = records.decode(data)
            if (
                self._store.path(self.key.lookup, record.key) != path
                or record.lookup != self.key.lookup
            ):
                raise records.Unreadable("it belongs to another key")
        except records.Unreadable as reason:
            what = f"this cache entry is ignored, because {reason}."
            warn_once("damage", message(path, what, "none is needed: it is compiled again."))
            return None
        return record if self.target.accepts(record, self.request) else None

    def _save(self, key: str, data: bytes) -> None:
        try:
            self._store.write(self._store.path(self.key.lookup, key), data)
        except OSError as error:
            _stats.count("store_errors")
            what = f"the cache cannot be written ({error.strerror}), so later runs compile again."
            fix = "set WARMJIT_CACHE_DIR to a folder that you can write to."
            warn_once(("store", self._store.folder), message(self._store.folder, what, fix))

    def _note_uncached(self, gap: str) -> None:
        _stats.count("uncached")
        function = self.function
        what = f"`{function.name}` is compiled in every process, because {gap}."
        fix = "pass such values as arguments, or keep that part in a small function of its own."
        warn_once(("uncached", function.py_func.__code__), message(function.where, what, fix))

    def _forbidden(self, gap: str | None) -> CompileForbidden:
        cause = f"cannot be cached, because {gap}" if gap else f"is not in {self._store.folder}"
        what = f"{self.request.call_text()} {cause}, and WARMJIT_FORBID_COMPILE is set."
        fix = "run once without that variable, with the same WARMJIT_CACHE_DIR."
        return CompileForbidden(message(self.function.where, what, fix))


def _has_code(record: Record) -> bool:
    """Otherwise it only names the arguments whose values belong in the lookup."""
    return "literal" not in record.manifest


def _trace(event: str, function: Function, record: Record, start: float) -> None:
    if _stats.tracing():
        code = function.py_func.__code__
        _stats.trace(
            event=event,
            key=record.key,
            seconds=time.perf_counter() - start,
            function=function.py_func.__qualname__,
            file=os.path.abspath(code.co_filename),
            target=record.target,
            signature=record.signature,
            constants=record.constants,
            return_type=record.return_type,
        )
