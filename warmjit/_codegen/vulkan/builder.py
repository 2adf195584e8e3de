"""Writes SPIR-V's functions: variables, branches, loops and calls."""

from __future__ import annotations

import contextlib
import enum
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from warmjit._codegen.vulkan.spirv import SpirvModule, Storage, instruction
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._program.types.model import BOOL, FLOAT32, UINT32, Scalar

#: The bytes of the uniform buffer that come before the kernel's parameters.
HEADER_BYTES = 16
#: Its words that are always 0, though no driver can know so.
ZERO_WORDS = (2, 3)


class Routine(NamedTuple):
    """Nothing is recursive, so arguments and results pass through the thread's global variables.

    Drivers make registers of those. A function could have only 255 parameters.
    """

    id: int
    parameters: Sequence[Place]
    results: Sequence[Place]


class FloatMode(enum.Enum):
    """What keeps a driver from rearranging a function's float32 arithmetic."""

    STRICT = "a guard on every constant and result"
    PINNED = "only the pins that the function has, being one of the library's"
    FAST = "nothing, and the driver's rough division and functions will do"


class _OpenLoop:
    def __init__(self, end: int, step: int) -> None:
        self.end = end
        self.step = step
        self.is_left = False


class _OpenFunction:
    def __init__(self, float_mode: FloatMode) -> None:
        self.float_mode = float_mode
        self.variables: list[int] = []
        self.prologue: list[int] = []
        self.words: list[int] = []
        self.shared: dict[Hashable, Value] = {}
        self.loops: list[_OpenLoop] = []
        self.is_reached = True


class Builder:
    def __init__(self, parameter_bytes: int) -> None:
        self.module = module = SpirvModule()
        self.has_loops = False
        self._function = _OpenFunction(FloatMode.STRICT)
        self._routines: dict[Hashable, Routine] = {}
        vectors = -(-(HEADER_BYTES + parameter_bytes) // 16)
        self._uniform = module.binding(0, module.vector(), 16, vectors)
        # Only the entry point for CPUs sets these, so a GPU's driver folds them away.
        self.is_on_cpu = self.private(BOOL, is_cleared=True)
        self._hidden_zero = self.private(UINT32, is_cleared=True)

    @property
    def float_mode(self) -> FloatMode:
        return self._function.float_mode

    @property
    def is_reached(self) -> bool:
        return self._function.is_reached

    def constant(self, kind: Scalar, number: float) -> Value:
        if kind.kind == "f":
            data = struct.pack("<f" if kind is FLOAT32 else "<d", number)
            return Value(self, kind, self.module.constant(kind, int.from_bytes(data, "little")))
        low, high = kind.limits
        return Value(self, kind, 0, (int(number) - low) % (high - low + 1) + low)

    def emit(self, name: str, *operands: Value | int) -> None:
        ids = [each.id if isinstance(each, Value) else each for each in operands]
        self._function.words += instruction(name, *ids)

    def emit_barrier(self, name: str, *settings: int) -> None:
        """A barrier or a fence."""
        self.emit(name, *(self.constant(UINT32, number) for number in settings))

    def fence(self, scope: int, semantics: int) -> None:
        """Does nothing on a CPU, where every atomic that writes is a fence.

        lavapipe 22 takes a fence for a barrier, and abandons the threads that meet it more often.
        """
        with self.when(~self.is_on_cpu.load()):
            self.emit_barrier("MemoryBarrier", scope, semantics)

    def compute(self, name: str, kind: Scalar, *operands: Value | int) -> Value:
        result = self.module.new_id()
        self.emit(name, self.module.scalar(kind), result, *operands)
        return Value(self, kind, result)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` gives, computed at the start of the function. It must not branch."""
        body = self._function
        if key not in body.shared:
            words, body.words = body.words, body.prologue
            body.shared[key] = make()
            body.words = words
        return body.shared[key]

    def item(self, storage: Storage, kind: Scalar, variable: int, *path: Value | int) -> Place:
        module, result = self.module, self.module.new_id()
        indices = [self.constant(UINT32, n) if isinstance(n, int) else n for n in path]
        pointer = module.type("Pointer", storage, module.scalar(kind))
        self.emit("AccessChain", pointer, result, variable, *indices)
        return Place(self, kind, result)

    def _vector_pointer(self, variable: int, index: Value) -> int:
        module, result = self.module, self.module.new_id()
        pointer = module.type("Pointer", Storage.BUFFER, module.vector())
        self.emit("AccessChain", pointer, result, variable, self.constant(UINT32, 0), index)
        return result

    def load_vector(self, variable: int, index: Value) -> list[Value]:
        """The four words of one item, in a buffer of rows."""
        vector = self.module.new_id()
        self.emit("Load", self.module.vector(), vector, self._vector_pointer(variable, index))
        return [self.compute("CompositeExtract", UINT32, vector, word) for word in range(4)]

    def store_vector(self, variable: int, index: Value, words: Sequence[Value]) -> None:
        vector = self.module.new_id()
        self.emit("CompositeConstruct", self.module.vector(), vector, *words)
        self.emit("Store", self._vector_pointer(variable, index), vector)

    def uniform(self, word: int) -> Value:
        def read() -> Value:
            vector = self._hidden_zero.load() + word // 4
            return self.item(Storage.UNIFORM, UINT32, self._uniform, 0, vector, word % 4).load()

        return self.once(("uniform", word), read)

    def enter_on_cpu(self) -> None:
        """Hides from the driver which uniforms are read by the functions called from here on.

        lavapipe looks for uniforms to compile in, by following every path through each expression
        that depends on nothing else. For `pow` of two arguments that never ends.
        """
        self.is_on_cpu.store(self.constant(BOOL, True))
        self._hidden_zero.store(self.uniform(ZERO_WORDS[0]))

    def safe_to_widen(self, word: Value) -> Value:
        """The same uint32. On a CPU it hides where that came from.

        With AVX2, LLVM 15 aborts the process on widening a choice between two loaded vectors, and
        after a barrier lavapipe loads every variable.
        """
        return word ^ self._hidden_zero.load()

    def variable(self, kind: Scalar) -> Place:
        """It starts as 0."""
        module, result = self.module, self.module.new_id()
        pointer = module.type("Pointer", Storage.FUNCTION, module.scalar(kind))
        zero = module.constant(kind, 0)
        self._function.variables += instruction("Variable", pointer, result, Storage.FUNCTION, zero)
        return Place(self, kind, result)

    def private(self, kind: Scalar, is_cleared: bool = False) -> Place:
        module = self.module
        initial = [module.constant(kind, 0)] if is_cleared else []
        return Place(self, kind, module.variable(Storage.PRIVATE, module.scalar(kind), *initial))

    def _start(self, label: int, is_reached: bool = True) -> None:
        self.emit("Label", label)
        self._function.is_reached = is_reached
        if not is_reached:
            self.emit("Unreachable")

    def _end(self, name: str, *operands: Value | int) -> bool:
        """Ends the present block, and tells whether control gets there."""
        is_reached, self._function.is_reached = self._function.is_reached, False
        if is_reached:
            self.emit(name, *operands)
        return is_reached

    def branches(self, test: Value) -> Iterator[bool]:
        """Yields True for the writing of one branch, and then False for the other."""
        first, second, end = (self.module.new_id() for _ in range(3))
        self.emit("SelectionMerge", end, 0)
        self._end("BranchConditional", test, first, second)
        is_reached = False
        for label in (first, second):
            self._start(label)
            yield label == first
            is_reached |= self._end("Branch", end)
        self._start(end, is_reached)

    @contextlib.contextmanager
    def when(self, test: Value) -> Iterator[None]:
        for holds in self.branches(test):
            if holds:
                yield

    @contextlib.contextmanager
    def loop(self, step: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Repeats until `leave_loop`. `step` writes what comes between laps, without branching."""
        head, body, between, end = (self.module.new_id() for _ in range(4))
        loop, self.has_loops = _OpenLoop(end, between), True
        self._end("Branch", head)
        self._start(head)
        self.emit("LoopMerge", end, between, 0)
        self._end("Branch", body)
        self._start(body)
        self._function.loops.append(loop)
        yield
        self._function.loops.pop()
        self._end("Branch", between)
        self._start(between)
        step()
        self._end("Branch", head)
        self._start(end, loop.is_left)

    def break_loop(self) -> None:
        loop = self._function.loops[-1]
        loop.is_left = True
        self._end("Branch", loop.end)

    def continue_loop(self) -> None:
        self._end("Branch", self._function.loops[-1].step)

    def return_(self) -> None:
        self._end("Return")

    @contextlib.contextmanager
    def function(self, float_mode: FloatMode = FloatMode.STRICT) -> Iterator[int]:
        """Gives its id. The function that was being written goes on afterwards."""
        module, outer, body = self.module, self._function, _OpenFunction(float_mode)
        self._function, result = body, module.new_id()
        yield result
        self.return_()
        self._function, void = outer, module.type("Void")
        module.functions += instruction("Function", void, result, 0, module.type("Function", void))
        module.functions += instruction("Label", module.new_id())
        module.functions += body.variables + body.prologue + body.words + instruction("FunctionEnd")

    def call(self, routine: Routine, arguments: Sequence[Value]) -> list[Value]:
        for place, argument in zip(routine.parameters, arguments, strict=True):
            place.store(argument)
        self.emit("FunctionCall", self.module.type("Void"), self.module.new_id(), routine.id)
        return [place.load() for place in routine.results]

    def outlined(
        self, key: Hashable, write: Callable[..., Sequence[Value]], *arguments: Value
    ) -> list[Value]:
        """`write(*arguments)`, as a call of a function that is written once for each key."""
        if key not in self._routines:
            parameters = [self.private(argument.type) for argument in arguments]
            with self.function() as function:
                values = write(*(place.load() for place in parameters))
                results = [self.private(value.type) for value in values]
                for place, value in zip(results, values, strict=True):
                    place.store(value)
            self._routines[key] = Routine(function, parameters, results)
        return self.call(self._routines[key], arguments)
