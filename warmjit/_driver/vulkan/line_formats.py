"""Turns the numbers that a kernel has logged into the text that CUDA's printf gives for them."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from warmjit._program.kernel_manifests import FormatPart


class LineFormat:
    """The format of one call of `print`, made from an item of the manifest's `print_formats`."""

    def __init__(self, parts: Sequence[FormatPart]) -> None:
        fields = [part for part in parts if not isinstance(part, str)]
        self._pattern = "".join(_escaped(part) if isinstance(part, str) else "%s" for part in parts)
        self._specifications = [specification for specification, _ in fields]
        self._numbers = struct.Struct("<" + "".join(letter for _, letter in fields))
        #: The bytes that the line's numbers take in the log.
        self.size = self._numbers.size

    def text(self, log: bytes, offset: int) -> str:
        """Return the line whose numbers start at byte `offset` of the log."""
        numbers = self._numbers.unpack_from(log, offset)
        return self._pattern % tuple(map(_formatted, self._specifications, numbers))


def _escaped(text: str) -> str:
    """Return text as a part of a % pattern. What a C string cannot hold is spelled out."""
    encodable = text.encode(errors="backslashreplace").decode()
    return encodable.replace("\0", "\\x00").replace("%", "%%")


def _formatted(specification: str, number: float) -> str:
    """Return a number as printf shows it, which differs from Python's % in a few cases."""
    if specification == "s":
        return "True" if number else "False"
    if specification.endswith("u"):  # An unsigned number never has a sign.
        return f"%{specification.lstrip('+ ')}" % number
    if math.isfinite(number):
        return f"%{specification}" % number
    # A NaN shows its sign, and neither a NaN nor an infinity is padded with zeros.
    unsigned = specification.lstrip("+ ")
    sign = "-" if math.copysign(1, number) < 0 else specification.removesuffix(unsigned)
    width = int(unsigned[:-1].partition(".")[0] or 0)
    return f"{sign}{abs(number)}".rjust(width)
