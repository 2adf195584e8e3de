"""The baseline on a GPU: the CUDA driver and NVRTC, called directly through ctypes."""

import ctypes
import os
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

FIR = """extern "C" __global__ void fir(float* out, const float* x, const float* w, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) {
        float s = 0;
        for (int j = 0; j < 8; j++) s += x[i + j] * w[j];
        out[i] = s;
    }
}"""


def call(library, name, *args):
    """Call a function of a C library, and raise if its status is not 0."""
    if status := library[name](*args):
        raise RuntimeError(f"{name} failed with status {status}")


def compile_fir(path, arch):
    """Return the cubin of `FIR`, from the NVRTC at `path` with warmjit's options for speed."""
    folder = os.path.dirname(path)
    for name in os.listdir(folder):
        if name.startswith("libnvrtc-builtins.so."):
            ctypes.CDLL(os.path.join(folder, name))
    nvrtc, program, size = ctypes.CDLL(path), c_void_p(), c_size_t()
    options = (c_char_p * 3)(f"-arch={arch}".encode(), b"--minimal", b"--no-cache")
    call(nvrtc, "nvrtcCreateProgram", byref(program), FIR.encode(), None, 0, None, None)
    call(nvrtc, "nvrtcCompileProgram", program, len(options), options)
    call(nvrtc, "nvrtcGetCUBINSize", program, byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    call(nvrtc, "nvrtcGetCUBIN", program, cubin)
    return cubin.raw


class Driver:
    """The CUDA driver, with the primary context of the first GPU made current."""

    def __init__(self):
        self.library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name, *args):
        """Call a function of the driver, and raise if it fails."""
        call(self.library, name, *args)

    def arch(self):
        """Return the GPU's architecture, such as "sm_90"."""
        major, minor = ctypes.c_int(), ctypes.c_int()
        self.call("cuDeviceGetAttribute", byref(major), 75, 0)
        self.call("cuDeviceGetAttribute", byref(minor), 76, 0)
        return f"sm_{major.value}{minor.value}"

    def load(self, cubin):
        """Load `cubin`, and return its kernel `fir`."""
        module, function = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), cubin)
        self.call("cuModuleGetFunction", byref(function), module, b"fir")
        return function

    def allocate(self, array):
        """Return the address of new device memory of the size of `array`."""
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(array.nbytes))
        return address

    def upload(self, array):
        """Copy `array` to new device memory, and return the address."""
        address = self.allocate(array)
        self.call("cuMemcpyHtoD_v2", address, array.ctypes, c_size_t(array.nbytes))
        return address

    def download(self, array, address):
        """Fill `array` from device memory, and return it."""
        self.call("cuMemcpyDtoH_v2", array.ctypes, address, c_size_t(array.nbytes))
        return array


def pointers(values):
    """Return the array of pointers that a launch takes. It keeps `values` alive."""
    parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
    parameters.values = values
    return parameters
