"""Builds the entries that a frozen package ships for one call of its warm-up.

Those are the call's own entry for each level of CPU or each GPU, and entries for calls like it:
with other constants, with arrays of other layouts, and with other values in global tables.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence

from warmjit._base.errors import CompileError
from warmjit._engine import specialization
from warmjit._engine.binding import Binder
from warmjit._engine.lookup import Trace, make_lookup, make_request
from warmjit._engine.specialization import Specialization
from warmjit._engine.target import TargetFamily
from warmjit._freeze import keys
from warmjit._numba import processor
from warmjit._program import architectures, constants
from warmjit._program.arguments import example_array
from warmjit._program.assumptions import SIZES_ARE_SMALL
from warmjit._program.request import Call, LaunchContext

#: The levels of x86-64 to build for, the lowest first. The one left out gains too little.
_X86_LEVELS = ("x86-64", "x86-64-v3", "x86-64-v4")


def of(
    found: Specialization, family: TargetFamily, gpus: Sequence[str]
) -> Iterator[Specialization]:
    """Yield the code to ship for a call. Raises CompileError if the call's own cannot be built."""
    call, request = found.call, found.lookup.request
    yield from _for_each_machine(found, family, call, gpus, is_spare=False)
    # A table of floats that is computed at import can differ in its last bits on another machine.
    own, bound = (keys.key_of(request.function, family, each) for each in (call, _bound(call)))
    has_tables = own.digest != bound.digest and not keys.depends_on_layout(request.program)
    if has_tables:
        yield from _if_possible(_for_each_machine(found, family, _bound(call), gpus, False))
    for spare in _similar_calls(found, family):
        forms = [_bound(spare), spare] if has_tables else [spare]
        built = (_if_possible(_for_each_machine(found, family, x, gpus, True)) for x in forms)
        yield from next(filter(None, built), ())


def _bound(call: Call) -> Call:
    return call._replace(binds_tables=True)


def _if_possible(builds: Iterator[Specialization]) -> list[Specialization]:
    """Build spare code. Not every function can do without its constants or contiguous arrays."""
    with contextlib.suppress(CompileError), warnings.catch_warnings(action="ignore"):
        return [*builds]
    return []


def _similar_calls(found: Specialization, family: TargetFamily) -> Iterator[Call]:
    """Yield the call without its constants, and both that and the call itself in other layouts."""
    function, call = found.lookup.request.function, found.call
    if function.loop or found.takes_literals or found.needs_literals:
        return
    calls = [call]
    if (dynamic := keys.generic_items(function)) and not call.dynamic:
        given = {**call.constants, **call.arguments}
        bound = [given[name] for name in function.parameters]
        binder = Binder(function, family, dynamic, ())
        with contextlib.suppress(CompileError):
            binder.token(bound, call.context)  # This refuses what cannot be an argument.
            calls.append(binder.call(bound, call.context))
            yield calls[-1]
    for each, layout in itertools.product(() if function.frozen else calls, "AF"):
        changed = {
            name: example_array(x.dtype, x.ndim, layout, x.flags.writeable)
            for name, x in each.arguments.items()
            if type(x) in constants.ARRAYS and x.ndim > (layout == "F") and x.flags.c_contiguous
        }
        if changed and each.context.arch is None:
            yield each._replace(arguments={**each.arguments, **changed})


def _for_each_machine(
    found: Specialization, family: TargetFamily, call: Call, gpus: Sequence[str], is_spare: bool
) -> Iterator[Specialization]:
    """Yield a call's code for each level or GPU. A spare call gets only the lowest level."""
    own = call.context.arch
    if own is None:
        is_arm = processor.ARM_LEVEL in processor.levels()
        levels = [processor.ARM_LEVEL] if is_arm else _X86_LEVELS[: 1 if is_spare else None]
        yield from (_build(found, family, call, level, False) for level in levels)
        return
    for arch in dict.fromkeys([own, *(architectures.retarget(own, each) for each in gpus)]):
        for failed in (frozenset[str](), frozenset([SIZES_ARE_SMALL])):
            launch = call._replace(context=LaunchContext(arch, failed))
            yield _build(found, family, launch, None, bool(failed))


def _build(
    found: Specialization, family: TargetFamily, call: Call, level: str | None, is_fallback: bool
) -> Specialization:
    """Fetch or compile an entry, even for a level that this machine cannot run."""
    function, settings = found.lookup.request.function, found.lookup.settings
    target, trace = family.on(call.context.arch), Trace()
    request = make_request(function, target, call, settings)
    lookup = make_lookup(
        request._replace(cpu_level=level, is_fallback=is_fallback), target, settings
    )
    return specialization.find(lookup, trace) or specialization.compile_and_store(lookup, trace)
