"""Applies a function to each item, or to each subarray, of some arrays on a GPU.

Each kind of call gets a small generated kernel, which is cached like any other.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from warmjit._api import decorator
from warmjit._base.errors import ConfigError, NoMatchingSignature, Refusal, message, place_of
from warmjit._base.settings import simulates_cuda
from warmjit._base.untraced import untraced
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import MappedBase
from warmjit._program import layouts, signature_parser, signatures
from warmjit._program.intrinsic_table import INTRINSICS
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._creation import device_array, to_device
from warmjit.gpu._operands import NUMBERS, as_operand, hand_back, stream_for
from warmjit.gpu._reducing import Reduce

if TYPE_CHECKING:
    from warmjit._api.kernel import Kernel

_BLOCK = 256
#: The options of numba's ufuncs that mean nothing on a GPU, and one that the ufunc sets itself.
_IGNORED = ("identity", "writable_args", "launch_bounds")


class _Loop(NamedTuple):
    """One signature of a ufunc."""

    #: The user's function, as a device function.
    core: Kernel[..., Any]
    #: The dtype of each input, and then of each output.
    dtypes: tuple[np.dtype[Any], ...]
    #: For each of those, whether the function takes an array.
    are_arrays: tuple[bool, ...]


class _Operand(NamedTuple):
    """How the generated kernel reads one argument."""

    #: For each of its outer axes, whether the loop runs along it. Otherwise it is broadcast.
    moves: tuple[bool, ...]
    #: Whether the function takes its one item as an array.
    is_boxed: bool = False


@untraced("__call__", "reduce")
class GpuUfunc:
    """What `vectorize` and `guvectorize` return for a GPU.

    It takes arrays on the host or on a GPU, and numbers, and broadcasts them as NumPy does. `out`
    and `stream` are optional keywords. The result is a NumPy array if no argument is on a GPU.
    """

    __name__: str

    def __init__(
        self, function: Any, declared: Any, layout: str | None, options: dict[str, Any]
    ) -> None:
        if simulates_cuda():
            what = "numba's simulator of CUDA cannot run a ufunc."
            raise ConfigError(
                message("NUMBA_ENABLE_CUDASIM", what, 'unset it, or use target="cpu".')
            )
        self._options = {name: value for name, value in options.items() if name not in _IGNORED}
        self._core: Kernel[..., Any] = self._jit(function, device=True)
        py_func = self._core._function.py_func
        functools.update_wrapper(self, py_func)
        self._declared, self._layout, self._where = declared, layout, place_of(py_func)
        self._kernels: dict[tuple[Any, ...], Kernel[..., Any]] = {}
        self._reductions: dict[Kernel[..., Any], Reduce] = {}
        arity = py_func.__code__.co_argcount
        try:
            self._inputs, self._outputs = (
                layouts.parse(layout, arity) if layout else ([[]] * arity, [[]])
            )
            listed = declared if isinstance(declared, (list, tuple)) else [declared]
            self._loops = [self._declared_loop(each, arity) for each in listed]
            if layout and not (self._loops and self._outputs):
                what = "on a GPU, a generalized ufunc needs signatures and an output."
                raise Refusal(what, 'write it like (["void(f4[:], f4[:])"], "(n)->(n)").')
        except Refusal as refusal:
            raise ConfigError(message(self._where, refusal.what, refusal.fix)) from None
        self.nin, self.nout = len(self._inputs), len(self._outputs)

    def __call__(self, /, *args: Any, out: Any = None, stream: Any = 0) -> Any:
        given = self._given_outputs(args[self.nin :], out, len(args))
        inputs, outputs = [*map(as_operand, args[: self.nin])], [*map(as_operand, given)]
        stream = stream_for(stream, inputs + outputs, self._core._function.backend)
        loop = self._choose(inputs)
        outer, shapes = self._shapes(inputs, outputs)
        is_on_gpu = any(_is_on_gpu(each) or _is_mapped(each) for each in inputs + outputs)
        read = [self._input(each, loop, at, stream) for at, each in enumerate(inputs)]
        wanted = zip(outputs, shapes, loop.dtypes[self.nin :], strict=True)
        placed = [self._output(*each, stream) for each in wanted]
        if math.prod(outer):
            self._launch(loop, read + placed, outer, stream)
            hand_back([*args[: self.nin], *given], inputs + outputs)
        results = [
            _result(each, own, is_on_gpu, stream) for each, own in zip(placed, outputs, strict=True)
        ]
        return results[0] if self.nout == 1 else tuple(results)

    def reduce(self, arg: Any, stream: Any = 0) -> Any:
        """Combine the items of a one-dimensional array, in no particular order."""
        array = as_operand(arg)
        if self._layout or self.nin != 2 or np.ndim(array) != 1 or not len(array):
            what = "`reduce` needs a ufunc of two scalars, and a vector that is not empty."
            raise TypeError(message(self._where, what, "pass such an array."))
        stream = stream_for(stream, [array], self._core._function.backend)
        loop = self._choose([array, array])
        if loop.core not in self._reductions:
            self._reductions[loop.core] = Reduce(loop.core)
        result = device_array(1, loop.dtypes[-1], stream=stream)
        items = self._input(array, loop, 0, stream)
        self._reductions[loop.core]._combine(items, None, result, stream)
        return result[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._core, self._declared, self._layout, self._options)

    def __repr__(self) -> str:
        return f"<warmjit GPU ufunc {self.__name__}>"

    def _jit(self, function: Any, **options: Any) -> Kernel[..., Any]:
        made: Kernel[..., Any] = decorator.jit(function, **self._options, **options)
        return made

    def _declared_loop(self, given: Any, arity: int) -> _Loop:
        """Return the loop for a signature. Its result's dtype is left out if that is not given."""
        ((result, *parameters),) = signatures.parse(given, arity)
        kinds = [*parameters, *([result] if result and not self._layout else [])]
        for at, (kind, term) in enumerate(zip(kinds, self._inputs + self._outputs, strict=False)):
            if kind is None or kind[1] not in self._ranks(term, is_output=at >= len(self._inputs)):
                what = f"the signature {given!r} does not suit {self._layout or 'a ufunc'}."
                raise Refusal(
                    what, "declare an array for each output, and for each term with names."
                )
        if self._layout and result:
            raise Refusal("a generalized ufunc cannot return a value.", "write it to an output.")
        core = self._jit(self._core, device=True, signature=given)
        known = [*filter(None, kinds)]
        return _Loop(core, tuple(np.dtype(x[0]) for x in known), tuple(x[1] >= 0 for x in known))

    def _ranks(self, term: Sequence[str], is_output: bool) -> tuple[int, ...]:
        """Return the dimensions that a parameter may be declared with. A number has -1."""
        if term or not self._layout:
            return (len(term) or -1,)
        return (1,) if is_output else (-1, 1)

    def _given_outputs(self, positional: Sequence[Any], out: Any, count: int) -> Sequence[Any]:
        if out is None and count in (self.nin, self.nin + self.nout):
            return positional or [None] * self.nout
        given = out if isinstance(out, tuple) else [out]
        if count != self.nin or len(given) != self.nout:
            what = f"`{self.__name__}` takes {self.nin} inputs and {self.nout} outputs."
            raise TypeError(message(self._where, what, "pass all of the outputs once, or none."))
        return given

    def _choose(self, inputs: Sequence[Any]) -> _Loop:
        """Return the loop that needs the least conversion. Without signatures, add an exact one."""
        if not self._declared:
            dtypes = tuple(_dtype_among(each, inputs) for each in inputs)
            if not any(loop.dtypes[: self.nin] == dtypes for loop in self._loops):
                self._loops.append(_Loop(self._core, dtypes, (False,) * self.nin))
            at = [loop.dtypes[: self.nin] for loop in self._loops].index(dtypes)
        else:
            costs = [sorted(map(_cost, inputs, x.dtypes, x.are_arrays))[::-1] for x in self._loops]
            at = costs.index(min(costs))
            if costs[at][0] == math.inf:
                given = ", ".join(str(getattr(x, "dtype", type(x).__name__)) for x in inputs)
                what = f"no signature of `{self.__name__}` takes ({given})."
                fix = "convert the arguments, or add a signature."
                raise NoMatchingSignature(message(self._where, what, fix))
        loop = self._loops[at]
        if len(loop.dtypes) == self.nin:
            result = loop.core.entry(*(dtype.type(0) for dtype in loop.dtypes)).return_type
            if not (name := signature_parser.dtype_named(result)):
                what = f"`{self.__name__}` returns {result}."
                raise NoMatchingSignature(message(self._where, what, "return one number."))
            loop = _Loop(loop.core, (*loop.dtypes, np.dtype(name)), (*loop.are_arrays, False))
            self._loops[at] = loop
        return loop

    def _shapes(
        self, inputs: list[Any], outputs: list[Any]
    ) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
        """Return the shape of the loop, and that of each output. Raises ValueError."""
        extents: dict[str, int] = {}
        outers = []
        for at, (each, term) in enumerate(
            zip(inputs + outputs, self._inputs + self._outputs, strict=True)
        ):
            if each is None:
                continue
            shape = getattr(each, "shape", ())
            split = len(shape) - len(term)
            inner = zip(term, shape[split:], strict=False)
            if split < 0 or any(extents.setdefault(name, n) != n for name, n in inner):
                what = (
                    f"argument {at + 1} has the shape {shape}, which does not suit {self._layout}."
                )
                raise ValueError(message(self._where, what, "pass arrays whose extents agree."))
            outers.append(shape[:split])
        # As in numba.cuda, a vector of one item can stand for a generalized ufunc's scalar.
        is_one_call = self._layout and {*outers} <= {(), (1,)}
        outer = outers[0] if is_one_call or len({*outers}) == 1 else np.broadcast_shapes(*outers)
        if not (outer or self._layout or outputs[0] is not None):
            outer = (1,)  # numba.cuda returns an array for a call on numbers.
        return outer, [outer + tuple(extents[name] for name in term) for term in self._outputs]

    def _input(self, value: Any, loop: _Loop, at: int, stream: Stream) -> Any:
        """Return an input as a number of the loop's type, or as an array on the GPU."""
        dtype = loop.dtypes[at]
        if isinstance(value, NUMBERS) and not loop.are_arrays[at]:
            return np.array(value, dtype)[()]
        if _is_on_gpu(value):
            return value
        return to_device(np.asarray(value, dtype), stream)

    def _output(
        self, given: Any, shape: tuple[int, ...], dtype: Any, stream: Stream
    ) -> DeviceArray:
        if given is None:
            return device_array(shape, dtype, stream=stream)
        if (getattr(given, "shape", None), getattr(given, "dtype", None)) != (shape, dtype):
            what = (
                f"the output of `{self.__name__}` must be an array of {dtype} with shape {shape}."
            )
            raise ValueError(message(self._where, what, "pass such an array, or none."))
        if _is_on_gpu(given):
            return given  # type: ignore[no-any-return]
        # A generalized ufunc may leave some items as they are.
        return (
            to_device(given, stream) if self._layout else device_array(shape, dtype, stream=stream)
        )

    def _launch(self, loop: _Loop, args: list[Any], outer: tuple[int, ...], stream: Stream) -> None:
        terms = self._inputs + self._outputs
        arrays = [(at, each) for at, each in enumerate(args) if isinstance(each, DeviceArray)]
        # One axis needs no divisions, and lets one kernel serve arrays of every rank.
        if len(outer) != 1 and all(
            each.shape[: each.ndim - len(terms[at])] == outer and each.is_c_contiguous()
            for at, each in arrays
        ):
            for at, each in arrays:
                args[at] = each.reshape((math.prod(outer), *each.shape[len(outer) :]))
            outer = (math.prod(outer),)
        operands: list[_Operand | None] = [None] * len(args)
        for at, _ in arrays:
            if not args[at].ndim:
                args[at] = args[at].reshape((1,))
            own = args[at].shape[: args[at].ndim - len(terms[at])]
            pairs = zip(own[::-1], (outer or (1,))[::-1], strict=False)
            moves = tuple(extent == full for extent, full in pairs)[::-1]
            operands[at] = _Operand(moves, loop.are_arrays[at] and not terms[at])
        outer = outer or (1,)
        key: tuple[Any, ...] = loop.core, len(outer), *operands
        kernel = self._kernels.get(key) or self._kernels.setdefault(key, self._kernel(*key))
        count = math.prod(outer)
        kernel[-(-count // _BLOCK), _BLOCK, stream](count, *outer[1:], *args)

    def _kernel(self, core: Kernel[..., Any], rank: int, *operands: Any) -> Kernel[..., Any]:
        """Return a kernel in which each thread calls `core` once, for a loop over `rank` axes."""
        names = [f"a{at}" for at in range(len(operands))]
        passed = [_subscripted(*each, rank) for each in zip(names, operands, strict=True)]
        lines = [f"def kernel({', '.join(['count', *(f'n{x}' for x in range(1, rank)), *names])}):"]
        lines += ["    i0 = grid(1)", "    if i0 < count:"]
        lines += [f"        i0, i{x} = i0 // n{x}, i0 % n{x}" for x in range(rank - 1, 0, -1)]
        target = "" if self._layout else f"{passed.pop()} = "
        lines.append(f"        {target}core({', '.join(passed)})")
        # The function's own module decides which shipped entries the kernel can find.
        own = core._function.py_func.__globals__
        scope: dict[str, Any] = {
            name: own[name] for name in ("__name__", "__file__", "__package__") if name in own
        }
        scope |= {"core": core, "grid": INTRINSICS["grid"]}
        exec(compile("\n".join(lines), f"<ufunc {self.__name__}>", "exec"), scope)
        made: FunctionType = scope.pop("kernel")
        made.__name__ = made.__qualname__ = self.__name__
        return self._jit(made, launch_bounds=_BLOCK)


def _subscripted(name: str, operand: _Operand | None, rank: int) -> str:
    """Return the expression for one thread's part of an argument. A number has no `operand`."""
    if operand is None or not operand.moves:
        return name
    first = rank - len(operand.moves)
    indices = [f"i{first + at}" if moves else "0" for at, moves in enumerate(operand.moves)]
    if operand.is_boxed:
        indices[-1] += f":{indices[-1]} + 1"
    return f"{name}[{', '.join(indices)}]"


def _is_on_gpu(value: Any) -> bool:
    return isinstance(value, DeviceArray)


def _is_mapped(value: Any) -> bool:
    """Whether this is a mapped array on Vulkan. On CUDA, `as_operand` gives a device array."""
    return isinstance(value, MappedBase) and value._is_mapped


def _dtype_among(value: Any, inputs: Sequence[Any]) -> np.dtype[Any]:
    """Return an input's dtype. One of Python's numbers adapts to the others, as in NumPy."""
    others = (each.dtype for each in inputs if hasattr(each, "dtype"))
    found: np.dtype[Any] = (
        value.dtype if hasattr(value, "dtype") else np.result_type(value, *others)
    )
    return found


def _cost(value: Any, dtype: np.dtype[Any], is_array: bool) -> float:
    """Rank the conversion of an input. Converting any array costs more than converting numbers."""
    if isinstance(value, NUMBERS):
        own = np.asarray(value).dtype
        if own.kind == "c" and dtype.kind != "c":
            return math.inf
        return 0 if own == dtype else 1 if np.can_cast(own, dtype, "same_kind") else 2
    if value.dtype == dtype:
        return 0
    is_possible = np.can_cast(value.dtype, dtype) and not (is_array and _is_on_gpu(value))
    return 3 if is_possible else math.inf


def _result(placed: DeviceArray, given: Any, is_on_gpu: bool, stream: Stream) -> Any:
    """Return an output where the caller wants it."""
    if _is_on_gpu(given) or (is_on_gpu and given is None):
        return placed
    result = placed.copy_to_host(given, stream)
    stream.synchronize()
    return result
