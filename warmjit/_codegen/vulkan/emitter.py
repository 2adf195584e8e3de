"""Writes kernel IR as a SPIR-V module, whose entry point is "main" and whose bindings are in set 0.

Binding 0 is a uniform buffer, padded to 16 bytes. It starts with four uint32: a number to add to
the block's x, the grid's width (or 0 for that of the dispatch), and two that must be 0. Then come
the parameters, packed as for CUDA. The low half of a pointer is its offset in bytes within its
binding. The high half, which only the general variant reads, is the ordinal of the pointer whose
binding that is: its own or an earlier one.

The others are read-write storage, in multiples of 16 bytes:

- Binding 1, if the manifest has `faults`, is CUDA's report of nine uint64. It starts as zeros.
- Binding 2 + k belongs to the k-th pointer, if k is in the manifest's `bindings`.
- The manifest's `locks` is None, or the binding and the size in bytes of one more buffer. It starts
  as zeros and each launch leaves it so, so one buffer can serve all the kernels of a device.
- The manifest's `tables` is None, or the binding of a buffer that holds the artifact "tables".

A device that is a CPU must run the entry point "cpu" instead, which works around lavapipe's faults.
If the manifest says `has_loops`, that needs binding 1, whose first number it makes 2**32 - 1 if
the driver has cut a loop short.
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
    batches,
    escort,
    floats,
    hoisting,
    lowering,
    maths,
    nesting,
    numbers,
    quads,
)
from warmjit._codegen.vulkan.code import Care, Code, Routine
from warmjit._codegen.vulkan.expressions import Scope, Surroundings, holders
from warmjit._codegen.vulkan.memory import Memory
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.origins import Copy, Origins, Survey, access_of
from warmjit._codegen.vulkan.threads import FENCES, Threads
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._infer import ir
from warmjit._program.architectures import VulkanArch
from warmjit._program.types.model import Scalar


class Settings(NamedTuple):
    arch: VulkanArch
    #: Each parameter's format for the `struct` module.
    layout: Sequence[str]
    #: The ordinals of the arrays that the kernel can write to.
    written: Sequence[int]
    #: Whether an array can lie in the binding of any earlier one.
    may_overlap: bool
    fastmath: bool
    #: The ordinals of the arrays whose accesses may be worth merging. They cannot overlap.
    mergeable: Sequence[int]


class Shader(NamedTuple):
    spirv: bytes
    bindings: list[int]
    locks: tuple[int, int] | None
    #: The binding and the contents of the buffer of constant arrays.
    tables: tuple[int, bytes] | None
    features: list[str]
    shared_bytes: int
    #: In the order of the numbers that the code reports them by.
    faults: list[ir.Effect]
    has_loops: bool


def emit(root: ir.Function, settings: Settings) -> Shader:
    """A device function that is compiled by itself becomes a kernel that drops its results."""
    root = lowering.lower(root)
    if needs_escort := divergence.can_miss_barrier(root):
        root = escort.escorted(root)
    if is_too_deep := nesting.is_too_deep(root):
        root = nesting.flattened(root)
    root, with_quads = _with_fewer_waits(root, settings)
    return _Module(root, settings, with_quads, not (needs_escort or is_too_deep)).shader()


def _surveyed(root: ir.Function, settings: Settings) -> tuple[Survey, Copy, bool]:
    """The last of these tells whether barriers must order the arrays too."""
    arrays = [each for each in root.parameters if isinstance(each.type, ir.Pointer)]
    homes = [Origins(range(n + 1) if settings.may_overlap else [n]) for n in range(len(arrays))]
    given = dict(zip(arrays, homes, strict=True))
    survey = Survey(len(arrays), Origins().union(*(homes[n] for n in settings.written)))
    copy = survey.copy(root, tuple(given.get(p, Origins()) for p in root.parameters))
    return survey, copy, survey.record(copy)


def _is_fenced(root: ir.Function) -> bool:
    return any(effect.name in FENCES for effect in ir.effects(root))


def _with_fewer_waits(root: ir.Function, settings: Settings) -> tuple[ir.Function, set[int]]:
    """The kernel with its quads, batches and early loads, and the arrays that have quads."""
    if _is_fenced(root):
        return root, set()
    survey, copy, _ = _surveyed(root, settings)
    plain = Origins(
        array
        for array in settings.mergeable
        if all(each.unit == 4 and not each.is_atomic for each in survey.accesses.get(array, ()))
    )
    steady = Origins(range(survey.arrays)) - survey.written
    gathered = quads.vectorized(copy, plain)

    def is_steady(address: ir.Expr) -> bool:
        return copy.origins(address) <= steady

    root = batches.batched(gathered.function, is_steady)
    return hoisting.hoisted(root, is_steady), gathered.arrays


def _offsets(layout: Sequence[str]) -> list[int]:
    offsets, end = [], 0
    for letters in layout:
        offsets.append(end + -end % struct.calcsize(letters[0]))
        end = offsets[-1] + struct.calcsize(letters)
    return offsets


class _Module:
    def __init__(
        self, root: ir.Function, settings: Settings, with_quads: set[int], is_scoped: bool
    ) -> None:
        self._settings = settings
        survey, self._root, orders_arrays = _surveyed(root, settings)
        survey.with_quads = with_quads
        code = Code(struct.calcsize("".join(settings.layout)))
        dynamic_bytes = settings.arch.shared_bytes
        self.memory = Memory(code, survey, dynamic_bytes, _is_fenced(root), orders_arrays)
        threads = Threads(code, self.memory, settings.arch, orders_arrays)
        self.around = Surroundings(code, survey, threads, self._library, is_scoped)
        self._routines: dict[Copy, Routine] = {}
        self._implementations: dict[tuple[object, ...], Copy] = {}

    def shader(self) -> Shader:
        code, threads, function = self.around.code, self.around.threads, self._root.function
        offsets = dict(zip(function.parameters, _offsets(self._settings.layout), strict=True))
        with code.function(Care.FAST if self._settings.fastmath else Care.GUARDED) as kernel:
            _Body(self, self._root, offsets).block(function.body)
        entries = self._entries(Routine(kernel, (), ()))
        return Shader(
            spirv=code.module.assemble(entries, threads.block),
            bindings=self.memory.bindings,
            locks=self.memory.locks,
            tables=self.memory.tables,
            features=sorted(code.module.features),
            shared_bytes=self.memory.shared_bytes,
            faults=threads.faults,
            has_loops=code.has_loops,
        )

    def _entries(self, kernel: Routine) -> dict[str, int]:
        code, threads = self.around.code, self.around.threads

        def run() -> None:
            threads.open_locks()
            code.call(kernel, ())
            if threads.faults:
                threads.write_report()

        with code.function() as main:
            run()
        with code.function() as cpu, code.when(threads.exists()):
            code.enter_on_cpu()
            run()
            if code.has_loops:
                code.outlined("cut loops", threads.report_cut_loops)
        return {"main": main, "cpu": cpu}

    def call(self, copy: Copy, arguments: Sequence[Parts], care: Care) -> list[Parts]:
        code, function = self.around.code, copy.function
        if copy not in self._routines:
            with code.function(care) as name:
                body = _Body(self, copy, {})
                parameters = [place for p in function.parameters for place in body.scope.receive(p)]
                body.results = [
                    [code.private(holder) for holder in holders(kind, origins)]
                    for kind, origins in zip(function.results, copy.results, strict=True)
                ]
                body.block(function.body)
            results = [place for places in body.results for place in places]
            self._routines[copy] = Routine(name, parameters, results)
        passed = [
            part
            for parameter, parts in zip(function.parameters, arguments, strict=True)
            for part in parts[: len(holders(parameter.type, copy.origins(parameter)))]
        ]
        values = iter(code.call(self._routines[copy], passed))
        pairs = zip(function.results, copy.results, strict=True)
        return [[next(values) for _ in holders(kind, origins)] for kind, origins in pairs]

    def _library(
        self, name: str, types: Sequence[Scalar], operands: Sequence[Parts]
    ) -> tuple[Scalar, Parts]:
        key, survey = (name, *types), self.around.survey
        if key not in self._implementations:
            function = maths.implementation(name, types)
            if function is None:
                what = f"Vulkan has no `{name}` for ({', '.join(map(str, types))})."
                raise Refusal(what, "cast the operands to float32 or float64.")
            function = lowering.lower(tighten(function, {}, small=True))
            self._implementations[key] = survey.copy(function, (Origins(),) * len(types))
            survey.record(self._implementations[key])
        copy = self._implementations[key]
        care = Care.PINNED if maths.is_pinned(name, types) else Care.GUARDED
        (kind,), (parts,) = copy.function.results, self.call(copy, operands, care)
        assert isinstance(kind, Scalar)
        return kind, list(map(floats.opaque, parts)) if care is Care.PINNED else parts


class _Body:
    def __init__(self, module: _Module, copy: Copy, offsets: Mapping[ir.Var, int]) -> None:
        self.scope = Scope(module.around, copy, offsets)
        #: Where each result goes. The kernel's go nowhere.
        self.results: list[list[Place]] = []
        self._module = module
        self._code = module.around.code
        self._copy = copy

    def block(self, block: list[ir.Stmt]) -> None:
        code, scope, nodes = self._code, self.scope, iter(block)
        for node in nodes:
            if not code.is_reached:
                return
            if isinstance(node, ir.VectorHint):
                self._quad(list(itertools.islice(nodes, node.width)))
            elif isinstance(node, ir.If):
                for holds in code.branches(scope.value(node.test)):
                    self.block(node.then if holds else node.otherwise)
            elif isinstance(node, ir.Loop):
                with code.loop():
                    self.block(node.body)
            elif isinstance(node, ir.For):
                self._for(node)
            else:
                self._simple(node)

    def _for(self, node: ir.For) -> None:
        code, scope = self._code, self.scope
        lap, inside, following = lowering.counting(node)
        scope.assign(lap, node.start)
        with code.loop(lambda: scope.assign(lap, following)):
            with code.when(~scope.value(inside)):
                code.leave_loop()
            self._simple(lowering.next_count(node, lap))
            self.block(node.body)

    def _simple(self, node: ir.Stmt) -> None:
        code, scope = self._code, self.scope
        match node:
            case ir.Assign():
                scope.assign(node.target, node.value)
            case ir.Load():
                scope.set(node.target, self._access(node))
            case ir.Store():
                self._access(node, *scope.parts(node.value))
            case ir.Effect():
                self._effect(node)
            case ir.Call():
                callee, arguments = self._copy.callee(node), list(map(scope.parts, node.arguments))
                results = self._module.call(callee, arguments, code.care)
                for target, origins, parts in zip(
                    node.targets, callee.results, results, strict=True
                ):
                    scope.set(target, scope.completed(target.type, origins, parts))
            case ir.Return():
                values = list(map(scope.parts, node.values))
                for places, parts in zip(self.results, values, strict=False):
                    for place, part in zip(places, parts, strict=False):
                        place.store(part)
                code.leave()
            case ir.BREAK:
                code.leave_loop()
            case ir.CONTINUE:
                code.next_lap()

    def _access(self, node: ir.Stmt, *operands: Value) -> Parts:
        found = access_of(node)
        assert found
        access, address = found
        origins, pointer = self._copy.origins(address), self.scope.parts(address)
        return self._module.memory.access(access, origins, pointer, operands)

    def _quad(self, nodes: list[ir.Stmt]) -> None:
        scope, found = self.scope, access_of(nodes[0])
        assert found
        access, address = found
        (array,), (first, _) = self._copy.origins(address), scope.parts(address)
        region = self._module.memory.region(array)
        if access.name == "store":
            region.store_quad(first, [scope.value(ir.inputs(node)[1]).bits for node in nodes])
        else:
            for node, word in zip(nodes, region.load_quad(first), strict=True):
                scope.set(ir.targets(node)[0], [numbers.from_bits(access.type, word)])

    def _effect(self, node: ir.Effect) -> None:
        scope = self.scope
        if node.name.startswith("atomic."):
            parts = self._access(node, *map(scope.value, node.operands[1:]))
        else:
            parts = self._module.around.threads.effect(node, list(map(scope.value, node.operands)))
        if node.target:
            scope.set(node.target, parts)
