"""Makes the key of a call's tuning, and searches the cache for it."""

from __future__ import annotations

from typing import Any

from warmjit._api.tuning.sites import Choice, Site
from warmjit._base import stats
from warmjit._base.settings import Settings
from warmjit._cache.entry_file import TUNING, StoredEntry
from warmjit._cache.key import Key, digest, entry_key
from warmjit._engine import uses
from warmjit._engine.lookup import Lookup, make_key, make_request
from warmjit._program import constants
from warmjit._program.candidates import Candidate
from warmjit._program.program import Program

#: The parts of a code's key that depend on the candidate, or that the model of the device replaces.
_OMITTED_PARTS = ("cpu", "gpu", "variant")


class Query:
    """The search for one call's tuning. Tunings with other candidates share its lookup."""

    def __init__(self, site: Site, settings: Settings) -> None:
        function, tuned = site.table.function, site.table.function.candidates[0]
        call = site.table.binder.call(*site.example(site.candidates[0]))
        call = call._replace(constants={k: v for k, v in call.constants.items() if k not in tuned})
        target = site.table.family.on(call.context.arch)
        request = make_request(function, target, call, settings)
        self.site, self.sizes, self.device = site, site.sizes(), site.device(request.program)
        parts = {
            k: v for k, v in make_key(request, target).texts.items() if k not in _OMITTED_PARTS
        }
        parts |= {"name": f"{TUNING} of {function.name}", "level": str(request.cpu_level)}
        parts |= {"device": self.device, "sizes": str(self.sizes)}
        self.lookup = Lookup(request, target, settings, Key(parts, ""))
        self.globals_read = request.program.parts()
        #: Whether the tuning may be read from the cache and stored there.
        self.is_cacheable = not request.uncacheable_reason and not settings.disable
        #: For each candidate, a digest that is the same in every process.
        self.names = [self._name_of(each) for each in site.candidates]
        self.conditions = {"candidates": digest({"names": " ".join(self.names)})[:16]}
        if settings.tune_budget != Settings._field_defaults["tune_budget"]:
            self.conditions["budget"] = str(settings.tune_budget)

    def arguments(self) -> tuple[str, str, Any]:
        """Return the arguments with which `Source.find` searches for the tuning."""
        name, toolchain = self.lookup.key.lookup, self.lookup.target.toolchain()
        return name, entry_key(name, toolchain, self.conditions), self.accepts

    def is_comparable(self, entry: StoredEntry) -> bool:
        """Whether an entry is a tuning by the same compilers. A machine without any takes all."""
        toolchain = self.lookup.target.toolchain()
        return entry.manifest.kind == TUNING and (not toolchain or entry.toolchain == toolchain)

    def accepts(self, entry: StoredEntry) -> bool:
        """Whether an entry is the tuning of this call and these candidates."""
        is_valid = entry.report.get("best") in range(len(self.names))
        return is_valid and entry.conditions == self.conditions and self.is_comparable(entry)

    def choice_in(self, entry: StoredEntry) -> Choice:
        """Return the choice that an accepted entry has made."""
        candidates = self.site.candidates
        return Choice(candidates[entry.report["best"]], candidates, entry.report["trials"])

    def _name_of(self, candidate: Candidate) -> str:
        values, program = tuple(candidate.values()), self.lookup.request.program
        if has_function := constants.functions_in(values):  # Its code is a part of the candidate.
            program = Program(program.root.function, program.describer)
        parts = {"values": f"{[*candidate]} {program.add('a candidate', values)[1]}"}
        parts |= {"launch": self.site.launch_of(candidate)}
        return digest(parts | (program.parts() if has_function else {}))[:16]


def fetch(query: Query, start: float) -> Choice | None:
    """Search the cache folder, and then the layers, the function's package and the remote."""
    if not query.is_cacheable:
        return None
    found, place = query.lookup.store.find(*query.arguments()), "folder"
    if found is None:
        from warmjit._engine import misses

        found, place = misses.search_elsewhere(query.lookup, query.arguments())
    if found:
        report(query, found.entry, start, place)
    return query.choice_in(found.entry) if found else None


def report(query: Query, entry: StoredEntry, start: float, found_in: str | None) -> None:
    """Add the use of a tuning to the journal, and emit its event."""
    if query.is_cacheable:
        uses.record_without_call(query.lookup, TUNING, entry, at_once=found_in is None)
    if stats.is_watched(stats.DEBUG if found_in else stats.INFO):
        from warmjit._engine import emit

        emit.tuning(query.lookup, entry, start, found_in)
