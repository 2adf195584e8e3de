"""Decides which names of parameters and local variables belong in the key of CPU code.

A generator of code, such as sympy's `lambdify`, may rename them in each run. The digest of the
bytecode numbers the variables instead, and this module adds whatever numba can make of their names.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from warmjit._cache.key import digest
from warmjit._program import bytecode
from warmjit._program.program import Program
from warmjit._program.request import EXTENSION, NAMES, ORDER, CompileResult, Request
from warmjit._program.snapshot import Snapshot

#: numba sorts the operands of an array expression by name, and this message numbers them.
_NUMBERED_OPERAND = b"unable to broadcast argument"


def key_part(request: Request, target_parts: Iterable[str]) -> str:
    """Describe the names that are known to matter before a compile, given the target's labels."""
    program = request.program
    snapshots = program.snapshots
    # Debug information, and the code that the debug settings add, show every name.
    is_debugged = any(label == "lines" or "DEBUG" in label for label in target_parts)
    is_handed_out = program.extension_hasher and _has_functions_to_hand_out(program)
    if is_debugged or is_handed_out or any(map(_exposes_all, snapshots)):
        return program.variables()
    is_parallel = any(_option(each, "parallel") is not False for each in snapshots)
    # The keywords of a call are strings in its bytecode.
    strings = "".join(each.reading.constants for each in snapshots)
    kept = [
        each.reading.variables if _exposes_own(each, is_parallel) else _mentioned(each, strings)
        for each in snapshots
    ]
    return ascii((kept, _order(program) if _is_order_in_key(request) else None))


def used_by(compiled: CompileResult, request: Request) -> list[str]:
    """Return the labels of the conditions that a compile has shown to be needed."""
    from warmjit._numba.extensions.registry import EVERYTHING

    # An entry without code lists parameters by name, and a rewrite can read any name.
    if compiled.literals or EXTENSION + EVERYTHING in compiled.conditions:
        return [NAMES]
    is_extended = any(label.startswith(EXTENSION) for label in compiled.conditions)
    if is_extended and _has_functions_to_hand_out(request.program):
        return [NAMES]
    is_numbered = any(_NUMBERED_OPERAND in data for data in compiled.artifacts.values())
    return [ORDER] if is_numbered and not _is_order_in_key(request) else []


def conditions(labels: Iterable[str], program: Program) -> dict[str, str]:
    """Return the present value of each of these conditions that concerns variables."""
    return {
        label: digest({label: program.variables() if label == NAMES else _order(program)})[:16]
        for label in labels
        if label in (NAMES, ORDER)
    }


def _has_functions_to_hand_out(program: Program) -> bool:
    """Whether an extension could be given a function, which it might call by keyword."""
    return any(s.defaults is not None or bytecode.nested(s.code) for s in program.snapshots)


def _exposes_all(snapshot: Snapshot) -> bool:
    """Whether a function shows its callers and callees to the specializer, or to a user's pass."""
    has_own_pass = _option(snapshot, "pipeline_class") or callable(_option(snapshot, "inline"))
    return bool(snapshot.function.specs or has_own_pass)


def _exposes_own(snapshot: Snapshot, is_in_parallel_program: bool) -> bool:
    """Whether any of the names in one function may shape its code."""
    # A parallel loop names arrays in its messages, those of an inlined callee too.
    if is_in_parallel_program:
        if _option(snapshot, "parallel") is not False or _option(snapshot, "inline") != "never":
            return True
    # The key has `locals` and a callee's defaults by name, and object mode can read every name.
    return bool(_option(snapshot, "locals") or snapshot.defaults or snapshot.reading.has_with)


def _mentioned(snapshot: Snapshot, strings: str) -> list[tuple[int, str]]:
    """Return the number and name of each variable that is also among the program's strings."""
    names = snapshot.reading.variables if strings else ()
    return [(at, name) for at, name in enumerate(names) if ascii(name) in strings]


def _is_order_in_key(request: Request) -> bool:
    """Whether the order of the names is a part of the key, and not left to a condition.

    Under `fastmath`, the order of operands can change how a sum is rounded. A generator's state
    holds its variables in that order. Code that takes arrays often has array expressions, and an
    entry with a condition takes longer to find.
    """
    takes_array = any(isinstance(each, np.ndarray) for each in request.call.arguments.values())
    return takes_array or any(
        _option(each, "fastmath") is not False or each.code.co_flags & inspect.CO_GENERATOR
        for each in request.program.snapshots
    )


def _order(program: Program) -> str:
    """Describe the order that each function's variables have when they are sorted by name."""
    orders: list[object] = []
    for snapshot in program.snapshots:
        names = snapshot.reading.variables
        # numba gives an inner function's variables a prefix, so their place depends on spelling.
        is_mixed = bytecode.nested(snapshot.code)
        orders.append(names if is_mixed else sorted(range(len(names)), key=names.__getitem__))
    return ascii(orders)


def _option(snapshot: Snapshot, name: str) -> Any:
    return snapshot.function.options.get(name, False)
