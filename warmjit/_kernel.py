"""What `@jit(target="cuda")` returns."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from warmjit._cache.entry import Entry
from warmjit._cuda_driver import arguments, device
from warmjit._cuda_driver.geometry import Geometry, geometry_of
from warmjit._dispatcher import Dispatcher
from warmjit._errors import CompileError, DeviceError, Refusal, message
from warmjit._pipeline import Specialization
from warmjit._program.function import Function
from warmjit._program.request import Occasion
from warmjit._targets.cuda import Cuda


class Kernel(Dispatcher):
    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, Cuda(), max_variants)
        by_value = {spec.parameter for spec in function.specs if not spec.on_shape}
        self._constant = [name in by_value for name in function.parameters]

    def __getitem__(self, request: Any) -> Callable[..., None]:
        """`kernel[grid, block](*args)` launches it."""
        if self._function.device:
            self()
        try:
            return functools.partial(self._launch, geometry_of(request))
        except Refusal as refusal:
            raise self._error(refusal.what, refusal.fix) from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        if self._function.device:
            what = f"`{self.__name__}` is a device function, which only GPU code can call."
            raise self._error(what, "call it from a kernel.")
        what = f"the kernel `{self.__name__}` needs a grid and a block."
        raise self._error(what, f"write {self.__name__}[blocks, threads](...).")

    def __getattr__(self, name: str) -> NoReturn:
        fix = "\nFix: launch with kernel[blocks, threads](...); inspect with kernel.entry(...)."
        ported = name.startswith(("forall", "overloads", "inspect_", "get_", "specialize"))
        raise AttributeError(f"a warmjit kernel has no attribute {name!r}{fix * ported}")

    def entry(
        self, /, *args: Any, arch: str | None = None, block: Any = None, **kwargs: Any
    ) -> Entry:
        """The entry for these example arguments, compiled or fetched but not run.

        With `arch`, such as "sm_90", it needs no GPU and no driver.
        """
        if arch is not None and not (isinstance(arch, str) and re.fullmatch(r"sm_\d+[af]?", arch)):
            raise self._function.error(f"`arch` cannot be {arch!r}.", 'write it like "sm_90".')
        return self._resolve(args, kwargs, arch, threads=0)[0].entry

    def _launch(self, geometry: Geometry, /, *args: Any, **kwargs: Any) -> None:
        found, passed = self._resolve(args, kwargs, None, geometry.grid[0] * geometry.block[0])
        found.run(geometry, *passed)

    def _resolve(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], arch: str | None, threads: int
    ) -> tuple[Specialization, Sequence[Any]]:
        function = self._function
        args = self._bind(args, kwargs)
        if declared := function.options.get("signature"):
            try:
                args = arguments.as_declared(declared, args)
            except Refusal as refusal:
                raise CompileError(message(function.where, refusal.what, refusal.fix)) from None
        staged = arguments.stage(args, self._constant, function.options["floats"] == "single")
        broken = arguments.broken(zip(function.parameters, staged, strict=True), threads)
        return self._variants.resolve(staged, Occasion(arch or self._arch(), broken))

    def _arch(self) -> str:
        try:
            return device.current().arch
        except DeviceError as error:
            where = f"{self._function.where}: `{self.__name__}` needs a GPU"
            raise DeviceError(f"{where}, but {str(error).removeprefix('CUDA: ')}") from None

    def _error(self, what: str, fix: str) -> DeviceError:
        return DeviceError(message(self._function.where, what, fix))
