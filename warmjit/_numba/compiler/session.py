"""The compilation session, which gives warmjit's compiles their own caches inside numba.

numba keeps every overload, intrinsic and helper as it was first compiled, under the globals,
settings and extensions of that time. Code built from those would not be what its key describes. So
while a session is entered, numba's caches are swapped for the session's, and a session is dropped
as soon as anything that it was built from changes. Other numba code in the process is unaffected.

A `@jit` function must give the same results whoever calls it. So it is always compiled inside a
session, and by *warmjit's rules*: integers wrap around (see `lowering`), and a numba function takes
no options from its caller. Those rules also cover all that the function calls, so a session keeps
what it compiles by them apart from what it compiles by numba's rules for adopted functions.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

from numba.core import bytecode, config, targetconfig

from warmjit._base.protection import checkpoint
from warmjit._numba import compiler_lock
from warmjit._numba.compiler import nesting
from warmjit._numba.compiler.clones import STRICT, Clone, InheritedOptions, Overload, SharedResults
from warmjit._numba.compiler.queries import QueryLog
from warmjit._numba.compiler.tally import Tally
from warmjit._numba.extensions import registry
from warmjit._numba.extensions.conditions import Extensions
from warmjit._numba.extensions.hasher import HashedObject
from warmjit._numba.extensions.history import History
from warmjit._numba.extensions.registry import Registration, TypingQuery
from warmjit._numba.extensions.volatile import Watch, new_watch

if TYPE_CHECKING:
    from warmjit._numba.compiler.records.cache import RecordCache

#: The settings of a session have this key if it compiles adopted functions.
ADOPTED = "adopted"
#: They have this key if it compiles the `@jit` functions that numba's own compiles call.
_EXTERNAL = "external"
#: They have this key if numba may see the values of addresses, so that its code cannot be stored.
PLAIN_ADDRESSES = "plain addresses"
#: They have this key if its code need not show up in numba's own tools as it is compiled.
DEFERRED = "deferred"
#: The attribute of a dispatcher that holds its clones, if the session does not.
_CLONES = "_warmjit_clones"


class UnitHolder:
    """Keeps alive the units that were built for one function. It is stored on that function."""

    def __init__(self) -> None:
        #: The identity of the function's latest snapshot. Units of earlier ones are dropped.
        self.identity: Hashable = None
        self.units: list[Any] = []


class NeedsEveryCompile(BaseException):
    """numba reads which signatures it has compiled, and a record adds none for its callees.

    It is no Exception, because numba would catch that.
    """


class CompilationSession:
    """The caches, clones and query logs that a series of compiles shares.

    Use it only with numba's compiler lock held.
    """

    def __init__(self, settings: Mapping[str, str], is_reused: bool = False) -> None:
        self.settings = settings
        #: Whether later compiles use the session too.
        self.is_reused = is_reused
        #: Whether it may hold code that no key describes. No later compile then reuses it.
        self.is_tainted = False
        #: What a compile has read beyond its program. Any of these also ends the session's reuse.
        self.uncacheable_reasons: list[str] = []
        #: The options of the function that is being compiled, for callees that leave them unset.
        self.caller_options = STRICT
        #: Whether that function is compiled by warmjit's rules, and not by numba's.
        self.has_our_rules = not self.is_for_adopted
        #: The clones for which numba remembers an error.
        self.failed: list[Clone] = []
        #: Each call of a ufunc that accepts new loops, with its types, in the order of typing.
        self.ufunc_calls: dict[tuple[Any, tuple[Any, ...]], None] = {}
        #: The dispatchers that extension code has called, each of which is checked only once.
        self.called_from_python: weakref.WeakSet[Any] = weakref.WeakSet()

        #: What links and stores records for the compile that is under way, if it may use any.
        self.records: RecordCache | None = None
        #: What the pickles in the code of records stand for, by their names. The code holds them.
        self.bindings: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
        #: Which functions the compile that is under way has compiled, and which it has reused.
        self.tally: Tally | None = None
        #: The overloads whose implementations are being chosen, with the innermost last.
        self.overloads: list[Overload] = []

        # These four are for `units`. A unit refers to the user's function, which the session must
        # not keep alive.
        self.units: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self.shared_results: weakref.WeakValueDictionary[Hashable, SharedResults]
        self.shared_results = weakref.WeakValueDictionary()
        self.holders: weakref.WeakSet[UnitHolder] = weakref.WeakSet()
        #: The units of the functions that extension code calls. Nothing else refers to them.
        self.external_units: set[Any] = set()

        # The state of the extensions that the compiles so far have relied on.
        self._objects: dict[int, HashedObject] = {}
        self._registrations: dict[tuple[int, ...], Registration] = {}
        #: The subjects of their queries.
        self.queried: set[str | None] = {registry.EVERYTHING}
        #: The extension code that they have run, and the watch of the compile that is under way.
        self.history = History()
        self.watch: Watch | None = None

        self._clones: dict[Hashable, tuple[Any, Clone]] = {}
        self._caches: dict[tuple[Hashable, str, bool], dict[Any, Any]] = {}
        #: numba's own value of each attribute that is swapped.
        self._swapped: dict[tuple[Any, str], Any] = {}
        self._logs: dict[Hashable, QueryLog] = {}
        self._function_logs: weakref.WeakKeyDictionary[Any, QueryLog] = weakref.WeakKeyDictionary()
        self._current_log = QueryLog()

    @property
    def is_for_adopted(self) -> bool:
        """Whether it compiles adopted functions, which keep numba's rules."""
        return ADOPTED in self.settings

    @property
    def is_external(self) -> bool:
        """Whether it serves the compiles that numba starts. No entry holds its code."""
        return _EXTERNAL in self.settings

    @property
    def hides_addresses(self) -> bool:
        """Whether its code reads each integer that is an address from a cell."""
        return not self.is_external and PLAIN_ADDRESSES not in self.settings

    @property
    def defers_machine_code(self) -> bool:
        """Whether its functions get machine code only when that is needed. See `libraries`."""
        return DEFERRED in self.settings

    @property
    def current_log(self) -> QueryLog:
        """The log to which queries go now."""
        return self._current_log

    @property
    def cpu_level(self) -> str | None:
        """The portable level of CPU that it compiles for, or None for the host's own CPU."""
        return self.settings.get("level")

    @property
    def is_current(self) -> bool:
        """Whether it is the innermost session that this thread has entered."""
        return _thread.session is self

    def revalidate(
        self, nodes: Iterable[HashedObject], registrations: Iterable[Registration]
    ) -> bool:
        """Remember the present state of the extensions. Return whether its code is still right."""
        is_valid = self.agrees_with(nodes) and not self.is_tainted and not self.uncacheable_reasons
        for each in registrations:
            is_valid &= each.identity in self._registrations or each.subject not in self.queried
            self._registrations[each.identity] = each
        return is_valid

    def agrees_with(self, nodes: Iterable[HashedObject]) -> bool:
        """Remember the state of these objects. Return whether earlier compiles saw the same."""
        known = [(self._objects.setdefault(id(node.value), node), node) for node in nodes]
        return all(old is new or old.state() == new.state() for old, new in known)

    def discard(self) -> None:
        """Have the user's functions release all that the session has compiled."""
        for holder in self.holders:
            holder.identity, holder.units = None, []

    @contextlib.contextmanager
    def entered(self) -> Iterator[QueryLog]:
        """Make this the thread's current session. Yield the log of the queries in the block."""
        outer = _thread.session, self._swapped, self._current_log
        _thread.session, self._swapped, self._current_log = self, {}, QueryLog()
        _entered.append((self, self._swapped))
        try:
            self.swap(config, "DISABLE_JIT", 0)  # As in numba, ufuncs compile in spite of it.
            # Code from many processes is linked together, or is loaded from numba's own cache into
            # one namespace. The symbols of two functions may differ only by this serial number.
            start = int.from_bytes(os.urandom(7))
            self.swap(bytecode.FunctionIdentity, "_unique_ids", itertools.count(start))
            with nesting.isolated(), self._without_caller():
                yield self._current_log
        except BaseException as error:
            self.is_tainted |= not isinstance(error, Exception)  # An interrupt can come anywhere.
            raise
        finally:
            _leave()
            while self.failed:  # The errors' tracebacks would keep the call's arguments alive.
                self.failed.pop()._compiler._failed_cache.clear()
            if self.is_reused:
                self.queried.update(self._current_log.subjects())
            _thread.session, self._swapped, self._current_log = outer

    @contextlib.contextmanager
    def _without_caller(self) -> Iterator[None]:
        """Keep an entry that extension code asks for from inheriting from the outer compile."""
        flags = [] if self.is_external else targetconfig._FlagsStack()._stack
        outer = self.caller_options, self.has_our_rules, flags.copy()
        if not self.is_external:
            self.caller_options, self.has_our_rules, flags[:] = STRICT, not self.is_for_adopted, []
        try:
            yield
        finally:
            self.caller_options, self.has_our_rules, flags[:] = outer

    def swap(self, owner: Any, name: str, value: Any = None) -> None:
        """Set an attribute to `value`, or else to one of the session's caches, until it is left."""
        if (owner, name) not in self._swapped:
            self._swapped[owner, name] = getattr(owner, name)
            setattr(owner, name, self.cache(owner, name) if value is None else value)

    def cache(self, owner: Hashable, name: str) -> dict[Any, Any]:
        """Return the dictionary that takes the place of one of numba's caches in this session."""
        return self._caches.setdefault((owner, name, self.has_our_rules), {})

    @contextlib.contextmanager
    def as_caller(self, options: Mapping[str, Any], has_our_rules: bool) -> Iterator[None]:
        """Compile a function in the block. Its callees inherit from its options and its rules."""
        outer = self.caller_options, self.has_our_rules, self._swapped
        needs_other_caches = has_our_rules != self.has_our_rules
        self.caller_options, self.has_our_rules = InheritedOptions.of(options), has_our_rules
        if needs_other_caches:
            self._swapped = {}
            _entered.append((self, self._swapped))
        try:
            yield
        finally:
            if needs_other_caches:
                _leave()
            self.caller_options, self.has_our_rules, self._swapped = outer

    def log_of(self, key: Hashable) -> QueryLog:
        """Return the query log of the thing that `key` identifies. A log is its own key."""
        if isinstance(key, QueryLog):
            return key
        logs = self._function_logs if type(key) is FunctionType else self._logs
        return logs.get(key) or logs.setdefault(key, QueryLog())

    def depend_on(self, key: Hashable) -> QueryLog:
        """Add the log of `key` to the dependencies of the current log, and return it."""
        log = self.log_of(key)
        self._current_log.dependencies.add(log)
        return log

    def run_logged(self, key: Hashable, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call `work` with its queries going to the log of `key`, and depend on that log."""
        checkpoint()
        outer, self._current_log = self._current_log, self.depend_on(key)
        try:
            return work(*args, **kwargs)
        finally:
            self._current_log = outer

    def record_query(self, about: Any, query: TypingQuery) -> None:
        """Add a query to the current log. It is about a function or a Topic."""
        queries = self._current_log.queries
        count = len(queries)
        try:
            queries.add((about, query))
        except TypeError:
            pass  # An unhashable value is no numba type, so no extension could answer the query.
        if self.watch and len(queries) > count:
            self.watch.on_query(about, query)

    @contextlib.contextmanager
    def compiling(self, extensions: Extensions, records: RecordCache | None) -> Iterator[Tally]:
        """Compile a request in the block. Watch what the extensions do, for `history`."""
        outer = self.watch, self.records, self.tally
        self.watch, self.records, self.tally = new_watch(extensions, self.history), records, Tally()
        try:
            with self.watch.during():
                yield self.tally
        finally:
            self.watch, self.records, self.tally = outer

    def clone_of(self, dispatcher: Any) -> Clone:
        """Return the clone that the function being compiled calls in place of a dispatcher.

        A dispatcher's own code may be out of date, or may not follow the caller's rules.
        """
        is_own = isinstance(dispatcher, Clone) and dispatcher._session is self
        if is_own and (dispatcher._has_our_rules or not self.has_our_rules):
            return cast(Clone, dispatcher)
        is_overload = dispatcher.targetoptions.get("no_cpython_wrapper")
        # The session must not keep a closure alive that was passed as an argument.
        may_be_argument = is_own or (self.is_external and not is_overload)
        clones = vars(dispatcher).setdefault(_CLONES, {}) if may_be_argument else self._clones
        key = id(self), id(dispatcher), self.has_our_rules
        if key not in clones:
            clone = Clone.of_dispatcher(dispatcher, self)
            clones[key] = dispatcher, clone  # First, since it may call itself.
            try:
                clone.declare_signatures_of(dispatcher)
            except BaseException:
                del clones[key]
                raise
        return clones[key][1]

    def clone_libraries(self) -> list[Any]:
        """Return the code libraries of the clones that the session holds for `clone_of`."""
        return [result.library for _, clone in self._clones.values() for result in clone.results()]


class _CurrentSession(threading.local):
    """The innermost session that each thread has entered."""

    session: CompilationSession | None = None


_thread = _CurrentSession()
_external = CompilationSession({_EXTERNAL: "yes"})
#: Each session that is entered, with the attributes that it has swapped. numba's lock guards it.
_entered: list[tuple[CompilationSession, dict[tuple[Any, str], Any]]] = []


def current_session() -> CompilationSession | None:
    """Return the innermost session that this thread has entered, if any."""
    return _thread.session


@contextlib.contextmanager
def any_session() -> Iterator[CompilationSession]:
    """Yield the current session. If there is none, enter the one that serves numba's compiles."""
    if current := current_session():
        yield current
    else:
        with compiler_lock(), _external.entered():
            yield _external


def _leave() -> CompilationSession:
    """Restore the attributes that the innermost session has swapped, and return that session."""
    session, swapped = _entered.pop()
    for (owner, name), value in swapped.items():
        setattr(owner, name, value)
    return session


def _leave_after_fork() -> None:
    """In a forked child, leave the sessions of a thread that exists only in the parent."""
    while _entered and _thread.session is None:
        _leave().is_tainted = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_after_fork)
