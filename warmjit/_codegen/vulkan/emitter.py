"""Emits kernel IR as a SPIR-V module, and specifies how a driver must run that module.

The entry point is "main", and all bindings are in set 0.

Binding 0 is a uniform buffer, padded to a multiple of 16 bytes. It starts with four uint32: a
number to add to the block's x index, the grid's width (or 0 for the width of the dispatch), and two
zeros. The parameters follow, packed as for CUDA. The low half of a pointer is its offset in bytes
within its binding. The high half is the ordinal of the pointer that owns that binding: this pointer
or an earlier one. Only the fallback version reads the high half.

The other bindings are read-write storage buffers, whose sizes are multiples of 16 bytes:

- Binding 1, if the manifest has `faults`, is the same fault report as CUDA's. It starts as zeros.
- Binding 2 + k belongs to the k-th pointer, if k is in the manifest's `bindings`.
- The manifest's `locks` is None, or the binding and the size in bytes of a buffer of locks. That
  buffer is all zeros before and after each launch, so one can serve all the kernels of a device.
- The manifest's `tables` is None, or the binding of a buffer that holds the artifact "tables".
- The manifest's `print_log` is None, or the binding of a buffer that `PrintLogLayout` describes.
  The parameters are then followed by one more uint32, which is the number that the driver has given
  to the first of the manifest's `print_formats`. The other formats have the numbers after it.

A device that is a CPU must run the entry point "cpu" instead, which works around lavapipe's bugs.
If the manifest says `has_loops`, that entry point also needs binding 1. It reports the fault
`CUT_LOOP` there if the driver has cut a loop short.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warmjit._base.errors import Refusal
from warmjit._codegen.passes import divergence
from warmjit._codegen.passes.tighten import tighten
from warmjit._codegen.vulkan import (
    barrier_predication,
    floats,
    hoisting,
    load_vectorization,
    lowering,
    maths,
    nesting,
    numbers,
    partial_unrolling,
)
from warmjit._codegen.vulkan.builder import FloatMode, Routine, SpirvBuilder
from warmjit._codegen.vulkan.expressions import ModuleState, Scope, value_types
from warmjit._codegen.vulkan.memory import RegionTable
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.points_to import FunctionContext, MemoryAnalysis, RegionSet, access_of
from warmjit._codegen.vulkan.printing import LineFormat, Printer
from warmjit._codegen.vulkan.threads import FENCES, Threads
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._infer import ir
from warmjit._program.architectures import VulkanArch
from warmjit._program.types.model import Scalar


class ShaderOptions(NamedTuple):
    """What the emitter needs to know besides the kernel's IR."""

    arch: VulkanArch
    #: Each parameter's format for the `struct` module.
    layout: Sequence[str]
    #: The ordinals of the arrays that the kernel can write to.
    written: Sequence[int]
    #: Whether an array can lie in the binding of any earlier one.
    may_overlap: bool
    fastmath: bool
    #: The ordinals of the arrays whose accesses may be worth vectorizing. These cannot overlap.
    mergeable: Sequence[int]


class Shader(NamedTuple):
    """A finished SPIR-V module, and what a driver must provide to run it."""

    spirv: bytes
    bindings: list[int]
    locks: tuple[int, int] | None
    #: The binding and the contents of the buffer of constant arrays.
    tables: tuple[int, bytes] | None
    features: list[str]
    shared_bytes: int
    #: The faults that the code can report. It reports the first of them as number 1.
    faults: list[ir.Effect]
    has_loops: bool
    print_log: int | None
    print_formats: list[LineFormat]


def emit(root: ir.Function, options: ShaderOptions) -> Shader:
    """Run the Vulkan passes on a kernel, and return its SPIR-V.

    A device function that is compiled by itself becomes a kernel that drops its results.
    """
    root = lowering.lower(root)
    if needs_predication := divergence.can_miss_barrier(root):
        root = barrier_predication.predicated(root)
    if is_too_deep := nesting.is_too_deep(root):
        root = nesting.flattened(root)
    root, vectorized_arrays = _optimize_loads(root, options)
    is_scoped = not (needs_predication or is_too_deep)
    return _ModuleEmitter(root, options, vectorized_arrays, is_scoped).shader()


class _Analyzed(NamedTuple):
    """The result of the points-to analysis of a kernel."""

    analysis: MemoryAnalysis
    root: FunctionContext
    #: Whether barriers must order the accesses to arrays, as well as those to shared memory.
    orders_arrays: bool


def _analyze(root: ir.Function, options: ShaderOptions) -> _Analyzed:
    """Find what a kernel's pointers can reach. An array may lie in an earlier array's binding."""
    arrays = [each for each in root.parameters if isinstance(each.type, ir.Pointer)]
    bindings = [RegionSet(range(n + 1) if options.may_overlap else [n]) for n in range(len(arrays))]
    given = dict(zip(arrays, bindings, strict=True))
    written = RegionSet().union(*(bindings[n] for n in options.written))
    analysis = MemoryAnalysis(len(arrays), written)
    context = analysis.context(root, tuple(given.get(p, RegionSet()) for p in root.parameters))
    return _Analyzed(analysis, context, orders_arrays=analysis.record(context))


def _is_fenced(root: ir.Function) -> bool:
    return any(effect.name in FENCES for effect in ir.effects(root))


def _optimize_loads(root: ir.Function, options: ShaderOptions) -> tuple[ir.Function, set[int]]:
    """Vectorize, unroll and hoist. Return the kernel, and the arrays that were vectorized.

    A kernel with a fence is left as it is, since the order of its accesses matters.
    """
    if _is_fenced(root):
        return root, set()
    analysis, context, _ = _analyze(root, options)
    plain = RegionSet(
        array
        for array in options.mergeable
        if all(each.unit == 4 and not each.is_atomic for each in analysis.accesses.get(array, ()))
    )
    read_only = RegionSet(range(analysis.arrays)) - analysis.written
    vectorized = load_vectorization.vectorized(context, plain)

    def is_read_only(address: ir.Expr) -> bool:
        return context.points_to(address) <= read_only

    root = partial_unrolling.partially_unrolled(vectorized.function, is_read_only)
    return hoisting.hoisted(root, is_read_only), vectorized.arrays


def _offsets(layout: Sequence[str]) -> list[int]:
    """Return the offset in bytes of each parameter, as `struct` aligns them."""
    offsets, end = [], 0
    for letters in layout:
        offsets.append(end + -end % struct.calcsize(letters[0]))
        end = offsets[-1] + struct.calcsize(letters)
    return offsets


class _ModuleEmitter:
    """Emits a kernel, the functions that it calls, and its two entry points."""

    def __init__(
        self,
        root: ir.Function,
        options: ShaderOptions,
        vectorized_arrays: set[int],
        is_scoped: bool,
    ) -> None:
        self._options = options
        analysis, self._root, orders_arrays = _analyze(root, options)
        analysis.vectorized_arrays = vectorized_arrays
        prints = any(effect.name == "print" for effect in ir.effects(root))
        layout = [*options.layout, "I"] if prints else options.layout
        builder = SpirvBuilder(struct.calcsize("".join(layout)))
        dynamic_bytes = options.arch.shared_bytes
        self.memory = RegionTable(builder, analysis, dynamic_bytes, _is_fenced(root), orders_arrays)
        threads = Threads(builder, self.memory, options.arch, orders_arrays)
        self.state = ModuleState(builder, analysis, threads, self._library, is_scoped)
        self.printer = (
            Printer(builder, self.memory.next_binding, _offsets(layout)[-1]) if prints else None
        )
        self._routines: dict[FunctionContext, Routine] = {}
        self._implementations: dict[tuple[object, ...], FunctionContext] = {}

    def shader(self) -> Shader:
        """Emit and assemble the whole module."""
        builder, threads, function = self.state.builder, self.state.threads, self._root.function
        offsets = dict(zip(function.parameters, _offsets(self._options.layout), strict=True))
        float_mode = FloatMode.FAST if self._options.fastmath else FloatMode.STRICT
        with builder.function(float_mode) as kernel:
            _FunctionEmitter(self, self._root, offsets).block(function.body)
        entries = self._entries(Routine(kernel, (), ()))
        return Shader(
            spirv=builder.module.assemble(entries, threads.block),
            bindings=self.memory.bindings,
            locks=self.memory.locks,
            tables=self.memory.tables,
            features=sorted(builder.module.features),
            shared_bytes=self.memory.shared_bytes,
            faults=threads.faults,
            has_loops=builder.has_loops,
            print_log=self.printer.binding if self.printer else None,
            print_formats=[*self.printer.formats] if self.printer else [],
        )

    def _entries(self, kernel: Routine) -> dict[str, int]:
        """Emit the entry points, and return their ids by name."""
        builder, threads = self.state.builder, self.state.threads

        def run() -> None:
            threads.clear_locks()
            builder.call(kernel, ())
            if threads.faults:
                threads.write_report()

        with builder.function() as main:
            run()
        with builder.function() as cpu, builder.when(threads.is_real()):
            builder.enter_on_cpu()
            run()
            if builder.has_loops:
                builder.outlined("cut loops", threads.report_cut_loops)
        return {"main": main, "cpu": cpu}

    def call(
        self, context: FunctionContext, arguments: Sequence[Parts], float_mode: FloatMode
    ) -> list[Parts]:
        """Emit a call of a device function, and the function itself at its first call."""
        builder, function = self.state.builder, context.function
        if context not in self._routines:
            with builder.function(float_mode) as name:
                body = _FunctionEmitter(self, context, {})
                parameters = [place for p in function.parameters for place in body.scope.receive(p)]
                body.results = [
                    [builder.private(each) for each in value_types(kind, regions)]
                    for kind, regions in zip(function.results, context.results, strict=True)
                ]
                body.block(function.body)
            results = [place for places in body.results for place in places]
            self._routines[context] = Routine(name, parameters, results)
        passed = [
            part
            for parameter, parts in zip(function.parameters, arguments, strict=True)
            for part in parts[: len(value_types(parameter.type, context.points_to(parameter)))]
        ]
        values = iter(builder.call(self._routines[context], passed))
        pairs = zip(function.results, context.results, strict=True)
        return [[next(values) for _ in value_types(kind, regions)] for kind, regions in pairs]

    def _library(
        self, name: str, types: Sequence[Scalar], operands: Sequence[Parts]
    ) -> tuple[Scalar, Parts]:
        """Emit a call into the maths library, and return the result with its type."""
        key, analysis = (name, *types), self.state.analysis
        if key not in self._implementations:
            function = maths.implementation(name, types)
            if function is None:
                what = f"Vulkan has no `{name}` for ({', '.join(map(str, types))})."
                raise Refusal(what, "cast the operands to float32 or float64.")
            function = lowering.lower(tighten(function, {}, small=True))
            self._implementations[key] = analysis.context(function, (RegionSet(),) * len(types))
            analysis.record(self._implementations[key])
        context = self._implementations[key]
        float_mode = FloatMode.PINNED if maths.is_pinned(name, types) else FloatMode.STRICT
        (kind,), (parts,) = context.function.results, self.call(context, operands, float_mode)
        assert isinstance(kind, Scalar)
        return kind, list(map(floats.opaque, parts)) if float_mode is FloatMode.PINNED else parts


class _FunctionEmitter:
    """Emits the statements of one function."""

    def __init__(
        self, module: _ModuleEmitter, context: FunctionContext, offsets: Mapping[ir.Var, int]
    ) -> None:
        self.scope = Scope(module.state, context, offsets)
        #: The variables that receive each result. The kernel has none.
        self.results: list[list[Place]] = []
        self._module = module
        self._builder = module.state.builder
        self._context = context

    def block(self, block: list[ir.Stmt]) -> None:
        """Emit a block of statements, as far as control can reach."""
        builder, scope, nodes = self._builder, self.scope, iter(block)
        for node in nodes:
            if not builder.is_reached:
                return
            if isinstance(node, ir.VectorHint):
                self._vector_access(list(itertools.islice(nodes, node.width)))
            elif isinstance(node, ir.If):
                for holds in builder.branches(scope.value(node.test)):
                    self.block(node.then if holds else node.otherwise)
            elif isinstance(node, ir.Loop):
                with builder.loop():
                    self.block(node.body)
            elif isinstance(node, ir.For):
                self._for(node)
            else:
                self._simple(node)

    def _for(self, node: ir.For) -> None:
        builder, scope = self._builder, self.scope
        induction, inside, following = lowering.counter_of(node)
        scope.assign(induction, node.start)
        with builder.loop(lambda: scope.assign(induction, following)):
            with builder.when(~scope.value(inside)):
                builder.break_loop()
            self._simple(lowering.assign_counter(node, induction))
            self.block(node.body)

    def _simple(self, node: ir.Stmt) -> None:
        builder, scope = self._builder, self.scope
        match node:
            case ir.Assign():
                scope.assign(node.target, node.value)
            case ir.Load():
                scope.set(node.target, self._access(node))
            case ir.Store():
                self._access(node, *scope.parts(node.value))
            case ir.Effect(name="print"):
                assert self._module.printer
                self._module.printer.emit(node, scope.value)
            case ir.Effect():
                self._effect(node)
            case ir.Call():
                self._call(node)
            case ir.Return():
                values = list(map(scope.parts, node.values))
                for places, parts in zip(self.results, values, strict=False):
                    for place, part in zip(places, parts, strict=False):
                        place.store(part)
                builder.return_()
            case ir.BREAK:
                builder.break_loop()
            case ir.CONTINUE:
                builder.continue_loop()

    def _call(self, node: ir.Call) -> None:
        scope, callee = self.scope, self._context.callee(node)
        arguments = list(map(scope.parts, node.arguments))
        results = self._module.call(callee, arguments, self._builder.float_mode)
        for target, regions, parts in zip(node.targets, callee.results, results, strict=True):
            scope.set(target, scope.completed(target.type, regions, parts))

    def _access(self, node: ir.Stmt, *operands: Value) -> Parts:
        found = access_of(node)
        assert found
        access, address = found
        regions, pointer = self._context.points_to(address), self.scope.parts(address)
        return self._module.memory.access(access, regions, pointer, operands)

    def _vector_access(self, nodes: list[ir.Stmt]) -> None:
        """Emit the four loads or stores that follow a `VectorHint`."""
        scope, found = self.scope, access_of(nodes[0])
        assert found
        access, address = found
        (array,), (first, _) = self._context.points_to(address), scope.parts(address)
        region = self._module.memory.region(array)
        if access.name == "store":
            region.store_four(first, [scope.value(ir.inputs(node)[1]).bits for node in nodes])
        else:
            for node, word in zip(nodes, region.load_four(first), strict=True):
                scope.set(ir.targets(node)[0], [numbers.from_bits(access.type, word)])

    def _effect(self, node: ir.Effect) -> None:
        scope = self.scope
        if node.name.startswith("atomic."):
            parts = self._access(node, *map(scope.value, node.operands[1:]))
        else:
            parts = self._module.state.threads.effect(node, list(map(scope.value, node.operands)))
        if node.target:
            scope.set(node.target, parts)
