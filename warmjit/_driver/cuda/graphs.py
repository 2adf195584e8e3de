"""Captures streams, and joins what was captured into an executable graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import TYPE_CHECKING

from warmjit._driver.cuda.context import PrimaryContext
from warmjit._driver.cuda.library import Driver
from warmjit._driver.runtime.lifetimes import Handle

if TYPE_CHECKING:
    from warmjit._driver.cuda.device import CudaDevice

#: The capture mode in which a kernel can be loaded meanwhile, and other threads go on as usual.
_RELAXED = 2
#: For each version of `cuStreamGetCaptureInfo`, the number of its results that are not needed.
#: Version 3 came with CUDA 12.3, and CUDA 13 requires it.
_OTHER_RESULTS = {2: 4, 3: 5}


def query_version(driver: Driver) -> int:
    """Return the newest version of `cuStreamGetCaptureInfo` that the driver has."""
    return 3 if driver.has("cuStreamGetCaptureInfo_v3") else 2


def is_capturing(context: PrimaryContext, stream: int) -> bool:
    """Whether a stream is being captured, even if that capture has been invalidated."""
    version, status = query_version(context.driver), c_int()
    unwanted = [None] * _OTHER_RESULTS[version]
    context.call(f"cuStreamGetCaptureInfo_v{version}", stream, byref(status), *unwanted)
    return bool(status.value)


def begin(context: PrimaryContext, stream: int) -> None:
    """Begin to capture a stream, in the relaxed mode."""
    context.call("cuStreamBeginCapture_v2", stream, _RELAXED)


def end(device: CudaDevice, stream: int) -> Handle | None:
    """End a stream's capture, and return the graph unless it has no nodes."""
    context, graph, nodes = device.context, c_void_p(), c_size_t()
    context.call("cuStreamEndCapture", stream, byref(graph))
    captured = _owning(device, graph.value, "cuGraphDestroy")
    context.call("cuGraphGetNodes", graph, None, byref(nodes))
    return captured if nodes.value else None


def instantiate_graph(
    device: CudaDevice, nodes: Sequence[tuple[Handle | None, Sequence[int]]]
) -> Handle:
    """Return an executable graph that has each capture as a child graph, after those it names."""
    context = device.context
    if len(nodes) == 1 and nodes[0][0]:
        return _instantiate(device, nodes[0][0].value)
    graph = context.get(c_void_p, "cuGraphCreate", 0)
    try:
        added: list[int] = []
        for captured, after in nodes:
            earlier = (c_void_p * len(after))(*(added[index] for index in after)) if after else None
            place = (graph, earlier, len(after))
            if captured:
                added.append(
                    context.get(c_void_p, "cuGraphAddChildGraphNode", *place, captured.value)
                )
            else:
                added.append(context.get(c_void_p, "cuGraphAddEmptyNode", *place))
        return _instantiate(device, graph)
    finally:
        context.call("cuGraphDestroy", graph)


def _instantiate(device: CudaDevice, graph: int) -> Handle:
    executable = device.context.get(c_void_p, "cuGraphInstantiateWithFlags", graph, 0)
    return _owning(device, executable, "cuGraphExecDestroy")


def _owning(device: CudaDevice, value: int | None, destroy: str) -> Handle:
    """Return a handle for a graph. It can be destroyed at once: the driver lets a replay finish."""
    return Handle(device, value, functools.partial(device.context.call, destroy), is_ordered=True)
