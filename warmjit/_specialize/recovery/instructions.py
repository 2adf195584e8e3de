"""Translates the instructions of each version of Python into one set of steps.

Most steps keep the name of a Python instruction. The `NULL` that Python pushes beside a callable is
left out, and so is the difference between methods and attributes, which depends on imports.
"""

from __future__ import annotations

import dis
import inspect
import sys
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from warmjit._base.errors import Refusal

FIX = "define it in a file, and import it again after editing."
#: The bits in the operand of `MAKE_FUNCTION`, in the order in which their values are pushed.
DEFAULTS, KEYWORD_DEFAULTS, ANNOTATIONS, _CLOSURE, _LAZY_ANNOTATIONS = 1, 2, 4, 8, 16

_IGNORED = frozenset(
    """NOP NOT_TAKEN EXTENDED_ARG RESUME PRECALL PUSH_NULL MAKE_CELL COPY_FREE_VARS KW_NAMES END_FOR
    POP_ITER SET_FUNCTION_ATTRIBUTE""".split()
)
#: How many values each step pops and pushes, for the steps at which that is fixed.
_EFFECTS = {
    name: effect
    for effect, names in {
        (0, 0): "JUMP DELETE COPY SWAP SPIN",
        (0, 1): "CONST LOAD ASSERTION_ERROR FOR_ITER",
        (1, 0): "POP_TOP STORE DELETE_ATTR BRANCH GET_ITER RETURN_VALUE",
        (1, 1): """LOAD_ATTR UNARY_NOT UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT LIST_TO_TUPLE
            CONVERT_VALUE FORMAT_SIMPLE""",
        (2, 0): "STORE_ATTR DELETE_SUBSCR",
        (2, 1): """BINARY_OP BINARY_SUBSCR COMPARE FORMAT_WITH_SPEC LIST_APPEND LIST_EXTEND SET_ADD
            SET_UPDATE DICT_MERGE DICT_UPDATE""",
        (3, 0): "STORE_SUBSCR",
        (3, 1): "MAP_ADD",
    }.items()
    for name in names.split()
}
_COUNTED = ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_STRING", "BUILD_SLICE")
_INTRINSICS = {
    "INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE",
    "INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE",
}
#: The constructs that are not recovered, by the start of the name of an instruction of theirs.
_CONSTRUCTS = {
    ("BEFORE_WITH", "LOAD_SPECIAL"): "a `with` statement",
    ("LOAD_FAST_AND_CLEAR",): "a comprehension",
    ("MATCH_", "GET_LEN"): "a `match` statement",
    ("LOAD_BUILD_CLASS",): "a class",
    ("IMPORT_",): "an import",
    ("LOAD_SUPER_ATTR",): "`super()`",
    ("BUILD_TEMPLATE", "BUILD_INTERPOLATION"): "a template string",
}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Position(NamedTuple):
    """A span of the source. Both columns are 0 if the code has none."""

    lineno: int
    end_lineno: int
    col_offset: int
    end_col_offset: int


class Variable(NamedTuple):
    """The operand of `LOAD`, `STORE` and `DELETE`. The scope is "local", "free" or "global"."""

    name: str
    scope: str


@dataclass(eq=False)
class Step:
    """One operation on the stack, and a node of the control-flow graph."""

    op: str
    arg: Any
    position: Position
    pops: int = 0
    pushes: int = 0
    #: The place of the step in the code. Only the edges that close loops lead to a lower index.
    index: int = 0
    #: How many values are on the stack before the step, without the iterators of loops.
    depth: int = -1
    #: The steps that can follow. For `BRANCH` they are those for true and for false, and for
    #: `FOR_ITER` the body and the exit.
    successors: list[Step] = field(default_factory=list, repr=False)


def refusal(construct: str, line: int) -> Refusal:
    """Return the error for a construct that is not recovered."""
    return Refusal(f"{construct} on line {line} cannot be recovered from bytecode.", FIX)


def decode(code: CodeType) -> list[Step]:
    """Return the steps of some code, in order and not yet linked.

    The operand of `JUMP` and `FOR_ITER` is the index of the target. That of `BRANCH` is the index
    and the truth value on which it jumps.
    """
    instructions = list(dis.get_instructions(code))
    _refuse_constructs(code, instructions)
    decoder = _Decoder(code)
    index_at = {}
    for number, instruction in enumerate(instructions):
        index_at[instruction.offset] = len(decoder.steps)
        decoder.position = _position(instruction, decoder.position)
        if instruction.opname not in _IGNORED:
            decoder.translate(instructions, number)
    for step in decoder.steps:
        if step.op in ("JUMP", "FOR_ITER"):
            step.arg = index_at[step.arg]
        elif step.op == "BRANCH":
            step.arg = index_at[step.arg[0]], step.arg[1]
    return decoder.steps


def _position(instruction: dis.Instruction, previous: Position) -> Position:
    line, end_line, column, end_column = instruction.positions or (None,) * 4
    if line is None:
        return previous
    return Position(line, end_line or line, column or 0, end_column or column or 0)


def _refuse_constructs(code: CodeType, instructions: list[dis.Instruction]) -> None:
    start = Position(code.co_firstlineno, code.co_firstlineno, 0, 0)
    if code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>"):
        raise refusal("a comprehension", start.lineno)
    if code.co_flags & _SUSPENDS:
        raise refusal("a generator or coroutine", start.lineno)
    for instruction in instructions:
        for prefixes, construct in _CONSTRUCTS.items():
            if instruction.opname.startswith(prefixes):
                raise refusal(construct, _position(instruction, start).lineno)
        if isinstance(inner := instruction.argval, CodeType) and inner.co_name == "<genexpr>":
            raise refusal("a generator expression", inner.co_firstlineno)
    if code.co_exceptiontable:
        first = dis.Bytecode(code).exception_entries[0].start  # type: ignore[attr-defined]
        guarded = next(each for each in instructions if each.offset >= first)
        raise refusal("a `try` statement", _position(guarded, start).lineno)


def _pushes_null(instruction: dis.Instruction) -> bool:
    if instruction.opname == "LOAD_GLOBAL":
        return bool((instruction.arg or 0) & 1)
    return instruction.opname == "PUSH_NULL"


class _Decoder:
    """Collects the steps of one code object."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.steps: list[Step] = []
        self.position = Position(code.co_firstlineno, code.co_firstlineno, 0, 0)

    def translate(self, instructions: list[dis.Instruction], number: int) -> None:
        """Add the steps for the instruction with this number."""
        this = instructions[number]
        name, count = this.opname, this.arg or 0
        if this.opcode in (*dis.haslocal, *dis.hasfree) or name.endswith("_GLOBAL"):
            self._variables(this)
        elif this.opcode in dis.hasjrel:
            self._jump(name, this.argval)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"):
            self._add("CONST", this.argval)
            if name == "RETURN_CONST":
                self._add("RETURN_VALUE")
        elif name in ("LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT"):
            self._add(*(("CONST", this.argval) if count else ("ASSERTION_ERROR",)))
        elif name in ("COMPARE_OP", "IS_OP", "CONTAINS_OP", "TO_BOOL"):
            self._comparison(this, instructions[number + 1 : number + 4])
        elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            self._call(this, instructions[max(number - 4, 0) : number])
        elif name == "MAKE_FUNCTION":
            self._function(count, instructions[number + 1 : number + 6])
        else:
            self._operation(this)

    def _add(self, op: str, arg: Any = None, effect: tuple[int, int] | None = None) -> None:
        pops, pushes = effect or _EFFECTS[op]
        self.steps.append(Step(op, arg, self.position, pops, pushes, len(self.steps)))

    def _variables(self, this: dis.Instruction) -> None:
        """Add a step for each variable. From 3.13 on, one instruction can have two."""
        actions = [word for word in this.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
        names = this.argval if isinstance(this.argval, tuple) else (this.argval,)
        for action, name in zip(actions, names, strict=True):
            scope = "free" if name in self.code.co_freevars else "local"
            self._add(action, Variable(name, "global" if "GLOBAL" in this.opname else scope))

    def _jump(self, name: str, target: int) -> None:
        if name.endswith("NONE"):
            self._add("CONST", None)
            self._add("COMPARE", "is")
            self._add("BRANCH", (target, "NOT_NONE" not in name))
        elif name.endswith("OR_POP"):
            self._add("COPY", 1, (0, 1))
            self._add("BRANCH", (target, "TRUE" in name))
            self._add("POP_TOP")
        elif "_IF_" in name:
            self._add("BRANCH", (target, "TRUE" in name))
        else:
            self._add("FOR_ITER" if name == "FOR_ITER" else "JUMP", target)

    def _comparison(self, this: dis.Instruction, following: list[dis.Instruction]) -> None:
        if this.opname == "COMPARE_OP":
            self._add("COMPARE", this.argval)
        elif this.opname != "TO_BOOL":
            forms = ("is", "is not") if this.opname == "IS_OP" else ("in", "not in")
            self._add("COMPARE", forms[this.argval])
        user = next(each.opname for each in following if each.opname != "EXTENDED_ARG")
        converts = this.opname == "TO_BOOL" or this.argrepr.startswith("bool(")
        if converts and not user.startswith(("POP_JUMP", "UNARY_NOT")):
            self._add("UNARY_NOT")
            self._add("UNARY_NOT")

    def _call(self, this: dis.Instruction, before: list[dis.Instruction]) -> None:
        """Add `CALL`, whose operand names the keywords, or `CALL_FUNCTION_EX`."""
        count = this.arg or 0
        previous = [each for each in before if each.opname not in ("PRECALL", "EXTENDED_ARG")][-1]
        if this.opname == "CALL_FUNCTION_EX":
            has_keywords = not _pushes_null(previous) if sys.version_info >= (3, 14) else count
            self._add(this.opname, None, (3 if has_keywords else 2, 1))
            return
        keywords = ()
        if this.opname == "CALL_KW":
            keywords = self.steps.pop().arg
        elif previous.opname == "KW_NAMES":
            keywords = self.code.co_consts[previous.arg or 0]
        self._add("CALL", keywords, (count + 1, 1))

    def _function(self, flags: int, following: list[dis.Instruction]) -> None:
        """Add `MAKE_FUNCTION`, whose operand is the code and the flags.

        The cells of the closure are left out, since the names in the code decide them. So is the
        function that computes annotations on demand from 3.14 on.
        """
        for each in following:
            if each.opname != "SET_FUNCTION_ATTRIBUTE":
                break
            flags |= each.arg or 0
        code = self.steps.pop().arg
        if flags & _CLOSURE:
            del self.steps[-len(code.co_freevars) - 1 :]
        if code.co_name != "__annotate__":
            flags &= ~(_CLOSURE | _LAZY_ANNOTATIONS)
            self._add("MAKE_FUNCTION", (code, flags), (flags.bit_count(), 1))

    def _operation(self, this: dis.Instruction) -> None:
        name, count = this.opname.replace("LOAD_METHOD", "LOAD_ATTR"), this.arg or 0
        if name == "CALL_INTRINSIC_1":
            name = _INTRINSICS.get(this.argrepr, this.argrepr)
        if name == "BINARY_OP":
            self._add(*(("BINARY_SUBSCR",) if this.argrepr == "[]" else (name, this.argrepr)))
        elif name in ("BINARY_SLICE", "STORE_SLICE"):
            self._add("BUILD_SLICE", None, (2, 1))
            self._add(name.replace("SLICE", "SUBSCR"))
        elif name in _COUNTED:
            self._add(name, None, (count, 1))
        elif name in ("BUILD_MAP", "BUILD_CONST_KEY_MAP"):
            self._add(name, None, (2 * count if name == "BUILD_MAP" else count + 1, 1))
        elif name == "UNPACK_SEQUENCE":
            self._add("UNPACK", None, (1, count))
        elif name == "UNPACK_EX":
            self._add("UNPACK", count % 256, (1, count % 256 + 1 + count // 256))
        elif name == "RAISE_VARARGS":
            self._add(name, None, (count, 0))
        elif name in ("COPY", "SWAP"):
            self._add(name, count, (0, int(name == "COPY")))
        elif name in ("FORMAT_VALUE", "CONVERT_VALUE"):
            conversion = (-1, *b"sra")[count & 3]
            if name == "FORMAT_VALUE":
                self._add("FORMAT_WITH_SPEC" if count & 4 else "FORMAT_SIMPLE", conversion)
            else:
                self._add(name, conversion)
        elif name in _EFFECTS:
            self._add(name, this.argval if this.opcode in dis.hasname else None)
        else:
            raise refusal(f"the instruction {name}", self.position.lineno)
