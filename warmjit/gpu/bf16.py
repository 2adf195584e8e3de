"""Device functions on bfloat16, under the names that numba.cuda.bf16 gives them.

Each converts its arguments first. The operators, casts and `math` work on `gpu.bfloat16` too, so
new code needs only the conversions with a directed rounding. Their names are like
`int32_to_bfloat16_rd`, where the suffix is `rn` to nearest, `rz` toward zero, `rd` down or `ru` up.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from warmjit._program.intrinsic_table import INTRINSICS
from warmjit.gpu._host import jit

_Function = Callable[..., Any]

bfloat16: Any = INTRINSICS["bfloat16"]
_fma = INTRINSICS["fma"]
_INTEGERS = ("int16", "uint16", "int32", "uint32", "int64", "uint64")
_ROUNDINGS: dict[str, _Function] = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}


@jit(device=True)
def _saturated(x: Any) -> Any:
    """Clamp a number between 0 and 1. A NaN gives 0."""
    return min(np.float32(x), np.float32(1)) if x > 0 else np.float32(0)


@jit(device=True)
def _as_double(x: Any) -> Any:
    """Convert a number to a float64 that every rounding takes to the same bfloat16."""
    if isinstance(x, (np.int64, np.uint64)) and abs(np.float64(x)) >= 2**53:
        low, is_inexact = np.int64(x) & 0x7FF, np.int64(x) & 0x7FF != 0
        return np.float64(type(x)(np.int64(x) - low | is_inexact * 0x800))
    return np.float64(x)


def _narrowing(way: str) -> _Function:
    """Return a conversion to bfloat16, which corrects the nearest one by at most a step."""

    def convert(x: Any) -> Any:
        exact = _as_double(x)
        nearest = bfloat16(exact)
        excess = abs(np.float64(nearest)) - abs(exact)
        goes_out = exact > 0 if way == "ru" else exact < 0 if way == "rd" else False
        step = int(excess < 0) if goes_out else -int(excess > 0)
        return nearest if way == "rn" else np.int16(nearest.view(np.int16) + step).view(bfloat16)

    return convert


def _to_integer(rounding: _Function) -> _Function:
    return lambda x: rounding(np.float32(x))


def _to_byte(low: int, high: int) -> _Function:
    return lambda x: min(max(np.int32(np.float32(x)), low), high)


def _comparison(compare: _Function, if_nan: bool) -> _Function:
    return lambda a, b: if_nan if math.isnan(a) or math.isnan(b) else compare(a, b)


def _of_one(function: _Function) -> _Function:
    return lambda a: function(a)


def _of_two(function: _Function) -> _Function:
    return lambda a, b: function(a, b)


def _saturating(function: _Function) -> _Function:
    return lambda a, b: _saturated(function(a, b))


def _relu(a: Any, b: Any, c: Any) -> Any:
    result = _fma(a, b, c)
    return bfloat16(0) if result <= 0 else result


def _definitions() -> dict[str, tuple[str, _Function]]:
    """Return each function's signature, with B for bfloat16, and its Python code."""
    unary = {"habs": abs, "hneg": operator.neg, "hrint": np.rint, "hrcp": np.reciprocal}
    names = "trunc ceil floor sqrt log log2 log10 cos sin tanh exp exp2".split()
    unary |= {f"h{name}": getattr(math, name) for name in names} | {"htanh_approx": math.tanh}
    binary = {"hdiv": operator.truediv, "hmax": np.fmax, "hmin": np.fmin}
    binary |= {"hmax_nan": np.maximum, "hmin_nan": np.minimum}
    found: dict[str, tuple[str, _Function]] = {
        **{name: ("B(B)", _of_one(each)) for name, each in unary.items()},  # type: ignore[arg-type]
        **{name: ("B(B, B)", _of_two(each)) for name, each in binary.items()},  # type: ignore[arg-type]
        "hrsqrt": ("B(B)", lambda a: np.float32(1) / math.sqrt(np.float32(a))),
        "hexp10": ("B(B)", lambda a: np.float32(10) ** np.float32(a)),
        "hisnan": ("boolean(B)", _of_one(math.isnan)),
        "hisinf": ("int32(B)", lambda a: np.sign(np.float32(a)) if math.isinf(a) else 0),
        "hfma": ("B(B, B, B)", lambda a, b, c: _fma(a, b, c)),
        "hfma_sat": ("B(B, B, B)", lambda a, b, c: _saturated(_fma(a, b, c))),
        "hfma_relu": ("B(B, B, B)", _relu),
        "bfloat16_to_float32": ("float32(B)", _of_one(np.float32)),
        "float32_to_bfloat16": ("B(float32)", _of_one(bfloat16)),
        "float64_to_bfloat16": ("B(float64)", _of_one(bfloat16)),
        "bfloat16_to_int8_rz": ("int8(B)", _to_byte(-128, 127)),
        "bfloat16_to_uint8_rz": ("uint8(B)", _to_byte(0, 255)),
    }
    for name in ("add", "sub", "mul"):
        found[f"h{name}"] = found[f"h{name}_rn"] = "B(B, B)", _of_two(getattr(operator, name))
        found[f"h{name}_sat"] = "B(B, B)", _saturating(getattr(operator, name))
    for name in ("eq", "ne", "ge", "gt", "le", "lt"):
        found[f"h{name}"] = "boolean(B, B)", _comparison(getattr(operator, name), if_nan=False)
        found[f"h{name}u"] = "boolean(B, B)", _comparison(getattr(operator, name), if_nan=True)
    for name in ("int16", "uint16"):
        found[f"bfloat16_as_{name}"] = f"{name}(B)", lambda a: a.view(np.int16)
        found[f"{name}_as_bfloat16"] = f"B({name})", lambda a: a.view(bfloat16)
    for way, rounding in _ROUNDINGS.items():
        for name in (*_INTEGERS, "float32"):
            found[f"{name}_to_bfloat16_{way}"] = f"B({name})", _narrowing(way)
        for name in _INTEGERS:
            found[f"bfloat16_to_{name}_{way}"] = f"{name}(B)", _to_integer(rounding)
    return found


_DEFINITIONS = _definitions()
__all__ = ["bfloat16"]
__all__ += sorted(_DEFINITIONS)


def __getattr__(name: str) -> Any:
    if name not in _DEFINITIONS:
        raise AttributeError(f"module 'warmjit.gpu.bf16' has no attribute {name!r}")
    signature, function = _DEFINITIONS[name]
    made = jit(signature.replace("B", "bfloat16"), device=True)(function)
    return globals().setdefault(name, made)
