"""Puts into words how two keys differ."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from warmjit._base.formatting import short
from warmjit._cache.entry_file import StoredEntry
from warmjit._program.request import EXTENSION

#: The parts that come from the call, and not from the program or the machine.
_OF_CALL = ("argument ", "constant ")
_CALLEE = re.compile(r"(callee .*?): (.*)", re.DOTALL)
_NAMES = {"python": "Python", "gpu": "GPU", "cpu": "CPU", "nvrtc": "NVRTC", "numpy": "NumPy"}
_PHRASES = {
    "links": "a name stands for another function or class",
    "lines": "line numbers changed, and `debug` or `lineinfo` puts them in the code",
    "files": "the file's path changed, and `debug` or `lineinfo` puts it in the code",
    "returns": "the declared return type changed",
}
GENERIC = "generic code, past `max_variants`"
_MAX_SHOWN = 60


class KeySummary(NamedTuple):
    """All of an entry, or of a miss, that an explanation needs."""

    lookup: str
    target: str
    #: The function's module and qualified name, which are not in the key.
    function: str
    script: str
    time: float
    #: By label: the digest, and the value if it can be shown.
    digests: Mapping[str, str]
    shown: Mapping[str, str]
    toolchain: Mapping[str, str]
    #: None for a miss, until it is known which entry's questions to ask.
    conditions: Mapping[str, str] | None


def summary_of(record: StoredEntry) -> KeySummary:
    function, script, time = record.manifest.origin or (record.name, "", 0.0)
    digests, shown = split(record.parts)
    return KeySummary(
        *(record.lookup, record.target, function, script, time, digests, shown),
        *(record.toolchain, record.conditions),
    )


def split(parts: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    pairs = {label: text.partition(" ")[::2] for label, text in parts.items()}
    return {k: v[0] for k, v in pairs.items()}, {k: v[1] for k, v in pairs.items() if v[1]}


def distance(old: KeySummary, new: KeySummary) -> tuple[bool, int, float]:
    """An entry for the same call tells most, however much else has changed. Then the latest."""
    labels = {label for label, _ in old.digests.items() ^ new.digests.items()}
    count = len(labels) + (old.toolchain != new.toolchain)
    return any(label.startswith(_OF_CALL) for label in labels), count, -old.time


def between(old: KeySummary, new: KeySummary) -> list[str]:
    labels = [k for k in {**new.digests, **old.digests} if old.digests.get(k) != new.digests.get(k)]
    if "python" in labels:  # Bytecode differs with it.
        labels = [label for label in labels if _owner(label)[1] != "code"]
    if "released" in labels:  # Constants become arguments with it.
        labels = [label for label in labels if not label.startswith(_OF_CALL)]
    causes = [*_tools(old, new), *_program(old, new, labels)]
    # These follow from most other changes, and so are news only by themselves.
    causes = causes or [_PHRASES[label] for label in ("files", "lines", "links") if label in labels]
    return [*dict.fromkeys(causes or _conditions(old, new))]


def _tools(old: KeySummary, new: KeySummary) -> Iterator[str]:
    for name in {**new.toolchain, **old.toolchain} if new.toolchain else ():
        before, now = (each.toolchain.get(name, "unknown") for each in (old, new))
        if before != now:
            yield f"{_NAMES.get(name, name)} {before} -> {now}"


def _program(old: KeySummary, new: KeySummary, labels: list[str]) -> Iterator[str]:
    edited = {_owner(label)[0] for label in labels if _owner(label)[1] == "code"}
    both = {_owner(k)[0] for k in old.digests} & {_owner(k)[0] for k in new.digests}
    for label in labels:
        owner, part = _owner(label)
        if owner not in both:
            if part == "code" and not edited & both:
                verb = "now calls" if label in new.digests else "no longer calls"
                yield f"{verb} {_callee(owner, old, new)}"
        elif part == "code":
            yield f"callee {_callee(owner, old, new)} changed" if owner else "its code changed"
        elif label in ("links", "lines", "files"):
            continue
        elif (label in old.digests and label in new.digests) or not (
            owner in edited and part.startswith(("global ", "closure ", "default ", *_OF_CALL))
        ):
            prefix = f"callee {_callee(owner, old, new)}: " if owner else ""
            yield prefix + _part(label, part, old, new)


def _part(label: str, part: str, old: KeySummary, new: KeySummary) -> str:
    unset = "unset" if part.startswith(("option ", "NUMBA_", "LLVMLITE_", "specialize")) else None
    before, now = (
        short(each.shown.get(label, ""), _MAX_SHOWN) if label in each.digests else unset
        for each in (old, new)
    )
    kind, _, name = part.partition(" ")
    if part == "released":
        return GENERIC if now else "specialized code, not generic"
    if part == "variant":
        return f"the launch needs the {now} variant"
    if part == "cpu" and not (before and now):
        other = "native" if before or now else "another model"
        return f"CPU {before or other} -> {now or ('native' if before else 'this one')}"
    if now and before != now and kind == "constant":
        return f"new constant {name}={now}"
    if now and before != now and kind == "argument":
        return f"new type of {name}: {now}"
    if before and now and before != now:
        is_tool = part in (*_NAMES, "warmjit")
        return f"{_NAMES.get(part, part)}{':' * (not is_tool)} {before} -> {now}"
    if part == "warmjit":
        return "warmjit's own files changed"
    if label not in new.digests and kind in ("constant", "argument"):
        return f"{name} is no longer {'a constant' if kind == 'constant' else 'an argument'}"
    return _PHRASES.get(part) or f"{_NAMES.get(part, part)} changed"


def _conditions(old: KeySummary, new: KeySummary) -> list[str]:
    if new.conditions is None:
        return []
    before, now, causes = old.conditions or {}, new.conditions, []
    for label in {**before, **now}:
        if before.get(label) != now.get(label):
            if label.startswith("source of "):
                state = "is now missing" if label in now else "was missing, and is now there"
                causes.append(f"the {label.rpartition('#')[0]} {state}")
            elif label.startswith("monkeypatch of "):
                causes.append(f"{label.removeprefix('monkeypatch of ')} is monkeypatched")
            elif not label.startswith(EXTENSION):
                causes.append(f"{label}: {before.get(label)} -> {now.get(label)}")
            elif _unordered(before.get(label, "")) == _unordered(now.get(label, "")):
                causes.append(f"an {label} was registered in another order")
            else:
                state = "changed" if label in before and label in now else "was added"
                causes.append(f"an {label} {state if label in now else 'was removed'}")
    return causes


def _unordered(condition: str) -> list[str]:
    """Gives the digests in an extension's condition, without their order or their places."""
    return sorted(word.partition("@")[0] for word in condition.split())


def _owner(label: str) -> tuple[str, str]:
    """The callee that a part belongs to, if any, and the rest of its label."""
    found = _CALLEE.fullmatch(label)
    return (found[1], found[2]) if found else ("", label)


def _callee(owner: str, old: KeySummary, new: KeySummary) -> str:
    label = f"{owner}: code"
    return new.shown.get(label) or old.shown.get(label) or owner.removeprefix("callee ")
