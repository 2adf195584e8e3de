"""Builds the signatures that an earlier run recorded, for the code and compilers of today."""

from __future__ import annotations

import contextlib
import functools
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from warmjit._api import adoption
from warmjit._api.dispatcher import Dispatcher
from warmjit._api.precompile import adopted
from warmjit._api.precompile.call_decoding import Unreachable, call_of
from warmjit._api.precompile.jobs import Buildable, Job, farm_out
from warmjit._api.precompile.reaching import Modules
from warmjit._base.errors import (
    JITCLASS,
    ConfigError,
    Refusal,
    WarmjitError,
    caller,
    message,
    warn_nonfatal,
    warn_once,
)
from warmjit._base.settings import Settings, current, path_of, refuse_changes
from warmjit._cache import inventory, journal, outcome, tiers, trust
from warmjit._cache.layers import Layer
from warmjit._cache.store import Store, store_at
from warmjit._cache.usage import runs, unfinished
from warmjit._engine import call_encoding
from warmjit._engine.specialization import Specialization
from warmjit._engine.uses import describe
from warmjit._program.architectures import USAGE, parse, retarget
from warmjit._program.request import Call

#: What of a use says which entry to build.
_ASKED = """module function file maker global target arguments constants released returns
    broken adopted""".split()


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """What became of one signature."""

    function: str
    signature: str
    #: "compiled", "cached" (it was there), "unreachable" or "failed".
    status: str
    #: Why, for the last two.
    reason: str | None


def precompile(
    *,
    run: str | None = None,
    source: str | os.PathLike[str] | None = None,
    arch: str | Iterable[str] | None = None,
    executor: Executor | None = None,
) -> list[Outcome]:
    """Build every signature that the last run recorded. It imports the modules that define them.

    `run` names another run, and `source` another cache folder to read the record from. Kernels are
    built for each `arch`, or else for the one that they ran on. With an `executor`, its workers
    compile; without, this process does.
    """
    if executor is not None and not isinstance(executor, Executor):
        what = f"this {type(executor).__name__} is no concurrent.futures.Executor."
        raise ConfigError(message(caller(), what, "of a Dask client, pass client.get_executor()."))
    arches = [arch] if isinstance(arch, str) else list(arch or ())
    return Rebuild(run, source, arches).build(lambda _: contextlib.nullcontext(executor))


@contextlib.contextmanager
def processes(count: int) -> Iterator[Executor | None]:
    """Forked workers would inherit whatever the imported modules have started."""
    if count < 2:
        yield None
        return
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        yield pool


class Rebuild:
    def __init__(
        self, run: str | None, source: str | os.PathLike[str] | None, arches: Sequence[str]
    ) -> None:
        for arch in arches:
            if parse(arch) is None:
                raise ConfigError(message("arch", f"it cannot be {arch!r}.", USAGE))
        settings = current()
        refuse_changes(settings, "precompile")
        self._store = store_at(settings.cache_dir, settings.group_shared, True)
        trust.insist(self._store)
        recorder: Store = self._store
        if source is not None:
            recorder = Layer(path_of(os.fspath(source)), settings.group_shared, False)
        journal.flush()
        # A journal names modules to import, so it needs the trust that code does.
        trust.insist(recorder, (file.name for file in inventory.journals(recorder)))
        own = journal.run_name(settings.run)
        chosen = runs.choose(recorder, run, own)
        if what := runs.substitution(chosen, run, own):
            fix = "none is needed at the start of a new run. Otherwise, name the run to follow."
            warn_nonfatal("run", message(recorder.folder, what, fix))
        if unfinished.why_incomplete(recorder, chosen, run is None and own is None):
            outcome.fail()  # This becomes the last run, and is no more complete than its source.
        self.uses = _distinct(chosen.uses, arches)
        self._outcomes: dict[int, Outcome] = {}
        self._advance: Callable[[], object] = lambda: None

    def build(
        self,
        start_workers: Callable[[int], contextlib.AbstractContextManager[Executor | None]],
        advance: Callable[[], object] = lambda: None,
    ) -> list[Outcome]:
        """`start_workers` is told how many entries are missing."""
        self._advance = advance
        if os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
        modules = Modules()
        self._adopt_and_import(modules)
        left = [number for number in range(len(self.uses)) if number not in self._outcomes]
        wanted = {number: self._jobs(number, modules) for number in left}
        # The modules may have called `configure`, as they will when the program runs.
        settings = current()._replace(forbid_compile=False, verify=False)
        refuse_changes(settings, "precompile")
        self._check_level(settings)
        missing = {
            n: [j for j in jobs if not _is_cached(j, settings)] for n, jobs in wanted.items()
        }
        for number, jobs in wanted.items():
            if jobs and not missing[number]:
                self._end(number, "cached")
        work = [(number, job) for number, jobs in missing.items() for job in jobs]
        problems: dict[int, list[str | None]] = {number: [] for number in missing}
        with start_workers(len(work)) as executor:
            jobs = [job for _, job in work]
            unbuilt = ((at, None) for at in range(len(jobs)))
            for at, found in farm_out(jobs, executor, settings) if executor else unbuilt:
                number = work[at][0]
                problems[number].append(None if found else _compile(jobs[at], settings))
                if len(problems[number]) == len(missing[number]):
                    problem = next(filter(None, problems[number]), None)
                    self._end(number, "failed" if problem else "compiled", problem)
        journal.flush()
        return [self._outcomes[number] for number in range(len(self.uses))]

    def _check_level(self, settings: Settings) -> None:
        levels = {str(use["arch"]) for use in self.uses if use["target"] == "cpu" and use["arch"]}
        if levels and settings.cpu is None:
            what = f"the run used {min(levels)}, but these entries are for this CPU alone."
            fix = f"if the program sets `cpu` as it runs, set WARMJIT_CPU={min(levels)} here."
            warn_once("level", message("precompile", what, fix))

    def _adopt_and_import(self, modules: Modules) -> None:
        """That builds declared signatures, also those of functions that no global leads to."""
        uses = {number: use for number, use in enumerate(self.uses) if use.get("adopted")}
        if not uses:
            return
        adoption.start()
        with adoption.collected() as served:
            for use in (use for use in uses.values() if use["module"] != JITCLASS):
                with contextlib.suppress(Unreachable):
                    modules.module(use)
        statuses: dict[str, str] = {}
        for found in (each for each in served if not each.outcome.uncacheable_reason):
            statuses.setdefault(
                _declared(describe(found.lookup)), "cached" if found.is_hit else "compiled"
            )
        for number, use in uses.items():
            if status := statuses.get(_declared(use)):
                self._end(number, status)

    def _jobs(self, number: int, modules: Modules) -> Sequence[Buildable]:
        use = self.uses[number]
        try:
            if jobs := (adopted.jobs_for if use.get("adopted") else _jobs_for)(use, modules):
                return jobs
            raise Unreachable("its parameters, its target or its `specialize` have changed")
        except Unreachable as reason:
            self._end(number, "unreachable", str(reason))
            return []

    def _end(self, number: int, status: str, reason: str | None = None) -> None:
        use = self.uses[number]
        shown = [call_encoding.show(each, True) for each in use["arguments"].values()]
        shown += [f"{text}={call_encoding.show(v, False)}" for text, v in use["constants"].items()]
        where = f" on {use['arch']}" if use["target"] != "cpu" else ""
        self._outcomes[number] = Outcome(
            function=f"{use['module']}.{use['function']}",
            signature=f"({', '.join(shown)}){where}",
            status=status,
            reason=reason,
        )
        if reason:
            # This is now the last run, and must not forget what the program's run used.
            settings = current()
            tiers.make_way_for_journal(self._store, settings)
            carried = use | {"event": "skipped", "time": time.time(), "count": 1}
            journal.note(self._store, settings.run, carried)
        self._advance()


def _distinct(uses: Iterable[runs.Use], arches: Sequence[str]) -> list[runs.Use]:
    found = {}
    for use in uses:
        if isinstance(use.get("arguments"), dict) and isinstance(use.get("constants"), dict):
            is_kernel = use["target"] != "cpu"
            recorded = parse(use.get("arch"))
            wanted: list[Any] = [str(retarget(recorded, each)) for each in arches if is_kernel]
            for arch in wanted or [use.get("arch")]:
                which = json.dumps([*map(use.get, _ASKED), is_kernel and arch])
                found[which] = use | {"arch": arch}
    return [*found.values()]


def _declared(use: runs.Use) -> str:
    """A script is imported under another name than it ran with."""
    file = os.path.basename(str(use["file"]))
    return json.dumps([file, *map(use.get, ("function", "arguments")), use.get("returns", [])])


def _jobs_for(use: runs.Use, modules: Modules) -> list[Job]:
    candidates = modules.functions(use)
    call = call_of(use, functools.partial(modules.find, use))
    return [Job(each, call) for each in candidates if _fits(each, use, call)]


def _fits(jitted: Dispatcher, use: runs.Use, call: Call) -> bool:
    function = jitted._function
    specs = [spec for spec in function.specs if spec.text not in call.dynamic]
    by_value = {spec.parameter for spec in specs if not spec.on_shape}
    return (
        function.target == use["target"]
        and [*call.constants] == [spec.text for spec in specs]
        and [*call.arguments] == [name for name in function.parameters if name not in by_value]
    )


def _is_cached(job: Buildable, settings: Settings) -> bool:
    try:
        return job.fetch(settings) is not None
    except (WarmjitError, Refusal):
        return False  # Compiling fails likewise, and is reported.


def _compile(job: Buildable, settings: Settings) -> str | None:
    """Gives what went wrong."""
    try:
        found: Specialization = job.compile(settings)
    except Exception as error:
        return str(error)
    if reason := found.outcome.uncacheable_reason:
        return f"it cannot be cached, because {reason}"
    return None if job.fetch(settings) else "it was compiled, but could not be stored"
