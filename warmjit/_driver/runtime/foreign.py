"""Makes device views of foreign arrays, which are the GPU arrays of other libraries."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from warmjit._base.errors import DeviceError, Refusal
from warmjit._driver.runtime import devices, dlpack, recordings, views
from warmjit._driver.runtime.views import (
    DEFAULT_STREAM,
    ArrayReader,
    DeviceView,
    NotOnGpu,
    ViewFields,
)


def source_of(kind: type) -> ArrayReader | None:
    """Return the reader for a class of PyTorch's or CuPy's arrays, or None for any other class.

    Their attributes are read directly, because their protocols would cost more than a launch.
    """
    for module, name, make in (("torch", "Tensor", _torch), ("cupy", "ndarray", _cupy)):
        library = sys.modules.get(module)
        if issubclass(kind, getattr(library, name, ())):
            return make(library)
    return None


def borrow(value: Any) -> DeviceView | None:
    """Return a view of a foreign array, or None if the value does not claim to be an array."""
    try:
        source = source_of(type(value))
        return views.read(value, source) if source else _by_protocol(value)
    except (Refusal, DeviceError):
        raise
    except Exception as error:  # Each library has errors of its own for what it cannot share.
        what = f"this {type(value).__name__} does not share its memory ({error!r})."
        raise Refusal(what, "pass a dense array that is on the GPU.") from error


def _by_protocol(value: Any) -> DeviceView | None:
    """Read an array through DLPack or the CUDA array interface, whichever orders work better."""
    has_dlpack = hasattr(value, "__dlpack__")
    if has_dlpack and value.__dlpack_device__()[0] not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise NotOnGpu(value)
    try:
        interface = value.__cuda_array_interface__
    except Exception as error:
        if not has_dlpack and not isinstance(error, AttributeError):
            raise
        interface = None
    # The interface is used if it names a stream. Otherwise DLPack is better, because it has the
    # owner order its work before the default stream.
    if has_dlpack and not (interface and interface.get("stream")):
        # JAX's arrays are immutable, but its capsules do not say so.
        is_jax = str(type(value).__module__).partition(".")[0] in ("jax", "jaxlib")
        return dlpack.borrow(value, not is_jax and not (interface and interface["data"][1]))
    return interface and _by_interface(value, interface)


def _by_interface(value: Any, interface: dict[str, Any]) -> DeviceView:
    if interface.get("mask") is not None:
        raise Refusal("a kernel cannot take a masked array.", "pass its data and its mask.")
    view, stream = fields_of(interface, value), interface.get("stream")
    if stream is None and (index := view[-1]) is not None:  # Any stream could be writing the data.
        recordings.refuse_during(None, "take an array that names no stream")
        devices.at("cuda", index).has_foreign_arrays = True
        devices.at("cuda", index).synchronize()
    writable = not interface["data"][1]
    return DeviceView(view, value, stream or DEFAULT_STREAM, writable, stream is not None)


def fields_of(interface: Mapping[str, Any], owner: object) -> ViewFields:
    """Return the place and layout that a CUDA array interface describes."""
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V":  # Records, or bfloat16, which the interface cannot name.
        own = getattr(owner, "dtype", None)
        if isinstance(own, np.dtype) and own.itemsize == dtype.itemsize:
            dtype = own
        elif "descr" in interface:
            dtype = np.lib.format.descr_to_dtype(interface["descr"])
    shape = tuple(map(operator.index, interface["shape"]))
    strides = tuple(map(operator.index, interface.get("strides") or ()))
    address = operator.index(interface["data"][0])
    has_items = address and 0 not in shape
    index = cast(Any, devices.at("cuda")).index_of(address) if has_items else None
    return address, shape, strides or views.strides_of(shape, dtype), dtype, index


@functools.cache
def _cupy(cupy: Any) -> ArrayReader:
    # The private attributes are faster: the public ones convert these lists to tuples.
    layout = [f"_{n}" if hasattr(cupy.ndarray, f"_{n}") else n for n in ("shape", "strides")]
    view = operator.attrgetter("data.ptr", *layout, "dtype", "data.device_id")
    current = cupy.cuda.get_current_stream
    return view, lambda device: current(device).ptr, True


@functools.cache
def _torch(torch: Any) -> ArrayReader:
    dtypes: dict[Any, np.dtype[Any]] = {}
    complexes = (torch.complex64, torch.complex128)

    def view(tensor: Any) -> ViewFields:
        if not tensor.is_cuda:
            raise NotOnGpu(tensor)
        kind = tensor.dtype
        if tensor.is_neg() or (kind in complexes and tensor.is_conj()):
            what = "its memory does not hold its values: a negation or conjugation is pending."
            raise Refusal(what, "pass tensor.resolve_conj().resolve_neg().")
        if kind not in dtypes:
            dtypes[kind] = _dtype_named(str(kind).removeprefix("torch."))
        return tensor.data_ptr(), tensor.shape, tensor.stride(), dtypes[kind], tensor.get_device()

    def public(device: int) -> Any:
        return torch.cuda.current_stream(device).cuda_stream

    # The private function takes a fortieth of the time.
    return view, getattr(torch._C, "_cuda_getCurrentRawStream", public), False


def _dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        return views.bfloat16_dtype()
    if name not in {np.dtype(code).name for code in np.typecodes["All"]}:
        what = f"a kernel cannot take an array of dtype {name}."
        raise Refusal(what, "convert it to bool, or an integer, float or complex type.")
    return np.dtype(name)
