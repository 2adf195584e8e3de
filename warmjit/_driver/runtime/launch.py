"""Runs one launch: uploads its host arrays, orders its streams, and queues its kernel."""

from __future__ import annotations

import _thread
import functools
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from warmjit._base.errors import DeviceError, Refusal, message
from warmjit._driver.runtime import arguments, streams
from warmjit._driver.runtime.arguments import ArrayArgument
from warmjit._driver.runtime.bindings import Binding
from warmjit._driver.runtime.copies import DeviceCopy
from warmjit._driver.runtime.device import Device, DeviceModule
from warmjit._driver.runtime.faults import REPORT_BYTES, FaultReader
from warmjit._driver.runtime.geometry import Geometry
from warmjit._driver.runtime.jobs import Job
from warmjit._driver.runtime.pool import PoolLease
from warmjit._driver.runtime.recordings import Recording
from warmjit._driver.runtime.views import DEFAULT_STREAM, DeviceView, InputOnly
from warmjit._program.kernel_manifests import KernelManifest
from warmjit._program.program import Program

#: The size of an indirect launch's counts, which are three uint32 values.
COUNTS_BYTES = 12
_NOT_CAPTURED = (
    "another library is capturing this stream. Its graph can take only a direct launch, on arrays "
    "of that one stream, of a kernel that does not print, raise or synchronize its grid."
)


class Launch:
    """The state of one launch, which is filled in as its arguments are examined."""

    #: The kernel's packed parameters. If there are host arrays, they can be packed only after the
    #: upload, from the arguments in `staged`.
    packed = b""
    staged: Sequence[Any] = ()
    #: The array arguments that are on the host.
    hosts: Sequence[ArrayArgument] = ()
    #: The array arguments that the kernel may write.
    written: Sequence[ArrayArgument] = ()
    #: The streams that the launch's device arrays belong to.
    streams: set[int]
    #: Whether `DeviceView.is_ordered` holds for all those arrays.
    is_ordered = True
    #: Whether any of those arrays belongs to another library.
    has_foreign_arrays = False
    #: For an indirect launch, the address of its counts, and whether the kernel may write there.
    counts = 0
    may_write_counts = False

    def __init__(self, geometry: Geometry, is_job: bool, waits_for_host: bool) -> None:
        self.geometry = geometry
        #: Whether the caller wants a `Job`.
        self.is_job = is_job
        #: Whether the call returns only once host arrays, printed text and faults have come back.
        self.waits_for_host = waits_for_host
        #: The objects that keep the memory of the launch's device arrays alive.
        self.kept: list[object] = []
        #: The arena bindings among the arguments, by names such as `pair[0]`.
        self.bindings: dict[str, Binding] = {}

    @property
    def is_checked(self) -> bool:
        """Whether this comes from `Kernel.launch`, which applies the kernel's annotations."""
        return not self.waits_for_host


class Launcher:
    """The code of one entry, which is loaded into a device when it first runs there."""

    def __init__(
        self, program: Program, artifacts: Mapping[str, bytes], manifest: KernelManifest
    ) -> None:
        self.function = program.root.function
        self.artifacts = artifacts
        self.manifest = manifest
        self.parameters = struct.Struct("".join(manifest.layout))
        self.faults = FaultReader(program, manifest.faults)
        self._loaded: dict[int, LoadedKernel] = {}
        self._lock = _thread.RLock()
        #: Called after each load into a device, with the `time.perf_counter()` at which it began.
        self.on_load: Callable[[float], object] = lambda start: None

    def stage(self, launch: Launch, args: Sequence[Any]) -> None:
        """Fill in a launch from its staged arguments. Refuse to write to a read-only array."""
        named = arguments.members(zip(self.manifest.parameters, args, strict=True))
        arrays = {name: value for name, value in named if isinstance(value, ArrayArgument)}
        written = {name: arrays[name] for name in self.manifest.written if name in arrays}
        written = {n: each for n, each in written.items() if type(each.array) is not InputOnly}
        for name, argument in written.items():
            array = argument.array
            if not (array.writable if isinstance(array, DeviceView) else array.flags.writeable):
                raise self.read_only_error(name)
        on_device = [each.array for each in arrays.values() if isinstance(each.array, DeviceView)]
        launch.hosts = [each for each in arrays.values() if not isinstance(each.array, DeviceView)]
        launch.staged, launch.written = args, [*written.values()]
        launch.streams = {each.stream for each in on_device}
        launch.is_ordered = all(each.is_ordered for each in on_device)
        launch.has_foreign_arrays = any(each.is_borrowed for each in on_device)
        launch.kept += on_device
        if not launch.hosts:
            launch.packed = self.pack(args)

    def pack(self, args: Sequence[Any]) -> bytes:
        """Return staged arguments as the kernel's parameters. Every array must have its address."""
        return self.parameters.pack(*arguments.flatten(args))

    def on(self, device: Device) -> LoadedKernel:
        """Return this code on a device, loading it the first time."""
        device.check()
        with self._lock:
            kernel = self._loaded.get(device.number)
            if kernel is None or kernel.device is not device:
                # The time that this takes is not counted as part of the load.
                device.ensure_started()
                start = time.perf_counter()
                kernel = self._loaded[device.number] = LoadedKernel(self, device)
                self.on_load(start)
        return kernel

    def read_only_error(self, name: str) -> DeviceError:
        """Return the error for a written parameter whose array is read-only."""
        what = f"the kernel writes to `{name}`, but that array is read-only."
        return self.error(Refusal(what, "pass a writable copy."))

    def error(self, refusal: Refusal) -> DeviceError:
        """Return a refusal as a `DeviceError` that names the kernel's place in the source."""
        return DeviceError(message(self.function.where, refusal.what, refusal.fix))


class LoadedKernel:
    """The code of one entry on one device, ready to launch."""

    def __init__(self, launcher: Launcher, device: Device) -> None:
        self.device = device
        self.launcher = launcher
        manifest = launcher.manifest
        self._written = frozenset(manifest.written)
        self.module = self._load()
        # Printed text and faults reach the host only when something waits for the kernel.
        self._waits = bool(manifest.prints or self.module.report)
        #: Whether launches share a grid-wide barrier or a fault report, and so must not overlap.
        self._is_exclusive = bool(manifest.is_cooperative or self.module.report)
        self._lock = _thread.RLock()
        # The device keeps the code, since another library's graph may launch it after we drop it.
        device.modules.append(self.module)

    def launch_descriptor(self, geometry: Geometry) -> bytes | None:
        """Return the launch descriptor for the C extension, or None if Python must launch."""
        return (
            None if self._waits or self._is_exclusive else self.module.launch_descriptor(geometry)
        )

    def start(self, launch: Launch) -> Job | None:
        """Queue a launch, or add it to the recording in progress. Return its job, if it has one.

        On each stream that the launch involves, it runs after all earlier work and before all
        later.
        """
        named = launch.geometry.stream
        stream, recording = streams.route(named, self.device)
        if named and named._foreign and not recording:
            launch.streams = {*launch.streams, named._foreign}
            if self.device.is_recording(named._foreign):
                stream = named._foreign
        for name, binding in launch.bindings.items():
            if name in self._written and not binding.is_writable:
                raise self.launcher.read_only_error(name)
        try:
            if recording:
                self._record(launch, recording)
                return Job(is_recorded=True)
            return self._run(launch, stream)
        except Refusal as refusal:
            raise self.launcher.error(refusal) from None

    def queue(self, launch: Launch, lease: PoolLease) -> None:
        """Queue only the kernel of a launch that is packed already, on the default stream."""
        self._enqueue(self.module, launch, DEFAULT_STREAM, lease)

    def _load(self) -> DeviceModule:
        launcher = self.launcher
        bounds = launcher.function.options["launch_bounds"] or ()
        try:
            return self.device.load(launcher.artifacts, launcher.manifest, bounds)
        except Refusal as refusal:
            raise launcher.error(refusal) from None

    def _run(self, launch: Launch, stream: int) -> Job | None:
        """Queue a launch between its uploads and downloads, and wait for it if that is needed."""
        device, others = self.device, launch.streams
        if self._is_exclusive:
            stream = DEFAULT_STREAM
        elif not stream and len(others) == 1 and not launch.hosts:
            (stream,) = others
        # Only foreign streams need to be ordered: ours are in order with the default stream anyway.
        others = others - {stream, DEFAULT_STREAM}
        lease = PoolLease(device.pool)
        needs_more = others or launch.hosts or launch.bindings or launch.counts or self._waits
        is_plain = launch.is_ordered and not needs_more
        if (launch.is_job or not is_plain) and any(map(device.is_recording, (stream, *others))):
            if not is_plain:
                raise Refusal(_NOT_CAPTURED, "record it with gpu.capture, or launch it outside.")
            self._enqueue(self.module, launch, stream, lease)
            return Job(is_recorded=True)
        copies = self._upload(launch, lease, stream)
        for other in others:
            device.order_streams(other, stream)
        check = self._enqueue(self.module, launch, stream, lease)
        for other in others:
            device.order_streams(stream, other)
        for name, binding in launch.bindings.items():
            binding.is_device_newer |= name in self._written
        must_wait = launch.waits_for_host and (self._waits or copies or not launch.is_ordered)
        if not (must_wait or launch.is_job or launch.may_write_counts):
            return None
        written = launch.written
        downloads = [
            functools.partial(self._write_back, c, written)
            for c in copies
            if c.is_any_written(written)
        ]
        job = Job()
        job._track(
            device, stream, lease, None if launch.is_ordered else launch.kept, check, downloads
        )
        if must_wait:
            job.join()
        return job

    def _upload(self, launch: Launch, lease: PoolLease, stream: int) -> list[DeviceCopy]:
        """Copy the launch's host arrays to the device, and pack its parameters."""
        if not launch.hosts:
            return []
        groups: dict[int, list[ArrayArgument]] = {}
        for host in launch.hosts:
            groups.setdefault(id(host.group), []).append(host)
        queue = None if launch.waits_for_host else stream
        copies = [DeviceCopy(group, self.device, lease, queue) for group in groups.values()]
        launch.packed = self.launcher.pack(launch.staged)
        return copies

    def _write_back(self, copy: DeviceCopy, written: Sequence[ArrayArgument]) -> None:
        try:
            copy.write_back(written)
        except Refusal as refusal:
            raise self.launcher.error(refusal) from None

    def _enqueue(
        self, module: DeviceModule, launch: Launch, stream: int, lease: PoolLease
    ) -> Callable[[], BaseException | None] | None:
        """Queue the kernel. If it can have a fault, return a function that reads it afterwards."""
        device, counts, faults = self.device, launch.counts, self.launcher.faults
        if launch.may_write_counts:
            counts = lease.take("memory", COUNTS_BYTES).value
            device.copy(counts, launch.counts, COUNTS_BYTES, stream)
        if not module.report:
            module.launch(launch.geometry, launch.packed, stream, counts)
            return None
        report = lease.take("memory", REPORT_BYTES).value
        with self._lock:
            device.clear(module.report, REPORT_BYTES, stream)
            module.launch(launch.geometry, launch.packed, stream, counts)
            device.copy(report, module.report, REPORT_BYTES, stream)
        return functools.partial(faults.read, device, report)

    def _record(self, launch: Launch, recording: Recording) -> None:
        """Add a launch to a graph's node, together with everything that a replay needs."""
        if launch.hosts:
            what = "a launch that is being recorded cannot take a host array or a list."
            raise Refusal(what, "pass a device array, or bind it in a gpu.Arena first.")
        # Nodes and graphs can run at the same time, so each launch gets its own copy of the code,
        # with its own barrier and fault report.
        module = self._load() if self._is_exclusive else self.module
        lease, contents = PoolLease(self.device.pool), recording.contents
        check = self._enqueue(module, launch, recording.stream, lease)
        grid = "indirect" if launch.counts else launch.geometry.grid
        label = f"{self.launcher.function.name}[{grid}, {launch.geometry.block}]"
        recording.add(label, module, lease, *launch.kept)
        contents.waits |= self._waits
        if check:
            contents.checks.append(check)
        for name, binding in launch.bindings.items():
            contents.bindings[binding] = contents.bindings.get(binding) or name in self._written
