"""Installs each library into an environment of its own, which is kept under `build`.

Some of the libraries are plugins of numba's, and would slow the others. One needs an older numba.
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_FOLDER = ROOT / "build" / "libraries"
_LOCATE = """
import importlib.metadata, importlib.util, sys
print(importlib.metadata.version(sys.argv[1]))
print(*importlib.util.find_spec(sys.argv[1]).submodule_search_locations)
"""
# The first compile in an installation describes numba, once, for all later processes.
_FIRST_COMPILE = """
import tempfile, warmjit
with tempfile.TemporaryDirectory() as folder:
    warmjit.configure(cache_dir=folder, readonly=True)
    warmjit.jit(lambda: 0)()
"""


def _uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def build_wheel():
    """Build a wheel of this checkout, and return its path."""
    _uv("build", "--python", sys.executable, "--clear", "--out-dir", _FOLDER / "dist", ROOT)
    (wheel,) = (_FOLDER / "dist").glob("*.whl")
    return wheel


def prepare(name, wheel):
    """Install a library and warmjit's wheel, and return the Python of their environment."""
    python = _FOLDER / name / "bin" / "python"
    _uv("venv", "--allow-existing", "--python", sys.executable, _FOLDER / name)
    options = ["--python", python, "--compile-bytecode", "--reinstall-package", "warmjit"]
    _uv("pip", "install", *options, name, wheel)
    subprocess.run([python, "-c", _FIRST_COMPILE], check=True, cwd=_FOLDER)
    return python


def locate(python, name):
    """Return the version and the folder of a library in its environment."""
    return subprocess.check_output([python, "-c", _LOCATE, name], text=True).splitlines()
