"""`@vectorize` and `@guvectorize`. Each loop of the NumPy ufunc is one entry."""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from warmjit._api.cpu_function import CpuDispatcher
from warmjit._base.errors import ConfigError, Refusal, caller, message, place_of
from warmjit._base.single_flight import SingleFlight
from warmjit._engine import pipeline
from warmjit._numba import environment, loader
from warmjit._program import arguments, options
from warmjit._program.function import Function, is_jitted
from warmjit._program.options import Loop

_IDENTITIES = (None, 0, 1, "reorderable")
_OPTIONS = ("boundscheck", "cache", "fastmath", "forceobj", "locals", "nopython")
_TERMS = r"\((?:\w+(?:,\w+)*,?)?\)(?:,\((?:\w+(?:,\w+)*,?)?\))*"


def vectorize(ftylist_or_function: Any = (), **settings: Any) -> Any:
    """Make a NumPy ufunc from a function of scalars, as `numba.vectorize` does, and cache it.

    With signatures, their loops are made at once and no others are. Without, a loop is added
    whenever none suits a call. `target` is `"cpu"` or `"parallel"`; the other options are
    `identity`, `fastmath` and `boundscheck`.
    """
    if isinstance(ftylist_or_function, FunctionType) or is_jitted(ftylist_or_function):
        return _make(ftylist_or_function, (), None, settings)
    return lambda function: _make(function, ftylist_or_function, None, settings)


def guvectorize(*args: Any, **settings: Any) -> Any:
    """Make a generalized ufunc, as `numba.guvectorize` does, and cache it.

    It takes signatures and a layout such as `"(n),()->(n)"`, or the layout alone; then a call must
    pass the outputs. The options are those of `vectorize`, and `writable_args`.
    """
    if not 1 <= len(args) <= 2 or not isinstance(args[-1], str):
        what = "@guvectorize takes signatures and a layout, or a layout alone."
        fix = 'write @guvectorize(["void(float64[:], float64[:])"], "(n)->(n)").'
        raise ConfigError(message(caller(), what, fix))
    return lambda function: _make(function, args[0] if len(args) == 2 else (), args[-1], settings)


def _make(function: Any, signatures: Any, layout: str | None, settings: dict[str, Any]) -> Ufunc:
    py_func = function.py_func if is_jitted(function) else function
    if not isinstance(py_func, FunctionType):
        what = f"only a Python function can be vectorized, not a {type(function).__name__}."
        raise ConfigError(message("warmjit", what, "put the decorator directly on a `def`."))
    given = dict(settings)
    code = py_func.__code__
    try:
        loop = _loop(layout, code.co_varnames[: code.co_argcount], given)
        if unknown := sorted(given.keys() - set(_OPTIONS)):
            known = ", ".join(["target", "identity", *_OPTIONS])
            raise Refusal(f"a ufunc has no option `{unknown[0]}`.", f"choose among: {known}.")
        # numba too accepts `locals` here, and ignores them.
        given |= {"error_model": "numpy", "locals": {}}
        chosen = options.complete("cpu", environment.plain_options(given))
    except Refusal as refusal:
        raise ConfigError(message(place_of(py_func), refusal.what, refusal.fix)) from None
    ufunc = Ufunc(Function(py_func, options=chosen, loop=loop), 0)
    if ufunc._function.arity < 1:
        raise ufunc._function.error("a ufunc needs named, positional parameters.", "name each one.")
    if signatures:
        ufunc._confine(signatures if isinstance(signatures, (list, tuple)) else [signatures])
    return ufunc


def _loop(layout: str | None, parameters: Sequence[str], given: dict[str, Any]) -> Loop:
    """Takes its own settings out of `given`."""
    target, identity = given.pop("target", "cpu"), given.pop("identity", None)
    if target not in ("cpu", "parallel"):
        fix = 'choose "cpu" or "parallel"; for a GPU, write a kernel with @jit(target="cuda").'
        raise Refusal(f"a ufunc has no target {target!r}.", fix)
    if identity not in _IDENTITIES:
        raise Refusal(f"`identity` cannot be {identity!r}.", 'pass 0, 1, None or "reorderable".')
    writable = []
    if layout is not None:
        layout = "".join(layout.split())
        inputs, outputs = _terms(layout)
        if len(inputs + outputs) != len(parameters):
            what = f"the layout {layout!r} does not have {len(parameters)} terms."
            raise Refusal(what, "give one for each parameter, outputs included.")
        for item in given.pop("writable_args", ()):
            if item not in (*parameters, *range(len(parameters))):
                raise Refusal(f"`writable_args` names {item!r}.", "name a parameter or its index.")
            writable.append(parameters.index(item) if isinstance(item, str) else item)
    return Loop(layout, identity, target == "parallel", tuple(writable))


def _terms(layout: str) -> tuple[list[list[str]], ...]:
    """The dimensions of each input, and of each output."""
    match = re.fullmatch(f"({_TERMS})(?:->({_TERMS})?)?", layout)
    if match is None:
        raise Refusal(f"{layout!r} is not a layout.", 'write it like "(m,n),(n)->(m)".')
    inputs, outputs = (
        [re.findall(r"\w+", term) for term in re.findall(r"\(.*?\)", side or "")]
        for side in match.groups()
    )
    if unknown := {name for term in outputs for name in term}.difference(*inputs):
        what = f"no input of {layout!r} has the dimension `{min(unknown)}`."
        raise Refusal(what, "pass an array of that size as a further input.")
    return inputs, outputs


class Ufunc(CpuDispatcher):
    _built: Any

    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, max_variants)
        assert function.loop is not None
        self._loop = function.loop
        scalars: tuple[list[list[str]], ...] = ([[]] * function.arity, [[]])
        self._inputs, self._outputs = _terms(self._loop.layout) if self._loop.layout else scalars
        self._growing = SingleFlight()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._function.frozen:
            return self.ufunc(*args, **kwargs)
        # Such arrays call back with NumPy's own, whose types a loop can be made for.
        for value in (*args, *kwargs.values()):
            override = getattr(type(value), "__array_ufunc__", None)
            if override not in (None, np.ndarray.__array_ufunc__):
                result = value.__array_ufunc__(self, "__call__", *args, **kwargs)
                if result is not NotImplemented:
                    return result
        if self._loop.layout is not None:
            return self._call_generalized(args, kwargs)
        return self._grow_and_run("__call__", args[: self.nin], args, kwargs)

    def reduce(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._grow_and_run("reduce", (array, array), (array, *args), kwargs)

    def accumulate(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._grow_and_run("accumulate", (array, array), (array, *args), kwargs)

    def reduceat(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._grow_and_run("reduceat", (array, array), (array, *args), kwargs)

    def outer(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._grow_and_run("outer", args, args, kwargs)

    def at(self, array: Any, indices: Any, /, *rest: Any) -> Any:
        return self._grow_and_run("at", (array, *rest), (array, indices, *rest), {})

    def add(self, sig: Any) -> None:
        """Compile or fetch the loop for one more signature."""
        self._add(sig)

    def build_ufunc(self) -> Ufunc:
        return self

    @property
    def ufunc(self) -> Any:
        """The NumPy ufunc with the loops that there are now."""
        return self._built or self._growing.run(self._build_once)

    def _build_once(self) -> Any:
        built = self._built
        if built is None:
            self._prepare_declared()
            loops = [(each.load(), each.stored) for each in self._table.all()]
            built = self._built = loader.make_ufunc(self._function, self.nin, self.nout, loops)
        return built

    @property
    def nin(self) -> int:
        return len(self._inputs)

    @property
    def nout(self) -> int:
        return len(self._outputs)

    def __getattr__(self, name: str) -> Any:
        if name in ("nargs", "ntypes", "types", "identity", "signature"):
            return getattr(self.ufunc, name)
        raise AttributeError(f"a warmjit ufunc has no attribute {name!r}")

    def _grow_and_run(
        self, method: str, inputs: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """As in numba, a loop that NumPy can safely convert the arguments for is good enough."""
        ufunc = self.ufunc
        try:
            if ufunc.ntypes or len(inputs) != self.nin:
                return getattr(ufunc, method)(*args, **kwargs)
        except TypeError:
            if self._function.frozen or self._loop.layout or len(inputs) != self.nin:
                raise
        self._growing.run(self._grow, [_item(value) for value in inputs])
        return getattr(self.ufunc, method)(*args, **kwargs)

    def _call_generalized(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        out = kwargs.get("out", ())
        operands = (*args, *(out if isinstance(out, tuple) else (out,)))
        if len(operands) != self.nin + self.nout:
            what = f"`{self.__name__}` has no signatures, so a call must pass its outputs too."
            raise TypeError(message(self._function.where, what, "pass them, or give signatures."))
        items = [_item(value) for value in operands]
        wanted = "".join(item.dtype.char for item in items)
        if not any(_serves(loop.replace("->", ""), wanted, self.nin) for loop in self.ufunc.types):
            counts = [*map(len, self._inputs), *(len(term) or 1 for term in self._outputs)]
            pairs = zip(items, counts, strict=True)
            types = [arguments.example_array(v.dtype, n, "A") if n else v for v, n in pairs]
            self._growing.run(self._grow, types)
        return self.ufunc(*args, **kwargs)

    def _grow(self, types: Sequence[Any]) -> None:
        from warmjit._numba.declared import Declared

        count = self.ufunc.ntypes
        pipeline.prepare(self._table, types, ())
        if len(self._table.all()) != count:
            self._function.signatures.append(Declared(tuple(types), ()))
            self._changed()

    def _changed(self) -> None:
        super()._changed()
        self._built = None


def _item(value: Any) -> Any:
    """A scalar of the type of an operand's items."""
    dtype = np.asarray(value).dtype
    return np.zeros((), dtype.newbyteorder("="))[()]


def _serves(loop: str, given: str, inputs: int) -> bool:
    """Whether numba would take this loop for operands of the given types."""
    integers, floats = np.typecodes["AllInteger"], np.typecodes["AllFloat"]
    mixed = any(code in floats for code in given[:inputs])
    takes = all(
        np.can_cast(old, new) or (mixed and old in integers and new in floats)
        for old, new in zip(given[:inputs], loop, strict=False)
    )
    outputs = zip(loop[inputs:], given[inputs:], strict=True)
    return takes and all(np.can_cast(old, new, "same_kind") for old, new in outputs)
