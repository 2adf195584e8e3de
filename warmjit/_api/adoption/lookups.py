"""Gets an adopted function's code through the pipeline, or else from numba, and says why."""

from __future__ import annotations

import contextlib
import copy
import re
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import llvmlite.binding as llvm
from numba.core import errors, sigutils
from numba.core.compiler_lock import global_compiler_lock

from warmjit._api import adoption
from warmjit._base import stats
from warmjit._base.errors import CompileError, CompileForbidden, WarmjitWarning
from warmjit._base.protection import is_from_signal, unprotected
from warmjit._base.settings import Settings, current
from warmjit._base.single_flight import SingleFlight
from warmjit._engine.explain import UNCACHED
from warmjit._engine.lookup import Lookup, Trace, make_lookup, make_request
from warmjit._engine.specialization import compile_and_store, find
from warmjit._numba import dispatchers
from warmjit._numba.adoption import history, registries
from warmjit._numba.adoption.results import Served, Stored
from warmjit._numba.declared import Declared
from warmjit._numba.target import Cpu
from warmjit._program import constants, values
from warmjit._program.function import Function, keep_on, shortest_lived
from warmjit._program.program import Program
from warmjit._program.request import Call

_Method = Callable[..., Any]
_flights: weakref.WeakValueDictionary[Hashable, SingleFlight] = weakref.WeakValueDictionary()


def add_overload(original: Any, sig: Any, method: _Method) -> Any:
    """Gives the entry point."""
    args, returns = sigutils.normalize_signature(sig)
    return _flight(original, args).run(_add_overload, original, sig, args, returns, method)


def _add_overload(
    original: Any, sig: Any, args: tuple[Any, ...], returns: Any, method: _Method
) -> Any:
    if args in original.overloads or (args, returns) in original._compiler._failed_cache:
        return method(original, sig)
    result = _find(original, args, returns, lambda: method(original, sig))
    if not isinstance(result, Stored):
        return result
    with global_compiler_lock:
        if args not in original.overloads:  # numba may have added it, for some caller.
            original.add_overload(result)
            _let_go_of_results(original)
    (original._cache_hits if result.served.found.is_hit else original._cache_misses)[sig] += 1
    if returns is not None or dispatchers.is_being_decorated(original):
        # Its decorator is about to confine it, and in numba these would be there by then.
        for other in filter(None, result.served.stored_types()[1:]):
            original.compile(other)
    return original.overloads[args].entry_point


def build_callback(original: Any, method: _Method) -> None:
    signature = original._sig
    result = _find(original, signature.args, signature.return_type, lambda: method(original))
    if isinstance(result, Stored):
        address = result.address("c")
        # The stored name may be that of another function in this process.
        record = result.served.found.stored
        name = f"cfunc.{re.sub('[^A-Za-z0-9_]', '_', record.name)}.{record.key[:32]}"
        while llvm.address_of_symbol(name):
            name += "_"
        llvm.add_symbol(name, address)
        original._library, original._wrapper_name = result.library_exporting(name), name
        original._wrapper_address = address
        original._cache_hits += result.served.found.is_hit


def add_loop(original: Any, args: tuple[Any, ...], returns: Any, method: _Method) -> Any:
    """Of a `vectorize` for one thread. Gives the compile result."""
    return _flight(original, args).run(_add_loop, original, args, returns, method)


def _add_loop(original: Any, args: tuple[Any, ...], returns: Any, method: _Method) -> Any:
    loops = original._dispatcher.overloads
    if known := [result for signature, result in [*loops.items()] if signature.args == args]:
        return known[0]
    result = _find(original, args, returns, lambda: method(original, args, returns))
    with global_compiler_lock:
        if isinstance(result, Stored) and all(each.args != args for each in loops):
            loops[result.signature] = result
            original._add_loop(result.served.code.entry_point, result.loop_types)
            original._lower_me.libs.append(result.library)
    return result


def add_to_builder(builder: Any, sig: Any, method: _Method) -> Any:
    """Of any other ufunc. Gives the compile result."""
    args, returns = sigutils.normalize_signature(sig)
    result = _find(builder, args, returns, lambda: method(builder, sig))
    if isinstance(result, Stored):
        with global_compiler_lock:
            builder.nb_func.overloads.setdefault(result.signature, result)
            signature = builder._finalize_signature(result, args, returns)
            builder._sigs.append(signature)
            builder._cres[signature] = result
    return result


def lookup_of(function: Function, call: Call, settings: Settings) -> Lookup:
    declared = Declared(tuple(call.arguments.values()), call.returns)
    function = copy.copy(function)
    function.signatures = [*function.signatures, *[declared] * bool(call.returns)]
    return make_lookup(make_request(function, Cpu(), call, settings), Cpu(), settings)


def _call_of(function: Function, declared: Declared) -> Call:
    if len(declared.arguments) != len(function.parameters):
        raise values.Uncacheable("has a signature of the wrong length")
    examples = dict(zip(function.parameters, declared.arguments, strict=True))
    return Call({}, examples, (), declared.returns)


class _Finalizer:
    """Calls a function when it is destroyed."""

    def __init__(self, finalize: Callable[[], object]) -> None:
        self._finalize = finalize

    def __del__(self) -> None:
        self._finalize()


def _let_go_of_results(original: Any) -> None:
    """Move a dispatcher's finalizer from Python's global table onto the dispatcher.

    It refers to the compile results. Ours refer to the dispatcher, which would never be freed.
    """
    for reference in weakref.getweakrefs(original):
        finalizer = reference.__callback__
        if isinstance(finalizer, weakref.finalize) and (parts := finalizer.peek()):
            if getattr(parts[1], "__module__", None) == "numba.core.dispatcher":
                finalizer.detach()
                keep_on(original, _Finalizer(parts[1]))


def _flight(original: Any, args: tuple[Any, ...]) -> SingleFlight:
    """Return the lock for one signature. It lasts only while some thread is using it."""
    return _flights.setdefault((id(original), args), SingleFlight())


def _result(served: Served) -> Stored:
    """Wrap an entry for numba, such that it does not keep a closure that was passed to it."""
    original = served.stock
    passed = constants.functions_in(served.declared.arguments)
    is_declared = served.returns is not None or dispatchers.is_being_decorated(original)
    owner = original if is_declared or not passed else shortest_lived([original, *passed])
    if owner is not original:
        keep_on(owner, served)
    return Stored(served, owner is original)


def _find(original: Any, args: tuple[Any, ...], returns: Any, as_before: Callable[[], Any]) -> Any:
    """A Stored, or else what numba's own method gives or raises."""
    settings, program = current(), None
    trace, start = Trace(), time.perf_counter()
    try:
        function, declared = (
            dispatchers.function_of(original, True),
            dispatchers.signature_of(args, returns),
        )
        lookup = lookup_of(function, _call_of(function, declared), settings)
        program = lookup.request.program
        trace.add("key", start)
        known_reason = history.change(program) or program.uncacheable_reason
        if not known_reason:
            found = find(lookup, trace) or compile_and_store(lookup, trace)
            if not found.needs_literals:
                served = Served(original, args, returns, declared, found)
                history.remember(program, served)
                registries.fill_on_demand()
                for ufunc, kinds in served.ufunc_calls():
                    ufunc._type_me(kinds, {})  # NumPy chooses among the loops that this adds.
                for collected in adoption.COLLECTORS:
                    collected.append(found)
                return _result(served)
            positions = set(map(function.parameters.index, found.needs_literals))
            raise _NeedsLiterals(positions)
        reason = known_reason
    except _NeedsLiterals as needs:
        raise errors.ForceLiteralArg(needs.args[0]) from None
    except (CompileForbidden, WarmjitWarning):
        raise
    except values.Uncacheable as refusal:
        reason = f"it {refusal}"
    except CompileError:  # If the fault is the function's, numba now raises its own error.
        reason = "only numba's own compile of it succeeds"
    except Exception as error:  # No fault of the cache may fail the program.
        if is_from_signal(error):
            raise
        reason = f"warmjit met {error!r}"
    return _by_numba(original, args, reason, program, as_before, settings)


class _NeedsLiterals(Exception):
    pass


def _by_numba(
    original: Any,
    args: tuple[Any, ...],
    reason: str,
    program: Program | None,
    as_before: Callable[[], Any],
    settings: Settings,
) -> Any:
    from warmjit._base.timeline import Timeline, span
    from warmjit._engine import emit, misses
    from warmjit._numba.compiler import timing

    inner = dispatchers.dispatcher_of(original)
    py_func = getattr(inner, "py_func", None) or original._pyfunc
    signature = [values.without_addresses(str(kind)) for kind in args]
    call, why = f"{py_func.__name__}({', '.join(signature)})", (UNCACHED + reason,)
    if settings.forbid_compile:
        raise misses.forbidden(py_func, call, why, settings)
    misses.announce(py_func, call, why, settings)
    start, watch = time.perf_counter(), Timeline(()) if stats.is_watched(stats.INFO) else None
    with watch or contextlib.nullcontext(), span("codegen"), timing.timed(inner):
        made = unprotected(as_before)
    stats.count("compiles")
    misses.note_uncached(py_func, reason, settings, True, time.perf_counter() - start)
    if program:
        with contextlib.suppress(Exception):
            history.remember(program, None)
    if watch:
        emit.tell("uncached", py_func, signature, None, watch.spans, causes=why)
    return made
