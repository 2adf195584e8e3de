"""The ufuncs of `@vectorize` and `@guvectorize` on the CPU. Each of their loops is one entry."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from warmjit._api import overrides
from warmjit._api.cpu_function import CpuDispatcher
from warmjit._api.dispatcher import P, R_co
from warmjit._base.errors import ConfigError, Refusal, message, place_of
from warmjit._base.single_flight import SingleFlight
from warmjit._base.untraced import untraced
from warmjit._engine import pipeline
from warmjit._numba import environment
from warmjit._numba import target as cpu
from warmjit._program import arguments, layouts, options
from warmjit._program.function import Function, is_jitted
from warmjit._program.options import Loop

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from warmjit._api.static_types import Operand, Signature

_IDENTITIES = (None, 0, 1, "reorderable")
#: The options that a ufunc shares with `jit`.
_OPTIONS = ("boundscheck", "cache", "fastmath", "forceobj", "locals", "nopython")


def make(
    function: Any, signatures: Any, layout: str | None, settings: dict[str, Any]
) -> Ufunc[..., Any]:
    """Check the options and make the ufunc, which is a generalized one if it has a layout."""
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
    kind = Ufunc if layout is None else GeneralizedUfunc
    ufunc: Ufunc[..., Any] = kind(Function(py_func, options=chosen, loop=loop), 0)
    if ufunc._function.arity < 1:
        raise ufunc._function.error("a ufunc needs named, positional parameters.", "name each one.")
    if signatures:
        ufunc._confine(signatures if isinstance(signatures, (list, tuple)) else [signatures])
    return ufunc


def _loop(layout: str | None, parameters: Sequence[str], given: dict[str, Any]) -> Loop:
    """Return how to apply the function to arrays. The options for that are removed from `given`."""
    target, identity = given.pop("target", "cpu"), given.pop("identity", None)
    if target not in ("cpu", "parallel"):
        fix = "choose among: cpu, parallel, cuda, vulkan, gpu."
        raise Refusal(f"a ufunc has no target {target!r}.", fix)
    if identity not in _IDENTITIES:
        raise Refusal(f"`identity` cannot be {identity!r}.", 'pass 0, 1, None or "reorderable".')
    writable = []
    if layout is not None:
        layout = "".join(layout.split())
        layouts.parse(layout, len(parameters))
        for item in given.pop("writable_args", ()):
            if item not in (*parameters, *range(len(parameters))):
                raise Refusal(f"`writable_args` names {item!r}.", "name a parameter or its index.")
            writable.append(parameters.index(item) if isinstance(item, str) else item)
    return Loop(layout, identity, target == "parallel", tuple(writable))


@untraced("_build_once", "_confine", "_run_method")
class Ufunc(CpuDispatcher[P, R_co]):
    """A function that `@vectorize` applies to each item of its arguments.

    It is called like a NumPy ufunc, from Python or from jitted code, and has a ufunc's methods.
    Unless it was given signatures, a call that suits none of its loops adds one.
    """

    #: The NumPy ufunc, or None if the loops have changed since it was made.
    _built: np.ufunc | None

    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, max_variants)
        assert function.loop is not None
        self._layout = function.loop.layout
        arity = function.header.co_argcount
        self._inputs, self._outputs = (
            layouts.parse(self._layout, arity) if self._layout else ([[]] * arity, [[]])
        )
        #: Held while a loop is added, or the NumPy ufunc is made.
        self._lock = SingleFlight()

    # The function's own annotations describe only a call on scalars, which is the last overload.
    # The others find an array among the arguments, or take a call that is too long to search.
    @overload
    def __call__(
        self, a: NDArray[Any], /, *args: NDArray[Any] | complex, **kwargs: Any
    ) -> NDArray[Any]: ...
    @overload
    def __call__(self, a: Operand, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, a: Any, b: Operand, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, a: Any, b: Any, c: Operand, /, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, a: Any, b: Any, c: Any, d: Any, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, /, *args: Any, out: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, /, *args: Any, dtype: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if overrides.any_among(args) or (kwargs and overrides.any_among(kwargs.values())):
            result = overrides.offer(self, "__call__", args, kwargs)
            if result is not NotImplemented:
                return result
        return self.ufunc(*args, **kwargs) if self._function.frozen else self._call(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run a call, after adding a loop for it if it needs one."""
        return self._run_method("__call__", args[: self.nin], args, kwargs)

    def reduce(self, array: Any, *args: Any, **kwargs: Any) -> Any:
        """Combine the items along an axis into one, as `numpy.ufunc.reduce` does."""
        return self._method("reduce", (array, array), (array, *args), kwargs)

    def accumulate(self, array: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the running results along an axis, as `numpy.ufunc.accumulate` does."""
        return self._method("accumulate", (array, array), (array, *args), kwargs)

    def reduceat(self, array: Any, *args: Any, **kwargs: Any) -> Any:
        """Reduce each of several slices along an axis, as `numpy.ufunc.reduceat` does."""
        return self._method("reduceat", (array, array), (array, *args), kwargs)

    def outer(self, /, *args: Any, **kwargs: Any) -> Any:
        """Apply the function to all pairs of items of two arrays, as `numpy.ufunc.outer` does."""
        return self._method("outer", args, args, kwargs)

    def at(self, array: Any, indices: Any, /, *rest: Any) -> Any:
        """Apply the function in place at some indices, as `numpy.ufunc.at` does."""
        return self._method("at", (array, *rest), (array, indices, *rest), {})

    def resolve_dtypes(self, dtypes: tuple[Any, ...], /, **kwargs: Any) -> tuple[Any, ...]:
        """Return the types that a call would use among the present loops, as in NumPy."""
        return self.ufunc.resolve_dtypes(dtypes, **kwargs)

    def add(self, sig: Signature) -> None:
        """Compile or fetch the loop for one more signature."""
        self._add(sig)

    def build_ufunc(self) -> Self:
        """Return this object, which needs no building. numba's ufuncs have this method."""
        return self

    @property
    def ufunc(self) -> np.ufunc:
        """The NumPy ufunc with the loops that exist now."""
        return self._built or self._lock.run(self._build_once)

    def _build_once(self) -> np.ufunc:
        built = self._built
        if built is None:
            # NumPy takes the first loop that suits a call, so the declared order must be kept.
            places = {each: place for place, each in enumerate(self._prepare_declared())}
            ordered = sorted(self._table.all(), key=lambda each: places.get(each, len(places)))
            loops = [(each.load(), each.stored) for each in ordered]
            built = self._built = cpu.make_ufunc(self._function, self.nin, self.nout, loops)
        return built

    @property
    def nin(self) -> int:
        """The number of inputs."""
        return len(self._inputs)

    @property
    def nout(self) -> int:
        """The number of outputs."""
        return len(self._outputs)

    @property
    def nargs(self) -> int:
        """The number of inputs and outputs together."""
        return self.nin + self.nout

    @property
    def ntypes(self) -> int:
        """The number of loops."""
        return self.ufunc.ntypes

    @property
    def types(self) -> list[str]:
        """The types of each loop, in NumPy's letters, such as `"dd->d"`."""
        return self.ufunc.types

    @property
    def identity(self) -> Any:
        """The result of reducing an empty array, or None if there is none."""
        return self.ufunc.identity

    @property
    def signature(self) -> str | None:
        """The layout of a generalized ufunc, such as `"(n)->()"`, and otherwise None."""
        return self._layout

    def _method(
        self, method: str, inputs: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Offer a method's call to the operands that override ufuncs, and otherwise run it."""
        if overrides.any_among((*args, *kwargs.values())):
            result = overrides.offer(self, method, args, kwargs)
            if result is not NotImplemented:
                return result
        return self._run_method(method, inputs, args, kwargs)

    def _run_method(
        self, method: str, inputs: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Call a method of the NumPy ufunc. If it has no loop for `inputs`, add one and try again.

        As in numba, a loop is good enough if NumPy can safely convert the arguments for it.
        """
        if pipeline.OBSERVERS and len(inputs) == self.nin and not self._layout:
            self._report_loop([_item(value) for value in inputs])
        ufunc = self.ufunc
        try:
            if ufunc.ntypes or len(inputs) != self.nin:
                return getattr(ufunc, method)(*args, **kwargs)
        except TypeError:
            if self._function.frozen or self._layout or len(inputs) != self.nin:
                raise
        self._lock.run(self._add_loop, [_item(value) for value in inputs])
        return getattr(self.ufunc, method)(*args, **kwargs)

    def _report_loop(self, examples: Sequence[Any]) -> None:
        """Tell the observers which loop a call would add, if it were the ufunc's first."""
        for observer in () if self._function.frozen else pipeline.OBSERVERS:
            observer.needs_loop(self._table, examples)

    def _add_loop(self, examples: Sequence[Any]) -> None:
        """Compile or fetch the loop for the types of these examples, unless it exists."""
        from warmjit._numba.declared import Declared

        count = self.ufunc.ntypes
        pipeline.prepare(self._table, examples, ())
        if len(self._table.all()) != count:
            self._function.signatures.append(Declared(tuple(examples), ()))
            self._changed()

    def _changed(self) -> None:
        super()._changed()
        self._built = None


class GeneralizedUfunc(Ufunc[P, R_co]):
    """A function that `@guvectorize` applies to each subarray of its arguments.

    The undecorated function writes to its last parameters, and a call returns those outputs. If
    the ufunc was given signatures, a call may leave the outputs out, and they are then allocated.
    """

    if TYPE_CHECKING:  # A call can differ from the function in its arguments and in its result.

        def __call__(self, a: Any, /, *args: Any, **kwargs: Any) -> Any: ...  # type: ignore[override]

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        out = kwargs.get("out", ())
        operands = (*args, *(out if isinstance(out, tuple) else (out,)))
        if len(operands) != self.nin + self.nout:
            what = f"`{self.__name__}` has no signatures, so a call must pass its outputs too."
            raise TypeError(message(self._function.where, what, "pass them, or give signatures."))
        items = [_item(value) for value in operands]
        wanted = "".join(item.dtype.char for item in items)
        loops = [loop.replace("->", "") for loop in self.ufunc.types]
        if not any(_serves(loop, wanted, self.nin) for loop in loops):
            self._lock.run(self._add_loop, self._examples(items))
        elif pipeline.OBSERVERS:
            self._report_loop(self._examples(items))
        return self.ufunc(*args, **kwargs)

    def _examples(self, items: Sequence[Any]) -> list[Any]:
        """Return the function's arguments for operands with these items."""
        # The function gets a scalar output as an array of one item.
        ndims = [*map(len, self._inputs), *(len(term) or 1 for term in self._outputs)]
        return [
            arguments.example_array(item.dtype, ndim, "A") if ndim else item
            for item, ndim in zip(items, ndims, strict=True)
        ]


def _item(value: Any) -> Any:
    """Return a scalar that has the type of an operand's items."""
    dtype = getattr(value, "dtype", None)
    if not isinstance(dtype, np.dtype):  # Converting a lazy array would compute it.
        dtype = np.asarray(value).dtype
    return np.zeros((), dtype.newbyteorder("="))[()]


def _serves(loop: str, given: str, inputs: int) -> bool:
    """Whether numba would take this loop for operands of the given types.

    Both strings have one of NumPy's letters for each operand. The first `inputs` are the inputs.
    """
    integers, floats = np.typecodes["AllInteger"], np.typecodes["AllFloat"]
    has_float = any(code in floats for code in given[:inputs])
    takes = all(
        np.can_cast(old, new) or (has_float and old in integers and new in floats)
        for old, new in zip(given[:inputs], loop, strict=False)
    )
    outputs = zip(loop[inputs:], given[inputs:], strict=True)
    return takes and all(np.can_cast(old, new, "same_kind") for old, new in outputs)
