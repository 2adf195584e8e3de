"""Times unmodified numba libraries under `warmjit run`, as ratios to numba alone in the same run.

The exit status is 1 if a bar is missed, a result differs, or a warm run compiles.
"""

import argparse
import ast
import compileall
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import environments
import numpy as np
import tasks

#: The least speed-up over numba once the library has moved to another path, and the highest ratios
#: to numba that warm and cold runs may have.
GAIN_BARS, WARM_BAR, COLD_BAR = {"stumpy": 10, "pynndescent": 10}, 1.1, 1.15
#: The least share of all the libraries' functions that must be on warmjit's cache.
CACHED_BAR = 0.98
#: Cold runs are repeated this often, or until they have taken this long.
COLD_ROUNDS, COLD_SECONDS = 3, 40
#: A mode's warm runs stop after three rounds if they have taken this long.
WARM_SECONDS = 10
#: For some libraries, the file and the name of a function that calls none, and that many call.
LEAVES = {
    "stumpy": ("core.py", "_calculate_squared_distance"),
    "pynndescent": ("utils.py", "checked_flagged_heap_push"),
}
COLUMNS = "{:<22}{:>8}{:>8}{:>12}{:>10}{:>13}{:>8}{:>8}{:>12}{:>9}{:>10}  {}"
TITLES = "library,cold,numba,ratio,moved,gain,warm,numba,ratio,entries,uncached,results"


class Library:
    """Two copies of a library at different paths, "first" and "second".

    They share each cache folder, as two CI jobs do when the second restores the cache of the first.
    """

    def __init__(self, name, folder, wheel):
        self.name, self.folder = name, folder
        self.python = environments.prepare(name, wheel)
        self.version, source = environments.locate(self.python, name)
        for install in ("first", "second"):
            copy = folder / install / "site-packages" / name
            shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
            compileall.compile_dir(copy, quiet=2)
        self.expected, self.differing = None, set()

    def run(self, mode, install):
        """Run the library's task in a new process, compare its results, and return the seconds.

        `mode` is "warmjit", "numba", or "forced" for numba with `cache=True` on every function.
        """
        output, path = self.folder / f"{mode}.npz", self.folder / install / "site-packages"
        environment = {k: v for k, v in os.environ.items() if not k.startswith("WARMJIT_")}
        environment["PYTHONPATH"] = str(path)
        environment["HOME"] = str(self.folder / f"{mode}-numba")  # pytensor keeps a cache there.
        environment["NUMBA_CACHE_DIR"] = str(self.folder / f"{mode}-numba")
        environment["WARMJIT_CACHE_DIR"] = str(self.folder / "cache")
        environment["WARMJIT_RUN"] = install
        launcher = ["-m", "warmjit", "run"] * (mode == "warmjit")
        arguments = [*launcher, tasks.__file__, self.name, output, *["force"] * (mode == "forced")]
        start = time.perf_counter()
        done = subprocess.run(
            [self.python, *arguments], env=environment, cwd=self.folder, capture_output=True
        )
        seconds = time.perf_counter() - start
        if done.returncode and mode == "forced":  # numba's cache cannot hold some functions.
            return math.inf
        if done.returncode:
            raise SystemExit(f"{self.name} failed under {mode}:\n{done.stderr.decode()}")
        with np.load(output) as file:
            results = {key: (file[key].dtype, file[key].shape, file[key].tobytes()) for key in file}
            assert Path(str(file["origin"])).is_relative_to(path)
        del results["origin"]
        self.expected = self.expected or results
        if results != self.expected and mode == "forced":  # numba's cache has gone stale.
            return math.inf
        self.differing |= {mode} if results != self.expected else set()
        return seconds

    def edit_leaf(self):
        """Add a statement that does nothing to the library's leaf function, in the first copy."""
        file, name = LEAVES[self.name]
        path = self.folder / "first" / "site-packages" / self.name / file
        lines = path.read_text().splitlines(keepends=True)
        (leaf,) = (x for x in ast.parse("".join(lines)).body if getattr(x, "name", "") == name)
        lines.insert(leaf.body[bool(ast.get_docstring(leaf))].lineno - 1, "    edited = 1\n")
        path.write_text("".join(lines))

    def clear_caches(self):
        """Remove the caches of the modes "warmjit" and "numba", so that they next run cold."""
        for name in ("cache", "warmjit-numba", "numba-numba"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def counts(self, install):
        """Return warmjit's counters for the runs from one of the two copies."""
        arguments = ["-m", "warmjit", "stats", "--json", "--cache-dir", self.folder / "cache"]
        stats = json.loads(subprocess.check_output([self.python, *arguments], cwd=self.folder))
        return next(run for run in stats["runs"] if run["name"] == install)


def run_concurrently(library, *runs):
    """Run several modes at once, and return the seconds of each.

    A cold run keeps only one core busy, and runs that overlap see the same drift in the machine's
    speed.
    """
    with ThreadPoolExecutor(len(runs)) as pool:
        return [*pool.map(lambda each: library.run(*each), runs)]


def measure(library, rounds):
    """Return one library's cold, moved and warm times, with warmjit's counters."""
    pairs = []
    while len(pairs) < COLD_ROUNDS and sum(map(max, pairs)) < COLD_SECONDS:
        library.clear_caches()
        pairs.append(run_concurrently(library, ("warmjit", "first"), ("numba", "first")))
    cold, numba_cold = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    moved, _ = run_concurrently(library, ("numba", "second"), ("forced", "first"))
    # Unless caching is forced on, numba may compile in every run. Warm runs are compared with
    # numba's best mode.
    trials = {mode: library.run(mode, "first") for mode in ("numba", "forced")}
    modes = [mode for mode, seconds in trials.items() if seconds < 2 * min(trials.values())]
    warm = {("warmjit", "second"): [], **{(mode, "first"): [] for mode in modes}}
    shuffled = random.Random(0)
    for _ in range(rounds):
        for each in shuffled.sample([*warm], len(warm)):
            if len(warm[each]) < 3 or sum(warm[each]) < WARM_SECONDS:
                warm[each].append(library.run(*each))
    ours, *numbas = map(statistics.median, warm.values())
    first, second = library.counts("first"), library.counts("second")
    edited = None
    if library.name in LEAVES:
        library.edit_leaf()
        edited = run_concurrently(library, ("warmjit", "first"), ("numba", "first"))
    return {
        "edited": edited,
        "library": f"{library.name} {library.version}",
        "cold": cold,
        "numba cold": numba_cold,
        "numba moved": moved,
        "warm": ours,
        "numba warm": min(numbas),
        "entries": first["compiles"],
        "uncached": first["uncached"],
        "warm compiles": second["compiles"],
        "differing": sorted(library.differing),
        "samples": {"cold": pairs, **{mode: s for (mode, _), s in warm.items()}},
    }


def report(name, row):
    """Print one library's row, and return whether it meets every bar and has no fault."""
    cold, gain = row["cold"] / row["numba cold"], row["numba moved"] / row["warm"]
    warm = row["warm"] / row["numba warm"]
    met = [cold <= COLD_BAR, gain >= GAIN_BARS.get(name, 0), warm <= WARM_BAR]
    cold, gain, warm = (
        f"{value:.2f}" + " MISSED" * (not is_met)
        for value, is_met in zip((cold, gain, warm), met, strict=True)
    )
    faults = [f"DIFFER under {mode}" for mode in row["differing"]]
    faults += [f"{row['warm compiles']} WARM COMPILES"] * bool(row["warm compiles"])
    times = [f"{row[k]:.2f}" for k in ("cold", "numba cold", "numba moved", "warm", "numba warm")]
    cells = [*times[:2], cold, times[2], gain, *times[3:], warm, row["entries"], row["uncached"]]
    print(COLUMNS.format(row["library"], *cells, ", ".join(faults) or "same"), flush=True)
    if row["edited"]:
        print("  after an edit to one leaf: {:.2f}, and numba {:.2f}".format(*row["edited"]))
    return all(met) and not faults


def main():
    """Measure each chosen library, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="of the warm runs")
    parser.add_argument("--only", nargs="+", choices=tasks.TASKS, default=[*tasks.TASKS])
    parser.add_argument("--json", type=Path, default=Path("libraries.json"), help="where to write")
    options = parser.parse_args()
    if (os.cpu_count() or 1) < 2:
        parser.error("it needs two cores")
    if options.rounds < 1:
        parser.error("give --rounds of 1 or more")
    if options.json.is_dir() or not os.access(options.json.parent, os.W_OK):
        parser.error(f"cannot write {options.json}: give --json a file in a folder that exists")
    wheel = environments.build_wheel()
    print("Seconds for a whole process. `moved` is numba from the second path, as is `warm`.")
    print(COLUMNS.format(*TITLES.split(",")), flush=True)
    rows, passed = [], True
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Library(name, Path(folder), wheel), options.rounds))
        passed &= report(name, rows[-1])
        options.json.write_text(json.dumps(rows, indent=1))
    share = 1 - sum(row["uncached"] for row in rows) / sum(row["entries"] for row in rows)
    print(f"On warmjit's cache: {share:.1%} of the functions", "MISSED" * (share < CACHED_BAR))
    return int(not passed or share < CACHED_BAR)


sys.exit(main())
