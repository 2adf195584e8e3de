"""What a code object does and reads, apart from how its source was laid out."""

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

# These vary with line breaks, docstrings and the imports around a function, and change nothing.
_NOISE = frozenset(["NOP", "EXTENDED_ARG", "RESUME", "PRECALL", "PUSH_NULL", "CACHE"])
# Python 3.13 fuses these pairs when both stand on one line.
_FUSED = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
# These keep flags in the low bits of a name's number.
_FLAGGED = {
    "LOAD_GLOBAL": 2,
    "LOAD_SUPER_ATTR": 4,
    "LOAD_ATTR": 1 if sys.version_info < (3, 12) else 2,
}
_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE

Step = tuple[str, Any]
#: A global or closure name, with the attributes that are taken from it at once.
Path = tuple[str, ...]


class Reading(NamedTuple):
    digest: str
    paths: tuple[Path, ...]
    #: Every global and attribute name.
    names: frozenset[str]
    #: Whether pytest has replaced the function's `assert` statements with code of its own.
    rewritten: bool
    has_with: bool


# Code objects compare by contents, and constants in them by type and sign.
@functools.lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    steps, handlers = _normalize(code)
    named = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    header = (code.co_argcount, code.co_posonlyargcount, code.co_varnames[:named])
    # Version 2 is the last that does not depend on which objects are shared or interned.
    data = marshal.dumps((header, code.co_flags & _FLAGS, steps, handlers), 2)
    paths = [path for _, path in _paths(steps, code.co_freevars)]
    names = set(code.co_names)
    has_with = ("WITH_EXCEPT_START", None) in steps
    for inner in nested(code):
        reading = read(inner)
        has_with |= reading.has_with
        own = set(inner.co_freevars) - set(code.co_freevars)
        paths += [path for path in reading.paths if path[0] not in own]
        names |= reading.names
    return Reading(
        sha256(data).hexdigest(),
        tuple(sorted({path for path in paths if not path[0].startswith("@")})),
        frozenset(names),
        "@pytest_ar" in names,
        has_with,
    )


def nested(code: CodeType) -> list[CodeType]:
    return [value for value in code.co_consts if isinstance(value, CodeType)]


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> frozenset[str]:
    """Its names, and the words in its strings: `getattr` or `exec` can make names of those."""
    texts = [argument for name, argument in _normalize(code)[0] if name == "LOAD_CONST"]
    words = re.findall(r"\w+", re.sub(r"\\[nt]", " ", " ".join(texts)))
    return read(code).names.union(words, *map(mentions, nested(code)))


@functools.lru_cache(maxsize=4096)
def around_with(code: CodeType) -> tuple[frozenset[Path], frozenset[Path]]:
    """The paths that are read outside the bodies of `with` statements, and those read inside."""
    steps, handlers = _normalize(code)
    covered: dict[int, list[int]] = {}
    for start, end, target, *_ in handlers:
        if steps[target + 1 : target + 2] == [("WITH_EXCEPT_START", None)]:
            covered.setdefault(target, []).extend((start, end))
    within = {index for ends in covered.values() for index in range(min(ends), max(ends))}
    found: tuple[set[Path], set[Path]] = set(), set()
    for index, path in _paths(steps, code.co_freevars):
        found[index in within].add(path)
    for inner in nested(code):
        step = ("LOAD_CONST", _constant(inner))
        is_inside = all(index in within for index, other in enumerate(steps) if other == step)
        for side, paths in enumerate(around_with(inner)):
            found[side or is_inside].update(paths & set(read(code).paths))
    return frozenset(found[0]), frozenset(found[1])


def lines(code: CodeType) -> list[int]:
    """The lines that hold the function's body. Comments move them, but keep their order."""
    found = {line for _, _, line in code.co_lines() if line is not None}
    return sorted(found.union(*map(lines, nested(code))))


def _normalize(code: CodeType) -> tuple[list[Step], list[tuple[int, ...]]]:
    """The instructions and exception handlers, with jumps counted in steps rather than bytes.

    `dis` could decode them, but would take a quarter of the time of a hit.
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
        name, operand, factor = _decoding(raw[offset])
        number = high | raw[offset + 1]
        high = number << 8 if name == "EXTENDED_ARG" else 0
        if operand == "local":
            steps.append((name, local(number)))
        elif operand == "name":
            steps.append((name, code.co_names[number // factor]))
        elif operand == "constant":
            steps.append((name, _constant(code.co_consts[number])))
        elif operand == "jump":
            jumps.append(len(steps))
            steps.append((name, following + number * factor))
        elif operand == "two locals":
            steps += zip(_FUSED[name], map(local, divmod(number, 16)), strict=True)
        elif name not in _NOISE:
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
def _decoding(opcode: int) -> tuple[str, str | None, int]:
    """An instruction's name, what its number stands for, and the scale of that number."""
    name = dis.opname[opcode]
    if name in _FUSED:
        return name, "two locals", 1
    if opcode in dis.hasjrel:
        return name, "jump", -2 if "BACKWARD" in name else 2
    if opcode in dis.hasconst:
        return name, "constant", 1
    if opcode in dis.hasname:
        return "LOAD_ATTR" if name == "LOAD_METHOD" else name, "name", _FLAGGED.get(name, 1)
    if opcode in dis.haslocal or opcode in dis.hasfree:
        return name, "local", 1
    return (
        name,
        "number" if opcode in getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256)) else None,
        1,
    )


def _constant(value: object) -> str:
    if isinstance(value, CodeType):
        return f"code {read(value).digest}"
    if isinstance(value, tuple):
        return f"({','.join(map(_constant, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_constant, value)))}}}"
    if isinstance(value, (float, complex)):
        return type(value).__name__ + struct.pack("<dd", value.real, value.imag).hex()
    return hex(value) if type(value) is int else ascii(value)


def _paths(steps: list[Step], closure: tuple[str, ...]) -> Iterator[tuple[int, Path]]:
    # In `(a if c else b).x` a jump lands on the attribute, which then belongs to neither name.
    landings = {argument[0] for _, argument in steps if type(argument) is list}
    for index, (name, argument) in enumerate(steps):
        if name == "LOAD_GLOBAL" or (name == "LOAD_DEREF" and argument in closure):
            end = index + 1
            while steps[end][0] == "LOAD_ATTR" and end not in landings:
                end += 1
            yield index, tuple(step[1] for step in steps[index:end])
