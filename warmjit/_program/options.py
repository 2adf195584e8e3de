"""Checks a decorator's options, and gives each value one spelling, so equal ones share a key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._program import library

#: The options of each target, with their defaults.
DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "cpu": {
        "_nrt": True,
        "boundscheck": False,
        "debug": False,
        "error_model": "python",
        "fastmath": False,
        "forceinline": False,
        "inline": "never",
        "locals": {},
        "no_rewrites": False,
        "nogil": False,
        "parallel": False,
        "pipeline_class": None,
    },
    "gpu": {
        "debug": False,
        "fastmath": False,
        "floats": "double",
        "launch_bounds": None,
        "lineinfo": False,
        "link": (),
        "max_registers": None,
    },
}

_OF_DECORATOR = ("specialize", "tune", "background", "target", "device", "max_variants")
# These are accepted because numba takes them: warmjit always caches, never uses object mode,
# and leaves inlining and optimizing kernels to NVRTC.
_IGNORED = {
    "cpu": ("cache", "nopython", "looplift", "no_cfunc_wrapper", "no_cpython_wrapper"),
    "gpu": ("cache", "nopython", "forceinline", "inline", "lto", "opt", "shared_memory_carveout"),
}
_IGNORED_IF_OFF = {"cpu": ("forceobj",), "gpu": ("boundscheck", "extensions")}
#: In numba, a function that leaves one of these unset takes its caller's.
INHERITED = ("fastmath", "error_model")
_FLAGS = ("_nrt", "boundscheck", "debug", "forceinline", "lineinfo", "no_rewrites", "nogil")
_CHOICES = {
    "error_model": ("python", "numpy"),
    "floats": ("double", "single"),
    "inline": ("never", "always"),
}
# The most threads in a block, blocks on a multiprocessor, and blocks in a cluster.
_MAX_LAUNCH_BOUNDS = (1024, 32, 16)
_KINDS = {"fastmath": (bool, set, dict), "parallel": (bool, dict), "locals": (dict,)}


class Loop(NamedTuple):
    """How `vectorize` or `guvectorize` applies a function to arrays."""

    #: Such as "(n),()->(n)". None for a function of scalars.
    layout: str | None
    #: The value that a reduction starts from, as numba's `identity` option gives it.
    identity: int | str | None
    parallel: bool = False
    #: The positions of the inputs that the function writes to.
    writable: tuple[int, ...] = ()


class Export(NamedTuple):
    """How a GPU function is compiled for other code to use. Its option `export` holds these."""

    symbol: str
    #: "c" or "numba".
    abi: str
    #: "ptx" or "ltoir".
    output: str


def complete(target: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return every option of a target, with defaults for those not given. Raises Refusal.

    So an unset option and its default share a key. Setting them all also keeps numba from handing
    a caller's `fastmath` and `error_model` down to a callee, which would make the callee's results
    depend on who called it first.
    """
    options: dict[str, Any] = {k: {} if v == {} else v for k, v in DEFAULTS[target].items()}
    for name, value in given.items():
        if name in _IGNORED[target] or (value is None and name in options):
            continue
        if name in _IGNORED_IF_OFF[target] and not value:
            continue
        if name not in options:
            public = [option for option in options if not option.startswith("_")]
            known = ", ".join([*_OF_DECORATOR, *public])
            raise Refusal(
                f"a {target.upper()} function has no option `{name}`.", f"choose among: {known}."
            )
        options[name] = _checked(target, name, value)
    return options


def is_known(target: str, name: str) -> bool:
    """Whether `jit` takes an option of this name for a target."""
    tables = (_OF_DECORATOR, DEFAULTS[target], _IGNORED[target], _IGNORED_IF_OFF[target])
    return any(name in table for table in tables)


def without_defaults(target: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that differ from their defaults.

    An option that the program has deleted from `targetoptions` is returned as `...`.
    """
    defaults = DEFAULTS[target]
    if options == defaults:
        return {}
    changed = {name: value for name, value in options.items() if value != defaults.get(name, ...)}
    return dict.fromkeys(defaults.keys() - options, ...) | changed


def _checked(target: str, name: str, value: Any) -> Any:
    """Return an option's value in its one spelling. Raises Refusal."""
    if name in ("fastmath", "parallel") and type(value) is int:
        value = bool(value)
    if fix := _fix_for(name, value):
        raise Refusal(f"`{name}` cannot be {value!r}.", fix)
    if name == "fastmath" and target == "gpu" and not isinstance(value, bool):
        raise Refusal(f"`{name}` cannot be {value!r} on a GPU.", "pass True or False.")
    if name == "launch_bounds":
        return _launch_bounds(value)
    if name == "link":
        from warmjit._program import linking

        return linking.linkables(value)
    return bool(value) if name in _FLAGS else value


def _fix_for(name: str, value: Any) -> str | None:
    """Return what to tell the user if an option cannot have this value, and otherwise None."""
    is_cost_model = name == "inline" and callable(value)
    if name in _CHOICES and value not in _CHOICES[name] and not is_cost_model:
        return f"choose among {_CHOICES[name]}."
    if name in _KINDS and not isinstance(value, _KINDS[name]):
        return f"pass a {' or '.join(kind.__name__ for kind in _KINDS[name])}."
    if isinstance(value, (set, dict)) and not all(isinstance(key, str) for key in value):
        return "use names, as strings."
    if name == "pipeline_class" and not isinstance(value, type):
        return "pass a subclass of numba's compiler."
    if name == "locals" and not all(map(library.is_numba_type, value.values())):
        return "give types such as numba.float32."
    if name == "max_registers" and not _is_count(value, 255):
        return "pass a number from 1 to 255."
    return None


def _is_count(value: Any, most: int) -> bool:
    return (
        isinstance(value, (int, np.integer)) and type(value) is not bool and 1 <= int(value) <= most
    )


def _launch_bounds(value: Any) -> tuple[int, ...]:
    """Return `launch_bounds` as a tuple of one to three integers. Raises Refusal."""
    bounds = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    if not 1 <= len(bounds) <= 3 or not all(map(_is_count, bounds, _MAX_LAUNCH_BOUNDS)):
        fix = (
            "pass the most threads per block, up to 1024, or (threads, blocks per multiprocessor)."
        )
        raise Refusal(f"`launch_bounds` cannot be {value!r}.", fix)
    return tuple(map(int, bounds))
