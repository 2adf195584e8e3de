"""The `@jit` decorator, which checks its options and makes a CPU function or a kernel."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from warmjit._base.errors import ConfigError, Refusal, caller, message, place_of
from warmjit._base.post_import import when_imported
from warmjit._base.settings import simulates_cuda
from warmjit._cache import journal
from warmjit._program import options as target_options
from warmjit._program.function import Function
from warmjit._program.vocabulary import prange as prange

if TYPE_CHECKING:
    from typing import ParamSpec, TypeVar

    from warmjit._api.cpu_function import CpuFunction
    from warmjit._api.kernel import Kernel
    from warmjit._api.static_types import CpuOptions, GpuOptions, GpuTargetName, Signatures

    P = ParamSpec("P")
    R = TypeVar("R")

#: The family of each target that a user can name.
_TARGETS = {"cpu": "cpu", "cuda": "gpu", "vulkan": "gpu", "gpu": "gpu"}

# Forks and signals must respect numba's locks even in a program that gives warmjit only kernels.
# The CPU target describes those locks, and numba imports llvmlite before it creates any of them.
if sys.modules.get("llvmlite", "absent") is not None:  # None forbids its import.
    when_imported("llvmlite", lambda _: importlib.import_module("warmjit._numba"))
journal.announce_step()


@overload
def jit(
    fn: Callable[P, R], *, target: Literal["cpu"] = "cpu", **options: Unpack[CpuOptions]
) -> CpuFunction[P, R]: ...
@overload
def jit(
    fn: Signatures | None = None, *, target: Literal["cpu"] = "cpu", **options: Unpack[CpuOptions]
) -> Callable[[Callable[P, R]], CpuFunction[P, R]]: ...
@overload
def jit(
    fn: Callable[P, R], *, target: GpuTargetName, **options: Unpack[GpuOptions]
) -> Kernel[P, R]: ...
@overload
def jit(
    fn: Signatures | None = None, *, target: GpuTargetName, **options: Unpack[GpuOptions]
) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def jit(
    fn: Any = None,
    *,
    specialize: Iterable[str] | None = (),
    target: str = "cpu",
    device: bool = False,
    max_variants: int = 64,
    tune: Any = None,
    background: bool = False,
    **options: Any,
) -> Any:
    """Compile a function once for each set of argument types and constants, and cache it on disk.

    The result is a `CpuFunction`, or a `gpu.Kernel` if the target is a GPU. Decorating imports no
    compiler and touches no disk, unless signatures are given for the CPU. `njit` is another name
    for this decorator.

    Args:
        fn: The function, or the signatures to confine it to, as in numba.
        specialize: The arguments to treat as constants, each written as `"n"`, `"x.shape"` or
            `"x.shape[1]"`.
        target: `"cpu"`, `"cuda"`, `"vulkan"`, or `"gpu"` for whichever of those two is in use.
        device: Whether this is a device function, which kernels call and which can return a value.
        max_variants: The most sets of constants. Past that number, the function warns, and runs
            unspecialized code where that changes no result.
        tune: Parameters for warmjit to choose by timing: a dict of lists, which stands for all
            their combinations, or a list of dicts. They are constants, and calls leave them out.
        background: Whether a call with new constants runs unspecialized code at once, while
            another process builds its specialization.
        **options: Those of `numba.njit`. On a GPU, they are `fastmath`, `floats`, `debug`,
            `lineinfo`, `link`, `max_registers` and `launch_bounds`.
    """
    fn = options.pop("signature_or_function" if target == "cpu" else "func_or_sig", fn)
    fn = options.pop("signature_or_function", fn)
    if fn is None or _may_be_signature(fn):
        settings: dict[str, Any] = {
            "target": target,
            "device": device,
            "max_variants": max_variants,
            "tune": tune,
            "background": background,
            **options,
        }
        if fn is not None:
            settings["signature"] = fn
        return functools.partial(jit, specialize=_names(specialize), **settings)
    if target != "cpu" and not isinstance(fn, FunctionType):
        fn = getattr(fn, "py_func", fn)  # numba.cuda lets a function be jitted again.
    if not isinstance(fn, FunctionType):
        what = f"@jit takes a Python function, but got a {type(fn).__name__}."
        fix = "put it directly on a `def`; of a jitted function, pass `.py_func`."
        raise ConfigError(message(caller(), what, fix))
    specialize = _names(specialize)
    try:
        _check(target, device, max_variants)
        _check_choosing(tune, background, device, specialize)
        candidates = _candidates(tune, fn, specialize, target)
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
        specialize=specialize,
        options=chosen,
        candidates=candidates,
        background=background,
        maker=_maker(fn),
    )
    if function.target == "cpu":
        return _cpu_function(function, max_variants, declared)
    if simulates_cuda():
        from warmjit._api.simulated import SimulatedKernel

        return SimulatedKernel(function)
    from warmjit._api.kernel import Kernel

    kernel: Kernel[..., Any] = Kernel(function, max_variants)
    if declared is not None:
        kernel._declared = declared if isinstance(declared, list) else [declared]
    return kernel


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
    """Return the dispatcher, or the plain function if NUMBA_DISABLE_JIT is on."""
    from warmjit._api.cpu_function import CpuFunction
    from warmjit._numba import environment

    if environment.is_disabled():
        from warmjit._api import disabled

        return disabled.plain(function)
    jitted: CpuFunction[..., Any] = CpuFunction(function, max_variants)
    if declared not in (None, []):
        jitted._confine(declared if isinstance(declared, list) else [declared])
    return jitted


def _maker(fn: FunctionType) -> dict[str, Any] | None:
    """Describe the module that is applying `jit`, unless it is the function's own."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("warmjit."):
        frame = frame.f_back
    if frame.f_globals is fn.__globals__:
        return None
    return {name: frame.f_globals.get(name) for name in ("__name__", "__file__", "__spec__")}


def _may_be_signature(value: Any) -> bool:
    return isinstance(value, (str, list, tuple)) or type(value).__name__ == "Signature"


def _names(specialize: Any) -> tuple[Any, ...]:
    """Return the items of `specialize`. `Function` refuses those that are not names."""
    if specialize is None:
        return ()
    is_single = isinstance(specialize, str) or not isinstance(specialize, Iterable)
    return (specialize,) if is_single else tuple(specialize)


def _check(target: object, device: bool, max_variants: object) -> None:
    if not isinstance(target, str) or target not in _TARGETS:
        raise Refusal(f"there is no target {target!r}.", f"choose among: {', '.join(_TARGETS)}.")
    if device and target == "cpu":
        raise Refusal("`device=True` marks a GPU function.", 'add target="cuda", or drop it.')
    if type(max_variants) is not int or max_variants < 0:
        raise Refusal(f"`max_variants` cannot be {max_variants!r}.", "pass a count, such as 64.")


def _check_choosing(tune: Any, background: Any, device: bool, specialize: tuple[Any, ...]) -> None:
    if type(background) is not bool:
        raise Refusal(f"`background` cannot be {background!r}.", "pass True or False.")
    if device and (background or tune is not None):
        what = f"a device function cannot have `{'background' if background else 'tune'}`."
        raise Refusal(what, "put it on the kernel, and pass the constants on.")
    if background and tune is not None:
        raise Refusal(
            "a call must wait for `tune`, which `background` forbids.", "drop one of them."
        )
    if background and not specialize:
        raise Refusal("`background` has no constants to act on.", "name some in `specialize`.")


def _candidates(tune: Any, fn: FunctionType, specialize: tuple[Any, ...], target: str) -> Any:
    if tune is None:
        return ()
    from warmjit._program import candidates

    return candidates.of_function(tune, fn.__code__, specialize, target != "cpu")


def _type_of_prange() -> Any:
    from warmjit._numba import type_of_prange  # A program with only kernels never needs it.

    return type_of_prange()


prange.find_numba_type = _type_of_prange
