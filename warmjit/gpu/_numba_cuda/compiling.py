"""Compiles a function to PTX or LTO-IR for other CUDA code to use. The result is cached."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from warmjit._api import decorator, kernel_overloads
from warmjit._base.errors import ConfigError, caller, message
from warmjit._cache.entry import Entry
from warmjit._driver.runtime import devices
from warmjit._engine import pipeline
from warmjit._numba import kernel_types
from warmjit._program import architectures
from warmjit._program.assumptions import SIZES_ARE_SMALL
from warmjit._program.function import Function
from warmjit._program.options import Export
from warmjit._program.request import LaunchContext

#: The oldest capability that both NVRTC 12 and 13 compile for.
_DEFAULT_CAPABILITY = (7, 5)


def compile(pyfunc: Any, sig: Any, *, output: str = "ptx", **options: Any) -> tuple[Any, Any]:
    """Return a device function's code for one signature, and numba's type for its result.

    It needs no GPU. External functions are left for the caller to link.

    Args:
        pyfunc: The function, jitted or not.
        sig: Its signature.
        output: "ptx" or "ltoir".
        **options: Those of `jit`, and three more. `cc` is a compute capability such as `(9, 0)`.
            `abi` is "c" or "numba". `abi_info={"abi_name": ...}` sets the symbol, which is
            otherwise the function's name.
    """
    entry = _entry(pyfunc, sig, output, **options)
    return _code(entry), kernel_types.named(entry.return_type)


def _entry(
    pyfunc: Any,
    sig: Any,
    output: str,
    device: bool = True,
    cc: tuple[Any, ...] | None = None,
    abi: str = "c",
    abi_info: Mapping[str, str] | None = None,
    **options: Any,
) -> Entry:
    listed = tuple(sig) if isinstance(sig, list) else sig
    kernel = decorator.jit(listed, target="cuda", device=device, **options)(pyfunc)
    symbol = (abi_info or {}).get("abi_name") or re.sub(r"\W", "_", kernel.__name__, flags=re.A)
    function = kernel._function
    function.options = {**function.options, "export": tuple(_export(function, symbol, abi, output))}
    arch = architectures.parse("sm_" + "".join(map(str, cc or _DEFAULT_CAPABILITY)))
    if arch is None:
        raise ConfigError(
            message(function.where, f"`cc` cannot be {cc!r}.", "write it like (9, 0).")
        )
    # Nothing checks the guards of exported code, so this asks for the version that needs none.
    context = LaunchContext(arch, frozenset([SIZES_ARE_SMALL]))
    examples = kernel_overloads.staged_examples(kernel, sig)
    return pipeline.resolve(kernel._table, examples, context)[0].entry


def _code(entry: Entry) -> str | bytes | None:
    return entry.artifacts.get("ltoir", entry.ptx)


def _export(function: Function, symbol: str, abi: str, output: str) -> Export:
    if not (symbol.isidentifier() and symbol.isascii()):
        what, fix = f"{symbol!r} is not a name in C.", "use letters, digits and underscores."
    elif abi not in ("numba", "c") or (abi == "c" and not function.device):
        what, fix = f"the ABI cannot be {abi!r}.", 'pass "numba" or, for a device function, "c".'
    elif output not in ("ptx", "ltoir"):
        what, fix = f"the output cannot be {output!r}.", 'pass "ptx" or "ltoir".'
    else:
        return Export(symbol, abi, output)
    raise function.error(what, fix)


def compile_ptx(pyfunc: Any, sig: Any, **options: Any) -> tuple[Any, Any]:
    """Like `compile`, but the default is a kernel, in numba's ABI."""
    return compile(pyfunc, sig, **{"device": False, "abi": "numba", **options}, output="ptx")


def compile_for_current_device(pyfunc: Any, sig: Any, **options: Any) -> tuple[Any, Any]:
    """Like `compile`, for the chosen GPU."""
    return compile(pyfunc, sig, cc=_current_capability(), **options)


def compile_ptx_for_current_device(pyfunc: Any, sig: Any, **options: Any) -> tuple[Any, Any]:
    """Like `compile_ptx`, for the chosen GPU."""
    return compile_ptx(pyfunc, sig, cc=_current_capability(), **options)


def compile_all(
    pyfunc: Any, sig: Any, *, output: str = "ltoir", **options: Any
) -> tuple[list[Any], Any]:
    """Like `compile`, but return a list of all the code. The function cannot call external code."""
    entry = _entry(pyfunc, sig, output, **options)
    if called := entry.report["externals"]:
        what = f"`{entry.name}` calls the external function `{called[0]}`."
        raise ConfigError(message(caller(), what, "use `compile`, and link that code yourself."))
    return [_code(entry)], kernel_types.named(entry.return_type)


def _current_capability() -> tuple[int, int]:
    return divmod(int(devices.current("cuda").capabilities()["arch"].removeprefix("sm_")), 10)
