"""`Kernel`, which `@jit` returns for a GPU, and the ways to launch one.

The C extension repeats a launch that is like an earlier one. Every other launch comes to
`Kernel._start`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, overload

from warmjit._api.dispatcher import Dispatcher, P, PrecompileMixin, R_co
from warmjit._api.kernel_arguments import (
    ArgumentMarshaller,
    context_on,
    converts_as_in_c,
    most_threads,
)
from warmjit._api.kernel_inspection import KernelInspection
from warmjit._base.errors import DeviceError, Refusal, message, warn_once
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
    from warmjit._api.static_types import (
        ConfiguredKernel,
        Extents,
        LaunchMethod,
        LaunchSubscript,
        StreamLike,
    )
    from warmjit._api.tuning.results import Tuning
    from warmjit._cache.entry import Entry
    from warmjit._engine.specialization import Specialization


def _classify(kind: type) -> Any:
    """Say how the C extension reads an argument of this class. See `fast_path.classify`."""
    return fast_path.classify(kind) or arguments.source_of(kind)


_KINDS = fast_path.Kinds(_classify)
#: A bit above those of `Geometry.form`, for launches whose annotations may change their types.
_CONVERTED = fast_path.PLANNED >> 1
_T = TypeVar("_T")


class Kernel(PrecompileMixin, KernelInspection, Dispatcher[P, R_co], KernelBase):
    """A function that `@gpu.jit` compiles for a GPU: a kernel, or a device function.

    `kernel[grid, block](*args)` launches a kernel. `grid` and `block` are each an integer, or a
    tuple of up to three. A stream and a number of bytes of dynamic shared memory may follow them.
    In `kernel[function]`, the function returns all that, given constants by their names.
    Only GPU code can call the object itself, and a call from Python raises `DeviceError`.
    """

    def __init__(self, function: Function, max_variants: int) -> None:
        self._marshaller = ArgumentMarshaller(function)
        devices.note_defined(function)
        super().__init__(function, Gpu(), max_variants)

    def _forget_fast_path(self) -> None:
        # Only constants get a reader. The extension could not pack another argument that needs one.
        pairs = zip(self._table.binder.readers, self._marshaller.is_constant, strict=True)
        readers = [reader if is_constant else None for reader, is_constant in pairs]
        if not self._function.device:
            self._memo = fast_path.memo(self._function, readers, _KINDS, LIMITS)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        self._refuse_device_function()
        name = self.__name__
        fix = f"write {name}[blocks, threads](...), or {name}.launch(..., threads=n)."
        raise self._error(Refusal(f"the kernel `{name}` needs a grid and a block.", fix))

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, subscript: LaunchSubscript, /) -> ConfiguredKernel[P]: ...
        @overload
        def __getitem__(self, subscript: Callable[..., Any], /) -> ConfiguredKernel[...]: ...
        def __getitem__(self, subscript: Any, /) -> Any: ...

        @property
        def launch(self) -> LaunchMethod[Callable[P, R_co]]:
            """Start at least `threads` threads, in whole blocks, and return a `Job` at once."""

    else:

        def launch(self, /, *args: Any, threads: Any, stream: Any = 0, **kwargs: Any) -> Job:
            """Start at least `threads` threads, in whole blocks, and return a `Job` at once.

            `threads` is an integer, a tuple of up to three, or a function that returns that, given
            constants by their names. Host arrays and lists are written back by the job's `join`.
            """
            if self._function.candidates or callable(threads):
                return self._covering(threads, None, stream, 0, False)(*args, **kwargs)
            geometry = self._geometry(covering, threads, None, self._most_threads, stream, 0)
            launch = Launch(geometry, is_job=True, waits_for_host=False)
            return self._start(launch, self._function.bind(args, kwargs)) or Job()

    def forall(
        self, ntasks: Extents, tpb: Extents = 0, stream: StreamLike = 0, sharedmem: int = 0
    ) -> Callable[P, Job]:
        """Return a function that launches at least `ntasks` threads, in blocks of `tpb`.

        That function is like `launch`, except that it returns only once host arrays are written
        back. A `tpb` of 0 chooses the block. `sharedmem` is the dynamic shared memory, in bytes.
        """
        block = None if type(tpb) is int and not tpb else tpb
        if self._function.candidates or callable(ntasks):
            return self._covering(ntasks, block, stream, sharedmem, True)  # type: ignore[no-any-return]
        geometry = self._geometry(covering, ntasks, block, self._most_threads, stream, sharedmem)

        def run(*args: Any, **kwargs: Any) -> Job:
            launch = Launch(geometry, is_job=True, waits_for_host=True)
            return self._start(launch, self._function.bind(args, kwargs)) or Job()

        return run

    def tuning(self, /, *args: Any, threads: Any = None, **kwargs: Any) -> Tuning:
        """Return the choice among the candidates of `tune`, for a launch on these arguments.

        With `threads`, that is the choice for `launch`, which is fetched or measured if need be.
        `kernel[...].tuning(*args)` does the same for that geometry. With neither, it is the choice
        for this process's latest such launch.
        """
        from warmjit._api.tuning import launching

        if threads is None:
            return launching.latest_tuning(self, args, kwargs)
        found: Tuning = self._covering(threads, None, 0, 0, False).tuning(*args, **kwargs)
        return found

    def indirect(
        self,
        counts: Any,
        offset: int = 0,
        block: Extents = 256,
        stream: StreamLike = 0,
        shared_bytes: int = 0,
    ) -> IndirectLaunch[P]:
        """Return a function that launches the kernel on a grid that is in device memory.

        The grid is the three uint32 values at byte `offset` of the device array `counts`. They are
        read when the launch runs, so an earlier kernel can write them.
        """
        geometry = self._geometry(geometry_of, (1, block, stream, shared_bytes))
        return IndirectLaunch(self, geometry._replace(is_indirect=True), counts, offset)

    def prepare(
        self, /, *, arch: str | None = None, block: Extents | None = None, **examples: Any
    ) -> Entry:
        """Return the entry for the annotated types, so that the first `launch` does not compile.

        Name a value for each constant, and an example for each parameter without an annotation.
        `arch` and `block` are as for `entry`.
        """
        block = covering(1, block, self._most_threads, 0, 0).block if block is None else block
        staged, context = self._example(self._marshaller.examples(examples), arch, block, True)
        specialization, _ = pipeline.resolve(self._table, staged, context)
        return specialization.entry

    def entry(
        self, /, *args: Any, arch: str | None = None, block: Extents | None = None, **kwargs: Any
    ) -> Entry:
        """Return the entry for these example arguments, compiled or fetched but not run.

        With `arch`, such as "sm_90" or "vulkan", it needs no GPU and no driver. `block` matters on
        Vulkan, which compiles a kernel once for each block.
        """
        staged, context = self._example(self._function.bind(args, kwargs), arch, block)
        specialization, _ = self._find_code(staged, context, threads=0)
        return specialization.entry

    def _find_code(
        self,
        staged: Sequence[Any],
        context: LaunchContext,
        threads: int,
        defer: pipeline.Defer | None = None,
    ) -> tuple[Specialization, Sequence[Any]]:
        """Return the specialization for some staged arguments, and the arguments that it takes.

        A host array whose items overlap is compacted like any other if the kernel only reads it.
        If the kernel writes it, it must keep its strides, and that needs other code.
        """
        found, passed = pipeline.resolve(self._table, staged, context, defer)
        named = zip(self._function.parameters, staged, strict=True)
        if arguments.keep_aliases(named, found.load().manifest.written):
            context = self._marshaller.with_guards(context, staged, threads)
            return pipeline.resolve(self._table, staged, context, defer)
        return found, passed

    @property
    def _most_threads(self) -> int:
        """The most threads that a block of this kernel can have."""
        return most_threads(self._function)

    def _refuse_device_function(self) -> None:
        if self._function.device:
            what = f"`{self.__name__}` is a device function, which only GPU code can call."
            raise self._error(Refusal(what, "call it from a kernel."))

    def _geometry(self, make: Callable[..., _T], *request: Any) -> _T:
        """Return `make(*request)`, with errors that name this kernel."""
        self._refuse_device_function()
        try:
            return make(*request)
        except Refusal as refusal:
            raise self._error(refusal) from None

    def _configure(self, request: Any) -> Callable[..., Any]:
        """Return the function for `kernel[request]`, where the fast path does not."""
        if not self._function.candidates and not callable(request):
            return functools.partial(self._launch, self._geometry(geometry_of, request))
        from warmjit._api import launch_plans
        from warmjit._api.tuning.launching import PlannedLaunch

        if callable(request):
            return PlannedLaunch(self, self._geometry(launch_plans.Computed, request))
        return PlannedLaunch(self, launch_plans.Fixed(self._geometry(geometry_of, request)))

    def _covering(self, threads: Any, block: Any, stream: Any, shared: Any, waits: bool) -> Any:
        """Return the function for `launch` or `forall`, where the geometry is not known yet."""
        from warmjit._api import launch_plans
        from warmjit._api.tuning.launching import PlannedLaunch

        plan = launch_plans.Covering(threads, block, stream, shared)
        return PlannedLaunch(self, plan, is_job=True, waits_for_host=waits)

    def _launch(self, geometry: Geometry, /, *args: Any, **kwargs: Any) -> None:
        self._start(
            Launch(geometry, is_job=False, waits_for_host=True), self._function.bind(args, kwargs)
        )

    def _start(
        self, launch: Launch, bound: Sequence[Any], counts: DeviceView | None = None
    ) -> Job | None:
        """Queue a launch, and return its job if it has one. An indirect launch has `counts`."""
        geometry = launch.geometry
        if bindings.BOUND:
            bound = self._marshaller.substitute_bound(bound, launch.bindings)
        threads, form = geometry.threads, self._form_of(launch)
        # A recording must know who owns each array, which only the slow path finds out.
        may_repack = extension and not recordings.is_any()
        if known := may_repack and extension.repack(self, tuple(bound), threads, form):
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

    def _form_of(self, launch: Launch) -> int:
        """Return the number under which the extension keeps the way to pack such a launch."""
        is_converted = launch.is_checked and self._marshaller.has_annotations
        return launch.geometry.form | (_CONVERTED if is_converted else 0)

    def _resolve(
        self, launch: Launch, bound: Sequence[Any], threads: int, counts: DeviceView | None
    ) -> LoadedKernel:
        """Find the code for a launch, and stage its arguments. This is the slow path.

        Where it is safe, the fast path gets entries by which it can repeat the launch.
        """
        geometry, marshaller = launch.geometry, self._marshaller
        # The extension can repeat a launch by itself, or only pack its arguments for `_start`. It
        # keeps the two kinds of entries apart by the form: 0 or negative for the first kind.
        direct_form = -geometry.form if geometry.is_indirect else 0
        direct = fast_path.PendingEntry(self, bound, threads, direct_form)
        repacked = fast_path.PendingEntry(self, bound, threads, self._form_of(launch))

        given, number = marshaller.borrow(bound)
        converted = marshaller.convert(given, launch.is_checked)
        elsewhere = counts.device if counts else streams.device_of(geometry.stream)
        device = marshaller.device(elsewhere if number is None else number)
        staged, context = marshaller.stage(converted, context_on(device, geometry), threads)
        found, passed = self._find_code(staged, context, threads, self._defer)
        launcher = found.load()
        launcher.stage(launch, passed)
        kernel: LoadedKernel = launcher.on(device)
        device.has_foreign_arrays |= launch.has_foreign_arrays

        # If no array decides the device, the next such launch can be on another one.
        is_repeatable = number is not None and launch.is_ordered and not launch.hosts
        if counts:
            # Preparing the fast path may allocate GPU memory, which invalidates another library's
            # graph capture in progress.
            used = {*launch.streams, counts.stream, geometry.stream and geometry.stream._number}
            is_repeatable &= not any(device.is_recording(each) for each in used if each)
        if direct.is_wanted and is_repeatable and all(map(converts_as_in_c, given, converted)):
            repacked.keep(found.positions, (launcher.parameters.format.encode(), kernel))
            is_plain = self._form_of(launch) == geometry.form
            if is_plain and (descriptor := kernel.launch_descriptor(geometry)):
                direct.keep(found.positions, descriptor)
        return kernel

    def _example(
        self, bound: Sequence[Any], arch: str | None, block: Any = None, is_checked: bool = False
    ) -> tuple[Sequence[Any], LaunchContext]:
        """Return what to look an example up by: its staged arguments and its launch context."""
        function, marshaller = self._function, self._marshaller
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
        given, number = marshaller.borrow(marshaller.substitute_bound(bound, {}))
        is_default = arch is None and number is None
        if arch == "vulkan" or (is_default and devices.backend(function.backend) == "vulkan"):
            named = VulkanArch(geometry.block)
        converted = marshaller.convert(given, is_checked)
        if named:
            return marshaller.stage(converted, LaunchContext(named), 0)
        return marshaller.stage(converted, context_on(marshaller.device(number), geometry), 0)

    def _error(self, refusal: Refusal) -> DeviceError:
        return DeviceError(message(self._function.where, refusal.what, refusal.fix))


class IndirectLaunch(Generic[P]):
    """A kernel with the place of its grid, as `Kernel.indirect` returns it. Call it to launch."""

    def __init__(
        self, kernel: Kernel[P, Any], geometry: Geometry, counts: Any, offset: Any
    ) -> None:
        self._kernel, self._geometry = kernel, geometry
        self._counts, self._offset = counts, offset
        view = self._find_counts({})
        #: warmjit's own arrays never move. Any other array is located again at each launch.
        self._fixed_view = view if isinstance(counts, DeviceArrayBase) else None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        kernel, geometry, view = self._kernel, self._geometry, self._fixed_view
        function = kernel._function
        if function.tuned and function.is_open(function.bind_open(args, kwargs)):
            what = "an indirect launch is not tuned, as its grid is unknown. It uses the reference."
            warn_once(
                ("indirect", function.where), message(function.where, what, "pass the values.")
            )
        bound = function.bind(args, kwargs)
        if view and extension and not geometry.stream:
            self._counts._device.check()
            if extension.launch_indirect(
                kernel,
                bound,
                -geometry.form,
                geometry.block,
                geometry.shared_bytes,
                view.address,
                view.device,
            ):
                return
        launch = Launch(geometry, is_job=False, waits_for_host=True)
        kernel._start(launch, bound, view or self._find_counts(launch.bindings))

    def indirect(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `DeviceError`, since a launch can have only one source of counts."""
        what = "this launch has its source of counts already, and can have only one."
        fix = "put all three counts in one array, and write kernel.indirect(counts, block=n)(...)."
        raise self._kernel._error(Refusal(what, fix))

    __getitem__ = indirect

    def _find_counts(self, used: dict[str, Binding]) -> DeviceView:
        """Return where the counts are now. If an arena holds them, its binding joins `used`."""
        try:
            return indirect.source(self._counts, self._offset, used)
        except Refusal as refusal:
            raise self._kernel._error(refusal) from None
