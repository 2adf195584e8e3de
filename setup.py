"""Builds the C extension, and records the digests of the source in a wheel.

Where the extension fails to build, warmjit installs without it.
"""

import json
import runpy
from glob import glob
from pathlib import Path

import numpy
from setuptools import Extension, setup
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


native = Extension(
    "warmjit._base._native",
    sorted(glob("native/*.c")),
    depends=["native/native.h"],
    include_dirs=[numpy.get_include()],
    extra_compile_args=["-O3", "-fvisibility=hidden", "-fno-plt"],
    optional=True,
)
setup(ext_modules=[native], cmdclass={"build_py": BuildWithDigests})
