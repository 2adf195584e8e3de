"""Lowers `print` to an effect for the whole line, with a format in the manner of C's printf."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from warmjit._infer import ir, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ArrayView, OptionalValue, StaticValue, TupleValue, Value, convert
from warmjit._program.types.model import BOOL, FLOAT64, INT32, INT64, PARTS, UINT64, Scalar
from warmjit._program.vocabulary import Intrinsic

_REPRS = (ord("r"), ord("a"))
_MAX_NUMBERS = 32  # CUDA's limit for one printf.
_MAX_OPTIONALS = 6  # Each value that may be None doubles the code for the line.
# The part of Python's format specifications that means the same to printf.
_SPECIFICATION = re.compile(r"[+ ]?0?\d{0,3}(d|(\.\d{1,2})?[efg])")


class _Number(NamedTuple):
    """A number in a line, and how printf shows it."""

    field: ir.FormatField
    value: ir.Expr


class _Optional(NamedTuple):
    """The parts of a line that show a value, which give way to "None" unless it is present."""

    is_present: ir.Expr
    parts: list[_Part]


_Part = str | _Number | _Optional


class _PrintedLine:
    """Collects the text and the numbers of one call of `print`."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.parts: list[_Part] = []

    def add(self, node: ast.expr) -> None:
        """Lower an argument of `print`, or a part of an f-string, and add it."""
        if isinstance(node, ast.JoinedStr):
            for part in node.values:
                self.add(part)
        elif isinstance(node, ast.FormattedValue) and node.format_spec:
            self._formatted(node, node.format_spec)
        elif isinstance(node, ast.FormattedValue):
            self.add_value(node, self.frame.lower(node.value), quoted=node.conversion in _REPRS)
        else:
            self.add_value(node, self.frame.lower(node), quoted=False)

    def _formatted(self, node: ast.FormattedValue, written: ast.expr) -> None:
        frame = self.frame
        number, kind = frame.number(node, frame.lower(node.value), "what is formatted")
        pieces = [frame.values.get(piece, "?") for piece in getattr(written, "values", ())]
        text = "".join(map(str, pieces))
        whole = text.endswith("d")
        if not _SPECIFICATION.fullmatch(text) or kind.kind not in ("biu" if whole else "biuf"):
            fix = "use one such as 5d for an integer, or .3f, .3e or .3g for a float."
            raise frame.error(node, f"a kernel cannot print {kind} in this format.", fix)
        if whole and kind is UINT64:
            self._slot(text[:-1] + "u", number)
        else:
            self._slot(text, convert(number, INT64 if whole else FLOAT64))

    def add_value(self, node: ast.expr, value: Value, quoted: bool) -> None:
        """Add a value. With `quoted`, text is shown as `repr` shows it."""
        if isinstance(value, StaticValue):
            self._static(node, value.type.value, quoted)
        elif isinstance(value, TupleValue):
            self.parts.append("(")
            for index, item in enumerate(value.items):
                self.parts.append(", " if index else "")
                self.add_value(node, item, quoted=True)
            self.parts.append(",)" if len(value.items) == 1 else ")")
        elif isinstance(value, OptionalValue):
            inner = _PrintedLine(self.frame)
            inner.add_value(node, value.item, quoted)
            self.parts.append(_Optional(value.is_present, inner.parts))
        elif isinstance(value, ArrayView) or not isinstance(kind := value.type, Scalar):
            what = f"a kernel cannot print {value.type}."
            raise self.frame.error(node, what, "print its elements.")
        elif kind in PARTS:
            for text, part, form in (("(", "real", "f"), ("", "imag", "+f")):
                self.parts.append(text)
                self._slot(form, convert(ir.Operation(PARTS[kind], part, (value,)), FLOAT64))
            self.parts.append("j)")
        elif kind is BOOL:
            self._slot("s", value)
        else:
            form, wide = {"i": ("d", INT64), "u": ("u", UINT64), "f": ("f", FLOAT64)}[kind.kind]
            self._slot(form, convert(value, wide))

    def _static(self, node: ast.expr, value: object, quoted: bool) -> None:
        if isinstance(value, Intrinsic) and "x" in value.members:
            axes = values.pack(ir.Register(INT32, value.name, axis) for axis in "xyz")
            self.add_value(node, axes, quoted)
        elif isinstance(value, str) or value is None:
            self.parts.append(repr(value) if quoted else str(value))
        else:
            what = f"a kernel cannot print this {type(value).__name__}."
            raise self.frame.error(node, what, "print text, numbers and tuples.")

    def _slot(self, specification: str, number: ir.Expr) -> None:
        self.parts.append(_Number(ir.FormatField(specification), number))


def _all_parts(parts: Sequence[_Part]) -> Iterator[_Part]:
    """Yield the parts of a line, and also those within each value that may be None."""
    for part in parts:
        yield part
        if isinstance(part, _Optional):
            yield from _all_parts(part.parts)


def _emit(frame: Frame, site: ir.Site, parts: Sequence[_Part]) -> None:
    """Emit a line as one effect, which no other thread's text can split.

    A format is fixed while compiling, so the code branches on each value that may be None.
    """
    texts: list[str | ir.FormatField] = []
    for index, part in enumerate(parts):
        if isinstance(part, _Optional):
            before, after = parts[:index], parts[index + 1 :]
            with frame.nested() as present:
                _emit(frame, site, [*before, *part.parts, *after])
            with frame.nested() as absent:
                _emit(frame, site, [*before, "None", *after])
            frame.emit(ir.If(part.is_present, present, absent, site))
            return
        texts.append(part if isinstance(part, str) else part.field)
    numbers = tuple(part.value for part in parts if isinstance(part, _Number))
    frame.emit(ir.Effect(None, "print", numbers, site, ir.PrintFormat(tuple(texts))))


def lower_print(
    frame: Frame, node: ast.Call, lower_all: Callable[[list[ast.expr]], list[Value]]
) -> Value:
    """Emit a call of `print`. `lower_all` lowers a starred argument to its items."""
    settings = {"sep": " ", "end": "\n"}
    for keyword in node.keywords:
        text = frame.values.get(keyword.value)
        if keyword.arg in settings and isinstance(text, str):
            settings[keyword.arg] = text
        elif keyword.arg != "flush":
            what = "in a kernel, `print` takes only `sep` and `end`, as constant text."
            raise frame.error(keyword.value, what, "drop this argument.")
    line = _PrintedLine(frame)
    for argument in node.args:
        items = lower_all([argument]) if isinstance(argument, ast.Starred) else [None]
        for item in items:
            line.parts.append(settings["sep"] if line.parts else "")
            if item is None:
                line.add(argument)
            else:
                line.add_value(argument, item, quoted=False)
    for kind, name, limit in (
        (_Number, "numbers", _MAX_NUMBERS),
        (_Optional, "values that may be None", _MAX_OPTIONALS),
    ):
        if (count := sum(isinstance(part, kind) for part in _all_parts(line.parts))) > limit:
            what = f"this prints {count} {name}, and the limit is {limit}."
            raise frame.error(node, what, "split it into several calls.")
    _emit(frame, frame.site(node), [*line.parts, settings["end"]])
    return values.NOTHING
