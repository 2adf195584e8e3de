"""The ways to give a launch its geometry, where that may depend on the kernel's constants."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, Protocol

from warmjit._api.kernel_arguments import most_threads
from warmjit._base.errors import Refusal
from warmjit._driver.runtime.geometry import Geometry, covering, geometry_of
from warmjit._program import constants
from warmjit._program.candidates import BLOCK, Candidate
from warmjit._program.function import Function


class Plan(Protocol):
    """Gives the geometry of a launch, for each candidate."""

    #: Whether it uses a candidate's `block`.
    chooses_block: bool
    #: Equal for plans that are likely to give each candidate the same block.
    kind: Hashable

    def geometry(self, function: Function, bound: Sequence[Any], candidate: Candidate) -> Geometry:
        """Return the geometry. Raises Refusal, or what the user's function does."""


class Fixed:
    """The `Plan` of `kernel[grid, block]`."""

    chooses_block = False

    def __init__(self, geometry: Geometry) -> None:
        self.fixed = geometry
        self.kind: Hashable = geometry.form

    def geometry(self, function: Function, bound: Sequence[Any], candidate: Candidate) -> Geometry:
        """Return the one geometry."""
        return self.fixed


class Computed:
    """The `Plan` of `kernel[function]`."""

    def __init__(self, compute: Callable[..., Any]) -> None:
        self.compute = compute
        names = _parameters(compute)
        self.chooses_block = names is None or BLOCK in names
        self.code = compute.__code__ if type(compute) is FunctionType else None
        self.kind: Hashable = self.code, self.chooses_block

    def geometry(self, function: Function, bound: Sequence[Any], candidate: Candidate) -> Geometry:
        """Return the geometry that the user's function gives."""
        return geometry_of(self.compute(**keywords(self.compute, function, bound, candidate)))


class Covering:
    """The `Plan` of `launch` and `forall`. `threads` may be a function, as for `Computed`."""

    def __init__(self, threads: Any, block: Any, stream: Any, shared_bytes: Any) -> None:
        self._threads, self._block, self._rest = threads, block, (stream, shared_bytes)
        self.chooses_block = block is None
        self.kind: Hashable = "threads", self.chooses_block

    def geometry(self, function: Function, bound: Sequence[Any], candidate: Candidate) -> Geometry:
        """Return whole blocks with at least as many threads as were asked for."""
        threads = self._threads
        if callable(threads):
            threads = threads(**keywords(threads, function, bound, candidate))
        pairs = zip(function.parameters, bound, strict=True)
        passed = {name: value for name, value in pairs if name in function.tuned}
        block = (passed | {**candidate}).get(BLOCK) if self._block is None else self._block
        return covering(threads, block, most_threads(function), *self._rest)


def keywords(
    compute: Callable[..., Any], function: Function, bound: Sequence[Any], candidate: Candidate
) -> dict[str, Any]:
    """Return the constants that a user's function asks for by name. Raises Refusal."""
    pairs = zip(function.parameters, bound, strict=True)
    known = {name: value for name, value in pairs if name in function.by_value}
    known = {
        name: constants.thaw(constants.freeze(x)) for name, x in (known | {**candidate}).items()
    }
    wanted = _parameters(compute)
    if wanted is None:
        return known
    for name in (name for name, is_needed in wanted.items() if is_needed and name not in known):
        what = f"the function for the geometry takes `{name}`, which is no constant of the kernel."
        raise Refusal(what, f"choose among: {', '.join(known) or '(it has none)'}.")
    return {name: known[name] for name in wanted if name in known}


def _parameters(compute: Callable[..., Any]) -> Mapping[str, bool] | None:
    """Return whether each parameter needs a value, or None if the function takes any name."""
    if type(compute) is FunctionType and not (compute.__defaults__ or compute.__kwdefaults__):
        return _parameters_of_code(compute.__code__)
    found = inspect.signature(compute).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in found):
        return None
    return {x.name: x.default is x.empty for x in found if x.kind is not x.VAR_POSITIONAL}


@functools.lru_cache(maxsize=256)
def _parameters_of_code(code: CodeType) -> Mapping[str, bool] | None:
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return None if code.co_flags & inspect.CO_VARKEYWORDS else dict.fromkeys(names, True)
