"""Compiles one request for CUDA."""

from __future__ import annotations

import time
from typing import Any

from warmjit._codegen.cuda import emitter, nvrtc
from warmjit._errors import CompileError, Refusal, message
from warmjit._infer import effects
from warmjit._infer.program import Inference, shared_bytes
from warmjit._program.request import Compiled, Request
from warmjit._specialize import narrowing, residual
from warmjit._specialize.carrying import Variant
from warmjit._types.model import Type, array_of, type_of


def compile_request(request: Request, nvrtc_path: str | None) -> Compiled:
    assert request.arch is not None
    function = request.program.root.function
    start = time.perf_counter()
    # None takes no room among a kernel's parameters.
    arguments = {name: value for name, value in request.arguments.items() if value is not None}
    constants = dict.fromkeys(request.arguments.keys() - arguments.keys()) | dict(request.constants)
    types = {name: _type_of(value) for name, value in arguments.items()}
    instances = Inference().run(Variant(request.program.root, constants, types))
    if request.released and any(narrowing.could_narrow(i.residual, i.unified) for i in instances):
        raise narrowing.WouldDiffer
    root, *callees = instances
    inferred = time.perf_counter()
    strided = [name for name, value in arguments.items() if not getattr(value, "contiguous", True)]
    module = emitter.emit(root.function, strided)
    emitted = time.perf_counter()
    try:
        output = nvrtc.Nvrtc(nvrtc_path, function.where).compile(module.text, request.arch)
    except Refusal as refusal:
        raise CompileError(message(function.where, refusal.what, refusal.fix)) from None
    written = effects.written_parameters(root.function)
    return Compiled(
        source=residual.source_text(root.residual, [(i.name, i.residual) for i in callees]),
        return_type=str(root.function.result),
        artifacts={"cuda": module.text.encode(), "ptx": output.ptx, "cubin": output.cubin},
        manifest={
            "arch": request.arch,
            "symbol": module.symbol,
            "layout": module.layout,
            "written": {name: i for i, name in enumerate(request.arguments) if name in written},
        },
        timings={
            "infer": inferred - start,
            "emit": emitted - inferred,
            "nvrtc": time.perf_counter() - emitted,
        },
        report={
            **residual.total_counts(instance.residual for instance in instances),
            "shared_bytes": shared_bytes(root.function),
        },
    )


def _type_of(value: Any) -> Type | None:
    return (
        array_of(value.dtype, len(value.shape)) if hasattr(value, "contiguous") else type_of(value)
    )
