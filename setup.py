"""Builds the C extension. Where that fails, warmjit installs without it."""

from glob import glob

import numpy
from setuptools import Extension, setup

native = Extension(
    "warmjit._base._native",
    sorted(glob("native/*.c")),
    depends=["native/native.h"],
    include_dirs=[numpy.get_include()],
    extra_compile_args=["-O3", "-fvisibility=hidden", "-fno-plt"],
    optional=True,
)
setup(ext_modules=[native])
