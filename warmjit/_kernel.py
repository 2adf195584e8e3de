"""What `@jit(target="cuda")` returns."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from warmjit._cache.entry import Entry
from warmjit._cuda_driver import arguments, device, launch
from warmjit._dispatcher import Dispatcher
from warmjit._errors import DeviceError, Refusal, message
from warmjit._program.function import Function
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
            return functools.partial(self._launch, launch.geometry_of(request))
        except Refusal as refusal:
            raise self._error(refusal.what, refusal.fix) from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        if self._function.device:
            what = f"`{self.__name__}` is a device function, which only GPU code can call."
            raise self._error(what, "call it from a kernel.")
        what = f"the kernel `{self.__name__}` needs a grid and a block."
        raise self._error(what, f"write {self.__name__}[blocks, threads](...).")

    def entry(
        self, /, *args: Any, arch: str | None = None, block: Any = None, **kwargs: Any
    ) -> Entry:
        """The entry for these example arguments, compiled or fetched but not run.

        With `arch`, such as "sm_90", it needs no GPU and no driver.
        """
        if arch is not None and not (isinstance(arch, str) and re.fullmatch(r"sm_\d+[af]?", arch)):
            raise self._function.error(f"`arch` cannot be {arch!r}.", 'write it like "sm_90".')
        return self._variants.resolve(self._stage(args, kwargs), arch or self._arch())[0].entry

    def _launch(self, geometry: launch.Geometry, /, *args: Any, **kwargs: Any) -> None:
        found, passed = self._variants.resolve(self._stage(args, kwargs), self._arch())
        found.run(geometry, *passed)

    def _stage(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return arguments.stage(self._bind(args, kwargs), self._constant)

    def _arch(self) -> str:
        try:
            return device.current().arch
        except DeviceError as error:
            where = f"{self._function.where}: `{self.__name__}` needs a GPU"
            raise DeviceError(f"{where}, but {str(error).removeprefix('CUDA: ')}") from None

    def _error(self, what: str, fix: str) -> DeviceError:
        return DeviceError(message(self._function.where, what, fix))
