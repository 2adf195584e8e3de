"""Finds what code outside numba has put into numba's registries.

While numba compiles, it makes *typing queries*: it looks up how to type or lower a call, an
attribute, a cast or a constant. The *subject* of a query is a text that says what was looked up,
such as "function numpy.sum" or "attribute shape". Each registration serves one subject.
"""

from __future__ import annotations

import _thread
import collections
import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from numba.core import errors, imputils, pythonapi, types
from numba.core.base import OverloadSelector
from numba.core.datamodel import default_manager
from numba.core.registry import cpu_target
from numba.core.rewrites import rewrite_registry
from numba.core.typing import templates
from numba.core.typing.typeof import typeof_impl

from warmjit._numba.extensions.origins import is_derived, is_foreign, is_foreign_type
from warmjit._numba.extensions.origins import subject_of as subject_of
from warmjit._program import library

# The subjects of queries, besides one for each function and one for each attribute.
ANY_ATTRIBUTE = "any attribute"
CAST = "cast"
CONSTANT = "constant"
#: The subject of a registration that could affect any compile, such as a rewrite.
EVERYTHING = "the compiler"
# The kinds of table in which such a registration is a row.
REWRITES, BOXING, TYPES, PATCHES = "rewrites", "boxing", "types", "patches"

_OUR_TARGETS = ("generic", "cpu", "CPU")


class Topic(NamedTuple):
    """What a query is about when that is not a function: an attribute, a cast or a constant."""

    text: str


def subject_about(about: Any) -> str | None:
    """Return the subject of queries about a Topic or a function, or None if it is the user's."""
    return about.text if type(about) is Topic else subject_of(about)


class UnportableType(NamedTuple):
    """Stands, in a stored query, for a type that another process cannot rebuild."""

    #: The names of the type's class and of its base classes.
    classes: tuple[str, ...]
    #: If it is the type of a module, the module's name.
    module: str = ""


class TypingQuery(NamedTuple):
    """The types with which the compiler looked up a call, an attribute, a cast or a constant."""

    types: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()
    attribute: str = ""


class Registration(NamedTuple):
    """A template, lowering rule or table row that extends something which numba already knows."""

    subject: str
    #: The objects whose fingerprint stands for the registration.
    parts: tuple[Any, ...]
    #: Tells whether the registration applies to a query. If in doubt, it says yes.
    answers: Callable[[TypingQuery], bool]
    #: The modules of numba that registered a competitor earlier. The order decides which one wins.
    after: tuple[str, ...] = ()
    #: For a row of one of numba's tables, the kind of that table.
    table: str = ""

    @property
    def identity(self) -> tuple[int, ...]:
        """A value that identifies the registration for as long as it is alive."""
        return tuple(map(id, self.parts))


class _Registry:
    """An index of numba's registries, which `update` brings up to date."""

    def __init__(self) -> None:
        self._lock = _thread.RLock()
        #: The parts of the registrations for each of the user's functions and classes, by its id.
        self._owned: dict[int, list[tuple[Any, ...]]] = {}
        self._shared: list[Registration] = []
        #: numba's registries by their ids, and the number of modules when they were last sought.
        self._lists: dict[int, Any] = {}
        self._modules = 0
        #: How many items of each list of each registry have been read.
        self._taken: dict[tuple[int, str], int] = {}
        #: For each *contest*, which is a thing that registrations compete for, the module behind
        #: each of numba's own registrations.
        self._rivals: dict[tuple[Any, ...], list[str]] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        #: The functions behind numba's own registrations, by subject.
        self._implementations: dict[str, list[FunctionType]] = {}
        self._templates: set[type] = set()
        #: The rows of numba's tables as they were last read, and the registrations among them.
        self._rows: list[tuple[Any, ...]] = []
        self._owned_rows: dict[int, list[tuple[Any, ...]]] = {}
        self._shared_rows: list[Registration] = []

    def owned_by(self, value: object) -> list[tuple[Any, ...]]:
        """Return the parts of each registration for a function or class of the user's."""
        return [*self._owned.get(id(value), ()), *self._owned_rows.get(id(value), ())]

    def shared(self) -> list[Registration]:
        """Return the registrations that code can use without naming anything of the user's."""
        return [*self._shared, *self._shared_rows]

    def count_numbas_own(self) -> dict[str, int]:
        """Count the registrations that each of numba's modules has made for each subject."""
        return dict(self._counts)

    def numbas_implementations(self) -> dict[str, list[FunctionType]]:
        """Return the functions that numba's own registrations for each subject run."""
        return self._implementations

    def update(self) -> None:
        """Read whatever has been registered since the last call."""
        with self._lock:
            for registry in self._registries():
                if isinstance(registry, templates.Registry):
                    self._read_typing(registry)
                else:
                    self._read_lowering(registry)
            self._read_tables()

    def _registries(self) -> list[Any]:
        """Return every typing and lowering registry that has been seen so far."""
        found = [templates.builtin_registry, imputils.builtin_registry]
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            names = [n for n in list(sys.modules) if n.startswith("numba.") and ".cuda" not in n]
            found += [getattr(sys.modules.get(n), "__dict__", {}).get("registry") for n in names]
        for name in ("_toplevel_typing_context", "_toplevel_target_context"):
            found += list(getattr(vars(cpu_target).get(name), "_registries", ()))
        kinds = (templates.Registry, imputils.Registry)
        self._lists |= {id(each): each for each in found if isinstance(each, kinds)}
        return list(self._lists.values())

    def _new(self, registry: Any, name: str) -> list[Any]:
        """Return the unread items of one of a registry's lists, which only ever grow."""
        start = self._taken.get((id(registry), name), 0)
        new: list[Any] = getattr(registry, name)[start:]
        self._taken[id(registry), name] = start + len(new)
        return new

    def _read_typing(self, registry: Any) -> None:
        # An overload is in both lists, and the second decides the order in which they are tried.
        for value, kind in self._new(registry, "globals"):
            for template in getattr(kind, "templates", ()):
                self._add_template(registry, value, template)
            if not hasattr(kind, "templates") and subject_of(value) is None:
                self._owned.setdefault(id(value), []).append((kind,))
        for template in self._new(registry, "functions"):
            self._add_template(registry, template.key, template)
        for template in filter(_is_for_us, self._new(registry, "attributes")):
            name, key = getattr(template, "_attr", None), template.key
            contest = id(registry), ANY_ATTRIBUTE, key
            subject = f"attribute {name}" if name else ANY_ATTRIBUTE
            if is_foreign(template) or is_foreign_type(key):
                answers = functools.partial(_has_attribute, template)
                after = self._earlier(contest)
                self._shared.append(Registration(subject, (key, template), answers, after))
            else:
                self._add_numbas_own(contest, subject, template)

    def _add_template(self, registry: Any, key: Any, template: Any) -> None:
        if template not in self._templates and _is_for_us(template):
            self._templates.add(template)
            answers = functools.partial(_types_call, template)
            self._add(registry, key, (template,), answers)

    def _read_lowering(self, registry: Any) -> None:
        for code, key, formal in self._new(registry, "functions"):
            if code is not key and not is_derived(code):  # An intrinsic is its own key.
                self._add(registry, key, (formal, code), functools.partial(_matches, formal))
        rows = [
            (f"attribute {name}" if name else ANY_ATTRIBUTE, code, formal[:1])
            for items in ("getattrs", "setattrs")
            for code, name, formal in self._new(registry, items)
        ]
        rows += [(CAST, code, formal) for code, formal in self._new(registry, "casts")]
        rows += [(CONSTANT, code, formal) for code, formal in self._new(registry, "constants")]
        for subject, code, formal in (row for row in rows if not is_derived(row[1])):
            contest = id(registry), subject, formal
            if is_foreign(code) or any(map(is_foreign_type, formal)):
                answers = functools.partial(_matches, formal)
                after = self._earlier(contest)
                self._shared.append(Registration(subject, (formal, code), answers, after))
            else:
                self._add_numbas_own(contest, subject, code)

    def _add(self, registry: Any, key: Any, parts: tuple[Any, ...], answers: Any) -> None:
        """File a function's registration. `parts` is a template, or a rule's types and code."""
        subject, code = subject_of(key), parts[-1]
        # Lowering rules compete only if their types are the same. Otherwise the narrowest wins.
        contest = id(registry), subject, *parts[:-1]
        if subject is None:
            self._owned.setdefault(id(key), []).append(parts)
        elif is_foreign(code):
            self._shared.append(Registration(subject, parts, answers, self._earlier(contest)))
        else:
            self._add_numbas_own(contest, subject, code, key)

    def _add_numbas_own(
        self, contest: tuple[Any, ...], subject: str, code: Any, key: Any = None
    ) -> None:
        """Record a template or a lowering function of numba's, which extensions compete with."""
        typer = getattr(code, "_overload_func", code)
        module = str(getattr(typer, "__module__", None))
        self._rivals.setdefault(contest, []).append(module)
        self._counts[f"{contest[1]} in {module}"] += 1
        # The key of `register_jitable` is its own implementation.
        functions = (typer, getattr(code, "_definition_func", None), key)
        found = self._implementations.setdefault(subject, [])
        found += [each for each in functions if type(each) is FunctionType]

    def _earlier(self, contest: tuple[Any, ...]) -> tuple[str, ...]:
        """Return the modules of numba that have so far registered something for a contest."""
        return tuple(sorted(set(self._rivals.get(contest, ()))))

    def _read_tables(self) -> None:
        """Read data models, boxing, `typeof` and rewrites, where a row can replace another."""
        boxing = (pythonapi._boxers, pythonapi._unboxers, pythonapi._reflectors)
        tables = [(TYPES, default_manager._handlers), (TYPES, typeof_impl.registry)]
        tables += [(BOXING, each.functions) for each in boxing]
        rows = [(name, *row) for name, table in tables for row in list(table.items())]
        rewrites = rewrite_registry.rewrites.copy()
        rows += [(REWRITES, kind, code) for kind, each in rewrites.items() for code in each]
        if rows == self._rows:
            return
        owned: dict[int, list[tuple[Any, ...]]] = {}
        shared = []
        for table, key, code in rows:
            if isinstance(key, type) and not library.is_toolchain(key):
                if types.Type in key.__mro__ or is_foreign(code):
                    owned.setdefault(id(key), []).append((code,))
            elif is_foreign(code):
                shared.append(Registration(EVERYTHING, (key, code), lambda _: True, (), table))
        self._rows, self._owned_rows, self._shared_rows = rows, owned, shared


def is_inserted(value: object) -> bool:
    """Whether numba's typing context knows `value`, even if no registry lists it."""
    context = vars(cpu_target).get("_toplevel_typing_context")
    return context is not None and context._lookup_global(value) is not None


def is_known_class(kind: type) -> bool:
    """Whether numba gives a meaning to this class of the user's."""
    registry.update()
    return bool(registry.owned_by(kind)) or is_inserted(kind) or issubclass(kind, types.Type)


def _is_for_us(template: Any) -> bool:
    """Whether a template is for the CPU, or for every target."""
    return (getattr(template, "metadata", None) or {}).get("target", "generic") in _OUR_TARGETS


def _matches(formal: tuple[Any, ...], query: TypingQuery) -> bool:
    """Whether a lowering rule is for these types."""
    if formal and isinstance(formal[-1], types.VarArg):
        formal = formal[:-1] + (formal[-1].dtype,) * (len(query.types) - len(formal) + 1)
    return len(formal) == len(query.types) and all(map(_is_a, query.types, formal))


def _is_a(actual: Any, formal: Any) -> bool:
    if isinstance(actual, UnportableType):
        name = (formal if isinstance(formal, type) else type(formal)).__name__
        return formal == types.Any or name in actual.classes
    match = OverloadSelector()._match
    return bool(match(formal, actual) or match(formal, types.unliteral(actual)))


def _has_attribute(template: Any, query: TypingQuery) -> bool:
    """Whether a template could type the attribute that a query looked up."""
    named = hasattr(template, "_attr") or hasattr(template, f"resolve_{query.attribute}")
    general = template.generic_resolve is not NotImplemented
    return (named or general) and _is_a(query.types[0], template.key)


def _types_call(template: Any, query: TypingQuery) -> bool:
    """Whether a template accepts a query's call. The implementation is not compiled."""
    keywords = dict(query.keywords)
    if any(isinstance(kind, UnportableType) for kind in (*query.types, *keywords.values())):
        return True
    for convert in (lambda kind: kind, types.unliteral):
        args = tuple(map(convert, query.types))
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
