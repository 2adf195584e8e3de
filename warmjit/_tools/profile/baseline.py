"""Compares a profile with the JSON of an earlier one."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from warmjit._base.errors import ConfigError, message
from warmjit._tools.profile import json_output
from warmjit._tools.profile.recording import SIDES

_MAX_SIZE = 256 * 2**20
#: Growth of fewer seconds than this is noise, whatever percentage it makes.
_NOISE_SECONDS = 0.1
_MAX_NAMES = 5


@dataclass(frozen=True)
class Figures:
    """The figures of a profile that are compared with a baseline."""

    #: For each side, the number of compiles of each function.
    compiles: Mapping[str, Counter[str]]
    #: The total time of the cold side.
    seconds: float


def read(path: str) -> Figures:
    """Read the figures from a saved profile. Raise ConfigError if the file holds none."""
    fix = "make one with `warmjit profile --save FILE ...`."
    with open(path, "rb") as file:
        text = file.read(_MAX_SIZE + 1)
    if len(text) > _MAX_SIZE:
        raise ConfigError(message(path, f"a baseline can have {_MAX_SIZE >> 20} MiB at most.", fix))
    try:
        profile = json.loads(text)
        version = profile["version"]
        if version != json_output.VERSION:
            what = f"it has version {version!r}, and this release reads {json_output.VERSION}."
            raise ConfigError(message(path, what, fix))
        return figures_of(profile)
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        raise ConfigError(message(path, "this is not the JSON of a profile.", fix)) from None


def figures_of(profile: Mapping[str, Any]) -> Figures:
    """Return the figures in a profile's JSON."""
    compiles: dict[str, Counter[str]] = {side: Counter() for side in SIDES}
    for row in profile["rows"]:
        for side in (side for side in SIDES if row[side]):
            compiles[side][f"{row['module']}.{row['function']}"] += int(row[side]["compiles"])
    seconds = float(profile["cold"]["seconds"])
    if not 0 <= seconds < math.inf:
        raise ValueError
    return Figures(compiles, seconds)


def compare(
    old: Figures, new: Figures, threshold: float, extra_compiles: int
) -> tuple[bool, list[str]]:
    """Return whether `new` has grown past a limit, and a line of text about each figure.

    The cold time may grow by the fraction `threshold`, and each side may have `extra_compiles` more
    compiles.
    """
    lines, has_grown = [], False
    for side in SIDES:
        before, now = old.compiles[side], new.compiles[side]
        line = f"{side.capitalize()} compiles: {before.total():,} -> {now.total():,}"
        if now.total() > before.total() + extra_compiles:
            more = [f"{name} +{count}" for name, count in (now - before).most_common(_MAX_NAMES)]
            line = f"FAILED. {line}, past the limit of +{extra_compiles}: {', '.join(more)}"
            has_grown = True
        lines.append(line)
    line = f"Cold compile time: {old.seconds:.2f} s -> {new.seconds:.2f} s"
    if new.seconds > old.seconds + max(old.seconds * threshold, _NOISE_SECONDS):
        line = f"FAILED. {line}, past the limit of +{threshold * 100:g}%"
        has_grown = True
    return has_grown, [*lines, line]
