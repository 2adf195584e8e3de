"""What a compile has reused and what it has had to compile, for reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

#: How many callees a sentence names.
_MAX_NAMES = 6


class Reuse(NamedTuple):
    """The callees and the routines of numba's that one or more compiles needed. See `Event`."""

    compiled_callees: tuple[str, ...] = ()
    reused_callees: tuple[str, ...] = ()
    compiled_routines: int = 0
    reused_routines: int = 0

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> Reuse:
        """Read the fields of an event or of a journal's use. A bad or missing one is empty."""
        names = [fields.get(name) for name in Reuse._fields[:2]]
        counts = [fields.get(name) for name in Reuse._fields[2:]]
        compiled, reused = (
            tuple(map(str, x)) if isinstance(x, list | tuple) else () for x in names
        )
        return Reuse(compiled, reused, *(x if isinstance(x, int) else 0 for x in counts))

    def as_json(self) -> dict[str, Any]:
        """Return the fields as a report's JSON has them."""
        return {k: [*v] if isinstance(v, tuple) else v for k, v in self._asdict().items()}

    def plus(self, other: Reuse) -> Reuse:
        """Return the sum for two compiles."""
        return Reuse(
            tuple(sorted({*self.compiled_callees, *other.compiled_callees})),
            tuple(sorted({*self.reused_callees, *other.reused_callees})),
            self.compiled_routines + other.compiled_routines,
            self.reused_routines + other.reused_routines,
        )

    def text(self, is_whole: bool = False) -> str:
        """Return a text such as "compiled f; reused g, h, 12 of numba's routines", or nothing."""
        most = None if is_whole else _MAX_NAMES
        sides = {
            "compiled": _listed(self.compiled_callees, self.compiled_routines, most),
            "reused": _listed(self.reused_callees, self.reused_routines, most),
        }
        return "; ".join(f"{verb} {items}" for verb, items in sides.items() if items)


def _listed(names: Sequence[str], routines: int, most: int | None) -> str:
    items = [*names[:most]]
    items += [f"{len(names) - len(items):,} more"] if len(names) > len(items) else []
    items += [f"{routines:,} of numba's routines"] if routines else []
    return ", ".join(items)
