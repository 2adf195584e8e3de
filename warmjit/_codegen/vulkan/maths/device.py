"""Declares the library's device functions, and infers each one for one precision."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warmjit._infer import ir
from warmjit._infer.program import Inference
from warmjit._program import options
from warmjit._program.architectures import VulkanArch
from warmjit._program.freezing import Describer
from warmjit._program.function import Function, Jitted
from warmjit._program.program import Program
from warmjit._program.types.model import COMPLEX64, FLOAT32, Scalar
from warmjit._specialize.carrying import PartialApplication

#: A float of the precision that is being compiled for. Literals have that precision too.
Real = Any
Complex = Any
Integer = Any
Number = Any
#: A number with more bits than a float has, as the sum of a float and a far smaller float.
Pair = Any

_OPTIONS = options.complete("gpu", {})


class _Per(NamedTuple):
    """A value for single precision, and one for double precision."""

    single: Any
    double: Any


def per(single: Any, double: Any) -> Any:
    """Return a global that device functions see as `single` or `double`, by their precision.

    The two can also be functions for one operation. Other functions must then call that operation
    by way of `math`.
    """
    return _Per(single, double)


def _chosen(value: Any, single: bool) -> Any:
    return (value.single if single else value.double) if isinstance(value, _Per) else value


class _Device(Jitted):
    """A device function of the library. It has no dispatcher and no cache."""

    def __init__(self, py_func: Any) -> None:
        # A parameter of this name is a constant, so that loops over it are unrolled.
        specialize = {"coefficients"} & set(py_func.__code__.co_varnames)
        self._function = Function(
            py_func, target="gpu", device=True, specialize=specialize, options=_OPTIONS
        )


def device(py_func: Callable[..., Any]) -> Any:
    """Declare a Python function as a device function of the library."""
    return _Device(py_func)


def infer(given: Jitted | _Per, types: Sequence[Scalar]) -> ir.Function:
    """Return the IR of a library function. The first of `types` sets the precision."""
    single = types[0] in (FLOAT32, COMPLEX64)
    function = _chosen(given, single)
    program = Program(function._function, Describer())
    for snapshot in program.snapshots:
        for name, value in snapshot.names.items():
            snapshot.names[name] = _chosen(value, single)
    parameters = dict(zip(function._function.parameters, types, strict=True))
    partial = PartialApplication(program.root, {}, parameters, single)
    return Inference(partial, VulkanArch()).run()[0].function
