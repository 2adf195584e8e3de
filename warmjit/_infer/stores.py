"""Lowers writes of numbers, records, tuples and arrays to the view that an index has selected."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from warmjit._infer import addresses, ir, overlaps, sweeps, values
from warmjit._infer.frame import Frame, Node
from warmjit._infer.indexing import part_of, read, row
from warmjit._infer.values import ONE, ZERO, ArrayView, TupleValue, Value, test
from warmjit._program.types.model import INT64, SCALARS, Scalar

#: The back ends copy a larger record with a loop, which is wrong if the two overlap in part.
_MAX_WORDS_AT_ONCE = 16


def write(frame: Frame, node: Node, place: ArrayView, value: Value) -> None:
    """Emit `place[...] = value`."""
    value = frame.present(node, value)
    if isinstance(value, ArrayView) and 0 < value.type.ndim <= place.type.ndim:
        if not overlaps.equal_strides(place, value):
            _refuse_one_array(frame, node, place, value)
    if isinstance(value, TupleValue) and place.type.ndim:
        place, (items,) = _computed_once(frame, place, [value])
        _assignment(frame, node, place).fill_from_tuple(
            list(_views_in(items)),
            _broadcasts(place.shape, items),
            lambda target: _write_part(frame, node, target, items),
        )
    else:
        _write_part(frame, node, place, value)


def for_each(
    frame: Frame,
    node: Node,
    place: ArrayView,
    sources: Sequence[Value],
    compute: Callable[[list[Value]], Value],
) -> None:
    """Fill `place` with what `compute` makes of the items of `sources`, which broadcast."""
    sources = [_loaded(frame, source) for source in sources]
    for source in sources:
        if isinstance(source, ArrayView):
            _check_shape(frame, node, place, source)
            if source != place:
                _refuse_one_array(frame, node, place, source)
    place, sources = _computed_once(frame, place, sources)

    def fill(items: list[ArrayView]) -> None:
        rest = iter(items[1:])
        operands = [read(frame, next(rest)) if isinstance(s, ArrayView) else s for s in sources]
        _write_item(frame, node, items[0], compute(operands))

    views = [source for source in sources if isinstance(source, ArrayView)]
    if place.type.ndim:
        _assignment(frame, node, place).compute(views, fill)
    else:
        fill([place, *views])


def expect_length(frame: Frame, node: Node, length: ir.Expr, wanted: int) -> None:
    """Under `debug`, raise unless an array has as many items as a tuple."""
    if frame.context.debug:
        fault = ir.Fault(ValueError, f"the array has {{}} items, where {wanted} are needed")
        frame.check(node, test("eq", length, ir.Const(INT64, wanted)), fault, length)


def _assignment(frame: Frame, node: Node, place: ArrayView) -> overlaps.ArrayAssignment:
    return overlaps.ArrayAssignment(
        frame, node, place, lambda pair: _write_item(frame, node, *pair)
    )


def _computed_once(
    frame: Frame, place: ArrayView, given: Sequence[Value]
) -> tuple[ArrayView, list[Value]]:
    """Return `place` and `given` with their leaves in variables. Views' equal leaves stay equal."""
    shared: dict[ir.Expr, ir.Expr] = {}

    def share(part: ir.Expr) -> ir.Expr:
        if part not in shared:
            shared[part] = frame.share(part)
        return shared[part]

    def held(value: Value) -> Value:
        if isinstance(value, TupleValue):
            return values.pack(map(held, value.items))
        return held_view(value) if isinstance(value, ArrayView) else frame.save(value)

    def held_view(view: ArrayView) -> ArrayView:
        shape, strides = (tuple(map(share, parts)) for parts in (view.shape, view.strides))
        return ArrayView(view.type, share(view.data), shape, strides)

    return held_view(place), [held(value) for value in given]


def _write_tuple(frame: Frame, node: Node, value: TupleValue, place: ArrayView) -> None:
    if place.type.ndim > _rank(value):
        counter = frame.temporary(INT64)
        with frame.nested() as body:
            _write_part(frame, node, row(place, counter), value)
        frame.emit(ir.For(counter, ZERO, place.shape[0], ONE, body, frame.site(node)))
    elif len(value.items) == 1:
        _write_part(frame, node, place, value.items[0])
    else:
        expect_length(frame, node, place.shape[0], len(value.items))
        for index, item in enumerate(value.items):
            _write_part(frame, node, row(place, ir.Const(INT64, index)), item)


def _write_part(frame: Frame, node: Node, place: ArrayView, value: Value) -> None:
    """Write a value to the whole target, or to the row of it that an item of a tuple fills."""
    if not place.type.ndim:
        _write_item(frame, node, place, value)
    elif isinstance(value, TupleValue):
        _write_tuple(frame, node, value, place)
    else:
        place, (value,) = _computed_once(frame, place, [_loaded(frame, value)])
        if isinstance(value, ArrayView):
            _check_shape(frame, node, place, value)
            _assignment(frame, node, place).copy(value)
        else:
            sweeps.sweep(frame, node, [place], lambda to: _write_item(frame, node, to[0], value))


def _rank(value: Value) -> int:
    """Return the number of dimensions that NumPy would give a value."""
    if isinstance(value, TupleValue):
        return 1 + max(map(_rank, value.items), default=0)
    return value.type.ndim if isinstance(value, ArrayView) else 0


def _views_in(value: Value) -> Iterator[ArrayView]:
    if isinstance(value, ArrayView):
        yield value
    elif isinstance(value, TupleValue):
        for item in value.items:
            yield from _views_in(item)


def _broadcasts(shape: Sequence[ir.Expr], value: Value) -> ir.Expr:
    """Return the test that `value` has another shape.

    As in NumPy, the shape of a tuple's first item is taken for that of all its items.
    """
    extents: list[ir.Expr] = []
    while isinstance(value, TupleValue) and value.items:
        extents.append(ir.Const(INT64, len(value.items)))
        value = value.items[0]
    extents += value.shape if isinstance(value, ArrayView) else ()
    if len(extents) != len(shape):
        return values.TRUE
    return addresses.any_of(test("ne", *pair) for pair in zip(extents, shape, strict=True))


def _write_item(frame: Frame, node: Node, place: ArrayView, value: Value) -> None:
    item = place.type.item
    if isinstance(item, Scalar):
        number = frame.cast(node, _loaded(frame, value), item, "what is stored")
        frame.emit(ir.Store(place.data, number, frame.site(node)))
    elif isinstance(value, ArrayView) and value.type.is_record and value.type.item == item:
        _write_record(frame, node, place, value)
    else:
        what = f"this stores {value.type} in {place.type}."
        raise frame.error(node, what, "assign a record of the same dtype, or each field in turn.")


def _write_record(frame: Frame, node: Node, place: ArrayView, value: ArrayView) -> None:
    record = place.type.item
    word = SCALARS[f"uint{8 * min(record.alignment, 4)}"]
    count = record.size // word.size

    def whole() -> None:
        copy = frame.temporary(record)
        frame.block += [ir.Load(copy, value.data), ir.Store(place.data, copy, frame.site(node))]

    if count <= _MAX_WORDS_AT_ONCE:
        whole()
        return
    target, source = (part_of(frame, node, each, word, 0, (count,)) for each in (place, value))
    _assignment(frame, node, target).copy_if_overlapping(source, otherwise=whole)


def _loaded(frame: Frame, value: Value) -> Value:
    return read(frame, value) if isinstance(value, ArrayView) else value


def _check_shape(frame: Frame, node: Node, place: ArrayView, source: ArrayView) -> None:
    """Refuse a source with too many dimensions. Under `debug`, check that its extents broadcast."""
    if source.type.ndim > place.type.ndim:
        what = f"{source.type} has more dimensions than the {place.type} that it goes into."
        raise frame.error(node, what, "index away the extra dimensions.")
    if not frame.context.debug:
        return
    last_axes = place.shape[place.type.ndim - source.type.ndim :]
    for extent, length in zip(source.shape, last_axes, strict=True):
        fits = test("or", test("eq", extent, length), test("eq", extent, ONE))
        fault = ir.Fault(ValueError, "an axis of size {} cannot fill one of size {}")
        frame.check(node, fits, fault, extent, length)


def _refuse_one_array(frame: Frame, node: Node, place: ArrayView, source: ArrayView) -> None:
    """Refuse two views that are visibly of one array, before a launch can fail on their overlap."""
    if _base(place.data) == _base(source.data):
        what = "this walks one array in two ways at once, so it could overwrite what it reads."
        raise frame.error(node, what, "write a loop, or go through a local array.")


def _base(data: ir.Expr) -> ir.Expr:
    return _base(data.base) if isinstance(data, ir.Offset) else data
