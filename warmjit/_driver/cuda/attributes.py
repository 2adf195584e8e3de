"""Reads a GPU's attributes by the driver's names for them, without `CU_DEVICE_ATTRIBUTE_`."""

from __future__ import annotations

import ctypes
import importlib
import uuid

from warmjit._base import installing
from warmjit._base.errors import Refusal
from warmjit._driver.cuda.context import PrimaryContext

#: The numbers of the common attributes. cuda-python's bindings, which are optional, have the rest.
NUMBERS = {
    "MAX_THREADS_PER_BLOCK": 1,
    "MAX_BLOCK_DIM_X": 2,
    "MAX_BLOCK_DIM_Y": 3,
    "MAX_BLOCK_DIM_Z": 4,
    "MAX_GRID_DIM_X": 5,
    "MAX_GRID_DIM_Y": 6,
    "MAX_GRID_DIM_Z": 7,
    "MAX_SHARED_MEMORY_PER_BLOCK": 8,
    "TOTAL_CONSTANT_MEMORY": 9,
    "WARP_SIZE": 10,
    "MAX_REGISTERS_PER_BLOCK": 12,
    "CLOCK_RATE": 13,
    "MULTIPROCESSOR_COUNT": 16,
    "KERNEL_EXEC_TIMEOUT": 17,
    "INTEGRATED": 18,
    "CAN_MAP_HOST_MEMORY": 19,
    "COMPUTE_MODE": 20,
    "CONCURRENT_KERNELS": 31,
    "ECC_ENABLED": 32,
    "PCI_BUS_ID": 33,
    "PCI_DEVICE_ID": 34,
    "TCC_DRIVER": 35,
    "MEMORY_CLOCK_RATE": 36,
    "GLOBAL_MEMORY_BUS_WIDTH": 37,
    "L2_CACHE_SIZE": 38,
    "MAX_THREADS_PER_MULTIPROCESSOR": 39,
    "ASYNC_ENGINE_COUNT": 40,
    "UNIFIED_ADDRESSING": 41,
    "PCI_DOMAIN_ID": 50,
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 81,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 82,
    "MANAGED_MEMORY": 83,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 87,
    "CONCURRENT_MANAGED_ACCESS": 89,
    "COOPERATIVE_LAUNCH": 95,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 106,
}


def read(context: PrimaryContext, name: str) -> int:
    """Return an attribute of a context's GPU, or raise `Refusal` if its name is not known."""
    return context.attribute(NUMBERS.get(name) or _rare_number(name))


def uuid_of(context: PrimaryContext) -> str:
    """Return the identifier of a context's GPU, as nvidia-smi shows it."""
    data = ctypes.create_string_buffer(16)
    context.driver.call("cuDeviceGetUuid_v2", data, context.device)
    return f"GPU-{uuid.UUID(bytes=data.raw)}"


def _rare_number(name: str) -> int:
    try:
        known = importlib.import_module("cuda.bindings.driver").CUdevice_attribute
    except ImportError:
        what = f"{name} is not a common attribute, and cuda-python, which knows all, is missing."
        fix = f"check the name, or install the `link` extra: {installing.extra('link')}"
        raise Refusal(what, fix) from None
    number = getattr(known, f"CU_DEVICE_ATTRIBUTE_{name}", None)
    if number is None:
        fix = "use a name from the driver's CUdevice_attribute, such as MULTIPROCESSOR_COUNT."
        raise Refusal(f"a GPU has no attribute {name}.", fix)
    return int(number)
