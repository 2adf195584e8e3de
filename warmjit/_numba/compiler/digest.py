"""A digest of LLVM IR that two compiles of the same program agree on.

numba numbers its symbols by a counter, and the order of its blocks follows hash seeds. So names
are dropped, each operand is known by all that it is computed from, and order counts for nothing.
"""

from __future__ import annotations

import re

import xxhash

_LOCAL = re.compile(r'%(?:"[^"]*"|[-\w.$]+)')
# Symbols that numba makes up, attribute groups and metadata; but not calls such as @llvm.sqrt.
_ARBITRARY = re.compile(r'@(?:"[^"]*"|(?:\w*_Z|\.|cfunc|numba\.|__g?ufunc|\d)[-\w.$]*)|[#!]\d+')
# The optimizer finds more or fewer of these hints, by the order of its work.
_HINTS = re.compile(r",? (?:align \d+|nuw|nsw|nusw|inbounds|nonnull)\b")
# A function that was linked from a record may already have constants for its wrapper.
_CONSTANT_INDEX = re.compile(r"(@PyList_GetItem\(.*, i64) \d+")
_DEFINITION = re.compile(rf"\s+({_LOCAL.pattern}) = (.*)")
# These variables hold paths, addresses or hashes of them.
_LOCAL_DATA = re.compile(r'@"?(\.const\.pickle|numba\.dynamic|\.const\.missing|\.const\.Error)')


def of(text: str, exceptions: list[str]) -> str:
    """Return the digest of a module's IR and of the descriptions of the exceptions it raises."""
    lines = list(exceptions)
    body: list[str] = []
    for line in _CONSTANT_INDEX.sub(r"\1", text).splitlines():
        if line.startswith("define "):
            body = [line]
        elif line == "}":
            lines += _function(body[0], body[1:])
        elif line.startswith("  ") and not line.startswith("    #dbg"):
            # A pickle's size follows the paths in it.
            body.append(re.sub(r" \d+", "", line) if ".const.pickle" in line else line)
        elif line.startswith("@") and not _LOCAL_DATA.match(line) and "_Z" not in line:
            lines.append(_ARBITRARY.sub("", re.sub(r"\[\d+ x i8\]|( at 0x|#)\w{6,}", "", line)))
    return xxhash.xxh3_128_hexdigest("\n".join(sorted(set(lines))).encode())


def _function(header: str, body: list[str]) -> list[str]:
    """Return a function's instructions, with each operand replaced by a hash of its origin."""
    known = {name: str(index) for index, name in enumerate(_LOCAL.findall(header))}
    definitions, effects = {}, []
    for line in (_HINTS.sub("", _ARBITRARY.sub("", line)) for line in body):
        if match := _DEFINITION.match(line):
            definitions[match[1]] = match[2]
        else:
            effects.append(line)

    def origin(match: re.Match[str]) -> str:
        name = match[0]
        if name not in known:
            step = definitions.get(name, "")
            known[name] = _unordered(_LOCAL.sub("", step))
            if not step.startswith("phi "):  # Only a phi can close a cycle.
                known[name] = xxhash.xxh3_64_hexdigest(_LOCAL.sub(origin, step).encode())
        return known[name]

    steps = [*definitions.values(), *effects]
    expanded = [_LOCAL.sub(origin, step) for step in steps]
    return [_unordered(step) if step.startswith("phi ") else step for step in expanded]


def _unordered(phi: str) -> str:
    """Sort the words of a phi instruction, whose inputs come in any order."""
    return " ".join(sorted(re.split(r"[\s,]+", phi)))
