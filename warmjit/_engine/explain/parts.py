"""Prepares what an entry keeps of each part of its key: a digest, and perhaps the value.

The value is kept only for small numbers, names and settings. A string or an array may be large, or
a secret.
"""

from __future__ import annotations

import re
import struct
from typing import TYPE_CHECKING

import numpy as np

import warmjit
from warmjit._base.errors import module_of
from warmjit._cache.key import Key
from warmjit._program.constants import show

if TYPE_CHECKING:
    from warmjit._engine.lookup import Lookup

_MAX_SHOWN = 60
_MAX_ITEMS = 8
#: The first item in the text of a tuple, which names its type.
_TUPLE = "builtins.tuple"
_SETTING_LABEL = re.compile(
    r"(callee .*?: )?(option \w+|specialize)|(NUMBA|LLVMLITE)_\w+|gpu|variant|released"
)
_VALUE_LABEL = re.compile(r"(callee .*?: )?(global|closure|default) .*")
_SCALAR = re.compile(r"(bool|u?int\d+|float\d+|complex\d+) ([0-9a-f]+)")


def of(lookup: Lookup) -> dict[str, str]:
    """Return each part of a lookup's key by label: its digest, then a space and any kept value."""
    key, request = lookup.key, lookup.request
    # People know an argument by its name, where the key has its position.
    named = {f"argument {at}": f"argument {name}" for at, name in enumerate(request.call.arguments)}
    texts = {named.get(label, label): text for label, text in key.texts.items()}
    shown = {label: _shown(label, text) for label, text in texts.items()}
    shown["cpu"] = request.cpu_level
    for name, kind in zip(request.call.arguments, request.signature, strict=True):
        shown[f"argument {name}"] = kind
    for text, value in request.call.constants.items():
        shown[f"constant {text}"] = show(value)
    for label, snapshot in request.program.callees().items():
        py_func = snapshot.function.py_func
        shown[f"{label}: code"] = f"{module_of(py_func)}.{py_func.__qualname__}"
    digests = Key(texts, "").parts
    return {label: f"{digest} {shown[label] or ''}".rstrip() for label, digest in digests.items()}


def _shown(label: str, text: str) -> str | None:
    """Return the readable value of the part whose text in the key is `text`, if it may be kept."""
    found = None
    if _VALUE_LABEL.fullmatch(label):
        found = _decode(text)
    elif _SETTING_LABEL.fullmatch(label):
        found = _decode(text, is_setting=True) or text
    elif label == "python":
        found = re.sub(r"^cpython-3(\d+) .*", r"3.\1", text)
    elif label == "warmjit":
        found = warmjit.__version__  # It is not in the key, but tells people more than a digest.
    return found if found and len(found) <= _MAX_SHOWN else None


def _decode(text: str, is_setting: bool = False) -> str | None:
    """Return a readable form of a value, or None if the value may not be kept.

    The value is decoded from its text in the key, so that the two cannot disagree. Only the value
    of a setting may hold strings.
    """
    if text in ("True", "False", "None", "missing") or (is_setting and text[:1] == "'"):
        return text
    if re.fullmatch(r"-?0x[0-9a-f]{1,8}", text):  # A longer number could be a secret.
        return str(int(text, 16))
    if found := re.fullmatch(r"(float|complex) ([0-9a-f]{32})", text):
        real, imaginary = struct.unpack("<dd", bytes.fromhex(found[2]))
        return repr(real if found[1] == "float" else complex(real, imaginary))
    if found := _SCALAR.fullmatch(text):
        value = np.frombuffer(bytes.fromhex(found[2]), found[1])[0]
        is_long = value.dtype.kind in "iu" and abs(int(value)) >= 2**32
        return None if is_long else f"{found[1]}({value})"
    items = _split_joined(text)
    if items is None or len(items) > _MAX_ITEMS + 1:
        return None
    if not is_setting:
        if items[:1] != [_TUPLE]:
            return None
        items = items[1:]
    shown = [_decode(item, is_setting) for item in items]
    listed = ", ".join(filter(None, shown))
    if len(shown) == 1:
        listed += ","
    return f"({listed})" if all(shown) else None


def _split_joined(text: str) -> list[str] | None:
    """Undo `values.joined`, or return None if `text` is not one of its results."""
    if not re.match(r"\(\d+:", text):
        return None
    items, at = [], 1
    while found := re.compile(r"(\d+):").match(text, at):
        at = found.end() + int(found[1])
        items.append(text[found.end() : at])
    return items if text[at:] == ")" else None
