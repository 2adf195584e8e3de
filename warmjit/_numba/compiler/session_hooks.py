"""Hooks that make numba use the current session's caches, clones and CPU level.

Outside a session, each hooked method does for numba's own functions what it does in numba.
"""

from __future__ import annotations

from typing import Any

from numba.core.registry import CPUDispatcher

from warmjit._base.protection import checkpoint
from warmjit._numba.compiler import levels, loops
from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.session import CompilationSession, any_session, current_session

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
    return session.run_logged((template.__class__, *args), original, template, args, kws)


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
    """Handle Ctrl-C between numba's passes, and tell the watch what each pass works on."""
    checkpoint()
    if session.watch is None:
        return original(*args)
    state = args[-1]
    with session.watch.compiling(getattr(state.get("func_id"), "func", None), state.get("args")):
        return original(*args)


@HOOKS.in_session("numba.core.codegen:CPUCodegen._pass_builder")
def _optimize_for_level(
    session: CompilationSession, original: Any, codegen: Any, **kwargs: Any
) -> Any:
    numbas_machine, codegen._tm = codegen._tm, levels.machine(codegen)
    try:
        return original(codegen, **kwargs)
    finally:
        codegen._tm = numbas_machine


@HOOKS.in_session("numba.core.codegen:JITCodeLibrary._finalize_specific")
def _emit_for_level(session: CompilationSession, original: Any, library: Any) -> None:
    level = session.cpu_level
    if level is None:
        original(library)
    elif name := levels.instruction_beyond(library, level):
        reason = f"it names the instruction {name}, which {level} may lack"
        session.uncacheable_reasons.append(reason)
        original(library)
    else:
        levels.finalize(library, original)
