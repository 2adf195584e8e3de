"""Adds the wrappers through which Python and C call a function, only where they are needed.

numba builds them for every function, which takes a third of a small function's compile. A callee
needs none. A wrapper never inlines its function, so building it apart changes no code.
"""

from __future__ import annotations

from typing import Any

from numba.core import compiler, targetconfig, types
from numba.core.runtime import rtsys

from warmjit._numba.compiler import libraries


def are_put_off(lower: Any) -> bool:
    """Whether the function that numba is lowering gets its wrappers from `add`."""
    is_plain = not lower.genlower and not lower.flags.debuginfo
    if is_plain and isinstance(lower.library, libraries.DeferredLibrary):
        lower.library.lacks_wrappers = True
        return True
    return False


def add(result: Any, flags: Any, library: libraries.DeferredLibrary, is_for_c: bool) -> Any:
    """Return a compile result whose code, in the empty `library`, has the function's wrappers.

    Unless `is_for_c`, the wrapper for C's calling convention is left out.
    """
    description, environment = result.fndesc, result.environment
    context = compiler._make_subtarget(result.target_context, flags)
    context = context.subtarget(environment=environment, fndesc=description)
    with targetconfig.ConfigStack().enter(flags.copy()), context.push_code_library(library):
        if not flags.no_cpython_wrapper:
            context.create_cpython_wrapper(
                library, description, environment, None, flags.release_gil
            )
        if is_for_c and not flags.no_cfunc_wrapper and _suits_c(result.signature):
            context.create_cfunc_wrapper(library, description, environment, None)
    library.add_linking_library(rtsys.library)
    library.finalize_around(result.library)
    return result._replace(library=library)


def _suits_c(signature: Any) -> bool:
    has_odd_argument = any(isinstance(x, (types.Omitted, types.Generator)) for x in signature.args)
    return not has_odd_argument and not isinstance(
        signature.return_type, (types.Optional, types.Generator)
    )
