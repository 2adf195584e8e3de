"""Code libraries that get machine code only when something needs it.

numba emits machine code for each function that it compiles, and loads it. Nearly all of that is
wasted here, since a caller links its callees' IR, and an entry is loaded from its stored bytes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, environment
from numba.core.registry import cpu_target

#: How the name of the variable begins through which numba makes a recursive call.
RECURSION_CELL = ".numba.unresolved$"
#: The functions of clones, and those that numba compiles as helpers while it lowers others.
DEFERRED_CLONES: weakref.WeakSet[FunctionType] = weakref.WeakSet()
DEFERRED_HELPERS: weakref.WeakSet[FunctionType] = weakref.WeakSet()


class DeferredLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A library that stops at optimized IR, until its object code or an address is asked for."""

    def __init__(self, generator: Any, name: str, emit: Callable[[Any], bytes]) -> None:
        """`emit` turns a module into object code, and may change the module."""
        super().__init__(generator, name)
        self._emit = emit
        self._object_code: bytes | None = None
        self._bitcode: bytes | None = None
        #: The copy in numba's engine, once there is one.
        self._loaded: Any = None
        self._has_set_environments = False
        #: What the code refers to by name, and so must live as long as it does.
        self.kept_alive: list[Any] = []
        #: Whether numba would have given its function wrappers. See `wrappers`.
        self.lacks_wrappers = False
        self._wrapped: DeferredLibrary | None = None

    @property
    def bitcode(self) -> bytes:
        """The optimized IR, as a record stores it."""
        self._ensure_finalized()
        assert self._bitcode is not None
        return self._bitcode

    @property
    def is_loaded(self) -> bool:
        """Whether its code is in numba's engine."""
        return self._loaded is not None

    def fill(self, bitcode: bytes) -> None:
        """Make optimized IR the whole of the library."""
        self._final_module, self._bitcode = llvm.parse_bitcode(bitcode), bitcode
        self._finalize_dynamic_globals()
        self._finalized = True

    def finalize_around(self, wrapped: DeferredLibrary) -> None:
        """Finalize a library of wrappers. Their function is not optimized again."""
        self._wrapped = wrapped
        self.finalize()

    def _optimize_functions(self, module: Any) -> None:
        """Do what numba does, but build no pass manager for a function that is only declared."""
        module.data_layout = self.codegen._data_layout
        for function in (each for each in module.functions if not each.is_declaration):
            passes, builder = self.codegen._function_pass_manager()
            passes.run(function, builder)

    def _finalize_final_module(self) -> None:
        if self._wrapped:
            self._final_module.link_in(self._wrapped._final_module, preserve=True)
            self._linking_libraries.append(self._wrapped)
            self._reload_init.update(self._wrapped._reload_init)
        self._verify_declare_only_symbols()
        # Bitcode does not keep the order of a value's uses, which can sway the optimizer. So a
        # caller links the same IR whether this was compiled just now or comes from a record.
        self.fill(self._final_module.as_bitcode())

    def _get_compiled_object(self) -> bytes:
        if self._object_code is None:
            self._object_code = self._emit(llvm.parse_bitcode(self.bitcode))
        return self._object_code

    def get_pointer_to_function(self, name: str) -> int:
        """Return the address of a function, or 0 if there is none. This loads the code."""
        self.load()
        return int(super().get_pointer_to_function(name))

    def load(self) -> None:
        """Put the code into numba's engine, as numba would have when it compiled the function."""
        if self._loaded:
            return
        loaded = codegen.JITCodeLibrary(self.codegen, self.name)
        loaded.enable_object_caching()
        loaded._set_compiled_object(self._get_compiled_object())
        loaded._final_module = llvm.parse_bitcode(self.bitcode)
        loaded._finalize_final_module()
        self._loaded = loaded
        self._set_environments()
        for cell in open_cells(self._final_module):
            if isinstance(home := home_of(cell, linked([self])), DeferredLibrary):
                home.load()

    def prepare_for_running(self) -> None:
        """Give numba's engine what the code needs there, when another library has linked it."""
        if open_cells(self._final_module):
            self.load()
        elif not self._has_set_environments:
            # The engine keeps the first of the common variables that have one name.
            variables = codegen.JITCodeLibrary(self.codegen, self.name)
            module = variables.create_ir_module(self.name)
            for found in environments(self):
                cpu_target.target_context.declare_env_global(module, found.env_name)
            variables.add_ir_module(module)
            variables.finalize()
            self._set_environments()

    def _set_environments(self) -> None:
        self._has_set_environments = True
        for found in environments(self):
            self.codegen.set_env(found.env_name, found)


class NoEntryPoint:
    """Takes the place of a deferred function's entry point, by which numba finds its library."""


def may_defer(state: Any) -> bool:
    """Whether only a caller will use the code that numba's pipeline is about to lower."""
    function = state.func_id.func
    if function in DEFERRED_CLONES:
        return state.library is None and state.get("lifted_from") is None
    return bool(state.flags.no_compile) and function in DEFERRED_HELPERS


def linked(libraries: Iterable[Any]) -> Iterator[Any]:
    """Yield some libraries, and then all that they link, each of them once."""
    found = [*dict.fromkeys(libraries)]
    seen = set(found)
    for library in found:
        yield library
        found += [each for each in dict.fromkeys(library._linking_libraries) if each not in seen]
        seen.update(library._linking_libraries)


def environments(library: Any) -> list[Any]:
    """Return numba's own environments for a library's code, which must outlive it."""
    names = [variable.name for variable in library._final_module.global_variables]
    return [*filter(None, map(environment.lookup_environment, names))]


def open_cells(module: Any) -> list[str]:
    """Return the cells for recursive calls that the module uses but does not define."""
    variables = module.global_variables
    return [v.name for v in variables if v.name.startswith(RECURSION_CELL) and v.is_declaration]


def home_of(cell: str, libraries: Iterable[Any]) -> Any:
    """Return the first library that defines the function for a recursion's cell, or None."""
    return next((each for each in libraries if defines(each._final_module, cell)), None)


def defines(module: Any, cell: str) -> bool:
    """Whether a module defines the function whose address belongs in a recursion's cell."""
    name = cell.removeprefix(RECURSION_CELL)
    return any(each.name == name and not each.is_declaration for each in module.functions)


def imports(module: Any) -> list[str]:
    """Return the symbols that a module needs from the process."""
    symbols = [*module.functions, *module.global_variables]
    names = (each.name for each in symbols if each.is_declaration)
    return [name for name in names if not name.startswith(("llvm.", RECURSION_CELL))]
