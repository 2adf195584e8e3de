"""Parses the layout of a generalized ufunc, such as "(m,n),(n)->(m)"."""

from __future__ import annotations

import re

from warmjit._base.errors import Refusal

#: One side of a layout, such as "(m,n),(n)".
_TERMS = r"\((?:\w+(?:,\w+)*,?)?\)(?:,\((?:\w+(?:,\w+)*,?)?\))*"


def parse(layout: str, arity: int) -> tuple[list[list[str]], list[list[str]]]:
    """Return the names of the dimensions of each input, and of each output. Raises Refusal."""
    match = re.fullmatch(f"({_TERMS})(?:->({_TERMS})?)?", "".join(layout.split()))
    if match is None:
        raise Refusal(f"{layout!r} is not a layout.", 'write it like "(m,n),(n)->(m)".')
    inputs, outputs = (
        [re.findall(r"\w+", term) for term in re.findall(r"\(.*?\)", side or "")]
        for side in match.groups()
    )
    if unknown := {name for term in outputs for name in term}.difference(*inputs):
        what = f"no input of {layout!r} has the dimension `{min(unknown)}`."
        raise Refusal(what, "pass an array of that size as a further input.")
    if len(inputs + outputs) != arity:
        what = f"the layout {layout!r} does not have {arity} terms."
        raise Refusal(what, "give one for each parameter, outputs included.")
    return inputs, outputs
