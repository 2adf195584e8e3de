"""Takes over functions that numba has decorated, when ours call them.

They are compiled anew: their own code may have frozen older globals.
"""

from __future__ import annotations

from typing import Any

from warmjit._errors import Refusal
from warmjit._program import declared, options
from warmjit._program.function import Function
from warmjit._program.options import Loop
from warmjit._program.values import Unknowable

# numba's codes for the identity of a ufunc.
_IDENTITIES = {0: 0, 1: 1, -1: None, -2: "reorderable"}


def adopt(stock: Any) -> Function:
    kind = type(stock).__name__
    loop = None
    if kind == "CPUDispatcher":
        py_func, frozen, signatures = (
            stock.py_func,
            not stock._can_compile,
            stock.nopython_signatures,
        )
        given = {**stock.targetoptions, "locals": stock.locals}
        if stock._compiler.pipeline_class.__module__ != "numba.core.compiler":
            given["pipeline_class"] = stock._compiler.pipeline_class
    else:
        inner = stock._dispatcher
        py_func, frozen, signatures = inner.py_func, stock._frozen, list(inner.overloads)
        given = {**inner.targetoptions, "error_model": "numpy"}
        if kind == "DUFunc":
            unordered = "reorderable" if stock.reorderable else None
            loop = Loop(None, unordered if stock.identity is None else stock.identity)
        else:
            builder = stock.gufunc_builder
            given |= builder.targetoptions
            identity = _IDENTITIES[builder.identity]
            loop = Loop(builder.signature, identity, writable=builder.writable_args)
    try:
        function = Function(py_func, options=options.complete("cpu", given), loop=loop)
    except Refusal:
        raise Unknowable("is a numba function with options that warmjit does not know") from None
    function.wrapper = stock
    if frozen:
        function.signatures, function.frozen = list(map(declared.from_numba, signatures)), True
    return function
