"""Writes numbers, records, tuples and arrays to what an index has selected."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warmjit._infer import ir, values
from warmjit._infer.frame import Frame, Node
from warmjit._infer.indexing import read, row
from warmjit._infer.values import ONE, ZERO, Pack, Value, View, integer, test
from warmjit._types.model import INT64, Scalar

_Action = Callable[[View, list[Value]], None]


def write(frame: Frame, node: Node, place: View, value: Value) -> None:
    """`place[...] = value`."""
    rank = _rank(value)
    if isinstance(value, View) and place.type.ndim:
        pairs = zip(reversed(place.strides), reversed(value.strides), strict=False)
        _check_source(frame, node, place, value, harmless=all(a == b for a, b in pairs))
        _each_row(frame, node, place, [value], lambda p, rows: write(frame, node, p, rows[0]))
    elif place.type.ndim > rank:
        _each_row(frame, node, place, [value], lambda p, rows: write(frame, node, p, rows[0]))
    elif isinstance(value, Pack) and place.type.ndim:
        items = frame.save(value)
        assert isinstance(items, Pack)
        if len(items.items) == 1:
            write(frame, node, place, items.items[0])
            return
        expect_length(frame, node, place.shape[0], len(items.items))
        for index, each in enumerate(items.items):
            write(frame, node, row(place, ir.Const(INT64, index)), each)
    else:
        _write_item(frame, node, place, value)


def _rank(value: Value) -> int:
    if isinstance(value, Pack):
        return 1 + max(map(_rank, value.items), default=0)
    return value.type.ndim if isinstance(value, View) else 0


def _write_item(frame: Frame, node: Node, place: View, value: Value) -> None:
    item = place.type.item
    if isinstance(item, Scalar):
        number = frame.cast(node, _item(frame, value), item, "what is stored")
        frame.emit(ir.Store(place.data, number, frame.site(node)))
    elif isinstance(value, View) and value.type.is_record and value.type.item == item:
        copy = frame.temporary(item)
        frame.block += [ir.Load(copy, value.data), ir.Store(place.data, copy, frame.site(node))]
    else:
        what = f"this stores {value.type} in {place.type}."
        raise frame.error(node, what, "assign a record of the same dtype, or each field in turn.")


def _item(frame: Frame, value: Value) -> Value:
    return read(frame, value) if isinstance(value, View) else value


def expect_length(frame: Frame, node: Node, length: ir.Expr, wanted: int) -> None:
    if frame.whole.debug:
        fault = ir.Fault(ValueError, f"the array has {{}} items, where {wanted} are needed")
        frame.check(node, test("eq", length, ir.Const(INT64, wanted)), fault, length)


def for_each(
    frame: Frame,
    node: Node,
    place: View,
    sources: Sequence[Value],
    compute: Callable[[list[Value]], Value],
) -> None:
    """Fill `place` with what `compute` makes of the items of `sources`, which broadcast."""
    for source in sources:
        if isinstance(source, View):
            _check_source(frame, node, place, source, harmless=source == place)

    def fill(part: View, rows: list[Value]) -> None:
        if part.type.ndim:
            _each_row(frame, node, part, rows, fill)
        else:
            _write_item(frame, node, part, compute([_item(frame, each) for each in rows]))

    fill(place, list(sources))


def _check_source(frame: Frame, node: Node, place: View, source: View, harmless: bool) -> None:
    """`harmless` says whether the two may be views of one array."""
    if source.type.ndim > place.type.ndim:
        what = f"{source.type} has more dimensions than the {place.type} that it goes into."
        raise frame.error(node, what, "index away the extra dimensions.")
    if not harmless and _base(place.data) == _base(source.data):
        what = "this walks one array in two ways at once, so it could overwrite what it reads."
        raise frame.error(node, what, "write a loop, or go through a local array.")


def _base(data: ir.Expr) -> ir.Expr:
    return _base(data.base) if isinstance(data, ir.Offset) else data


def _each_row(
    frame: Frame, node: Node, place: View, sources: Sequence[Value], action: _Action
) -> None:
    saved, *sources = map(frame.save, (place, *sources))
    assert isinstance(saved, View)
    length, counter = saved.shape[0], frame.temporary(INT64)
    peers = [s for s in sources if isinstance(s, View) and s.type.ndim == saved.type.ndim]
    for peer in peers if frame.whole.debug else ():
        fits = test("or", test("eq", peer.shape[0], length), test("eq", peer.shape[0], ONE))
        fault = ir.Fault(ValueError, "an axis of size {} cannot fill one of size {}")
        frame.check(node, fits, fault, peer.shape[0], length)
    with frame.nested() as body:
        index: ir.Expr = counter
        if len(sources) == len(peers) == 1:  # As in memmove, so that `a[1:] = a[:-1]` shifts.
            backward = test("leads", saved.data, peers[0].data, saved.strides[0])
            last = integer("sub", integer("sub", length, 1), counter)
            index = frame.keep(values.select(backward, last, counter))
        rows = [
            row(s, values.select(test("eq", s.shape[0], ONE), ZERO, index))
            if isinstance(s, View) and s.type.ndim == saved.type.ndim
            else s
            for s in sources
        ]
        action(row(saved, index), rows)
    frame.emit(ir.For(counter, ZERO, length, ONE, body, frame.site(node)))
