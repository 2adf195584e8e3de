"""Runs candidates on a GPU, on copies of the arrays that they write, and times them there."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._driver.runtime import arguments
from warmjit._driver.runtime.arguments import ArrayArgument
from warmjit._driver.runtime.copies import DeviceCopy
from warmjit._driver.runtime.device import Device, OutOfMemory
from warmjit._driver.runtime.launch import Launch, LoadedKernel
from warmjit._driver.runtime.pool import PoolLease
from warmjit._driver.runtime.views import DEFAULT_STREAM, DeviceView
from warmjit._engine.specialization import Specialization

if TYPE_CHECKING:
    from warmjit._api.tuning.gpu_site import GpuSite

#: A copy starts as far into a line of this many bytes as its original, since guards test that.
_LINE = 256
#: Vulkan copies whole words. Its allocations are padded to that.
_WORD = 4
#: The GPU runs this many tiny commands before each timed launch, while the host queues the launch.
_DELAY_COMMANDS = 64


class _Region(NamedTuple):
    """The memory of one written array, or of several that overlap, and a copy of it."""

    original: int
    copy: int
    size: int
    #: The arrays, by the names of their parameters, with their addresses in the original.
    views: Mapping[str, DeviceView]


class GpuBench:
    """The `Bench` of a launch. Host arrays are uploaded once, and that is not timed."""

    def __init__(self, site: GpuSite, code: Sequence[Specialization | None]) -> None:
        """Raises Refusal if a trial could have effects that last, or if the copies do not fit."""
        self._site, self._code, self._device = site, code, site.gpu
        manifests = [each.load().manifest for each in code if each]
        if any(each.prints for each in manifests):
            raise Refusal("it prints, which a trial cannot undo.", "remove the `print`.")
        self._written = {name for each in manifests for name in each.written}
        self._lease = PoolLease(self._device.pool)
        self._launches: dict[int, tuple[LoadedKernel, Launch]] = {}
        self._device.ensure_started()
        self._device.synchronize()  # The arguments may still be written, on any stream.
        try:
            self._copy_arguments()
        except OutOfMemory:
            self.close()
            what = "copies of the arrays that it writes do not fit in the GPU's memory."
            raise Refusal(what, "free some memory first, or pass the tuned values.") from None
        self._timer = _Timer(self._device, self._lease)

    def results(self, index: int) -> dict[str, Any]:
        """Run a candidate once, and download the arrays that any candidate can write."""
        kernel, launch = self._launch(index)
        self._restore()
        if 0 not in launch.geometry.grid and (job := kernel.start(launch)):
            job.join()
        found = {}
        for region in self._regions:
            data = np.empty(region.size, np.uint8)
            self._device.download(data.ctypes.data, region.copy, region.size, None)
            for name, view in region.views.items():
                offset = view.address - region.original
                found[f"`{name}`"] = np.ndarray(view.shape, view.dtype, data, offset, view.strides)
        return found

    def seconds(self, index: int) -> float:
        """Return the time of one launch on the device. Restoring the arrays is not timed."""
        kernel, launch = self._launch(index)
        self._restore()
        self._timer.start()
        if 0 not in launch.geometry.grid:
            kernel.queue(launch, self._lease)
        return self._timer.stop()

    def close(self) -> None:
        """Free the copies. The pool would keep them, though no later launch needs so much."""
        self._device.synchronize()
        self._lease.give_back()
        self._device.pool.clear()

    def _arrays(self, staged: Sequence[Any]) -> dict[str, ArrayArgument]:
        named = arguments.members(zip(self._site.table.function.parameters, staged, strict=True))
        return {name: value for name, value in named if isinstance(value, ArrayArgument)}

    def _copy_arguments(self) -> None:
        """Upload the host arrays, and make room for a copy of each group that is written."""
        arrays = self._arrays(self._site.example(self._site.candidates[0])[0])
        if any(each.loses_aliases for name, each in arrays.items() if name in self._written):
            raise Refusal("it writes a host array whose items overlap.", "pass a device array.")
        groups: dict[int, dict[str, ArrayArgument]] = {}
        for name, each in arrays.items():
            groups.setdefault(id(each.group), {})[name] = each
        #: The address at which the candidates find each array.
        self._addresses: dict[str, int] = {}
        self._regions: list[_Region] = []
        for group in groups.values():
            if not isinstance(next(iter(group.values())).array, DeviceView):
                DeviceCopy([*group.values()], self._device, self._lease, None)
            self._addresses |= {name: each.address for name, each in group.items()}
            views = {name: _view_of(each) for name, each in group.items() if all(each.shape)}
            if not self._written.isdisjoint(views):
                self._add_region(views)

    def _add_region(self, views: Mapping[str, DeviceView]) -> None:
        low, high = min(x.low for x in views.values()), max(x.high for x in views.values())
        if not self._device.can_copy(high - low, low):
            low, high = low - low % _WORD, high + -high % _WORD
        copy = self._lease.take("memory", high - low + _LINE).value + low % _LINE
        self._regions.append(_Region(low, copy, high - low, views))
        self._addresses |= {name: copy + view.address - low for name, view in views.items()}

    def _restore(self) -> None:
        for region in self._regions:
            self._device.copy(region.copy, region.original, region.size, DEFAULT_STREAM)

    def _launch(self, index: int) -> tuple[LoadedKernel, Launch]:
        """Return a candidate's loaded code, and its launch on the copies."""
        if index not in self._launches:
            site, code = self._site, self._code[index]
            assert code is not None
            staged, _ = site.example(site.candidates[index])
            geometry = site.geometry(site.candidates[index])._replace(stream=None)
            launch, launcher = Launch(geometry, is_job=True, waits_for_host=True), code.load()
            passed = [staged[at] for at in code.positions]
            launcher.stage(launch, passed)  # This refuses to write to a read-only array.
            for name, each in self._arrays(staged).items():
                each.address = self._addresses[name]
            launch.hosts, launch.streams, launch.is_ordered = (), set(), True
            launch.packed = launcher.pack(passed)
            self._launches[index] = launcher.on(self._device), launch
        return self._launches[index]


def _view_of(argument: ArrayArgument) -> DeviceView:
    """Return where an array lies on the device, once it has been uploaded."""
    strides = tuple(step * argument.dtype.itemsize for step in argument.strides)
    fields = argument.address, argument.shape, strides, argument.dtype, None
    return DeviceView(fields, argument.array, DEFAULT_STREAM)


class _Timer:
    """Times work on the default stream by the device's clock, or by the host's if it has none."""

    def __init__(self, device: Device, lease: PoolLease) -> None:
        self._device = device
        self._has_clock = device.capabilities()["timed_events"]
        self._start, self._end = (device.new_event(is_timed=self._has_clock) for _ in range(2))
        self._began = 0.0
        word, stream = lease.take("memory", _WORD).value, device.new_stream(is_ordered=False)
        device.begin_recording(stream.value)
        try:
            for _ in range(_DELAY_COMMANDS):
                device.clear(word, _WORD, stream.value)
        finally:
            self._recorded = device.end_recording(stream.value)
        self._delay = device.instantiate_graph([(self._recorded, ())])

    def start(self) -> None:
        """Begin to time what is queued next."""
        if self._has_clock:
            self._device.replay(self._delay.value, DEFAULT_STREAM)
            self._device.record_event(self._start.value, DEFAULT_STREAM)
        else:
            self._device.wait_for_stream(DEFAULT_STREAM)
            self._began = time.perf_counter()

    def stop(self) -> float:
        """Wait for that work, and return its seconds."""
        device = self._device
        device.record_event(self._end.value, DEFAULT_STREAM)
        device.wait_for_event(self._end.value)
        if not self._has_clock:
            return time.perf_counter() - self._began
        return max(device.elapsed_milliseconds(self._start.value, self._end.value) / 1000, 1e-9)
