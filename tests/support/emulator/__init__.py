"""A stand-in for the CUDA driver's library. All of warmjit's own code runs above it.

It is as unkind as CUDA allows: work runs only when something waits for it, the latest first, so
that a missing dependency changes a result. Work that touches freed memory is a failure.
"""

import contextlib

from support.emulator.driver import Emulator, add_source, source_of
from warmjit import gpu
from warmjit._base.native import extension
from warmjit._codegen.cuda.linker import Linker
from warmjit._driver.cuda import library, ptx
from warmjit._driver.runtime import devices
from warmjit._engine.gpu_targets import Cuda

#: The user's source in each cubin that has any.
_LINKED = {}


def keep_sources(monkeypatch):
    """A module-level kernel is loaded once, by a test on a real GPU perhaps."""
    load, for_driver, link = Cuda.load, ptx.for_driver, Linker.compile

    def link_with_source(self, *args):
        output = link(self, *args)
        _LINKED[output.cubin] = "".join(
            f"\n\n{each.contents.decode('latin-1')}" for each in self._code
        )
        return output

    def load_with_source(self, record, program):
        linked = _LINKED.get(record.artifacts["cubin"], "")
        for name in ("cubin", "ptx"):
            add_source(record.artifacts[name], record.artifacts["cuda"].decode() + linked)
        return load(self, record, program)

    def for_driver_with_source(text, *args):
        add_source(prepared := for_driver(text, *args), source_of(text))
        return prepared

    monkeypatch.setattr(Linker, "compile", link_with_source)
    monkeypatch.setattr(Cuda, "load", load_with_source)
    monkeypatch.setattr(ptx, "for_driver", for_driver_with_source)


@contextlib.contextmanager
def installed(monkeypatch, may_leak=False, **settings):
    """Two devices, of which warmjit's own arrays use the first."""
    emulator = Emulator(**settings)
    driver = library.Driver(emulator)
    with monkeypatch.context() as patch:
        keep_sources(patch)
        patch.setattr(library, "driver", lambda: driver)
        patch.setattr(library, "installed_version", lambda: driver.version)
        for name, value in {"_open": {}, "_found": None, "_default": None}.items():
            patch.setattr(devices, name, value)
        if extension:
            extension.next_epoch()
        try:
            yield emulator
        finally:
            gpu.shutdown()
    assert emulator.failures == []
    # What other libraries have outlives a shutdown.
    assert may_leak or emulator.live().keys() <= {"memory"}
