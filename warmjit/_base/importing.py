"""Imports warmjit's own modules with less work than Python's general machinery does.

A warm start imports some forty small modules, and would spend longer on finding and opening them
than on running them. Only the plain case is handled here: a source file with bytecode that is
fresh by Python's own test. Everything else is left to Python, and only then do other import hooks
see the module.
"""

import importlib.util
import marshal
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType

from warmjit._base.lean import read_file

_PREFIX = "warmjit."
_FOLDER = os.path.dirname(__file__)
#: For each source folder, what stands before and after a module's name in the path of its bytecode.
_bytecode_paths: dict[str, tuple[str, str]] = {}


class _Loader(SourceFileLoader):
    code: CodeType | None = None

    def get_code(self, fullname: str) -> CodeType | None:
        code, self.code = self.code, None
        return code or super().get_code(fullname)


class Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        stem = _FOLDER + name[len(_PREFIX) - 1 :].replace(".", os.sep)
        folder, _, leaf = stem.rpartition(os.sep)
        if path != [folder]:  # It belongs to another copy of warmjit.
            return None
        if spec := _spec(name, folder, leaf):
            return spec
        if spec := _spec(name, stem, "__init__"):
            spec.submodule_search_locations = [stem]
        elif "_pytest" in sys.modules:  # It would rewrite all of a plugin's package, slowly.
            return PathFinder.find_spec(name, [folder])
        return spec


def _spec(name: str, folder: str, leaf: str) -> ModuleSpec | None:
    source = f"{folder}{os.sep}{leaf}.py"
    try:
        status = os.stat(source)
        if folder not in _bytecode_paths:
            before, _, after = importlib.util.cache_from_source(source).rpartition(os.sep + leaf)
            _bytecode_paths[folder] = before + os.sep, after
        cached = leaf.join(_bytecode_paths[folder])
        data = read_file(cached)
        # The header: the version, no flags, and 32 bits each of the source's time and size.
        stamp = int(status.st_mtime) % 2**32 << 32 | status.st_size % 2**32 << 64
        if not data.startswith(importlib.util.MAGIC_NUMBER + stamp.to_bytes(12, "little")):
            return None
        code = marshal.loads(data[16:])
    except (OSError, EOFError, ValueError, TypeError, NotImplementedError):
        return None
    if not isinstance(code, CodeType) or code.co_filename != source:  # The folder was moved.
        return None
    loader = _Loader(name, source)
    loader.code = code
    spec = ModuleSpec(name, loader, origin=source)
    spec.has_location, spec.cached = True, cached
    return spec


sys.meta_path.insert(0, Finder)
