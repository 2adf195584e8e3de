"""Controls the imports of each process of a warm-up, which runs a copy of it as `sitecustomize`.

It imports nothing of warmjit. Its settings are in `settings.json`, beside the copy.
"""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_find_on_path = PathFinder.find_spec


class _Steering:
    """Makes a finder take `pinned` modules from the wheel, and overlook `hidden` packages.

    The finder is changed in place, because one more finder could only raise for a hidden package,
    where `importlib.util.find_spec` must return None. pytest also calls `PathFinder` directly.
    """

    def __init__(self, finder: Any, folder: str, pinned: dict[str, str], hidden: list[str]) -> None:
        self._folder, self._pinned, self._hidden = folder, pinned, hidden
        if hasattr(finder, "find_spec"):
            self._find_spec, finder.find_spec = finder.find_spec, self.find_spec
        if hidden and hasattr(finder, "find_distributions"):
            self._find_distributions = finder.find_distributions
            finder.find_distributions = self.find_distributions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Return the spec of a module, or None."""
        if name.partition(".")[0] in self._hidden:
            return None
        if name in self._pinned:
            return _find_on_path(name, [os.path.join(self._folder, *name.split(".")[:-1])], target)
        return self._find_spec(name, path, target)

    def find_distributions(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """Yield distributions. A hidden one has no version, and no plugin for pytest to load."""
        for each in self._find_distributions(*args, **kwargs):
            if (each.metadata or {}).get("Name", "").lower() not in self._hidden:
                yield each


def _watch(folder: str, pinned: dict[str, str]) -> None:
    """Log each of the wheel's files that runs, and each other file that runs in place of one."""
    modules = {file: name for name, file in pinned.items()}

    def log(kind: str, text: str) -> None:
        """Append a line at once, since the process may end without running its exit handlers."""
        with open(os.path.join(_HERE, "log"), "a") as file:
            file.write(json.dumps([kind, text]) + "\n")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        """Look at each lookup of a frozen function, and at each module that is about to run."""
        if event == "frozen_warmjit.lookup":
            log("found" if arguments[2] else "missed", " ".join(arguments[:2]))
        if event != "exec":
            return
        filename = getattr(arguments[0], "co_filename", "")
        if filename.startswith(folder + os.sep):
            log("imported", filename[len(folder) + 1 :])
            return
        parts = filename.split(os.sep)
        for start in range(len(parts)):
            module = sys.modules.get(modules.get(os.sep.join(parts[start:]), ""))
            if getattr(module, "__file__", None) == filename:
                log("stray", filename)

    sys.addaudithook(audit)


def _follow_children(folder: str) -> None:
    """Keep this file and the wheel on the path of a child that is given an environment."""
    start: Any = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_steered(*args: Any, env: Any = None, **kwargs: Any) -> None:
        """Start a child process."""
        variables = os.environ if env is None else env
        path = os.fsdecode(variables.get("PYTHONPATH", ""))
        if _HERE not in path.split(os.pathsep):
            env = {**variables, "PYTHONPATH": os.pathsep.join(filter(None, [_HERE, folder, path]))}
        start(*args, env=env, **kwargs)

    subprocess.Popen.__init__ = start_steered  # type: ignore[method-assign]


def _run_hidden_file() -> None:
    """Leave the path, and run the `sitecustomize` that this one hides, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


def _start() -> None:
    with open(os.path.join(_HERE, "settings.json")) as file:
        settings = json.load(file)
    for finder in sys.meta_path:
        _Steering(finder, settings["folder"], settings["pinned"], settings["hidden"])
    _watch(settings["folder"], settings["pinned"])
    _follow_children(settings["folder"])
    _run_hidden_file()


if __name__ == "sitecustomize":
    _start()
