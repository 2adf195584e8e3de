"""SPIR-V's binary form: its numbers, and a module's types, constants and global variables."""

from __future__ import annotations

import enum
import struct
from collections.abc import Mapping, Sequence

from warmjit._base.errors import Refusal
from warmjit._program import intrinsic_table
from warmjit._program.types.model import BOOL, FLOAT64, INT64, UINT32, UINT64, Scalar


def _numbered(text: str) -> dict[str, int]:
    return {name: int(number) for name, number in (word.split(":") for word in text.split())}


OPCODES = _numbered(
    """ExtInstImport:11 ExtInst:12 MemoryModel:14 EntryPoint:15 ExecutionMode:16 Capability:17
    TypeVoid:19 TypeBool:20 TypeInt:21 TypeFloat:22 TypeVector:23 TypeArray:28 TypeRuntimeArray:29
    TypeStruct:30 TypePointer:32 TypeFunction:33 ConstantTrue:41 ConstantFalse:42 Constant:43
    ConstantComposite:44 Function:54 FunctionEnd:56 FunctionCall:57 Variable:59 Load:61 Store:62
    AccessChain:65 Decorate:71 MemberDecorate:72 CompositeConstruct:80 CompositeExtract:81
    ConvertFToU:109 ConvertFToS:110 ConvertSToF:111 ConvertUToF:112 UConvert:113 FConvert:115
    Bitcast:124 FNegate:127 IAdd:128
    FAdd:129 ISub:130 FSub:131 IMul:132 FMul:133 UDiv:134 FDiv:136 UMod:137 LogicalEqual:164
    LogicalNotEqual:165 LogicalOr:166 LogicalAnd:167 LogicalNot:168 Select:169 IEqual:170
    UGreaterThan:172 SGreaterThan:173 UGreaterThanEqual:174 SGreaterThanEqual:175 ULessThan:176
    SLessThan:177 ULessThanEqual:178 SLessThanEqual:179 FOrdEqual:180 FOrdLessThan:184
    FOrdGreaterThan:186 FOrdLessThanEqual:188 FOrdGreaterThanEqual:190 ShiftRightLogical:194
    ShiftRightArithmetic:195 ShiftLeftLogical:196 BitwiseOr:197 BitwiseXor:198 BitwiseAnd:199
    Not:200 BitReverse:204 BitCount:205 ControlBarrier:224 MemoryBarrier:225 AtomicLoad:227
    AtomicStore:228 AtomicExchange:229 AtomicCompareExchange:230 AtomicIAdd:234 AtomicISub:235
    AtomicSMin:236 AtomicUMin:237 AtomicSMax:238 AtomicUMax:239 AtomicAnd:240 AtomicOr:241
    AtomicXor:242 LoopMerge:246 SelectionMerge:247 Label:248 Branch:249 BranchConditional:250
    Return:253 Unreachable:255"""
)
#: The functions of GLSL.std.450.
LIBRARY = _numbered(
    """RoundEven:2 Trunc:3 FAbs:4 Floor:8 Ceil:9 Sin:13 Cos:14 Tan:15 Asin:16 Acos:17 Atan:18
    Sinh:19 Cosh:20 Asinh:22 Acosh:23 Atanh:24 Pow:26 Exp:27 Log:28 Exp2:29 Log2:30 Sqrt:31
    InverseSqrt:32 UMin:38 SMin:39 UMax:41 SMax:42 Fma:50 FindILsb:73 FindUMsb:75"""
) | {
    row.vulkan.name: row.vulkan.number
    for row in intrinsic_table.PRIMITIVES.values()
    if isinstance(row.vulkan, intrinsic_table.Glsl)
}
_DECORATIONS = _numbered(
    "Block:2 ArrayStride:6 BuiltIn:11 Coherent:23 Binding:33 DescriptorSet:34 Offset:35"
)
_BUILT_INS = _numbered("NumWorkgroups:24 WorkgroupId:26 LocalInvocationId:27")

INT64_ATOMICS = "shader-int64-atomic-all-ops"
#: The capability behind each of wgpu's features.
_CAPABILITIES = {"shader-f64": 10, "shader-int64": 11, INT64_ATOMICS: 12}
_FEATURES = {FLOAT64: "shader-f64", INT64: "shader-int64", UINT64: "shader-int64"}

_MAGIC, _VERSION = 0x07230203, 0x00010300  # 1.3, which is Vulkan 1.1's.
_SHADER, _LOGICAL, _GLSL450, _COMPUTE, _LOCAL_SIZE = 1, 0, 1, 5, 17
#: SPIR-V allows four times as many ids, but no driver compiles that in useful time.
_MAX_IDS, _MAX_GLOBALS = 2**20, 65535


class Storage(enum.IntEnum):
    INPUT = 1
    UNIFORM = 2
    WORKGROUP = 4
    PRIVATE = 6
    FUNCTION = 7
    BUFFER = 12


def instruction(name: str, *operands: int) -> list[int]:
    return [(len(operands) + 1) << 16 | OPCODES[name], *operands]


def _text(text: str) -> tuple[int, ...]:
    count = len(text) // 4 + 1
    return struct.unpack(f"<{count}I", text.encode().ljust(4 * count, b"\0"))


def too_large(what: str) -> Refusal:
    fix = "use loops in place of repeated code, or split it into several kernels."
    return Refusal(f"it is too large for Vulkan: {what}.", fix)


class Module:
    def __init__(self) -> None:
        self.features: set[str] = set()
        self.functions: list[int] = []
        self._count = self._globals = 0
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._declared: dict[tuple[object, ...], int] = {}
        self._inputs: dict[str, int] = {}
        self.library = self.new_id()

    def new_id(self) -> int:
        self._count += 1
        if self._count > _MAX_IDS:
            raise too_large(f"it has over {_MAX_IDS} instructions")
        return self._count

    def type(self, name: str, *operands: int) -> int:
        key = (name, *operands)
        if key not in self._declared:
            self._declared[key] = self._new_type(name, *operands)
        return self._declared[key]

    def _new_type(self, name: str, *operands: int) -> int:
        result = self.new_id()
        self._declarations += instruction(f"Type{name}", result, *operands)
        return result

    def scalar(self, kind: Scalar) -> int:
        if kind in _FEATURES:
            self.features.add(_FEATURES[kind])
        if kind.integral:
            return self.type("Int", kind.bits, int(kind.kind == "i"))
        return self.type("Bool") if kind is BOOL else self.type("Float", kind.bits)

    def row(self) -> int:
        """The vector of four uint32."""
        return self.type("Vector", self.scalar(UINT32), 4)

    def array(self, item: int, length: int) -> int:
        return self.type("Array", item, self.constant(UINT32, length))

    def constant(self, kind: Scalar, bits: int) -> int:
        key = (kind, bits)
        if key not in self._declared:
            words = [bits >> shift & 0xFFFFFFFF for shift in range(0, kind.bits, 32)]
            name = "Constant"
            if kind is BOOL:
                name, words = f"Constant{bool(bits)}", []
            self._declared[key] = self._declare(name, self.scalar(kind), *words)
        return self._declared[key]

    def table(self, kind: Scalar, items: Sequence[int]) -> int:
        parts = [self.constant(kind, item) for item in items]
        return self._declare("ConstantComposite", self.array(self.scalar(kind), len(items)), *parts)

    def _declare(self, name: str, kind: int, *operands: int) -> int:
        result = self.new_id()
        self._declarations += instruction(name, kind, result, *operands)
        return result

    def variable(self, storage: Storage, kind: int, *initial: int) -> int:
        self._globals += 1
        if self._globals > _MAX_GLOBALS:
            raise too_large(f"its functions pass over {_MAX_GLOBALS} numbers")
        return self._declare("Variable", self.type("Pointer", storage, kind), storage, *initial)

    def binding(self, number: int, item: int, stride: int, length: int | None = None) -> int:
        """A block of one array: a uniform buffer if it has a length, or else a storage buffer."""
        key = ("block", item, length)
        if key not in self._declared:
            sized = [self.constant(UINT32, length)] if length else []
            array = self._new_type("Array" if length else "RuntimeArray", item, *sized)
            block = self._declared[key] = self._new_type("Struct", array)
            self._decorate(array, "ArrayStride", stride)
            self._decorate(block, "Block")
            self._decorations += instruction("MemberDecorate", block, 0, _DECORATIONS["Offset"], 0)
        result = self.variable(Storage.UNIFORM if length else Storage.BUFFER, self._declared[key])
        self._decorate(result, "DescriptorSet", 0)
        self._decorate(result, "Binding", number)
        return result

    def make_coherent(self, binding: int) -> None:
        """Without this, a thread may keep reading its own cache, even after a barrier."""
        self._decorate(binding, "Coherent")

    def built_in(self, name: str) -> int:
        if name not in self._inputs:
            triple = self.type("Vector", self.scalar(UINT32), 3)
            self._inputs[name] = self.variable(Storage.INPUT, triple)
            self._decorate(self._inputs[name], "BuiltIn", _BUILT_INS[name])
        return self._inputs[name]

    def _decorate(self, target: int, name: str, *operands: int) -> None:
        self._decorations += instruction("Decorate", target, _DECORATIONS[name], *operands)

    def assemble(self, entries: Mapping[str, int], block: Sequence[int]) -> bytes:
        words = [_MAGIC, _VERSION, 0, self._count + 1, 0]
        for capability in (_SHADER, *sorted(_CAPABILITIES[name] for name in self.features)):
            words += instruction("Capability", capability)
        words += instruction("ExtInstImport", self.library, *_text("GLSL.std.450"))
        words += instruction("MemoryModel", _LOGICAL, _GLSL450)
        for name, entry in entries.items():
            words += instruction(
                "EntryPoint", _COMPUTE, entry, *_text(name), *self._inputs.values()
            )
        for entry in entries.values():
            words += instruction("ExecutionMode", entry, _LOCAL_SIZE, *block)
        words += self._decorations + self._declarations + self.functions
        return struct.pack(f"<{len(words)}I", *words)
