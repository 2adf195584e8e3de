"""Emits loops over all items of several arrays, and builds views that change the loops' order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from warmjit._infer import ir, values
from warmjit._infer.frame import Frame, Node
from warmjit._infer.indexing import row
from warmjit._infer.values import ONE, ZERO, ArrayView, integer, select, test
from warmjit._program.types.model import INT64

Exprs = Sequence[ir.Expr]


def sweep(
    frame: Frame, node: Node, views: Sequence[ArrayView], action: Callable[[list[ArrayView]], None]
) -> None:
    """Emit loops that run `action` on the items at each index of views of one shape, in C order."""
    if not views[0].shape:
        action(list(views))
        return
    length, counter = frame.keep(views[0].shape[0]), frame.temporary(INT64)
    with frame.nested() as body:
        sweep(frame, node, [row(view, counter) for view in views], action)
    frame.emit(ir.For(counter, ZERO, length, ONE, body, frame.site(node)))


def strided(
    frame: Frame, model: ArrayView, data: ir.Expr, shape: Exprs, strides: Exprs
) -> ArrayView:
    """Return a view with the item type of `model` and any layout. Its leaves are computed once."""
    kind = replace(model.type, ndim=len(shape), contiguous=False)
    share = frame.share
    return ArrayView(kind, share(data), tuple(map(share, shape)), tuple(map(share, strides)))


def broadcast(frame: Frame, view: ArrayView, shape: Exprs) -> ArrayView:
    """Return `view` with this shape. Along a new axis, or one of length 1, its stride is 0."""
    added = len(shape) - len(view.shape)
    strides = [
        stride if extent == wanted else select(test("eq", extent, ONE), ZERO, stride)
        for extent, stride, wanted in zip(view.shape, view.strides, shape[added:], strict=True)
    ]
    return strided(frame, view, view.data, shape, [*[ZERO] * added, *strides])


def flipped(frame: Frame, views: Sequence[ArrayView], conditions: Exprs) -> list[ArrayView]:
    """Return the views, each reversed along every axis whose condition holds."""
    conditions = [frame.share(condition) for condition in conditions]
    starts = [
        frame.share(select(condition, integer("sub", extent, 1), ZERO))
        for condition, extent in zip(conditions, views[0].shape, strict=True)
    ]
    result = []
    for view in views:
        terms = tuple(zip(starts, view.strides, strict=True))
        data = ir.Offset(values.pointer_type(view.type), view.data, terms)
        strides = [
            select(condition, integer("neg", stride), stride)
            for condition, stride in zip(conditions, view.strides, strict=True)
        ]
        result.append(strided(frame, view, data, view.shape, strides))
    return result


def sorted_by_stride(frame: Frame, views: Sequence[ArrayView]) -> list[ArrayView]:
    """Return the views, all transposed to put the first one's strides in descending size."""
    axes = [list(axis) for axis in zip(views[0].shape, *(v.strides for v in views), strict=True)]
    for last in range(1, len(axes)):  # An insertion sort, whose swaps are decided at run time.
        for inner in range(last, 0, -1):
            first, second = axes[inner - 1], axes[inner]
            swaps = frame.share(test("lt", integer("abs", first[1]), integer("abs", second[1])))
            pairs = list(zip(first, second, strict=True))
            axes[inner - 1] = [frame.share(select(swaps, b, a)) for a, b in pairs]
            axes[inner] = [frame.share(select(swaps, a, b)) for a, b in pairs]
    shape, *strides = zip(*axes, strict=True)
    return [
        strided(frame, view, view.data, shape, steps)
        for view, steps in zip(views, strides, strict=True)
    ]
