"""Compares a profile with the JSON of an earlier one."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from warmjit._base.errors import ConfigError, message
from warmjit._tools.profile import data
from warmjit._tools.profile.summary import SIDES

_MAX_SIZE = 256 * 2**20
#: Growth of fewer seconds than this is noise, whatever share it is.
NOISE = 0.1
_MOST_NAMES = 5


@dataclass(frozen=True)
class Figures:
    #: By side.
    compiles: Mapping[str, Counter[str]]
    seconds: float


def read(path: str) -> Figures:
    fix = "make one with `warmjit profile --save FILE ...`."
    with open(path, "rb") as file:
        text = file.read(_MAX_SIZE + 1)
    if len(text) > _MAX_SIZE:
        raise ConfigError(message(path, f"a baseline can have {_MAX_SIZE >> 20} MiB at most.", fix))
    try:
        facts = json.loads(text)
        if facts["version"] != data.VERSION:
            what = f"it has version {facts['version']!r}, and this release reads {data.VERSION}."
            raise ConfigError(message(path, what, fix))
        return figures(facts)
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        raise ConfigError(message(path, "this is not the JSON of a profile.", fix)) from None


def figures(facts: Mapping[str, Any]) -> Figures:
    compiles: dict[str, Counter[str]] = {side: Counter() for side in SIDES}
    for row in facts["rows"]:
        for side in (side for side in SIDES if row[side]):
            compiles[side][f"{row['module']}.{row['function']}"] += int(row[side]["compiles"])
    if not 0 <= (seconds := float(facts["cold"]["seconds"])) < math.inf:
        raise ValueError
    return Figures(compiles, seconds)


def compare(old: Figures, new: Figures, share: float, extra: int) -> tuple[bool, list[str]]:
    """Whether it has grown past either limit, and a line on each figure."""
    lines, has_grown = [], False
    for side in SIDES:
        before, now = old.compiles[side], new.compiles[side]
        line = f"{side.capitalize()} compiles: {before.total():,} -> {now.total():,}"
        if now.total() > before.total() + extra:
            more = [f"{name} +{count}" for name, count in (now - before).most_common(_MOST_NAMES)]
            line, has_grown = f"FAILED. {line}, past the limit of +{extra}: {', '.join(more)}", True
        lines.append(line)
    line = f"Cold compile time: {old.seconds:.2f} s -> {new.seconds:.2f} s"
    if new.seconds > old.seconds + max(old.seconds * share, NOISE):
        line, has_grown = f"FAILED. {line}, past the limit of +{share * 100:g}%", True
    return has_grown, [*lines, line]
