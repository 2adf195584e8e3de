"""The `precompile` method of a function, which builds entries from example arguments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from warmjit._api.precompile.builds import OwnBuild, run_on_workers
from warmjit._base.settings import current
from warmjit._cache.entry import Entry
from warmjit._engine import pipeline
from warmjit._program.function import Function

MAX_ENTRIES = 100_000


def precompile(
    jitted: Any,
    examples: Iterable[Any],
    constants: Mapping[str, Iterable[Any]],
    arch: str | Iterable[str] | None,
    executor: Executor | None,
) -> list[Entry]:
    """Return an entry for every example, combination of constants and architecture."""
    function = jitted._function
    _check(function, constants, executor)
    lists = [
        _listed(function, "examples", examples),
        *(_listed(function, f"constants[{name!r}]", each) for name, each in constants.items()),
        [arch] if arch is None or isinstance(arch, str) else _listed(function, "arch", arch),
    ]
    if math.prod(map(len, lists)) > MAX_ENTRIES:
        what = f"`precompile` is asked for more than {MAX_ENTRIES:,} entries, which is the limit."
        raise function.error(what, "give fewer examples, constants or architectures.")
    calls = [
        jitted._example(_bind(function, example, dict(zip(constants, values, strict=True))), each)
        for example, *values, each in itertools.product(*lists)
    ]
    builds = [OwnBuild(jitted, pipeline.admit(jitted._table, *call)) for call in calls]
    settings = current()
    if executor and settings.may_write and not settings.forbid_compile:
        distinct = {(build.slot().identity, build.call.context): build for build in builds}
        missing = [build for build in distinct.values() if not build.fetch(settings)]
        for _ in run_on_workers(missing, executor, settings):
            pass  # The workers only fill the cache. What they leave out is compiled below.
    return [pipeline.resolve(jitted._table, *call)[0].entry for call in calls]


def _check(function: Function, constants: object, executor: object) -> None:
    if not isinstance(constants, Mapping):
        raise function.error("`constants` takes a dict of lists.", 'write {"n": [4, 8]}.')
    for name in constants:
        if name not in function.by_value:
            known = ", ".join(sorted(function.by_value)) or "(there are none)"
            what = f"`constants` names {name!r}, which is not a constant parameter of the function."
            raise function.error(what, f"choose among: {known}. For shapes, give more examples.")
    if executor is not None and not isinstance(executor, Executor):
        what = f"this {type(executor).__name__} is no concurrent.futures.Executor."
        raise function.error(what, "of a Dask client, pass client.get_executor().")


def _listed(function: Function, label: str, items: Any) -> list[Any]:
    """Return the items of one argument, reading at most one more than the limit."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        what = f"`{label}` takes a list, not this {type(items).__name__}."
        raise function.error(what, "put it in brackets.")
    return list(itertools.islice(items, MAX_ENTRIES + 1))


def _bind(function: Function, example: Any, chosen: dict[str, Any]) -> Sequence[Any]:
    """Return one value for each parameter, from an example and the chosen constants.

    An example may leave the constants out, or have values for them that are then replaced. Both
    readings are tried, and if both fit they must agree.
    """
    if isinstance(example, Mapping):
        args, kwargs = [], dict(example)
    elif isinstance(example, tuple | list):
        args, kwargs = list(example), {}
    else:
        what = f"an example is a tuple of arguments, not this {type(example).__name__}."
        raise function.error(what, "write [(x,), (y,)] for a function of one argument.")
    positional = function.parameters[: function.header.co_argcount]
    readings, errors = [], []
    for is_replacing in (False, True):
        given, rest = list(args), dict(chosen)
        for at, name in enumerate(positional):
            if name in rest and at <= len(given) and name not in kwargs:
                end = at + 1 if is_replacing else at
                given[at:end] = [rest.pop(name)]
        try:
            readings.append(function.bind(given, kwargs | rest))
        except TypeError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if not all(map(_are_same, readings[0], readings[-1])):
        what = f"an example of {len(args)} arguments may or may not include the constants."
        raise function.error(what, "give every argument, or a dict of them by name.")
    return readings[0]


def _are_same(first: Any, second: Any) -> bool:
    if type(first) is type(second) is tuple:  # Each binding makes a new tuple for `*args`.
        return len(first) == len(second) and all(map(_are_same, first, second))
    return first is second
