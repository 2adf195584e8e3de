"""Has numba itself compile what an entry holds, for a caller to link or a person to inspect.

The globals may have changed since the lookup. So during that compile, each dispatcher's Python
function is replaced by a copy that has the globals of the snapshot.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

from numba.core import compiler, event, targetconfig
from numba.core.compiler_lock import global_compiler_lock

from warmjit._numba import dispatchers
from warmjit._numba.adoption import disk_cache
from warmjit._numba.compiler import session
from warmjit._program import constants
from warmjit._program.program import Program
from warmjit._program.snapshot import Live, Snapshot, View

#: This many nested compiles of numba's fit under Python's recursion limit.
_MAX_NESTING = 8


def compile_again(original: Any, args: tuple[Any, ...], returns: Any, program: Program) -> Any:
    """Return numba's compile result for a signature. Call it with the compiler lock held."""
    inner = dispatchers.dispatcher_of(original)
    if current := session.current_session():
        current.uncacheable_reasons.append("extension code looks into a compiled function")
    with contextlib.ExitStack() as stack:
        stack.enter_context(disk_cache.bypassed())
        # Python called it first, so it takes no options from whatever is being compiled now.
        stack.enter_context(targetconfig.ConfigStack().enter(compiler.DEFAULT_FLAGS.copy()))
        for snapshot in program.snapshots:
            if snapshot.function.is_adopted:
                stack.enter_context(_as_it_was(snapshot))
        if inner is original:
            stack.enter_context(getattr(inner, "_compiling_counter", contextlib.nullcontext()))
            timers: dict[str, float] = {}
            for name in ("compiler_lock", "llvm_lock"):
                record = functools.partial(timers.__setitem__, name)
                stack.enter_context(event.install_timer(f"numba:{name}", record))
            with global_compiler_lock:  # It is held already, but the timer sees this.
                result = inner._compiler.compile(args, returns)
            result.metadata["timers"] = timers
            return result
        builder = getattr(original, "gufunc_builder", original)
        options = getattr(builder, "targetoptions", inner.targetoptions)
        return inner.compile(returns(*args) if returns else args, **options)


def results_of_deep_callees(program: Program) -> Iterator[Any]:
    """Yield the compile results of the callees far down a chain of calls, from its end.

    Compiling those first keeps the stack shallow, as it was in numba when Python called each one.
    """
    depths = {program.root: 0}
    reachable = program.root.reachable()
    for snapshot in reachable:
        for link in snapshot.links:
            if isinstance(link, Snapshot):
                depths.setdefault(link, depths[snapshot] + 1)
    for snapshot in reversed(reachable):
        inner = dispatchers.dispatcher_of(snapshot.function.wrapper)
        if depths[snapshot] > _MAX_NESTING and snapshot.function.is_adopted:
            if program.root not in snapshot.reachable():
                yield from [*getattr(inner, "overloads", {}).values()]


@contextlib.contextmanager
def _as_it_was(snapshot: Snapshot) -> Iterator[None]:
    """Give a dispatcher the globals of its snapshot for the duration of the block."""
    inner = dispatchers.dispatcher_of(snapshot.function.wrapper)
    holders: list[Any] = [
        each for each in (inner, getattr(inner, "_compiler", None)) if hasattr(each, "py_func")
    ]
    before = [each.py_func for each in holders]
    # numba knows a recursive call by the function's identity.
    if not getattr(inner, "is_compiling", False):
        copy = _copy(snapshot)
        for each in holders:
            each.py_func = copy
    try:
        yield
    finally:
        for each, function in zip(holders, before, strict=True):
            each.py_func = function


def _copy(snapshot: Snapshot) -> FunctionType:
    function, code = snapshot.function.py_func, snapshot.code
    names = {name: _thawed(value) for name, value in snapshot.names.items()}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(names.pop(name)) if name in names else cell for name, cell in cells)
    copy = FunctionType(code, function.__globals__ | names, None, function.__defaults__, closure)
    for name in ("__kwdefaults__", "__module__", "__name__", "__qualname__"):
        setattr(copy, name, getattr(function, name))
    return copy


def _thawed(value: Any) -> Any:
    """Return the ordinary Python value that a snapshot's frozen value stands for."""
    if isinstance(value, Snapshot):
        return value.function.wrapper
    if isinstance(value, Live):
        return value.value
    if isinstance(value, View):
        module = ModuleType(value.__name__)
        vars(module).update({name: _thawed(item) for name, item in value.attributes.items()})
        vars(module)["__getattr__"] = functools.partial(getattr, value.origin)
        return module
    return value if constants.items_of(value) is None else constants.map_items(value, _thawed)
