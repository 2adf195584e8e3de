"""Hands a frozen package's functions to another warmjit: the installed one, or another runtime.

The other side may be any later version. So it is reached only through its public names and
`_freeze.numba_names`, and it reaches this side only through the method `_warmjit_thawed`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from warmjit._freeze.runtime import shelf
from warmjit._program import constants, layouts, options
from warmjit._program.function import Function, Jitted
from warmjit._program.vocabulary import Intrinsic, prange

if TYPE_CHECKING:
    from warmjit._freeze.keys import FrozenKey

WARMJIT = "warmjit"


def is_installed() -> bool:
    """Whether warmjit can be imported."""
    try:
        return importlib.util.find_spec(WARMJIT) is not None
    except ImportError:
        return False


def installed_twin(function: Function, key: FrozenKey | None = None) -> Any:
    """Return the installed warmjit's version of a function. Raises NoEntry if there is none."""
    if not is_installed():
        raise shelf.no_entry(function, key, "" if key else ", whose types only numba knows")
    api = importlib.import_module(WARMJIT)
    with _own_errors(api):
        return _twin(function.wrapper, api)


def code_for(function: Function, key: FrozenKey | None) -> Any:
    """Return what takes the place of the loaded code for a CPU call that has no entry."""
    twin = installed_twin(function, key)
    return twin if function.loop else functools.partial(call, function, twin)


def add_loop(function: Function, key: FrozenKey) -> None:
    """Have the twin of a ufunc without signatures compile one more loop. Raises NoEntry."""
    twin = InstalledUfunc(function, key)
    # The first loop that suits a call serves it, so the twin needs the earlier loops too, in order.
    earlier = [signature.arguments for signature in function.signatures]
    for examples in [*earlier, [*key.request.call.arguments.values()]]:
        twin(*_empty_operands(function, examples))


def _empty_operands(function: Function, examples: Sequence[Any]) -> list[Any]:
    """Return operands that have a ufunc add its loop for some examples, and run it on nothing."""
    layout = function.loop and function.loop.layout
    inputs, outputs = layouts.parse(layout, len(examples)) if layout else ([[]] * len(examples), [])
    pairs = zip(examples, [*inputs, *outputs], strict=True)
    return [np.empty([0] + [1] * len(term), np.asarray(x).dtype) for x, term in pairs]


def call(function: Function, run: Callable[..., Any], /, *bound: Any) -> Any:
    """Call a twin of a function, given one value for each parameter."""
    api, count = importlib.import_module(WARMJIT), function.header.co_argcount
    values = [_thawed(value, api) for value in bound]
    by_name = dict(zip(function.parameters[count:], values[count:], strict=True))
    rest = by_name.pop(function.parameters[-1]) if function.variadic else ()
    with _own_errors(api):
        return run(*values[:count], *rest, **by_name)


@contextlib.contextmanager
def _own_errors(api: ModuleType) -> Iterator[None]:
    """Raise NoEntry for a failed compile, since the package catches only this runtime's errors."""
    try:
        yield
    except api.CompileError as error:
        raise shelf.NoEntry(str(error)) from error


class InstalledUfunc:
    """The installed warmjit's version of a ufunc, whose calls raise this runtime's errors."""

    def __init__(self, function: Function, key: FrozenKey | None = None) -> None:
        self._twin, self._api = installed_twin(function, key), importlib.import_module(WARMJIT)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the ufunc, which may compile a loop."""
        with _own_errors(self._api):
            return self._twin(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._twin, name)
        return _own_errors(self._api)(found) if isinstance(found, MethodType) else found


def recompile(function: Function) -> None:
    """Have the twins of a function read its globals again."""
    for twin in vars(function.wrapper).get("_twins", {}).values():
        twin.recompile()


def _thawed(value: Any, api: ModuleType) -> Any:
    if type(value) is tuple:
        return tuple(_thawed(item, api) for item in value)
    return _twin(value, api) if isinstance(value, Jitted) else value


def _twin(jitted: Any, api: ModuleType) -> Any:
    """Return the function that another warmjit makes of the same code, with the same options."""
    twins, function = vars(jitted).setdefault("_twins", {}), jitted._function
    if api.__name__ in twins:
        return twins[api.__name__]
    given = options.without_defaults(function.target, function.options)
    given.pop("signature", None)
    maker = api
    if function.is_adopted:
        maker = importlib.import_module(f"{api.__name__}._freeze.numba_names")
        own = set(options.INHERITED).difference(function.inherits)
        given |= {name: function.options[name] for name in own}
    signatures = [*jitted._declared]
    if function.loop:
        return twins.setdefault(api.__name__, _ufunc(maker, function, signatures, given))
    if function.specs:
        given["specialize"] = [s.text for s in function.specs if s.text not in function.tuned]
    if function.candidates:
        given["tune"] = [{k: constants.thaw(v) for k, v in x.items()} for x in function.candidates]
    if function.target != "cpu":
        given |= {"target": function.backend or "gpu", "device": function.device}
    if signatures and (function.specs or function.target != "cpu"):
        given["signature"], signatures = signatures, []
    twin = twins.setdefault(api.__name__, maker.jit(function.py_func, **given))
    for signature in signatures:  # Only now can a recursive function find its own twin.
        twin.compile(signature)
    if signatures:
        twin.disable_compile()
    return twin


def _ufunc(maker: Any, function: Function, signatures: list[Any], given: dict[str, Any]) -> Any:
    loop = function.loop
    assert loop is not None
    given.pop("error_model", None)
    given |= {"identity": loop.identity, "target": "parallel" if loop.parallel else "cpu"}
    if loop.layout is None:
        return maker.vectorize(signatures, **given)(function.py_func)
    first = [signatures] if signatures else []
    given["writable_args"] = loop.writable
    return maker.guvectorize(*first, loop.layout, **given)(function.py_func)


def _intrinsic(intrinsic: Intrinsic, api: Any) -> Any:
    return functools.reduce(getattr, intrinsic.name.split("."), api.gpu)


# warmjit's own classes have no such method. It marks an object as one of a frozen package's.
Jitted._warmjit_thawed = _twin  # type: ignore[attr-defined]
Intrinsic._warmjit_thawed = _intrinsic  # type: ignore[attr-defined]
type(prange)._warmjit_thawed = lambda _, api: api.prange  # type: ignore[attr-defined]
