"""Compiles one request for Vulkan: infers its IR, emits SPIR-V, and describes the entry."""

from __future__ import annotations

import functools
import itertools
import time
from hashlib import sha256

from warmjit._base.timeline import span
from warmjit._codegen import kernels
from warmjit._codegen.vulkan import emitter, refusals, unrolling
from warmjit._infer import ir
from warmjit._program import assumptions
from warmjit._program.architectures import VulkanArch
from warmjit._program.kernel_manifests import VulkanManifest
from warmjit._program.request import CompileResult, Request, WrongVersion


def compile_request(request: Request) -> CompileResult:
    """Compile a kernel to SPIR-V, or raise `CompileError`."""
    with kernels.refusals_located(request):
        return _compile(request)


def _compile(request: Request) -> CompileResult:
    arch = request.call.context.arch
    assert isinstance(arch, VulkanArch)
    start = time.perf_counter()
    with span("infer"):
        unrolled = functools.partial(unrolling.unrolled, block=arch.block)
        instances, known = kernels.infer(request, arch, unrolled)
        refusals.check(known.function)
    arrays = kernels.array_names(instances[0])
    guards = _guards(known.guards, arrays, known.written)
    if not request.matches(guards):
        raise WrongVersion
    layout = kernels.layout(known.function.parameters)
    inferred = time.perf_counter()
    written = [arrays.index(name) for name in known.written]
    fastmath = bool(request.program.root.function.options["fastmath"])
    pointers = [each for each in known.function.parameters if isinstance(each.type, ir.Pointer)]
    mergeable = [ordinal for ordinal, each in enumerate(pointers) if each in known.aligned]
    options = emitter.ShaderOptions(arch, layout, written, request.is_fallback, fastmath, mergeable)
    shader = emitter.emit(known.function, options)
    artifacts = {"spirv": shader.spirv} | ({"tables": shader.tables[1]} if shader.tables else {})
    needs = {"shared_bytes": shader.shared_bytes, "features": shader.features}
    manifest = VulkanManifest(
        parameters=list(request.call.arguments),
        layout=layout,
        written=known.written,
        faults=[kernels.fault(request.program, each) for each in shader.faults],
        block=arch.block,
        shared_bytes=shader.shared_bytes,
        features=shader.features,
        bindings=shader.bindings,
        locks=shader.locks,
        tables=shader.tables[0] if shader.tables else None,
        has_loops=shader.has_loops,
        prints=shader.print_log is not None,
        print_log=shader.print_log,
        print_formats=shader.print_formats,
    )
    return CompileResult(
        source=kernels.source(instances),
        return_type=str(instances[0].result),
        artifacts=artifacts,
        for_loader=vars(manifest),
        ir_digest=sha256(b"".join(artifacts.values())).hexdigest(),
        guards=tuple(guards),
        timings={"infer": inferred - start, "emit": time.perf_counter() - inferred},
        report={
            **kernels.counts(instances),
            **needs,
            "assumes": [] if request.is_fallback else guards,
        },
    )


def _guards(on_cuda: list[str], arrays: list[str], written: list[str]) -> list[str]:
    """Return the guards of the Vulkan code, given those that CUDA code would have.

    A driver assumes that two bindings do not overlap, whatever the kernel does. So each written
    array must be apart from every other array. Alignment needs no guard, since the code tests it.
    """
    pairs = [pair for pair in itertools.combinations(arrays, 2) if not {*pair}.isdisjoint(written)]
    apart = [assumptions.apart(*pair) for pair in pairs]
    dropped = {*apart, *map(assumptions.aligned, arrays)}
    return [fact for fact in on_cuda if fact not in dropped] + apart
