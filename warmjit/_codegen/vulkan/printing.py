"""Emits `print` as the appending of a line's numbers to the print log. The host makes the text.

`PrintLogLayout` describes the log.
"""

from __future__ import annotations

import struct
from collections.abc import Callable

from warmjit._codegen.vulkan import integers, numbers
from warmjit._codegen.vulkan.builder import HEADER_BYTES, SpirvBuilder
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.regions import Region
from warmjit._codegen.vulkan.spirv import Storage
from warmjit._codegen.vulkan.values import Value
from warmjit._infer import ir
from warmjit._program.kernel_manifests import PrintLogLayout
from warmjit._program.types.model import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    Scalar,
)

#: The format for the `struct` module of each type that a number can have in the log.
_LETTERS = {INT32: "i", UINT32: "I", INT64: "q", UINT64: "Q", FLOAT32: "f", FLOAT64: "d"}

#: A line's text, with a printf specification and a `struct` format in the place of each number.
LineFormat = tuple[str | tuple[str, str], ...]
Evaluate = Callable[[ir.Expr], Value]


class Printer:
    """Emits the calls of `print` in one module, and collects their formats."""

    def __init__(self, builder: SpirvBuilder, binding: int, offset: int) -> None:
        """`offset` is the place, among the parameters, of the number of the first format."""
        module = builder.module
        variable = module.binding(binding, module.scalar(UINT32), UINT32.size)
        self.binding = binding
        #: The formats of the lines that the code can print, each with its place in that order.
        self.formats: dict[LineFormat, int] = {}
        self._builder = builder
        self._log = Region(builder, Storage.BUFFER, variable, UINT32)
        self._first_format_word = (HEADER_BYTES + offset) // UINT32.size

    def emit(self, node: ir.Effect, evaluate: Evaluate) -> None:
        """Emit a "print" effect. `evaluate` emits the code for an expression."""
        assert isinstance(node.detail, ir.PrintFormat)
        builder, operands = self._builder, iter(node.operands)
        parts: list[str | tuple[str, str]] = []
        words: list[Value] = []
        for part in node.detail.parts:
            if isinstance(part, ir.FormatField):
                letter, more = self._encode(_unwidened(next(operands)), evaluate)
                parts.append((part.specification, letter))
                words += more
            elif part:
                parts.append(part)
        assert len(words) < PrintLogLayout.MAX_LINE_WORDS
        place = self.formats.setdefault(tuple(parts), len(self.formats))
        number = builder.uniform(self._first_format_word) + place
        builder.outlined(("print", len(words)), self._append, number, *words)

    def _encode(self, number: ir.Expr, evaluate: Evaluate) -> tuple[str, list[Value]]:
        """Return the `struct` format that a number has in the log, and its words."""
        kind = number.type
        assert isinstance(kind, Scalar)
        if isinstance(number, ir.Const) and kind.bits == 64:
            # The bits of a constant need no 64-bit support from the device.
            halves = struct.unpack("<2I", struct.pack(f"<{_LETTERS[kind]}", number.value))
            return _LETTERS[kind], [self._builder.constant(UINT32, half) for half in halves]
        value = evaluate(number)
        if kind is BOOL or kind.half:
            value = numbers.convert(FLOAT32 if kind.half else UINT32, kind, value)
        return _LETTERS[value.type], integers.halves(value)

    def _append(self, *words: Value) -> Parts:
        """Reserve room in the log and write a line there, or count the line as dropped."""
        builder, log, one = self._builder, self._log, self._builder.constant(UINT32, 1)
        used, start = log.place(one.like(PrintLogLayout.USED)), builder.variable(UINT32)
        # A full log is left alone. Otherwise its count could wrap, and lines be overwritten.
        start.store(log.atomic("AtomicLoad", used))
        with builder.when(start.load() < PrintLogLayout.CAPACITY):
            start.store(log.atomic("AtomicIAdd", used, one.like(len(words))))
        first = start.load()
        for has_room in builder.branches(first < PrintLogLayout.CAPACITY):
            if has_room:
                for index, word in enumerate(words, PrintLogLayout.LINES):
                    log.place(first + index).store(word)
            else:
                low, high = (log.place(one.like(PrintLogLayout.DROPPED + n)) for n in range(2))
                with builder.when(log.atomic("AtomicIAdd", low, one).equals(2**32 - 1)):
                    log.atomic("AtomicIAdd", high, one)
        return []


def _unwidened(number: ir.Expr) -> ir.Expr:
    """Return a number without the cast to 64 bits that printf needs, since a device may lack those.

    The host converts any real number to float64 as the device would. A cast between integers stays
    if it can change the value.
    """
    if not isinstance(number, ir.Cast):
        return number
    wide, given = number.type, number.operand.type
    assert isinstance(wide, Scalar) and isinstance(given, Scalar)
    if wide is FLOAT64:
        is_redundant = given.kind in "biuf"
    else:
        is_redundant = wide.integral and (
            given is BOOL or (given.integral and all(map(wide.holds, given.limits)))
        )
    return number.operand if is_redundant else number
