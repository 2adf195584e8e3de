"""Chooses the advice for a function that cannot be cached, by the words of its reason."""

from __future__ import annotations

import re

_READ_EARLY = "have the extension take such a value from a global, which is set before the compile."
#: The advice for each kind of reason. The first pattern that a reason has decides.
_ADVICE = {
    r"is set, which needs a compile": "unset that variable when you no longer need its output.",
    r"is monkeypatched": (
        "undo the patch before jitted code is first called, or write an `overload` instead."
    ),
    r"compiled in object mode": "have it compile without object mode.",
    r"inside and outside object mode": "pass that object as an argument.",
    r"globals are not those of a module|object mode from generated": "define it in a module.",
    r"has changed since numba first compiled": (
        "set that value before the function's first call, or pass it as an argument."
    ),
    r"changed after numba's first compile": "set it before the process starts.",
    r"options that warmjit does not know": "remove the options that `warmjit.jit` does not take.",
    r"may compile in a way of its own": "decorate it with `numba.njit` itself.",
    r"names the instruction": "choose a higher level in WARMJIT_CPU, or `native`.",
    r"start at one address": "copy one of the arrays, or pass it as an argument.",
    r"uses the inner function": (
        "move that function to the top of its module, and decorate it with `@jit`."
    ),
    r"raw address, which an extension adds": (
        "have the extension take the address as an argument, or call a global C function."
    ),
    r"machine code holds a raw address": (
        "pass the address as an argument, or make the C function at the top of its module."
    ),
    r"raw address": "pass the address as an argument.",
    r"which has older globals": "call that function's `recompile()` before the compile.",
    r"may hold older results": "call its `cache_clear()` before the compile.",
    r"inside a function": "move that import to the top of its file.",
    r"appears only when it compiles|which only this process has": (
        "give LLVM the symbol when your module is imported, with `llvmlite.binding.add_symbol`."
    ),
    r"both a tracer and a profiler": "run it once without one of the two.",
    r"warmjit met|only numba's own compile": "report this to warmjit, with the function's source.",
    r"extension|while it compiles| (uses|reads|calls|asks) (the module |a logger )?`": _READ_EARLY,
}


def advice_for(reason: str) -> str:
    """Return what would let warmjit cache a function, as a sentence to follow "Fix:"."""
    found = (advice for pattern, advice in _ADVICE.items() if re.search(pattern, reason))
    return next(found, "pass such values as arguments, or keep that part in a function of its own.")
