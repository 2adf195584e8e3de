"""Describes the contents of the toolchain's modules, in terms that every process agrees on.

The descriptions show whether a program has monkeypatched a module. See `monkeypatches`.
"""

from __future__ import annotations

import functools
import gc
import marshal
import operator
import sys
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

import numpy as np
import xxhash

from warmjit._base.forks import is_initializing

#: The modules outside numba whose functions and constants numba's implementations use.
LIBRARIES = tuple(
    """builtins cmath heapq math numpy numpy.linalg numpy.polynomial.polynomial
    numpy.polynomial.polyutils numpy.random operator random""".split()
)
# The parts of numba that shape no CPU code, or whose values are settings and so in the key.
_IGNORED_MODULES = tuple(
    """llvmlite.tests llvmlite._version llvmlite.binding.config numba.__main__ numba._version
    numba.cloudpickle numba.core.annotations numba.core.caching numba.core.compiler_lock
    numba.core.config numba.core.entrypoints numba.core.errors numba.core.event numba.core.tracing
    numba.core.typing.cffi_utils numba.cuda numba.misc.appdirs numba.misc.coverage_support
    numba.misc.dump_style numba.misc.gdb_print_extension numba.misc.help numba.misc.init_utils
    numba.misc.llvm_pass_timings numba.misc.memoryutils numba.misc.numba_ numba.pycc numba.runtests
    numba.scripts numba.testing numba.tests numba.types numba.core.datamodel.testing""".split()
)
# Attributes that hold text for people, or that Python changes as it runs.
_PYTHONS_NAMES = """__abstractmethods__ __all__ __annotate__ __annotate_func__ __annotations__
    __annotations_cache__ __builtins__ __cached__ __dict__ __doc__ __file__ __firstlineno__
    __loader__ __module__ __package__ __path__ __slotnames__ __spec__ __static_attributes__
    __version__ __warningregistry__ __weakref__ _abc_impl _value2member_map_"""
# numba's caches, counters, addresses and paths, and its copies of settings and of what it detects.
_NUMBAS_NAMES = """DEVELOPER_MODE NUM_THREADS _HAVE_BLAS _Intrinsic__cache_size
    _backend_init_process_lock _cache_specialized_box _escape_string _get_num_threads
    _get_parallel_chunksize _get_sched_size _get_thread_id _hashsecret _instance_cache
    _is_initialized _memo _path _recent _set_num_threads _set_parallel_chunksize _shutting_down
    _sorts _struct_proxy_cache _temporary_dispatcher_map _temporary_dispatcher_map_ref_count
    _termcolor _threading_layer _typecache _ufunc_db _unique_ids _unique_var_count
    _unpickled_memo aa_count c_helpers disabled_types dispatcher_registry event id_counter
    implemented_methods ir_layer_typed_pointers_enabled jit_registry print_nrt_stack snt_check
    target_registry _counter _termwidth _DYLD_WORKAROUND_SET _DYLD_WORKAROUND_VAL"""
_IGNORED_NAMES = frozenset([*_PYTHONS_NAMES.split(), *_NUMBAS_NAMES.split()])
# The built-in functions that numba's implementations compute with.
_BUILTINS = """abs all any bool complex divmod enumerate float hash int isinstance len list max min
    pow range round sorted str sum tuple zip""".split()
# NumPy's classes of numeric limits, each with the dtypes and the attributes that numba reads.
_LIMITS = {
    "numpy finfo": (
        "fd",
        """bits eps epsneg iexp machep max maxexp min minexp negep nexp nmant precision resolution
        tiny""",
    ),
    "numpy iinfo": ("bhiqBHIQ", "bits max min"),
}
#: numba fills this table at its first compile, so it counts as a module of its own from then on.
UFUNC_TABLE = "numba.np.ufunc_db._ufunc_db"
_PLAIN = frozenset([bool, bytes, complex, float, int, str, type(None)])
_SLOTS = frozenset([MemberDescriptorType, GetSetDescriptorType])
# In lower case, the names of the classes of locks, thread-locals, loggers and shared libraries, and
# of the functions that make locks. gevent, `logging.setLoggerClass` and PyInstaller replace them.
_RUN_TIME_STATE = frozenset(
    """allocate_lock boundedsemaphore cdll condition local lock locktype logger pyrlock rlock
    semaphore""".split()
)
_DERIVED_BY_CTYPES = ("PyCArrayType", "PyCPointerType")
_MAX_NESTING = 5
_CODE, _DEFAULTS = operator.attrgetter("__code__"), operator.attrgetter("__defaults__")
_COMPOUND = frozenset([CodeType, slice, tuple])


def is_watched(name: str) -> bool:
    """Whether this is one of the modules of numba or llvmlite that can shape compiled code."""
    is_compilers = name.startswith(("numba.", "llvmlite.")) or name in ("numba", "llvmlite")
    return is_compilers and not name.startswith(_IGNORED_MODULES)


def are_identical(first: list[Any], second: list[Any]) -> bool:
    """Whether two lists hold the very same objects. `np.float32(np.pi)` even equals `np.pi`."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


def is_being_imported(name: str) -> bool:
    """Whether the module's code has yet to finish, on this thread or another."""
    return is_initializing(sys.modules.get(name))


def namespaces(names: list[str]) -> dict[str, dict[Any, Any]]:
    """Return the globals of those of the modules that are fully imported."""
    found = {}
    for name in names:
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        is_python = name in LIBRARIES or str(namespace.get("__file__")).endswith((".py", ".pyc"))
        if namespace and is_python and not is_being_imported(name):
            found[name] = namespace
    module, _, name = UFUNC_TABLE.rpartition(".")
    if table := found.get(module, {}).get(name):
        found[UFUNC_TABLE] = table
    return found


class Contents:
    """A description of one module at one moment, which can tell cheaply if the module changes."""

    def __init__(self, name: str, namespace: dict[Any, Any], detailed: bool = False) -> None:
        """With `detailed`, each function's row covers its code. Otherwise only `digest` does."""
        self.name, self.namespace, self._is_detailed = name, namespace, detailed
        #: The description of each global, and of each attribute of the classes that it defines.
        self.rows: dict[str, str] = {}
        #: The namespaces, tables and functions that a patch of this module would have to change.
        self.containers: list[Any] = []
        self.functions: list[FunctionType] = []
        self._state: list[Any] = []
        self._codes: list[CodeType] = []
        if name in LIBRARIES:
            self._read_library()
        else:
            self._read_module()
        self._defaults = [*map(_DEFAULTS, self.functions)]
        text = "\n".join([name, *sorted(map("=".join, self.rows.items()))])
        code = b"" if name in LIBRARIES else _serialized(self._codes)
        self.digest = xxhash.xxh3_64_digest(text.encode(errors="replace") + code)

    def is_current(self) -> bool:
        """Whether every namespace, table and function still holds what it did."""
        return (
            are_identical(self._held(), self._state)
            and are_identical([*map(_CODE, self.functions)], self._codes)
            and are_identical([*map(_DEFAULTS, self.functions)], self._defaults)
        )

    def _held(self) -> list[Any]:
        """Return the objects that the watched containers hold now."""
        if self.name == "builtins":  # Its `_` can hold a large result of an interactive session.
            return [*map(self.namespace.get, _BUILTINS)]
        return gc.get_referents(*self.containers)

    def _watch(self, container: Any) -> Any:
        """Return a copy of a container to read. A later change to it shows in `is_current`."""
        self.containers.append(container)
        self._state += gc.get_referents(container)
        return container.copy()

    def _read_library(self) -> None:
        """Describe a module outside numba by the names of its functions, which is fast.

        numba knows these functions by identity, so their code does not matter. Every warm start
        runs this.
        """
        self.containers.append(self.namespace)
        self._state = self._held()
        members = self.namespace.copy()
        for name in _BUILTINS if self.name == "builtins" else members:
            value: Any = members.get(name)
            kind = type(value)
            if kind is FunctionType:
                self.functions.append(value)
                self._codes.append(value.__code__)
                text = f"{value.__globals__.get('__name__')} {value.__code__.co_qualname}"
            elif callable(value):
                text = f"{getattr(value, '__module__', '')} {getattr(value, '__name__', '')}"
            else:
                text = repr(value) if kind in _PLAIN else ""
            if kind is type and text in _LIMITS:
                text += self._describe_limits(value, *_LIMITS[text])
            if name[0] != "_" and kind is not ModuleType:
                self.rows[name] = f"{kind.__name__} {text}"

    def _describe_limits(self, kind: type, dtypes: str, attributes: str) -> str:
        """Describe `np.finfo` or `np.iinfo` by the values that numba copies from it into code."""
        try:
            instances = [kind(np.dtype(letter)) for letter in dtypes]
            values = [*map(operator.attrgetter(*attributes.split()), instances)]
            text = str([[*map(float if kind is np.finfo else int, row)] for row in values])
        except Exception as error:  # A patch can do anything.
            instances, text = [], type(error).__name__
        for members in (*gc.get_referents(vars(kind)), *map(vars, instances)):
            self._watch(members)
        return text

    def _read_module(self) -> None:
        for key, value in self._watch(self.namespace).items():
            name = key if type(key) is str else self._describe(key, 1)
            # A submodule appears in its package whenever it is first imported. `numba.types` then
            # takes the place of the module that the package had under that name.
            dotted = f"{self.name}.{name}"
            if name in _IGNORED_NAMES or dotted in sys.modules or dotted == "numba.types":
                continue
            self.rows[name] = self._describe(value, _MAX_NESTING)
            if issubclass(type(value), type) and value.__module__ == self.name:
                self._read_class(name, value)

    def _read_class(self, name: str, kind: type) -> None:
        (members,) = gc.get_referents(vars(kind))  # The dictionary behind the read-only proxy.
        for attribute, value in self._watch(members).items():
            if attribute in _IGNORED_NAMES:
                continue
            if type(value) is FunctionType and value.__globals__ is self.namespace:
                self.rows[f"{name}.{attribute}"] = self._describe_function(value, _MAX_NESTING)
                continue
            original = _behind_hooks(value)
            # warmjit may have hooked an inherited method, or added one.
            if original is value or original not in (None, _inherited(kind, attribute)):
                self.rows[f"{name}.{attribute}"] = self._describe(original, _MAX_NESTING)

    def _describe(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if _is_run_time_state(value):
            return "run-time state"
        if kind is FunctionType:
            return self._describe_function(value, depth)
        if kind in _SLOTS:
            return kind.__name__
        if kind is BuiltinFunctionType:
            return f"{value.__module__}.{value.__qualname__}"
        if kind is np.ufunc or kind is ModuleType:
            return f"{kind.__name__} {value.__name__}"
        if issubclass(kind, type):
            # ctypes shares its derived classes, and names them after the first module that asks.
            module = "ctypes" if kind.__name__ in _DERIVED_BY_CTYPES else value.__module__
            return f"class {module}.{value.__qualname__}"
        if issubclass(kind, np.dtype):  # Its name would change under `np.bool = bool`.
            return f"{kind.__name__} {value.descr}"
        if issubclass(kind, np.generic):
            return f"{kind.__name__} {value!s}"
        if kind is np.ndarray:
            return f"array {value.dtype.str} {xxhash.xxh3_64_hexdigest(value.tobytes())}"
        if kind.__name__ == "CPUDispatcher":  # NUMBA_DISABLE_JIT leaves the plain function.
            return self._describe(value.py_func, depth)
        parts = self._parts(value) if depth else ()
        texts = [self._describe(part, depth - 1) for part in parts]
        if kind in (set, frozenset):
            texts.sort()
        elif issubclass(kind, dict):  # A table that was filled from a set has no fixed order.
            texts = sorted(map(":".join, zip(texts[::2], texts[1::2], strict=True)))
        return f"{kind.__module__}.{kind.__name__}({','.join(texts)})"

    def _parts(self, value: Any) -> Any:
        """Return what a table or a wrapper holds. Any other object counts only by its class."""
        kind = type(value)
        if issubclass(kind, (tuple, frozenset)):
            return value
        if kind in (list, set):
            return [item for item in self._watch(value) if not is_warmjits(item)]
        if issubclass(kind, dict):
            return [part for item in self._watch(value).items() for part in item]
        if kind is property:
            return value.fget, value.fset
        if kind in (staticmethod, classmethod):
            return (value.__func__,)
        if str(kind.__module__).startswith("numba.core.types."):
            return (value.name,) if kind.__module__.endswith(".scalars") else ()
        try:  # A class's own `__getattr__` could do anything.
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return ()
        return [attributes[name] for name in ("__wrapped__", "func") if name in attributes]

    def _describe_function(self, function: FunctionType, depth: int) -> str:
        scope, code = function.__globals__, function.__code__
        text = code.co_qualname
        if scope is not self.namespace:
            if is_warmjits(function) and (original := _behind_hooks(function)):
                return self._describe(original, depth)
            text = f"{scope.get('__name__')}.{text}"
            if _behind_hooks(scope.get(code.co_name)) is function:
                return text  # Its own module describes its code.
        self.functions.append(function)
        self._codes.append(code)
        if self._is_detailed:
            text += f" {xxhash.xxh3_64_hexdigest(_serialized([code]))}"
        if depth and (function.__defaults__ or function.__closure__):
            cells = gc.get_referents(*function.__closure__ or ())
            held = [each for each in cells if type(each) in _PLAIN or type(each) is FunctionType]
            text += self._describe((*held, *(function.__defaults__ or ())), min(depth - 1, 2))
        return text


def _is_run_time_state(value: Any) -> bool:
    """Whether this is a lock, a thread-local, a logger or a shared library, or what makes one.

    None of them shapes code, so it does not matter which library supplies them.
    """
    kind = type(value)
    if kind is FunctionType or kind is BuiltinFunctionType:
        return _names_run_time_state(value)
    return any(map(_names_run_time_state, (value if issubclass(kind, type) else kind).__mro__))


def _names_run_time_state(value: Any) -> bool:
    is_so_named = value.__name__.lstrip("_").lower() in _RUN_TIME_STATE
    return is_so_named and not is_watched(str(value.__module__))


def _serialized(codes: list[CodeType]) -> bytes:
    """Return what the code objects do, without the paths of their files."""
    # Version 2 is the last that does not depend on which objects are shared or interned.
    return marshal.dumps([*map(_marshallable, codes)], 2)


def _marshallable(value: Any) -> Any:
    """Return a code object or a constant with lists in the place of code objects and slices."""
    kind = type(value)
    if kind is CodeType:
        return [value.co_code, _marshallable(value.co_consts), value.co_names]
    if kind is tuple and not _COMPOUND.isdisjoint(map(type, value)):
        return tuple(map(_marshallable, value))
    return [None, value.start, value.stop, value.step] if kind is slice else value


def is_warmjits(value: Any) -> bool:
    """Whether this is one of warmjit's own functions, or a partial application of one."""
    if type(value) is functools.partial or type(value) is functools.partialmethod:
        value = value.func
    is_function = type(value) is FunctionType
    return is_function and str(value.__globals__.get("__name__")).startswith("warmjit.")


def _behind_hooks(value: Any) -> Any:
    """Return the function that a hook of warmjit's replaced, or None if it replaced nothing.

    Any other value is returned as it is.
    """
    if not is_warmjits(value):
        return value
    hooks = [value]
    for hook in hooks:
        for held in gc.get_referents(*getattr(hook, "__closure__", None) or ()):
            if not is_warmjits(held) and callable(held) and not isinstance(held, type):
                return held
            if is_warmjits(held) and held not in hooks:
                hooks.append(held)
    return None


def _inherited(kind: type, name: str) -> Any:
    inherited = (vars(base)[name] for base in kind.__mro__[1:] if name in vars(base))
    return _behind_hooks(next(inherited, None))
