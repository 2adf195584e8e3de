"""Builds the loops of NumPy ufuncs."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from numba.core import errors, types
from numba.np.numpy_support import as_dtype
from numba.np.ufunc import dufunc, gufunc, parallel, sigparse, wrappers

from warmjit._base.errors import Refusal
from warmjit._program.function import Function
from warmjit._program.options import Loop


def callable_ufunc(private: FunctionType, function: Function) -> Any:
    """A ufunc that compiled code can call."""
    loop = function.loop
    assert loop is not None
    options = {"fastmath": function.options["fastmath"]}
    options |= {"boundscheck": True} if function.options["boundscheck"] else {}
    if loop.layout is None:
        return dufunc.DUFunc(private, loop.identity, targetoptions=options)
    return gufunc.GUFunc(private, loop.layout, loop.identity, False, True, options, loop.writable)


def build(result: Any, loop: Loop) -> tuple[Any, str, list[int]]:
    """The library that holds the loop over a compiled function, its symbol and NumPy's types."""
    signature, context = result.signature, result.target_context
    if loop.layout is None:
        kinds = [*signature.args, signature.return_type]
        numbers = [_number(kind) for kind in kinds]
        name = result.fndesc.llvm_func_name
        built = wrappers.build_ufunc_wrapper(
            result.library, context, name, signature, False, result
        )
        dimensions = len(signature.args)
    else:
        if signature.return_type != types.none:
            raise Refusal("it returns a value.", "write results into its last parameters.")
        inputs, outputs = sigparse.parse_signature(loop.layout)
        numbers = [_number(k.dtype if isinstance(k, types.Array) else k) for k in signature.args]
        built = wrappers.build_gufunc_wrapper(None, result, inputs, outputs, False, is_parfors=True)
        dimensions = len({symbol for term in (*inputs, *outputs) for symbol in term})
    if loop.parallel:
        parallel._launch_threads()
        built = parallel.build_gufunc_kernel(result.library, context, built, signature, dimensions)
    built.library.enable_object_caching()
    built.library.finalize()
    built.library.get_pointer_to_function(built.name)  # This is what emits the object.
    return built.library, built.name, numbers


def _number(kind: Any) -> int:
    try:
        return int(as_dtype(kind).num)
    except errors.NumbaError:
        fix = "use numbers, booleans, times or records."
        raise Refusal(f"a ufunc cannot take or give {kind}.", fix) from None
