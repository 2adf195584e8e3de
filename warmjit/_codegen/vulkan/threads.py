"""What a thread knows of its launch and does with its block: indices, barriers, votes, faults."""

from __future__ import annotations

import functools

from warmjit._codegen.vulkan import floats, integers
from warmjit._codegen.vulkan.code import Code
from warmjit._codegen.vulkan.memory import Memory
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

# Words of the uniform buffer, by which a wide grid is launched in parts.
_FIRST_BLOCK, _GRID_WIDTH = 0, 1
_FAULT_BINDING = 1
#: In the padding after the report.
_SPARE_WORD = 18
#: How many threads lavapipe runs as one vector, with AVX-512.
_MAX_LANES = 16
#: More laps than an optimizer peels off a loop.
_TRIAL_LAPS = 8


class Threads:
    def __init__(self, code: Code, memory: Memory, arch: VulkanArch, orders_arrays: bool) -> None:
        """With `orders_arrays`, barriers are fences for global memory too, which costs time."""
        #: In the order of the numbers that the code reports them by.
        self.faults: list[ir.Effect] = []
        self.block, self._dynamic_bytes = arch.block, arch.shared_bytes
        self._code = code
        self._memory = memory
        self._semantics = ACQUIRE_RELEASE | SHARED | BUFFERS * orders_arrays
        self._numbers: dict[int, int] = {}

    def register(self, name: str, axis: str) -> Value:
        code = self._code
        if name == "dynamic_bytes":
            return code.constant(INT32, self._dynamic_bytes)
        index, lowering = "xyz".index(axis), intrinsic_table.PRIMITIVES[f"{name}.{axis}"].vulkan
        if _HANDLERS.get(f"{name}.{axis}") == "block_size":
            return code.constant(INT32, self.block[index])
        assert isinstance(lowering, Spirv)

        def read() -> Value:
            variable = code.module.built_in(lowering.name)
            value = code.item(Storage.INPUT, UINT32, variable, index).load()
            if (name, axis) == ("blockIdx", "x"):
                value += code.uniform(_FIRST_BLOCK)
            elif (name, axis) == ("gridDim", "x"):
                width = code.uniform(_GRID_WIDTH)
                value = width.equals(0).choose(value, width)
            return value.view(INT32)

        return code.once((name, axis), read)

    def effect(self, node: ir.Effect, operands: Parts) -> Parts:
        """Emit a report, fence or barrier, and return its result if it has one."""
        if node.name == "report":
            self._note(node, operands)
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

    def open_locks(self) -> None:
        """For the start of a kernel: shared memory holds whatever the last block left there."""
        code, locks = self._code, self._memory.shared_locks
        if locks and locks.length:
            x, y, z = (self.register("threadIdx", axis) for axis in "xyz")
            with code.when((x | y | z).equals(0)):
                for index in range(locks.length):
                    locks.place(code.constant(UINT32, index)).store(code.constant(UINT32, 0))
            self._barrier()

    def _fence(self, scope: int) -> None:
        code, zero = self._code, self._code.constant(UINT32, 0)
        code.fence(scope, self._semantics | BUFFERS)
        with code.when(code.is_on_cpu.load()):
            self._tally.atomic("AtomicIAdd", self._tally.place(zero), floats.opaque(zero))

    def _barrier(self) -> None:
        self._code.order("ControlBarrier", BLOCK_SCOPE, BLOCK_SCOPE, self._semantics)

    @functools.cached_property
    def _tally(self) -> Region:
        return self._memory.shared(UINT32, 1)

    def _count(self, vote: Value) -> Value:
        """The tally only grows, which saves the third barrier that clearing it would need."""
        tally = self._tally
        place = tally.place(self._code.constant(UINT32, 0))
        before = tally.atomic("AtomicLoad", place)
        self._barrier()
        with self._code.when(vote):
            tally.atomic("AtomicIAdd", place, before.like(1))
        self._barrier()
        return tally.atomic("AtomicLoad", place) - before

    @functools.cached_property
    def _fault(self) -> list[Place]:
        """The number of this thread's fault, or 0, and the halves of two operands."""
        return [self._code.private(UINT32, is_cleared=True) for _ in range(5)]

    def _note(self, fault: ir.Effect, operands: Parts) -> None:
        if id(fault) not in self._numbers:
            self.faults.append(fault)
            self._numbers[id(fault)] = len(self.faults)
        number = self._code.constant(UINT32, self._numbers[id(fault)])
        words = [word for each in operands for word in integers.halves(each.to(INT64))]
        for place, word in zip(self._fault, [number, *words], strict=False):
            place.store(word)

    def exists(self) -> Value:
        """True, but not in the spare lanes by which lavapipe fills up a row of threads.

        Those load only zeros, so they could stay in a loop until its laps had run out. Their
        indices can be folded to those of real threads, but their atomics give 0 too.
        """
        if self.block[0] % _MAX_LANES == 0 or not self._code.has_loops:
            return self._code.constant(BOOL, True)
        one = self._code.constant(UINT32, 1)
        spare = self._report.place(one.like(_SPARE_WORD))
        self._report.atomic("AtomicOr", spare, one)
        return self._report.atomic("AtomicOr", spare, one) > 0

    def report_cut_loops(self) -> Parts:
        """For the end of a kernel.

        lavapipe gives neighbouring threads 65,535 laps for all their loops together, and from then
        on ends each loop after one lap. So if any loop has been cut short, this one is too.
        """
        code, laps = self._code, self._code.variable(UINT32)
        wanted = code.constant(UINT32, _TRIAL_LAPS)
        with code.loop():
            laps.store(laps.load() + 1)
            with code.when(laps.load() >= floats.opaque(wanted)):
                code.leave_loop()
        with code.when(~laps.load().equals(floats.opaque(wanted, 1))):
            first = self._report.place(wanted.like(0))
            self._report.atomic("AtomicUMax", first, wanted.like(CUT_LOOP))
        return []

    @functools.cached_property
    def _report(self) -> Region:
        module = self._code.module
        variable = module.binding(_FAULT_BINDING, module.scalar(UINT32), UINT32.size)
        return Region(self._code, Storage.BUFFER, variable, UINT32)

    def write_report(self) -> None:
        """Nine 64-bit numbers: the first fault's own, its operands, its thread and its block."""
        code, report = self._code, self._report
        number, *operands = (place.load() for place in self._fault)
        who = [self.register(name, axis) for name in ("threadIdx", "blockIdx") for axis in "xyz"]
        words = dict(enumerate(operands, 2)) | {6 + 2 * n: each.bits for n, each in enumerate(who)}
        with code.when(number > 0):
            first = report.place(number.like(0))
            with code.when(report.atomic("AtomicUMax", first, number.like(1)).equals(0)):
                report.atomic("AtomicUMax", first, number)
                for index, word in words.items():
                    report.place(number.like(index)).store(word)
