"""Runs the author's warm-up against an unpacked wheel."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from warmjit._base.errors import ConfigError, message
from warmjit._freeze import startup

_TEST_FILE = re.compile(r"(^|/)(_?tests?/|(conftest|tests?|test_[^/]*|[^/]*_test)\.py$)")
_USAGE = (
    'give a script or a module with its arguments, as in "warm_up.py --size 3" or '
    '"-m pytest tests". Within that text, quote a path that has spaces.'
)


class Outcome(NamedTuple):
    """How a run of the warm-up went."""

    #: The exit status, or the negated number of the signal that ended it.
    status: int
    #: The wheel's files that any of its processes ran, relative to the wheel's folder.
    imported: frozenset[str]
    #: The frozen functions' calls that had code, and those that had none. Each is the function's
    #: qualified name, a space and the call.
    found: frozenset[str]
    missed: frozenset[str]

    @property
    def ending(self) -> str:
        """How it ended, as in "status 1"."""
        if self.status < 0:
            return f"signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"status {self.status}"


def parse(text: str) -> list[str]:
    """Split the text of `--warm-up` into arguments for Python, with a shell's rules for quotes."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        what = f"{text!r} cannot be split into words: {str(error).lower()}."
        raise ConfigError(message("--warm-up", what, _USAGE)) from None
    if not words or words == ["-m"] or (words[0].startswith("-") and words[0] != "-m"):
        what = f"{text!r} starts with neither a script nor -m and a module."
        raise ConfigError(message("--warm-up", what, _USAGE))
    if words[0] != "-m" and not os.path.exists(words[0]):
        raise ConfigError(message("--warm-up", f"there is no script {words[0]!r}.", _USAGE))
    return words


def is_test(filename: str) -> bool:
    """Return whether a file of a wheel is a test, going by its name and its folders."""
    return bool(_TEST_FILE.search(filename))


def run(
    words: Sequence[str], folder: Path, output: IO[bytes] | int, hidden: Collection[str] = ()
) -> Outcome:
    """Run Python on `words` in the working folder, and send all that it prints to `output`.

    In that process and its children, the wheel's modules come from `folder`, whatever the import
    path says, and the packages in `hidden` appear not to be installed. Only a Python that ignores
    PYTHONPATH or `sitecustomize`, as under -I, -E or -S, is left as it is.
    """
    folder = folder.resolve()
    with tempfile.TemporaryDirectory(prefix="warmjit-", ignore_cleanup_errors=True) as name:
        hooks = Path(name)
        shutil.copyfile(startup.__file__, hooks / "sitecustomize.py")
        settings = {"folder": str(folder), "pinned": _modules(folder), "hidden": [*hidden]}
        (hooks / "settings.json").write_text(json.dumps(settings))
        (hooks / "log").touch()
        path = filter(None, [name, str(folder), os.environ.get("PYTHONPATH")])
        status = subprocess.run(
            [sys.executable, *words],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        ).returncode
        log = [json.loads(line) for line in (hooks / "log").read_text().splitlines()]
    if strays := [text for kind, text in log if kind == "stray"]:
        what = "the warm-up imported this file in place of the wheel's copy."
        fix = (
            "run the command in a folder that does not hold the package's source. For tests "
            'inside the package, give --warm-up "-m pytest --pyargs PACKAGE".'
        )
        raise ConfigError(message(strays[0], what, fix))
    kinds = "imported", "found", "missed"
    return Outcome(status, *(frozenset(text for k, text in log if k == kind) for kind in kinds))


def _modules(folder: Path) -> dict[str, str]:
    """Return the file of each module in a wheel, by the module's name.

    Tests at the top of the wheel are left out, so that pytest can run those in the working folder.
    """
    modules = {}
    for path in [*folder.rglob("*.so"), *folder.rglob("*.py")]:
        file = path.relative_to(folder)
        parts = [*file.parts[:-1], file.name.partition(".")[0]]
        is_top_test = is_test(f"{parts[0]}/") or is_test(file.parts[0])
        if all(map(str.isidentifier, parts)) and not is_top_test:
            modules[".".join(parts).removesuffix(".__init__")] = str(file)
    return modules
