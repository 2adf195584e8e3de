"""Finds the functions and classes that a journal names, without running the program."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from warmjit._api.cfunc import CFunc
from warmjit._api.dispatcher import Dispatcher
from warmjit._api.precompile.call_decoding import Unreachable
from warmjit._base.errors import JITCLASS, MAIN
from warmjit._numba import dispatchers, environment
from warmjit._program.function import is_jitted
from warmjit._program.library import is_numba_function


class Importer:
    """Imports the modules that the lines of a journal name, and finds things in them.

    A line is called a use. Every method raises `Unreachable` if it cannot find what is asked for.
    """

    def __init__(self) -> None:
        #: By name and file: the module, or the reason why its import failed.
        self._known: dict[tuple[str, str], ModuleType | str] = {}

    def functions(self, use: Mapping[str, Any]) -> list[Dispatcher[..., Any]]:
        """Return warmjit's functions that have the use's code, whatever names they are under."""

        def python_function(value: Any) -> Any:
            value = _dispatcher_of(value)
            is_ours = issubclass(type(value), Dispatcher)
            return is_ours and (value._function.maker or "maker" not in use) and value.py_func

        return [*map(_dispatcher_of, self._held(use, python_function))]

    def adopted_functions(self, use: Mapping[str, Any]) -> list[Any]:
        """Return numba's functions that have the use's code. A `guvectorize` gives its builder."""
        if use["file"] == "<string>" and use["module"] == JITCLASS:
            raise Unreachable("numba generates it as the program runs")
        found = self._held(
            use, lambda v: is_numba_function(v) and dispatchers.dispatcher_of(v).py_func
        )
        return [*map(dispatchers.builder_of, found)]

    def _held(self, use: Mapping[str, Any], python_function: Callable[[Any], Any]) -> list[Any]:
        """Search the globals of the use's module, and the members of its classes.

        `python_function` returns the undecorated function of a candidate, or else a false value.
        """
        if use.get("rewritten"):
            raise Unreachable("it has an `assert`, which only pytest rewrites as the run had it")
        name = use["function"]
        if "<" in name and not use.get("global"):
            raise Unreachable("it was made inside a function, and no global held it")
        held = use.get("global")
        if held and "maker" in use:
            # Generated code has no module to import, but the global that holds it identifies it.
            with contextlib.suppress(Unreachable):
                value = vars(self.module(use["maker"])).get(held)
                if (py_func := python_function(value)) and py_func.__code__.co_qualname == name:
                    return [value]
        module = self.module(use)
        # If another module applied `jit`, either module can hold the result.
        for holder in [self.module(use["maker"]), module] if "maker" in use else [module]:
            values: list[Any] = [v for k, v in vars(holder).items() if not held or k == held]
            owners = [value for value in values if isinstance(value, type)]
            values += [getattr(v, "__func__", v) for each in owners for v in vars(each).values()]
            found = {
                id(value): value
                for value in values
                if (py_func := python_function(value))
                and py_func.__globals__ is vars(module)
                and py_func.__code__.co_qualname == name
            }
            if found:
                return [*found.values()]
        if environment.is_disabled():
            raise Unreachable("NUMBA_DISABLE_JIT is set, so it runs as Python")
        raise Unreachable(f"importing {module.__name__} makes no such jitted function now")

    def find(self, use: Mapping[str, Any], module: str, name: str) -> Any:
        """Return a class or jitted function that the use's arguments name."""
        if module == use["module"]:
            home = self.module(use)
        else:
            home = self.module(use["script"]) if module in MAIN else self._load(module, "")
        try:
            found = functools.reduce(getattr, name.split("."), home)
        except AttributeError:
            found = None
        if isinstance(found, FunctionType):  # As after `fast = jit(slow)`.
            jitted = [value for value in vars(home).values() if is_jitted(value)]
            found = next((v for v in jitted if getattr(v, "py_func", None) is found), None)
        if found is None:
            raise Unreachable(f"it takes {name}, which is no global of {module}")
        return found

    def module(self, place: Any) -> ModuleType:
        """Import the module or script that a use, or its "maker" or "script", describes."""
        match place:
            case {"module": str(name), "file": str(file)} if name not in MAIN:
                return self._load(name, file)
            case {"file": str(file), "main": str(name)}:
                if not os.path.isfile(file):
                    raise Unreachable(f"it needs {file}, and there is no such file")
                if not _ends_in_guard(file):
                    guard = 'if __name__ == "__main__":'
                    what = f"importing {file} would run it, as it does not end in `{guard}`"
                    raise Unreachable(what)
                return self._load("" if name in MAIN else name, file)
        raise Unreachable("its record cannot be read")

    def _load(self, name: str, file: str) -> ModuleType:
        if (name, file) not in self._known:
            try:
                self._known[name, file] = _import(name, file) if name else _import_script(file)
            except (Exception, SystemExit) as error:
                self._known[name, file] = f"importing {name or file} raised {error!r}"
        found = self._known[name, file]
        if isinstance(found, str):
            raise Unreachable(found)
        return found


def _dispatcher_of(value: Any) -> Any:
    """Return the dispatcher inside a `cfunc`. Any other value is returned as it is."""
    return value._compiler if type(value) is CFunc else value


def _import(name: str, file: str) -> ModuleType:
    """Import a module by its name.

    A script or test runner may have put a folder on `sys.path`. The module's file shows which
    folder that was, and it is added again.
    """
    stem = os.path.abspath(file).removesuffix(".py").removesuffix(f"{os.sep}__init__")
    root = stem.removesuffix(os.sep + name.replace(".", os.sep))
    if root != stem and root not in sys.path and os.path.isfile(file):
        # A file outside the working folder may be of another checkout than the one now in use.
        sys.path.insert(len(sys.path) if os.path.isabs(file) else 0, root)
    module = importlib.import_module(name)
    own = getattr(module, "__file__", None)
    if own and not os.path.isabs(file) and os.path.isfile(file) and "." not in name:
        if not os.path.samefile(own, file):  # Each folder of tests can have a `conftest`.
            return _import_script(file)
    return module


def _import_script(file: str) -> ModuleType:
    """Import a file under a name that no other module has, and so not as `__main__`."""
    folder, leaf = os.path.split(os.path.abspath(file))
    name = os.path.splitext(leaf)[0].replace(".", "_")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == os.path.join(folder, leaf):
            return sys.modules[name]
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, os.path.join(folder, leaf))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _ends_in_guard(file: str) -> bool:
    """Whether the last statement of a script tests that it is `__main__`."""
    try:
        with open(file, "rb") as stream:
            tree = ast.parse(stream.read())
    except (OSError, SyntaxError, ValueError):
        return True  # Importing it fails too, and tells why.
    last = tree.body[-1] if tree.body else None
    test = ast.unparse(last.test) if isinstance(last, ast.If) else ""
    return "__name__" in test and "'__main__'" in test
