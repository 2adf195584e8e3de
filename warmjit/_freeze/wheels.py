"""Unpacks and packs wheels, and has auditwheel give them a truthful platform tag."""

from __future__ import annotations

import calendar
import collections
import os
import stat
import subprocess
import sys
import sysconfig
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from wheel.wheelfile import WheelError, WheelFile

from warmjit._base.errors import ConfigError, message

_BUILD_AGAIN = "build the wheel again, as with `python -m build --wheel`."
#: What zipfile and WheelFile raise for a damaged or an encrypted archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, WheelError, EOFError, ValueError, RuntimeError)


class Wheel(NamedTuple):
    """A wheel that has been unpacked."""

    #: The file that it came from.
    path: Path
    #: The folder to put on the import path.
    folder: Path
    dist_info: Path
    #: The distribution's name, normalized as in `my-lib`.
    name: str
    #: The time of its newest file, in seconds since 1970.
    timestamp: int

    @property
    def runtime_name(self) -> str:
        """The name of the package that freezing adds, which no other distribution has."""
        return f"_{self.name.replace('-', '_')}_warmjit"


def unpack(path: Path, folder: Path) -> Wheel:
    """Check a wheel and unpack it into `folder`, with all its importable files at the top."""
    name = _checked_name(path)
    try:
        with WheelFile(path) as archive:
            _check_members(path, archive.infolist())
            for member in archive.infolist():
                if not member.is_dir():
                    is_executable = member.external_attr >> 16 & 0o111
                    os.chmod(archive.extract(member, folder), 0o755 if is_executable else 0o644)
            dist_info = folder / archive.dist_info_path
            timestamp = calendar.timegm(max(member.date_time for member in archive.infolist()))
        for required in ("METADATA", "WHEEL"):
            if not (dist_info / required).is_file():
                raise WheelError(f"Missing {dist_info.name}/{required} file")
            (dist_info / required).read_text("utf-8")
    except _DAMAGE as error:
        what = f"the wheel is damaged: {str(error).rstrip('.')}."
        raise ConfigError(message(str(path), what, _BUILD_AGAIN)) from None
    _merge_libraries(path, folder)
    return Wheel(path, folder, dist_info, name, timestamp)


def interpreter_tag() -> tags.Tag:
    """Return the tag of a wheel for this interpreter and machine, before auditwheel has seen it."""
    best = next(tags.sys_tags())
    return tags.Tag(best.interpreter, best.abi, f"linux_{os.uname().machine}")


def pack(wheel: Wheel, destination: Path) -> Path:
    """Pack a wheel for this interpreter into the new folder `destination`, and return its path.

    auditwheel bundles the libraries that the wheel's C modules need, and chooses the platform tag.
    Files are dated as the input's newest is, unless SOURCE_DATE_EPOCH is set.
    """
    for signature in ("RECORD.jws", "RECORD.p7s"):  # They vouch for the old RECORD.
        (wheel.dist_info / signature).unlink(missing_ok=True)
    build = wheel.path.name.split("-")[2:-3]
    packed = destination / "-".join([wheel.dist_info.stem, *build, f"{interpreter_tag()}.whl"])
    destination.mkdir()
    with WheelFile(packed, "w") as archive:
        archive.write_files(str(wheel.folder))
    repaired = destination / "repaired"
    result = subprocess.run(
        [sys.executable, "-P", "-m", "auditwheel", "repair", "--wheel-dir", repaired, packed],
        env={"SOURCE_DATE_EPOCH": str(wheel.timestamp), **os.environ, "PATH": program_path()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode:
        what = "auditwheel could not give the frozen wheel a platform tag."
        fix = "correct what auditwheel reports above, or freeze in a manylinux image."
        raise ConfigError(message(str(wheel.path), what, fix, result.stdout.rstrip() + "\n"))
    [path] = repaired.iterdir()
    return path


def program_path() -> str:
    """Return a PATH that has this environment's programs, such as patchelf, active or not."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def _checked_name(path: Path) -> str:
    """Return the distribution's name, if `path` is named as a wheel for this interpreter is."""
    fix = "give the path of a .whl file, such as `python -m build --wheel` writes to dist/."
    if not path.is_file():
        what = "it is a folder." if path.is_dir() else "there is no such file."
        raise ConfigError(message(str(path), what, fix))
    try:
        name, _, _, wheel_tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        what = "it is not named as a wheel is, like mylib-1.0-py3-none-any.whl."
        raise ConfigError(message(str(path), what, fix)) from None
    if wheel_tags.isdisjoint(tags.sys_tags()):
        what = f"the wheel is not for this Python and platform, {interpreter_tag()}."
        fix = "run the command with the Python that the wheel was built for."
        raise ConfigError(message(str(path), what, fix))
    return name


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    """Refuse a link, a path that could lead out of the folder, and a path that occurs twice."""
    counts = collections.Counter(member.filename for member in members)
    for member in members:
        name = member.filename
        is_odd = "\\" in name or {"", ".", ".."} & {*name.removesuffix("/").split("/")}
        if is_odd or stat.S_ISLNK(member.external_attr >> 16):
            what = f"the wheel holds the unsafe path {name!r}."
            raise ConfigError(message(str(path), what, _BUILD_AGAIN))
        if counts[name] > 1 and not member.is_dir():
            raise ConfigError(message(str(path), f"the wheel holds {name!r} twice.", _BUILD_AGAIN))


def _merge_libraries(path: Path, folder: Path) -> None:
    """Move the files of `.data/purelib` and `.data/platlib` to the top, as an installer would."""
    for library in [*folder.glob("*.data/purelib"), *folder.glob("*.data/platlib")]:
        for file in [each for each in library.rglob("*") if each.is_file()]:
            name = file.relative_to(library)
            if (folder / name).exists():
                what = f"the wheel holds {str(name)!r} twice."
                raise ConfigError(message(str(path), what, _BUILD_AGAIN))
            os.renames(file, folder / name)
