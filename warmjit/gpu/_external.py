"""Declares the user's own CUDA C or PTX functions, so that kernels can call them."""

from __future__ import annotations

from typing import Any, Literal

from warmjit._base.errors import ConfigError, Refusal, caller, message
from warmjit._program.linking import ExternalFunction


def declare_device(
    name: str,
    sig: Any,
    link: Any = None,
    use_cooperative: bool = False,
    abi: Literal["numba", "c"] = "numba",
) -> ExternalFunction:
    """Return a function in CUDA C or PTX as an object that kernels can call.

    Args:
        name: The function's symbol. In C++, declare the function `extern "C" __device__`.
        sig: Its signature, such as `"float32(float32, CPointer(float32))"`.
        link: The code that defines it: paths, or objects such as `CUSource`. The contents are read
            now, and are part of the key of each kernel that calls the function.
        use_cooperative: Whether it synchronizes the whole grid.
        abi: With `"c"`, it returns its result. With `"numba"`, it stores the result through a
            first parameter that `sig` leaves out, and returns 0.
    """
    try:
        return ExternalFunction(name, sig, link, use_cooperative, abi)
    except Refusal as refusal:
        raise ConfigError(message(caller(), refusal.what, refusal.fix)) from None
