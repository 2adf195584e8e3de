"""Runs compiled kernels. Nothing here imports a compiler unless a launch has no cubin to run.

    runtime   What all GPUs share: arguments, launches, streams, recordings and lifetimes.
    cuda      The driver for NVIDIA's library, called through ctypes.
    vulkan    The driver for Vulkan, called through the wgpu package.

`nvrtc_wheels` finds the installed versions of NVRTC, and chooses the one that suits a GPU.

A driver implements the interfaces in `runtime/device.py`. The runtime finds it by name: it imports
`warmjit._driver.<back end>.device`, and calls `open_device(index)` there.

A launch takes one of two ways:

1. The first launch with some kinds of argument goes through Python. `_api/kernel.py` has the
   runtime examine the arguments, and gets the entry for them from the engine. The runtime then
   calls the driver: `Device.load` once, and `DeviceModule.launch` each time. The docstring of
   `runtime` lists these steps.
2. If that launch came down to one call of the CUDA driver, Python leaves a launch descriptor with
   the C extension. native/launch.c then repeats such launches without running any code from here.
   For other launches on device arrays, such as jobs or those on Vulkan, the extension only packs
   the parameters, and `LoadedKernel.start` does the rest.
"""
