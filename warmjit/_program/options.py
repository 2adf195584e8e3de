"""The options of each target, in one spelling each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from warmjit._errors import Refusal
from warmjit._program import library

DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "cpu": {
        "boundscheck": False,
        "error_model": "python",
        "fastmath": False,
        "forceinline": False,
        "inline": "never",
        "locals": {},
        "nogil": False,
        "parallel": False,
    },
    "cuda": {},
}

# Accepted for numba's sake: warmjit always caches, and never uses object mode.
_IGNORED = ("cache", "nopython")
_FLAGS = ("boundscheck", "forceinline", "nogil")
_CHOICES = {"error_model": ("python", "numpy"), "inline": ("never", "always")}
_KINDS = {"fastmath": (bool, set, dict), "parallel": (bool, dict), "locals": (dict,)}


def complete(target: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of `target`, so that an unset option and its default share a key.

    It also keeps numba from handing a caller's `fastmath` and `error_model` down to a callee,
    which would make the callee's results depend on who called it first.
    """
    options = dict(DEFAULTS[target])
    for name, value in given.items():
        if name in _IGNORED or (value is None and name in options):
            continue
        if name not in options:
            known = ", ".join(["specialize", "target", "device", "max_variants", *options])
            raise Refusal(f"target {target!r} has no option `{name}`.", f"choose among: {known}.")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise Refusal(f"`{name}` cannot be {value!r}.", f"choose among {_CHOICES[name]}.")
        if name in ("fastmath", "parallel") and type(value) is int:
            value = bool(value)
        if name in _KINDS and not isinstance(value, _KINDS[name]):
            kinds = " or ".join(kind.__name__ for kind in _KINDS[name])
            raise Refusal(f"`{name}` cannot be {value!r}.", f"pass a {kinds}.")
        if isinstance(value, (set, dict)) and not all(isinstance(key, str) for key in value):
            raise Refusal(f"`{name}` cannot be {value!r}.", "use names, as strings.")
        if name == "locals" and not all(map(library.numba_type_key, value.values())):
            raise Refusal(f"`locals` cannot be {value!r}.", "give types such as numba.float32.")
        options[name] = bool(value) if name in _FLAGS else value
    return options
