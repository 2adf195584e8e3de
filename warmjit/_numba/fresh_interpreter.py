"""Runs a function of warmjit's in a new Python process that nothing of the user's has touched.

The process runs no start-up file and reads none of numba's settings, since either could patch the
toolchain. It is started with bare system calls, because test suites often mock `subprocess`, and
gevent replaces parts of it and of `os`.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys

from warmjit._base import host
from warmjit._numba.installed import package_folder

_PACKAGES = ("warmjit", "numba", "llvmlite", "numpy", "xxhash")
_TIMEOUT_SECONDS = 300
# The child keeps its own time limit. It leaves the working folder, where numba looks for settings.
_PROGRAM = f"""\
import os, signal, sys
if hasattr(signal, "alarm"):
    signal.alarm({_TIMEOUT_SECONDS})
os.chdir(os.sep)
module, function, *folders = sys.argv[1:]
sys.path += folders
sys.stdout.buffer.write(getattr(__import__(module, fromlist=[function]), function)())
"""


def call(module: str, function: str, optimize: int = sys.flags.optimize) -> bytes:
    """Return the bytes that a function returns there. They are incomplete if the process fails.

    `optimize` is the level of Python's `-O`.
    """
    folders = [os.path.dirname(os.path.abspath(package_folder(name) or "")) for name in _PACKAGES]
    # One folder may hold another copy of a package, which only the import path's order hides.
    path = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
    folders.sort(key=lambda folder: path.index(folder) if folder in path else -1)
    flags = ["-I", "-S"]
    if optimize:
        flags.append("-O" if optimize == 1 else "-OO")
    if sys.dont_write_bytecode:
        flags.append("-B")
    command = [host.interpreter(), *flags, "-c", _PROGRAM, module, function, *folders]
    variables = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    if sys.platform == "win32":
        import subprocess

        done = subprocess.run(
            command, env=variables, capture_output=True, timeout=_TIMEOUT_SECONDS, check=False
        )
        return done.stdout
    return _output_of(command, variables)


def _output_of(command: list[str], variables: dict[str, str]) -> bytes:
    """Run a command, and return its standard output."""
    import posix

    reader, writer = posix.pipe()
    try:
        try:
            child = posix.posix_spawn(
                command[0],
                command,
                variables,
                file_actions=[
                    (posix.POSIX_SPAWN_DUP2, writer, 1),
                    (posix.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (posix.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setpgroup=0,  # The program may catch Ctrl-C and go on, so the child must too.
                setsigmask=(),
                setsigdef=[signal.SIGALRM],
            )
        finally:
            posix.close(writer)
        try:
            return b"".join(iter(lambda: posix.read(reader, 1 << 16), b""))
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                posix.kill(child, signal.SIGKILL)
            raise
        finally:
            # A program that handles or ignores SIGCHLD may have reaped the child already.
            with contextlib.suppress(ChildProcessError):
                posix.waitpid(child, 0)
    finally:
        posix.close(reader)
