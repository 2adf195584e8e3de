"""Joins the stages of a hit: key, cache and loader. `_misses` has the others."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base import host, stats
from warmjit._base.errors import JITCLASS, MAIN, function_name, module_of
from warmjit._base.settings import Settings, current
from warmjit._base.single_flight import SingleFlight
from warmjit._cache import journal
from warmjit._cache.entry_file import Record
from warmjit._cache.key import Key, entry_key
from warmjit._cache.store import Found, name_of, store_at
from warmjit._program.arguments import Literal
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import Request

if TYPE_CHECKING:
    from warmjit._cache.entry import Entry
    from warmjit._engine.misses import Miss
    from warmjit._engine.target import Family

#: What an `assert` calls once pytest has rewritten it.
_PYTEST = "@pytest_ar"
#: The types of constants that a journal can hold as they are.
_IN_JSON = frozenset([bool, int, str, type(None)])


class Call(NamedTuple):
    """One set of types and constants. It holds none of the user's data."""

    constants: Mapping[str, Any]
    arguments: Mapping[str, Any]
    released: tuple[str, ...] = ()
    returns: tuple[Any, ...] = ()
    arch: str | None = None
    #: The use in a journal that it repeats, if it does.
    origin: Mapping[str, Any] | None = None


class Specialization:
    """An entry in this process. Its code is loaded when it first runs."""

    def __init__(
        self, lookup: Lookup, record: Record, runner: Any = None, gap: str | None = None
    ) -> None:
        self.lookup = lookup
        self.record = record
        #: Why it works only in this process, if so.
        self.gap = gap
        #: Of a hit: the counter that it added to, and the seconds that it saved.
        self.counted: tuple[str, float] | None = None
        #: If it has no code: the parameters whose values belong in the lookup.
        self.needs_literals: Sequence[str] = record.manifest.get("literal", ())
        #: The positions, among the function's parameters, of the arguments that `run` takes.
        self.positions = tuple(map(lookup.function.parameters.index, lookup.call.arguments))
        #: The compiler's own record of the code, once someone has asked to see it.
        self.inspected: Any = None
        self._runner = runner
        self._entries: dict[str, Entry] = {}
        self._loading = SingleFlight()

    @property
    def manifest(self) -> Mapping[str, Any]:
        return self.record.manifest

    @property
    def is_hit(self) -> bool:
        return self.counted is not None

    @property
    def takes_literals(self) -> bool:
        """Whether the values of some arguments, and not only their types, have led to it."""
        return any(type(each) is Literal for each in self.lookup.call.arguments.values())

    @property
    def entry(self) -> Entry:
        from warmjit._cache.entry import entry_of

        record = self.record
        return self._entries.get(record.key) or self._entries.setdefault(
            record.key, entry_of(record, self.lookup.call.constants)
        )

    def load(self) -> Any:
        """Return what runs the code. An entry that cannot be loaded is compiled again."""
        return self._runner or self._loading.run(self._load)

    def _load(self) -> Any:
        while not self._runner:
            try:
                self._runner = self.lookup.load(self.record)
            except Exception as error:  # Unpickling runs the user's code, and imports.
                from warmjit._engine import misses

                other = misses.replace_unloadable(self, error)
                self.record, self.gap, self.counted = other.record, other.gap, other.counted
                self._runner = other._runner
        return self._runner


class Lookup:
    """One search for an entry. Reads the function's globals when it is made."""

    def __init__(
        self,
        function: Function,
        family: Family,
        call: Call,
        broken: frozenset[str] = frozenset(),
        general: bool = False,
        settings: Settings | None = None,
    ) -> None:
        start = time.perf_counter()
        self._follow(settings or current())
        self.function = function
        self.target = target = family.on(call.arch)
        self.call = call
        program = Program(function)
        parts: dict[str, str] = {}
        frozen, signature = {}, []
        #: The arguments' types that their names tell in full.
        self._plain_types: dict[str, str] = {}
        for text, value in call.constants.items():
            frozen[text], parts[f"constant {text}"] = program.add(f"constant {text}", value)
        for name, value in call.arguments.items():
            identity, type_name = target.describe(value)
            parts[f"argument {name}"] = program.add(f"the type of argument {name}", identity)[1]
            signature.append(type_name)
            if type(identity) is str:
                self._plain_types[name] = identity
        self._call_text = " ".join(parts.values())
        parts["name"], parts["python"] = function.name, host.python()
        parts["warmjit"] = host.own_compiler(target.name)
        for value in call.returns:
            parts["returns"] = program.add("the return type", target.describe(value)[0])[1]
        if call.released:
            parts["released"] = repr(call.released)
        arch = call.arch or target.arch_for(self.settings.cpu)
        self.request = Request(
            program, frozen, call.arguments, tuple(signature), *call[2:4], arch, broken, general
        )
        self._parts = parts | program.parts()
        self._key: Key | None = None
        #: The phases that no event has told of yet, each with its start and end.
        self.spent = [("key", start, time.perf_counter())]
        #: While it is being compiled.
        self.miss: Miss | None = None
        #: The entries that were found but could not be loaded, each with the reason.
        self.unloadable: tuple[tuple[Record, str], ...] = ()

    def variant(self, broken: frozenset[str], general: bool, settings: Settings) -> Lookup:
        """The search for the fast or the general variant, with the globals as they were read."""
        other = self._copy(self.request._replace(broken=broken, general=general))
        other._follow(settings)
        other.spent, self.spent = self.spent, []
        return other

    def for_arch(self, arch: str) -> Lookup:
        return self._copy(self.request._replace(arch=arch))

    @property
    def key(self) -> Key:
        if self._key is None:
            self._key = Key({**self._parts, **self.target.identity(self.request)}, self._call_text)
        return self._key

    def wanted(self) -> tuple[str, str, Callable[[Record], bool]]:
        """The arguments of a source's `find`."""
        lookup, target = self.key.lookup, self.target
        likely_key = entry_key(lookup, target.toolchain(), {})
        return lookup, likely_key, self._accepts

    def _accepts(self, record: Record) -> bool:
        has_failed = any(record == other for other, _ in self.unloadable)
        return not has_failed and self.target.accepts(record, self.request)

    def fetch(self) -> Specialization | None:
        if self.request.program.gaps or self.settings.disable:
            return None
        if found := self.fetch_local():
            return found
        from warmjit._engine import misses

        return misses.fetch_elsewhere(self)

    def fetch_local(self) -> Specialization | None:
        start, wanted, keyed = time.perf_counter(), self.wanted(), time.perf_counter()
        found = self.store.find(*wanted)
        self.spent += ("key", start, keyed), ("fetch", keyed, time.perf_counter())
        return self.hit(found, "folder") if found else None

    def compile(self) -> Specialization:
        """Unless another process or thread does so first. Then its entry may not suit the call."""
        from warmjit._engine import misses

        return misses.compile_once(self)

    def hit(self, stored: Found, place: str) -> Specialization:
        """`place` is "folder", "layer" or "remote"."""
        record = stored.record
        self.note("remote" if place == "remote" else "hit", record)
        found = Specialization(self, record)
        if has_code(record):
            taken = sum(time.perf_counter() - start for _, start, _ in self.spent[:1])
            saved = max(0.0, record.timings["total"] - taken)
            found.counted = "remote_hits" if place == "remote" else "disk_hits", saved
            stats.count(found.counted[0])
            stats.count("seconds_saved", saved)
            self.tell("hit", record, size=len(stored.data), found_in=place, saved=saved)
            if self.settings.verify:
                from warmjit._engine import misses

                return misses.verify(self, record)
        return found

    def load(self, record: Record) -> Any:
        start = time.perf_counter()
        runner = self.target.load(record, self.request.program)
        if hasattr(runner, "on_load"):  # A kernel is loaded into each device that it runs on.
            runner.on_load = functools.partial(self._loaded, record)
        else:
            self._loaded(record, start)
        return runner

    def note(self, event: str, record: Record, at_once: bool = False, **facts: Any) -> None:
        """Tell the journal of the use."""
        if self.settings.may_write:
            use = dict(self.call.origin) if self.call.origin else self.origin()
            use |= facts
            use["event"] = event if has_code(record) else "literal"
            use["time"], use["entry"] = time.time(), name_of(record.lookup, record.key)
            use["arch"] = self.request.arch
            journal.note(self.store, self.settings.run, use, at_once)

    def origin(self) -> dict[str, Any]:
        """How `precompile` can ask for the entry again."""
        call, function = self.call, self.function
        code, scope = function.py_func.__code__, function.py_func.__globals__
        use = _place(scope, code.co_filename)
        if scope.get(function.name) is not function.wrapper:
            use["global"] = _global_name(function)
        if _PYTEST in scope and any(
            _PYTEST in s.code.co_names for s in self.request.program.snapshots
        ):
            use["rewritten"] = True
        use["function"], use["target"] = code.co_qualname, function.target
        use["arguments"], use["constants"] = self._plain_types, call.constants
        if function.maker:
            use["maker"] = _place(function.maker, "<unknown>")
        if function.is_adopted:
            use["adopted"] = True
            if module_of(function.py_func) == JITCLASS:
                use["module"], use["function"] = JITCLASS, function_name(function.py_func)
        if self.request.broken:
            use["broken"] = sorted(self.request.broken)
        is_plain = len(self._plain_types) == len(call.arguments)
        is_plain &= _IN_JSON.issuperset(map(type, call.constants.values()))
        if not is_plain or call.released or call.returns:
            from warmjit._engine import call_encoding

            use |= call_encoding.of_call(call, self.target)
            main = getattr(sys.modules.get("__main__"), "__dict__", {})
            use["script"] = _place(main, "<stdin>")
        return use

    def tell(self, kind: str, record: Record, **facts: Any) -> None:
        """Tell those who watch. Of a miss, they hear once it has ended."""
        spent, self.spent = self.spent, []
        if self.miss:
            self.miss.outcome = kind, record, facts
        elif stats.is_watched(stats.DEBUG):
            from warmjit._base import timeline
            from warmjit._engine import emit

            emit.of_lookup(kind, self, record, timeline.Watch(spent).stretches, **facts)

    def _loaded(self, record: Record, start: float) -> None:
        self.spent = [("load", start, time.perf_counter())]
        self.tell("load", record)

    def _follow(self, settings: Settings) -> None:
        self.settings = settings
        self.store = store_at(settings.cache_dir, settings.group_shared, not settings.readonly)

    def _copy(self, request: Request) -> Lookup:
        other = object.__new__(Lookup)
        vars(other).update(vars(self))
        other.request, other._key, other.spent = request, None, []
        return other


def _place(scope: Mapping[str, Any], file: str) -> dict[str, Any]:
    """Where a module is, given its globals. One that `python -m` ran has two names."""
    if file.startswith("<"):  # Code that is sent to a worker can lose the name of its file.
        file = scope.get("__file__") or file
    place = {"module": str(scope.get("__name__")), "file": journal.relative(str(file))}
    if place["module"] in MAIN:
        place["main"] = str(getattr(scope.get("__spec__"), "name", ""))
    return place


def _global_name(function: Function) -> str | None:
    """It tells apart functions that share their code, such as closures."""
    maker = sys.modules.get(function.maker["__name__"]) if function.maker else None
    items = [*getattr(maker, "__dict__", {}).items(), *function.py_func.__globals__.items()]
    return next((str(name) for name, value in items if value is function.wrapper), None)


def has_code(record: Record) -> bool:
    """Otherwise it only names the arguments whose values belong in the lookup."""
    return "literal" not in record.manifest
