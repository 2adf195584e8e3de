"""Builds the loops of NumPy ufuncs."""

from __future__ import annotations

from typing import Any

from numba.core import errors, types
from numba.np.numpy_support import as_dtype
from numba.np.ufunc import dufunc, gufunc, parallel, sigparse, wrappers

from warmjit._base.errors import Refusal
from warmjit._numba.compiler.clones import Clone
from warmjit._program.function import Function
from warmjit._program.options import Loop

#: An attribute of the dispatcher inside each ufunc that `callable_ufunc` has made.
_HAS_OUR_RULES = "_warmjit_has_our_rules"


def callable_ufunc(clone: Clone, function: Function) -> Any:
    """Return a numba ufunc around a clone's code, through which compiled code calls `function`."""
    loop, py_func = function.loop, clone.py_func
    assert loop is not None
    options = {"fastmath": function.options["fastmath"]}
    options |= {"boundscheck": True} if function.options["boundscheck"] else {}
    if loop.layout is None:
        ufunc = dufunc.DUFunc(py_func, loop.identity, targetoptions=options)
    else:
        ufunc = gufunc.GUFunc(
            py_func, loop.layout, loop.identity, False, True, options, loop.writable
        )
    setattr(ufunc._dispatcher, _HAS_OUR_RULES, clone._has_our_rules)
    return ufunc


def has_our_rules(dispatcher: Any) -> bool:
    """Whether the dispatcher inside a ufunc must be compiled by warmjit's rules."""
    return getattr(dispatcher, _HAS_OUR_RULES, False)


def build(result: Any, loop: Loop) -> tuple[Any, str, list[int]]:
    """Build the loop over a compiled function. Return its library, symbol and type numbers."""
    signature, context = result.signature, result.target_context
    if loop.layout is None:
        kinds = [*signature.args, signature.return_type]
        numbers = [_type_number(kind) for kind in kinds]
        name = result.fndesc.llvm_func_name
        built = wrappers.build_ufunc_wrapper(
            result.library, context, name, signature, False, result
        )
        dimensions = len(signature.args)
    else:
        if signature.return_type != types.none:
            raise Refusal("it returns a value.", "write results into its last parameters.")
        inputs, outputs = sigparse.parse_signature(loop.layout)
        numbers = [
            _type_number(k.dtype if isinstance(k, types.Array) else k) for k in signature.args
        ]
        built = wrappers.build_gufunc_wrapper(None, result, inputs, outputs, False, is_parfors=True)
        dimensions = len({symbol for term in (*inputs, *outputs) for symbol in term})
    if loop.parallel:
        parallel._launch_threads()
        built = parallel.build_gufunc_kernel(result.library, context, built, signature, dimensions)
    built.library.enable_object_caching()
    built.library.finalize()
    built.library.get_pointer_to_function(built.name)  # This is what emits the object.
    return built.library, built.name, numbers


def _type_number(kind: Any) -> int:
    """Return NumPy's number for a numba type."""
    try:
        return int(as_dtype(kind).num)
    except errors.NumbaError:
        fix = "use numbers, booleans, times or records."
        raise Refusal(f"a ufunc cannot take or give {kind}.", fix) from None
