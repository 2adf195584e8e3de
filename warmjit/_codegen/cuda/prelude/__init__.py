"""The C++ that emitted code relies on. A kernel gets only the parts that it names.

Each module has a table from a C name to its definition. The comments inside those definitions are
part of the generated code.
"""

from __future__ import annotations

import functools
import re

from warmjit._codegen.cuda.prelude import (
    cache_hints,
    complexes,
    halves,
    indirect,
    numbers,
    older_gpus,
    threads,
)

# Each part comes after those that it uses. Unlike the emitter's names, none ends in an underscore.
_PARTS = {**numbers.PARTS, **halves.PARTS, **complexes.PARTS, **threads.PARTS, **indirect.PARTS}
_PARTS |= cache_hints.PARTS
_WORD = re.compile(r"\w+")


def prelude_for(code: str, capability: int) -> str:
    """Return the definitions that `code` names, and those that they name in turn."""
    needed = set(_WORD.findall(code))
    table, parts = dict(_PARTS), []
    for first, stand_ins in older_gpus.PARTS_BEFORE.items():
        if capability < first:
            table |= stand_ins
    for name, text in reversed(table.items()):
        if name in needed:
            parts.append(text)
            needed |= _words(text)
    return "\n\n".join(["#define INLINE __device__ __forceinline__", *reversed(parts)])


@functools.cache
def _words(text: str) -> set[str]:
    return set(_WORD.findall(text))
