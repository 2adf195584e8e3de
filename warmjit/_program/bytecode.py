"""Finds what a code object does and which names it reads, however its source was laid out.

This module decodes instructions itself, because `dis` would take a quarter of the time of a hit.
tests/program/test_bytecode.py compares the two decoders, and must pass on every supported Python.
"""

import dis
import functools
import inspect
import marshal
import re
import struct
import sys
from collections.abc import Iterator
from hashlib import sha256
from types import CodeType
from typing import Any, NamedTuple

# Instructions that vary with line breaks, docstrings and the imports around a function, and that
# do not change what the function does.
_IGNORED = frozenset("NOP NOT_TAKEN EXTENDED_ARG RESUME PRECALL PUSH_NULL CACHE".split())
# Instructions that do the same as another. Which of the two Python picks depends on such things as
# line breaks, and on whether a name was imported.
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_BORROW": "LOAD_FAST"}
# From 3.13 on, Python fuses these pairs when both stand on one line.
_FUSED = {
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
# These instructions keep flags in their operand's low bits. Dividing gives the index of the name.
_NAME_SCALES = {
    "LOAD_GLOBAL": 2,
    "LOAD_SUPER_ATTR": 4,
    "LOAD_ATTR": 1 if sys.version_info < (3, 12) else 2,
    "IMPORT_NAME": 1 if sys.version_info < (3, 15) else 4,
}
_ON_VARIABLES = frozenset(dis.opname[opcode] for opcode in (*dis.haslocal, *dis.hasfree))
_ON_CONSTANTS = frozenset(dis.opname[opcode] for opcode in dis.hasconst)
_CODE_FLAGS = (
    inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
)

#: An instruction's name and its operand. A jump's operand is a list of the index of its target.
Step = tuple[str, Any]
#: A global or closure name, with the attributes that are taken from it at once.
Path = tuple[str, ...]


class CodeSummary(NamedTuple):
    """What a key needs to know about a code object, and about those that are nested in it."""

    #: A hash of the parameters and instructions, without line numbers or file names. It has numbers
    #: in place of the names of variables.
    structure: str
    #: The names that those numbers stand for, followed by the variables of the nested code.
    variables: tuple[str, ...]
    #: The constants that hold strings, in one text, with each string as `ascii` writes it.
    constants: str
    #: The global and closure names that it reads, sorted.
    paths: tuple[Path, ...]
    #: Every global and attribute name.
    names: frozenset[str]
    #: Whether pytest has replaced the function's `assert` statements with code of its own.
    rewritten: bool
    #: Whether it has a `with` statement, which may enter numba's object mode.
    has_with: bool

    @property
    def digest(self) -> str:
        """A hash of the structure and of the names of the variables."""
        return sha256(f"{self.structure}{self.variables!a}".encode()).hexdigest()


# Code objects compare by contents, and constants in them by type and sign.
@functools.lru_cache(maxsize=4096)
def read(code: CodeType) -> CodeSummary:
    """Return the summary of a code object."""
    steps, handlers = _decode(code)
    inner_codes = nested(code)
    structure, variables = _structure(code, steps, handlers, inner_codes)
    constants = [text for name, text in steps if name in _ON_CONSTANTS and "'" in text]
    paths = [path for _, path in _paths(steps, code.co_freevars)]
    names = set(code.co_names)
    has_with = ("WITH_EXCEPT_START", None) in steps
    for inner in inner_codes:
        summary = read(inner)
        variables += summary.variables
        constants.append(summary.constants)
        has_with |= summary.has_with
        own = set(inner.co_freevars) - set(code.co_freevars)
        paths += [path for path in summary.paths if path[0] not in own]
        names |= summary.names
    return CodeSummary(
        structure,
        variables,
        "".join(constants),
        tuple(sorted({path for path in paths if not path[0].startswith("@")})),
        frozenset(names),
        "@pytest_ar" in names,
        has_with,
    )


def _structure(
    code: CodeType, steps: list[Step], handlers: list[tuple[int, ...]], inner_codes: list[CodeType]
) -> tuple[str, tuple[str, ...]]:
    """Return a hash of the code with numbers for its variables, and the name behind each number."""
    # Callers fill the parameters and the closure by position, so those are numbered first.
    numbers = {name: at for at, name in enumerate((*parameters(code), *code.co_freevars))}
    header = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, len(numbers))
    numbered: list[Step] = [
        (step[0], numbers.setdefault(step[1], len(numbers))) if step[0] in _ON_VARIABLES else step
        for step in steps
    ]
    if inner_codes:
        unnamed = {describe_constant(each): f"code {read(each).structure}" for each in inner_codes}
        numbered = [(n, unnamed.get(a, a) if n in _ON_CONSTANTS else a) for n, a in numbered]
    # Version 2 is the last that does not depend on which objects are shared or interned.
    data = marshal.dumps((header, code.co_flags & _CODE_FLAGS, numbered, handlers), 2)
    return sha256(data).hexdigest(), tuple(numbers)


def parameters(code: CodeType) -> tuple[str, ...]:
    """Return the names of the positional parameters, the keyword-only ones, and then `*args`."""
    count = code.co_argcount + code.co_kwonlyargcount
    return code.co_varnames[: count + 1 if code.co_flags & inspect.CO_VARARGS else count]


def nested(code: CodeType) -> list[CodeType]:
    """Return the code of the functions, classes and comprehensions directly inside this code."""
    return [value for value in code.co_consts if isinstance(value, CodeType)]


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> frozenset[str]:
    """Return the code's names, and the words in its strings, which `getattr` can turn to names."""
    texts = [argument for name, argument in _decode(code)[0] if name == "LOAD_CONST"]
    words = re.findall(r"\w+", re.sub(r"\\[nt]", " ", " ".join(texts)))
    return read(code).names.union(words, *map(mentions, nested(code)))


@functools.lru_cache(maxsize=4096)
def around_with(code: CodeType) -> tuple[frozenset[Path], frozenset[Path]]:
    """Return the paths read outside the bodies of `with` statements, and those read inside."""
    steps, handlers = _decode(code)
    covered: dict[int, list[int]] = {}
    for start, end, target, *_ in handlers:
        if steps[target + 1 : target + 2] == [("WITH_EXCEPT_START", None)]:
            covered.setdefault(target, []).extend((start, end))
    within = {index for ends in covered.values() for index in range(min(ends), max(ends))}
    outside: set[Path] = set()
    inside: set[Path] = set()
    for index, path in _paths(steps, code.co_freevars):
        (inside if index in within else outside).add(path)
    for inner in nested(code):
        step = ("LOAD_CONST", describe_constant(inner))
        is_inside = all(index in within for index, other in enumerate(steps) if other == step)
        inner_outside, inner_inside = around_with(inner)
        (inside if is_inside else outside).update(inner_outside.intersection(read(code).paths))
        inside.update(inner_inside.intersection(read(code).paths))
    return frozenset(outside), frozenset(inside)


def lines(code: CodeType) -> list[int]:
    """Return the numbers of the lines that hold code. Comments move those, but keep their order."""
    found = {line for _, _, line in code.co_lines() if line is not None}
    return sorted(found.union(*map(lines, nested(code))))


def _decode(code: CodeType) -> tuple[list[Step], list[tuple[int, ...]]]:
    """Return the instructions and exception handlers, with positions in steps rather than bytes.

    A handler is its start, end, target, stack depth, and whether it pushes the last instruction.
    """
    raw = code.co_code
    local: Any = code._varname_from_oparg  # type: ignore[attr-defined]
    # Each instruction is followed by zeros, as many as its inline cache takes.
    offsets = [offset for offset in range(0, len(raw), 2) if raw[offset]]
    steps: list[Step] = []
    jumps: list[int] = []
    step_at: dict[int, int] = {}
    high = 0
    for offset, following in zip(offsets, [*offsets[1:], len(raw)], strict=True):
        step_at[offset] = len(steps)
        name, operand, factor = _format_of(raw[offset])
        number = high | raw[offset + 1]
        high = number << 8 if name == "EXTENDED_ARG" else 0
        if operand == "local":
            steps.append((name, local(number)))
        elif operand == "name":
            steps.append((name, code.co_names[number // factor]))
        elif operand == "constant":
            steps.append((name, describe_constant(code.co_consts[number])))
        elif operand == "jump":
            jumps.append(len(steps))
            steps.append((name, following + number * factor))
        elif operand == "two locals":
            steps += zip(_FUSED[name], map(local, divmod(number, 16)), strict=True)
        elif name not in _IGNORED:
            steps.append((name, number if operand else None))
    for index in jumps:
        steps[index] = steps[index][0], [step_at[steps[index][1]]]
    entries = dis.Bytecode(code).exception_entries if code.co_exceptiontable else ()  # type: ignore[attr-defined]
    handlers: list[tuple[int, ...]] = [
        (step_at[h.start], step_at.get(h.end, len(steps)), step_at[h.target], h.depth, h.lasti)
        for h in entries
    ]
    return steps, handlers


@functools.cache
def _format_of(opcode: int) -> tuple[str, str | None, int]:
    """Return an instruction's name, what its operand stands for, and the operand's scale."""
    name = dis.opname[opcode]
    if name in _FUSED:
        return name, "two locals", 1
    if opcode in dis.hasjrel:
        return name, "jump", -2 if "BACKWARD" in name or name == "END_ASYNC_FOR" else 2
    if opcode in dis.hasconst:
        return name, "constant", 1
    if opcode in dis.hasname:
        return _SYNONYMS.get(name, name), "name", _NAME_SCALES.get(name, 1)
    if opcode in dis.haslocal or opcode in dis.hasfree:
        return _SYNONYMS.get(name, name), "local", 1
    has_operand = opcode in getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256))
    return name, "number" if has_operand else None, 1


def describe_constant(value: object) -> str:
    """Return a text that differs for any two constants, and is the same in every process."""
    if isinstance(value, CodeType):
        return f"code {read(value).digest}"
    if isinstance(value, tuple):
        return f"({','.join(map(describe_constant, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(describe_constant, value)))}}}"
    if isinstance(value, slice):
        return "slice" + describe_constant((value.start, value.stop, value.step))
    if isinstance(value, (float, complex)):
        return type(value).__name__ + struct.pack("<dd", value.real, value.imag).hex()
    return hex(value) if type(value) is int else ascii(value)


def _paths(steps: list[Step], closure: tuple[str, ...]) -> Iterator[tuple[int, Path]]:
    """Yield each path that the steps read, with the index of its first step."""
    # In `(a if c else b).x` a jump lands on the attribute, which then belongs to neither name.
    landings = {argument[0] for _, argument in steps if type(argument) is list}
    for index, (name, argument) in enumerate(steps):
        if name == "LOAD_GLOBAL" or (name == "LOAD_DEREF" and argument in closure):
            end = index + 1
            while steps[end][0] == "LOAD_ATTR" and end not in landings:
                end += 1
            yield index, tuple(step[1] for step in steps[index:end])
