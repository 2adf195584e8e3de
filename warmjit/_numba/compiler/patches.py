"""Routes numba's caches to the World that this thread has entered, and notes its questions.

They also give it the world's level of CPU. Outside a world, each patched method does what it
did before.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from numba.core import base, codegen, generators, types
from numba.core.registry import CPUDispatcher
from numba.core.typing import context, templates
from numba.cpython import numbers as scalar_numbers
from numba.np.math import numbers as ufunc_numbers
from numba.np.ufunc import ufuncbuilder
from numba.parfors import array_analysis

from warmjit._numba.compiler import levels
from warmjit._numba.compiler.hooks import in_world
from warmjit._numba.compiler.lowering import SLICE_BOUND
from warmjit._numba.compiler.world import ADOPTED, Subject, World, entered
from warmjit._numba.extensions import registry
from warmjit._numba.extensions.registry import Question
from warmjit._program import library


def _watch(
    owner: type, name: str, questions: Callable[..., Iterable[tuple[Any, Question]]]
) -> None:
    """Like `in_world`, in one call: a compile comes by here tens of thousands of times."""
    method = getattr(owner, name)

    def watched(*args: Any, **kwargs: Any) -> Any:
        if world := entered():
            for about, question in questions(*args, **kwargs):
                world.ask(about, question)
        return method(*args, **kwargs)

    setattr(owner, name, watched)


@in_world(types.Dispatcher, "dispatcher")
def _dispatcher(world: World, method: Any, kind: Any) -> Any:
    found = method(kind)
    if isinstance(found, CPUDispatcher):
        if getattr(found, "world", None) is not world:
            found = world.twin(found)
        found = found.as_called()
        if found.is_compiling or not found._can_compile:  # Otherwise `compile` tells which part.
            world.use(found.py_func)
    return found


@in_world(templates._OverloadFunctionTemplate, "_get_impl")
def _overload(world: World, method: Any, template: Any, args: Any, kws: Any) -> Any:
    world.swap(type(template), "_impl_cache")
    return world.do((template.__class__, *args), method, template, args, kws)


@in_world(templates._IntrinsicTemplate, "generic")
def _intrinsic(world: World, method: Any, template: Any, args: Any, kws: Any) -> Any:
    world.swap(type(template), "_impl_cache")
    world.swap(type(template), "_overload_cache")
    return world.do((template.__class__, *args), method, template, args, kws)


@in_world(base.BaseContext, "compile_subroutine")
def _subroutine(world: World, method: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
    # numba reuses helpers such as complex division whatever options they were compiled under.
    fastmath = frozenset(target.fastmath.flags if target.fastmath else ())
    variety = (target.codegen(), fastmath, target.enable_boundscheck)
    shared, target.cached_internal_func = target.cached_internal_func, world.cache(variety, "")
    try:
        _, function, signature, *_ = args
        return world.do((function.__code__, signature), method, target, *args, **kwargs)
    finally:
        target.cached_internal_func = shared


@in_world(ufuncbuilder.UFuncDispatcher, "compile")
def _ufunc_loop(world: World, method: Any, inner: Any, *args: Any, **kwargs: Any) -> Any:
    with world.handing_down({**inner.targetoptions, **kwargs, "error_model": "numpy"}):
        return world.do(inner.py_func, method, inner, *args, **kwargs)


@in_world(types.BaseFunction, "get_call_type")
def _call(world: World, method: Any, kind: Any, typing: Any, args: Any, kws: Any) -> Any:
    key = kind.typing_key
    if library.is_numba_class(type(key), "DUFunc", "GUFunc"):
        world.use(key._dispatcher.py_func)
        if not key._frozen:
            world.ask(key, _call_question(args, kws))
            signature = method(kind, typing, args, kws)
            world.ufunc_calls[key, tuple(args)] = None
            return signature
    elif library.is_numba_class(type(key), "StencilFunc"):
        world.swap(key, "_type_cache")
        return world.do(key, method, kind, typing, args, kws)
    world.ask(key, _call_question(args, kws))
    return method(kind, typing, args, kws)


@in_world(generators.LowerYield, "__init__")
def _yield(world: World, method: Any, self: Any, lower: Any, point: Any, live_vars: Any) -> None:
    method(self, lower, point, sorted(live_vars))  # A set's order would follow the hash seed.


@in_world(codegen.CPUCodegen, "_pass_builder")
def _optimizer(world: World, method: Any, generator: Any, **kwargs: Any) -> Any:
    own, generator._tm = generator._tm, levels.machine(generator)
    try:
        return method(generator, **kwargs)
    finally:
        generator._tm = own


@in_world(codegen.JITCodeLibrary, "_finalize_specific")
def _machine_code(world: World, method: Any, library: Any) -> None:
    level = world.settings.get("level")
    if level is None:
        method(library)
    elif name := levels.instruction_beyond(library, level):
        world.gaps.append(f"it names the instruction {name}, which {level} may lack")
        method(library)
    else:
        levels.finalize(library, method)


def _overflow_flags(world: World, method: Any, kind: Any) -> Any:
    return method(kind) if ADOPTED in world.settings else []


in_world(scalar_numbers, "_int_arith_flags")(_overflow_flags)
in_world(ufunc_numbers, "_int_arith_flags")(_overflow_flags)


@in_world(array_analysis.ArrayAnalysis, "gen_explicit_neg")
def _negative_slice_bound(world: World, method: Any, *args: Any) -> Any:
    *_, statements, _ = args
    result = method(*args)
    setattr(statements[-1].value, SLICE_BOUND, True)
    return result


def _question(*kinds: Any, keywords: Any = (), attribute: str = "") -> Question:
    return tuple.__new__(Question, (kinds, keywords, attribute))  # Its own constructor is slow.


def _call_question(args: Any, kws: Any = ()) -> Question:
    return _question(*args, keywords=tuple(dict(kws).items()) if kws else ())


@functools.cache
def _attribute_subject(name: str) -> Subject:
    return Subject(f"attribute {name}")


def _attribute(kind: Any, name: str) -> list[tuple[Any, Question]]:
    question = _question(kind, attribute=name)
    return [(_attribute_subject(name), question), (_ANY_ATTRIBUTE, question)]


def _lowering(_: Any, function: Any, signature: Any, **__: Any) -> list[tuple[Any, Question]]:
    signature = signature.as_function()
    key = function.get_impl_key(signature) if isinstance(function, types.Callable) else function
    return [(key, _question(*signature.args))]


_ANY_ATTRIBUTE, _CAST, _CONSTANT = map(
    Subject, (registry.ANY_ATTRIBUTE, registry.CAST, registry.CONSTANT)
)
_typing, _target = context.BaseContext, base.BaseContext
_watch(_typing, "_resolve_builtin_function_type", lambda _, f, *call: [(f, _call_question(*call))])
_watch(_typing, "find_matching_getattr_template", lambda _, typ, attr: _attribute(typ, attr))
_watch(_typing, "resolve_setattr", lambda _, target, attr, value: _attribute(target, attr))
_watch(_target, "get_getattr", lambda _, typ, attr: _attribute(typ, attr))
_watch(_target, "get_function", _lowering)
_watch(_target, "cast", lambda _, builder, val, fromty, toty: [(_CAST, _question(fromty, toty))])
_watch(_target, "get_constant_generic", lambda _, builder, ty, val: [(_CONSTANT, _question(ty))])
