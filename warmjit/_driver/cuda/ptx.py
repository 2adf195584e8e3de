"""Prepares an entry's PTX for the driver's compiler, on a GPU that cannot run the entry's cubin."""

from __future__ import annotations

import re

from warmjit._codegen.cuda import clamps
from warmjit._program.architectures import CudaArch, CudaVersion
from warmjit._program.kernel_manifests import CudaManifest

#: A kernel's declaration, up to the end of its parameters.
_DECLARATION = re.compile(rb"^\.visible \.entry \w+\([^)]*\)", re.MULTILINE)


def for_driver(ptx: bytes, manifest: CudaManifest, gpu: CudaArch, driver: CudaVersion) -> bytes:
    """Return PTX from which the driver makes code that behaves as the entry's cubin does.

    The PTX already fixes how floats are rounded and fused. It lacks the limit on registers, which
    NVRTC gives to its assembler, and the driver's assembler has the same bug as NVRTC's.
    """
    if manifest.max_registers:
        ptx = _DECLARATION.sub(rb"\g<0>\n.maxnreg %d" % manifest.max_registers, ptx)
    return clamps.hidden_in_ptx(ptx) if clamps.has_bug(driver, gpu.sm) else ptx
