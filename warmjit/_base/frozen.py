"""The files that a program frozen by PyInstaller carries in place of source files and a Python.

The hook in `warmjit._tools.pyinstaller` writes them when the program is built.
"""

from __future__ import annotations

import functools
import importlib.util
import linecache
import os

#: A zip file of the program's source, with each file's path from the top of its package.
SOURCES_FILE = "program_sources.zip"
#: The description of numba, as it was installed where the program was built.
TOOLCHAIN_FILE = "toolchain_description.bin"

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def is_hooked() -> bool:
    """Whether the program was built with our hook, and so also runs our script at its start."""
    return os.path.exists(path_of(TOOLCHAIN_FILE))


def path_of(name: str) -> str:
    """Return the path of one of the files that the hook has added."""
    return os.path.join(_PACKAGE_FOLDER, name)


@functools.cache
def load_source(filename: str) -> None:
    """Give `linecache` the text of a code object's file, if the program carries that file.

    Left to itself, `linecache` would take a file of the same name in the working folder.
    """
    import zipfile

    name = filename.removeprefix(os.path.dirname(_PACKAGE_FOLDER) + os.sep).replace(os.sep, "/")
    try:
        with zipfile.ZipFile(path_of(SOURCES_FILE)) as archive:
            text = importlib.util.decode_source(archive.read(name))
    except (FileNotFoundError, KeyError):
        return
    # An entry with no time is never checked against a file. Only "\n" ends a line of Python.
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    linecache.cache[filename] = len(text), None, lines, filename
