"""Writes a frozen package's runtime: modules of warmjit, numba's C modules, and the entries."""

from __future__ import annotations

import collections
import marshal
import re
import shutil
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

import warmjit
from warmjit._base import installing
from warmjit._base.errors import ConfigError, message
from warmjit._base.native import extension
from warmjit._freeze import keys, recording
from warmjit._numba import installed, portability

_ROOT = Path(warmjit.__file__).parent
#: The modules that every runtime has, by their packages. A name ending in "/" is a package.
_FOR_ALL = {
    "": "_vectorize",
    "_api": "cpu_function decorator dispatcher overrides ufuncs",
    "_api/precompile": "examples",
    "_api/tuning": "results sites",
    "_base": """errors forks host native post_import protection settings_schema signals
        single_flight stats totals untraced""",
    "_cache": "entry",
    "_engine": "binding fast_path table",
    "_freeze": "keys numba_names",
    "_freeze/runtime": "fallback shelf",
    "_numba": "arguments declared image installed loader pickles processor runtime threads",
    "_program": """addresses arguments assumptions bytecode candidates constants cython_exports
        freezing function layouts library options pointers program request signature_parser
        snapshot values vocabulary""",
}
#: The further modules for a package that names `warmjit.gpu`, or has kernels.
_FOR_KERNELS = {
    "": "gpu/ _driver/",
    "_api": "kernel kernel_arguments kernel_inspection launch_plans",
    "_api/tuning": "gpu_site launching",
    "_base": "timeline",
    "_codegen/cuda": "clamps nvrtc",
    "_engine": "gpu_targets",
    "_freeze/runtime": "launch_fallback",
    "_program": "architectures intrinsic_table kernel_manifests libdevice_table linking signatures",
}
#: The module of `runtime` that takes the place of each of these.
REPLACED = {
    "__init__": "package",
    "_api/notebooks": "unused",
    "_api/pickling": "pickling",
    "_api/precompile/builds": "unused",
    "_api/tuning/tuner": "tuner",
    "_api/workers/background": "unused",
    "_base/imports": "imports",
    "_base/installing": "unused",
    "_base/settings": "settings",
    "_cache/journal": "unused",
    "_driver/cuda/default_choice": "unused",
    "_engine/lookup": "unused",
    "_engine/pipeline": "pipeline",
    "_numba/c_modules": "c_modules",
    "_numba/environment": "unused",
    "_numba/plugins": "unused",
    "_numba/support": "unused",
    "_numba/target": "target",
}
#: What names warmjit's own package: an import, or a text that is the name of a module.
_OWN_NAME = re.compile(r"""(?m)(^\s*from |^\s*import |["'](?=warmjit\.(?:_|gpu|\{)))warmjit\b""")


def write_runtime(folder: Path, runtime_name: str, staging: Path, distribution: str) -> None:
    """Write the package `runtime_name` into an unpacked wheel, with the recorded entries."""
    if extension is None:
        what = "freezing needs warmjit's C extension, which was not built."
        raise ConfigError(message("warmjit", what, installing.rebuild()))
    root = folder / runtime_name
    rows = recording.notes(staging, "row")
    has_kernels = any(entry and entry["target"] != "cpu" for *_, entry in rows)
    for path, source in modules(has_kernels or _names_gpu(folder, runtime_name)).items():
        text = _OWN_NAME.sub(rf"\g<1>{runtime_name}", source.read_text(encoding="utf-8"))
        _write(root / path, text.encode())
    for package in [path for path in root.rglob("*") if path.is_dir()]:
        (package / "__init__.py").touch()
    about = {"DISTRIBUTION": distribution, "WARMJIT": warmjit.__version__}
    about["NUMBA"] = portability.numba_version()
    _write(root / "_about.py", "".join(f"{k} = {v!a}\n" for k, v in about.items()).encode())
    names = f"from {runtime_name}._freeze.numba_names import *\n"
    _write(root / "numba.py", f"{names}\n__version__ = {about['NUMBA']!a}\n".encode())
    shutil.copy(extension.__file__, root / "_base")
    for name in portability.C_MODULES:
        shutil.copy(str(installed.extension(name).__file__), root / "_numba")
    _write_entries(root / keys.FOLDER, rows)


def modules(with_kernels: bool) -> dict[str, Path]:
    """Return the file of each Python module of a runtime, by its path within that runtime."""
    tables = [_FOR_ALL, _FOR_KERNELS] if with_kernels else [_FOR_ALL]
    found = {str(path.relative_to(_ROOT)): path for table in tables for path in _listed(table)}
    replaced = {f"{path}.py": _ROOT / f"_freeze/runtime/{own}.py" for path, own in REPLACED.items()}
    return found | replaced


def _listed(table: dict[str, str]) -> Iterator[Path]:
    for package, names in table.items():
        for name in names.split():
            path = _ROOT / package / name
            yield from (
                sorted(path.rglob("*.py")) if name.endswith("/") else [path.with_suffix(".py")]
            )


def _names_gpu(folder: Path, runtime_name: str) -> bool:
    """Whether a wheel's code may define kernels. It must import even if they have no entries."""
    sources = (path.read_bytes() for path in folder.rglob("*.py"))
    words = re.compile(rb"\b(gpu|cuda|vulkan)\b")
    return any(runtime_name.encode() in text and words.search(text) for text in sources)


def _write_entries(folder: Path, rows: list[tuple[str, tuple[object, ...], object]]) -> None:
    """Write each distinct entry once, and an index for each function's name."""
    indexes: dict[str, dict[object, tuple[object, ...]]] = collections.defaultdict(dict)
    for name, fields, entry in rows:
        row = keys.Row(*fields)  # type: ignore[arg-type]
        identity = (row.function, *row[:4]) if entry else (*row[:2], row.content[0])
        if identity in indexes[name]:
            continue
        if entry:
            data = marshal.dumps(entry, 2)  # type: ignore[arg-type]
            row = row._replace(content=f"{sha256(data).hexdigest()[:32]}.entry")
            _write(folder / row.content, keys.checksum(data) + data)
        indexes[name][identity] = tuple(row)
    for name, index in indexes.items():
        data = marshal.dumps(sorted(index.values(), key=repr), 2)
        _write(folder / keys.index_name(name), keys.checksum(data) + data)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
