"""Builds the functions of a SPIR-V module: their variables, branches, loops and calls."""

from __future__ import annotations

import contextlib
import enum
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from warmjit._codegen.vulkan.spirv import SpirvModule, Storage, instruction
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._program.types.model import BOOL, FLOAT32, UINT32, Scalar

#: The size of the uniform buffer's header, which comes before the kernel's parameters.
HEADER_BYTES = 16
#: The words of the header that are always 0, although no driver can know that.
ZERO_WORDS = (2, 3)


class Routine(NamedTuple):
    """A SPIR-V function, and the variables that hold its arguments and results.

    A SPIR-V function can have only 255 parameters. Nothing is recursive, so values pass through the
    thread's global variables instead, which drivers turn into registers.
    """

    id: int
    parameters: Sequence[Place]
    results: Sequence[Place]


class FloatMode(enum.Enum):
    """What keeps a driver from rearranging a function's float32 arithmetic. See `floats`."""

    #: Every constant and result is opaque.
    STRICT = enum.auto()
    #: Only the function's own pins, which some functions of the maths library rely on.
    PINNED = enum.auto()
    #: Nothing. The driver's approximate division and functions are used too.
    FAST = enum.auto()


class _OpenLoop:
    """The labels of a loop that is being built, and whether anything breaks out of it."""

    def __init__(self, end: int, step: int) -> None:
        self.end = end
        self.step = step
        self.is_left = False


class _OpenFunction:
    """The instructions and the state of a function that is being built."""

    def __init__(self, float_mode: FloatMode) -> None:
        self.float_mode = float_mode
        self.variables: list[int] = []
        self.prologue: list[int] = []
        self.words: list[int] = []
        self.shared: dict[Hashable, Value] = {}
        self.loops: list[_OpenLoop] = []
        self.is_reached = True


class SpirvBuilder:
    """Appends instructions to the current function of a module, with structured control flow."""

    def __init__(self, parameter_bytes: int) -> None:
        self.module = module = SpirvModule()
        self.has_loops = False
        self._function = _OpenFunction(FloatMode.STRICT)
        self._routines: dict[Hashable, Routine] = {}
        vectors = -(-(HEADER_BYTES + parameter_bytes) // 16)
        self._uniform = module.binding(0, module.vector(), 16, vectors)
        # Only the entry point for CPUs sets these two, so a GPU's driver folds them away. There
        # the second is set to a zero that the driver cannot see.
        self.is_on_cpu = self.private(BOOL, is_cleared=True)
        self._hidden_zero = self.private(UINT32, is_cleared=True)

    @property
    def float_mode(self) -> FloatMode:
        """The float mode of the current function."""
        return self._function.float_mode

    @property
    def is_reached(self) -> bool:
        """Whether control can get to the next instruction. If not, nothing may be emitted."""
        return self._function.is_reached

    def constant(self, kind: Scalar, number: float) -> Value:
        """Return a plain constant. An integer wraps to its type."""
        if kind.kind == "f":
            data = struct.pack("<f" if kind is FLOAT32 else "<d", number)
            return Value(self, kind, self.module.constant(kind, int.from_bytes(data, "little")))
        low, high = kind.limits
        return Value(self, kind, 0, (int(number) - low) % (high - low + 1) + low)

    def emit(self, name: str, *operands: Value | int) -> None:
        """Append an instruction. An operand that is an int is an id or a literal."""
        ids = [each.id if isinstance(each, Value) else each for each in operands]
        self._function.words += instruction(name, *ids)

    def emit_barrier(self, name: str, *settings: int) -> None:
        """Append a control barrier or a memory barrier, with its scopes and semantics."""
        self.emit(name, *(self.constant(UINT32, number) for number in settings))

    def fence(self, scope: int, semantics: int) -> None:
        """Emit a memory barrier, which is skipped on a CPU.

        lavapipe 22 takes a fence for a control barrier, and abandons the threads that reach it more
        often than others. On a CPU, every atomic that writes is a fence anyway.
        """
        with self.when(~self.is_on_cpu.load()):
            self.emit_barrier("MemoryBarrier", scope, semantics)

    def compute(self, name: str, kind: Scalar, *operands: Value | int) -> Value:
        """Append an instruction that has a result, and return the result."""
        result = self.module.new_id()
        self.emit(name, self.module.scalar(kind), result, *operands)
        return Value(self, kind, result)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return the value that `make` emits, computed once at the start of the current function.

        `make` must not branch.
        """
        body = self._function
        if key not in body.shared:
            words, body.words = body.words, body.prologue
            body.shared[key] = make()
            body.words = words
        return body.shared[key]

    def item(self, storage: Storage, kind: Scalar, variable: int, *path: Value | int) -> Place:
        """Return the element of a global variable that a path of indices leads to."""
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
        """Load one item from a buffer of vectors, and return its four words."""
        vector = self.module.new_id()
        self.emit("Load", self.module.vector(), vector, self._vector_pointer(variable, index))
        return [self.compute("CompositeExtract", UINT32, vector, word) for word in range(4)]

    def store_vector(self, variable: int, index: Value, words: Sequence[Value]) -> None:
        """Store four words as one item of a buffer of vectors."""
        vector = self.module.new_id()
        self.emit("CompositeConstruct", self.module.vector(), vector, *words)
        self.emit("Store", self._vector_pointer(variable, index), vector)

    def uniform(self, word: int) -> Value:
        """Return a word of the uniform buffer, which each function loads only once."""

        def read() -> Value:
            vector = self._hidden_zero.load() + word // 4
            return self.item(Storage.UNIFORM, UINT32, self._uniform, 0, vector, word % 4).load()

        return self.once(("uniform", word), read)

    def enter_on_cpu(self) -> None:
        """Turn on the workarounds for lavapipe, for all functions that are called from here on.

        One of them hides from the driver which uniforms are read. lavapipe looks for uniforms to
        compile in as constants, by following every path through each expression that depends on
        nothing else. For `pow` of two arguments, that search never ends.
        """
        self.is_on_cpu.store(self.constant(BOOL, True))
        self._hidden_zero.store(self.uniform(ZERO_WORDS[0]))

    def safe_to_widen(self, word: Value) -> Value:
        """Return the same uint32, in a form that hides its origin on a CPU.

        With AVX2, LLVM 15 aborts the process when it widens a choice between two loaded vectors.
        Any value can be such a one, since lavapipe loads every variable after a barrier.
        """
        return word ^ self._hidden_zero.load()

    def variable(self, kind: Scalar) -> Place:
        """Declare a local variable of the current function, which starts as 0."""
        module, result = self.module, self.module.new_id()
        pointer = module.type("Pointer", Storage.FUNCTION, module.scalar(kind))
        zero = module.constant(kind, 0)
        self._function.variables += instruction("Variable", pointer, result, Storage.FUNCTION, zero)
        return Place(self, kind, result)

    def private(self, kind: Scalar, is_cleared: bool = False) -> Place:
        """Declare a global variable of which each thread has its own copy."""
        module = self.module
        initial = [module.constant(kind, 0)] if is_cleared else []
        return Place(self, kind, module.variable(Storage.PRIVATE, module.scalar(kind), *initial))

    def _start(self, label: int, is_reached: bool = True) -> None:
        self.emit("Label", label)
        self._function.is_reached = is_reached
        if not is_reached:
            self.emit("Unreachable")

    def _end(self, name: str, *operands: Value | int) -> bool:
        """End the current block with an instruction, and return whether control gets there."""
        is_reached, self._function.is_reached = self._function.is_reached, False
        if is_reached:
            self.emit(name, *operands)
        return is_reached

    def branches(self, test: Value) -> Iterator[bool]:
        """Emit an if-else. Yield True while the caller emits one branch, then False."""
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
        """Emit the body of the `with` statement as code that runs only if `test` is true."""
        for holds in self.branches(test):
            if holds:
                yield

    @contextlib.contextmanager
    def loop(self, step: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Emit the body of the `with` statement as a loop, which repeats until `break_loop`.

        `step` emits the code that runs between iterations, and must not branch.
        """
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
        """Jump out of the innermost loop."""
        loop = self._function.loops[-1]
        loop.is_left = True
        self._end("Branch", loop.end)

    def continue_loop(self) -> None:
        """Jump to the next iteration of the innermost loop."""
        self._end("Branch", self._function.loops[-1].step)

    def return_(self) -> None:
        """Return from the current function."""
        self._end("Return")

    @contextlib.contextmanager
    def function(self, float_mode: FloatMode = FloatMode.STRICT) -> Iterator[int]:
        """Emit the body of the `with` statement as a new function, and yield its id.

        Afterwards, the function that was current before is current again.
        """
        module, outer, body = self.module, self._function, _OpenFunction(float_mode)
        self._function, result = body, module.new_id()
        yield result
        self.return_()
        self._function, void = outer, module.type("Void")
        module.functions += instruction("Function", void, result, 0, module.type("Function", void))
        module.functions += instruction("Label", module.new_id())
        module.functions += body.variables + body.prologue + body.words + instruction("FunctionEnd")

    def call(self, routine: Routine, arguments: Sequence[Value]) -> list[Value]:
        """Emit a call, and return its results."""
        for place, argument in zip(routine.parameters, arguments, strict=True):
            place.store(argument)
        self.emit("FunctionCall", self.module.type("Void"), self.module.new_id(), routine.id)
        return [place.load() for place in routine.results]

    def outlined(
        self, key: Hashable, write: Callable[..., Sequence[Value]], *arguments: Value
    ) -> list[Value]:
        """Emit `write(*arguments)` as a call of a function, which is built once for each key."""
        if key not in self._routines:
            parameters = [self.private(argument.type) for argument in arguments]
            with self.function() as function:
                values = write(*(place.load() for place in parameters))
                results = [self.private(value.type) for value in values]
                for place, value in zip(results, values, strict=True):
                    place.store(value)
            self._routines[key] = Routine(function, parameters, results)
        return self.call(self._routines[key], arguments)
