"""Finds an entry that a CUDA GPU can run, when none is stored under the launch's own key.

Code for the GPU's own capability, such as sm_90a on sm_90, is as good as a new compile. Any other
entry is used only if the kernel cannot be compiled, or must not be. That is a cubin for an earlier
GPU of the same family, older PTX, or the code of an NVRTC that is not installed.

The source that warmjit generates means the same on every architecture, and uses no feature that
needs a suffix. `_driver/cuda/compatibility.py` rules out the code that a GPU would run differently.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from warmjit._cache import journal, tiers
from warmjit._cache.entry_file import StoredEntry
from warmjit._cache.key import CALL_DIGITS, entry_key
from warmjit._cache.layers import shipped_with
from warmjit._cache.store import FoundEntry, lookup_folder
from warmjit._driver.cuda import compatibility
from warmjit._engine.gpu_targets import Cuda
from warmjit._engine.lookup import Lookup, Outcome, Trace, make_key, record_hit

#: The arguments of `Source.find`.
_Query = tuple[str, str, Callable[[StoredEntry], bool]]


def find(lookup: Lookup, trace: Trace) -> Outcome | None:
    """Search for the best substitute on this machine, and then on the remote."""
    start = time.perf_counter()
    queries = _queries(lookup)
    found, place = _find_locally(lookup, queries)
    if not found and lookup.settings.remote:
        found, place = _find_remotely(lookup, queries), "remote"
    trace.add("fetch", start)
    return record_hit(lookup, found, place, trace) if found else None


def _queries(lookup: Lookup) -> list[_Query]:
    """Return a query for each architecture that may stand in, with the best first."""
    request, target = lookup.request, lookup.target
    assert isinstance(target, Cuda)
    arches = compatibility.substitutes(target.arch)
    if lookup.settings.forbid_compile or target.obstacle(request):
        arches, test = [target.arch, *arches], target.can_run
    else:
        arches = [arch for arch in arches if arch.capability == target.arch.capability]
        test = target.accepts

    def accepts(entry: StoredEntry) -> bool:
        return all(entry != other for other, _ in lookup.unloadable) and test(entry, request)

    queries: list[_Query] = []
    for arch in arches:
        call = request.call._replace(context=request.call.context._replace(arch=arch))
        digest = make_key(request._replace(call=call), target).lookup
        queries.append((digest, entry_key(digest, Cuda(arch).toolchain(), {}), accepts))
    return queries


def _find_locally(lookup: Lookup, queries: list[_Query]) -> tuple[FoundEntry | None, str]:
    settings, module = lookup.settings, lookup.request.function.py_func.__globals__
    layers = [*tiers.layers_of(settings), *shipped_with(module, settings.cache_dir)]
    for query in queries:
        if found := lookup.store.find(*query):
            return found, "folder"
        if found := tiers.find_in(layers, settings, *query):
            journal.ensure_folder(lookup.store, settings)
            return found, "layer"
    return None, ""


def _find_remotely(lookup: Lookup, queries: list[_Query]) -> FoundEntry | None:
    from warmjit._cache.remote.client import remote_of

    settings = lookup.settings
    if len(queries) > 2:
        # One listing saves a request for each absent architecture. It may be incomplete, though.
        prefix = lookup_folder(lookup.key.lookup[:CALL_DIGITS])
        listed = {name.rpartition("/")[0] for name in remote_of(settings).names_with_prefix(prefix)}
        queries = sorted(queries, key=lambda query: lookup_folder(query[0]) not in listed)
    for query in queries:
        if found := tiers.find_remotely(settings, *query):
            tiers.store_locally(lookup.store, settings, *found)
            return found
    return None
