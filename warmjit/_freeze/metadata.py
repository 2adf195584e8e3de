"""Edits the requirements, the licences and the tag in a frozen wheel's dist-info folder."""

from __future__ import annotations

import email.parser
import importlib.metadata
import shutil
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from warmjit._base import installing
from warmjit._base.errors import ConfigError, message
from warmjit._freeze.wheels import Wheel, interpreter_tag

#: The distributions that a frozen wheel does without.
DROPPED = ("numba", "llvmlite", "warmjit")
_NUMPY = "numpy>=2,<3"
#: The versions of the metadata's format that predate the field `License-File`.
_OLD_FORMATS = ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3")

_Fields = list[tuple[str, str]]


def check(wheel: Wheel) -> None:
    """Refuse a wheel whose requirements are invalid, or rule out every NumPy 2."""
    for each in _requirements(wheel):
        if canonicalize_name(each.name) != "numpy" or not _applies(each, set()):
            continue
        named = [bound.version.removesuffix(".*") for bound in each.specifier]
        versions = [*named, *(f"2.{minor}.{patch}" for minor in range(100) for patch in (0, 99))]
        if not any((each.specifier & Requirement(_NUMPY).specifier).filter(versions)):
            what = f"the wheel requires {each}, but a frozen wheel needs NumPy 2."
            fix = "allow NumPy 2 in the project's dependencies, and build the wheel again."
            raise ConfigError(message(str(wheel.path), what, fix))


def required_names(wheel: Wheel) -> set[str]:
    """Return the distributions that the frozen wheel or its extras need, directly or not."""
    seen: set[tuple[str, frozenset[str]]] = set()
    pending = _requirements(wheel)
    while pending:
        each = pending.pop()
        name, extras = canonicalize_name(each.name), frozenset(each.extras)
        if name in DROPPED or (name, extras) in seen:
            continue
        seen.add((name, extras))
        if name != wheel.name:
            for installed in importlib.metadata.distributions(name=name):
                theirs = map(Requirement, installed.requires or ())
                pending += [other for other in theirs if _applies(other, each.extras)]
    return {name for name, _ in seen}


def edit(wheel: Wheel, needs_scipy: bool) -> None:
    """Make the METADATA and WHEEL files describe the frozen wheel, and add the licences."""
    fields, description = _read(wheel.dist_info / "METADATA")
    kept = [each for each in _requirements(wheel) if canonicalize_name(each.name) not in DROPPED]
    has_scipy = any(canonicalize_name(each.name) == "scipy" and not each.marker for each in kept)
    added = [_NUMPY, "scipy"] if needs_scipy and not has_scipy else [_NUMPY]
    licences = [*_own_licences(wheel, _values(fields, "License-File")), *_add_licences(wheel)]
    if {*_values(fields, "Metadata-Version")} <= {*_OLD_FORMATS}:
        fields = [("Metadata-Version", "2.4"), *_replace(fields, "Metadata-Version", [])]
    fields = _replace(fields, "License-File", licences)
    fields = _replace(fields, "Requires-Dist", [*map(str, kept), *added])
    _write(wheel.dist_info / "METADATA", fields, description)

    fields, _ = _read(wheel.dist_info / "WHEEL")
    fields = _replace(fields, "Root-Is-Purelib", ["false"])
    _write(wheel.dist_info / "WHEEL", _replace(fields, "Tag", [str(interpreter_tag())]), "")


def _requirements(wheel: Wheel) -> list[Requirement]:
    fields, _ = _read(wheel.dist_info / "METADATA")
    try:
        return [Requirement(" ".join(text.split())) for text in _values(fields, "Requires-Dist")]
    except InvalidRequirement as error:
        fix = "correct the project's dependencies, and build the wheel again."
        what = "the wheel has an invalid requirement."
        raise ConfigError(message(str(wheel.path), what, fix, f"{error}\n")) from None


def _applies(requirement: Requirement, extras: set[str]) -> bool:
    marker = requirement.marker
    return not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))


def _own_licences(wheel: Wheel, names: list[str]) -> Iterator[str]:
    """Yield the author's licence files, and move those that older tools put beside METADATA."""
    folder = wheel.dist_info / "licenses"
    for name in names:
        old = wheel.dist_info / Path(name).name
        if (folder / name).is_file():
            yield name
        elif old.is_file():
            folder.mkdir(exist_ok=True)
            old.rename(folder / old.name)
            yield old.name


def _add_licences(wheel: Wheel) -> Iterator[str]:
    """Copy the licences of the code in the runtime into the wheel, and yield their names."""
    for project in ("warmjit", "numba"):
        installed = next(iter(importlib.metadata.distributions(name=project)), None)
        files = [
            file
            for file in (installed and installed.files) or ()
            # The list of a clone's files has the licence at its top.
            if file.name.startswith("LICENSE")
            and (len(file.parts) == 1 or file.parts[0].endswith(".dist-info"))
        ]
        if not files:
            what = "its licence is not installed, and a frozen wheel must carry it."
            fix = installing.rebuild() if project == "warmjit" else installing.reinstall(project)
            raise ConfigError(message(project, what, fix))
        folder = wheel.dist_info / "licenses" / wheel.runtime_name / project
        folder.mkdir(parents=True)
        for file in sorted(files):
            shutil.copyfile(file.locate(), folder / file.name)
            yield f"{wheel.runtime_name}/{project}/{file.name}"


def _read(path: Path) -> tuple[_Fields, str]:
    """Return the fields of a metadata file, and the text after them."""
    parsed = email.parser.HeaderParser().parsestr(path.read_text("utf-8"))
    return parsed.items(), str(parsed.get_payload())


def _write(path: Path, fields: _Fields, body: str) -> None:
    # The generators of `email` would fold long lines and encode the authors' names.
    head = "".join(f"{name}: {value}\n" for name, value in fields)
    path.write_text(f"{head}\n{body}" if body else head, "utf-8")


def _values(fields: _Fields, name: str) -> list[str]:
    return [value for key, value in fields if key.lower() == name.lower()]


def _replace(fields: _Fields, name: str, values: list[str]) -> _Fields:
    others = [(key, value) for key, value in fields if key.lower() != name.lower()]
    return [*others, *((name, value) for value in values)]
