"""`warmjit freeze`, which ships compiled functions in a wheel that does not need numba."""

from __future__ import annotations

import importlib.util
import platform
import shutil
import sys
from argparse import Namespace
from pathlib import Path

from warmjit._base import installing
from warmjit._base.errors import ConfigError, message, printable
from warmjit._base.formatting import counted, size_text
from warmjit._base.settings import Settings
from warmjit._program import architectures
from warmjit._tools.cli.reports import Report, entries_text


def freeze(options: Namespace, settings: Settings) -> Report:
    """Make a wheel that holds its compiled functions, and needs neither numba nor warmjit.

    It runs the warm-up against the wheel's package, and puts all that was compiled into a wheel
    for this Python and platform. It writes that wheel only if the warm-up also passes against it,
    with numba out of reach. The input and the source tree are not changed.
    """
    _check_platform()
    _check_extra()
    from warmjit._freeze import command, warm_up

    for arch in options.arch:
        if architectures.parse(arch) is None:
            raise ConfigError(message("--arch", f"it cannot be {arch!r}.", architectures.USAGE))
    words = warm_up.parse(options.warm_up)
    frozen = command.freeze(Path(options.wheel), words, Path(options.output), options.arch, _say)
    size = frozen.path.stat().st_size
    text = (
        f"Wrote {frozen.path} ({size_text(size)}), "
        f"with {entries_text(frozen.entries)} for {counted(frozen.functions, 'function')}."
    )
    return Report(text, frozen._asdict() | {"path": str(frozen.path), "size": size})


def _check_platform() -> None:
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        what = f"it needs 64-bit Python on x86-64 or aarch64 Linux, but this is {machine} {system}."
        fix = "publish the unfrozen wheel for this platform. pip takes it where no other fits."
        raise ConfigError(message("warmjit freeze", what, fix))


def _check_extra() -> None:
    missing = [n for n in ("auditwheel", "packaging", "wheel") if not importlib.util.find_spec(n)]
    if not missing:
        from warmjit._freeze.wheels import program_path

        missing = [] if shutil.which("patchelf", path=program_path()) else ["patchelf"]
    if missing:
        what = (
            f"it needs warmjit's `freeze` extra, of which this Python lacks {', '.join(missing)}."
        )
        raise ConfigError(message("warmjit freeze", what, installing.extra("freeze")))


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
