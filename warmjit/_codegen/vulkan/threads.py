"""Emits what concerns a thread and its block: indices, barriers, fences, votes and faults."""

from __future__ import annotations

import functools

from warmjit._codegen.vulkan import floats, integers
from warmjit._codegen.vulkan.builder import SpirvBuilder
from warmjit._codegen.vulkan.memory import RegionTable
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.regions import (
    ACQUIRE_RELEASE,
    BLOCK_SCOPE,
    BUFFERS,
    DEVICE_SCOPE,
    SHARED,
    Region,
)
from warmjit._codegen.vulkan.spirv import Storage
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._infer import ir
from warmjit._program import intrinsic_table
from warmjit._program.architectures import VulkanArch
from warmjit._program.intrinsic_table import Handler, Spirv
from warmjit._program.kernel_manifests import CUT_LOOP
from warmjit._program.types.model import BOOL, INT32, INT64, UINT32

#: The handler of each intrinsic whose row names one.
_HANDLERS = {
    name: row.vulkan.name
    for name, row in intrinsic_table.PRIMITIVES.items()
    if isinstance(row.vulkan, Handler)
}
_FENCE_SCOPES = {"block_fence": BLOCK_SCOPE, "device_fence": DEVICE_SCOPE}
#: The effects that are fences.
FENCES = {name for name, handler in _HANDLERS.items() if handler in _FENCE_SCOPES}

# The words of the uniform buffer by which a wide grid is launched in several parts.
_FIRST_BLOCK, _GRID_WIDTH = 0, 1
_FAULT_BINDING = 1
#: A word in the padding after the fault report.
_SPARE_WORD = 18
#: How many threads lavapipe runs as one vector, with AVX-512.
_MAX_LANES = 16
#: More iterations than an optimizer peels off a loop.
_TRIAL_ITERATIONS = 8


class Threads:
    """Emits the registers and the effects of one module, apart from its atomics."""

    def __init__(
        self, builder: SpirvBuilder, memory: RegionTable, arch: VulkanArch, orders_arrays: bool
    ) -> None:
        """With `orders_arrays`, barriers are also fences for global memory, which costs time."""
        #: The faults that the code can report. It reports the first of them as number 1.
        self.faults: list[ir.Effect] = []
        self.block, self._dynamic_bytes = arch.block, arch.shared_bytes
        self._builder = builder
        self._memory = memory
        self._semantics = ACQUIRE_RELEASE | SHARED | (BUFFERS if orders_arrays else 0)
        self._numbers: dict[int, int] = {}

    def register(self, name: str, axis: str) -> Value:
        """Return the value of a register, such as `threadIdx.x`."""
        builder = self._builder
        if name == "dynamic_bytes":
            return builder.constant(INT32, self._dynamic_bytes)
        index, lowering = "xyz".index(axis), intrinsic_table.PRIMITIVES[f"{name}.{axis}"].vulkan
        if _HANDLERS.get(f"{name}.{axis}") == "block_size":
            return builder.constant(INT32, self.block[index])
        assert isinstance(lowering, Spirv)

        def read() -> Value:
            variable = builder.module.built_in(lowering.name)
            value = builder.item(Storage.INPUT, UINT32, variable, index).load()
            if (name, axis) == ("blockIdx", "x"):
                value += builder.uniform(_FIRST_BLOCK)
            elif (name, axis) == ("gridDim", "x"):
                width = builder.uniform(_GRID_WIDTH)
                value = width.equals(0).select(value, width)
            return value.view(INT32)

        return builder.once((name, axis), read)

    def effect(self, node: ir.Effect, operands: Parts) -> Parts:
        """Emit a report, fence or barrier, and return its result if it has one."""
        if node.name == "report":
            self._record_fault(node, operands)
            return []
        match _HANDLERS[node.name]:
            case "block_fence" | "device_fence" as fence:
                self._fence(_FENCE_SCOPES[fence])
            case "barrier":
                self._barrier()
            case "count_votes":
                return [integers.wrapped(self._count(operands[0]), INT32)]
            case "any_vote":
                return [integers.wrapped(self._count(operands[0]) > 0, INT32)]
            case "all_vote":
                return [integers.wrapped(self._count(~operands[0]).equals(0), INT32)]
            case unknown:
                raise AssertionError(f"there is no handler {unknown!r} for `{node.name}`")
        return []

    def clear_locks(self) -> None:
        """Clear the locks in shared memory, which starts with whatever an earlier block left."""
        builder, locks = self._builder, self._memory.shared_locks
        if locks and locks.length:
            x, y, z = (self.register("threadIdx", axis) for axis in "xyz")
            with builder.when((x | y | z).equals(0)):
                for index in range(locks.length):
                    locks.place(builder.constant(UINT32, index)).store(builder.constant(UINT32, 0))
            self._barrier()

    def _fence(self, scope: int) -> None:
        """Emit a fence. On a CPU, an atomic that adds zero stands in for it."""
        builder, zero = self._builder, self._builder.constant(UINT32, 0)
        builder.fence(scope, self._semantics | BUFFERS)
        with builder.when(builder.is_on_cpu.load()):
            self._vote_counter.atomic(
                "AtomicIAdd", self._vote_counter.place(zero), floats.opaque(zero)
            )

    def _barrier(self) -> None:
        self._builder.emit_barrier("ControlBarrier", BLOCK_SCOPE, BLOCK_SCOPE, self._semantics)

    @functools.cached_property
    def _vote_counter(self) -> Region:
        return self._memory.shared(UINT32, 1)

    def _count(self, vote: Value) -> Value:
        """Return how many threads of the block vote true.

        The counter only grows, which saves the third barrier that clearing it would need.
        """
        counter = self._vote_counter
        place = counter.place(self._builder.constant(UINT32, 0))
        before = counter.atomic("AtomicLoad", place)
        self._barrier()
        with self._builder.when(vote):
            counter.atomic("AtomicIAdd", place, before.like(1))
        self._barrier()
        return counter.atomic("AtomicLoad", place) - before

    @functools.cached_property
    def _fault(self) -> list[Place]:
        """The variables for this thread's fault: its number or 0, and two 64-bit operands."""
        return [self._builder.private(UINT32, is_cleared=True) for _ in range(5)]

    def _record_fault(self, fault: ir.Effect, operands: Parts) -> None:
        if id(fault) not in self._numbers:
            self.faults.append(fault)
            self._numbers[id(fault)] = len(self.faults)
        number = self._builder.constant(UINT32, self._numbers[id(fault)])
        words = [word for each in operands for word in integers.halves(each.to(INT64))]
        for place, word in zip(self._fault, [number, *words], strict=False):
            place.store(word)

    def is_real(self) -> Value:
        """Return a test that is false in the spare lanes with which lavapipe fills up a vector.

        Those lanes load only zeros, so they could stay in a loop until lavapipe's limit on
        iterations is used up. Their indices can be folded to those of real threads, so the test
        uses an atomic, which gives 0 in a spare lane.
        """
        if self.block[0] % _MAX_LANES == 0 or not self._builder.has_loops:
            return self._builder.constant(BOOL, True)
        one = self._builder.constant(UINT32, 1)
        spare = self._report.place(one.like(_SPARE_WORD))
        self._report.atomic("AtomicOr", spare, one)
        return self._report.atomic("AtomicOr", spare, one) > 0

    def report_cut_loops(self) -> Parts:
        """Emit a trial loop for the end of a kernel, and report a fault if it ends early.

        lavapipe gives neighbouring threads 65,535 iterations for all their loops together, and then
        ends each loop after one iteration. So if any loop has been cut short, the trial loop is
        too.
        """
        builder, iterations = self._builder, self._builder.variable(UINT32)
        wanted = builder.constant(UINT32, _TRIAL_ITERATIONS)
        with builder.loop():
            iterations.store(iterations.load() + 1)
            with builder.when(iterations.load() >= floats.opaque(wanted)):
                builder.break_loop()
        with builder.when(~iterations.load().equals(floats.opaque(wanted, 1))):
            first = self._report.place(wanted.like(0))
            self._report.atomic("AtomicUMax", first, wanted.like(CUT_LOOP))
        return []

    @functools.cached_property
    def _report(self) -> Region:
        module = self._builder.module
        variable = module.binding(_FAULT_BINDING, module.scalar(UINT32), UINT32.size)
        return Region(self._builder, Storage.BUFFER, variable, UINT32)

    def write_report(self) -> None:
        """Write this thread's fault to the report, unless another thread's came first.

        The report is nine uint64: the fault's number, two operands, the thread and the block.
        """
        builder, report = self._builder, self._report
        number, *operands = (place.load() for place in self._fault)
        who = [self.register(name, axis) for name in ("threadIdx", "blockIdx") for axis in "xyz"]
        words = dict(enumerate(operands, 2)) | {6 + 2 * n: each.bits for n, each in enumerate(who)}
        with builder.when(number > 0):
            first = report.place(number.like(0))
            with builder.when(report.atomic("AtomicUMax", first, number.like(1)).equals(0)):
                report.atomic("AtomicUMax", first, number)
                for index, word in words.items():
                    report.place(number.like(index)).store(word)
