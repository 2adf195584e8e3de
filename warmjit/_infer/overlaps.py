"""Gives NumPy's result where an array is filled from arrays that may share memory with it.

NumPy reads all the sources before it writes. A kernel cannot allocate a copy of them, so it goes
through a small local array, or finds an order of the loops in which no item is overwritten before
it is read. If there is no such order, it raises.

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
from warmjit._infer.values import FALSE, ONE, ZERO, View, integer, select, test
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
Action = Callable[[list[View]], None]


class _Conflicts(NamedTuple):
    """Whether some item is computed from one that comes earlier, or later, in an order."""

    reads_earlier: ir.Var
    reads_later: ir.Var

    @property
    def forbid_both_ways(self) -> ir.Expr:
        return test("and", self.reads_earlier, self.reads_later)


class Assignment:
    """Emits one statement that fills an array of at least one dimension."""

    def __init__(self, frame: Frame, node: Node, target: View, copy_item: Action) -> None:
        self._frame = frame
        self._node = node
        self._target = target
        self._copy_item = copy_item

    def copy(self, source: View) -> None:
        """`target[...] = source`."""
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

    def copy_if_overlapping(self, source: View, otherwise: Callable[[], None]) -> None:
        """Copy between two rows of adjacent items. `otherwise` emits a faster copy for the rest."""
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

    def compute(self, sources: Sequence[View], action: Action) -> None:
        """Fill the target with what `action` makes of the items of `sources`, as a ufunc does."""
        target = self._target
        views = [target, *(sweeps.broadcast(self._frame, each, target.shape) for each in sources)]
        self._at_risk(
            [_may_interleave(target) if s == target else _may_share(target, s) for s in sources],
            lambda: self._in_any_layout(views, action, is_exact=False),
            lambda: self._sweep(views, action),
        )

    def spread(
        self, sources: Sequence[View], broadcasts: ir.Expr, fill: Callable[[View], None]
    ) -> None:
        """Fill the target from a tuple that holds `sources`.

        NumPy assigns a tuple's arrays one after another, unless it has to broadcast them.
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

    def _shift(self, source: View) -> None:
        """Copies between views with equal strides, as `memmove` does. This cannot fail.

        Where the source broadcasts, it goes to index 0 first, and from there to the other indices.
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

    def _in_any_layout(self, views: list[View], action: Action, is_exact: bool) -> None:
        """With `is_exact`, the action copies an item's bytes as they are."""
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
        self, views: list[View], ordered: list[View], ranks: View, is_exact: bool
    ) -> list[View]:
        """The views in the order of the target's addresses or of its indices, up or down."""
        frame = self._frame
        by_address, by_index = self._conflicts(ordered, ranks, is_exact)
        needs_indices = frame.share(by_address.forbid_both_ways)
        self._expect(test("not", test("and", needs_indices, by_index.forbid_both_ways)))
        chosen = []
        for given, other in zip(views, ordered, strict=True):
            view = values.choose(needs_indices, values.widen(given, other.type), other)
            assert isinstance(view, View)
            chosen.append(sweeps.strided(frame, view, view.data, view.shape, view.strides))
        backward = select(needs_indices, by_index.reads_earlier, by_address.reads_earlier)
        return sweeps.flipped(frame, chosen, [frame.share(backward)] * len(ranks.shape))

    def _conflicts(
        self, ordered: list[View], ranks: View, is_exact: bool
    ) -> tuple[_Conflicts, _Conflicts]:
        """Looks up each source item in the target. Gives the conflicts by address and by index."""
        frame, (target, *sources) = self._frame, ordered
        flags = [frame.temporary(BOOL) for _ in range(4)]
        frame.block += [ir.Assign(flag, FALSE) for flag in flags]

        def inspect(items: list[View]) -> None:
            own = addresses.locate(frame, target, items[0])
            for source, item in zip(sources, items[1:], strict=True):
                hit = addresses.locate(frame, target, item)
                is_spoiled = hit.touches
                if is_exact:
                    is_spoiled = test("and", is_spoiled, _is_changed(target, source, hit))
                is_spoiled = frame.share(is_spoiled)
                rank, own_rank = (addresses.dot(each.indices, ranks.strides) for each in (hit, own))
                may_touch_several = test("lt", hit.other_offset, hit.offset)
                found = [
                    test("lt", hit.other_offset, own.offset),
                    test("gt", hit.offset, own.offset),
                    test("or", may_touch_several, test("lt", rank, own_rank)),
                    test("or", may_touch_several, test("gt", rank, own_rank)),
                ]
                for flag, holds in zip(flags, found, strict=True):
                    frame.emit(ir.Assign(flag, test("or", flag, test("and", is_spoiled, holds))))

        self._sweep(ordered, inspect)
        return _Conflicts(*flags[:2]), _Conflicts(*flags[2:])

    def _staged_or(self, fill: Callable[[View], None], otherwise: Callable[[], None]) -> None:
        """Fills a local array and copies it to the target, if the target is small enough."""
        target = self._target
        item = target.type.item
        most = max(min(_MAX_STAGED_ITEMS, _MAX_STAGED_BYTES // item.size), 1)
        buffer = ir.Buffer(ir.Pointer(item), "local", most * item.size, ALIGNMENT, ir.STAGING)
        kind = Array(item, target.type.ndim, contiguous=True)
        staging = View(kind, buffer, target.shape, values.compact_strides(target.shape))

        def staged() -> None:
            fill(staging)
            self._sweep([target, staging], self._copy_item)

        fits = test("le", values.product(target.shape), ir.Const(INT64, most))
        self._branch(fits, staged, otherwise)

    def _by_address(self, views: Sequence[View]) -> list[View]:
        """The views, transposed and flipped alike so that the first one's addresses ascend."""
        views = sweeps.sorted_by_stride(self._frame, views)
        return sweeps.flipped(self._frame, views, [test("lt", s, ZERO) for s in views[0].strides])

    def _expect_outside(self, view: View, item: View) -> None:
        self._expect(test("not", addresses.locate(self._frame, view, item).touches))

    def _expect(self, holds: ir.Expr) -> None:
        self._frame.check(self._node, holds, _NO_SAFE_ORDER, values.product(self._target.shape))

    def _sweep(self, views: Sequence[View], action: Action) -> None:
        sweeps.sweep(self._frame, self._node, views, action)

    def _at_risk(
        self, risks: Sequence[ir.Expr], careful: Callable[[], None], plain: Callable[[], None]
    ) -> None:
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


def equal_strides(target: View, source: View) -> bool:
    """Whether the axes that both views have are known to have the same strides."""
    return target.strides[target.type.ndim - source.type.ndim :] == source.strides


def _may_share(target: View, source: View) -> ir.Expr:
    return test(ir.MAY_SHARE, target.data, source.data)


def _may_interleave(target: View) -> ir.Expr:
    return test(ir.MAY_INTERLEAVE, target.data)


def _is_changed(target: View, source: View, hit: addresses.Hit) -> ir.Expr:
    """False if what is read is an item of the target that is copied onto itself."""
    steps = addresses.dot(hit.indices, addresses.byte_strides(source))
    its_source = integer("add", addresses.distance(target, source), steps)
    return any_of(test("ne", offset, hit.offset) for offset in (its_source, hit.other_offset))
