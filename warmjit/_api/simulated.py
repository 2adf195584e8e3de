"""What `@jit` returns for a GPU while NUMBA_ENABLE_CUDASIM is set. Nothing is compiled."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from warmjit._api import launch_plans
from warmjit._base.errors import DeviceError, Refusal, message
from warmjit._driver.runtime.jobs import Job
from warmjit._numba import simulator
from warmjit._program.function import Function


class SimulatedKernel:
    """A kernel or a device function that numba's simulator runs. `tune` takes the reference."""

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function.py_func)
        self.py_func, self._function = function.py_func, function
        self._simulated = self._simulate(function.device)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._simulated, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if simulator.running_kernel() is None and not self._function.device:
            raise self._error(Refusal("a kernel needs a grid and a block.", "write kernel[1, 1]."))
        return self.py_func(*args, **self._function.with_reference(args, kwargs))

    def __getitem__(self, subscript: Any) -> Callable[..., Any]:
        if callable(subscript):
            return functools.partial(self._run, launch_plans.Computed(subscript))
        # The simulator runs everything in order, so a stream makes no difference.
        request = (*subscript[:2], 0, *subscript[3:]) if type(subscript) is tuple else subscript
        return functools.partial(self._run, launch_plans.Computed(lambda: request))

    def forall(self, ntasks: Any, tpb: Any = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
        """Return a function that runs at least `ntasks` threads."""
        return functools.partial(
            self._run, launch_plans.Covering(ntasks, tpb or None, 0, sharedmem)
        )

    def launch(self, /, *args: Any, threads: Any, stream: Any = 0, **kwargs: Any) -> Job:
        """Run at least `threads` threads, and return a job that is done."""
        job: Job = self.forall(threads)(*args, **kwargs)
        return job

    def specialize(self, /, *args: Any) -> SimulatedKernel:
        """Return the kernel itself."""
        return self

    def _run(self, plan: launch_plans.Plan, /, *args: Any, **kwargs: Any) -> Job:
        function = self._function
        bound = function.bind(args, kwargs)
        reference: Mapping[str, Any] = function.candidates[0] if function.candidates else {}
        untuned = {name: value for name, value in reference.items() if name not in function.tuned}
        try:
            geometry = plan.geometry(function, bound, untuned)
        except Refusal as refusal:
            raise self._error(refusal) from None
        if math.prod(geometry.grid):
            # A kernel of the simulator's remembers its geometry, so each launch gets a new one.
            self._simulate(False)[geometry.grid, geometry.block, 0, geometry.shared_bytes](*bound)
        return Job()

    def _simulate(self, is_device: bool) -> Any:
        function = self._function
        count, names = function.header.co_argcount, function.parameters

        def call(*bound: Any) -> Any:
            by_name = dict(zip(names[count:], bound[count:], strict=True))
            rest = by_name.pop(names[-1]) if function.variadic else ()
            return function.py_func(*bound[:count], *rest, **by_name)

        return simulator.cuda().jit(call, device=is_device, debug=function.options["debug"])

    def _error(self, refusal: Refusal) -> DeviceError:
        return DeviceError(message(self._function.where, refusal.what, refusal.fix))
