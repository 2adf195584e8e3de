"""Adopts numba in this process once it is imported, and otherwise leaves no trace.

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


def _adopt_after_import() -> None:
    """Have `_adopt` run once the program imports numba."""
    from importlib.machinery import SourceFileLoader

    # Importing warmjit now would pass over a copy that the program's own path leads to.
    path = os.path.normpath(os.path.join(_HERE, "..", "..", "..", "_base", "post_import.py"))
    scope = {"__name__": "warmjit._base.post_import"}
    exec(SourceFileLoader("post_import", path).get_code("post_import") or "", scope)
    scope["when_imported"]("numba", _adopt)  # type: ignore[operator]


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
