"""Builds the C extension, and records the digests of the source in a wheel.

Where the extension fails to build, warmjit installs without it.
"""

import json
import runpy
from glob import glob
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py


class BuildWithDigests(build_py):
    """Copies the package, and adds the digests that `host.own_compiler` reads."""

    def run(self):
        super().run()
        if self.editable_mode:  # The source may still change.
            return
        host = runpy.run_path("warmjit/_base/host.py")
        root = Path(self.build_lib, "warmjit")
        digests = {name: host["source_digest"](str(root), name) for name in host["UNUSED_FOLDERS"]}
        (root / host["DIGESTS_FILE"]).write_text(json.dumps(digests))


class BuildWithFlags(build_ext):
    """Builds the extension with the flags that the chosen compiler understands."""

    def build_extension(self, extension):
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = ["/std:c11"]
        else:
            extension.extra_compile_args = ["-O3", "-fvisibility=hidden", "-fno-plt"]
        super().build_extension(extension)


native = Extension(
    "warmjit._base._native",
    sorted(glob("native/*.c")),
    depends=["native/native.h"],
    include_dirs=[numpy.get_include()],
    optional=True,
)
setup(ext_modules=[native], cmdclass={"build_ext": BuildWithFlags, "build_py": BuildWithDigests})
