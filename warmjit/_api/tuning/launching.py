"""Launches a kernel that has `tune`, or whose geometry is a function of its constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from warmjit._api import launch_plans
from warmjit._api.launch_plans import Computed, Fixed, Plan
from warmjit._api.tuning import sites
from warmjit._api.tuning.gpu_site import GpuSite
from warmjit._api.tuning.sites import Choice
from warmjit._base.errors import Refusal
from warmjit._base.untraced import untraced
from warmjit._driver.runtime.geometry import Geometry
from warmjit._driver.runtime.jobs import Job
from warmjit._driver.runtime.launch import Launch
from warmjit._engine.fast_path import PLANNED, PendingEntry
from warmjit._program.assumptions import SMALL
from warmjit._program.candidates import Candidate

if TYPE_CHECKING:
    from warmjit._api.kernel import Kernel
    from warmjit._api.tuning.results import Tuning


@untraced("__call__")
class PlannedLaunch:
    """A kernel with the plan for its geometry. Calling it launches the kernel."""

    def __init__(
        self,
        kernel: Kernel[..., Any],
        plan: Plan,
        is_job: bool = False,
        waits_for_host: bool = True,
    ) -> None:
        self.__wrapped__ = self._kernel = kernel
        self._plan, self._function = plan, kernel._function
        self._is_job, self._waits_for_host = is_job, waits_for_host

    def __call__(self, /, *args: Any, **kwargs: Any) -> Job | None:
        kernel, function = self._kernel, self._function
        bound = function.bind_open(args, kwargs)
        pending = PendingEntry(kernel, bound, 0, self._form)
        if self._is_open(bound):
            choice, geometry = self._choose(bound, pending)
        else:
            choice, geometry = Choice({}), self._geometry(bound, {})
        filled = sites.filled(function, bound, choice.values)
        job = kernel._start(Launch(geometry, self._is_job, self._waits_for_host), filled)
        if self._is_job:
            return job or Job()
        if pending.is_wanted and choice.is_final and geometry.threads < SMALL:
            self._let_extension_repeat(pending, filled, choice.values, geometry)
        return None

    def tuning(self, /, *args: Any, **kwargs: Any) -> Tuning:
        """Return the tuning for a launch on these arguments. It is measured if need be."""
        bound = self._function.bind_open(args, kwargs)
        if not self._is_open(bound):
            raise sites.nothing_to_tune(self._function)
        return self._choose_slowly(bound).view()

    @property
    def _form(self) -> int:
        """The number under which the extension keeps such launches. See `start_launch` there."""
        plan = self._plan
        if isinstance(plan, Computed):
            return PLANNED | id(plan.code) | 1
        return PLANNED | plan.fixed.form if isinstance(plan, Fixed) else PLANNED

    def _is_open(self, bound: Sequence[Any]) -> bool:
        """Whether the launch leaves anything to choose."""
        function = self._function
        if function.tuned:
            return function.is_open(bound)
        return bool(function.candidates) and self._plan.chooses_block

    def _choose(self, bound: Sequence[Any], pending: PendingEntry) -> tuple[Choice, Geometry]:
        """Return the choice and its geometry, without staging the arguments if that can be."""
        tuner = self._kernel._tuner
        identity = pending.fingerprint, self._plan.kind, self._waits_for_host
        if pending.is_wanted and (known := tuner.remembered(identity)):
            geometry = self._geometry(bound, known.values)
            if geometry.form == known.form:  # A function can give other blocks as time goes on.
                return known, geometry
        choice = self._choose_slowly(bound)
        geometry = self._geometry(bound, choice.values)
        if pending.is_wanted:
            tuner.remember(identity, choice._replace(form=geometry.form))
        return choice, geometry

    def _choose_slowly(self, bound: Sequence[Any]) -> Choice:
        kernel = self._kernel
        try:
            site = GpuSite(
                kernel._table, kernel._marshaller, bound, self._plan, not self._waits_for_host
            )
            choice = kernel._tuner.choose(site)
        except Refusal as refusal:
            raise kernel._error(refusal) from None
        kernel._tuner.remember(site.kind_of_call(), choice)
        return choice

    def _geometry(self, bound: Sequence[Any], candidate: Candidate) -> Geometry:
        return self._kernel._geometry(self._plan.geometry, self._function, bound, candidate)

    def _let_extension_repeat(
        self, pending: PendingEntry, filled: Sequence[Any], values: Candidate, geometry: Geometry
    ) -> None:
        """Give the launch the entry that the extension has for it with all values passed."""
        function, plan = self._function, self._plan
        found = PendingEntry(self._kernel, filled, geometry.threads).existing()
        # Past `max_variants`, the code takes the tuned values as arguments.
        if found is None or any(function.parameters[at] in values for at in found[0]):
            return
        positions, descriptor = found
        if isinstance(plan, Computed):
            keywords = launch_plans.keywords(plan.compute, function, filled, values)
            pending.keep(positions, (descriptor, keywords, geometry.form, plan.code))
        else:
            pending.keep(positions, descriptor)


def latest_tuning(kernel: Kernel[..., Any], args: Sequence[Any], kwargs: Any) -> Tuning:
    """Return the tuning of this process's latest launch on such arguments."""
    function = kernel._function
    bound = function.bind_open(args, kwargs)
    if not function.is_open(bound) and (function.tuned or not function.candidates):
        raise sites.nothing_to_tune(function)
    plan = Fixed(Geometry((1, 1, 1), (1, 1, 1)))
    for is_checked in (False, True):
        site = GpuSite(kernel._table, kernel._marshaller, bound, plan, is_checked)
        if choice := kernel._tuner.remembered(site.kind_of_call()):
            return choice.view()
    name = function.name
    what = f"`{name}` has had no such launch yet, and a tuning depends on the geometry."
    raise function.error(what, f"write {name}[...].tuning(...), or {name}.tuning(..., threads=n).")
