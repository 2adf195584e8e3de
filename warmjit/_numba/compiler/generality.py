"""Decides whether unspecialized code could give other results than specialized code would."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warmjit._numba.compiler import pipeline
from warmjit._specialize import narrowing

if TYPE_CHECKING:
    from warmjit._numba.compiler.units import Unit

#: The key, in the metadata of a result from a record, of the answer for it and for its callees.
COULD_DIFFER = "warmjit_could_differ"


def could_differ(unit: Unit) -> bool:
    """Whether a unit's unspecialized code could give other results than specialized code."""
    options = unit.partial.snapshot.function.options
    if options["fastmath"]:
        return True  # A constant lets the optimizer round differently.
    metadata = [each.metadata for each in unit.clone.overloads.values()]
    if any(each.get(COULD_DIFFER) for each in metadata):
        return True
    unknown = [narrowing.UNNAMED]
    compiled = (each for each in metadata if COULD_DIFFER not in each)
    unified = {name for each in compiled for name in each.get(pipeline.UNIFIED, unknown)}
    if options["inline"] != "never":
        unified.add(narrowing.UNNAMED)  # It is typed as part of its caller, under other names.
    return unit.residual is not None and narrowing.could_narrow(unit.residual, unified)
