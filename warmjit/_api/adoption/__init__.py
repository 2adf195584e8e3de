"""Puts the functions that numba's own decorators make on the cache, here and in child processes.

This package decides when adoption starts. `startup` starts it in child processes, `pytest_plugin`
in a test run, and `lookups` connects the hooks of `warmjit._numba.adoption` to the engine, with
the help of `reminders`. `cuda` serves `numba.cuda`, if that is asked for. `triton` keeps
Triton's files in our stores. Until numba or Triton is imported, next to nothing is imported.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, MutableMapping
from types import ModuleType

from warmjit._base.post_import import when_imported

TYPE_CHECKING = False  # Importing `typing` for this would slow down every child process.
if TYPE_CHECKING:
    from warmjit._engine.specialization import Specialization
    from warmjit._numba.adoption.interface import CodeCache

#: A Python process that has this folder on its path adopts numba too.
STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
#: A process that adopts numba serves `numba.cuda` too if this variable is set.
CUDA_VARIABLE = "_WARMJIT_ADOPT_CUDA"
#: The lists that `collected` has given out.
_collectors: list[list[Specialization]] = []
_is_started = False
#: Whether the installed numba has turned out to be one that cannot be adopted.
_stands_aside = False


def adopt(
    *,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    cuda: bool = False,
) -> None:
    """Cache every numba CPU function of this process, and of the Python processes that it starts.

    That covers functions that are decorated already, for whatever they have yet to compile.
    `include` and `exclude` name packages, modules or functions, and set the settings of those
    names. Calling it again changes only those settings. Triton's kernels are cached too, unless
    those settings leave out the name "triton".

    With `cuda=True`, `numba.cuda` becomes warmjit's GPU API, for all packages. That must happen
    before anything imports `numba.cuda`, and it cannot be undone.
    """
    from warmjit._base import settings
    from warmjit._cache import journal

    journal.announce_step()
    if cuda:
        _ask_for_cuda()
    if include is not None or exclude is not None:
        from warmjit._base.errors import caller

        _set_scope({"include": include, "exclude": exclude}, caller())
    settings.current()  # A wrong setting is reported here, and not inside some library's import.
    if not _stands_aside:
        reach_children(os.environ)
    start()


def reach_children(environment: MutableMapping[str, str]) -> None:
    """Change an environment such that each Python process started with it adopts numba."""
    environment["PYTHONPATH"] = os.pathsep.join([STARTUP, *_other_folders(environment)])


def start() -> None:
    """Adopt numba and Triton in this process only, now or as soon as each is imported."""
    global _is_started
    if os.environ.get(CUDA_VARIABLE):
        from warmjit._api.adoption import cuda

        when_imported("numba", lambda _: cuda.install())
    if not _is_started:
        _is_started = True
        when_imported("numba", _install_hooks)
        when_imported("triton", adopt_triton)


def adopt_triton(triton: ModuleType) -> None:
    """Put Triton, which has been imported, on our stores."""
    from warmjit._api.adoption.triton import manager

    manager.install(triton, STARTUP)


@contextlib.contextmanager
def collected() -> Iterator[list[Specialization]]:
    """Yield a list that receives each entry which an adopted function gets during the block."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def _ask_for_cuda() -> None:
    from warmjit._api.adoption import cuda
    from warmjit._base.errors import ConfigError, caller, message

    if cuda.is_too_late():
        what = "numba.cuda has been imported already, so warmjit cannot take its place."
        fix = "call adopt(cuda=True) before the other imports, or use `warmjit run --cuda`."
        raise ConfigError(message(caller(), what, fix))
    os.environ[CUDA_VARIABLE] = "1"


def _collect(served: Specialization) -> None:
    for collector in _collectors:
        collector.append(served)


def _set_scope(given: dict[str, str | Iterable[str] | None], where: str) -> None:
    """Set `include` and `exclude` for this process and its children."""
    from warmjit._base import settings, settings_parsers

    lists = {
        name: value if isinstance(value, str) or not isinstance(value, Iterable) else [*value]
        for name, value in given.items()
    }
    chosen = settings_parsers.parse_all(lists, where, "")
    settings.configure(**chosen)
    for name, packages in chosen.items():
        os.environ[f"WARMJIT_{name.upper()}"] = ",".join(packages) or "none"


def _install_hooks(numba: ModuleType) -> None:
    from warmjit._numba import support

    if reason := support.fault_of(numba):
        _stand_aside()
        support.warn(reason)
    else:
        from warmjit._numba.adoption import hooks

        hooks.install(_new_cache)


def _new_cache() -> CodeCache:
    from warmjit._api.adoption import lookups

    return lookups.EngineCache(_collect)


def _stand_aside() -> None:
    """Keep child processes from adopting numba."""
    global _stands_aside
    _stands_aside = True
    if folders := _other_folders(os.environ):  # Children need not repeat the warning.
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    else:
        os.environ.pop("PYTHONPATH", None)


def _other_folders(environment: MutableMapping[str, str]) -> list[str]:
    path = environment.get("PYTHONPATH")
    return [folder for folder in path.split(os.pathsep) if folder != STARTUP] if path else []
