"""Gives numba's dispatchers, ufuncs and callbacks their code from the cache.

Whatever the cache cannot supply goes to `fallback`, with a reason for the user. In each public
function, `method` is the method of numba's that would have compiled the code.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import llvmlite.binding as llvm
from numba.core import errors, sigutils

from warmjit._base.errors import CompileError, CompileForbidden, WarmjitWarning
from warmjit._base.protection import is_from_signal
from warmjit._base.single_flight import SingleFlight
from warmjit._numba import compiler_lock, dispatchers
from warmjit._numba.adoption import disk_cache, history, overloads, registries
from warmjit._numba.adoption.interface import CodeCache, MissingLiterals, Unserved, Unstored
from warmjit._numba.adoption.results import CachedResult, ServedSignature
from warmjit._numba.declared import Declared
from warmjit._program import constants, values
from warmjit._program.function import Function, keep_on, shortest_lived
from warmjit._program.request import Call

_Method = Callable[..., Any]
_Types = tuple[Any, ...]
_flights: weakref.WeakValueDictionary[Hashable, SingleFlight] = weakref.WeakValueDictionary()


def add_overload(cache: CodeCache, dispatcher: Any, sig: Any, method: _Method) -> Any:
    """Add a signature to a dispatcher, and return its entry point."""
    args, returns = sigutils.normalize_signature(sig)

    def add() -> Any:
        if args in dispatcher.overloads or (args, returns) in dispatcher._compiler._failed_cache:
            return method(dispatcher, sig)
        result = _result_for(cache, dispatcher, args, returns, lambda: method(dispatcher, sig))
        if not isinstance(result, CachedResult):
            return result
        overloads.add(dispatcher, result)
        (dispatcher._cache_hits if result.served.is_hit else dispatcher._cache_misses)[sig] += 1
        if _is_declared(dispatcher, returns):
            # Its decorator is about to disable compiles. In numba it would by then also have the
            # signatures that it calls itself with.
            for other in filter(None, result.served.stored_types()[1:]):
                dispatcher.compile(other)
        return dispatcher.overloads[args].entry_point

    return _flight(dispatcher, args).run(add)


def build_callback(cache: CodeCache, callback: Any, method: _Method) -> None:
    """Give a `cfunc` its code, and a symbol by which LLVM finds that code."""
    args, returns = callback._sig.args, callback._sig.return_type
    result = _result_for(cache, callback, args, returns, lambda: method(callback))
    if isinstance(result, CachedResult):
        address, entry = result.address("c"), result.served.entry
        # The name in the stored code may be that of another function in this process.
        name = f"cfunc.{re.sub('[^A-Za-z0-9_]', '_', entry.name)}.{entry.key[:32]}"
        while llvm.address_of_symbol(name):
            name += "_"
        llvm.add_symbol(name, address)
        callback._library, callback._wrapper_name = result.library_exporting(name), name
        callback._wrapper_address = address
        callback._cache_hits += int(result.served.is_hit)


def add_loop(cache: CodeCache, ufunc: Any, args: _Types, returns: Any, method: _Method) -> Any:
    """Add a loop to a `vectorize` that is not parallel, and return its compile result."""

    def add() -> Any:
        loops = ufunc._dispatcher.overloads
        if known := [result for signature, result in [*loops.items()] if signature.args == args]:
            return known[0]
        result = _result_for(cache, ufunc, args, returns, lambda: method(ufunc, args, returns))
        with compiler_lock():
            if isinstance(result, CachedResult) and all(each.args != args for each in loops):
                loops[result.signature] = result
                ufunc._add_loop(result.served.code.entry_point, result.loop_types)
                ufunc._lower_me.libs.append(result.library)
        return result

    return _flight(ufunc, args).run(add)


def add_to_builder(cache: CodeCache, builder: Any, sig: Any, method: _Method) -> Any:
    """Add a loop to the builder of any other ufunc, and return its compile result."""
    args, returns = sigutils.normalize_signature(sig)
    result = _result_for(cache, builder, args, returns, lambda: method(builder, sig))
    if isinstance(result, CachedResult):
        with compiler_lock():
            builder.nb_func.overloads.setdefault(result.signature, result)
            signature = builder._finalize_signature(result, args, returns)
            builder._sigs.append(signature)
            builder._cres[signature] = result
    return result


def _flight(original: Any, args: _Types) -> SingleFlight:
    """Return the lock for one signature. It lasts only while some thread is using it."""
    return _flights.setdefault((id(original), args), SingleFlight())


def _is_declared(original: Any, returns: Any) -> bool:
    """Whether the user has written the signature, as opposed to a call's needing it."""
    return returns is not None or dispatchers.is_being_decorated(original)


def _result_for(
    cache: CodeCache, original: Any, args: _Types, returns: Any, with_numba: Callable[[], Any]
) -> Any:
    """Return a CachedResult, or else do `with_numba`, and return or raise what that does."""
    found = _look_up(cache, original, args, returns)
    if isinstance(found, errors.ForceLiteralArg):
        raise found
    if isinstance(found, Unserved):
        from warmjit._numba.adoption import fallback

        return fallback.leave_to_numba(cache, original, args, found, with_numba)
    return found


def _look_up(cache: CodeCache, original: Any, args: _Types, returns: Any) -> Any:
    """Return a CachedResult, an Unserved, or the error by which numba asks for literals."""
    lookup = None
    try:
        function = dispatchers.function_of(original, True)
        declared = dispatchers.signature_of(args, returns)
        lookup = cache.start_lookup(function, call_of(function, declared))
        request = lookup.request
        if reason := history.find_change(request.program) or request.uncacheable_reason:
            return Unserved(reason, lookup)
        found = lookup.finish(disk_cache.is_asked_for(request.program.snapshots))
        if isinstance(found, MissingLiterals):
            return errors.ForceLiteralArg({*map(function.parameters.index, found.parameters)})
        if isinstance(found, Unstored):
            return Unserved(found.reason, lookup)
        if found.uncacheable_reason:
            from warmjit._numba.adoption import fallback

            if fallback.takes_over(cache, original, args, lookup, found):
                return Unserved(found.uncacheable_reason, lookup, True, found)
        served = ServedSignature(original, args, returns, declared, found)
        _act_as_after_compile(served)
        return _as_result(served)
    except (CompileForbidden, WarmjitWarning):
        raise
    except values.Uncacheable as refusal:
        return Unserved(f"it {refusal}", lookup)
    except CompileError:  # If the fault is the function's, numba goes on to raise its own error.
        return Unserved("only numba's own compile of it succeeds", lookup, True)
    except Exception as error:  # No fault of the cache may fail the program.
        if is_from_signal(error):
            raise
        is_lasting = not isinstance(error, (OSError, MemoryError, RecursionError))
        return Unserved(f"warmjit met {error!r}", lookup, is_lasting)


def call_of(function: Function, declared: Declared) -> Call:
    """Return the call for one of a function's signatures. Raises Uncacheable."""
    if len(declared.arguments) != len(function.parameters):
        raise values.Uncacheable("has a signature of the wrong length")
    examples = dict(zip(function.parameters, declared.arguments, strict=True))
    return Call({}, examples, (), declared.returns)


def _act_as_after_compile(served: ServedSignature) -> None:
    """Leave numba in the state that its own compile of the signature would have left."""
    history.remember(served.program, served)
    registries.fill_on_demand()
    for ufunc, kinds in served.ufunc_calls():
        ufunc._type_me(kinds, {})  # NumPy chooses among the loops that this adds.


def _as_result(served: ServedSignature) -> CachedResult:
    """Wrap an entry for numba, such that it does not keep alive a closure among its arguments."""
    original = served.original
    passed = constants.functions_in(served.declared.arguments)
    is_permanent = not passed or _is_declared(original, served.returns)
    owner = original if is_permanent else shortest_lived([original, *passed])
    if owner is not original:
        keep_on(owner, served)
    return CachedResult(served, owner is original)
