"""Freezes small packages with the real command, and runs programs against the results."""

import os
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from pathlib import Path

import warmjit
from support.wheels import build

#: Makes the packages that a frozen wheel's users may lack impossible to import.
HIDE = "import sys; sys.modules.update(dict.fromkeys({!r}))\n"
COMPILERS = ("warmjit", "numba", "llvmlite", "xxhash", "cloudpickle", "diskcache", "cuda", "nvidia")


class Freezer:
    def __init__(self, folder):
        self.folder, self.site = folder, folder / "site"

    def start(self, *words, cwd=None, status=0, python=sys.executable, **variables):
        """Run Python, and return all that it printed."""
        path = os.pathsep.join([str(self.site), str(Path(warmjit.__file__).parent.parent)])
        own = {"PYTHONPATH": path, "WARMJIT_CACHE_DIR": str(self.folder / "cache")}
        done = subprocess.run(
            [python, *map(str, words)],
            cwd=cwd or self.folder,
            env={**os.environ, **own, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def freeze(self, name, files, warm_up, *options, status=0):
        """Freeze a package and unpack it into `site`. Return the output, and the wheel or None.

        `files` is the text of the package's only module, or the text of each of its files.
        """
        work = Path(tempfile.mkdtemp(dir=self.folder))
        files = {f"{name}/__init__.py": files} if isinstance(files, str) else files
        texts = {path: textwrap.dedent(text) for path, text in files.items()}
        source = build(work / "dist", texts, name=name, requires=("warmjit", "numba"))
        (work / "warm_up.py").write_text(textwrap.dedent(warm_up), encoding="utf-8")
        words = "-m", "warmjit", "freeze", source, "--warm-up", "warm_up.py", *options
        output = self.start(*words, cwd=work, status=status)
        wheel = next(work.glob("wheelhouse/*"), None)
        if wheel:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.site)
        return output, wheel

    def run(self, program, hidden=COMPILERS, **more):
        """Run a program against the frozen packages, and return the lines that it printed."""
        text = HIDE.format(hidden) + textwrap.dedent(program)
        return self.start("-c", text, **more).splitlines()
