"""Fakes of foreign arrays, with no more than their protocols need. All use warmjit's own memory."""

import sys
from types import SimpleNamespace

import numpy as np

from warmjit import gpu
from warmjit._driver.runtime import devices


class Memory:
    """A copy of `host` on a device. Views of `host` stand for the same views of the copy."""

    def __init__(self, host, index=0):
        self.host, self.index = host, index
        self.device = devices.at("cuda", index)
        self.device.ensure_started()
        self.allocation = self.device.new_pool_item("memory", host.nbytes)
        self.device.upload(self.allocation.value, host.ctypes.data, host.nbytes, None)
        self.device.wait_for_all()

    def address(self, view):
        """Return the device address that matches a view of `host`."""
        return self.allocation.value + view.ctypes.data - self.host.ctypes.data

    def read(self):
        """Wait for all work, download the copy into `host`, and return its items."""
        gpu.synchronize()
        self.device.download(self.host.ctypes.data, self.allocation.value, self.host.nbytes, None)
        return self.host.tolist()


def by_interface(memory, view, **changes):
    """Return an object that offers a view through the CUDA array interface, plus `changes`."""
    interface = view.__array_interface__ | {"data": (memory.address(view), False), "stream": 1}
    return SimpleNamespace(__cuda_array_interface__=interface | changes, memory=memory)


class ByDlpack:
    """A wrapper that offers a device array through DLPack alone."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = array.__dlpack__


class ByOldDlpack(ByDlpack):
    """The same for DLPack 0, whose `__dlpack__` takes only a stream."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__(stream=stream)


class FakeCupy:
    """A stand-in for the module `cupy`, with just the attributes that warmjit reads."""

    class ndarray:
        def __init__(self, memory, view):
            self.shape, self.strides, self.dtype = view.shape, view.strides, view.dtype
            self.data = SimpleNamespace(ptr=memory.address(view), device_id=memory.index)
            self.memory = memory

    def __init__(self, monkeypatch):
        self.stream = SimpleNamespace(ptr=0)
        self.cuda = SimpleNamespace(get_current_stream=lambda _: self.stream)
        self.ndarray = type("ndarray", (self.ndarray,), {})
        monkeypatch.setitem(sys.modules, "cupy", self)

    def array(self, values, index=0):
        """Return a fake CuPy array of `values` on the GPU with this index."""
        host = np.array(values)
        return self.ndarray(Memory(host, index), host)
