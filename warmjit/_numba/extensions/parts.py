"""Lists what each kind of Python object holds that extension code could depend on."""

from __future__ import annotations

import builtins
import collections
import dis
import functools
import importlib
import importlib.util
import sys
import types as pytypes
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xxhash
from numba.core import dispatcher, extending, types
from numba.core.ir import FreeVar, Global
from numba.core.typing.asnumbatype import as_numba_type

from warmjit._numba.extensions import purity
from warmjit._numba.extensions.origins import is_template
from warmjit._numba.extensions.registry import registry
from warmjit._numba.object_mode import enters_only_object_mode
from warmjit._program import bytecode, library, values
from warmjit._program.function import Jitted
from warmjit._program.snapshot import annotations_of, closure_of, resolved
from warmjit._program.values import Uncacheable

# Attributes that hold text for people, or what Python and numba remember from earlier use.
_NOISE = frozenset(
    """__doc__ __module__ __qualname__ __dict__ __weakref__ __annotations__ __firstlineno__
    __slotnames__ __static_attributes__ __abstractmethods__ _abc_impl _cloudpickle_submodules
    __annotate__ __annotate_func__ __annotations_cache__ _StructRefProxy__numba_ctor""".split()
)
_TEMPLATE_CACHES = ("_impl_cache", "_compiled_overloads", "_inline_overloads", "_overload_cache")
# The public attributes that numba and warmjit, and not the user, set on a dispatcher.
_DISPATCHER_FIELDS = frozenset(
    """doc func_code locals overloads py_func targetctx targetoptions typingctx
    original""".split()
)
# What identifies those of numba's types whose `key` holds an address or a cache.
_TYPE_FIELDS: dict[type, tuple[str, ...]] = {
    types.ClassType: ("class_name", "struct", "jit_methods", "jit_props", "jit_static_methods"),
    types.ClassInstanceType: ("class_type",),
    types.ClassDataType: ("class_type",),
    types.DeferredType: ("_define",),
    types.Function: ("typing_key",),
    types.Omitted: ("value",),
    types.Literal: ("literal_value",),
}
#: The kinds of function that an extension can overload.
ROUTINES = (pytypes.FunctionType, pytypes.BuiltinFunctionType, np.ufunc, extending._Intrinsic)
#: The class of the functions that `functools.cache` returns.
MEMO = type(functools.cache(len))
_DESCRIPTORS = (
    pytypes.GetSetDescriptorType,
    pytypes.MemberDescriptorType,
    pytypes.MethodDescriptorType,
    pytypes.WrapperDescriptorType,
    pytypes.ClassMethodDescriptorType,
)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def parts_of(value: Any) -> tuple[Any, ...]:
    """Return the values that make up an object's fingerprint. Raises Uncacheable."""
    kind = type(value)
    if isinstance(value, pytypes.FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, pytypes.ModuleType):
        purity.check_module(value)
        return _members({k: v for k, v in vars(value).items() if not k.startswith("__")})
    if isinstance(value, (np.ndarray, np.void)) and not value.dtype.hasobject:
        digest = xxhash.xxh3_128_hexdigest(values.contents(value))
        return kind, value.dtype, value.shape, value.strides, digest
    if isinstance(value, types.Type):
        return _type_parts(value)
    if isinstance(value, Jitted):
        function = value._function
        declared = [each.identity() for each in function.signatures]
        settings = (
            function.options,
            function.specs,
            function.loop,
            function.pinned,
            function.frozen,
        )
        return kind.__name__, function.py_func, *settings, *declared, _attributes(value)
    if isinstance(value, dispatcher.Dispatcher):
        fixed = [] if value._can_compile else value.nopython_signatures
        options = (value.targetoptions, value.locals, value._compiler.pipeline_class)
        signatures = [(each.return_type, each.args) for each in fixed]
        return kind, value.py_func, *options, *signatures, _attributes(value)
    if kind is MEMO:
        return (value.__wrapped__,)
    if isinstance(value, ROUTINES):
        return (purity.compiled_routine(value, overloaded=bool(registry.owned_by(value))),)
    if library.is_numba_class(kind, "StencilFunc"):
        return _stencil_parts(value)
    if isinstance(value, pytypes.CodeType):
        return (bytecode.read(value).digest,)
    if isinstance(value, _DESCRIPTORS) or kind.__name__ == "_tuplegetter":
        return kind.__name__, getattr(value, "__name__", None)
    return _instance_parts(value)


def _attributes(jitted: Any) -> tuple[Any, ...]:
    """Return the attributes that the user has set on a jitted function."""
    names = vars(jitted).keys() - _DISPATCHER_FIELDS
    return _members({name: vars(jitted)[name] for name in names if not name.startswith("_")})


def _function_parts(function: pytypes.FunctionType) -> tuple[Any, ...]:
    """Return a function's code, defaults and attributes, and all that it reads or imports."""
    reading = bytecode.read(function.__code__)
    closure = closure_of(function)
    head = (function.__name__, reading.digest, function.__defaults__, function.__kwdefaults__)
    if library.is_toolchain(function) or purity.is_standard(function.__globals__.get("__name__")):
        if registry.owned_by(function) or purity.is_pure(function.__globals__["__name__"]):
            wrapped = getattr(function, "__wrapped__", None)
            choices = getattr(function, "registry", None)  # Those of `singledispatch`.
            return *head, wrapped or _members(closure), choices
        raise Uncacheable(f"uses `{function.__module__}.{function.__name__}`")
    purity.check_names(reading.names)
    scope = _scope(function)
    paths = list(reading.paths)
    if reading.has_with:  # A block in object mode looks up its globals as it runs.
        outside = bytecode.around_with(function.__code__)[0]
        found = [value for path in outside for value in follow(scope, path)]
        if enters_only_object_mode(found):
            paths = [path for path in paths if path in outside or path[0] in closure]
    if reading.names & {"eval", "exec"}:
        paths += [(word,) for word in sorted(bytecode.mentions(function.__code__)) if word in scope]
    if ("globals",) in paths:
        paths += [(name,) for name in sorted(function.__globals__) if not name.startswith("__")]
    read = [follow(scope, path) for path in paths]
    imported = _imported(function, reading.names)
    return *head, *read, *imported, _members(vars(function)), _annotations(function)


def _scope(function: pytypes.FunctionType) -> Mapping[str, Any]:
    return collections.ChainMap(closure_of(function), function.__globals__, vars(builtins))


def _annotations(owner: pytypes.FunctionType | type) -> str:
    return values.without_addresses(repr(annotations_of(owner)))


def _check_typer(function: Any) -> None:
    """Raise Uncacheable if the outer code of an overload or intrinsic reads hidden state.

    That code runs in Python during the compile, so its results end up in the machine code.
    """
    if isinstance(function, pytypes.FunctionType) and not library.is_toolchain(function):
        code = function.__code__
        for path in bytecode.read(code).paths:
            if set(path) <= set(code.co_names):
                for value in follow(_scope(function), path):
                    purity.check_call(value)


def follow(scope: Mapping[str, Any], path: tuple[str, ...]) -> tuple[Any, ...]:
    """Follow a dotted name through modules, and return its value as a tuple of one or none."""
    if path[0] not in scope:
        return ()
    value = resolved(scope[path[0]])
    for name in path[1:]:
        if not isinstance(value, pytypes.ModuleType):
            break
        if not hasattr(value, name):
            return ()
        value = getattr(value, name)
    return (value,)


def _imported(function: pytypes.FunctionType, names: frozenset[str]) -> Iterator[Any]:
    """Yield what the function can take from each module that it imports."""
    for name, items in imports(function.__code__):
        try:
            name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            modules = [_import(name)]
            for item in items if hasattr(modules[0], "__path__") else ():
                if not hasattr(modules[0], item):
                    _import(f"{name}.{item}")
        except ImportError:
            yield name
            continue
        modules += [] if items else [sys.modules[name.partition(".")[0]]]
        for module in modules:
            for attribute in sorted(names & vars(module).keys()):
                value = resolved(vars(module)[attribute])
                if not isinstance(value, pytypes.ModuleType):
                    yield attribute, value
                elif value not in modules:
                    modules.append(value)


def _import(name: str) -> pytypes.ModuleType:
    package = name.partition(".")[0]
    if package not in sys.modules and purity.is_installed(package):
        raise Uncacheable(f"imports `{package}` inside a function")  # That could take seconds.
    return importlib.import_module(name)


@functools.lru_cache(maxsize=4096)
def imports(code: pytypes.CodeType) -> list[tuple[str, tuple[str, ...]]]:
    """Return each module that the code imports, with the names that it takes from that module."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    found = [
        ("." * steps[index - 2].argval + step.argval, steps[index - 1].argval or ())
        for index, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    return found + [each for inner in bytecode.nested(code) for each in imports(inner)]


def _class_parts(kind: type) -> tuple[Any, ...]:
    if library.is_numba_class(type(kind), "JitClassType"):
        return (vars(kind)["class_type"],)
    is_standard = purity.is_standard(kind.__module__) and library.is_named(kind)
    if is_standard and registry.owned_by(kind):
        return (kind.__module__, kind.__qualname__)
    if is_standard or not is_python_class(kind):
        return (purity.compiled_routine(kind, overloaded=False),)
    members = dict(vars(kind))
    if is_template(kind):
        _check_typer(getattr(kind, "_overload_func", getattr(kind, "_definition_func", None)))
        for name in ("key", *_TEMPLATE_CACHES):  # The registry accounts for the key.
            members.pop(name, None)
        return kind.__bases__, _members(members)
    annotations = _annotations(kind)
    return (
        kind.__name__,
        kind.__bases__,
        as_numba_type.lookup.get(kind),
        annotations,
        _members(members),
    )


def _type_parts(kind: Any) -> tuple[Any, ...]:
    """Return what identifies one of numba's types in every process."""
    if not library.is_toolchain(type(kind)):
        cached = functools.cached_property
        own = {k: v for k, v in vars(kind).items() if type(getattr(type(kind), k, 0)) is not cached}
        own |= {k: values.without_addresses(v) for k, v in own.items() if type(v) is str}
        return type(kind), _members(own | {"_code": None})  # That is numba's serial number.
    if isinstance(kind, types.Dispatcher):
        return type(kind), kind._get_object()
    if isinstance(kind, (types.ExternalFunction, types.ExternalFunctionPointer)):
        return type(kind), kind.key
    fields = next((names for cls, names in _TYPE_FIELDS.items() if isinstance(kind, cls)), None)
    return type(kind), *fields_of(kind, fields or ("key",))


def _stencil_parts(stencil: Any) -> tuple[Any, ...]:
    """Return a stencil's parts. It read its globals when it was defined, so its IR has them."""
    code = stencil.kernel_ir.func_id.code
    read = {
        statement.value.name: statement.value.value
        for block in stencil.kernel_ir.blocks.values()
        for statement in block.body
        if isinstance(getattr(statement, "value", None), (Global, FreeVar))
    }
    paths = bytecode.read(code).paths
    return code, stencil.mode, stencil.options, *[follow(read, path) for path in paths]


def _instance_parts(value: Any) -> tuple[Any, ...]:
    """Return an instance's class, items and attributes. Raises Uncacheable if any are hidden."""
    kind = type(value)
    if values.is_pointer(value):
        raise Uncacheable("holds a raw address")
    purity.check_instance(value)
    base = next(cls for cls in kind.__mro__ if not is_python_class(cls))
    items: tuple[Any, ...]
    if isinstance(value, Mapping) and base is not object:
        items = (*value.items(), getattr(value, "default_factory", None))
    elif base in (set, frozenset):
        items = (frozenset(value),)
    elif issubclass(base, (list, tuple, bytearray, collections.deque)):
        items = tuple(value)
    elif base in (int, float, str, bytes):
        items = (base.__getnewargs__(value),)
    elif (base.__module__, base.__name__) == ("builtins", "sentinel"):  # From Python 3.15 on.
        items = (value.__name__, repr(value))
    elif base in (object, pytypes.SimpleNamespace):
        items = ()
    else:
        raise Uncacheable(f"holds an object of type {kind.__name__}")
    slots = {
        name: getattr(value, name, None)
        for cls in kind.__mro__
        for name, member in vars(cls).items()
        if isinstance(member, pytypes.MemberDescriptorType) and is_python_class(cls)
    }
    owner = kind if is_python_class(kind) else kind.__name__
    return owner, items, _members(slots | getattr(value, "__dict__", {}))


def is_python_class(kind: type) -> bool:
    """Whether a `class` statement made this class, so that its state can be read."""
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def _members(members: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple((name, members[name]) for name in sorted(members.keys() - _NOISE))


def fields_of(value: Any, names: Iterable[str]) -> tuple[Any, ...]:
    """Return the values of the named attributes."""
    return tuple(getattr(value, name) for name in names)
