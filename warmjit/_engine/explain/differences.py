"""Puts into words how two keys differ.

Each part of a key has a label, such as `code`, `global TAPS` or `callee window: default bias`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from warmjit._base.formatting import short
from warmjit._cache.entry_file import StoredEntry
from warmjit._program.request import EXTENSION, NAMES, ORDER

#: The label prefixes of the parts that come from the call, and not from the program or machine.
_CALL_PREFIXES = ("argument ", "constant ")
_CALLEE_LABEL = re.compile(r"(callee .*?): (.*)", re.DOTALL)
_DISPLAY_NAMES = {
    "python": "Python",
    "gpu": "GPU",
    "cpu": "CPU",
    "nvrtc": "NVRTC",
    "numpy": "NumPy",
}
#: The causes for the parts whose values would mean nothing to a user.
_PHRASES = {
    "links": "a name stands for another function or class",
    "lines": "line numbers changed, and `debug` or `lineinfo` puts them in the code",
    "files": "the file's path changed, and `debug` or `lineinfo` puts it in the code",
    "variables": "a parameter or variable was renamed, and its name can affect the code",
    "returns": "the declared return type changed",
}
UNSPECIALIZED = "generic code, past `max_variants`"
#: These parts change along with most others, so they are reported only if nothing else changed.
_SECONDARY_LABELS = ("files", "lines", "links", "variables")
_MAX_SHOWN = 60


class KeySummary(NamedTuple):
    """All that an explanation needs to know about a stored entry, or about a miss."""

    lookup: str
    target: str
    #: The function's module and qualified name, which are not in the key.
    function: str
    script: str
    time: float
    #: The digest of each part of the key, by the part's label.
    digests: Mapping[str, str]
    #: The values of those parts that can be shown, by label.
    shown: Mapping[str, str]
    toolchain: Mapping[str, str]
    #: None for a miss, until it is known which entry's conditions to evaluate.
    conditions: Mapping[str, str] | None


def summary_of(entry: StoredEntry) -> KeySummary:
    """Return the key summary of a stored entry."""
    function, script, time = entry.manifest.origin or (entry.name, "", 0.0)
    digests, shown = split(entry.parts)
    return KeySummary(
        lookup=entry.lookup,
        target=entry.target,
        function=function,
        script=script,
        time=time,
        digests=digests,
        shown=shown,
        toolchain=entry.toolchain,
        conditions=entry.conditions,
    )


def split(parts: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Split the result of `parts.of` into the digests and the values that can be shown."""
    digests, shown = {}, {}
    for label, text in parts.items():
        digests[label], _, value = text.partition(" ")
        if value:
            shown[label] = value
    return digests, shown


def distance(old: KeySummary, new: KeySummary) -> tuple[bool, int, float]:
    """Return a sort key that is least for the entry `old` which best explains the miss `new`.

    An entry for the same types and constants is best, however much else has changed. After that
    come the fewest differences, and then the latest entry.
    """
    old = _with_parameters_of(new, old)
    labels = {label for label, _ in old.digests.items() ^ new.digests.items()}
    count = len(labels) + int(old.toolchain != new.toolchain)
    return any(label.startswith(_CALL_PREFIXES) for label in labels), count, -old.time


def between(old: KeySummary, new: KeySummary) -> list[str]:
    """Return a cause for each difference between two keys that does not follow from another."""
    old = _with_parameters_of(new, old)
    labels = [k for k in {**new.digests, **old.digests} if old.digests.get(k) != new.digests.get(k)]
    if "python" in labels:  # Another version of Python has other bytecode.
        labels = [label for label in labels if not _is_code(label)]
    if "released" in labels:  # This part lists the dynamic parameters, which were constants.
        labels = [label for label in labels if not label.startswith(_CALL_PREFIXES)]
    causes = [*_toolchain_changes(old, new), *_program_changes(old, new, labels)]
    causes = causes or [_PHRASES[label] for label in _SECONDARY_LABELS if label in labels]
    return [*dict.fromkeys(causes or _condition_changes(old, new))]


def _with_parameters_of(new: KeySummary, old: KeySummary) -> KeySummary:
    """Return `old` with the labels of `new` for its arguments, if they were only renamed."""
    before, now = ([k for k in each.digests if k.startswith("argument ")] for each in (old, new))
    is_same_code = all(old.digests.get(k) == new.digests.get(k) for k in ("code", "released"))
    if before == now or len(before) != len(now) or not is_same_code:
        return old
    digests = {label: text for label, text in old.digests.items() if label not in before}
    shown = dict(old.shown)
    for was, label in zip(before, now, strict=True):
        # A digest covers its label, so the types are compared by the names that are shown.
        shown[label] = old.shown.get(was, "")
        digests[label] = new.digests[label] if shown[label] == new.shown.get(label) else ""
    return old._replace(digests=digests, shown=shown)


def _toolchain_changes(old: KeySummary, new: KeySummary) -> Iterator[str]:
    if not new.toolchain:
        return
    is_same_numpy = old.toolchain.get("numpy") == new.toolchain.get("numpy")
    for name in {**new.toolchain, **old.toolchain}:
        before, now = old.toolchain.get(name, "unknown"), new.toolchain.get(name, "unknown")
        if before == now:
            continue
        if name != "numpy loops":
            yield f"{_DISPLAY_NAMES.get(name, name)} {before} -> {now}"
        elif is_same_numpy:
            yield "the loops of NumPy's ufuncs changed"


def _program_changes(old: KeySummary, new: KeySummary, labels: list[str]) -> Iterator[str]:
    """Yield the causes for the changed parts `labels`, of the function and of its callees."""
    edited = {_owner(label) for label in labels if _is_code(label)}
    in_both_keys = {*map(_owner, old.digests)} & {*map(_owner, new.digests)}
    for label in labels:
        owner, part = _split_label(label)
        if owner not in in_both_keys:
            # An edit already explains why a callee came or went.
            if part == "code" and not edited & in_both_keys:
                verb = "now calls" if label in new.digests else "no longer calls"
                yield f"{verb} {_callee_name(owner, old, new)}"
        elif part == "code":
            yield f"callee {_callee_name(owner, old, new)} changed" if owner else "its code changed"
        elif label not in _SECONDARY_LABELS:
            # Likewise, an edit explains why a function reads more or fewer values.
            came_or_went = label not in old.digests or label not in new.digests
            is_value = part.startswith(("global ", "closure ", "default ", *_CALL_PREFIXES))
            if not (came_or_went and is_value and owner in edited):
                prefix = f"callee {_callee_name(owner, old, new)}: " if owner else ""
                yield prefix + _describe_change(label, part, old, new)


def _describe_change(label: str, part: str, old: KeySummary, new: KeySummary) -> str:
    """Return the cause for one changed part. `part` is its label without the callee."""
    unset = "unset" if part.startswith(("option ", "NUMBA_", "LLVMLITE_", "specialize")) else None
    before, now = (
        short(each.shown.get(label, ""), _MAX_SHOWN) if label in each.digests else unset
        for each in (old, new)
    )
    kind, _, name = part.partition(" ")
    if part == "released":
        return UNSPECIALIZED if now else "specialized code, not generic"
    if part == "variant":
        return f"the launch needs the {now} variant"
    if part == "cpu" and not (before and now):
        # Only a portable level is shown, so a side without a value is a native CPU.
        if before or now:
            return f"CPU {before or 'native'} -> {now or 'native'}"
        return "CPU another model -> this one"
    if now and before != now and kind == "constant":
        return f"new constant {name}={now}"
    if now and before != now and kind == "argument":
        return f"new type of {name}: {now}"
    if before and now and before != now:
        is_tool = part in (*_DISPLAY_NAMES, "warmjit")
        subject = _DISPLAY_NAMES.get(part, part) if is_tool else f"{part}:"
        return f"{subject} {before} -> {now}"
    if part == "warmjit":
        return "warmjit's own files changed"
    if label not in new.digests and kind in ("constant", "argument"):
        return f"{name} is no longer {'a constant' if kind == 'constant' else 'an argument'}"
    return _PHRASES.get(part) or f"{_DISPLAY_NAMES.get(part, part)} changed"


def _condition_changes(old: KeySummary, new: KeySummary) -> list[str]:
    if new.conditions is None:
        return []
    before, now = old.conditions or {}, new.conditions
    return [
        _describe_condition(label, before.get(label), now.get(label))
        for label in {**before, **now}
        if before.get(label) != now.get(label)
    ]


def _describe_condition(label: str, before: str | None, now: str | None) -> str:
    """Return the cause for one changed condition. None means that a side lacks the condition."""
    if label.startswith("source of "):
        state = "was missing, and is now there" if now is None else "is now missing"
        return f"the {label.rpartition('#')[0]} {state}"
    if label in (NAMES, ORDER):
        return _PHRASES["variables"]
    if label.startswith("monkeypatch of "):
        return f"{label.removeprefix('monkeypatch of ')} is monkeypatched"
    if not label.startswith(EXTENSION):
        return f"{label}: {before} -> {now}"
    if _unordered(before or "") == _unordered(now or ""):
        return f"an {label} was registered in another order"
    if now is None:
        return f"an {label} was removed"
    return f"an {label} was added" if before is None else f"an {label} changed"


def _unordered(condition: str) -> list[str]:
    """Return the digests in an extension's condition, without their order or their positions."""
    return sorted(word.partition("@")[0] for word in condition.split())


def _split_label(label: str) -> tuple[str, str]:
    """Split a label into the callee that owns it, or "" for the function itself, and the rest."""
    found = _CALLEE_LABEL.fullmatch(label)
    return (found[1], found[2]) if found else ("", label)


def _owner(label: str) -> str:
    return _split_label(label)[0]


def _is_code(label: str) -> bool:
    return _split_label(label)[1] == "code"


def _callee_name(owner: str, old: KeySummary, new: KeySummary) -> str:
    """Return the module and qualified name of a callee, if either key has them."""
    label = f"{owner}: code"
    return new.shown.get(label) or old.shown.get(label) or owner.removeprefix("callee ")
