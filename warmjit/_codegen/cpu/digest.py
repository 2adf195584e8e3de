"""A digest of LLVM IR that two compiles of the same program agree on.

numba numbers its symbols by a counter, and the order of its blocks follows hash seeds. So names
are dropped, each operand is known by the instruction that gives it, and order counts for nothing.
"""

from __future__ import annotations

import re

import xxhash

_LOCAL = re.compile(r'%(?:"[^"]*"|[-\w.$]+)')
# Symbols that numba makes up, attribute groups and metadata; but not calls such as @llvm.sqrt.
_ARBITRARY = re.compile(r'@(?:"[^"]*"|(?:\w*_Z|\.|cfunc|numba\.|__g?ufunc|\d)[-\w.$]*)|[#!]\d+')
_DEFINITION = re.compile(rf"\s+({_LOCAL.pattern}) = (.*)")
# These hold paths, addresses or hashes of them.
_LOCAL_DATA = re.compile(r'@"?(\.const\.pickle|numba\.dynamic|\.const\.missing|\.const\.Error)')


def of(text: str) -> str:
    lines: list[str] = []
    body: list[str] = []
    for line in text.splitlines():
        if line.startswith("define "):
            body = [line]
        elif line == "}":
            lines += _function(body[0], body[1:])
        elif line.startswith("  ") and not line.startswith("    #dbg"):
            body.append(line)
        elif line.startswith("@") and not _LOCAL_DATA.match(line) and "_Z" not in line:
            lines.append(_ARBITRARY.sub("", line))
    return xxhash.xxh3_128_hexdigest("\n".join(sorted(set(lines))).encode())


def _function(header: str, body: list[str]) -> list[str]:
    origins = {name: str(index) for index, name in enumerate(_LOCAL.findall(header))}
    steps = []
    for line in body:
        line = _ARBITRARY.sub("", line)
        if match := _DEFINITION.match(line):
            line = match[2]
            if line.startswith("phi "):  # Its inputs come in any order.
                line = " ".join(sorted(re.split(r"[\s,]+", _LOCAL.sub("", line))))
            origins[match[1]] = _LOCAL.sub("", line)
        steps.append(line)
    return [_LOCAL.sub(lambda name: f"({origins.get(name[0], '')})", step) for step in steps]
