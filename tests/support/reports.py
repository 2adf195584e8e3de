"""Helpers for testing reports: text that looks like markup, and a terminal to print on."""

import contextlib
import os
import pty
import subprocess
import sys

import warmjit
from support.project import ROOT, define

#: Text that would be markup in HTML, in Markdown or for rich.
HOSTILE = (
    "</script><img src=x onerror=alert(1)>",
    "[red]a|b[/] *c* `d` ~~e~~ $f$ @all",
    "<!--<script> [x](y) &amp; \\",
)


def hostile_profile():
    """Return a profile with each HOSTILE text in one row's name, constant and source."""
    with warmjit.profile() as profile:
        for text in HOSTILE:
            function = define(f"def f(n):\n    pass  # {text}.").f
            function.__qualname__ = text
            warmjit.gpu.jit(function, specialize=["n"]).entry(text + "\x1b", arch="sm_90")
    return profile


def on_a_terminal(*args, cwd=None):
    """Run the `warmjit` command on a pseudo-terminal, and return what it prints there."""
    ours, theirs = pty.openpty()
    env = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "160", "NO_COLOR": ""}
    command, data = [sys.executable, "-m", "warmjit", *args], b""
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # That is how Linux ends a terminal's output.
            while more := os.read(ours, 65536):
                data += more
    os.close(ours)
    assert process.returncode == 0
    return data.decode()
