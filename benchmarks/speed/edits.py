"""Times whole processes after an edit, beside numba with `cache=True`, by their CPU time."""

import functools
import itertools
import shutil
import statistics

from array_programs import PROGRAMS
from processes import Program
from results import Row, side_by_side

_HEADERS = {
    "warmjit": "import numpy as np\nfrom warmjit import jit\n",
    "adopted": "import warmjit; warmjit.adopt()\n",
    "numba": "import numpy as np, numba\njit = numba.njit(cache=True)\n",
}
_HEADERS["adopted"] += _HEADERS["numba"]
_LEAVES = 24
_LEAF = """
@jit
def leaf{0}(x):
    total = 0.0
    for j in range(x.size):
        if x[j] > {0}:
            total += np.sqrt(x[j])
        else:
            total -= x[j] / ({0} + 1)
    return total
"""
_CALLER = f"""
def f(x):
    return {" + ".join(f"leaf{number}(x)" for number in range(_LEAVES))} + EDIT
arguments = (30 * grid(20000),)
"""
_GRID = "grid = lambda *shape: np.random.default_rng(0).random(shape)\n"
# Prints the least time of many calls, in microseconds.
_TIME_CALLS = """
import timeit
print(1e6 * min(timeit.repeat(lambda: f(*arguments), number=1, repeat=150)))
"""


class Edited(Program):
    """A script whose one function is edited before each run. Its callees are in another file."""

    def __init__(self, folder, name, side, text):
        label = f"{name}_{side}".replace(" ", "_").replace("-", "_")
        super().__init__(folder, label, "", OPENBLAS_NUM_THREADS="1")
        header = _HEADERS[side]
        if "leaf0" in text:
            leaves = "".join(map(_LEAF.format, range(_LEAVES)))
            (folder / f"leaves_{label}.py").write_text(header + leaves)
            header += f"from leaves_{label} import *\n"
        self._text = f"{header}{_GRID}@jit{text}f(*arguments)\n"
        self._numbers = itertools.count(1)

    def edit(self, more=""):
        """Give the function a number that it has not had before, and add `more` to the script."""
        self.script.write_text(self._text.replace("EDIT", str(next(self._numbers))) + more)

    def after_edit(self):
        """Edit the function, and return the CPU time of a run in milliseconds."""
        self.edit()
        return self.warm_cpu_time()

    def from_nothing(self):
        """Return the CPU time of a run with an empty cache, in milliseconds."""
        shutil.rmtree(self.cache, ignore_errors=True)
        return self.after_edit()

    def call_time(self, is_cache_empty):
        """Edit the function, and return the time of a call in microseconds."""
        if is_cache_empty:
            shutil.rmtree(self.cache, ignore_errors=True)
        self.edit(_TIME_CALLS)
        return float(self.output())


def _times(folder, name, text, sides, rounds):
    """Return the CPU times of each side with an empty cache, and after an edit."""
    programs = {side: Edited(folder, name, side, text) for side in sides}
    return [
        side_by_side(
            {side: functools.partial(run, each) for side, each in programs.items()}, rounds
        )
        for run in (Edited.from_nothing, Edited.after_edit)
    ]


def _geometric_means(all_times, side):
    """Return the geometric mean over the programs, for each round."""
    rounds = zip(*(times[side] for times in all_times), strict=True)
    return [*map(statistics.geometric_mean, rounds)]


def caller(rounds, folder):
    """Yield the times of a caller of many functions: after an edit, and with an empty cache."""
    empty, edited = _times(folder, "caller", _CALLER, _HEADERS, rounds)
    for label, times, bar in (("edited", edited, 1.0), ("empty cache", empty, 1.15)):
        label, peers = f"Caller of {_LEAVES}, {label}", {"adopted": times["adopted"]}
        yield Row(label, "ms", times["warmjit"], "numba", times["numba"], bar, peers)


def arrays(rounds, folder):
    """Yield the times of the array programs: after an edit, and with an empty cache."""
    sides, rounds = ("warmjit", "numba"), max(rounds // 5, 2)
    pairs = [_times(folder, name, text, sides, rounds) for name, text in PROGRAMS.items()]
    empty, edited = zip(*pairs, strict=True)
    for label, all_times, bar in (("edited", edited, 0.6), ("empty cache", empty, 1.15)):
        ours, numba = (_geometric_means(all_times, side) for side in sides)
        yield Row(f"{len(PROGRAMS)} array programs, {label}", "ms", ours, "numba", numba, bar)


def linked_code(rounds, folder):
    """Yield the run time of code that was linked from records, and of a build from nothing."""
    all_times = []
    for name, text in {"caller": _CALLER, **PROGRAMS}.items():
        runs = {
            side: functools.partial(
                Edited(folder, name + side, "warmjit", text).call_time, is_empty
            )
            for side, is_empty in (("linked", False), ("whole", True))
        }
        all_times.append(side_by_side(runs, max(rounds // 5, 2)))
    linked, whole = (_geometric_means(all_times, side) for side in ("linked", "whole"))
    yield Row("Code linked from records", "us", linked, "built from nothing", whole, 1.02)
