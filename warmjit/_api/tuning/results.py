"""The public view of a tuning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from warmjit._program import constants
from warmjit._program.candidates import Candidate


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What a tuning found out about one candidate.

    Attributes:
        values: The candidate's value for each tuned name.
        seconds: The typical time of one run, or None if it was not timed.
        rejected: Why it could not win whatever its time, or None if it could.
    """

    values: Mapping[str, Any]
    seconds: float | None
    rejected: str | None


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The choice among a function's candidates, for one kind of call on one model of device.

    Attributes:
        best: The values that such calls use.
        trials: One for each candidate, in the order of `tune`. It is empty if nothing was timed,
            and `best` is then the reference.
    """

    best: Mapping[str, Any]
    trials: tuple[Trial, ...]


def tuning_of(
    best: Candidate, candidates: Sequence[Candidate], trials: Sequence[Mapping[str, Any]]
) -> Tuning:
    """Return the view of a tuning, given the trials that its entry lists."""
    return Tuning(
        best=_view(best),
        trials=tuple(
            Trial(values=_view(values), seconds=x["seconds"], rejected=x["rejected"])
            for values, x in zip(candidates, trials, strict=False)
        ),
    )


def _view(candidate: Candidate) -> Mapping[str, Any]:
    return MappingProxyType({name: constants.thaw(value) for name, value in candidate.items()})
