"""Reads the resources that a compiled kernel uses from its PTX and the assembler's log."""

from __future__ import annotations

import re

# Every load and store but those of parameters, constants and the stack, with its number of items.
_ACCESS = re.compile(rb"\t(ld|st)(?!\S*\.(?:param|local|const))(?:\S*\.v(\d))?\.")


def report(ptx: bytes, log: str) -> dict[str, int]:
    """Return the counts of accesses, registers and local memory for an entry's report.

    `loads_before` counts the items that are loaded, and `loads_after` the instructions once NVRTC
    has merged them. The same goes for stores.
    """

    def total(label: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {label}", log)))

    counts: dict[str, int] = {}
    accesses = _ACCESS.findall(ptx)
    for word, name in ((b"ld", "loads"), (b"st", "stores")):
        widths = [int(width or 1) for kind, width in accesses if kind == word]
        counts |= {f"{name}_before": sum(widths), f"{name}_after": len(widths)}
    return {
        **counts,
        "packed": sum(bool(width) for _, width in accesses),
        "registers": total("registers"),
        "spill_bytes": total("bytes spill stores"),
        "local_bytes": total("bytes stack frame"),
    }
