"""Compiles one request for CUDA."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from warmjit._base.errors import Refusal
from warmjit._base.timeline import span
from warmjit._codegen import kernels
from warmjit._codegen.cuda import clamps, emitter, nvrtc, resources
from warmjit._infer import ir
from warmjit._program import architectures
from warmjit._program.request import Compiled, Request, Unsuited

_REGISTERS_PER_MULTIPROCESSOR = 65536


def compile_request(request: Request, nvrtc_path: str | None) -> Compiled:
    with kernels.refusals_located(request):
        return _compile(request, nvrtc_path)


def _compile(request: Request, nvrtc_path: str | None) -> Compiled:
    assert request.arch is not None
    function, arch = (
        request.program.root.function,
        request.arch.removesuffix(architectures.INDIRECT),
    )
    capability = int(re.sub(r"\D", "", arch))
    start = time.perf_counter()
    with span("infer"):
        instances, known = kernels.infer(request, capability)
    if not request.suits(known.assumed):
        raise Unsuited
    layout = kernels.layout(instances[0].function.parameters)
    inferred = time.perf_counter()
    attributes, flags = _tuning(function.options, capability)
    module = emitter.emit(
        known, kernel=not function.device, is_indirect=arch != request.arch, attributes=attributes
    )
    emitted = time.perf_counter()
    with span("import"):
        library = nvrtc.Nvrtc(nvrtc_path, function.where)
    with span("nvrtc"):
        output = clamps.compile_soundly(library, module.text, arch, flags, function.where)
    compiled = time.perf_counter()
    effects = {effect.name for effect in ir.effects(known.function)}
    return Compiled(
        source=kernels.source(instances),
        return_type=str(instances[0].result),
        artifacts={"cuda": module.text.encode(), "ptx": output.ptx, "cubin": output.cubin},
        manifest={
            "arch": request.arch,
            "ir": sha256(module.text.encode()).hexdigest(),
            "symbol": module.symbol,
            "layout": layout,
            "parameters": list(request.arguments),
            "written": known.written,
            "fast_if": known.assumed,
            "reserved_bytes": module.reserved_bytes,
            "cooperative": "grid_sync" in effects,
            "prints": "print" in effects,
            "faults": [kernels.fault(request.program, each) for each in module.faults],
        },
        timings={
            "infer": inferred - start,
            "emit": emitted - inferred,
            "nvrtc": compiled - emitted,
        },
        report={
            **kernels.counts(instances),
            **resources.report(output.ptx, output.log),
            "shared_bytes": module.shared_bytes,
            "assumes": [] if request.general else known.assumed,
        },
    )


def _tuning(options: Mapping[str, Any], capability: int) -> tuple[str, list[str]]:
    """The kernel's attributes, and NVRTC's flags."""
    # The front end chooses what to fuse, so that constants cannot change it.
    flags = ["--use_fast_math" if options["fastmath"] else "--fmad=false"]
    flags += ["--generate-line-info"] * options["lineinfo"]
    bounds, registers = options["launch_bounds"] or (), options["max_registers"]
    if len(bounds) == 3 and capability < 90:
        what = f"a third launch bound needs sm_90 or later, but this is for sm_{capability}."
        raise Refusal(what, "give only the threads per block and the blocks per multiprocessor.")
    if registers:
        # CUDA takes one or the other, and the bounds come down to a number of registers.
        threads = -(-bounds[0] // 128) * 128 * (*bounds, 1)[1] if bounds else 1
        room = _REGISTERS_PER_MULTIPROCESSOR // threads // 8 * 8
        return "", [*flags, f"--maxrregcount={max(min(registers, room), 16)}"]
    return f"__launch_bounds__({', '.join(map(str, bounds))}) " if bounds else "", flags
