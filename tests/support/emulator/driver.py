"""The emulator's library of C functions, with its devices, contexts and kernels."""

import collections
import ctypes
import gc
import hashlib
import itertools
import threading
import traceback
from types import SimpleNamespace

from support.emulator.kernels import Kernel
from support.emulator.memory import Memory
from support.emulator.streams import Status, Streams, put
from warmjit._driver.cuda.library import PARAMETERS

_UNKNOWN = 999
_TAKE_EFFECT_ANYWAY = ("cuStreamEndCapture", "cuCtxPopCurrent_v2")
_NAMES = {
    1: b"CUDA_ERROR_INVALID_VALUE",
    2: b"CUDA_ERROR_OUT_OF_MEMORY",
    712: b"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
    900: b"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
    901: b"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
    906: b"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
    _UNKNOWN: b"CUDA_ERROR_UNKNOWN",
}
_sources = {}


def _key(cubin):
    return hashlib.sha256(cubin).hexdigest().encode()


def add_source(cubin, text):
    _sources[_key(cubin)] = text


def source_of(image):
    return _sources[_key(image)]


class Emulator(Streams, Memory):
    def __init__(self, without=(), has_pools=True, total_bytes=2**32, capability=90, version=13000):
        """`without` names functions that this driver is too old to have."""
        self.version = version
        #: The cubins and the PTX that have been loaded.
        self.images = []
        self.without, self.total_bytes = without, total_bytes
        # By the driver's numbers: multiprocessors, capability, shared memory, and pools.
        self.attributes = collections.defaultdict(int, {16: 4, 97: 227 * 1024, 115: has_pools})
        # The most threads in a block, the size of a warp, and the widest one-dimensional texture.
        self.attributes |= {1: 1024, 10: 32, 21: 2**17}
        self.attributes[75], self.attributes[76] = divmod(capability, 10)
        self.devices = [SimpleNamespace(index=n, streams={}, orphans=[]) for n in range(2)]
        self.blocks, self.starts, self.variables = {}, [], set()
        #: Launches and waits, in the order that they were asked for.
        self.log = []
        self.calls = collections.Counter()
        self.uploads = self.downloads = self.clock = 0
        self.failures = []
        #: Whether a stream's callback is running, and the status that callbacks are given.
        self.is_in_callback, self.callback_status = False, 0
        self.destroyed = set()
        #: The devices that have been given access to a pool.
        self.peers = []
        #: By name, the status that the next call of a function returns.
        self.refuse = {}
        self.lock = threading.RLock()
        self._objects, self._handles = {}, itertools.count(1000)
        self._thread = threading.local()

    def __getitem__(self, name):
        if name in self.without:
            raise AttributeError(name)
        function = ctypes.CFUNCTYPE(ctypes.c_int, *PARAMETERS[name])(
            lambda *args: self._call(name, args)
        )
        if name == "cuModuleLoadData":  # C would not say how long the cubin is.
            return lambda result, image: self.images.append(image) or function(result, _key(image))
        return function

    def _call(self, name, args):
        with self.lock:
            was_collecting = gc.isenabled()
            gc.disable()  # No finalizer runs inside the real one.
            try:
                self.calls[name] += 1
                assert not self.is_in_callback, f"a stream's callback has called {name}"
                if name not in self.refuse or name in _TAKE_EFFECT_ANYWAY:
                    getattr(self, name)(*args)
                return self.refuse.pop(name, 0)
            except Status as status:
                return status.args[0]
            except BaseException:  # ctypes would only print it.
                self.failures.append(traceback.format_exc())
                return _UNKNOWN
            finally:
                if was_collecting:
                    gc.enable()

    def live(self):
        """How many of each kind of thing have been made and not freed. Pools never are."""
        with self.lock:
            kinds = [kind for kind, _, _ in self._objects.values() if kind != "pool"]
            return collections.Counter([*kinds, *(block.kind for block in self.blocks.values())])

    def new(self, result, kind, value):
        put(result, handle := next(self._handles))
        self._objects[handle] = kind, self.device, value
        return handle

    def find(self, handle, kind):
        assert self._objects[handle][0] == kind and self._objects[handle][1] is self.device
        return self._objects[handle][2]

    def delete(self, handle, kind):
        self.find(handle, kind)
        return self._objects.pop(handle)[2]

    @property
    def _contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    @property
    def device(self):
        return self.devices[self._contexts[-1] - 1]

    def cuInit(self, flags):
        pass

    def cuGetErrorName(self, status, result):
        put(result, ctypes.cast(_NAMES[status], ctypes.c_void_p).value)

    cuGetErrorString = cuGetErrorName

    def cuDriverGetVersion(self, result):
        put(result, self.version, ctypes.c_int)

    def cuDeviceGetCount(self, result):
        put(result, len(self.devices), ctypes.c_int)

    def cuDeviceGet(self, result, index):
        put(result, self.devices[index].index, ctypes.c_int)

    def cuDeviceGetName(self, result, size, index):
        ctypes.memmove(result, b"Emulator", 9)

    def cuDeviceGetUuid_v2(self, result, index):
        ctypes.memmove(result, bytes(range(index, index + 16)), 16)

    def cuProfilerStart(self):
        self.log.append(f"start profiling on {self.device.index}")

    def cuProfilerStop(self):
        self.log.append(f"stop profiling on {self.device.index}")

    def cuDeviceGetAttribute(self, result, number, index):
        put(result, self.attributes[number], ctypes.c_int)

    def cuDeviceCanAccessPeer(self, result, index, peer):
        put(result, index != peer, ctypes.c_int)

    def cuDeviceTotalMem_v2(self, result, index):
        put(result, self.total_bytes, ctypes.c_size_t)

    def cuDevicePrimaryCtxRetain(self, result, index):
        put(result, index + 1)

    def cuCtxGetCurrent(self, result):
        put(result, self._contexts[-1] if self._contexts else None)

    def cuCtxSetCurrent(self, context):
        self._contexts[-1:] = [context]

    def cuCtxPushCurrent_v2(self, context):
        self._contexts.append(context)

    def cuCtxPopCurrent_v2(self, result):
        put(result, self._contexts.pop())

    def cuModuleLoadData(self, result, key):
        self.new(result, "module", Kernel(_sources[key]))

    def cuModuleUnload(self, module):
        self.delete(module, "module")

    def cuModuleGetFunction(self, result, module, name):
        put(result, module)

    def cuModuleGetGlobal_v2(self, result, size, module, name):
        put(result, address := self.find(module, "module").address_of(name.decode()))
        self.variables.add(address)

    def cuFuncGetAttribute(self, result, number, function):
        put(result, {0: self.find(function, "module").max_threads, 1: 0}[number], ctypes.c_int)

    def cuFuncSetAttribute(self, function, number, size):
        self.find(function, "module").max_shared = size

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, result, function, threads, shared):
        put(result, 2, ctypes.c_int)

    def cuLaunchKernel(self, function, *args):
        *geometry, stream, _, extra = args
        places, packed = self.find(function, "module").places, b""
        if extra:
            _, buffer, _, size = (ctypes.c_size_t * 4).from_address(extra)
            packed = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)
        assert len(packed) == sum(places[-1] if places else ())
        parameters = [packed[start : start + size] for start, size in places]
        self._launch(function, parameters, False, geometry, stream)

    def cuLaunchCooperativeKernel(self, function, *args):
        *geometry, stream, pointers = args
        places = self.find(function, "module").places
        addresses = (ctypes.c_size_t * len(places)).from_address(pointers)
        parameters = [ctypes.string_at(a, s) for a, (_, s) in zip(addresses, places, strict=True)]
        self._launch(function, parameters, True, geometry, stream)

    def _launch(self, function, parameters, is_cooperative, geometry, stream):
        kernel = self.find(function, "module")
        assert all(geometry[:6]) and geometry[6] <= kernel.max_shared
        pointers = itertools.compress(parameters, kernel.are_pointers)
        addresses = [int.from_bytes(each, "little") for each in pointers]

        assert all(self.block_at(a).device in (None, self.device) for a in filter(None, addresses))

        def run():
            assert function in self._objects, "a kernel runs after its module was unloaded"
            self.clock += 1
            kernel.run(parameters, is_cooperative, geometry)

        self.queue(stream, self.touching(run, 0, *filter(None, addresses)))
        self.log.append(f"launch on {stream or 0}")
