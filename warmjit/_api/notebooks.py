"""Keeps jitted functions up to date under IPython, where code and globals change all the time.

The start and the end of each cell empty the functions' memos. So the next call of each signature
reads the globals again, and keeps its code unless something has changed. Later calls cost no more.
"""

from __future__ import annotations

import copy
import functools
import linecache
import re
import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import xxhash

from warmjit._base.post_import import when_imported
from warmjit._program.function import Function, Jitted

if TYPE_CHECKING:
    from warmjit._api.dispatcher import Dispatcher

#: The names that `%time` and `%%time` give to their code, for which they keep no source.
_TIMED = ("<timed exec>", "<timed eval>")

_followed: weakref.WeakSet[Dispatcher[..., Any]] = weakref.WeakSet()


def follow(jitted: Dispatcher[..., Any]) -> None:
    """If IPython is running, have a new function follow its cells and its reloads."""
    if shell := sys.modules["IPython"].get_ipython():
        _followed.add(jitted)
        # A timer or a thread can call a function between two cells, so both events are needed.
        for event in ("pre_execute", "post_execute"):
            shell.events.register(event, _doubt_all)  # It ignores a repeated callback.
        _teach_autoreload()
        if jitted._function.header.co_filename in _TIMED:
            _attach_source(jitted._function, shell)


def _doubt_all() -> None:
    for jitted in [*_followed]:
        function = jitted._function
        # An installed package may rely on its globals being read when it declares a signature.
        if "-packages" not in function.header.co_filename:
            function.pinned = {}
        jitted._table.doubt()
        jitted._changed()


@functools.cache
def _teach_autoreload() -> None:
    """Have `%autoreload` update an old jitted function, as it does a plain one."""
    rules = [
        (lambda old, new: isinstance(old, Jitted) and type(old) is type(new), _redefine),
        (_has_other_decorator, _rebind),
    ]
    when_imported("IPython.extensions.autoreload", lambda module: module.UPDATE_RULES.extend(rules))


def _redefine(old: Any, new: Any) -> None:
    """Give a function its module's new definition, since the notebook may still hold it."""
    if old is not new:
        function = copy.copy(new._function)
        function.signatures = [*function.signatures]
        type(old).__init__(old, function, new._table.limit.maximum)


def _has_other_decorator(old: object, new: object) -> bool:
    """Whether an edit has added, removed or replaced the decorator of a function in the notebook.

    A method is left to `%autoreload`, which puts the new one into the class.
    """
    return (isinstance(old, Jitted) or isinstance(new, Jitted)) and bool(_names_of(old))


def _rebind(old: object, new: object) -> None:
    """Have the notebook's names for a function stand for its new definition."""
    _variables().update(dict.fromkeys(_names_of(old), new))


def _names_of(value: object) -> list[str]:
    return [name for name, each in [*_variables().items()] if each is value and callable(each)]


def _variables() -> dict[str, Any]:
    return getattr(sys.modules["IPython"].get_ipython(), "user_ns", {})


def _attach_source(function: Function, shell: Any) -> None:
    """Find a timed function's source among the inputs, and file it as that of any other cell."""
    from warmjit._specialize import source

    for text in map(shell.transform_cell, _timed_inputs(shell)):
        if source.defines(text, function.header):
            name = f"<timed cell {xxhash.xxh32_hexdigest(text.encode(errors='replace'))}>"
            linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
            function.header = source.with_filename(function.header, name)
            function.py_func.__code__ = function.header
            return


def _timed_inputs(shell: Any) -> Iterator[str]:
    """Yield the code that each `%%time` and `%time` has been given, from the latest."""
    for cell in reversed(shell.history_manager.input_hist_raw):
        if found := re.search(r"^\s*%%time\b.*\n", cell, re.MULTILINE):
            yield cell[found.end() :]
        yield from re.findall(r"(?<!%)%time +(.*)", cell)
