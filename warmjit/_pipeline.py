"""Joins the stages: key, cache, compiler, store and loader."""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from warmjit import _settings, _stats
from warmjit._cache import record as records
from warmjit._cache.entry import entry_of
from warmjit._cache.key import entry_key, make_key
from warmjit._cache.record import Record
from warmjit._cache.store import Store
from warmjit._errors import CompileError, CompileForbidden, ConfigError, Refusal, message, warn_once
from warmjit._program import constants as constant_values
from warmjit._program.function import Function
from warmjit._program.request import Occasion, Request
from warmjit._program.snapshot import Program
from warmjit._stack import deep_stack
from warmjit._targets import Target, host


class Specialization:
    """An entry in this process. Its code is loaded when it first runs."""

    def __init__(
        self, lookup: Lookup, record: Record, runner: Callable[..., Any] | None = None
    ) -> None:
        self.entry = entry_of(record, lookup.constants)
        self.manifest = record.manifest
        #: The positions, among the function's parameters, of the arguments that `run` takes.
        self.positions = lookup.positions
        self.run: Callable[..., Any] = runner or self._load_and_run
        self._unloaded = None if runner else (lookup.target, record, lookup.request.program)
        self._lock = _thread.allocate_lock()

    def _load_and_run(self, *args: Any) -> Any:
        with self._lock:
            if self._unloaded:
                target, record, program = self._unloaded
                start = time.perf_counter()
                try:
                    self.run = target.load(record, program)
                except Refusal as refusal:
                    what = f"`{record.name}` cannot be loaded: {refusal.what}"
                    where = program.root.function.where
                    raise ConfigError(message(where, what, refusal.fix)) from None
                self._unloaded = None
                _trace("load", program.root.function, record, start)
        return self.run(*args)


class Lookup:
    """One search for an entry. Reads the function's globals when it is made."""

    def __init__(
        self,
        function: Function,
        target: Target,
        constants: Mapping[str, Any],
        arguments: Mapping[str, Any],
        released: tuple[str, ...],
        occasion: Occasion,
        general: bool,
    ) -> None:
        self._start = time.perf_counter()
        self.function = function
        self.target = target
        self.constants = constants
        self.positions = tuple(map(function.parameters.index, arguments))
        program = Program(function)
        parts = {"name": function.name, "python": host.python(), "warmjit": host.own_compiler()}
        frozen, signature = {}, []
        for text, value in constants.items():
            frozen[text], parts[f"constant {text}"] = program.add(f"constant {text}", value)
        for name, value in arguments.items():
            identity, type_name = target.describe(value)
            parts[f"argument {name}"] = program.add(f"the type of argument {name}", identity)[1]
            signature.append(type_name)
        if released:
            parts["released"] = repr(released)
        self.request = Request(
            program, frozen, arguments, tuple(signature), released, *occasion, general
        )
        self.key = make_key({**parts, **program.parts(), **target.identity(self.request)})
        self._store = Store(_settings.cache_dir())

    def fetch(self) -> Specialization | None:
        record = None if self.request.program.gaps else self._find()
        if record is None:
            return None
        _stats.count("disk_hits")
        spent = time.perf_counter() - self._start
        _stats.count("seconds_saved", max(0.0, record.timings["total"] - spent))
        _trace("hit", self.function, record, self._start)
        return Specialization(self, record)

    def compile(self) -> Specialization:
        if _settings.forbid_compile():
            raise self._forbidden()
        start = time.perf_counter()
        target, request = self.target, self.request
        try:
            with deep_stack:
                conditions = target.conditions(request)
                compiled = target.compile(request)
        except RecursionError:
            what = f"`{self.function.name}` nests too deeply to compile."
            fix = "split its longest expression or chain of `elif`."
            raise CompileError(message(self.function.where, what, fix)) from None
        toolchain = target.toolchain()
        record = Record(
            key=entry_key(self.key.lookup, toolchain, conditions),
            lookup=self.key.lookup,
            parts=self.key.parts,
            toolchain=toolchain,
            conditions=conditions,
            name=self.function.name,
            target=target.name,
            signature=request.signature,
            constants={text: constant_values.show(v) for text, v in self.constants.items()},
            source=compiled.source,
            return_type=compiled.return_type,
            timings={**compiled.timings, "total": time.perf_counter() - start},
            report=compiled.report,
            manifest=compiled.manifest,
            artifacts=compiled.artifacts,
        )
        _stats.count("compiles")
        gap = compiled.gap or next(iter(request.program.gaps), None)
        if gap:
            self._note_uncached(gap)
        else:
            data = records.encode(record)
            self._save(record.key, data)
            record = records.decode(data)  # A cold call runs on what a warm one would read.
        _trace("uncached" if gap else "compile", self.function, record, self._start)
        return Specialization(self, record, compiled.runner)

    def _find(self) -> Record | None:
        lookup = self.key.lookup
        expected = self._store.path(lookup, entry_key(lookup, self.target.toolchain(), {}))
        if record := self._read(expected):
            return record
        for path in self._store.candidates(lookup):
            record = None if path == expected else self._read(path)
            if record and self.target.accepts(record, self.request):
                return record
        return None

    def _read(self, path: str) -> Record | None:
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
        return record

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
        fix = "pass that value as an argument, or if it is a Python function, put @jit on it."
        warn_once(("uncached", function.py_func.__code__), message(function.where, what, fix))

    def _forbidden(self) -> CompileForbidden:
        request = self.request
        gaps = request.program.gaps
        cause = (
            f"cannot be cached, because {gaps[0]}" if gaps else f"is not in {self._store.folder}"
        )
        what = f"{request.call_text()} {cause}, and WARMJIT_FORBID_COMPILE is set."
        fix = "run once without that variable, with the same WARMJIT_CACHE_DIR."
        return CompileForbidden(message(self.function.where, what, fix))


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
