"""Lists what each kind of Python object holds that extension code could depend on."""

from __future__ import annotations

import collections
import functools
import types as pytypes
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numba.core import dispatcher, extending, types
from numba.core.ir import FreeVar, Global
from numba.core.typing.asnumbatype import as_numba_type

from warmjit._numba.extensions import c_functions, purity, reads
from warmjit._numba.extensions.origins import is_template
from warmjit._numba.extensions.registry import registry
from warmjit._program import bytecode, library, values
from warmjit._program.function import Jitted
from warmjit._program.snapshot import annotations_of, closure_of
from warmjit._program.values import Uncacheable

# Attributes that hold text for people, or what Python and numba remember from earlier use.
_NOISE = frozenset(
    """__doc__ __module__ __qualname__ __dict__ __weakref__ __annotations__ __firstlineno__
    __slotnames__ __static_attributes__ __abstractmethods__ _abc_impl _cloudpickle_submodules
    __annotate__ __annotate_func__ __annotations_cache__ _StructRefProxy__numba_ctor""".split()
)
# The special names of a module that its author sets, and not Python.
_MODULE_FIELDS = ("__version__", "__version_info__", "__getattr__")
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
_BOUND = (pytypes.BuiltinMethodType, pytypes.MethodWrapperType)
_CYTHON_FUNCTIONS = ("cython_function_or_method", "fused_cython_function")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class CachedAttribute:
    """A cached property of one object. A fingerprint covers it only if a compile found it set."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name

    @classmethod
    def of(cls, owner: Any, name: str) -> CachedAttribute:
        """Return the one instance for an attribute, since a session compares them by identity."""
        return _cached_attributes.setdefault((id(owner), name), cls(owner, name))

    def get(self) -> Any:
        """Return the value, which this may compute. Raises Uncacheable."""
        try:
            return getattr(self.owner, self.name)
        except Exception as error:  # It is the extension's code.
            raise Uncacheable(f"has a `{self.name}` that raises {type(error).__name__}") from None


_cached_attributes: weakref.WeakValueDictionary[tuple[int, str], CachedAttribute]
_cached_attributes = weakref.WeakValueDictionary()


class Member(NamedTuple):
    """An attribute of an installed class. It matters that it is opaque only if code names it."""

    name: str
    value: Any


def cached_properties(kind: type) -> list[str]:
    """Name the attributes that an installed class computes at their first use, and then keeps."""
    return sorted(
        name
        for base in kind.__mro__
        if is_python_class(base) and purity.is_installed_class(base)
        for name, member in vars(base).items()
        if "cached" in type(member).__name__.lower() and not hasattr(type(member), "__set__")
    )


def memos_of(module: pytypes.ModuleType) -> dict[str, Any]:
    """Return the `functools.cache` functions of an installed module, which count only if named."""
    members = vars(module) if purity.is_installed_code(vars(module)) else {}
    return {name: value for name, value in members.items() if type(value) is MEMO}


def parts_of(value: Any) -> tuple[Any, ...]:
    """Return the values that make up an object's fingerprint. Raises Uncacheable."""
    kind = type(value)
    if kind is reads.Reads:
        return tuple(value.items())
    if kind is CachedAttribute:
        return (value.get(),)
    if found := c_functions.parts_of(value):
        return found
    if isinstance(value, pytypes.FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, pytypes.ModuleType):
        purity.check_module(value)
        names = (k for k in vars(value) if not k.startswith("__") or k in _MODULE_FIELDS)
        idle = memos_of(value)
        return _members({name: None if name in idle else vars(value)[name] for name in names})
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
    if kind in _BOUND and not isinstance(value.__self__, (type, pytypes.ModuleType, type(None))):
        return value.__name__, value.__self__
    if isinstance(value, ROUTINES) or kind.__name__ in _CYTHON_FUNCTIONS:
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
    """Return a function's code, defaults and attributes, and what it reads.

    The hasher adds the globals of an installed function, and only if that function has run.
    """
    code, scope = function.__code__, function.__globals__
    is_library = library.is_toolchain(function) or purity.is_standard(scope.get("__name__"))
    is_installed = is_library or purity.is_installed_code(scope)
    digest = reads.quick_digest(code) if is_installed else bytecode.read(code).digest
    head = (function.__name__, digest, function.__defaults__, function.__kwdefaults__)
    if is_library:
        if registry.owned_by(function) or purity.is_pure(scope["__name__"]):
            wrapped = getattr(function, "__wrapped__", None)
            choices = getattr(function, "registry", None)  # Those of `singledispatch`.
            return *head, wrapped or _members(closure_of(function)), choices
        raise Uncacheable(f"uses `{function.__module__}.{function.__name__}`")
    read = (reads.of_closure(function), *(() if is_installed else reads.of_globals(function)))
    return *head, *read, _members(vars(function)), _annotations(function)


def _annotations(owner: pytypes.FunctionType | type) -> str:
    return values.without_addresses(repr(annotations_of(owner)))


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
        for name in ("key", *_TEMPLATE_CACHES):  # The registry accounts for the key.
            members.pop(name, None)
        return kind.__bases__, _members(members)
    # numba reads the attributes of its own classes' subclasses, and nothing watches it do so.
    if purity.is_installed_class(kind) and not any(map(_is_from_numba, kind.__mro__)):
        members = {name: Member(name, _readable(value)) for name, value in members.items()}
    annotations = _annotations(kind)
    return (
        kind.__name__,
        kind.__bases__,
        type(kind) if is_python_class(type(kind)) else None,
        as_numba_type.lookup.get(kind),
        annotations,
        _members(members),
    )


def _readable(member: Any) -> Any:
    """Return what stands for an attribute of an installed class, if it is a compiled property."""
    kind = type(member)
    if hasattr(kind, "__get__") and purity.is_installed_class(kind) and not is_python_class(kind):
        return kind, getattr(member, "fget", None)
    return member


def _is_from_numba(kind: type) -> bool:
    return str(kind.__module__).startswith("numba.")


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
    return code, stencil.mode, stencil.options, *[reads.follow(read, path) for path in paths]


def _instance_parts(value: Any) -> tuple[Any, ...]:
    """Return an instance's class, items and attributes. Raises Uncacheable if any are hidden."""
    kind = type(value)
    if values.is_pointer(value):
        raise Uncacheable("holds a raw address")
    purity.check_instance(value)
    if is_python_class(kind) and purity.is_standard(kind.__module__) and not purity.name_of(kind):
        # An opaque class makes its instance opaque. The state of `os.environ` must be in no key.
        _class_parts(kind)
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
    members = slots | getattr(value, "__dict__", {})
    for name in cached_properties(kind):
        members.pop(name, None)
    return owner, items, _members(members)


def is_python_class(kind: type) -> bool:
    """Whether a `class` statement made this class, so that its state can be read."""
    if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return False
    # The classes of Cython and pybind11 have those flags too, but allocate their instances in C.
    return getattr(vars(kind).get("__new__"), "__self__", None) is not kind


def _members(members: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple((name, members[name]) for name in sorted(members.keys() - _NOISE))


def fields_of(value: Any, names: Iterable[str]) -> tuple[Any, ...]:
    """Return the values of the named attributes."""
    return tuple(getattr(value, name) for name in names)
