"""numba.cuda's functions for the streams that a program does not make itself."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from warmjit._base.errors import DeviceError, DeviceTypeError, message
from warmjit._driver.runtime import devices, external_streams
from warmjit._driver.runtime.external_streams import PER_THREAD_STREAM, SpecialStream
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import LEGACY_STREAM


def external_stream(ptr: SupportsIndex) -> Stream:
    """Return a `Stream` for another library's `CUstream`, which must be on the chosen device.

    Work on it is in order with that library's work on it, and with the default stream, even if it
    is non-blocking. The other library must keep the stream alive while this object is used.
    """
    try:
        handle = operator.index(ptr)
    except TypeError:
        handle = -1
    if not 0 <= handle < 2**64:
        fix = "pass the handle as an integer, such as torch.cuda.current_stream().cuda_stream."
        raise DeviceTypeError(message("stream", f"a stream's handle cannot be {ptr!r}.", fix))
    device = devices.current()
    if device.backend != "cuda":
        what = "only CUDA can use another library's stream, and the chosen device is on Vulkan."
        raise DeviceError(message("stream", what, 'use gpu.stream(), or gpu.use("cuda").'))
    device.check()
    return external_streams.wrap(device, handle)


def legacy_default_stream() -> Stream:
    """Return the default stream, with CUDA's handle for the legacy default stream."""
    return _special(LEGACY_STREAM)


def per_thread_default_stream() -> Stream:
    """Return CUDA's stream for whichever thread uses it. On Vulkan, it is the default stream."""
    return _special(PER_THREAD_STREAM)


def _special(handle: int) -> Stream:
    device = devices.current()
    device.check()
    is_cuda = device.backend == "cuda"
    return SpecialStream(device, handle, external=False) if is_cuda else Stream(device, None)
