"""Puts the functions that numba's own decorators make on the cache, here and in child processes.

Until numba is imported, this imports next to nothing.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, MutableMapping
from types import ModuleType

from warmjit._base.post_import import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from warmjit._engine.specialization import Specialization

#: The first two numbers of each version whose internals `hooks` knows.
KNOWN_VERSIONS = ("0.68",)
#: On a child's path, this folder has it adopt numba too.
STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
#: The lists that `collected` has given out.
COLLECTORS: list[list[Specialization]] = []
_is_started = _stands_aside = False


def adopt(
    *, include: str | Iterable[str] | None = None, exclude: str | Iterable[str] | None = None
) -> None:
    """Cache every numba CPU function of this process, and of the Python processes that it starts.

    That covers functions that are decorated already, for whatever they have yet to compile.
    `include` and `exclude` name packages, modules or functions, and set the settings of those
    names. Calling it again changes only them.
    """
    from warmjit._base import settings
    from warmjit._cache import journal

    journal.announce_step()
    if include is not None or exclude is not None:
        from warmjit._base import settings_parsers
        from warmjit._base.errors import caller

        given = {"include": include, "exclude": exclude}
        lists = {
            k: v if isinstance(v, str) or not isinstance(v, Iterable) else [*v]
            for k, v in given.items()
        }
        chosen = settings_parsers.parse_all(lists, caller(), "")
        settings.configure(**chosen)
        for name, packages in chosen.items():
            os.environ[f"WARMJIT_{name.upper()}"] = ",".join(packages) or "none"
    settings.current()  # A wrong setting is told here, and not inside some library's import.
    if not _stands_aside:
        reach_children(os.environ)
    start()


def reach_children(environment: MutableMapping[str, str]) -> None:
    environment["PYTHONPATH"] = os.pathsep.join([STARTUP, *_other_folders(environment)])


def start() -> None:
    global _is_started
    if not _is_started:
        _is_started = True
        when_imported("numba", _take_over)


@contextlib.contextmanager
def collected() -> Iterator[list[Specialization]]:
    """The entries that adopted functions get meanwhile."""
    COLLECTORS.append([])
    try:
        yield COLLECTORS[-1]
    finally:
        COLLECTORS.pop()


def _take_over(numba: ModuleType) -> None:
    global _stands_aside
    version = str(getattr(numba, "__version__", "unknown"))
    if ".".join(version.split(".")[:2]) in KNOWN_VERSIONS:
        from warmjit._numba.adoption import hooks

        hooks.install()
        return
    from warmjit._base.errors import message, warn_nonfatal

    _stands_aside = True
    if folders := _other_folders(os.environ):  # Children need not say it again.
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    else:
        os.environ.pop("PYTHONPATH", None)
    what = (
        f"warmjit does not know numba {version}, so numba's functions run as they would without it."
    )
    fix = f"upgrade warmjit, or install numba {KNOWN_VERSIONS[-1]}."
    warn_nonfatal("numba's version", message(sys.executable, what, fix))


def _other_folders(environment: MutableMapping[str, str]) -> list[str]:
    path = environment.get("PYTHONPATH")
    return [folder for folder in path.split(os.pathsep) if folder != STARTUP] if path else []
