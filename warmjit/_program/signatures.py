"""The signatures that numba.cuda programs put on kernels and device functions."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal

#: The name of a number's type, and how many dimensions an array of it has (-1 for no array).
#: None stands for any other type, which is neither checked nor converted.
Declared = tuple[str, int] | None
#: The result, then each parameter.
Signature = tuple[Declared, ...]

_NAMES = {"boolean": "bool", "byte": "uint8", "float_": "float32", "bfloat16": "bfloat16"}
_FIX = 'write it like "void(float32[:], int64)", or leave it out: types come from each call.'


def parse(given: Any, arity: int) -> tuple[Signature, ...]:
    """`given` is a text, a numba signature or a tuple of numba types; or a list of these."""
    found = tuple(map(_signature, given if isinstance(given, list) else [given]))
    if not found or any(len(each) != arity + 1 for each in found):
        raise Refusal(f"the signature {given!r} does not have {arity} parameters.", _FIX)
    return found


def _signature(given: Any) -> Signature:
    if isinstance(given, tuple):
        return None, *map(_from_numba, given)
    if hasattr(given, "return_type") and hasattr(given, "args"):
        return tuple(map(_from_numba, (given.return_type, *given.args)))
    try:
        node = ast.parse(given.strip(), mode="eval").body
        if isinstance(node, ast.Call) and not node.keywords:
            return tuple(map(_from_text, (node.func, *node.args)))
        return None, *map(_from_text, node.elts if isinstance(node, ast.Tuple) else [node])
    except (AttributeError, SyntaxError, TypeError, ValueError, RecursionError):
        raise Refusal(f"{given!r} is neither a function nor a signature.", _FIX) from None


def _from_numba(kind: Any) -> Declared:
    if not type(kind).__module__.startswith("numba."):
        raise Refusal(f"{kind!r} is not one of numba's types.", _FIX)
    array = type(kind).__name__ == "Array"
    item = kind.dtype if array else kind
    if type(item).__name__ not in ("Boolean", "Integer", "Float", "Complex", "Bfloat16"):
        return None
    return item.name.removeprefix("__nv_"), kind.ndim if array else -1


def _from_text(node: ast.expr) -> Declared:
    ndim = -1
    if isinstance(node, ast.Subscript):
        ndim, node = len(getattr(node.slice, "elts", [None])), node.value
    if isinstance(node, ast.Call):  # Such as UniTuple(int64, 2).
        return None
    if not isinstance(node, ast.Name):
        raise ValueError(node)
    return (
        None
        if node.id in ("void", "none")
        else (_NAMES.get(node.id) or np.dtype(node.id).name, ndim)
    )


def choose(signatures: Sequence[Signature], given: Sequence[Declared]) -> Signature:
    """The signature whose arrays are those given, and whose numbers lose the least."""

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
    if given is None or to[1] >= 0 or given[1] >= 0:
        return "impossible"
    old, new = (np.dtype(name.replace("bfloat16", "float16")) for name, _ in (given, to))
    if not np.can_cast(old, new) or old == new:
        return "impossible" if old.kind == "c" != new.kind else "lossy"
    return "wider" if old.kind == new.kind else "to another kind"


def _show(types: Sequence[Declared]) -> str:
    arrays = (
        each and (each[0], f"[{', '.join(':' * each[1])}]" * (each[1] >= 0)) for each in types
    )
    return ", ".join("".join(each or "other") for each in arrays)
