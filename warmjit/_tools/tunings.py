"""Describes a tuning in text, for the commands and the profile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from warmjit._base.errors import printable


def trials(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each candidate's label, seconds and rejection, and whether it is the winner.

    `report` is that of a tuning's entry. Whatever is malformed in it is left out.
    """
    listed, found = report.get("trials"), []
    for at, each in enumerate(listed if isinstance(listed, list) else ()):
        match each:
            case {"values": dict(values), "seconds": float() | None, "rejected": str() | None}:
                label = ", ".join(f"{name}={value}" for name, value in values.items())
                known = {name: each[name] for name in ("seconds", "rejected")}
                found.append({"label": label, **known, "is_best": at == report.get("best")})
    return found


def winner(report: Mapping[str, Any]) -> str:
    """Return the winner's values, as in `tile=32`."""
    return next((each["label"] for each in trials(report) if each["is_best"]), "")


def lines(report: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Return the lines of a table of the candidates, with the headings first."""
    found = trials(report)
    best = next((each["seconds"] for each in found if each["is_best"]), None)
    rows = [
        (
            printable(each["label"]),
            f"{each['seconds'] * 1e6:,.1f}" if each["seconds"] else "-",
            f"{each['seconds'] / best:.2f}" if each["seconds"] and best else "-",
            "winner" if each["is_best"] else printable(each["rejected"] or ""),
        )
        for each in found
    ]
    return [("candidate", "microseconds", "ratio", ""), *rows]
