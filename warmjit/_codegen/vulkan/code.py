"""Writes SPIR-V's functions: values with operators, variables, branches, loops and calls.

wgpu translates a module to naga's IR and back. That IR takes the signedness of an instruction from
its operands' types, so every value here has the exact type that its instructions imply.
"""

from __future__ import annotations

import contextlib
import enum
import operator
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence

from warmjit._codegen.vulkan.spirv import LIBRARY, Module, Storage, instruction
from warmjit._lean import NamedTuple
from warmjit._types.model import BOOL, FLOAT32, INT32, INT64, UINT32, UINT64, Scalar

#: The bytes of the uniform buffer that come before the kernel's parameters.
HEADER_BYTES = 16
#: Its words that are always 0, though no driver can know so.
ZERO_WORDS = (2, 3)
UNSIGNED, SIGNED = {32: UINT32, 64: UINT64}, {32: INT32, 64: INT64}

# The instruction for signed, unsigned, float and bool operands.
_INSTRUCTIONS = {
    "add": "IAdd IAdd FAdd -",
    "sub": "ISub ISub FSub -",
    "mul": "IMul IMul FMul -",
    "truediv": "- - FDiv -",
    "floordiv": "- UDiv - -",
    "mod": "- UMod - -",
    "and_": "BitwiseAnd BitwiseAnd - LogicalAnd",
    "or_": "BitwiseOr BitwiseOr - LogicalOr",
    "xor": "BitwiseXor BitwiseXor - LogicalNotEqual",
    "lshift": "ShiftLeftLogical ShiftLeftLogical - -",
    "rshift": "ShiftRightArithmetic ShiftRightLogical - -",
    "eq": "IEqual IEqual FOrdEqual LogicalEqual",
    "lt": "SLessThan ULessThan FOrdLessThan -",
    "le": "SLessThanEqual ULessThanEqual FOrdLessThanEqual -",
    "gt": "SGreaterThan UGreaterThan FOrdGreaterThan -",
    "ge": "SGreaterThanEqual UGreaterThanEqual FOrdGreaterThanEqual -",
}
_TESTS = ("eq", "lt", "le", "gt", "ge")
_NEUTRAL = {"mul": 1, **dict.fromkeys(["add", "sub", "or_", "xor", "lshift", "rshift"], 0)}


def _operator(name: str) -> Callable[[Value, Value | float], Value]:
    instructions = dict(zip("iufb", _INSTRUCTIONS[name].split(), strict=True))

    def apply(left: Value, other: Value | float) -> Value:
        code, kind = left.code, BOOL if name in _TESTS else left.type
        wanted = UINT32 if name.endswith("shift") else left.type
        right = other if isinstance(other, Value) else code.constant(wanted, other)
        assert right.type is wanted, (name, left.type, right.type)
        if right.known is not None:
            if left.known is not None:
                return code.constant(kind, getattr(operator, name)(left.known, right.known))
            if right.known == _NEUTRAL.get(name):
                return left
        if name == "add" and left.known == 0:
            return right
        return code.compute(instructions[left.type.kind], kind, left, right)

    return apply


class Value:
    """A bool, or a number of 32 or 64 bits. Its operators are SPIR-V's, not Python's."""

    __slots__ = ("_id", "code", "known", "type")

    def __init__(self, code: Code, kind: Scalar, result: int, known: int | None = None) -> None:
        self.code = code
        self.type = kind
        self._id = result
        #: Its value, if it is a constant and not a float.
        self.known = known

    @property
    def id(self) -> int:
        # Declared late, so that a 64-bit constant that folds away asks nothing of the device.
        return self._id if self.known is None else self.code.module.constant(self.type, self.known)

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __truediv__, __floordiv__ = _operator("truediv"), _operator("floordiv")
    __mod__, __lshift__, __rshift__ = _operator("mod"), _operator("lshift"), _operator("rshift")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    equals = _operator("eq")

    def __neg__(self) -> Value:
        if self.type.integral:
            return self.like(0) - self
        return self.code.compute("FNegate", self.type, self)

    def __invert__(self) -> Value:
        if self.known is not None:
            return self.like(not self.known if self.type is BOOL else ~self.known)
        return self.code.compute("LogicalNot" if self.type is BOOL else "Not", self.type, self)

    def like(self, number: Value | float) -> Value:
        return number if isinstance(number, Value) else self.code.constant(self.type, number)

    def choose(self, first: Value, second: Value | float) -> Value:
        """`first` if this is true, else `second`."""
        second = first.like(second)
        assert first.type is second.type, (first.type, second.type)
        if self.known is not None:
            return first if self.known else second
        return self.code.compute("Select", first.type, self, first, second)

    def view(self, kind: Scalar) -> Value:
        """The same bits, as another type of the same width."""
        if kind is self.type:
            return self
        if self.known is not None and kind.integral:
            return self.code.constant(kind, self.known)
        return self.code.compute("Bitcast", kind, self)

    @property
    def bits(self) -> Value:
        return self.view(UNSIGNED[self.type.bits])

    def to(self, kind: Scalar) -> Value:
        """An integer as another, extended by its own sign or cut short."""
        if self.known is not None:
            return self.code.constant(kind, self.known)
        if kind.bits == self.type.bits:
            return self.view(kind)
        value = self.code.compute("UConvert", UNSIGNED[kind.bits], self.bits)
        if self.type is INT32:  # Mesa 22 compares the result of an SConvert with constants wrongly.
            value = (value << 32).view(INT64) >> 32
        return value.view(kind)

    def apply(self, function: str, *others: Value) -> Value:
        """A function of GLSL.std.450."""
        library, number = self.code.module.library, LIBRARY[function]
        return self.code.compute("ExtInst", self.type, library, number, self, *others)


class Place(NamedTuple):
    """A variable, or an item of an array."""

    code: Code
    type: Scalar
    id: int

    def load(self) -> Value:
        return self.code.compute("Load", self.type, self.id)

    def store(self, value: Value) -> None:
        assert value.type is self.type, (value.type, self.type)
        self.code.do("Store", self.id, value)


class Routine(NamedTuple):
    """Nothing is recursive, so arguments and results pass through the thread's global variables.

    Drivers make registers of those. A function could have only 255 parameters.
    """

    id: int
    parameters: Sequence[Place]
    results: Sequence[Place]


class Care(enum.Enum):
    """What keeps a driver from rearranging a function's float32 arithmetic."""

    GUARDED = "a guard on every constant and result"
    PINNED = "only the pins that the function has, being one of the library's"
    FAST = "nothing, and the driver's rough division and functions will do"


class _Loop:
    def __init__(self, end: int, step: int) -> None:
        self.end = end
        self.step = step
        self.is_left = False


class _Body:
    def __init__(self, care: Care) -> None:
        self.care = care
        self.variables: list[int] = []
        self.prologue: list[int] = []
        self.words: list[int] = []
        self.shared: dict[Hashable, Value] = {}
        self.loops: list[_Loop] = []
        self.is_reached = True


class Code:
    def __init__(self, parameter_bytes: int) -> None:
        self.module = module = Module()
        self.has_loops = False
        self._body = _Body(Care.GUARDED)
        self._routines: dict[Hashable, Routine] = {}
        rows = -(-(HEADER_BYTES + parameter_bytes) // 16)
        self._uniform = module.binding(0, module.row(), 16, rows)
        # Only the entry point for CPUs sets these, so a GPU's driver folds them away.
        self.is_on_cpu = self.private(BOOL, is_cleared=True)
        self._first_row = self.private(UINT32, is_cleared=True)

    @property
    def care(self) -> Care:
        return self._body.care

    @property
    def is_reached(self) -> bool:
        return self._body.is_reached

    def constant(self, kind: Scalar, number: float) -> Value:
        if kind.kind == "f":
            data = struct.pack("<f" if kind is FLOAT32 else "<d", number)
            return Value(self, kind, self.module.constant(kind, int.from_bytes(data, "little")))
        low, high = kind.limits
        return Value(self, kind, 0, (int(number) - low) % (high - low + 1) + low)

    def do(self, name: str, *operands: Value | int) -> None:
        ids = [each.id if isinstance(each, Value) else each for each in operands]
        self._body.words += instruction(name, *ids)

    def order(self, name: str, *settings: int) -> None:
        """A barrier or a fence."""
        self.do(name, *(self.constant(UINT32, number) for number in settings))

    def fence(self, scope: int, semantics: int) -> None:
        """Does nothing on a CPU, where every atomic that writes is a fence.

        lavapipe 22 takes a fence for a barrier, and abandons the threads that meet it more often.
        """
        with self.when(~self.is_on_cpu.load()):
            self.order("MemoryBarrier", scope, semantics)

    def compute(self, name: str, kind: Scalar, *operands: Value | int) -> Value:
        result = self.module.new_id()
        self.do(name, self.module.scalar(kind), result, *operands)
        return Value(self, kind, result)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` gives, computed at the start of the function. It must not branch."""
        body = self._body
        if key not in body.shared:
            words, body.words = body.words, body.prologue
            body.shared[key] = make()
            body.words = words
        return body.shared[key]

    def item(self, storage: Storage, kind: Scalar, variable: int, *path: Value | int) -> Place:
        module, result = self.module, self.module.new_id()
        indices = [self.constant(UINT32, n) if isinstance(n, int) else n for n in path]
        pointer = module.type("Pointer", storage, module.scalar(kind))
        self.do("AccessChain", pointer, result, variable, *indices)
        return Place(self, kind, result)

    def _row(self, variable: int, index: Value) -> int:
        module, result = self.module, self.module.new_id()
        pointer = module.type("Pointer", Storage.BUFFER, module.row())
        self.do("AccessChain", pointer, result, variable, self.constant(UINT32, 0), index)
        return result

    def load_row(self, variable: int, index: Value) -> list[Value]:
        """The four words of one item, in a buffer of rows."""
        row = self.module.new_id()
        self.do("Load", self.module.row(), row, self._row(variable, index))
        return [self.compute("CompositeExtract", UINT32, row, word) for word in range(4)]

    def store_row(self, variable: int, index: Value, words: Sequence[Value]) -> None:
        row = self.module.new_id()
        self.do("CompositeConstruct", self.module.row(), row, *words)
        self.do("Store", self._row(variable, index), row)

    def uniform(self, word: int) -> Value:
        def read() -> Value:
            row = self._first_row.load() + word // 4
            return self.item(Storage.UNIFORM, UINT32, self._uniform, 0, row, word % 4).load()

        return self.once(("uniform", word), read)

    def enter_on_cpu(self) -> None:
        """Hides from the driver which uniforms are read by the functions called from here on.

        lavapipe looks for uniforms to compile in, by following every path through each expression
        that depends on nothing else. For `pow` of two arguments that never ends.
        """
        self.is_on_cpu.store(self.constant(BOOL, True))
        self._first_row.store(self.uniform(ZERO_WORDS[0]))

    def variable(self, kind: Scalar) -> Place:
        """It starts as 0."""
        module, result = self.module, self.module.new_id()
        pointer = module.type("Pointer", Storage.FUNCTION, module.scalar(kind))
        zero = module.constant(kind, 0)
        self._body.variables += instruction("Variable", pointer, result, Storage.FUNCTION, zero)
        return Place(self, kind, result)

    def private(self, kind: Scalar, is_cleared: bool = False) -> Place:
        module = self.module
        initial = [module.constant(kind, 0)] if is_cleared else []
        return Place(self, kind, module.variable(Storage.PRIVATE, module.scalar(kind), *initial))

    def _start(self, label: int, is_reached: bool = True) -> None:
        self.do("Label", label)
        self._body.is_reached = is_reached
        if not is_reached:
            self.do("Unreachable")

    def _end(self, name: str, *operands: Value | int) -> bool:
        """Ends the present block, and tells whether control gets there."""
        is_reached, self._body.is_reached = self._body.is_reached, False
        if is_reached:
            self.do(name, *operands)
        return is_reached

    def branches(self, test: Value) -> Iterator[bool]:
        """Yields True for the writing of one branch, and then False for the other."""
        first, second, end = (self.module.new_id() for _ in range(3))
        self.do("SelectionMerge", end, 0)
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
        loop, self.has_loops = _Loop(end, between), True
        self._end("Branch", head)
        self._start(head)
        self.do("LoopMerge", end, between, 0)
        self._end("Branch", body)
        self._start(body)
        self._body.loops.append(loop)
        yield
        self._body.loops.pop()
        self._end("Branch", between)
        self._start(between)
        step()
        self._end("Branch", head)
        self._start(end, loop.is_left)

    def leave_loop(self) -> None:
        loop = self._body.loops[-1]
        loop.is_left = True
        self._end("Branch", loop.end)

    def next_lap(self) -> None:
        self._end("Branch", self._body.loops[-1].step)

    def leave(self) -> None:
        self._end("Return")

    @contextlib.contextmanager
    def function(self, care: Care = Care.GUARDED) -> Iterator[int]:
        """Gives its id. The function that was being written goes on afterwards."""
        module, outer, body = self.module, self._body, _Body(care)
        self._body, result = body, module.new_id()
        yield result
        self.leave()
        self._body, void = outer, module.type("Void")
        module.functions += instruction("Function", void, result, 0, module.type("Function", void))
        module.functions += instruction("Label", module.new_id())
        module.functions += body.variables + body.prologue + body.words + instruction("FunctionEnd")

    def call(self, routine: Routine, arguments: Sequence[Value]) -> list[Value]:
        for place, argument in zip(routine.parameters, arguments, strict=True):
            place.store(argument)
        self.do("FunctionCall", self.module.type("Void"), self.module.new_id(), routine.id)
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
