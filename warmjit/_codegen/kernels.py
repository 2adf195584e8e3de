"""The steps that both GPU compilers share: inferring a request, and describing its entry."""

from __future__ import annotations

import bisect
import contextlib
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from warmjit._base.errors import CompileError, Refusal, message
from warmjit._codegen.passes import barrier_checks, divergence, exits, pipeline
from warmjit._infer import ir
from warmjit._infer.frame import Instance
from warmjit._infer.program import Inference
from warmjit._program import bytecode, constants
from warmjit._program.architectures import CudaArch, GpuArch
from warmjit._program.program import Program
from warmjit._program.request import Request
from warmjit._program.types.model import (
    INT64,
    PARTS,
    UINT64,
    Array,
    Scalar,
    Tuple,
    Type,
    array_of,
    tuple_of,
    type_of,
)
from warmjit._specialize import narrowing, residual
from warmjit._specialize.carrying import PartialApplication, is_single

_MAX_PARAMETER_BYTES = 32764


@contextlib.contextmanager
def refusals_located(request: Request) -> Iterator[None]:
    """Turn a `Refusal`, which names no line, into an error at the function's definition."""
    try:
        yield
    except Refusal as refusal:
        where = request.program.root.function.where
        raise CompileError(message(where, refusal.what, refusal.fix)) from None


def infer(
    request: Request,
    arch: GpuArch,
    backend_pass: Callable[[ir.Function], ir.Function] = lambda function: function,
) -> tuple[list[Instance], pipeline.OptimizedKernel]:
    """Infer and optimize a request's function, as its guarded or its fallback version.

    Return the instances, of which the function's own is first, and the optimized kernel.
    `backend_pass` runs before the range analysis. Raise `WouldDiffer` if the request is for
    unspecialized code that could give other results than a specialization.
    """
    instances = Inference(_partial(request), arch).run()
    if request.call.dynamic and _could_differ(instances):
        raise narrowing.WouldDiffer
    divergence.check_barriers(instances[0].function)
    any_grid = isinstance(arch, CudaArch) and arch.is_indirect
    is_exported = request.function.device and "export" in request.function.options
    function = exits.as_returns(instances[0].function, "stop", has_caller=is_exported)
    partial = instances[0].residual.partial
    if isinstance(arch, CudaArch) and partial.snapshot.function.options["debug"]:
        function = barrier_checks.inserted(function, arch)
    return instances, pipeline.run_passes(
        function, partial, backend_pass, is_fallback=request.is_fallback, any_grid=any_grid
    )


def _partial(request: Request) -> PartialApplication:
    """Return the argument types and the constants to infer the request's function for."""
    root = request.program.root
    # An argument that is None becomes a constant, so the kernel has no parameter for it.
    chosen = {name: None for name, value in request.call.arguments.items() if value is None}
    types = {name: _type_of(value) for name, value in request.call.arguments.items()}
    return PartialApplication(root, chosen | dict(request.constants), types, is_single(root))


def _type_of(value: Any) -> Type | None:
    if isinstance(value, tuple):
        return tuple_of(list(map(_type_of, value)), constants.field_names(type(value)))
    if hasattr(value, "contiguous"):
        return array_of(value.dtype, len(value.shape), value.contiguous)
    return type_of(value)


def _could_differ(instances: Sequence[Instance]) -> bool:
    """Whether making a dynamic parameter constant could change a result."""
    if instances[0].residual.partial.snapshot.function.options["fastmath"]:
        return True  # A constant lets the optimizer round differently.
    return any(narrowing.could_narrow(each.residual, each.unified) for each in instances)


def source(instances: Sequence[Instance]) -> str:
    """Return the specialized Python source of a function and its callees."""
    callees = [(each.function.name, each.residual) for each in instances[1:]]
    return residual.source_text(instances[0].residual, callees)


def counts(instances: Sequence[Instance]) -> Mapping[str, Any]:
    """Return the specializer's statistics for the report, summed over all instances."""
    return residual.total_counts(instance.residual for instance in instances)


def array_names(root: Instance) -> list[str]:
    """Return the name of each pointer parameter, such as `x` or `pair[0]`, in their order."""

    def within(path: str, kind: Type | None) -> list[str]:
        if isinstance(kind, Tuple):
            return [
                name for n, item in enumerate(kind.items) for name in within(f"{path}[{n}]", item)
            ]
        return [path] if isinstance(kind, Array) else []

    partial = root.residual.partial
    return [path for name in partial.parameters for path in within(name, partial.types[name])]


def layout(parameters: Sequence[ir.Var]) -> list[str]:
    """Return the `struct` format of each parameter. Refuse parameters that take too many bytes."""

    def letters(kind: ir.Kind) -> str:
        if not isinstance(kind, Scalar):
            return "P"
        if kind in PARTS:
            return letters(PARTS[kind]) * 2
        return "H" if kind.half else {INT64: "q", UINT64: "Q"}.get(kind, kind.dtype.char)

    formats = [letters(parameter.type) for parameter in parameters]
    if (size := struct.calcsize("".join(formats))) > _MAX_PARAMETER_BYTES:
        what = f"the arguments take {size} bytes, and the limit is {_MAX_PARAMETER_BYTES}."
        raise Refusal(what, "pass the numbers in an array.")
    return formats


def fault(program: Program, effect: ir.Effect) -> list[Any]:
    """Return a fault as a manifest stores it: its function, line, exception class and text.

    The function and the line are given by their ranks in the program, and not by a path or a line
    number, so that the entry stays right when the source moves.
    """
    assert isinstance(effect.detail, ir.Fault)
    snapshot, node, exception = effect.site.snapshot, effect.site.node, effect.detail.exception
    line = bisect.bisect_left(bytecode.lines(snapshot.code), node.lineno)
    place = program.place_of(exception)
    kind = place[1] if place else [exception.__module__, exception.__name__]
    return [program.snapshots.index(snapshot.outermost), line, kind, effect.detail.text]
