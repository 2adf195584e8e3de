"""Errors and warnings. Every message says where, what and the fix."""

from __future__ import annotations

import ast
import linecache
import os
import sys
import warnings
from types import FunctionType

#: The names of the main script, in its own process and in spawned ones.
MAIN = ("__main__", "__mp_main__")
JITCLASS, _GENERATED = "jitclass", ("ctor", "method", "accessor", "mutator")


class WarmjitError(Exception):
    """Base of every error that warmjit raises."""


class CompileError(WarmjitError):
    """The function cannot be compiled for these arguments."""


class NoMatchingSignature(CompileError, TypeError):
    """The function is confined to other types. As in numba, that is a TypeError."""


class CompileForbidden(WarmjitError):
    """A lookup missed while WARMJIT_FORBID_COMPILE is set."""

    #: Why it missed, as `warmjit explain` would say.
    causes: tuple[str, ...] = ()


class DeviceError(WarmjitError):
    """The GPU or its driver is missing, or refused a request."""


class ConfigError(WarmjitError):
    """An option, a setting or the installation is wrong."""


class WarmjitWarning(UserWarning):
    """The result is right, but the cache is not helping as much as it could."""


class Refusal(Exception):
    """A fault found by code that does not know where it is; the catcher adds the place."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)
        self.what = what
        self.fix = fix


def place(filename: str, line: int) -> str:
    """`file:line`, relative to the working folder where the file lies inside it."""
    try:
        filename = filename.removeprefix(os.getcwd() + os.sep)
    except OSError:
        pass
    return f"{filename}:{line}"


def place_of(py_func: FunctionType) -> str:
    return place(py_func.__code__.co_filename, py_func.__code__.co_firstlineno)


def function_name(py_func: FunctionType) -> str:
    """What numba generates for a jitclass goes by the member that it stands for."""
    if module_of(py_func) != JITCLASS:
        return py_func.__qualname__
    return "__init__" if py_func.__name__ == "ctor" else py_func.__code__.co_names[0]


def module_of(py_func: FunctionType) -> str:
    if py_func.__module__ is None and py_func.__name__ in _GENERATED and py_func.__code__.co_names:
        return JITCLASS
    name = str(py_func.__globals__.get("__name__") or py_func.__module__)
    return MAIN[0] if name in MAIN else name


def printable(text: str) -> str:
    """Text from a program, an entry or a path must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def caller() -> str:
    """The place that called the function which asks."""
    frame = sys._getframe(2)
    return place(frame.f_code.co_filename, frame.f_lineno)


def message(where: str, what: str, fix: str, excerpt: str = "") -> str:
    return f"{where}: {what}\n{excerpt}Fix: {fix}"


def error_at(filename: str, node: ast.expr | ast.stmt, what: str, fix: str) -> CompileError:
    """A CompileError that quotes the user's line and underlines `node`."""
    line = linecache.getline(filename, node.lineno).rstrip().encode()
    excerpt = ""
    if line.strip():
        # Columns count UTF-8 bytes.
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before = line[: node.col_offset].decode(errors="replace").lstrip()
        marked = line[node.col_offset : end].decode(errors="replace")
        excerpt = f"    {line.decode().strip()}\n    {' ' * len(before)}{'^' * len(marked)}\n"
    return CompileError(message(place(filename, node.lineno), what, fix, excerpt))


_said: set[object] = set()


def warn_once(topic: object, text: str) -> None:
    """Warn, unless this process has already warned about `topic`."""
    if topic not in _said:
        _said.add(topic)
        # The text says where. Python would add a line of ours, which tells nothing.
        warnings.warn_explicit(text, WarmjitWarning, "warmjit", 0, "warmjit")


def warn_nonfatal(topic: object, text: str) -> None:
    """Likewise for a fault of the cache, which must not fail a program even under `-W error`."""
    try:
        warn_once(topic, text)
    except WarmjitWarning as warning:
        _show(warning)


def _show(warning: WarmjitWarning) -> None:
    warnings.showwarning(warning, WarmjitWarning, "warmjit", 0)
