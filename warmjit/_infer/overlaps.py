"""Gives NumPy's result where an array is filled from arrays that may share memory with it.

NumPy reads all the sources before it writes. A kernel cannot allocate a copy of them, so it goes
through a small local array, or finds an order of the loops in which no item is overwritten before
it is read. If the array is too large and there is no such order, the kernel raises.

Each assignment is emitted twice, with and without this care, as the two branches of an
`ir.OVERLAP_RISK` test. `_codegen/passes/aliasing.py` then keeps the branch that the kernel needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from warmjit._base.errors import DeviceError
from warmjit._infer import addresses, ir, sweeps, values
from warmjit._infer.addresses import all_of, any_of
from warmjit._infer.frame import Frame, Node
from warmjit._infer.values import FALSE, ONE, ZERO, ArrayView, integer, select, test
from warmjit._program.assumptions import ALIGNMENT
from warmjit._program.types.model import BOOL, INT64, Array

#: The limits of the local array. lavapipe compiles a larger one slowly.
_MAX_STAGED_ITEMS, _MAX_STAGED_BYTES = 64, 512
_NO_SAFE_ORDER = ir.Fault(
    DeviceError,
    "this would overwrite items before it reads them, and {} items are too many to buffer; "
    "copy the source to a separate array first",
)

#: Takes an item of the target, followed by the same item of each source, and writes the first.
Action = Callable[[list[ArrayView]], None]


class _Conflicts(NamedTuple):
    """Whether, in some order, any item is computed from an earlier item, or from a later one."""

    reads_earlier: ir.Var
    reads_later: ir.Var

    @property
    def forbid_both_ways(self) -> ir.Expr:
        """The test that neither the order nor its reverse is safe."""
        return test("and", self.reads_earlier, self.reads_later)


class ArrayAssignment:
    """Emits one assignment to an array of at least one dimension.

    `copy_item` emits the copy of a single item, with any conversion.
    """

    def __init__(self, frame: Frame, node: Node, target: ArrayView, copy_item: Action) -> None:
        self._frame = frame
        self._node = node
        self._target = target
        self._copy_item = copy_item

    def copy(self, source: ArrayView) -> None:
        """Emit `target[...] = source`."""
        target = self._target
        is_exact = source.type.item == target.type.item
        views = [target, sweeps.broadcast(self._frame, source, target.shape)]

        def in_any_layout() -> None:
            self._in_any_layout(views, self._copy_item, is_exact)

        def in_one_layout() -> None:
            if target.type.ndim == 1:
                self._shift(source)
            else:
                self._at_risk([_may_interleave(target)], in_any_layout, lambda: self._shift(source))

        has_one_layout = is_exact and source.type.loose == target.type.loose
        self._at_risk(
            [_may_share(target, source)],
            in_one_layout if has_one_layout and equal_strides(target, source) else in_any_layout,
            lambda: self._sweep(views, self._copy_item),
        )

    def copy_if_overlapping(self, source: ArrayView, otherwise: Callable[[], None]) -> None:
        """Emit a copy between two rows of adjacent items, in a safe direction if they overlap.

        `otherwise` emits a faster copy for rows that do not overlap.
        """
        frame, target = self._frame, self._target

        def carefully() -> None:
            backward = test("leads", target.data, source.data, ONE)
            self._branch(
                addresses.ranges_meet(frame, target, source),
                lambda: self._sweep(
                    sweeps.flipped(frame, [target, source], [backward]), self._copy_item
                ),
                otherwise,
            )

        self._at_risk([_may_share(target, source)], carefully, otherwise)

    def compute(self, sources: Sequence[ArrayView], action: Action) -> None:
        """Fill the target with what `action` makes of the items of `sources`, as a ufunc does."""
        target = self._target
        views = [target, *(sweeps.broadcast(self._frame, each, target.shape) for each in sources)]
        self._at_risk(
            [_may_interleave(target) if s == target else _may_share(target, s) for s in sources],
            lambda: self._in_any_layout(views, action, is_exact=False),
            lambda: self._sweep(views, action),
        )

    def fill_from_tuple(
        self, sources: Sequence[ArrayView], broadcasts: ir.Expr, fill: Callable[[ArrayView], None]
    ) -> None:
        """Fill the target from a tuple that holds the arrays `sources`.

        `fill` emits the plain assignment to a given view. NumPy too assigns a tuple's arrays one
        after another, unless it has to broadcast them, so care is needed only if `broadcasts`
        holds.
        """
        frame, target = self._frame, self._target

        def if_untouched() -> None:
            (ordered,) = self._by_address([target])
            self._expect(addresses.is_nested(frame, ordered))
            for source in sources:
                self._sweep([source], lambda items: self._expect_outside(ordered, items[0]))
            fill(target)

        def carefully() -> None:
            meets = any_of(addresses.ranges_meet(frame, target, source) for source in sources)
            self._branch(
                all_of([broadcasts, meets]),
                lambda: self._staged_or(fill, if_untouched),
                lambda: fill(target),
            )

        self._at_risk([_may_share(target, s) for s in sources], carefully, lambda: fill(target))

    def _shift(self, source: ArrayView) -> None:
        """Copy between views with equal strides, as `memmove` does. This cannot fail.

        Along an axis where the source broadcasts, it is copied to index 0 first, and from there to
        the other indices.
        """
        frame, target = self._frame, self._target
        extents = [*[ONE] * (target.type.ndim - source.type.ndim), *source.shape]
        pairs = list(zip(target.shape, extents, strict=True))
        shape = [a if a == b else integer("min", a, b) for a, b in pairs]
        first = sweeps.strided(frame, target, target.data, shape, target.strides)
        views = [first, first._replace(data=frame.share(source.data))]
        if not target.type.contiguous:
            views = sweeps.sorted_by_stride(frame, views)
        backward = [test("leads", target.data, source.data, step) for step in views[0].strides]
        self._sweep(sweeps.flipped(frame, views, backward), self._copy_item)
        if grows := [test("gt", a, b) for a, b in pairs if a != b]:
            rest = [target, sweeps.broadcast(frame, first, target.shape)]
            self._branch(any_of(grows), lambda: self._sweep(rest, self._copy_item), lambda: None)

    def _in_any_layout(self, views: list[ArrayView], action: Action, is_exact: bool) -> None:
        """Emit the general case, which compares the views' addresses at run time.

        `views` starts with the target. `is_exact` says that the action copies an item's bytes as
        they are.
        """
        frame, (target, *sources) = self._frame, views
        # Only the strides of this view are used: they give each index its place in C order.
        ranks = target._replace(strides=values.compact_strides(target.shape))
        *ordered, ranks = self._by_address([*views, ranks])
        is_nested = frame.share(addresses.is_nested(frame, ordered[0]))
        meets = any_of(
            test(
                "and",
                addresses.ranges_meet(frame, target, source),
                test("not", test("and", is_nested, addresses.coincide(target, source))),
            )
            for source in sources
        )

        def in_a_safe_order() -> None:
            self._expect(is_nested)
            self._sweep(self._safely_ordered(views, ordered, ranks, is_exact), action)

        self._branch(
            meets,
            lambda: self._staged_or(
                lambda to: self._sweep([to, *sources], action), in_a_safe_order
            ),
            lambda: self._sweep(views, action),
        )

    def _safely_ordered(
        self, views: list[ArrayView], ordered: list[ArrayView], ranks: ArrayView, is_exact: bool
    ) -> list[ArrayView]:
        """Return the views in an order that reads each item before it is overwritten.

        The candidates are the order of the target's addresses and that of its indices, each up or
        down. The kernel raises if none of the four is safe.
        """
        frame = self._frame
        by_address, by_index = self._conflicts(ordered, ranks, is_exact)
        needs_indices = frame.share(by_address.forbid_both_ways)
        self._expect(test("not", test("and", needs_indices, by_index.forbid_both_ways)))
        chosen = []
        for given, other in zip(views, ordered, strict=True):
            view = values.choose(needs_indices, values.widen(given, other.type), other)
            assert isinstance(view, ArrayView)
            chosen.append(sweeps.strided(frame, view, view.data, view.shape, view.strides))
        backward = select(needs_indices, by_index.reads_earlier, by_address.reads_earlier)
        return sweeps.flipped(frame, chosen, [frame.share(backward)] * len(ranks.shape))

    def _conflicts(
        self, ordered: list[ArrayView], ranks: ArrayView, is_exact: bool
    ) -> tuple[_Conflicts, _Conflicts]:
        """Look up each source item in the target. Return the conflicts by address and by index."""
        frame, (target, *sources) = self._frame, ordered
        flags = [frame.temporary(BOOL) for _ in range(4)]
        frame.block += [ir.Assign(flag, FALSE) for flag in flags]

        def inspect(items: list[ArrayView]) -> None:
            own = addresses.locate(frame, target, items[0])
            for source, item in zip(sources, items[1:], strict=True):
                location = addresses.locate(frame, target, item)
                is_spoiled = location.touches
                if is_exact:
                    is_spoiled = test("and", is_spoiled, _is_changed(target, source, location))
                is_spoiled = frame.share(is_spoiled)
                rank, own_rank = (
                    addresses.dot(each.indices, ranks.strides) for each in (location, own)
                )
                may_touch_several = test("lt", location.other_offset, location.offset)
                found = [
                    test("lt", location.other_offset, own.offset),
                    test("gt", location.offset, own.offset),
                    test("or", may_touch_several, test("lt", rank, own_rank)),
                    test("or", may_touch_several, test("gt", rank, own_rank)),
                ]
                for flag, holds in zip(flags, found, strict=True):
                    frame.emit(ir.Assign(flag, test("or", flag, test("and", is_spoiled, holds))))

        self._sweep(ordered, inspect)
        return _Conflicts(*flags[:2]), _Conflicts(*flags[2:])

    def _staged_or(self, fill: Callable[[ArrayView], None], otherwise: Callable[[], None]) -> None:
        """Fill a local array and copy it to the target if it fits, and else emit `otherwise`."""
        target = self._target
        item = target.type.item
        most = max(min(_MAX_STAGED_ITEMS, _MAX_STAGED_BYTES // item.size), 1)
        buffer = ir.Buffer(ir.Pointer(item), "local", most * item.size, ALIGNMENT, ir.STAGING)
        kind = Array(item, target.type.ndim, contiguous=True)
        staging = ArrayView(kind, buffer, target.shape, values.compact_strides(target.shape))

        def staged() -> None:
            fill(staging)
            self._sweep([target, staging], self._copy_item)

        fits = test("le", values.product(target.shape), ir.Const(INT64, most))
        self._branch(fits, staged, otherwise)

    def _by_address(self, views: Sequence[ArrayView]) -> list[ArrayView]:
        """Return the views, all transposed and flipped so that the first one's addresses rise."""
        views = sweeps.sorted_by_stride(self._frame, views)
        return sweeps.flipped(self._frame, views, [test("lt", s, ZERO) for s in views[0].strides])

    def _expect_outside(self, view: ArrayView, item: ArrayView) -> None:
        self._expect(test("not", addresses.locate(self._frame, view, item).touches))

    def _expect(self, holds: ir.Expr) -> None:
        self._frame.check(self._node, holds, _NO_SAFE_ORDER, values.product(self._target.shape))

    def _sweep(self, views: Sequence[ArrayView], action: Action) -> None:
        sweeps.sweep(self._frame, self._node, views, action)

    def _at_risk(
        self, risks: Sequence[ir.Expr], careful: Callable[[], None], plain: Callable[[], None]
    ) -> None:
        """Emit both forms of an assignment, for the pass `aliasing` to choose between."""
        if risks:
            self._branch(test(ir.OVERLAP_RISK, *risks), careful, plain)
        else:
            plain()

    def _branch(
        self, condition: ir.Expr, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        frame = self._frame
        with frame.nested() as first:
            then()
        with frame.nested() as second:
            otherwise()
        frame.emit(ir.If(condition, first, second, frame.site(self._node)))


def equal_strides(target: ArrayView, source: ArrayView) -> bool:
    """Whether the axes that both views have are known to have the same strides."""
    return target.strides[target.type.ndim - source.type.ndim :] == source.strides


def _may_share(target: ArrayView, source: ArrayView) -> ir.Expr:
    return test(ir.MAY_SHARE, target.data, source.data)


def _may_interleave(target: ArrayView) -> ir.Expr:
    return test(ir.MAY_INTERLEAVE, target.data)


def _is_changed(target: ArrayView, source: ArrayView, location: addresses.Location) -> ir.Expr:
    """Return a test that fails if the item that is read is one that is copied onto itself."""
    steps = addresses.dot(location.indices, addresses.byte_strides(source))
    its_source = integer("add", addresses.distance(target, source), steps)
    return any_of(
        test("ne", offset, location.offset) for offset in (its_source, location.other_offset)
    )
