"""The way of a call, from its arguments to running code. `run` and the next two outline it."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from warmjit._base.errors import CompileError
from warmjit._base.settings import Settings, current
from warmjit._engine import fast_path
from warmjit._engine.binding import Binder
from warmjit._engine.lookup import Lookup, Trace, make_lookup, make_request
from warmjit._engine.specialization import Specialization, compile_and_store, find
from warmjit._engine.table import Memo, Slot, SpecializationTable
from warmjit._program.request import Call, LaunchContext, Request, WrongVersion

Step = Callable[[Lookup, Trace], Specialization | None]
#: A specialization, and the arguments to run it on.
Resolved = tuple[Specialization, Sequence[Any]]
#: Gives unspecialized code for a call whose own is to be built in the background, or None.
Defer = Callable[
    [SpecializationTable, Hashable, Slot, Sequence[Any], LaunchContext],
    tuple[Specialization, Binder] | None,
]
_ON_CPU = LaunchContext()
#: Each is told of every function that is defined, resolved or tuned, and of each loop that a
#: ufunc may need. `_freeze.recording` has one.
OBSERVERS: list[Any] = []


def run(table: SpecializationTable, bound: Sequence[Any], defer: Defer | None = None) -> Any:
    """Call a CPU function. The C extension comes here for a call unlike any that it has seen."""
    pending = fast_path.PendingEntry(table.function.wrapper, bound)
    specialization, passed = resolve(table, bound, _ON_CPU, defer)
    code = specialization.load()
    pending.add_call(table, specialization, bound, passed)
    return code(*passed)


def resolve(
    table: SpecializationTable,
    bound: Sequence[Any],
    context: LaunchContext = _ON_CPU,
    defer: Defer | None = None,
) -> Resolved:
    """Return the specialization for a call or a launch, from the memo if it is there."""
    memo, token = table.memo, table.binder.token(bound, context)
    if found := memo.by_token.get(token):
        return _with_arguments(found, bound)
    return _resolve_new(table, memo, token, bound, context, defer)  # It leads to `find_or_compile`.


def find_or_compile(
    slot: Slot, call: Call, settings: Settings, steps: Sequence[Step] = (find, compile_and_store)
) -> Specialization | None:
    """Snapshot the globals, make the key, search the cache, and on a miss compile and store."""
    start = time.perf_counter()
    if slot.is_in_doubt:
        _drop_if_outdated(slot, make_request(slot.function, slot.target, call, settings), settings)
    slot.request = slot.request or make_request(slot.function, slot.target, call, settings)
    for step in steps:
        # Only a kernel's compiler knows whether the guarded version relies on a failed guard.
        for is_fallback in (False, True) if call.context.failed_guards else (False,):
            request = slot.request._replace(call=call, is_fallback=is_fallback)
            found = slot.versions.get(is_fallback)
            if found is None or not found.serves(request):
                lookup = make_lookup(request, slot.target, settings)
                slot.trace.add("key", start)
                found, start = _take_step(step, lookup, slot), time.perf_counter()
            if found and request.matches(found.stored.manifest.guards):
                return found
    return None


def _drop_if_outdated(slot: Slot, present: Request, settings: Settings) -> None:
    """Empty a slot, unless a request with the present globals would lead to the same code."""
    if not all(_is_current(each, present, settings) for each in slot.versions.values()):
        slot.request, slot.versions = present, {}
    slot.is_in_doubt = False


def _is_current(found: Specialization, present: Request, settings: Settings) -> bool:
    if found.outcome.uncacheable_reason:  # No key can show that its inputs are unchanged.
        return False
    old = found.lookup
    request = present._replace(call=found.call, is_fallback=old.request.is_fallback)
    if make_lookup(request, old.target, settings).key.lookup != old.key.lookup:
        return False
    # Loaded code refers to objects, such as a large array, that the key describes only in part.
    if not request.program.has_same_objects(old.request.program):
        return False
    return old.target.accepts(found.stored, request)


def _take_step(step: Step, lookup: Lookup, slot: Slot) -> Specialization | None:
    try:
        found = step(lookup, slot.trace)
    except WrongVersion:
        return None
    if found:
        slot.versions[lookup.request.is_fallback] = found
        function = slot.function
        if function.frozen and not function.specs and not function.pinned:
            function.pinned = lookup.request.program.root.pins()
    return found


def _with_arguments(found: Specialization, bound: Sequence[Any]) -> Resolved:
    return found, [bound[position] for position in found.positions]


def _resolve_new(
    table: SpecializationTable,
    memo: Memo,
    token: Hashable,
    bound: Sequence[Any],
    context: LaunchContext,
    defer: Defer | None,
) -> Resolved:
    """Resolve a call that the memo lacks, and add it to the memo."""
    if nested := memo.redirects.get(token) or table.for_closure_in(bound):
        return resolve(nested, bound, context, defer)
    if defer and (meanwhile := memo.deferred.get(token)):
        return _with_arguments(meanwhile[0], meanwhile[1].passed(bound))
    values = table.constant_set(bound)
    binders = table.unspecialized_binders(values)
    candidates = _by_memo_key(binders, bound, context)
    for memo_key, binder in candidates.items():
        if found := memo.unspecialized.get(memo_key):
            return _with_arguments(found, binder.passed(bound))
    slot = Slot(table.function, table.family, table.binder.call(bound, context))
    if defer and not binders and (meanwhile := defer(table, token, slot, bound, context)):
        table.limit.seen.add(values)
        return _with_arguments(meanwhile[0], meanwhile[1].passed(bound))
    # Past the limit, every candidate is searched for before any is compiled. An earlier process
    # may have found that unspecialized code would not do, and that leaves no entry.
    found = fill(memo, slot, [find]) if candidates else None
    if found is None:
        if resolved := _resolve_unspecialized(table, memo, candidates, bound, context):
            return resolved
        found = fill(memo, slot, [find, compile_and_store])
    assert found is not None
    if not binders or not table.is_nested:  # Otherwise each closure would leave a token behind.
        table.limit.seen.add(values)
    if found.needs_literals:
        nested = memo.redirects[token] = table.for_literals(found.needs_literals)
        return resolve(nested, bound, context)
    return _with_arguments(memo.by_token.setdefault(token, found), bound)


def _by_memo_key(
    binders: Sequence[Binder], bound: Sequence[Any], context: LaunchContext
) -> dict[Hashable, Binder]:
    """Return the binders whose dynamic parameters the target can take as arguments."""
    found: dict[Hashable, Binder] = {}
    for binder in binders:
        try:
            found[binder.dynamic, binder.token(bound, context)] = binder
        except CompileError:
            continue
    return found


def _resolve_unspecialized(
    table: SpecializationTable,
    memo: Memo,
    candidates: Mapping[Hashable, Binder],
    bound: Sequence[Any],
    context: LaunchContext,
) -> Resolved | None:
    """Find or compile code that takes constants as arguments, if that changes no result.

    The compiler builds such code only after proving that it gives the same results. So a warm
    process that finds an entry for it may use it.
    """
    slots = {
        memo_key: Slot(table.function, table.family, binder.call(bound, context))
        for memo_key, binder in candidates.items()
    }
    for step in (find, compile_and_store):
        for memo_key, slot in slots.items():
            if memo_key in memo.unspecialized and memo.unspecialized[memo_key] is None:
                continue
            try:
                found = fill(memo, slot, [step])
            except CompileError:
                found = memo.unspecialized[memo_key] = None
            if found and found.needs_literals:  # The code depends on the values after all.
                memo.unspecialized[memo_key] = None
            elif found:
                memo.unspecialized[memo_key] = found
                return _with_arguments(found, candidates[memo_key].passed(bound))
    return None


def fill(
    memo: Memo, new: Slot, steps: Sequence[Step], context: LaunchContext | None = None
) -> Specialization | None:
    """Run `find_or_compile` in the slot that all threads share for these types and constants."""
    slot = memo.slots.setdefault(new.identity, new)
    call = slot.call._replace(context=context or new.call.context)
    try:
        # Reading the settings can import modules, which an interrupt must not cut short.
        found = slot.lock.run(lambda: find_or_compile(slot, call, current(), steps))
        for observer in OBSERVERS if found else ():
            observer.resolved(found)
        return found
    finally:
        if slot.versions:
            memo.slots.setdefault(slot.identity, slot)
        elif memo.slots.get(slot.identity) is slot:
            memo.slots.pop(slot.identity, None)


def admit(table: SpecializationTable, bound: Sequence[Any], context: LaunchContext) -> Call:
    """Return the call for some arguments, and exempt its constants from `max_variants`."""
    table.binder.token(bound, context)  # This refuses what a call would.
    table.limit.seen.add(table.constant_set(bound))
    return table.binder.call(bound, context)


def prepare(
    table: SpecializationTable, types: Sequence[Any], returns: tuple[Any, ...]
) -> Specialization:
    """Return the specialization for a declared signature, of a function without constants."""
    call = Call({}, dict(zip(table.function.parameters, types, strict=True)), (), returns)
    found = fill(table.memo, Slot(table.function, table.family, call), [find, compile_and_store])
    assert found is not None
    return found


def recompile(table: SpecializationTable) -> None:
    """Look every specialization up again, with the present globals. A failure changes nothing."""
    function = table.function
    pinned, function.pinned = function.pinned, {}
    try:
        slots = [_refilled(table, slot) for slot in [*table.memo.slots.values()]]
        for nested in table.nested():
            recompile(nested)
    except BaseException:
        function.pinned = pinned
        raise
    # A lookup that is still under way goes into the old memo, with its old globals.
    table.memo = Memo({slot.identity: slot for slot in slots if slot.versions})


def _refilled(table: SpecializationTable, old: Slot) -> Slot:
    slot = Slot(table.function, table.family, old.call)
    for version in [*old.versions.values()]:
        try:
            slot.lock.run(find_or_compile, slot, version.call, current())
        except CompileError:
            if not old.call.dynamic:  # Otherwise it means that unspecialized code no longer does.
                raise
    return slot
