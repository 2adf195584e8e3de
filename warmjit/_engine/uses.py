"""Writes each use of an entry to the journal, in a form that `precompile` can repeat.

docs/formats.md describes the fields.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import JITCLASS, MAIN, function_name, module_of
from warmjit._cache import journal
from warmjit._cache.store import name_of

if TYPE_CHECKING:
    from warmjit._cache.entry_file import StoredEntry
    from warmjit._engine.lookup import Lookup
    from warmjit._program.function import Function

#: The global that an `assert` calls once pytest has rewritten it.
_PYTEST_HELPER = "@pytest_ar"
#: The types of constants that JSON holds exactly.
_JSON_TYPES = frozenset([bool, int, str, type(None)])


def record(
    lookup: Lookup, event: str, entry: StoredEntry, at_once: bool = False, **fields: Any
) -> None:
    """Add one use to the journal. Unless `at_once` is set, it is written later with others."""
    if not lookup.settings.may_write:
        return
    request = lookup.request
    use = {
        **(request.call.replayed or describe(lookup)),
        **fields,
        "event": event if entry.has_code else "literal",
        "time": time.time(),
        "entry": name_of(entry.lookup, entry.key),
        "arch": request.arch_name,
    }
    journal.record_use(lookup.store, lookup.settings.run, use, at_once)


def record_without_call(lookup: Lookup, event: str, entry: StoredEntry, at_once: bool) -> None:
    """Keep an entry from being pruned. The use has no call, so `precompile` passes it by."""
    if lookup.settings.may_write:
        py_func = lookup.request.function.py_func
        use = {"event": event, "time": time.time(), "entry": name_of(entry.lookup, entry.key)}
        use |= {"module": module_of(py_func), "function": function_name(py_func)}
        use |= {"file": journal.relative_path(py_func.__code__.co_filename), "target": entry.target}
        journal.record_use(lookup.store, lookup.settings.run, use, at_once)


def describe(lookup: Lookup) -> dict[str, Any]:
    """Return the fields from which another process can find the function and repeat the call."""
    request = lookup.request
    call, function = request.call, request.function
    use = _describe_function(function)
    if _PYTEST_HELPER in function.py_func.__globals__:
        if any(_PYTEST_HELPER in each.code.co_names for each in request.program.snapshots):
            use["rewritten"] = True
    if call.context.failed_guards:
        use["broken"] = sorted(call.context.failed_guards)
    types = {name: lookup.target.describe(example)[0] for name, example in call.arguments.items()}
    is_plain = all(type(identity) is str for identity in types.values())
    is_plain &= _JSON_TYPES.issuperset(map(type, call.constants.values()))
    if is_plain and not call.dynamic and not call.returns:
        return use | {"arguments": types, "constants": call.constants}
    from warmjit._engine import call_encoding

    script = _describe_module(getattr(sys.modules.get("__main__"), "__dict__", {}), "<stdin>")
    return use | call_encoding.of_call(call, lookup.target) | {"script": script}


def _describe_function(function: Function) -> dict[str, Any]:
    code, scope = function.py_func.__code__, function.py_func.__globals__
    use = _describe_module(scope, code.co_filename)
    use["function"], use["target"] = code.co_qualname, function.target
    if scope.get(function.name) is not function.wrapper:
        use["global"] = _global_name(function)
    if function.maker:
        use["maker"] = _describe_module(function.maker, "<unknown>")
    if function.is_adopted:
        use["adopted"] = True
        if module_of(function.py_func) == JITCLASS:
            use["module"], use["function"] = JITCLASS, function_name(function.py_func)
    return use


def _describe_module(scope: Mapping[str, Any], file: str) -> dict[str, Any]:
    """Say where a module is, given its globals. A module that `python -m` ran has two names."""
    if file.startswith("<"):  # Code that is sent to a worker can lose the name of its file.
        file = scope.get("__file__") or file
    place = {"module": str(scope.get("__name__")), "file": journal.relative_path(str(file))}
    if place["module"] in MAIN:
        place["main"] = str(getattr(scope.get("__spec__"), "name", ""))
    return place


def _global_name(function: Function) -> str | None:
    """Return the global that holds a function. It tells apart closures that share their code."""
    maker = sys.modules.get(function.maker["__name__"]) if function.maker else None
    items = [*getattr(maker, "__dict__", {}).items(), *function.py_func.__globals__.items()]
    return next((str(name) for name, value in items if value is function.wrapper), None)
