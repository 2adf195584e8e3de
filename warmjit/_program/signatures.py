"""Handles the signatures that numba.cuda programs put on kernels and device functions.

A kernel's types come from each launch, so a signature only converts numbers and checks arrays.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._program import signature_parser
from warmjit._program.signature_parser import ParsedType

#: The name of a number's type, and how many dimensions an array of it has (-1 for no array).
#: None stands for any other type, which is neither checked nor converted.
Declared = tuple[str, int] | None
#: The result, then each parameter.
Signature = tuple[Declared, ...]

_FIX = 'write it like "void(float32[:], int64)", or leave it out: types come from each call.'


def parse(given: Any, arity: int) -> tuple[Signature, ...]:
    """Parse one signature of a kernel, or a list of them. Raises Refusal."""
    listed = given if isinstance(given, list) else [given]
    if not listed:
        raise Refusal("the list of signatures is empty.", _FIX)
    return tuple(_signature(each, arity) for each in listed)


def _signature(given: Any, arity: int) -> Signature:
    parameters, result = signature_parser.parse(given, arity)
    return tuple(_declared(each, given) if each else None for each in (result, *parameters))


def _declared(parsed: ParsedType, given: Any) -> Declared:
    """Return what a kernel checks of one type in the signature `given`. Raises Refusal."""
    if parsed.form == "scalar":
        return parsed.dtype, -1
    if parsed.form == "array":
        return parsed.dtype, parsed.ndim
    node = parsed.source
    if parsed.form == "none" or not isinstance(node, ast.AST):
        return None
    if isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Call):  # Such as UniTuple(int64, 2).
        return None
    if isinstance(node, ast.Name):
        what = f"the signature {given!r} names `{node.id}`, which is no type that a kernel takes."
        raise Refusal(what, _FIX)
    raise signature_parser.not_a_signature(given)


def choose(signatures: Sequence[Signature], given: Sequence[Declared]) -> Signature:
    """Return the signature whose arrays are those given, and whose numbers lose the least."""

    def changes(signature: Signature) -> list[int]:
        ranks = [_change(a, b) for a, b in zip(signature[1:], given, strict=True) if a and a != b]
        return [ranks.count(rank) for rank in ("impossible", "lossy", "to another kind", "wider")]

    best = min(signatures, key=changes)
    if changes(best)[0]:
        what = (
            f"the arguments are ({_show(given)}), but the signature asks for ({_show(best[1:])})."
        )
        raise Refusal(what, "pass those types, or remove the signature.")
    return best


def _change(to: tuple[str, int], given: Declared) -> str:
    """Rank the conversion of an argument to a declared type that differs from its own."""
    if given is None or to[1] >= 0 or given[1] >= 0:
        return "impossible"
    old, new = (np.dtype(name.replace("bfloat16", "float16")) for name, _ in (given, to))
    if not np.can_cast(old, new) or old == new:
        return "impossible" if old.kind == "c" and new.kind != "c" else "lossy"
    return "wider" if old.kind == new.kind else "to another kind"


def _show(types: Sequence[Declared]) -> str:
    return ", ".join(map(_show_type, types))


def _show_type(declared: Declared) -> str:
    if declared is None:
        return "other"
    name, ndim = declared
    return name if ndim < 0 else f"{name}[{', '.join(':' * ndim)}]"
