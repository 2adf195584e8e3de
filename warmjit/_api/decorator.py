"""The `@jit` decorator."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from warmjit._base.errors import ConfigError, Refusal, caller, message, place_of
from warmjit._base.post_import import when_imported
from warmjit._program import options as target_options
from warmjit._program.function import Function

_TARGETS = {"cpu": "cpu", "cuda": "gpu", "vulkan": "gpu", "gpu": "gpu"}

# Forks and signals must respect numba's locks even in a program that gives warmjit only kernels.
# The CPU target describes those locks, and numba imports llvmlite before it creates any of them.
if sys.modules.get("llvmlite", "absent") is not None:  # None forbids its import.
    when_imported("llvmlite", lambda _: importlib.import_module("warmjit._numba"))


def jit(
    fn: Any = None,
    *,
    specialize: Iterable[str] = (),
    target: str = "cpu",
    device: bool = False,
    max_variants: int = 64,
    **options: Any,
) -> Any:
    """Compile a function once for each set of argument types and constants, and cache it on disk.

    The first argument is the function, or the signatures to confine it to, as in numba.
    `specialize` names the arguments to treat as constants: `"n"`, `"x.shape"` or `"x.shape[1]"`.
    `target` is `"cpu"`, `"cuda"`, `"vulkan"`, or `"gpu"` for whichever of those two is in use.
    `device=True` marks a GPU helper that returns a value. Past `max_variants` sets of constants,
    the function warns and goes generic where that is safe.
    Other options are those of `numba.njit` or, on a GPU, `fastmath`, `floats`, `debug`,
    `lineinfo`, `max_registers` and `launch_bounds`.

    Decorating imports no compiler and touches no disk, unless CPU signatures ask for it.
    """
    fn = options.pop("signature_or_function", fn)
    if fn is None or _may_be_signature(fn):
        settings = {"target": target, "device": device, "max_variants": max_variants, **options}
        settings |= {} if fn is None else {"signature": fn}
        return functools.partial(jit, specialize=_names(specialize), **settings)
    if not isinstance(fn, FunctionType):
        what = f"@jit takes a Python function, but got a {type(fn).__name__}."
        fix = "put it directly on a `def`; of a jitted function, pass `.py_func`."
        raise ConfigError(message(caller(), what, fix))
    try:
        _check(target, device, max_variants)
        declared = options.pop("signature", None)
        if target == "cpu":
            chosen = _cpu_options(options)
        else:
            chosen = _kernel_options(options, declared, fn.__code__.co_argcount)
    except Refusal as refusal:
        raise ConfigError(message(place_of(fn), refusal.what, refusal.fix)) from None
    function = Function(
        fn,
        target=_TARGETS[target],
        backend=None if target == _TARGETS[target] else target,
        device=bool(device),
        specialize=_names(specialize),
        options=chosen,
        maker=_maker(fn),
    )
    if function.target == "cpu":
        return _cpu_function(function, max_variants, declared)
    from warmjit._api.kernel import Kernel

    return Kernel(function, max_variants)


njit = jit


def _cpu_options(given: dict[str, Any]) -> dict[str, Any]:
    from warmjit._numba import environment

    return target_options.complete("cpu", environment.plain_options(given))


def _kernel_options(given: dict[str, Any], declared: Any, arity: int) -> dict[str, Any]:
    chosen = target_options.complete("gpu", given)
    if declared is not None:
        from warmjit._program import signatures

        chosen["signature"] = signatures.parse(declared, arity)
    return chosen


def _cpu_function(function: Function, max_variants: int, declared: Any) -> Any:
    from warmjit._api.cpu_function import CpuFunction
    from warmjit._numba import environment

    if environment.is_disabled():
        return function.py_func
    jitted = CpuFunction(function, max_variants)
    if declared not in (None, []):
        jitted._confine(declared if isinstance(declared, list) else [declared])
    return jitted


def _maker(fn: FunctionType) -> dict[str, Any] | None:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("warmjit."):
        frame = frame.f_back
    if frame.f_globals is fn.__globals__:
        return None
    return {name: frame.f_globals.get(name) for name in ("__name__", "__file__", "__spec__")}


def _may_be_signature(value: Any) -> bool:
    return isinstance(value, (str, list, tuple)) or type(value).__name__ == "Signature"


def _names(specialize: Any) -> tuple[Any, ...]:
    if specialize is None:
        return ()
    single = isinstance(specialize, str) or not isinstance(specialize, Iterable)
    return (specialize,) if single else tuple(specialize)


def _check(target: object, device: bool, max_variants: object) -> None:
    if not isinstance(target, str) or target not in _TARGETS:
        raise Refusal(f"there is no target {target!r}.", f"choose among: {', '.join(_TARGETS)}.")
    if device and target == "cpu":
        raise Refusal("`device=True` marks a GPU function.", 'add target="cuda", or drop it.')
    if type(max_variants) is not int or max_variants < 0:
        raise Refusal(f"`max_variants` cannot be {max_variants!r}.", "pass a count, such as 64.")
