"""Makes ufuncs with `numba.vectorize` and `numba.guvectorize`."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numba
from numba import types
from numba.extending import intrinsic, overload

from warmjit._base.compile_limits import run_compiler
from warmjit._base.errors import Refusal
from warmjit._program.function import Function

_ITEMS = (types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta, types.Record)


class PendingLoop(NamedTuple):
    """One loop of a ufunc, whose function is known to compile."""

    function: Any
    signature: Any


def pending_loop(function: FunctionType, signature: Any, is_generalized: bool) -> PendingLoop:
    """Return the loop for a signature that has compiled. Raises Refusal."""
    if is_generalized and signature.return_type != types.none:
        raise Refusal("it returns a value.", "write results into its last parameters.")
    kinds = [*signature.args, *([] if is_generalized else [signature.return_type])]
    for kind in kinds:
        item = kind.dtype if is_generalized and isinstance(kind, types.Array) else kind
        if not isinstance(item, _ITEMS):
            fix = "use numbers, booleans, times or records."
            raise Refusal(f"a ufunc cannot take or give {item}.", fix)
    return PendingLoop(function, types.unliteral(signature.return_type)(*signature.args))


def for_callers(function: FunctionType, original: Function) -> Any:
    """Return the ufunc through which compiled code calls `function`, if it is vectorized."""
    return original.loop and _decorate(function, original, [], "cpu")


def type_of(ufunc: Any) -> Any:
    """Return the type of a numba ufunc in compiled code, which `numba.typeof` does not know."""
    seen = []

    def note_type(typing: Any, kind: Any) -> tuple[Any, Any]:
        seen.append(kind)
        return types.none(kind), lambda context, *_: context.get_dummy_value()

    note = intrinsic(note_type)
    numba.njit([()])(lambda: note(ufunc))
    return seen[-1]


def make_ufunc(original: Function, loops: Sequence[tuple[PendingLoop, object]]) -> Any:
    """Return a NumPy ufunc with these loops."""
    assert original.loop is not None
    if not loops:  # NumPy is never asked to run it. Without signatures, guvectorize makes none.
        return numba.vectorize(identity=original.loop.identity)(original.py_func).ufunc
    function = _one_function([loop for loop, _ in loops], original)
    signatures = [loop.signature for loop, _ in loops]
    target = "parallel" if original.loop.parallel else "cpu"
    built = run_compiler(_decorate, function, original, signatures, target)
    # numba's object owns the code, and the program may still hold an earlier ufunc.
    vars(original.wrapper).setdefault("_warmjit_public_ufuncs", []).append(built)
    return getattr(built, "ufunc", built)


def _one_function(loops: list[PendingLoop], original: Function) -> FunctionType:
    """Return a function that calls each loop's own function, chosen by the types of the arguments.

    numba builds a ufunc from one function, but the globals may have changed between two loops.
    """
    first: FunctionType = loops[0].function
    if all(loop.function is first for loop in loops):
        return first
    by_types = {loop.signature.args: loop.function for loop in reversed(loops)}

    def run_loop(*args: Any) -> None:
        """Stand for the loops' functions in compiled code."""

    options = {"error_model": "numpy", **_options(original)}
    overload(run_loop, jit_options=options, strict=False)(lambda *kinds: by_types[kinds])
    names = ", ".join(original.parameters)
    callee = "_" * max(map(len, original.parameters)) + "run"  # No parameter has such a name.
    function: FunctionType = eval(f"lambda {names}: {callee}({names})", {callee: run_loop})
    function.__name__, function.__doc__ = first.__name__, first.__doc__
    return function


def _options(original: Function) -> dict[str, Any]:
    return {k: v for k in ("fastmath", "boundscheck") if (v := original.options[k])}


def _decorate(
    function: FunctionType, original: Function, signatures: list[Any], target: str
) -> Any:
    loop = original.loop
    assert loop is not None
    options = {"identity": loop.identity, "nopython": True, "target": target, **_options(original)}
    declared = [signatures] if signatures else []
    if loop.layout is None:
        return numba.vectorize(*declared, **options)(function)
    writable = {"writable_args": loop.writable} if loop.writable else {}
    return numba.guvectorize(*declared, loop.layout, **options, **writable)(function)
