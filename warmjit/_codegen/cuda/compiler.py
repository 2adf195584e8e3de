"""Compiles one request for CUDA."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import Refusal
from warmjit._base.timeline import span
from warmjit._codegen import kernels
from warmjit._codegen.cuda import clamps, emitter, externals, nvrtc, requirements, resources
from warmjit._codegen.passes.pipeline import OptimizedKernel
from warmjit._infer import ir
from warmjit._program.architectures import CudaArch
from warmjit._program.kernel_manifests import CudaManifest
from warmjit._program.options import Export
from warmjit._program.request import CompileResult, Request, WrongVersion

if TYPE_CHECKING:
    from warmjit._codegen.cuda.linker import Linker
    from warmjit._program.linking import ExternalFunction

_REGISTERS_PER_MULTIPROCESSOR = 65536


def compile_request(request: Request, nvrtc_path: str | None) -> CompileResult:
    """Compile a request to CUDA C, PTX and a cubin, with the NVRTC library at `nvrtc_path`.

    Raise `WrongVersion` if the kernel's guards show that the launch needs its other version.
    """
    with kernels.refusals_located(request):
        return _compile(request, nvrtc_path)


def _compile(request: Request, nvrtc_path: str | None) -> CompileResult:
    function, arch = request.function, request.call.context.arch
    assert isinstance(arch, CudaArch)
    start = time.perf_counter()
    with span("infer"):
        instances, optimized = kernels.infer(request, arch)
    if not request.matches(optimized.guards):
        raise WrongVersion
    layout = kernels.layout(instances[0].function.parameters)
    requirements.check(optimized.function, layout, arch.capability)
    inferred = time.perf_counter()
    attributes, max_registers = _limits(function.options, arch.capability)
    flags = _flags(function.options, max_registers)
    export = Export(*function.options["export"]) if "export" in function.options else None
    module = _emit(request, optimized, export, attributes, len(instances[0].function.results))
    emitted = time.perf_counter()
    called = externals.called_by(optimized.function)
    with span("import"):
        plain = nvrtc.Nvrtc(nvrtc_path, function.where)
        library = _linker(request, called, plain) if called and not export else plain
    with span("nvrtc"):
        if export and (function.device or called):
            flags.append("--relocatable-device-code=true")
        output = clamps.compile_soundly(library, module.text, arch.sm, flags, function.where)
        artifacts = {"cuda": module.text.encode(), "ptx": output.ptx, "cubin": output.cubin}
        if export and export.output == "ltoir":
            artifacts["ltoir"] = plain.compile_for_linker(module.text, arch.sm, flags)
    compiled = time.perf_counter()
    effects = {effect.name for effect in ir.effects(optimized.function)}
    manifest = CudaManifest(
        parameters=list(request.call.arguments),
        layout=layout,
        written=optimized.written,
        faults=[kernels.fault(request.program, each) for each in module.faults],
        is_cooperative="grid_sync" in effects or any(each.is_cooperative for each in called),
        prints="print" in effects,
        symbol=module.symbol,
        reserved_bytes=module.reserved_bytes,
        capability=arch.capability,
        suffix=arch.suffix,
        nvrtc=list(library.version),
        max_registers=max_registers,
        depends_on_scheduling=requirements.depends_on_scheduling(optimized.function),
        has_whole_ptx=library.has_whole_ptx,
    )
    return CompileResult(
        source=kernels.source(instances),
        return_type=str(instances[0].result),
        artifacts=artifacts,
        for_loader=vars(manifest),
        ir_digest=sha256(module.text.encode()).hexdigest(),
        guards=tuple(optimized.guards),
        timings={
            "infer": inferred - start,
            "emit": emitted - inferred,
            "nvrtc": compiled - emitted,
        },
        report={
            **kernels.counts(instances),
            **resources.report(output.ptx, output.log),
            "shared_bytes": module.shared_bytes,
            "externals": [each.name for each in called],
            "assumes": [] if request.is_fallback else optimized.guards,
        },
    )


def _emit(
    request: Request,
    optimized: OptimizedKernel,
    export: Export | None,
    attributes: str,
    results: int,
) -> emitter.TranslationUnit:
    """Write the code for warmjit to launch or, with `export`, for other code to use.

    `results` is the number of values that the function itself returns.
    """
    arch, is_kernel = request.call.context.arch, not request.function.device
    assert isinstance(arch, CudaArch)
    if export is None:
        return emitter.emit(optimized, arch, kernel=is_kernel, attributes=attributes)
    from warmjit._codegen.cuda.exports import wrapper

    root, examples = optimized.function, [*request.call.arguments.values()]
    wrap = functools.partial(
        wrapper, export, root, results, examples, attributes if is_kernel else None
    )
    return emitter.emit_export(root, arch, wrap, export.symbol)


def _linker(request: Request, called: Sequence[ExternalFunction], library: nvrtc.Nvrtc) -> Linker:
    """Return a linker with the code of some external functions, and of the `link` options."""
    from warmjit._codegen.cuda.linker import Linker

    groups = [each.function.options.get("link", ()) for each in request.program.snapshots]
    groups += [each.link for each in called]
    distinct = {code.key_text: code for group in groups for code in group}
    return Linker(library, [*distinct.values()], request.function.where)


def _flags(options: Mapping[str, Any], max_registers: int | None) -> list[str]:
    """Return NVRTC's flags for these options."""
    # The front end chooses which multiply-adds to fuse. NVRTC's choice would depend on constants.
    flags = ["--use_fast_math" if options["fastmath"] else "--fmad=false"]
    if options["lineinfo"]:
        flags.append("--generate-line-info")
    if max_registers:
        flags.append(f"--maxrregcount={max_registers}")
    return flags


def _limits(options: Mapping[str, Any], capability: int) -> tuple[str, int | None]:
    """Return the attributes of the kernel's declaration, and any limit on its registers."""
    bounds, registers = options["launch_bounds"] or (), options["max_registers"]
    if len(bounds) == 3 and capability < 90:
        what = f"a third launch bound needs sm_90 or later, but this is for sm_{capability}."
        raise Refusal(what, "give only the threads per block and the blocks per multiprocessor.")
    if registers:
        # CUDA takes launch bounds or a register limit, not both. So turn the bounds into a limit.
        return "", max(min(registers, _registers_for(bounds)), 16)
    return f"__launch_bounds__({', '.join(map(str, bounds))}) " if bounds else "", None


def _registers_for(bounds: Sequence[int]) -> int:
    """Return the most registers that a thread can have within these launch bounds."""
    if not bounds:
        return _REGISTERS_PER_MULTIPROCESSOR
    threads_per_block = math.ceil(bounds[0] / 128) * 128
    blocks = bounds[1] if len(bounds) > 1 else 1
    return _REGISTERS_PER_MULTIPROCESSOR // (threads_per_block * blocks) // 8 * 8
