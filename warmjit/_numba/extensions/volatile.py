"""Watches which extension code runs during a compile, where its fingerprint is not enough.

That is so for *suspect* code: code in an installed package, and code that could read an opaque
object or hidden state. A tracer halves the speed of numba's own Python, so it is on only where
numba can call such code:

- For a function's own overload, intrinsic or lowering rule, during that call.
- For a shared registration, while it is asked whether it answers a query. A rewrite is watched
  while numba tries the rewrites, and a rule for boxing while numba boxes.
- Once a shared registration answers, or a foreign type is in play, everywhere. The exception
  is a compile of numba's own function for its own types, as long as no extension answers for those.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from numba.core.datamodel import default_manager

from warmjit._numba.extensions import (
    callbacks,
    hidden_state,
    origins,
    purity,
    reads,
    registry,
    tracing,
)
from warmjit._numba.extensions.conditions import Extensions, exposed_objects
from warmjit._numba.extensions.hasher import ExtensionHasher, Fingerprint
from warmjit._numba.extensions.history import History
from warmjit._numba.extensions.registry import Registration, TypingQuery
from warmjit._numba.thread_state import temporarily
from warmjit._program import library
from warmjit._program.program import Program
from warmjit._program.values import Uncacheable

# What a block of the compile runs: extension code, anything, or numba's code for its own types.
_EXTENSION, _ANYTHING, _NUMBAS_OWN = range(3)
#: A registration that reaches more objects is taken for suspect, which is cheaper than judging it.
_MAX_JUDGED = 300
_UNWATCHABLE = "its extensions cannot be watched under both a tracer and a profiler"


class Watch:
    """Watches one compile. It reads each extension's state before that extension first runs."""

    def __init__(
        self, program: Program, extensions: Extensions, history: History, reasons: list[str]
    ) -> None:
        self._program, self._extensions, self._history = program, extensions, history
        self._hasher, self._reasons = extensions.hasher, reasons
        self._tracer = tracing.Tracer(self._on_call, history.add_unpickled)
        #: The blocks that are under way, from the outermost.
        self._blocks = [_ANYTHING]
        #: The suspect shared registrations, for each function or topic of a query.
        self._suspects: dict[Any, list[Registration]] = {}
        self._is_suspect = functools.partial(_remembered, {}, self._judge)
        self._is_foreign = functools.partial(_remembered, {}, origins.is_foreign)
        self._numbas_models = None
        self._is_rewriting = False
        #: Those of numba's tables that have a suspect row.
        self._tables = {each.table for each in self._suspects_of(registry.EVERYTHING)}
        #: Whether suspect code has a part in the compile.
        self.is_on = False

    @contextlib.contextmanager
    def during(self) -> Iterator[None]:
        """Watch the block, in which the compile runs."""
        history, objects = self._history, self._program.objects
        try:
            if not {registry.REWRITES, registry.BOXING}.issuperset(self._tables):
                history.has_foreign_classes = history.is_pervasive = True
            if history.links or history.has_foreign_classes or self._has_suspects(objects):
                self.is_on = True
                self._note_classes([*objects, *self._hasher.globals])
            self._adjust()
            yield
        finally:
            self._tracer.stop()
            if self._numbas_models is not None:
                default_manager._cache = self._numbas_models

    def on_query(self, about: Any, query: TypingQuery) -> None:
        """Ask the suspect registrations about a query, and watch more if one of them answers."""
        if about not in self._suspects:
            self._suspects[about] = self._suspects_of(registry.subject_about(about))
        if not self._suspects[about] or self._history.is_pervasive:
            return
        with self._block(_EXTENSION):
            if self._extensions.is_answered(self._suspects[about], query):
                self._history.is_pervasive |= self._extensions.are_portable(query.types)
                self.is_on = self._history.has_foreign_classes = True

    def on_translation(self, function: FunctionType) -> None:
        """Record that numba compiles a function, and so reads its globals."""
        if (self.is_on or len(self._blocks) > 1) and purity.is_foreign_code(function.__globals__):
            for code in reads.with_nested(function.__code__):
                self._note_classes(self._history.add_run(code, function.__globals__, self._hasher))
            self._adjust()

    def is_needed_for(self, *callees: Any) -> bool:
        """Whether a call of these templates, or of this lowering rule, must be watched."""
        return self.is_on and any(map(self._is_foreign, callees))

    def in_extension(self) -> contextlib.AbstractContextManager[None]:
        """Watch a block in which numba calls an extension."""
        return self._block(_EXTENSION)

    def note_types(self, kinds: tuple[Any, ...]) -> None:
        """Watch everywhere from now on, if an extension has brought one of its types into play."""
        if not self._history.has_foreign_classes and callbacks.holds_foreign_type(kinds):
            self._history.has_foreign_classes = True

    def compiling(self, function: Any, args: Any) -> contextlib.AbstractContextManager[None]:
        """Watch one of numba's passes over a function, which has these types of arguments."""
        if not self.is_on:
            return _UNWATCHED
        self.note_types(tuple(args or ()))
        is_numbas = type(function) is FunctionType and library.is_toolchain(function)
        is_own = is_numbas and args is not None and self._extensions.are_portable(args)
        return self._block(_NUMBAS_OWN if is_own else _ANYTHING)

    @contextlib.contextmanager
    def rewriting(self) -> Iterator[None]:
        """Watch a block in which numba tries the rewrites."""
        outer, self._is_rewriting = self._is_rewriting, True
        try:
            with self._block(_EXTENSION) if registry.REWRITES in self._tables else _UNWATCHED:
                yield
        finally:
            self._is_rewriting = outer

    def boxing(self) -> contextlib.AbstractContextManager[None]:
        """Watch a block in which numba converts between Python's values and native ones."""
        return self._block(_EXTENSION) if registry.BOXING in self._tables else _UNWATCHED

    @contextlib.contextmanager
    def _block(self, kind: int) -> Iterator[None]:
        self._blocks.append(kind)
        try:
            self._adjust()
            yield
        finally:
            self._blocks.pop()
            self._adjust()

    def _adjust(self) -> None:
        """Turn the tracer on or off, as the innermost block needs it."""
        history, block = self._history, self._blocks[-1]
        if self.is_on and self._numbas_models is None:
            self._numbas_models, default_manager._cache = default_manager._cache, history.models
        is_needed = block == _EXTENSION or (block == _ANYTHING and history.has_foreign_classes)
        if not is_needed and not history.is_pervasive:
            self._tracer.pause()
        elif not self._tracer.start():
            self._reasons.append(_UNWATCHABLE)

    def _on_call(self, frame: FrameType) -> bool:
        self._note_classes(self._history.add_run(frame.f_code, frame.f_globals, self._hasher))
        if self._is_rewriting and frame.f_code.co_name == "apply":
            self.is_on = self._history.has_foreign_classes = True  # It can bring in anything.
        return self._history.add_hidden_state(frame, self._tracer)

    def _note_classes(self, objects: list[Any]) -> None:
        if self.is_on and not self._history.has_foreign_classes:
            self._history.has_foreign_classes = any(map(callbacks.is_called_anywhere, objects))

    def _suspects_of(self, subject: str | None) -> list[Registration]:
        """Read the shared registrations for a subject, and return those that are suspect."""
        return [each for each in self._extensions.read(subject) if self._leads_to_suspects(each)]

    def _leads_to_suspects(self, registration: Registration) -> bool:
        try:
            return self._has_suspects(self._hasher.visit(registration.parts, set(), _MAX_JUDGED))
        except Uncacheable:
            return True

    def _has_suspects(self, objects: list[Any]) -> bool:
        """Whether there is suspect code among these objects, or those that they look into."""
        if any(map(self._is_suspect, objects)):
            return True
        exposed = exposed_objects(self._program, Fingerprint("", objects).names())
        try:
            return any(map(self._is_suspect, self._hasher.read(exposed).objects))
        except Uncacheable:
            return True

    def _judge(self, item: Any) -> bool:
        return _makes_suspect(item, self._hasher)


_UNWATCHED = contextlib.nullcontext()


def _remembered(answers: dict[int, tuple[Any, bool]], test: Any, value: Any) -> bool:
    """Return `test(value)`, which is worked out once for each object."""
    if id(value) not in answers:
        answers[id(value)] = value, test(value)
    return answers[id(value)][1]


def _makes_suspect(item: Any, hasher: ExtensionHasher) -> bool:
    """Whether an object makes it matter which code runs."""
    if id(item) not in hasher.nodes:
        return False
    if id(item) in hasher.faults or hasher.nodes[id(item)].optional:
        return True
    is_foreign = type(item) is FunctionType and purity.is_foreign_code(item.__globals__)
    return is_foreign and hidden_state.may_be_used_by(item)


class _Thread(threading.local):
    """The arguments of the innermost `watching` block on each thread."""

    watched: tuple[Program, list[str]] | None = None


_thread = _Thread()


def watching(program: Program, reasons: list[str]) -> contextlib.AbstractContextManager[None]:
    """Have a compile of this program in the block add to `reasons` if it cannot be watched."""
    return temporarily(_thread, "watched", (program, reasons))


def new_watch(extensions: Extensions, history: History) -> Watch:
    """Return a watch for the compile in this thread's innermost `watching` block."""
    assert _thread.watched
    program, reasons = _thread.watched
    return Watch(program, extensions, history, reasons)
