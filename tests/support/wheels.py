"""Builds small pure wheels, without a build back end."""

import re
from pathlib import Path

from wheel.wheelfile import WheelFile


def build(folder, files, name="mylib", requires=("numba",), metadata="", tag="py3-none-any"):
    """Write version 1.0 of a wheel into `folder`, and return its path.

    `files` gives the text or the bytes of each path. `metadata` is added to the end of METADATA.
    """
    stem = re.sub(r"[-_.]+", "_", name) + "-1.0"
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
    head += "".join(f"Requires-Dist: {each}\n" for each in requires)
    info = {
        f"{stem}.dist-info/METADATA": head + metadata,
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    path = Path(folder, f"{stem}-{tag}.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with WheelFile(path, "w") as archive:
        for member, content in (files | info).items():
            archive.writestr(member, content)
    return path


def contents(path):
    """Return the bytes of each file in a wheel, checked against its RECORD."""
    with WheelFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
