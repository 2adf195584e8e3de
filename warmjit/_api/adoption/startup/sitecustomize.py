"""Adopts numba and Triton in this process once they are imported, and otherwise leaves no trace.

Any Python that the program starts runs this, with or without warmjit.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _adopt(numba: object) -> None:
    try:
        from warmjit._api import adoption
    except ImportError:
        return  # It is another environment's Python.
    adoption.start()


def _adopt_triton(triton: object) -> None:
    try:
        from warmjit._api.adoption import adopt_triton

        adopt_triton(triton)  # type: ignore[arg-type]
    except ImportError:
        return  # It is another environment's Python, which lacks warmjit or what warmjit needs.


def _run_by_path(package: str, module: str) -> dict[str, object]:
    """Run one of warmjit's modules without importing warmjit, and return its globals."""
    from importlib.machinery import SourceFileLoader

    # Importing warmjit now would pass over a copy that the program's own path leads to.
    path = os.path.normpath(os.path.join(_HERE, "..", "..", "..", package, f"{module}.py"))
    scope: dict[str, object] = {"__name__": f"warmjit.{package}.{module}"}
    exec(SourceFileLoader(module, path).get_code(module) or "", scope)
    return scope


def _adopt_after_import() -> None:
    """Have `_adopt` run once the program imports numba, and `_adopt_triton` likewise."""
    when_imported = _run_by_path("_base", "post_import")["when_imported"]
    when_imported("numba", _adopt)  # type: ignore[operator]
    when_imported("triton", _adopt_triton)  # type: ignore[operator]
    if os.environ.get("_WARMJIT_MARKER", "").startswith(f"{os.getpid()}:"):  # From `warmjit run`.
        _run_by_path("_cache", "exit_watcher")["watch"]()  # type: ignore[operator]


def _run_hidden_file() -> None:
    """Leave the path, and run the `sitecustomize` that this one hides, if there is one."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


if __name__ == "sitecustomize":
    if sys.version_info >= (3, 11):  # noqa: UP036
        _adopt_after_import()
    _run_hidden_file()
