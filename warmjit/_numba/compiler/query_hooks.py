"""Hooks that record numba's typing queries in the current session, and inform its watch."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from numba.core import types

from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.session import CompilationSession, current_session
from warmjit._numba.extensions import registry
from warmjit._numba.extensions.registry import Topic, TypingQuery
from warmjit._numba.extensions.volatile import Watch
from warmjit._program import library

HOOKS = CompilerHooks()

#: Queries, each with the function or the Topic that it is about.
_Queries = Iterable[tuple[Any, TypingQuery]]
_ANY_ATTRIBUTE = Topic(registry.ANY_ATTRIBUTE)
_CAST = Topic(registry.CAST)
_CONSTANT = Topic(registry.CONSTANT)


def _records(name: str) -> Callable[[Callable[..., _Queries]], None]:
    """Decorate a function that returns the queries in a call of one of numba's methods.

    It gets that call's arguments, so its parameters have numba's names. This adds one frame fewer
    than `in_session`, which matters because a compile makes tens of thousands of these calls.
    """

    def decorate(queries_of: Callable[..., _Queries]) -> None:
        def make_hook(original: Any) -> Any:
            def hook(*args: Any, **kwargs: Any) -> Any:
                if session := current_session():
                    for about, query in queries_of(*args, **kwargs):
                        session.record_query(about, query)
                return original(*args, **kwargs)

            return hook

        HOOKS.add(name, make_hook)

    return decorate


@HOOKS.in_session("numba.core.types.functions:BaseFunction.get_call_type")
def _type_call(
    session: CompilationSession, original: Any, kind: Any, context: Any, args: Any, kws: Any
) -> Any:
    """Record a call. Ufuncs and stencils compile as they are typed, so they need more."""
    function = kind.typing_key
    if library.is_numba_class(type(function), "DUFunc", "GUFunc"):
        session.depend_on(function._dispatcher.py_func)
        session.current_log.has_ufunc_call |= not function._frozen
        if not function._frozen:
            session.record_query(function, _call_query(args, kws))
            signature = original(kind, context, args, kws)
            session.ufunc_calls[function, tuple(args)] = None
            return signature
    elif library.is_numba_class(type(function), "StencilFunc"):
        session.swap(function, "_type_cache")
        return session.run_logged(function, original, kind, context, args, kws)
    session.record_query(function, _call_query(args, kws))
    watch = session.watch
    if watch and watch.is_needed_for(*kind.templates) and registry.subject_of(function) is None:
        with watch.in_extension():
            signature = original(kind, context, args, kws)
            watch.note_types((signature.return_type, *signature.args) if signature else ())
            return signature
    return original(kind, context, args, kws)


@_records("numba.core.typing.context:BaseContext._resolve_builtin_function_type")
def _type_builtin_call(context: Any, func: Any, args: Any, kws: Any) -> _Queries:
    return [(func, _call_query(args, kws))]


@_records("numba.core.typing.context:BaseContext.find_matching_getattr_template")
def _type_getattr(context: Any, typ: Any, attr: str) -> _Queries:
    return _attribute_queries(typ, attr)


@_records("numba.core.typing.context:BaseContext.resolve_setattr")
def _type_setattr(context: Any, target: Any, attr: str, value: Any) -> _Queries:
    return _attribute_queries(target, attr)


@_records("numba.core.base:BaseContext.get_getattr")
def _lower_getattr(context: Any, typ: Any, attr: str) -> _Queries:
    return _attribute_queries(typ, attr)


@HOOKS.in_session("numba.core.base:BaseContext.get_function")
def _lower_call(
    session: CompilationSession,
    original: Any,
    context: Any,
    fn: Any,
    sig: Any,
    _firstcall: bool = True,
) -> Any:
    """Record the lowering of a call. The rule that this returns is watched when it is called."""
    signature = sig.as_function()
    key = fn.get_impl_key(signature) if isinstance(fn, types.Callable) else fn
    session.record_query(key, _query(*signature.args))
    rule = original(context, fn, sig, _firstcall)
    watch = session.watch
    if watch and _firstcall and watch.is_needed_for(rule._callable.func):
        return _WatchedRule(rule, watch)
    return rule


class _WatchedRule:
    """Stands for an extension's lowering rule, and has a watch follow its call."""

    def __init__(self, rule: Any, watch: Watch) -> None:
        self._rule, self._watch = rule, watch

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._watch.in_extension():
            return self._rule(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)


@_records("numba.core.base:BaseContext.cast")
def _lower_cast(context: Any, builder: Any, val: Any, fromty: Any, toty: Any) -> _Queries:
    return [(_CAST, _query(fromty, toty))]


@_records("numba.core.base:BaseContext.get_constant_generic")
def _lower_constant(context: Any, builder: Any, ty: Any, val: Any) -> _Queries:
    return [(_CONSTANT, _query(ty))]


@HOOKS.in_session("numba.core.interpreter:Interpreter.interpret")
def _translate(session: CompilationSession, original: Any, interpreter: Any, bytecode: Any) -> Any:
    """Tell the watch of each function that numba compiles or inlines."""
    if session.watch:
        session.watch.on_translation(bytecode.func_id.func)
    return original(interpreter, bytecode)


@HOOKS.in_session("numba.core.rewrites.registry:RewriteRegistry.apply")
def _rewrite(session: CompilationSession, original: Any, *args: Any) -> Any:
    with session.watch.rewriting() if session.watch else contextlib.nullcontext():
        return original(*args)


@HOOKS.in_session(
    "numba.core.pythonapi:PythonAPI.from_native_value",
    "numba.core.pythonapi:PythonAPI.to_native_value",
    "numba.core.pythonapi:PythonAPI.reflect_native_value",
)
def _convert(session: CompilationSession, original: Any, *args: Any, **kwargs: Any) -> Any:
    with session.watch.boxing() if session.watch else contextlib.nullcontext():
        return original(*args, **kwargs)


def _query(*kinds: Any, keywords: Any = (), attribute: str = "") -> TypingQuery:
    return tuple.__new__(TypingQuery, (kinds, keywords, attribute))  # Its own constructor is slow.


def _call_query(args: Any, kws: Any) -> TypingQuery:
    return _query(*args, keywords=tuple(dict(kws).items()) if kws else ())


@functools.cache
def _attribute_topic(name: str) -> Topic:
    return Topic(f"attribute {name}")


def _attribute_queries(kind: Any, name: str) -> _Queries:
    """Return two queries, since an extension can define this attribute or resolve any by name."""
    query = _query(kind, attribute=name)
    return [(_attribute_topic(name), query), (_ANY_ATTRIBUTE, query)]
