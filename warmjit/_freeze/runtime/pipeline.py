"""The way of a call in a frozen package. Its functions are those of `_engine.pipeline`."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base import stats
from warmjit._base.errors import CompileError, ConfigError, Refusal, message
from warmjit._base.single_flight import SingleFlight
from warmjit._engine import fast_path
from warmjit._engine.table import Memo, Slot, SpecializationTable
from warmjit._freeze import keys
from warmjit._freeze.runtime import fallback, shelf
from warmjit._freeze.runtime.shelf import FrozenEntry
from warmjit._program.arguments import Placeholder
from warmjit._program.request import Call, LaunchContext

if TYPE_CHECKING:
    from warmjit._cache.entry import Entry

#: A frozen package is never recorded.
OBSERVERS: Sequence[Any] = ()
_ON_CPU = LaunchContext()
_MOST_TRIED = 30
_loading = SingleFlight()


class Shipped:
    """A frozen package's code for one set of types and constants. See `Specialization`."""

    def __init__(self, slot: Slot, key: keys.FrozenKey, stored: FrozenEntry | None) -> None:
        """Without `stored`, the call has no code, and loading it leads to an installed warmjit."""
        self.function, self._target, self.key = slot.function, slot.target, key
        self.stored, self.call = stored, key.request.call
        parameters = self.function.parameters
        self.positions = tuple(map(parameters.index, self.call.arguments if stored else parameters))
        self.needs_literals = stored.literals if stored else ()
        examples = self.call.arguments.values()
        self.takes_literals = any(isinstance(x, Placeholder) and x.is_literal for x in examples)
        self._code: Any = None

    @property
    def entry(self) -> Entry:
        """The entry as users see it. It has no source, timings or report."""
        from warmjit._cache.entry import Entry

        if (stored := self.stored) is None:
            raise shelf.no_entry(self.function, self.key)
        return Entry(
            key=self.key.digest,
            name=stored.name,
            target=stored.target,
            signature=self.key.request.signature,
            constants=self.call.constants,
            source=None,
            return_type=stored.return_type,
            artifacts=stored.artifacts,
            timings={"total": 0.0},
            report={},
        )

    def load(self) -> Any:
        """Return the object that runs the code. Raises NoEntry."""
        return self._code or _loading.run(self._load)

    def _load(self) -> Any:
        stored: Any = self.stored
        try:
            if not self._code and stored:
                self._code = self._target.load(stored, self.key.request.program)
        except Refusal as refusal:
            what = f"`{self.function.name}` cannot be loaded: {refusal.what}"
            raise ConfigError(message(self.function.where, what, refusal.fix)) from None
        if not self._code and self.function.target != "cpu":
            from warmjit._freeze.runtime.launch_fallback import ThawedLauncher

            if self._target.name == "vulkan":
                raise shelf.no_entry(self.function, self.key)
            twin = fallback.installed_twin(self.function, self.key)
            self._code = ThawedLauncher(self.function, twin)
        self._code = self._code or fallback.code_for(self.function, self.key)
        return self._code


def run(table: SpecializationTable, bound: Sequence[Any], defer: object = None) -> Any:
    """Call a CPU function."""
    pending = fast_path.PendingEntry(table.function.wrapper, bound)
    try:
        found, passed = resolve(table, bound)
    except shelf.NeedsCompiler:  # Only numba could tell the type of an argument.
        found = None
    if found is None:
        return fallback.code_for(table.function, None)(*bound)
    code = found.load()
    pending.add_call(table, found, bound, passed)
    return code(*passed)


def resolve(
    table: SpecializationTable,
    bound: Sequence[Any],
    context: LaunchContext = _ON_CPU,
    defer: object = None,
) -> tuple[Any, Sequence[Any]]:
    """Return the code for a call or a launch, and the arguments to run it on."""
    memo, token = table.memo, table.binder.token(bound, context)
    found: Any = memo.by_token.get(token)
    if found is None:
        if nested := memo.redirects.get(token) or table.for_closure_in(bound):
            return resolve(nested, bound, context)
        found = _resolve_new(table, bound, context)
        if found.needs_literals:
            nested = memo.redirects[token] = table.for_literals(found.needs_literals)
            return resolve(nested, bound, context)
        if len(memo.by_token) < fast_path.MAX_ENTRIES:  # Generic code serves any number of tokens.
            memo.by_token[token] = found
    if found.call.dynamic:
        bound = table.binder.with_dynamic(found.call.dynamic).passed(bound)
    return found, [bound[position] for position in found.positions]


def prepare(table: SpecializationTable, types: Sequence[Any], returns: tuple[Any, ...]) -> Any:
    """Return the code for a declared signature. If it has none, only a call of it fails."""
    function = table.function
    call = Call({}, dict(zip(function.parameters, types, strict=True)), (), returns)
    found = _fill(table, call)
    if function.loop and not found.stored and not function.frozen:
        # If this raises, the ufunc must not be left with a loop that can never run.
        identity = Slot(function, table.family, call).identity
        slot = table.memo.slots.pop(identity)
        fallback.add_loop(function, found.key)
        table.memo.slots[identity] = slot
    return found


def admit(table: SpecializationTable, bound: Sequence[Any], context: LaunchContext) -> None:
    """Do nothing, since `max_variants` limits only what is compiled."""


def recompile(table: SpecializationTable) -> None:
    """Have each call read the globals again."""
    table.function.pinned, table.memo = {}, Memo({})
    fallback.recompile(table.function)
    for nested in table.nested():
        recompile(nested)


def _resolve_new(
    table: SpecializationTable, bound: Sequence[Any], context: LaunchContext
) -> Shipped:
    """Return the call's own code, or else generic code, or else the note that it has none."""
    own = _fill(table, table.binder.call(bound, context))
    if own.stored or not (dynamic := keys.generic_items(table.function)):
        return own
    table.memo.slots.pop(Slot(table.function, table.family, own.call).identity, None)
    # A warm-up that went past `max_variants` may have released only some of the items.
    fewer = (each for n in range(1, len(dynamic)) for each in itertools.combinations(dynamic, n))
    for released in [*itertools.islice(fewer, _MOST_TRIED), dynamic]:
        binder = table.binder.with_dynamic(released)
        with contextlib.suppress(CompileError):
            binder.token(bound, context)  # This refuses a constant that cannot be an argument.
            if (generic := _fill(table, binder.call(bound, context))).stored:
                return generic
            table.memo.slots.pop(Slot(table.function, table.family, generic.call).identity, None)
    return own


def _fill(table: SpecializationTable, call: Call) -> Shipped:
    """Look a call up, with the globals that its types and constants were first used with."""
    new, function = Slot(table.function, table.family, call), table.function
    slot = table.memo.slots.setdefault(new.identity, new)
    versions: dict[Hashable, Any] = slot.versions  # type: ignore[assignment]
    if known := versions.get(call.context):
        return known  # type: ignore[no-any-return]
    earlier = next(iter(versions.values()), None)
    key = earlier.key if earlier else keys.key_of(function, table.family, call)
    key = key._replace(request=key.request._replace(call=call))
    if function.frozen and not function.specs and not function.pinned:
        function.pinned = key.request.program.root.pins()
    stored = next(_usable(slot, key), None)
    if not stored and function.target == "cpu":
        bound = keys.key_of(function, table.family, call._replace(binds_tables=True))
        if stored := next(_usable(slot, bound), None):
            key = bound
    stats.count("disk_hits", bool(stored and not stored.literals))
    sys.audit(
        keys.LOOKUP_EVENT, keys.qualified_name(function), key.request.call_text(), bool(stored)
    )
    return versions.setdefault(call.context, Shipped(slot, key, stored))  # type: ignore[no-any-return]


def _usable(slot: Slot, key: keys.FrozenKey) -> Iterator[FrozenEntry]:
    """Yield the entries that can serve a call on this machine, the best first."""
    request = key.request
    if request.program.uncacheable_reason:
        return
    target: Any = slot.target
    arches = _arches(target, request.call.context)
    rows = [
        row
        for row in shelf.rows(slot.function.name)
        if row.key == key.digest
        and row.arch in arches
        and all(map(keys.accepts, row.layouts, key.layouts))
    ]
    for row in sorted(rows, key=lambda row: (row.layouts.count("A"), arches.index(row.arch))):
        if row.layouts != key.layouts and keys.depends_on_layout(request.program):
            return
        entry = shelf.entry(row)
        is_right_version = request._replace(is_fallback=row.is_fallback).matches(entry.guards)
        if is_right_version and (target.name == "vulkan" or target.can_run(entry, request)):
            yield entry


def _arches(target: Any, context: LaunchContext) -> list[str]:
    """Return the levels of CPU or the GPU architectures whose code may run, the best first."""
    if target.name == "cpu":
        return list(target.levels())
    if context.driver is None:
        return [str(context.arch)]
    from warmjit._driver.cuda import compatibility

    return [*map(str, [target.arch, *compatibility.substitutes(target.arch)])]
