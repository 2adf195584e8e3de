"""PyInstaller's hook for warmjit. It adds what the analysis of import statements cannot find.

That is the modules that are imported by name, the files that keys are made from, the program's
source, and a description of numba that only a real Python can make.
"""

from __future__ import annotations

import importlib.metadata
import json
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PyInstaller.config import CONF
from PyInstaller.utils import hooks

import warmjit
from warmjit._base import frozen, host
from warmjit._cache.layers import SHIPPED
from warmjit._numba import fresh_interpreter, module_digests, pristine
from warmjit._numba.installed import package_folder

#: PyInstaller reads this. warmjit imports pytest only when it runs under it. The clouds' libraries
#: are large, so they come only with `--hidden-import` of a module of `obstore.auth`.
excludedimports = ["pytest", "_pytest", "obstore.auth", "boto3", "botocore", "google"]

#: The parts of warmjit that only a real Python runs.
_LEFT_OUT = (
    "warmjit.__main__",
    "warmjit._api.adoption.pytest_plugin",
    "warmjit._api.adoption.startup",
    "warmjit._tools.cli",
    "warmjit._tools.pyinstaller",
)
#: The optional modules that warmjit or numba import by name, if they are installed.
_OPTIONAL = ("ml_dtypes", "scipy.linalg.cython_blas", "scipy.linalg.cython_lapack")
#: The files from which a warm start reads the toolchain's versions, so as not to import it.
_VERSION_FILES = {"llvmlite": "_version.py", "scipy": "__config__.py"}
#: No function of these packages is ever compiled from its source.
_WITHOUT_SOURCE = sys.stdlib_module_names | {"warmjit", "numba", "llvmlite", "numpy", "scipy"}
_NVRTC_WHEELS = "nvidia-cuda-nvrtc"


def hook(api: Any) -> None:
    """Add all that warmjit needs to the program. `api` is PyInstaller's `PostGraphAPI`."""
    _add_modules(api)
    _add_plugins(api)
    _add_nvrtc(api)
    sources = _program_sources(api.analysis.graph)
    _add_shipped_entries(api, sources)
    folder = Path(CONF["workpath"], "warmjit")
    folder.mkdir(parents=True, exist_ok=True)
    written = [
        _write_digests(folder),
        _write_description(folder, api.analysis.optimize),
        _write_sources(folder, sources),
    ]
    api.add_datas([(str(path), "warmjit") for path in written])


def _add_modules(api: Any) -> None:
    own = (name for name, _ in _modules_of("warmjit") if not name.startswith(_LEFT_OUT))
    numbas = (name for name, _ in _modules_of("numba") if module_digests.is_watched(name))
    optional = (name for name in _OPTIONAL if package_folder(name.partition(".")[0]))
    api.add_imports(*own, *numbas, *optional)
    # The check of numba's internals reads the source of the modules that are not imported yet.
    api.set_module_collection_mode("numba", "pyz+py")
    api.add_datas(hooks.collect_data_files("warmjit", includes=["_tools/profile/page.*"]))
    for package, name in _VERSION_FILES.items():
        if (folder := package_folder(package)) and Path(folder, name).exists():
            api.add_datas([(os.path.join(folder, name), package)])


def _add_plugins(api: Any) -> None:
    """Add numba's plugins: the metadata that announces them, and the source that keys cover."""
    metadata, modules = hooks.collect_entry_point("numba_extensions")
    api.add_datas(metadata)
    for package in {name.partition(".")[0] for name in modules}:
        api.add_imports(*hooks.collect_submodules(package))
        api.set_module_collection_mode(package, "pyz+py")


def _add_nvrtc(api: Any) -> None:
    """Add the libraries of NVIDIA's wheel, and its metadata, from which keys take the version."""
    for distribution in importlib.metadata.distributions():
        if (distribution.name or "").replace("_", "-").startswith(_NVRTC_WHEELS):
            libraries = [
                file
                for file in distribution.files or ()
                if {".so", ".dll"} & {*file.suffixes} and ".alt" not in file.suffixes
            ]
            api.add_binaries([(str(file.locate()), str(file.parent)) for file in libraries])
            api.add_datas(hooks.copy_metadata(distribution.name))


def _program_sources(graph: Any) -> dict[str, Path]:
    """Return the source file of each module that the program imports, by its name in the program.

    Any of them may define a function that a kernel calls, or that the program specializes. A
    package that imports warmjit is taken whole, since a later hook may add more of its modules.
    """
    nodes = [node for node in graph.iter_graph() if type(node).__name__ == "Script"]
    seen, sources = {node.identifier for node in nodes}, {}
    for node in nodes:
        path = Path(node.filename or "")
        if type(node).__name__ == "Script":
            sources[path.name] = path
        elif path.suffix == ".py":
            sources[_file_name(node.identifier, path)] = path
        for imported in filter(None, graph.outgoing(node)):
            package = imported.identifier.partition(".")[0]
            if package not in _WITHOUT_SOURCE and imported.identifier not in seen:
                seen.add(imported.identifier)
                nodes.append(imported)
    users = {each.identifier.partition(".")[0] for each in graph.incoming("warmjit") if each}
    for package in users & seen:
        for folder in graph.find_node(package).packagepath or ():
            modules = _modules_in(Path(folder), package)
            sources |= {_file_name(name, path): path for name, path in modules}
    return sources


def _add_shipped_entries(api: Any, sources: dict[str, Path]) -> None:
    """Add the entries that the program's packages ship beside their modules."""
    folders = {os.path.dirname(name): path.parent for name, path in sources.items() if "/" in name}
    for package, folder in folders.items():
        if (entries := folder / SHIPPED / "entries").is_dir():
            api.add_datas([(str(entries), f"{package}/{SHIPPED}/entries")])


def _write_digests(folder: Path) -> Path:
    """Write the digests of warmjit's source, as a wheel has them."""
    root = os.path.dirname(warmjit.__file__)
    path = folder / host.DIGESTS_FILE
    digests = {
        name: host.source_digest(root, name) or host.own_compiler(name)
        for name in host.UNUSED_FOLDERS
    }
    path.write_text(json.dumps(digests))
    return path


def _write_description(folder: Path, optimize: int) -> Path:
    """Write what the monkeypatch guard compares with, for bytecode of this level of `-O`."""
    body = fresh_interpreter.call(pristine.__name__, pristine.describe.__name__, optimize)
    pristine.decode(body)  # A failure must stop the build, or the program would never cache.
    path = folder / frozen.TOOLCHAIN_FILE
    path.write_bytes(body)
    return path


def _write_sources(folder: Path, sources: dict[str, Path]) -> Path:
    path = folder / frozen.SOURCES_FILE
    with zipfile.ZipFile(path, "w") as archive:
        for name, source in sorted(sources.items()):
            # A bare `ZipInfo` has a fixed date, which keeps the build reproducible.
            archive.writestr(zipfile.ZipInfo(name), source.read_bytes(), zipfile.ZIP_DEFLATED)
    return path


def _modules_of(package: str) -> Iterator[tuple[str, Path]]:
    return _modules_in(Path(package_folder(package) or ""), package)


def _modules_in(folder: Path, package: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of each Python module in a package's folder, importing none."""
    for path in sorted(folder.rglob("*.py")):
        parts = path.relative_to(folder).with_suffix("").parts
        yield ".".join([package, *parts]).removesuffix(".__init__"), path


def _file_name(module: str, path: Path) -> str:
    """Return the file name that PyInstaller gives to a module's code objects."""
    return module.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")
