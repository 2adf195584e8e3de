"""Gives a plain function the members of a `CpuFunction`, for programs under NUMBA_DISABLE_JIT.

As in numba, `@jit` then returns the function itself, so that debuggers, coverage tools and `pickle`
find nothing unusual. The members are attributes of that function, and they compile nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any, cast

from warmjit._api.tuning.results import tuning_of
from warmjit._base.errors import ConfigError, message, place_of
from warmjit._cache.entry import Entry
from warmjit._program.function import Function


def plain(function: Function) -> FunctionType:
    """Return what `@jit` gives for a function. If that has `tune`, the reference is used."""
    if not function.tuned:
        return with_members(function.py_func, function.options)

    @functools.wraps(function.py_func)
    def with_reference(*args: Any, **kwargs: Any) -> Any:
        return function.py_func(*args, **function.with_reference(args, kwargs))

    vars(with_reference)["tuning"] = lambda *_, **__: tuning_of(function.candidates[0], (), ())
    return with_members(cast(FunctionType, with_reference), function.options)


def with_members(py_func: FunctionType, options: Mapping[str, Any]) -> FunctionType:
    """Add the members to a function, and return it. Its own attributes stay as they are."""
    own = dict(vars(py_func))
    members = _Members(py_func, options)
    added = {name: getattr(members, name) for name in dir(members) if not name.startswith("_")}
    py_func.__dict__ = _Attributes(added | own, frozenset(added.keys() - own.keys()))
    return py_func


class _Attributes(dict[str, Any]):
    """A function's `__dict__`, from which copies leave out the members.

    `functools.wraps` copies a `__dict__`, and so does every decorator that compiles. The members
    would hide the methods of what such a decorator returns.
    """

    def __init__(self, attributes: Mapping[str, Any], members: frozenset[str]) -> None:
        super().__init__(attributes)
        self._members = members

    def __iter__(self) -> Iterator[str]:
        return (name for name in super().__iter__() if name not in self._members)

    def keys(self) -> Any:
        """Return the names of the function's own attributes."""
        return dict.fromkeys(iter(self)).keys()

    def __reduce__(self) -> tuple[Any, ...]:
        # A function that is pickled whole takes the members along.
        return dict, ([*self.items()],)


class _Members:
    """The members of a `CpuFunction` that has no compiled code, and never gets any."""

    def __init__(self, py_func: FunctionType, options: Mapping[str, Any]) -> None:
        self.py_func = py_func
        self.targetoptions = options
        self.locals = options["locals"]
        self.signatures: list[Any] = []
        self.nopython_signatures: list[Any] = []
        self.overloads: dict[Any, Any] = {}

    def precompile(
        self,
        examples: Iterable[Any],
        *,
        constants: object = None,
        arch: object = None,
        executor: object = None,
    ) -> list[Entry]:
        """Return no entries, since none is needed."""
        return []

    def entry(self, /, *args: Any, **kwargs: Any) -> Entry:
        """Return an entry that has no key and no code."""
        return Entry(
            key="",
            name=self.py_func.__name__,
            target="cpu",
            signature=(),
            constants={},
            source=None,
            return_type="pyobject",
            artifacts={},
            timings={"total": 0.0},
            report={},
        )

    def compile(self, sig: object) -> FunctionType:
        """Return the Python function, which runs any signature."""
        return self.py_func

    def tuning(self, /, *args: Any, **kwargs: Any) -> Any:
        """Refuse, since the function has nothing to tune."""
        what = f"`{self.py_func.__name__}` has nothing to tune."
        raise ConfigError(message(place_of(self.py_func), what, "give it the option `tune`."))

    def get_compile_result(self, sig: object) -> Any:
        """Refuse, since a caller would go on to use the machine code."""
        what = f"`{self.py_func.__name__}` has no compiled code, as NUMBA_DISABLE_JIT is set."
        raise ConfigError(message(place_of(self.py_func), what, "unset that variable."))

    def _do_nothing(self, /, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since there is no compiled code to change or to print."""

    def _by_signature(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        """Return an empty dict, as for a function that has no signatures."""
        return {}

    recompile = disable_compile = enable_caching = _do_nothing
    inspect_types = parallel_diagnostics = _do_nothing
    inspect_asm = inspect_llvm = inspect_cfg = _by_signature
    get_annotation_info = get_metadata = _by_signature
