"""Times a hit and a store in a large cache, against the same in a small one."""

import itertools
import os
import random
import shutil
import time
from pathlib import Path
from unittest import mock

from results import Row, side_by_side

from warmjit import jit, stats
from warmjit._cache.store import Store, name_of
from warmjit._numba.target import Cpu

# Samples are short, so that a burst of noise covers several of each side.
FEW, MANY, BATCH = 100, 100_000, 3


def scale(x, n):
    """Return a product. Each value of `n` gives another cache entry."""
    return x * n


def look_up(cache, constants, counter):
    """Look up `scale` for each of `constants`, and return the mean microseconds.

    Each lookup must add 1 to the field `counter` of `stats()`.
    """
    os.environ["WARMJIT_CACHE_DIR"] = str(cache)
    functions = {n: jit(scale, specialize=["n"]) for n in constants}
    before, start = getattr(stats(), counter), time.perf_counter()
    for n, function in functions.items():
        function.entry(1.0, n)
    spent = time.perf_counter() - start
    assert getattr(stats(), counter) - before == len(functions)
    return spent / len(functions) * 1e6


def fill(cache, count):
    """Add `count` entries, as hard links to the existing ones under random keys. None is read."""
    store, keys = Store(str(cache)), random.Random(0)
    for original in itertools.islice(itertools.cycle([*cache.rglob("*.entry")]), count):
        path = Path(store.path(name_of(keys.randbytes(32).hex(), keys.randbytes(32).hex())))
        path.parent.mkdir(parents=True)
        os.link(original, path)


def growth(rounds, folder):
    """Yield the rows for a hit and for a store."""
    # A store is timed as a whole miss without the compiler, which runs only once. Later misses
    # reuse its result.
    results, compile_once = [], Cpu.compile

    def repeat(*args):
        results[:] = results or [compile_once(*args)]
        return results[0]

    few, many, choices, fresh = (
        folder / "few",
        folder / "many",
        random.Random(1),
        itertools.count(FEW),
    )

    def hit(cache):
        return look_up(cache, choices.sample(range(FEW), BATCH), "disk_hits")

    def store(cache):
        before = set(few.glob("entries/*/*"))
        spent = look_up(cache, itertools.islice(fresh, BATCH), "compiles")
        for added in set(few.glob("entries/*/*")) - before:  # The small cache must stay small.
            shutil.rmtree(added)
        return spent

    with mock.patch.object(Cpu, "compile", repeat), mock.patch.dict(os.environ):
        look_up(few, range(FEW), "compiles")
        shutil.copytree(few, many)
        fill(many, MANY - FEW)
        os.sync()
        for step in (hit, store):
            timers = {cache: lambda step=step, cache=cache: step(cache) for cache in (few, many)}
            times = side_by_side(timers, 40 * rounds)
            label = f"Cache, a {step.__name__} among {MANY:,}"
            yield Row(label, "µs", times[many], f"among {FEW}", times[few], 1.2)
