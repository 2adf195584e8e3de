"""Gives a function that numba compiles the code of its adopted callees, from their records.

If a callee has no record, numba compiles that callee too, or loads it from its own cache.
"""

from __future__ import annotations

import contextlib
from typing import Any

from numba.core import compiler, sigutils, targetconfig

from warmjit._base.imports import import_whole
from warmjit._base.protection import is_from_signal
from warmjit._numba import dispatchers
from warmjit._numba.adoption import disk_cache, history, serving
from warmjit._numba.adoption.interface import CodeCache
from warmjit._numba.adoption.results import Replayable, ServedSignature
from warmjit._numba.compiler.clones import InheritedOptions
from warmjit._numba.compiler.session import current_session
from warmjit._program import constants
from warmjit._program.request import Request


class _LinkedResult(compiler.CompileResult):  # type: ignore[misc]
    """A compile result from a record. numba compiles the function if someone inspects it."""

    replayable: Replayable
    type_annotation = property(lambda self: self.replayable.compiled().type_annotation)
    metadata = property(lambda self: self.replayable.compiled().metadata)


def entry_point(cache: CodeCache, served: ServedSignature) -> Any:
    """Return the object by which numba's compiler finds the code of a signature that was served."""
    if served.linkable is None and not served.is_compiled and not disk_cache.is_bypassed():
        served.linkable = _from_record(cache, served.request, served.args, is_callable=False)
    return (served.linkable or served.compiled()).entry_point


def add_callee(cache: CodeCache, dispatcher: Any, sig: Any) -> None:
    """Add a signature that numba's compile needs to a dispatcher, if a record has it."""
    args, returns = sigutils.normalize_signature(sig)
    if args in dispatcher.overloads or dispatcher.is_compiling or _inherits_options(dispatcher):
        return
    with contextlib.suppress(Exception):  # No fault of the cache may fail the program.
        function = dispatchers.function_of(dispatcher, True)
        call = serving.call_of(function, dispatchers.signature_of(args, returns))
        request = cache.start_lookup(function, call).request
        if history.find_change(request.program):
            return
        if found := _from_record(cache, request, args, is_callable=True):
            result = _LinkedResult._make(found)
            result.replayable = Replayable(dispatcher, args, returns, request.program)
            history.remember(request.program, result.replayable)
            dispatcher.add_overload(result)


def _inherits_options(dispatcher: Any) -> bool:
    """Whether numba would compile a function otherwise for this caller than for Python."""
    options, caller = dispatcher.targetoptions, targetconfig.ConfigStack.top_or_none()
    alone = InheritedOptions.of({"fastmath": False, "error_model": "python", **options})
    is_odd = caller is not None and (caller.forceinline or not caller.nrt)
    return is_odd or InheritedOptions.of(options) != alone


def _from_record(
    cache: CodeCache, request: Request, args: tuple[Any, ...], is_callable: bool
) -> Any:
    """Return the compile result in a request's record, which numba can link, or else None."""
    # The code for a function among the arguments would take the type of that function's clone.
    has_function = constants.functions_in(tuple(request.call.arguments.values()))
    if request.uncacheable_reason or has_function or current_session():
        return None
    try:
        request = request._replace(record_store=cache.records_for(request))
        result = import_whole("warmjit._numba.misses").result_in_record(request, is_callable)
    except Exception as error:
        if is_from_signal(error):
            raise
        return None
    return result if result and result.signature.args == args else None
