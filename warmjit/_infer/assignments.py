"""Lowers assignments to names, elements, slices and fields, and those that unpack."""

from __future__ import annotations

import ast

from warmjit._infer import attributes, expressions, indexing, ir, stores, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ArrayView, Value
from warmjit._program.types.model import INT64


def assign(frame: Frame, node: ast.Assign) -> None:
    """Lower an assignment statement, which may have several targets."""
    value = frame.lower(node.value)
    if len(node.targets) > 1:
        value = frame.save(value)
    for target in node.targets:
        bind(frame, target, value)


def bind(frame: Frame, target: ast.expr, value: Value) -> None:
    """Assign a value to one target. A name takes the value's type from here on."""
    if isinstance(target, ast.Name):
        frame.env[target.id] = kind = values.kind_of(value)
        frame.bindings.append((target.id, kind))
        frame.assign(values.variable(kind, target.id), value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        for part, item in zip(target.elts, _unpack(frame, target, value), strict=True):
            bind(frame, part, item)
    else:
        stores.write(frame, target, _place(frame, target), value)


def _unpack(frame: Frame, target: ast.Tuple | ast.List, value: Value) -> list[Value]:
    count, value = len(target.elts), frame.save(frame.present(target, value))
    for part in target.elts:
        if isinstance(part, ast.Starred):
            raise expressions.unsupported(frame, part)
    if values.is_tuple(value) and len(value.items) == count:
        return list(value.items)
    if isinstance(value, ArrayView) and value.shape:
        stores.expect_length(frame, target, value.shape[0], count)
        return [indexing.read(frame, indexing.row(value, ir.Const(INT64, n))) for n in range(count)]
    what = f"{value.type} cannot be unpacked into {count} names."
    raise frame.error(target, what, "give one name for each item of a tuple.")


def _place(frame: Frame, target: ast.expr) -> ArrayView:
    """Return the memory that a subscript or an attribute stands for as a target."""
    if isinstance(target, ast.Subscript):
        return expressions.place(frame, target, frame.lower(target.value))
    if not isinstance(target, ast.Attribute):
        raise expressions.unsupported(frame, target)
    holder = frame.present(target, frame.lower(target.value))
    place = attributes.place_of(frame, target, holder)
    if place is None:
        what = f"a kernel cannot set the attribute `{target.attr}` of {holder.type}."
        raise frame.error(target, what, "only the fields of a structured array can be set.")
    return place


def update(frame: Frame, node: ast.AugAssign) -> None:
    """Lower an augmented assignment such as `x[i] += 1`, evaluating its target once."""
    target = node.target
    place = None if isinstance(target, ast.Name) else _place(frame, target)
    if place:
        place = place._replace(data=frame.share(place.data))
    old = indexing.read(frame, place) if place else frame.lower(target)
    operation = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
    new = expressions.binary(frame, operation, old, frame.lower(node.value))
    if place:
        stores.write(frame, target, place, new)
    else:
        bind(frame, target, new)
