"""Errors and warnings, and the helpers that word them. A message says where, what and the fix."""

from __future__ import annotations

import ast
import linecache
import os
import sys
import warnings
from types import FunctionType

#: The names of the main script, in its own process and in spawned ones.
MAIN = ("__main__", "__mp_main__")
#: Stands in for the module of a function that numba generates for a jitclass, which has none.
JITCLASS = "jitclass"
_JITCLASS_WRAPPERS = ("ctor", "method", "accessor", "mutator")


class WarmjitError(Exception):
    """The base class of the errors that warmjit raises.

    The message names the place and says what is wrong. A line that starts with "Fix:" says what to
    do about it.
    """


class CompileError(WarmjitError):
    """Raised when a function cannot be compiled for the arguments that it was given.

    A function is compiled when it is first called or launched with new types or constants, so the
    error usually comes from that call. A failed compile is not stored in the cache.
    """


class NoMatchingSignature(CompileError, TypeError):
    """Raised when the arguments fit none of the signatures that a function is confined to.

    It is also a TypeError, as in numba.
    """


class CompileForbidden(WarmjitError):
    """Raised in place of a compile while the setting `forbid_compile` is on.

    Turn that setting on (WARMJIT_FORBID_COMPILE=1) to check that a cache holds all that a program
    needs.

    Attributes:
        causes: Why the lookup missed, in the words of `warmjit explain`.
    """

    causes: tuple[str, ...] = ()


class DeviceError(WarmjitError):
    """Raised when the GPU or its driver is missing, or refuses a request.

    `warmjit doctor` lists the devices that can be used.

    Attributes:
        code: The status that a failed call of the CUDA driver has returned, and otherwise None.
    """

    code: int | None = None

    @property
    def msg(self) -> str:
        """The message, under numba.cuda's name for it."""
        return str(self)


class NoDeviceError(DeviceError, ImportError):  # type: ignore[override]
    """Raised when a back end has no driver, or no GPU that works.

    It is also an ImportError, as numba.cuda's `CudaSupportError` is.
    """


class DeviceTypeError(DeviceError, TypeError):
    """A `DeviceError` for bad input to which numba.cuda answers with a TypeError."""


class DeviceValueError(DeviceError, ValueError):
    """A `DeviceError` for bad input to which numba.cuda answers with a ValueError."""


class DeviceNotImplementedError(DeviceError, NotImplementedError):
    """A `DeviceError` for a request to which numba.cuda answers with a NotImplementedError."""


class ConfigError(WarmjitError):
    """Raised when an option, a setting or the installation is wrong.

    For a setting, the message names the variable, the file or the call that gave it.
    """


class WarmjitWarning(UserWarning):
    """The category of warmjit's warnings: results are right, but something needs attention.

    Usually the cache is not helping as much as it could, as when a function cannot be cached or the
    remote does not answer. Each warning is given once in a process. One about a fault of the cache
    is only printed even under `-W error`, so that the cache cannot fail a program.
    """


class Refusal(Exception):
    """An error raised by code that does not know the user's file and line.

    The code that catches it knows the place, and turns `what` and `fix` into a public error.
    """

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)
        self.what = what
        self.fix = fix


def place(filename: str, line: int) -> str:
    """Return `file:line`, with the path relative to the working folder if it lies inside it."""
    try:
        filename = filename.removeprefix(os.getcwd() + os.sep)
    except OSError:
        pass
    return f"{filename}:{line}"


def place_of(py_func: FunctionType) -> str:
    """Return the `file:line` at which a function is defined."""
    return place(py_func.__code__.co_filename, py_func.__code__.co_firstlineno)


def function_name(py_func: FunctionType) -> str:
    """Return a function's qualified name, or for a jitclass's wrapper the name of its member."""
    if module_of(py_func) != JITCLASS:
        return py_func.__qualname__
    return "__init__" if py_func.__name__ == "ctor" else py_func.__code__.co_names[0]


def module_of(py_func: FunctionType) -> str:
    """Return the name of a function's module, which is `__main__` in spawned processes too."""
    is_wrapper = py_func.__module__ is None and py_func.__name__ in _JITCLASS_WRAPPERS
    if is_wrapper and py_func.__code__.co_names:
        return JITCLASS
    name = str(py_func.__globals__.get("__name__") or py_func.__module__)
    return MAIN[0] if name in MAIN else name


def printable(text: str) -> str:
    """Escape unprintable characters, so that text from outside cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def caller() -> str:
    """Return the `file:line` from which the function that calls `caller` was itself called."""
    frame = sys._getframe(2)
    return place(frame.f_code.co_filename, frame.f_lineno)


def message(where: str, what: str, fix: str, excerpt: str = "") -> str:
    """Return the text of an error or a warning. An `excerpt` must end with a line break."""
    return f"{where}: {what}\n{excerpt}Fix: {fix}"


def error_at(filename: str, node: ast.expr | ast.stmt, what: str, fix: str) -> CompileError:
    """Return a CompileError that quotes the user's line and underlines `node`."""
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
        # The text already names the place. `warnings.warn` would quote a line of warmjit's own.
        warnings.warn_explicit(text, WarmjitWarning, "warmjit", 0, "warmjit")


def warn_nonfatal(topic: object, text: str) -> None:
    """Warn as `warn_once` does, but only print the warning if the filters make it an error.

    This is for faults of the cache, which must not fail a program even under `-W error`.
    """
    try:
        warn_once(topic, text)
    except WarmjitWarning as warning:
        _show(warning)


def _show(warning: WarmjitWarning) -> None:
    warnings.showwarning(warning, WarmjitWarning, "warmjit", 0)
