"""Hooks that make numba use the current session's caches, clones and CPU level.

Outside a session, each hooked method does for numba's own functions what it does in numba.
"""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import BaseNativeLowering

from warmjit._base.protection import checkpoint
from warmjit._numba.compiler import levels, libraries, loops, wrappers
from warmjit._numba.compiler.clones import Overload
from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.session import (
    CompilationSession,
    NeedsEveryCompile,
    any_session,
    current_session,
)

HOOKS = CompilerHooks()


@HOOKS.in_session("numba.core.types.functions:Dispatcher.dispatcher")
def _use_clone(session: CompilationSession, original: Any, kind: Any) -> Any:
    """Have a call of a numba dispatcher go to the session's clone of it."""
    callee = original(kind)
    if isinstance(callee, CPUDispatcher):
        callee = session.clone_of(callee).for_current_caller()
        # Otherwise numba calls `Clone.compile`, which depends on the log of one signature only.
        if callee.is_compiling or not callee._can_compile:
            session.depend_on(callee.py_func)
    return callee


@HOOKS.in_session("numba.core.typing.templates:_OverloadFunctionTemplate._get_impl")
def _compile_overload(
    session: CompilationSession, original: Any, template: Any, args: Any, kws: Any
) -> Any:
    session.swap(type(template), "_impl_cache")
    log = session.log_of((template.__class__, *args))
    session.overloads.append(Overload(type(template), tuple(args), tuple(kws.items()), log))
    try:
        return session.run_logged(log, original, template, args, kws)
    finally:
        session.overloads.pop()


@HOOKS.in_session("numba.core.typing.templates:_OverloadFunctionTemplate._get_jit_decorator")
def _mark_implementation(session: CompilationSession, original: Any, template: Any) -> Any:
    """Have the clone of an overload's implementation know the call that it was chosen for."""
    jit, overload = original(template), session.overloads[-1] if session.overloads else None

    def decorate(options: Any, function: Any) -> Any:
        dispatcher = jit(**options)(function)
        if type(dispatcher) is CPUDispatcher and overload and overload.template is type(template):
            session.clone_of(dispatcher)._overload = overload
        return dispatcher

    return lambda **options: functools.partial(decorate, options)


@HOOKS.in_session("numba.core.typing.templates:_IntrinsicTemplate.generic")
def _type_intrinsic(
    session: CompilationSession, original: Any, template: Any, args: Any, kws: Any
) -> Any:
    session.swap(type(template), "_impl_cache")
    session.swap(type(template), "_overload_cache")
    return session.run_logged((template.__class__, *args), original, template, args, kws)


@HOOKS.in_session("numba.core.base:BaseContext.compile_subroutine")
def _compile_helper(
    session: CompilationSession, original: Any, context: Any, *args: Any, **kwargs: Any
) -> Any:
    """Cache helpers such as complex division by their options, which numba's own cache ignores."""
    fastmath = frozenset(context.fastmath.flags if context.fastmath else ())
    cache = session.cache((context.codegen(), fastmath, context.enable_boundscheck), "")
    numbas_cache, context.cached_internal_func = context.cached_internal_func, cache
    try:
        _, function, signature, *_ = args
        key = function.__code__, signature
        return session.run_logged(key, original, context, *args, **kwargs)
    finally:
        context.cached_internal_func = numbas_cache


@HOOKS.in_session("numba.core.base:BaseContext._compile_subroutine_no_cache")
def _link_or_compile_helper(
    session: CompilationSession,
    original: Any,
    context: Any,
    builder: Any,
    impl: Any,
    sig: Any,
    locals: Any = None,
    flags: Any = None,
) -> Any:
    compile_it = functools.partial(original, context, builder, impl, sig, locals, flags)
    if type(impl) is not FunctionType or not session.defers_machine_code:
        return compile_it()
    libraries.DEFERRED_HELPERS.add(impl)
    if session.records:
        result, is_reused = session.records.helper(context, impl, (sig, locals, flags), compile_it)
    else:
        result, is_reused = compile_it(), False
    if session.tally:
        session.tally.add(result.library, impl, is_reused)
    return result


@HOOKS.in_session("numba.core.types.function_type:UndefinedFunctionType.get_precise")
def _choose_signature(session: CompilationSession, original: Any, kind: Any) -> Any:
    """Give up records where numba types a choice of functions by the first signature they got."""
    if session.records:
        raise NeedsEveryCompile
    return original(kind)


@HOOKS.replaces("numba.np.ufunc.ufuncbuilder:UFuncDispatcher.compile")
def _compile_ufunc_body(original: Any, dispatcher: Any, *args: Any, **kwargs: Any) -> Any:
    """Do for the function inside a ufunc what `Clone.compile` does for any other."""
    has_our_rules = loops.has_our_rules(dispatcher)
    if not has_our_rules and current_session() is None:
        return original(dispatcher, *args, **kwargs)
    options = {**dispatcher.targetoptions, **kwargs, "error_model": "numpy"}
    with (
        any_session() as session,
        session.as_caller(options, has_our_rules or session.has_our_rules),
    ):
        return session.run_logged(dispatcher.py_func, original, dispatcher, *args, **kwargs)


@HOOKS.in_session(
    "numba.core.caching:Cache.load_overload", "numba.core.caching:Cache.save_overload"
)
def _skip_disk_cache(session: CompilationSession, original: Any, *args: Any, **kwargs: Any) -> None:
    """Keep numba's own disk cache, which can be stale, out of the session's compiles."""


@HOOKS.in_session("numba.core.compiler_machinery:PassManager._runPass")
def _run_pass(session: CompilationSession, original: Any, *args: Any) -> Any:
    """Handle Ctrl-C between numba's passes, choose their library, and inform the watch."""
    checkpoint()
    *_, compiler_pass, state = args
    if isinstance(compiler_pass, BaseNativeLowering) and session.defers_machine_code:
        if libraries.may_defer(state):
            state.library = levels.deferred_library(session, state.func_id.func_qualname)
    if session.watch is None:
        return original(*args)
    with session.watch.compiling(getattr(state.get("func_id"), "func", None), state.get("args")):
        return original(*args)


@HOOKS.in_session("numba.core.codegen:CPUCodegen._pass_builder")
def _optimize_for_level(
    session: CompilationSession, original: Any, codegen: Any, **kwargs: Any
) -> Any:
    numbas_machine, codegen._tm = codegen._tm, levels.machine(codegen, session.cpu_level)
    try:
        return original(codegen, **kwargs)
    finally:
        codegen._tm = numbas_machine


@HOOKS.in_session("numba.core.codegen:JITCodeLibrary._finalize_specific")
def _emit_for_level(session: CompilationSession, original: Any, library: Any) -> None:
    level, reasons = session.cpu_level, session.uncacheable_reasons
    has_code = library._object_caching_enabled and library._compiled_object
    if level and not has_code and levels.suits(library._final_module, level, reasons):
        levels.finalize(library, level, original)
    else:
        original(library)


@HOOKS.in_session(
    "numba.core.lowering:BaseLower.create_cpython_wrapper",
    "numba.core.lowering:BaseLower.create_cfunc_wrapper",
)
def _put_off_wrapper(session: CompilationSession, original: Any, lower: Any, *args: Any) -> None:
    if not wrappers.are_put_off(lower):
        original(lower, *args)


@HOOKS.in_session("numba.core.cpu:CPUContext.get_executable")
def _put_off_entry_point(
    session: CompilationSession, original: Any, context: Any, library: Any, *args: Any
) -> Any:
    if type(library) is not libraries.DeferredLibrary or library.is_loaded:
        return original(context, library, *args)
    library._ensure_finalized()
    return libraries.NoEntryPoint()


@HOOKS.replaces("numba.core.codegen:CPUCodeLibrary.add_linking_library")
def _prepare_linked_code(original: Any, library: Any, linked: Any) -> None:
    """Prepare a deferred library that ordinary code links, since that code may run where it is."""
    original(library, linked)
    if type(linked) is libraries.DeferredLibrary and type(library) is not type(linked):
        linked.prepare_for_running()
