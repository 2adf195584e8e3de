"""What the compilers for CUDA and Vulkan share: a request's typed IR, and parts of its entry."""

from __future__ import annotations

import bisect
import contextlib
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from warmjit._base.errors import CompileError, Refusal, message
from warmjit._codegen.passes import divergence, facts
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
from warmjit._specialize.carrying import Variant, is_single

_MAX_PARAMETER_BYTES = 32764


@contextlib.contextmanager
def refusals_located(request: Request) -> Iterator[None]:
    """Makes a refusal that names no line into an error at the function's definition."""
    try:
        yield
    except Refusal as refusal:
        where = request.program.root.function.where
        raise CompileError(message(where, refusal.what, refusal.fix)) from None


def infer(
    request: Request,
    arch: GpuArch,
    prepared: Callable[[ir.Function], ir.Function] = lambda function: function,
) -> tuple[list[Instance], facts.Facts]:
    """The function's own instance and its callees', and its IR for the variant that is asked for.

    `prepared` rewrites the IR before the bounds of its integers are followed.
    """
    instances = Inference(_variant(request), arch).run()
    if request.call.dynamic and _could_differ(instances):
        raise narrowing.WouldDiffer
    divergence.check_barriers(instances[0].function)
    any_grid = isinstance(arch, CudaArch) and arch.is_indirect
    function, variant = instances[0].function, instances[0].residual.variant
    return instances, facts.choose(function, variant, request.is_fallback, any_grid, prepared)


def _variant(request: Request) -> Variant:
    root = request.program.root
    # None takes no room among a kernel's parameters.
    chosen = {name: None for name, value in request.call.arguments.items() if value is None}
    types = {name: _type_of(value) for name, value in request.call.arguments.items()}
    return Variant(root, chosen | dict(request.constants), types, is_single(root))


def _type_of(value: Any) -> Type | None:
    if isinstance(value, tuple):
        return tuple_of(list(map(_type_of, value)), constants.field_names(type(value)))
    if hasattr(value, "contiguous"):
        return array_of(value.dtype, len(value.shape), value.contiguous)
    return type_of(value)


def _could_differ(instances: Sequence[Instance]) -> bool:
    if instances[0].residual.variant.snapshot.function.options["fastmath"]:
        return True  # A constant lets the optimizer round differently.
    return any(narrowing.could_narrow(each.residual, each.unified) for each in instances)


def source(instances: Sequence[Instance]) -> str:
    callees = [(each.function.name, each.residual) for each in instances[1:]]
    return residual.source_text(instances[0].residual, callees)


def counts(instances: Sequence[Instance]) -> Mapping[str, Any]:
    return residual.total_counts(instance.residual for instance in instances)


def array_names(root: Instance) -> list[str]:
    """The name of each pointer parameter, such as `x` or `pair[0]`, in their order."""

    def within(path: str, kind: Type | None) -> list[str]:
        if isinstance(kind, Tuple):
            return [
                name for n, item in enumerate(kind.items) for name in within(f"{path}[{n}]", item)
            ]
        return [path] * isinstance(kind, Array)

    variant = root.residual.variant
    return [path for name in variant.parameters for path in within(name, variant.types[name])]


def layout(parameters: Sequence[ir.Var]) -> list[str]:
    """Each of the kernel's parameters, as a format of the `struct` module."""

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
    """With no path or line number in it, so that the entry serves the code wherever it moves."""
    assert isinstance(effect.detail, ir.Fault)
    snapshot, node, exception = effect.site.snapshot, effect.site.node, effect.detail.exception
    line = bisect.bisect_left(bytecode.lines(snapshot.code), node.lineno)
    place = program.place_of(exception)
    kind = place[1] if place else [exception.__module__, exception.__name__]
    return [program.snapshots.index(snapshot), line, kind, effect.detail.text]
