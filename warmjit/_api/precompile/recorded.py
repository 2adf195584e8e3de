"""Builds the signatures that an earlier run recorded, with the present code and compilers."""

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
from warmjit._api.precompile.builds import Build, OwnBuild, run_on_workers
from warmjit._api.precompile.call_decoding import Unreachable, call_of, for_parameters
from warmjit._api.precompile.importing import Importer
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

#: The fields of a use that decide which entry to build.
_ASKED = """module function file maker global target arguments constants released returns
    broken adopted""".split()


@dataclass(frozen=True, kw_only=True, eq=False)
class PrecompileResult:
    """What `warmjit.precompile` did about one recorded signature.

    Attributes:
        function: The function's module and qualified name.
        signature: The argument types and constants, and for a kernel the architecture.
        status: `"compiled"`, `"cached"` if the entry was there already, `"unreachable"` if the
            call could not be made again, or `"failed"`.
        reason: Why it was unreachable or failed, and otherwise None.
    """

    function: str
    signature: str
    status: str
    reason: str | None


def precompile(
    *,
    run: str | None = None,
    source: str | os.PathLike[str] | None = None,
    arch: str | Iterable[str] | None = None,
    executor: Executor | None = None,
) -> list[PrecompileResult]:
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
    """Give a pool of `count` workers for a `with` block, or None if one process is enough.

    The workers are spawned, since forked ones would inherit whatever imported modules have started.
    """
    if count < 2:
        yield None
        return
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        yield pool


class Rebuild:
    """One precompile of a recorded run. Making it reads the journals, and `build` does the rest.

    Attributes:
        uses: One journal line for each signature to build. The methods refer to these by number.
    """

    def __init__(
        self, run: str | None, source: str | os.PathLike[str] | None, arches: Sequence[str]
    ) -> None:
        for arch in arches:
            if parse(arch) is None:
                raise ConfigError(message("arch", f"it cannot be {arch!r}.", USAGE))
        settings = current()
        refuse_changes(settings, "precompile")
        self._store = store_at(settings.cache_dir, settings.group_shared, True)
        trust.require_trusted(self._store)
        recorder: Store = self._store
        if source is not None:
            recorder = Layer(path_of(os.fspath(source)), settings.group_shared, False)
        journal.flush()
        # A journal names modules to import, so it needs the trust that code does.
        trust.require_trusted(recorder, (file.name for file in inventory.journals(recorder)))
        own = journal.run_name(settings.run)
        chosen = runs.choose(recorder, run, own)
        if what := runs.substitution(chosen, run, own):
            fix = "none is needed at the start of a new run. Otherwise, name the run to follow."
            warn_nonfatal("run", message(recorder.folder, what, fix))
        if unfinished.why_incomplete(recorder, chosen, run is None and own is None):
            outcome.fail()  # This process becomes the last run, so it must be incomplete too.
        self.uses = _distinct(chosen.uses, arches)
        #: The uses that have no call to repeat, such as Triton's. One is kept for each entry.
        self._callless = {use["entry"]: use for use in chosen.uses if not _has_call(use)}
        self._results: dict[int, PrecompileResult] = {}
        self._advance: Callable[[], object] = lambda: None

    def build(
        self,
        start_workers: Callable[[int], contextlib.AbstractContextManager[Executor | None]],
        advance: Callable[[], object] = lambda: None,
    ) -> list[PrecompileResult]:
        """Build every use, and return the results in the order of `uses`.

        `start_workers` is given the number of missing entries. `advance` is called as each use
        ends.
        """
        self._advance = advance
        if os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
        importer = Importer()
        self._adopt_and_import(importer)
        left = [number for number in range(len(self.uses)) if number not in self._results]
        wanted = {number: self._builds(number, importer) for number in left}
        # The modules may have called `configure`, as they will when the program runs.
        settings = current()._replace(forbid_compile=False, verify=False)
        refuse_changes(settings, "precompile")
        self._check_level(settings)
        missing = {
            number: [build for build in builds if not _is_cached(build, settings)]
            for number, builds in wanted.items()
        }
        for number, builds in wanted.items():
            if builds and not missing[number]:
                self._end(number, "cached")
        with start_workers(sum(map(len, missing.values()))) as executor:
            self._build_missing(missing, executor, settings)
        stores = [self._store, *tiers.layers_of(settings)]
        for name, use in self._callless.items():
            if any(os.path.exists(store.path(name)) for store in stores):
                self._carry(use)
        journal.flush()
        return [self._results[number] for number in range(len(self.uses))]

    def _build_missing(
        self, missing: dict[int, list[Build]], executor: Executor | None, settings: Settings
    ) -> None:
        """Run each use's builds. What no worker has built is compiled in this process."""
        numbers = [number for number, builds in missing.items() for _ in builds]
        builds = [build for each in missing.values() for build in each]
        problems: dict[int, list[str | None]] = {number: [] for number in missing}
        unbuilt = ((at, None) for at in range(len(builds)))
        for at, found in run_on_workers(builds, executor, settings) if executor else unbuilt:
            number = numbers[at]
            problems[number].append(None if found else _compile(builds[at], settings))
            if len(problems[number]) == len(missing[number]):
                problem = next(filter(None, problems[number]), None)
                self._end(number, "failed" if problem else "compiled", problem)

    def _check_level(self, settings: Settings) -> None:
        """Warn if the run used a CPU level, and this process has none."""
        levels = {str(use["arch"]) for use in self.uses if use["target"] == "cpu" and use["arch"]}
        if levels and settings.cpu is None:
            what = f"the run used {min(levels)}, but these entries are for this CPU alone."
            fix = f"if the program sets `cpu` as it runs, set WARMJIT_CPU={min(levels)} here."
            warn_once("level", message("precompile", what, fix))

    def _adopt_and_import(self, importer: Importer) -> None:
        """Adopt numba, and import the modules of the adopted uses.

        The imports themselves build all declared signatures, even those of functions that no global
        leads to. Their uses end here.
        """
        uses = {number: use for number, use in enumerate(self.uses) if use.get("adopted")}
        if not uses:
            return
        adoption.start()
        with adoption.collected() as served:
            for use in (use for use in uses.values() if use["module"] != JITCLASS):
                with contextlib.suppress(Unreachable):
                    importer.module(use)
        statuses: dict[str, str] = {}
        for found in (each for each in served if not each.outcome.uncacheable_reason):
            statuses.setdefault(
                _declared(describe(found.lookup)), "cached" if found.is_hit else "compiled"
            )
        for number, use in uses.items():
            if status := statuses.get(_declared(use)):
                self._end(number, status)

    def _builds(self, number: int, importer: Importer) -> Sequence[Build]:
        """Return the builds for a use. If there are none, it ends as unreachable."""
        use = self.uses[number]
        try:
            if builds := (adopted.builds_for if use.get("adopted") else _builds_for)(use, importer):
                return builds
            raise Unreachable("its parameters, its target or its `specialize` have changed")
        except Unreachable as reason:
            self._end(number, "unreachable", str(reason))
            return []

    def _end(self, number: int, status: str, reason: str | None = None) -> None:
        """Keep the result of a use, and report the progress."""
        use = self.uses[number]
        shown = [call_encoding.show(each, True) for each in use["arguments"].values()]
        shown += [f"{text}={call_encoding.show(v, False)}" for text, v in use["constants"].items()]
        where = f" on {use['arch']}" if use["target"] != "cpu" else ""
        self._results[number] = PrecompileResult(
            function=f"{use['module']}.{use['function']}",
            signature=f"({', '.join(shown)}){where}",
            status=status,
            reason=reason,
        )
        if reason:
            self._carry(use)
        self._advance()

    def _carry(self, use: runs.Use) -> None:
        """Record a use that is not built, since this process becomes the last run."""
        settings = current()
        journal.ensure_folder(self._store, settings)
        carried = use | {"event": "skipped", "time": time.time(), "count": 1}
        journal.record_use(self._store, settings.run, carried)


def _has_call(use: runs.Use) -> bool:
    return isinstance(use.get("arguments"), dict) and isinstance(use.get("constants"), dict)


def _distinct(uses: Iterable[runs.Use], arches: Sequence[str]) -> list[runs.Use]:
    """Return one use for each entry to build. A kernel gets one for each of `arches`."""
    found = {}
    for use in uses:
        if _has_call(use):
            is_kernel = use["target"] != "cpu"
            recorded = parse(use.get("arch"))
            wanted: list[Any] = [str(retarget(recorded, each)) for each in arches if is_kernel]
            for arch in wanted or [use.get("arch")]:
                which = json.dumps([*map(use.get, _ASKED), is_kernel and arch])
                found[which] = use | {"arch": arch}
    return [*found.values()]


def _declared(use: runs.Use) -> str:
    """Identify a declared signature. It goes by the file, since a script's module is renamed."""
    file = os.path.basename(str(use["file"]))
    types = [*use["arguments"].values()]
    return json.dumps([file, use.get("function"), types, use.get("returns", [])])


def _builds_for(use: runs.Use, importer: Importer) -> list[OwnBuild]:
    candidates = importer.functions(use)
    call = call_of(use, functools.partial(importer.find, use))
    calls = [(each, for_parameters(call, each._function.parameters)) for each in candidates]
    return [OwnBuild(each, renamed) for each, renamed in calls if _fits(each, use, renamed)]


def _fits(jitted: Dispatcher[..., Any], use: runs.Use, call: Call) -> bool:
    """Whether a function still has the target, constants and parameters of a recorded call."""
    function = jitted._function
    specs = [spec for spec in function.specs if spec.text not in call.dynamic]
    by_value = {spec.parameter for spec in specs if not spec.on_shape}
    return (
        function.target == use["target"]
        and [*call.constants] == [spec.text for spec in specs]
        and [*call.arguments] == [name for name in function.parameters if name not in by_value]
    )


def _is_cached(build: Build, settings: Settings) -> bool:
    try:
        return build.fetch(settings) is not None
    except (WarmjitError, Refusal):
        return False  # Compiling fails likewise, and is reported.


def _compile(build: Build, settings: Settings) -> str | None:
    """Compile and store one entry in this process. Return what went wrong, or None."""
    try:
        found: Specialization = build.compile(settings)
    except Exception as error:
        return str(error)
    if reason := found.outcome.uncacheable_reason:
        return f"it cannot be cached, because {reason}"
    return None if build.fetch(settings) else "it was compiled, but could not be stored"
