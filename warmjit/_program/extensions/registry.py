"""Finds what code outside numba has put into numba's registries."""

from __future__ import annotations

import _thread
import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba.core import errors, imputils, pythonapi, types
from numba.core.base import OverloadSelector
from numba.core.datamodel import default_manager
from numba.core.registry import cpu_target
from numba.core.rewrites import rewrite_registry
from numba.core.typing import templates
from numba.core.typing.typeof import typeof_impl

from warmjit._lean import NamedTuple
from warmjit._program import library
from warmjit._program.names import closure_of

# The subjects of the compiler's questions, besides each function and each attribute.
ANY_ATTRIBUTE = "any attribute"
CAST = "cast"
CONSTANT = "constant"
EVERYTHING = "the compiler"

_CODE = (FunctionType, staticmethod, classmethod, functools.partial)
_OUR_TARGETS = ("generic", "cpu", "CPU")
# numba registers these by itself, once the template that they serve is first used.
_DERIVED = ("_OverloadAttributeTemplate.", "_OverloadMethodTemplate.")


class Opaque(NamedTuple):
    """In a stored question, a type that another process cannot rebuild."""

    #: The names of its class and of that one's bases.
    classes: tuple[str, ...]


class Question(NamedTuple):
    """Something that the compiler looked up: a call, an attribute, a cast or a constant."""

    types: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()
    attribute: str = ""


class Registration(NamedTuple):
    subject: str
    #: The objects that make it what it is.
    parts: tuple[Any, ...]
    #: Whether it offers an answer. Errs towards yes.
    answers: Callable[[Question], bool]

    @property
    def identity(self) -> tuple[int, ...]:
        """Names it for as long as it is kept alive."""
        return tuple(map(id, self.parts))


def subject_of(key: Any) -> str | None:
    """The name of something callable in numba's own vocabulary; None for one of the user's."""
    if isinstance(key, str):
        return f"function {key}"
    if isinstance(key, tuple):  # A type and the name of one of its methods.
        return f"method {key[-1]}"
    if isinstance(key, types.Type):
        key = type(key)
    name = library.library_name(key)
    return f"function {name}" if name else None


class _Registry:
    def __init__(self) -> None:
        self._lock = _thread.RLock()
        self._owned: dict[int, list[tuple[Any, ...]]] = {}
        self._shared: list[Registration] = []
        self._lists: dict[int, Any] = {}
        self._modules = 0
        self._taken: dict[int, int] = {}
        self._templates: set[type] = set()
        self._rows: list[tuple[Any, Any]] = []
        self._owned_rows: dict[int, list[tuple[Any, ...]]] = {}
        self._shared_rows: list[Registration] = []

    def owned_by(self, value: object) -> list[tuple[Any, ...]]:
        """The parts of each registration for a function or class of the user's."""
        return [*self._owned.get(id(value), ()), *self._owned_rows.get(id(value), ())]

    def shared(self) -> list[Registration]:
        """The registrations that code can use without naming anything of the user's."""
        return [*self._shared, *self._shared_rows]

    def update(self) -> None:
        with self._lock:
            for registry in self._registries():
                if isinstance(registry, templates.Registry):
                    self._read_typing(registry)
                else:
                    self._read_lowering(registry)
            self._read_tables()

    def _registries(self) -> list[Any]:
        found = [templates.builtin_registry, imputils.builtin_registry]
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            names = [n for n in list(sys.modules) if n.startswith("numba.") and ".cuda" not in n]
            found += [getattr(sys.modules.get(n), "__dict__", {}).get("registry") for n in names]
        for name in ("_toplevel_typing_context", "_toplevel_target_context"):
            found += getattr(vars(cpu_target).get(name), "_registries", ())
        kinds = (templates.Registry, imputils.Registry)
        self._lists |= {id(each): each for each in found if isinstance(each, kinds)}
        return list(self._lists.values())

    def _new(self, items: list[Any]) -> list[Any]:
        """These lists only ever grow."""
        start = self._taken.get(id(items), 0)
        new = items[start:]
        self._taken[id(items)] = start + len(new)
        return new

    def _read_typing(self, registry: Any) -> None:
        for template in self._new(registry.functions):
            self._add_template(template.key, template)
        for value, kind in self._new(registry.globals):
            for template in getattr(kind, "templates", ()):
                self._add_template(value, template)
            if not hasattr(kind, "templates") and subject_of(value) is None:
                self._owned.setdefault(id(value), []).append((kind,))
        for template in self._new(registry.attributes):
            if _is_for_us(template) and (is_foreign(template) or _is_foreign_type(template.key)):
                name = getattr(template, "_attr", None)
                answers = functools.partial(_has_attribute, template)
                subject = f"attribute {name}" if name else ANY_ATTRIBUTE
                self._shared.append(Registration(subject, (template.key, template), answers))

    def _add_template(self, key: Any, template: Any) -> None:
        if template not in self._templates and _is_for_us(template):
            self._templates.add(template)
            self._add(key, template, (template,), functools.partial(_types_call, template))

    def _read_lowering(self, registry: Any) -> None:
        for code, key, formal in self._new(registry.functions):
            if code is not key and not _is_derived(code):  # An intrinsic is its own key.
                self._add(key, code, (formal, code), functools.partial(_matches, formal))
        rows = [
            (f"attribute {name}" if name else ANY_ATTRIBUTE, code, formal[:1])
            for items in (registry.getattrs, registry.setattrs)
            for code, name, formal in self._new(items)
        ]
        rows += [(CAST, code, formal) for code, formal in self._new(registry.casts)]
        rows += [(CONSTANT, code, formal) for code, formal in self._new(registry.constants)]
        for subject, code, formal in rows:
            if not _is_derived(code) and (is_foreign(code) or any(map(_is_foreign_type, formal))):
                answers = functools.partial(_matches, formal)
                self._shared.append(Registration(subject, (formal, code), answers))

    def _add(self, key: Any, code: Any, parts: tuple[Any, ...], answers: Any) -> None:
        subject = subject_of(key)
        if subject is None:
            self._owned.setdefault(id(key), []).append(parts)
        elif is_foreign(code):
            self._shared.append(Registration(subject, parts, answers))

    def _read_tables(self) -> None:
        """Data models, boxing, `typeof` and rewrites, where a new row can replace an old one."""
        boxing = (pythonapi._boxers, pythonapi._unboxers, pythonapi._reflectors)
        tables = [default_manager._handlers, typeof_impl.registry, *(t.functions for t in boxing)]
        rows = [row for table in tables for row in list(table.items())]
        rows += [(kind, r) for kind, each in rewrite_registry.rewrites.items() for r in each]
        if rows == self._rows:
            return
        owned: dict[int, list[tuple[Any, ...]]] = {}
        shared = []
        for key, code in rows:
            if isinstance(key, type) and not library.is_toolchain(key):
                if types.Type in key.__mro__ or is_foreign(code):
                    owned.setdefault(id(key), []).append((code,))
            elif is_foreign(code):
                shared.append(Registration(EVERYTHING, (key, code), lambda _: True))
        self._rows, self._owned_rows, self._shared_rows = rows, owned, shared


def is_foreign(value: Any, depth: int = 3) -> bool:
    """Whether a function or template is from outside numba, or wraps one that is."""
    inner: Any = ()
    if isinstance(value, (staticmethod, classmethod)):
        return is_foreign(value.__func__, depth)
    if isinstance(value, functools.partial):
        inner = (value.func, *value.args)
    elif isinstance(value, FunctionType):
        if not library.is_toolchain(value):
            return True
        inner = closure_of(value).values() if value.__closure__ else ()
    elif isinstance(value, type):
        if not all(map(library.is_toolchain, value.__mro__)):
            return True
        if is_template(value):
            inner = [v for name, v in vars(value).items() if name != "key" and type(v) in _CODE]
    elif callable(value):
        return not library.is_toolchain(type(value))
    return depth > 0 and any(is_foreign(item, depth - 1) for item in inner)


def is_template(kind: type) -> bool:
    # `issubclass` would ask each of the thousands of subclasses of these abstract classes.
    return templates.FunctionTemplate in kind.__mro__ or templates.AttributeTemplate in kind.__mro__


def is_inserted(value: object) -> bool:
    """Whether numba can type `value`, whatever the registries say."""
    context = vars(cpu_target).get("_toplevel_typing_context")
    return context is not None and context._lookup_global(value) is not None


def is_known_class(kind: type) -> bool:
    """Whether numba gives a meaning to this class of the user's."""
    registry.update()
    return bool(registry.owned_by(kind)) or is_inserted(kind) or issubclass(kind, types.Type)


def _is_foreign_type(kind: Any) -> bool:
    return not library.is_toolchain(kind if isinstance(kind, type) else type(kind))


def _is_for_us(template: Any) -> bool:
    return (getattr(template, "metadata", None) or {}).get("target", "generic") in _OUR_TARGETS


def _is_derived(code: Any) -> bool:
    if isinstance(code, FunctionType):
        code = closure_of(code).get("real_impl", code)
    return bool(getattr(code, "__qualname__", "").startswith(_DERIVED))


def _matches(formal: tuple[Any, ...], question: Question) -> bool:
    """Whether a lowering rule is for these types."""
    if formal and isinstance(formal[-1], types.VarArg):
        formal = formal[:-1] + (formal[-1].dtype,) * (len(question.types) - len(formal) + 1)
    return len(formal) == len(question.types) and all(map(_is_a, question.types, formal))


def _is_a(actual: Any, formal: Any) -> bool:
    if isinstance(actual, Opaque):
        name = (formal if isinstance(formal, type) else type(formal)).__name__
        return formal == types.Any or name in actual.classes
    match = OverloadSelector()._match
    return bool(match(formal, actual) or match(formal, types.unliteral(actual)))


def _has_attribute(template: Any, question: Question) -> bool:
    named = hasattr(template, "_attr") or hasattr(template, f"resolve_{question.attribute}")
    general = template.generic_resolve is not NotImplemented
    return (named or general) and _is_a(question.types[0], template.key)


def _types_call(template: Any, question: Question) -> bool:
    """Put the question to the template again, without compiling its answer."""
    keywords = dict(question.keywords)
    if any(isinstance(kind, Opaque) for kind in (*question.types, *keywords.values())):
        return True
    for convert in (lambda kind: kind, types.unliteral):
        args = tuple(map(convert, question.types))
        named = {name: convert(kind) for name, kind in keywords.items()}
        try:
            if function := getattr(template, "_overload_func", None):
                answer = function(*args, **named)
            else:
                answer = template(cpu_target.typing_context).apply(args, named)
        except (errors.NumbaError, TypeError):
            continue
        except Exception:  # It is the user's code, and the compiler will report the fault.
            return True
        if answer is not None:
            return True
    return False


registry = _Registry()
