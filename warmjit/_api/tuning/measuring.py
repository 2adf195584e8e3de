"""Leads one tuning: compiles the candidates, checks their results, times them, and stores that."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warmjit._api.tuning import comparing
from warmjit._api.tuning.progress import Progress
from warmjit._api.tuning.query import Query, fetch, report
from warmjit._api.tuning.ranking import Race
from warmjit._api.tuning.sites import Bench, Choice
from warmjit._api.workers import building
from warmjit._base import stats
from warmjit._base.errors import Refusal, message, warn_once
from warmjit._base.host import usable_cores
from warmjit._base.protection import is_from_signal, protected
from warmjit._cache import journal, locks, tunings
from warmjit._cache.entry_file import TUNING, Manifest, StoredEntry
from warmjit._engine import misses
from warmjit._engine.explain import causes
from warmjit._engine.specialization import Specialization
from warmjit._program import candidates, constants

#: How often the winner's results are checked again, since a race need not show in every run.
_FINAL_CHECKS = 3
_OUT_OF_TIME = "the time budget ran out before its turn"
#: A timing from an earlier tuning is measured again if it lies within this ratio of the best one.
_CLOSE = 1.03


@dataclass
class _Trial:
    """What is known about one candidate."""

    seconds: float | None = None
    rejected: str | None = None


def tune_once(query: Query, start: float) -> Choice:
    """Tune a call. If another process is tuning it, wait and fetch that one's choice."""
    lookup, function = query.lookup, query.site.table.function
    if lookup.settings.forbid_compile:
        call = f"the tuning of {lookup.request.call_text()}"
        why = [f"sizes {query.sizes} have not been tuned on this model of device"]
        raise misses.forbidden(function.py_func, call, why, lookup.settings)
    is_shared = query.is_cacheable and lookup.settings.may_write and lookup.store.is_usable()
    lock = locks.single_flight(lookup.store, lookup.key.lookup, True)
    with lock if is_shared else contextlib.nullcontext():
        if is_shared and (choice := protected(fetch, query, start)):
            return choice
        try:
            with contextlib.closing(Progress(function.name)) as progress:
                measured = _Tuning(query, progress).run()
        except Refusal as refusal:
            what = f"`{function.name}` is not tuned, and uses its first candidate: {refusal.what}"
            warn_once(("untuned", function.where, what), message(function.where, what, refusal.fix))
            return Choice(query.site.candidates[0])
        if measured is None:  # The call itself will raise the reference's error.
            return Choice(query.site.candidates[0], is_final=False)
        return protected(_publish, query, _entry_of(query, *measured, start), start)


class _Tuning:
    """The trials for one call."""

    def __init__(self, query: Query, progress: Progress) -> None:
        self._query, self._site, self._progress = query, query.site, progress
        self._budget = query.lookup.settings.tune_budget
        self._trials = [_Trial() for _ in query.names]
        self._expected: Mapping[str, Any] = {}

    def run(self) -> tuple[int, list[_Trial]] | None:
        """Return the winner's number and the trials, or None if the reference fails."""
        wanted = self._take_earlier_trials()
        code = self._compile(sorted({0, *wanted}))
        if code[0] is None:
            return None
        # Code that the process had already keeps the globals that it was made with.
        present = self._query.globals_read.items()
        if not all(present <= x.lookup.request.program.parts().items() for x in code if x):
            self._query.is_cacheable = False
        with contextlib.closing(self._site.bench(code)) as bench:
            deadline = time.perf_counter() + self._budget
            if not self._run_reference(bench):
                return None
            passed = self._check(bench, [at for at in wanted if code[at]], deadline) or [0]
            race = Race(passed, bench.seconds)
            race.run(self._budget, deadline, lambda left: self._progress.show(f"timing {left}"))
            stats.count("trials", len(passed))
            self._note_times(race.seconds())
            best = next((at for at in race.ranked() if self._stays_right(bench, at, deadline)), 0)
        self._warn_of_rejections(wanted)
        return best, self._trials

    def _take_earlier_trials(self) -> list[int]:
        """Fill in what tunings with other candidates know. Return the candidates to run now."""
        query, lookup = self._query, self._query.lookup
        others = query.is_cacheable and tunings.others(
            lookup.store, lookup.settings, lookup.key.lookup
        )
        known = [each.report["trials"] for each in others or () if query.is_comparable(each)]
        earlier: Sequence[Any] = max(
            known, key=lambda x: sum(t["name"] in query.names for t in x), default=[]
        )
        # A rejection for other results than the reference's holds only against that reference.
        has_same_reference = earlier and earlier[0]["name"] == query.names[0]
        for each in (each for each in earlier if each["name"] in query.names):
            trial = self._trials[query.names.index(each["name"])]
            if not each["rejected"]:
                trial.seconds = each["seconds"]
            elif has_same_reference and each["rejected"] != _OUT_OF_TIME:
                trial.rejected = each["rejected"]
        least = min((each.seconds for each in self._trials if each.seconds), default=0.0)
        open_trials = [(at, each) for at, each in enumerate(self._trials) if not each.rejected]
        return [at for at, each in open_trials if (each.seconds or 0.0) <= least * _CLOSE]

    def _compile(self, wanted: Sequence[int]) -> list[Specialization | None]:
        """Return the code of each wanted candidate that compiles, and None for the others."""
        site, examples = self._site, {}
        for at in wanted:
            with self._rejecting(at, "it cannot be launched"):
                examples[at] = site.example(site.candidates[at])

        def show(done: int) -> None:
            self._progress.show(f"compiled {done} of {len(examples)}")

        built = building.build_all(site.table, [*examples.values()], usable_cores(), show)
        code: list[Specialization | None] = [None] * len(self._trials)
        for at, each in zip(examples, built, strict=True):
            if isinstance(each, Exception):
                self._trials[at] = _Trial(None, f"it does not compile: {_first_line(each)}")
            else:
                code[at] = each
        return code

    def _run_reference(self, bench: Bench) -> bool:
        """Find the results that all must give. Return False if the reference fails."""
        with self._rejecting(0, "it fails"):
            self._expected = bench.results(0)
        if self._trials[0].rejected:
            return False
        for name in (name for name, x in self._expected.items() if not comparing.is_comparable(x)):
            raise Refusal(
                f"{name} cannot be compared.", "return numbers, arrays or tuples of them."
            )
        return True

    def _check(self, bench: Bench, wanted: Sequence[int], deadline: float) -> list[int]:
        """Run each candidate once, and return those that give the reference's results."""
        # Each candidate that passes must run once more to be timed.
        half_time = (time.perf_counter() + deadline) / 2
        for done, at in enumerate(wanted):
            self._progress.show(f"checked {done} of {len(wanted)}")
            if at and time.perf_counter() > half_time:
                self._trials[at] = _Trial(None, _OUT_OF_TIME)
            elif at:
                self._is_right(bench, at)
        return [at for at in wanted if not self._trials[at].rejected]

    def _is_right(self, bench: Bench, at: int) -> bool:
        """Run a candidate, and reject it if its results are not the reference's."""
        what = None
        with self._rejecting(at, "it fails"):
            what = comparing.difference(bench.results(at), self._expected)
        if what:
            if again := comparing.difference(bench.results(0), self._expected):
                fix = "set every item of its results, and remove any race."
                raise Refusal(f"its results vary from run to run: {again}.", fix)
            self._trials[at] = _Trial(None, f"its results differ from the reference's: {what}")
        return not self._trials[at].rejected

    def _stays_right(self, bench: Bench, at: int, deadline: float) -> bool:
        checks = _FINAL_CHECKS if time.perf_counter() < deadline else 1
        return at == 0 or all(self._is_right(bench, at) for _ in range(checks))

    def _note_times(self, seconds: Mapping[int, float]) -> None:
        """Enter new times, and scale the earlier ones by how the speed of the machine differs."""
        pairs = [(seconds[at], x.seconds) for at, x in enumerate(self._trials) if at in seconds]
        scale = max((new / old for new, old in pairs if old), default=1.0)
        for at, trial in enumerate(self._trials):
            trial.seconds = seconds.get(at) or (trial.seconds and trial.seconds * scale)

    @contextlib.contextmanager
    def _rejecting(self, at: int, what: str) -> Any:
        """Reject a candidate if the block raises."""
        try:
            yield
        except Exception as error:
            if is_from_signal(error):
                raise
            self._trials[at] = _Trial(None, f"{what}: {_first_line(error)}")

    def _warn_of_rejections(self, tried: Sequence[int]) -> None:
        function, site = self._site.table.function, self._site
        rejected = [(at, self._trials[at].rejected) for at in tried if self._trials[at].rejected]
        lines = "".join(f"    {candidates.show(site.candidates[at])}: {x}\n" for at, x in rejected)
        fix = "correct them, or take them out of `tune`."
        if all(reason == _OUT_OF_TIME for _, reason in rejected):
            fix = f"raise WARMJIT_TUNE_BUDGET, which is {self._budget:g} seconds."
        if rejected:
            what = f"these candidates of `{function.name}` are rejected."
            warn_once(
                ("rejected", function.where, lines), message(function.where, what, fix, lines)
            )


def _first_line(error: Exception) -> str:
    text = error.what if isinstance(error, Refusal) else str(error).strip().partition("\n")[0]
    return text if "\nFix: " in str(error) or isinstance(error, Refusal) else repr(error)[:200]


def _entry_of(query: Query, best: int, trials: Sequence[_Trial], start: float) -> StoredEntry:
    lookup, request = query.lookup, query.lookup.request
    rows = zip(query.names, query.site.candidates, trials, strict=True)
    listed = [
        {"name": name, "values": {k: constants.show(v) for k, v in values.items()}, **vars(trial)}
        for name, values, trial in rows
    ]
    return StoredEntry(
        key=query.arguments()[1],
        lookup=lookup.key.lookup,
        parts={},
        toolchain=lookup.target.toolchain(),
        conditions=query.conditions,
        name=request.function.name,
        target=lookup.target.name,
        signature=request.signature,
        constants={text: constants.show(value) for text, value in request.call.constants.items()},
        source=None,
        return_type="",
        timings={"total": time.perf_counter() - start},
        report={"best": best, "device": query.device, "sizes": query.sizes, "trials": listed},
        manifest=Manifest(TUNING, causes.origin_of(lookup)),
        artifacts={},
    )


def _publish(query: Query, entry: StoredEntry, start: float) -> Choice:
    if query.is_cacheable:
        store, settings = query.lookup.store, query.lookup.settings
        journal.ensure_folder(store, settings)
        entry = tunings.publish(store, settings, entry, query.accepts)
    report(query, entry, start, None)
    return query.choice_in(entry)
