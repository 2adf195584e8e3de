"""What `@jit` returns for a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from warmjit._api.dispatcher import Dispatcher, Precompiles
from warmjit._api.kernel_arguments import ArgumentMarshaller, converts_as_in_c
from warmjit._base.errors import DeviceError, Refusal, message
from warmjit._base.native import DeviceArrayBase, KernelBase, extension
from warmjit._driver.runtime import arguments, bindings, devices, indirect, recordings, streams
from warmjit._driver.runtime.bindings import Binding
from warmjit._driver.runtime.geometry import LIMITS, Geometry, covering, geometry_of
from warmjit._driver.runtime.jobs import Job
from warmjit._driver.runtime.launch import Launch, LoadedKernel
from warmjit._driver.runtime.views import DeviceView
from warmjit._engine import fast_path, pipeline
from warmjit._engine.gpu_targets import Gpu
from warmjit._program import architectures
from warmjit._program.architectures import VulkanArch
from warmjit._program.function import Function
from warmjit._program.request import LaunchContext

if TYPE_CHECKING:
    from warmjit._cache.entry import Entry
    from warmjit._engine.specialization import Specialization


def _classify(kind: type) -> Any:
    return fast_path.classify(kind) or arguments.source_of(kind)


_KINDS = fast_path.Kinds(_classify)


class Kernel(Precompiles, Dispatcher, KernelBase):
    """`kernel[grid, block](*args)` launches it."""

    def __init__(self, function: Function, max_variants: int) -> None:
        self._intake = ArgumentMarshaller(function)
        devices.TARGETED.add(function.backend)
        super().__init__(function, Gpu(), max_variants)

    def _changed(self) -> None:
        super()._changed()
        # An argument that the extension cannot read, it could not pack either.
        pairs = zip(self._table.binder.readers, self._intake.constant, strict=True)
        readers = [reader if is_constant else None for reader, is_constant in pairs]
        if not self._function.device:
            self._memo = fast_path.memo(self._function, readers, _KINDS, LIMITS)

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.__name__
        if self._function.device:
            what = f"`{name}` is a device function, which only GPU code can call."
            raise self._error(Refusal(what, "call it from a kernel."))
        fix = f"write {name}[blocks, threads](...), or {name}.launch(..., threads=n)."
        raise self._error(Refusal(f"the kernel `{name}` needs a grid and a block.", fix))

    def __getattr__(self, name: str) -> NoReturn:
        fix = "\nFix: launch with kernel[blocks, threads](...); inspect with kernel.entry(...)."
        ported = name.startswith(("overloads", "inspect_", "get_", "specialize"))
        raise AttributeError(f"a warmjit kernel has no attribute {name!r}{fix * ported}")

    def launch(self, /, *args: Any, threads: Any, stream: Any = 0, **kwargs: Any) -> Job:
        """Start at least this many threads, in whole blocks, and return at once."""
        geometry = self._geometry(covering, threads, None, self._most_threads, stream, 0)
        launch = Launch(geometry, is_job=True, waits_for_host=False)
        return self._start(launch, self._function.bind(args, kwargs)) or Job()

    def forall(
        self, ntasks: Any, tpb: Any = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., Job]:
        """As `launch`, except that a call with host arrays returns once they are written back."""
        block = None if type(tpb) is int and not tpb else tpb
        geometry = self._geometry(covering, ntasks, block, self._most_threads, stream, sharedmem)

        def run(*args: Any, **kwargs: Any) -> Job:
            launch = Launch(geometry, is_job=True, waits_for_host=True)
            return self._start(launch, self._function.bind(args, kwargs)) or Job()

        return run

    def indirect(
        self, counts: Any, offset: int = 0, block: Any = 256, stream: Any = 0, shared_bytes: int = 0
    ) -> IndirectLaunch:
        """The grid is the three uint32 values at byte `offset`, read when the launch runs."""
        geometry = self._geometry(geometry_of, (1, block, stream, shared_bytes))
        return IndirectLaunch(self, Geometry(*geometry[:4], is_indirect=True), counts, offset)

    def prepare(self, /, *, arch: str | None = None, block: Any = None, **examples: Any) -> Entry:
        """The entry for the annotated types, so that the first `launch` does not compile.

        Name a value for each constant, and an example for each parameter without an annotation.
        """
        block = covering(1, block, self._most_threads, 0, 0).block if block is None else block
        bound = self._intake.examples(examples)
        return pipeline.resolve(self._table, *self._example(bound, arch, block))[0].entry

    def entry(
        self, /, *args: Any, arch: str | None = None, block: Any = None, **kwargs: Any
    ) -> Entry:
        """The entry for these example arguments, compiled or fetched but not run.

        With `arch`, such as "sm_90" or "vulkan", it needs no GPU and no driver.
        """
        example = self._example(self._function.bind(args, kwargs), arch, block)
        return self._find_code(*example, threads=0)[0].entry

    def _find_code(
        self, staged: Sequence[Any], occasion: LaunchContext, threads: int
    ) -> tuple[Specialization, Sequence[Any]]:
        """The code for these arguments, and those that it takes.

        A host array whose items overlap is compacted like any other if the kernel only reads it.
        If the kernel writes it, it must keep its strides, and that needs other code.
        """
        found, passed = pipeline.resolve(self._table, staged, occasion)
        named = zip(self._function.parameters, staged, strict=True)
        if arguments.keep_aliases(named, found.load().manifest.written):
            occasion = self._intake.occasion(staged, occasion.arch, threads)
            return pipeline.resolve(self._table, staged, occasion)
        return found, passed

    @property
    def _most_threads(self) -> int:
        return int((self._function.options["launch_bounds"] or (architectures.MAX_THREADS,))[0])

    def _geometry(self, make: Callable[..., Geometry], *request: Any) -> Geometry:
        if self._function.device:
            self()
        try:
            return make(*request)
        except Refusal as refusal:
            raise self._error(refusal) from None

    def _configure(self, request: Any) -> Callable[..., None]:
        return functools.partial(self._launch, self._geometry(geometry_of, request))

    def _launch(self, geometry: Geometry, /, *args: Any, **kwargs: Any) -> None:
        self._start(
            Launch(geometry, is_job=False, waits_for_host=True), self._function.bind(args, kwargs)
        )

    def _start(
        self, launch: Launch, bound: Sequence[Any], counts: DeviceView | None = None
    ) -> Job | None:
        geometry = launch.geometry
        if bindings.BOUND:
            bound = self._intake.resident(bound, launch.bindings)
        native, threads = extension, geometry.grid[0] * geometry.block[0]
        # A recording must know whose the arrays are.
        may_repack = native and not recordings.is_any()
        if known := may_repack and native.repack(self, tuple(bound), threads, geometry.form):
            kernel, launch.packed, stream = known
            launch.streams, launch.kept = {stream}, [bound]
        else:
            kernel = self._resolve(launch, bound, threads, counts)
        if 0 in geometry.grid:
            return None
        if counts:
            try:
                indirect.attach(launch, counts, kernel)
            except Refusal as refusal:
                raise self._error(refusal) from None
        job: Job | None = kernel.start(launch)
        return job

    def _resolve(
        self, launch: Launch, bound: Sequence[Any], threads: int, counts: DeviceView | None
    ) -> LoadedKernel:
        """Finds the code and stages the arguments. A like launch then need not."""
        geometry, intake = launch.geometry, self._intake
        forms = -geometry.form * geometry.is_indirect, geometry.form
        direct, repacked = (fast_path.PendingEntry(self, bound, threads, form) for form in forms)
        given, number = intake.borrow(bound)
        converted = intake.convert(given)
        elsewhere = counts.device if counts else streams.device_of(geometry.stream)
        device = intake.device(elsewhere if number is None else number)
        staged = intake.stage(converted, device.arch_for(geometry), threads)
        found, passed = self._find_code(*staged, threads)
        launcher = found.load()
        launcher.stage(launch, passed)
        kernel: LoadedKernel = launcher.on(device)
        device.has_guests |= launch.has_guests
        # Without an array on it, the device can be another the next time.
        is_repeatable = number is not None and launch.is_ordered and not launch.hosts
        if counts:  # Its recipe can allocate, which would spoil another library's capture.
            used = {*launch.streams, counts.stream, geometry.stream and geometry.stream._number}
            is_repeatable &= not any(device.is_recording(each) for each in used if each)
        if direct.is_wanted and is_repeatable and all(map(converts_as_in_c, given, converted)):
            repacked.keep(found.positions, (launcher.parameters.format.encode(), kernel))
            if recipe := kernel.recipe(geometry):
                direct.keep(found.positions, recipe)
        return kernel

    def _example(
        self, bound: Sequence[Any], arch: str | None, block: Any = None
    ) -> tuple[Sequence[Any], LaunchContext]:
        function, intake = self._function, self._intake
        named = architectures.parse(arch)
        if arch is not None and named is None:
            raise function.error(f"`arch` cannot be {arch!r}.", architectures.USAGE)
        if named and function.backend not in (None, named.backend):
            what = f'`arch` cannot be {arch!r}, since the target is "{function.backend}".'
            raise function.error(what, 'use target="gpu" for a kernel that serves both.')
        try:
            geometry = geometry_of((1, architectures.DEFAULT_BLOCK if block is None else block))
        except Refusal as refusal:
            raise function.error(refusal.what, refusal.fix) from None
        given, number = intake.borrow(intake.resident(bound, {}))
        is_default = arch is None and number is None
        if arch == "vulkan" or (is_default and devices.backend(function.backend) == "vulkan"):
            named = VulkanArch(geometry.block)
        converted = intake.convert(given)
        return intake.stage(converted, named or intake.device(number).arch_for(geometry), 0)

    def _error(self, refusal: Refusal) -> DeviceError:
        return DeviceError(message(self._function.where, refusal.what, refusal.fix))


class IndirectLaunch:
    """A kernel, and where its grid will be. Calling it launches the kernel."""

    def __init__(self, kernel: Kernel, geometry: Geometry, counts: Any, offset: Any) -> None:
        self._kernel, self._geometry, self._given = kernel, geometry, (counts, offset)
        found = self._find({})
        # Our own arrays never move.
        self._counts = found if isinstance(counts, DeviceArrayBase) else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        kernel, geometry, counts = self._kernel, self._geometry, self._counts
        bound = kernel._function.bind(args, kwargs)
        if counts and extension and not geometry.stream:
            self._given[0]._device.check()
            shape = -geometry.form, geometry.block, geometry.shared_bytes
            place = counts.address, counts.device
            if extension.launch_indirect(kernel, tuple(bound), *shape, *place):
                return
        launch = Launch(geometry, is_job=False, waits_for_host=True)
        kernel._start(launch, bound, counts or self._find(launch.bindings))

    def indirect(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused: a launch has one source of counts."""
        what = "this launch has its source of counts already, and can have only one."
        fix = "put all three counts in one array, and write kernel.indirect(counts, block=n)(...)."
        raise self._kernel._error(Refusal(what, fix))

    __getitem__ = indirect

    def _find(self, used: dict[str, Binding]) -> DeviceView:
        try:
            return indirect.source(*self._given, used)
        except Refusal as refusal:
            raise self._kernel._error(refusal) from None
