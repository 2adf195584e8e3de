"""Makes the key of a record: a description of one function, its callees, its types and its options.

numba's own functions are described by their code and closures, since the toolchain's versions cover
their globals. The user's are described by their snapshots, or as the extensions that they are.
"""

from __future__ import annotations

import enum
import functools
import itertools
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash
from numba.core import dispatcher, extending, types
from numba.core.registry import cpu_target

from warmjit._numba.compiler.clones import Clone
from warmjit._numba.extensions import origins, reads
from warmjit._numba.extensions.hasher import ExtensionHasher
from warmjit._numba.extensions.registry import is_known_class, registry
from warmjit._program import constants, freezing, library, values
from warmjit._program.snapshot import Snapshot, closure_of
from warmjit._program.types.model import Scalar
from warmjit._program.values import Uncacheable, joined
from warmjit._specialize import source

#: A function that reaches more objects of extensions has no record, since checking them all for
#: each function would cost more than it saves.
MAX_EXTENSION_OBJECTS = 1000
_MAX_NESTING = 48
_HEAP_TYPE = 1 << 9
#: numba ends these names in an array expression's function with a number that is new each time.
_ARRAY_EXPRESSION, _UFUNC = "__numba_array_expr_", "__ufunc_or_dufunc_"


class Scope:
    """The user's functions and objects that one function can reach.

    It is to a record what a `Program` is to an entry: stored code names each of them by its place.
    """

    def __init__(self) -> None:
        self.snapshots: list[Snapshot] = []
        self.objects: list[Any] = []
        self.referents = {"": self.objects}
        #: The values whose fingerprints describe the extension code that the function names.
        self.extensions: list[Any] = []
        #: The units that the function is, or is given as arguments.
        self.units: list[Any] = []
        self._places: dict[int, int] = {}

    def add(self, value: object) -> int:
        """Give a snapshot or another object a place, unless it has one, and return that place."""
        if id(value) not in self._places:
            group: list[Any] = self.snapshots if type(value) is Snapshot else self.objects
            self._places[id(value)] = len(group)
            group.append(value)
        return self._places[id(value)]

    def place_of(self, value: object) -> tuple[str, int] | None:
        """Return the group and the index under which `referents` has this very object."""
        if id(value) in self._places:
            return "", self._places[id(value)]
        places = (
            (name, at)
            for name, group in self.referents.items()
            if name
            for at, other in enumerate(group)
            if other is value
        )
        return next(places, None)

    def passed_modules(self) -> list[ModuleType]:
        """Return nothing, since a function that uses a module as a value has no record."""
        return []


class KeyMaker:
    """Describes the functions of one compile. Its methods raise Uncacheable for what has no key."""

    def __init__(self, hasher: ExtensionHasher) -> None:
        self._hasher = hasher
        #: The text of each value that leads to nothing of the user's, by the value's id.
        self._texts: dict[int, tuple[object, str]] = {}
        self._snapshot_digests: dict[tuple[Snapshot, int], str] = {}
        # The state of the description that is being made.
        self._scope = Scope()
        self._enclosing: list[int] = []
        #: Counts the texts that hold only within that description.
        self._local_texts = 0

    def of_clone(self, clone: Clone, context: Iterable[Any]) -> tuple[str, Scope]:
        """Describe a clone's function, and the types and options in `context`."""
        self._scope = Scope()
        unit = clone._unit()
        if unit and unit.shared_results is not None:
            # Its defaults and declared signatures cannot matter, and are read only for a callee.
            snapshot = unit.partial.snapshot
            own = self._unit(unit) + self._snapshot(snapshot, *snapshot.body)
            return self._finish(own, (*context, clone.locals), 1)
        if unit:
            own = self._unit(unit)
        elif clone._overload and origins.is_foreign(clone._overload.template):
            template, args, keywords, _ = clone._overload
            own = self._extension(template) + self._text((args, keywords))
        elif clone._overload:
            own = self._function(clone.py_func)
        else:
            own = self._dispatcher(clone.original)
        return self._finish(own, (*context, clone.locals))

    def of_helper(self, function: FunctionType, context: Iterable[Any]) -> tuple[str, Scope]:
        """Describe a function that numba compiles while it lowers another."""
        self._scope = Scope()
        return self._finish(self._function(function), tuple(context))

    def _finish(self, own: str, context: tuple[Any, ...], described: int = 0) -> tuple[str, Scope]:
        """Add the scope's extensions, and its snapshots after the first `described` ones."""
        scope, texts = self._scope, [own, self._text(context)]
        if len(scope.units) > 1:
            described = 0  # A function among the arguments may call it.
        for snapshot in itertools.islice(scope.snapshots, described, None):  # This list grows.
            texts.append(self._snapshot(snapshot, len(snapshot.parts), len(snapshot.links)))
        if roots := tuple(scope.extensions):
            self._hasher.visit(roots, set(), MAX_EXTENSION_OBJECTS)
            fingerprint = self._hasher.of(roots)
            texts += [fingerprint.digest, repr([*map(scope.add, fingerprint.objects)])]
        # numba's pickles, which stay in the code, find a class by its name.
        classes = (each for each in scope.objects if isinstance(each, type))
        texts += [f"{each.__module__}.{each.__qualname__}" for each in classes]
        return joined(texts), scope

    def _unit(self, unit: Any) -> str:
        partial, clone = unit.partial, unit.clone
        self._scope.units.append(unit)
        kinds = tuple(map(partial.types.get, partial.parameters))
        given = self._text((partial.snapshot, sorted(partial.constants.items()), kinds))
        return f"{given} {partial.single} {clone._has_our_rules}"

    def _snapshot(self, snapshot: Snapshot, parts: int, links: int) -> str:
        """Describe a function by so many of its parts and links, and add those to the scope."""
        if (snapshot, parts) not in self._snapshot_digests:
            is_debugged = snapshot.function.options.get("debug")
            is_open = snapshot.passes_module or snapshot.has_unknown_value
            if is_debugged or is_open or snapshot.reading.has_with:
                raise Uncacheable("depends on more than its snapshot describes")
            own = snapshot.__name__, snapshot.reading.variables, source.is_lacking(snapshot)
            text = ascii((own, [*itertools.islice(snapshot.parts.items(), parts)]))
            self._snapshot_digests[snapshot, parts] = xxhash.xxh3_128_hexdigest(text.encode())
        self._scope.extensions += [root for at, root in snapshot.extensions if at < links]
        places = [(type(x) is Snapshot, self._scope.add(x)) for x in snapshot.links[:links]]
        return f"{self._snapshot_digests[snapshot, parts]}{places}"

    def _text(self, value: Any) -> str:
        """Describe a value. One that encloses itself is named by how far out it is."""
        if known := self._texts.get(id(value)):
            return known[1]
        if (text := values.describe_plain(value)) is not None:
            return text
        if id(value) in self._enclosing:
            self._local_texts += 1
            return f"outer {self._enclosing[::-1].index(id(value))}"
        if len(self._enclosing) > _MAX_NESTING:
            raise Uncacheable("nests too deeply")
        count = self._local_texts
        self._enclosing.append(id(value))
        try:
            text = self._describe(value)
        finally:
            self._enclosing.pop()
        if count == self._local_texts and isinstance(value, (types.Type, FunctionType, type)):
            self._texts[id(value)] = value, text
        return text

    def _describe(self, value: Any) -> str:
        kind = type(value)
        if kind in (tuple, list):
            return kind.__name__ + joined(map(self._text, value))
        if kind in (set, frozenset):
            return "set" + joined(sorted(map(self._plain, value)))
        if isinstance(value, types.Type):
            return self._type(value)
        if isinstance(value, dict):
            return self._text(kind) + self._text([*value.items()])
        if kind is Snapshot:
            return f"function {self._place(value)}"
        if isinstance(value, ModuleType) and library.is_library_module(value):
            return library.describe_module(value)
        if isinstance(value, dispatcher.Dispatcher):
            return self._dispatcher(value)
        if isinstance(value, type):
            return self._class(value)
        if callable(value):
            return self._callable(value)
        return self._text(kind) + self._text(self._fields(value))

    def _fields(self, value: Any) -> Any:
        """Return the values that make up an object of a class that is known to hide nothing."""
        kind = type(value)
        if isinstance(value, enum.Enum):
            return value.name
        if (items := constants.items_of(value)) is not None:
            return items
        if kind is constants.ConstantDict:
            return value.keys, value.values
        if kind is Scalar:
            return value.name
        if kind is slice or kind is range:
            return value.start, value.stop, value.step
        if kind is np.ndarray and not value.dtype.hasobject and value.nbytes <= 4096:
            return value.dtype, value.shape, value.strides, values.contents(value)
        raise Uncacheable(f"holds an object of type {kind.__name__}")

    def _plain(self, value: Any) -> str:
        """Describe a value whose place in a description must not matter."""
        count, text = self._local_texts, self._text(value)
        if count != self._local_texts:
            raise Uncacheable("holds a set of the user's objects")
        return text

    def _type(self, kind: Any) -> str:
        if isinstance(kind, types.Dispatcher):
            return "type of " + self._text(kind._get_object())
        if isinstance(kind, (types.ClassInstanceType, types.ClassDataType)):
            return type(kind).__name__ + self._extension(kind.class_type)
        if isinstance(kind, (types.ClassType, types.DeferredType)):
            return self._extension(kind)
        if type(kind) in (types.Function, types.MakeFunctionLiteral):
            return "type of " + self._text(getattr(kind, "typing_key", kind.key))
        # The key of another type may be only a name, which leaves out what its classes hold.
        fields = library.numba_type_key(kind) or sorted(
            (name, field)
            for name, field in vars(kind).items()
            if name not in ("_code", "name", "_literal_type_cache")
            if type(getattr(type(kind), name, None)) is not functools.cached_property
        )
        return self._text((type(kind), fields, values.without_addresses(kind.name)))

    def _class(self, kind: type) -> str:
        if library.is_toolchain(kind) and (
            library.is_named(kind) or not kind.__flags__ & _HEAP_TYPE
        ):
            return f"{kind.__module__}.{kind.__qualname__}"
        traits = freezing.class_traits(kind)
        is_extended = not traits or is_known_class(kind)
        extension = self._extension(kind) if is_extended else ""
        return f"class {self._place(kind)} {self._text(traits)} {extension}"

    def _callable(self, value: Any) -> str:
        if isinstance(value, extending._Intrinsic) and not origins.is_foreign(value._defn):
            return f"intrinsic {self._text((value._defn, value._ctor_kwargs))}"
        if not origins.is_foreign(value, 0) and (name := library.library_name(value)):
            return name
        if type(value) is FunctionType and library.is_toolchain(value):
            if library.is_named(value):
                return f"{value.__module__}.{value.__qualname__}"
            # Its body may be only a stub, which each call of its maker overloads in another way.
            cpu_target.typing_context.refresh()
            templates = getattr(cpu_target.typing_context._lookup_global(value), "templates", ())
            overloads = [(x._overload_func, x._jit_options) for x in templates if _is_overload(x)]
            if len(overloads) == len(templates):
                return self._function(value) + self._text(overloads)
        elif parts := registry.owned_by(value):
            return self._text(value.__name__) + joined(self._extension(each[-1]) for each in parts)
        raise Uncacheable("holds a function that no key describes")

    def _dispatcher(self, jitted: Any) -> str:
        if isinstance(jitted, Clone) and (unit := jitted._unit()):
            return self._unit(unit)
        if not isinstance(jitted, dispatcher.Dispatcher) or isinstance(jitted, Clone):
            raise Uncacheable("holds a function that no key describes")
        if not library.is_toolchain(jitted.py_func):
            return self._extension(jitted)
        fixed = [] if jitted._can_compile else jitted.nopython_signatures
        signatures = [(each.return_type, each.args) for each in fixed]
        settings = sorted(jitted.targetoptions.items()), jitted.locals, signatures
        return self._function(jitted.py_func) + self._text(settings)

    def _function(self, function: FunctionType) -> str:
        """Describe a function of numba's own, or one that it has generated."""
        code, scope = function.__code__, function.__globals__
        module = getattr(sys.modules.get(str(scope.get("__name__"))), "__dict__", None)
        if module is scope and library.is_toolchain(function):
            own = f"{scope['__name__']} {code.co_firstlineno} {reads.quick_digest(code)}"
        elif code.co_name.startswith(_ARRAY_EXPRESSION):
            names = [scope[name] if name.startswith(_UFUNC) else name for name in code.co_names]
            own = self._text((code.co_code, code.co_argcount, code.co_consts, names))
        elif module is None or str(scope["__name__"]).startswith("numba."):
            own = reads.quick_digest(code) + self._text(_globals_read(code, scope))
        else:
            raise Uncacheable("is extension code that no fingerprint has reached")
        held = function.__defaults__, function.__kwdefaults__, [*closure_of(function).items()]
        return own + self._text(held)

    def _extension(self, value: Any) -> str:
        """Name a part of an extension, which the fingerprint at the end of the key describes."""
        # Reading anything else now would change what the watch of the compile concludes.
        if id(value) not in self._hasher.nodes:
            raise Uncacheable("is extension code that no fingerprint has reached")
        self._scope.extensions.append(value)
        return f"extension {self._place(value)}"

    def _place(self, value: object) -> int:
        self._local_texts += 1
        return self._scope.add(value)


def _is_overload(template: Any) -> bool:
    return hasattr(template, "_overload_func")


def _globals_read(code: CodeType, scope: Mapping[str, Any]) -> list[tuple[str, Any]]:
    names = {name for each in reads.with_nested(code) for name in each.co_names}
    return [(name, scope[name]) for name in sorted(names) if name in scope]
