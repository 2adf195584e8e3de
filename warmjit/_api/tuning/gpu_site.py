"""Describes a launch whose tuned values are left out, and whose geometry may depend on them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._api.kernel_arguments import ArgumentMarshaller, context_on
from warmjit._api.launch_plans import Plan
from warmjit._api.tuning import sites
from warmjit._driver.runtime import recordings, streams
from warmjit._driver.runtime.arguments import ArrayArgument, members
from warmjit._driver.runtime.geometry import Geometry
from warmjit._driver.runtime.views import DeviceView
from warmjit._engine.table import SpecializationTable
from warmjit._program import candidates
from warmjit._program.candidates import Candidate
from warmjit._program.program import Program
from warmjit._program.request import LaunchContext

if TYPE_CHECKING:
    from warmjit._engine.specialization import Specialization


class GpuSite:
    """The `Site` of a launch."""

    def __init__(
        self,
        table: SpecializationTable,
        marshaller: ArgumentMarshaller,
        bound: Sequence[Any],
        plan: Plan,
        is_checked: bool,
    ) -> None:
        """Raises Refusal if the reference's geometry is wrong. See `Launch.is_checked`."""
        function = self._function = table.function
        self.table, self._marshaller, self._plan, self._bound = table, marshaller, plan, bound
        names = [n for n in function.candidates[0] if n in function.tuned or plan.chooses_block]
        self.candidates: Sequence[Candidate] = candidates.distinct(
            {n: x[n] for n in names} for x in function.candidates
        )
        reference = sites.filled(function, bound, self.candidates[0])
        given, number = marshaller.borrow(marshaller.substitute_bound(reference, {}))
        self._converted, self._is_checked = marshaller.convert(given, is_checked), is_checked
        self._stream = self.geometry(self.candidates[0]).stream
        self.gpu = marshaller.device(streams.device_of(self._stream) if number is None else number)

    def geometry(self, candidate: Candidate) -> Geometry:
        """Return a candidate's geometry. Raises Refusal, or what the user's function does."""
        return self._plan.geometry(self._function, self._bound, candidate)

    @functools.cached_property
    def _reference(self) -> tuple[Sequence[Any], LaunchContext]:
        return self.example(self.candidates[0])

    def kind_of_call(self) -> Hashable:
        """Return the `identity` without the geometry. The guards do not count."""
        staged, _ = self._reference
        return self.table.binder.token(staged, LaunchContext()), self.gpu.number, *self.sizes()

    def identity(self) -> Hashable:
        """Return the launch's token, its sizes and the kind of its geometry."""
        return self.kind_of_call(), tuple(map(self.launch_of, self.candidates))

    def example(self, candidate: Candidate) -> tuple[Sequence[Any], LaunchContext]:
        """Return the staged arguments with a candidate's values, and its launch context."""
        geometry = self.geometry(candidate)
        filled = sites.filled(self._function, self._converted, candidate)
        args = self._marshaller.convert(filled, self._is_checked)
        return self._marshaller.stage(args, context_on(self.gpu, geometry), geometry.threads)

    def sizes(self) -> list[int]:
        """Return the launch's sizes, each rounded up to a power of two."""
        return sites.rounded_sizes(self._function, self._reference[0], (ArrayArgument,))

    def device(self, program: Program) -> str:
        """Return the back end and the model of the GPU."""
        return f"{self.gpu.capabilities()['name']} on {self.gpu.backend}"

    def launch_of(self, candidate: Candidate) -> str:
        """Describe a candidate's block. Its grid follows the sizes, and so is in no key."""
        try:
            geometry = self.geometry(candidate)
        except Exception:  # The tuning reports it.
            return "invalid"
        return f"{geometry.block} {geometry.shared_bytes}"

    def is_captured(self) -> bool:
        """Whether warmjit or another library is recording a stream that trials could disturb."""
        named = members(zip(self._function.parameters, self._converted, strict=True))
        used = {each.stream for _, each in named if isinstance(each, DeviceView)}
        used.add((self._stream._foreign or self._stream._number) if self._stream else 0)
        return recordings.is_any() or any(self.gpu.is_recording(each) for each in used if each)

    def bench(self, code: Sequence[Specialization | None]) -> sites.Bench:
        """Return a bench for each candidate's code. Raises Refusal if no trial would be safe."""
        from warmjit._api.tuning.gpu_bench import GpuBench

        return GpuBench(self, code)
