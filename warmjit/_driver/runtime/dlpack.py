"""Reads and makes DLPack capsules."""

from __future__ import annotations

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from types import SimpleNamespace
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._driver.runtime.views import DEFAULT_STREAM, LEGACY_STREAM, DeviceView, bfloat16_dtype

#: DLPack's numbers for the kinds of device.
CPU, CUDA, VULKAN, CUDA_MANAGED = 1, 2, 7, 13
#: NumPy's letter for each of DLPack's type codes.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4
# DLPack's flags. A copy counts as read-only too, since writes to it would be lost.
_READ_ONLY, _IS_COPY = 1, 2


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager_and_deleter", c_uint64 * 2),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# These prototypes are private, since other libraries change those in `ctypes.pythonapi`.
_is_valid, _pointer = (
    ctypes.PYFUNCTYPE(result, ctypes.py_object, c_char_p)((name, ctypes.pythonapi))
    for result, name in ((c_int32, "PyCapsule_IsValid"), (c_uint64, "PyCapsule_GetPointer"))
)


def _open(capsule: object) -> tuple[_Tensor, c_uint64]:
    """Return a capsule's tensor and flags, which are valid only as long as the capsule lives."""
    if _is_valid(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor")), c_uint64()
    if _is_valid(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        if managed.version[0] == 1:
            return managed.tensor, c_uint64.from_buffer(managed, _Versioned.flags.offset)
    raise Refusal("its `__dlpack__` gave no capsule of DLPack 0 or 1.", "pass another array.")


def borrow(value: Any, writable: bool) -> DeviceView:
    """Return a view of a foreign array. Its library makes the default stream wait for the data."""
    try:
        capsule = value.__dlpack__(stream=LEGACY_STREAM, max_version=(1, 0), copy=False)
    except TypeError:  # The library predates DLPack 1.
        capsule = value.__dlpack__(stream=LEGACY_STREAM)
    tensor, flags = _open(capsule)
    dtype, shape = _dtype(tensor), tuple(tensor.shape[: tensor.ndim])
    steps = (math.prod(shape[axis + 1 :]) for axis in range(tensor.ndim))
    strides = tensor.strides[: tensor.ndim] if tensor.strides else steps
    address = tensor.data + tensor.byte_offset
    view = (address, shape, tuple(step * dtype.itemsize for step in strides), dtype, tensor.device)
    writable = writable and not flags.value & (_READ_ONLY | _IS_COPY)
    return DeviceView(view, capsule, DEFAULT_STREAM, writable=writable, is_ordered=False)


def _dtype(tensor: _Tensor) -> np.dtype[Any]:
    if (tensor.code, tensor.bits, tensor.lanes) == (_BFLOAT, 16, 1):
        return bfloat16_dtype()
    if tensor.code in _KINDS and tensor.lanes == 1 and tensor.bits % 8 == 0:
        return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    what = (
        f"a kernel cannot take DLPack's type {tensor.code} of {tensor.lanes} x {tensor.bits} bits."
    )
    raise Refusal(what, "convert it to bool, or an integer, float or complex type.")


def export(array: Any, max_version: tuple[int, int] | None, is_copy: bool) -> Any:
    """Return a capsule for a `DeviceView` or a host array.

    NumPy makes the capsule, from a placeholder array that it never reads, and the device and dtype
    are then overwritten. That way the capsule has a destructor in C, which is safe in any thread
    and while Python exits.
    """
    is_on_device, is_bfloat = isinstance(array, DeviceView), array.dtype.name == "bfloat16"
    interface = {
        "data": (array.address if is_on_device else array.ctypes.data, False),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": "u2" if is_bfloat else array.dtype.str,
        "version": 3,
    }
    placeholder = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    try:
        capsule = placeholder.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy 2.0 makes only the older kind, which every consumer takes.
        capsule = placeholder.__dlpack__()
    tensor, flags = _open(capsule)
    if is_bfloat:
        tensor.code = _BFLOAT
    flags.value = _IS_COPY if is_copy else 0
    if is_on_device:
        tensor.device_type, tensor.device = CUDA, array.device
    return capsule
