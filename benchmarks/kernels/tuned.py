"""Checks each tuning against an exhaustive search, and against CUDA C that gets one too."""

import itertools
import math
import statistics
import sys

import numpy as np
import sources
import timing

from warmjit import gpu

WINNER_BAR, MEAN_BAR = 1.03, 0.9
_BLOCKS = [{"block": n} for n in (256, 64, 128, 512, 1024)]
_TILES = [{"block": n} for n in ((32, 8), (32, 4), (32, 16), (64, 4), (128, 2), (16, 16), (8, 8))]
#: The candidates of each kernel. Scan has only one, since its block decides its result.
SEARCHES = {
    "fir": _BLOCKS,
    "stencil": _TILES,
    "transpose": [{"ROWS": n, "block": (32, n)} for n in (8, 2, 4, 16, 32)],
    "reduction": [{"WARPS": n, "block": 32 * n} for n in (8, 4, 16, 32)],
    "scan": _BLOCKS[:1],
    "histogram": _BLOCKS,
    "tiled_matmul": [{"TILE": n, "block": (n, n)} for n in (16, 8, 32)],
    "batched_matmul": _BLOCKS,
    "nbody": [{"THREADS": n, "block": n} for n in (256, 64, 128, 512)],
    "softmax": _BLOCKS,
    "black_scholes": _BLOCKS,
    "sparse_matvec": _BLOCKS,
    "mandelbrot": _TILES,
}
#: warmjit unrolls these kernels' loops by itself. The C gets the best of these factors.
_UNROLLED, _FACTORS = ("reduction", "histogram", "mandelbrot"), (1, 2, 4, 8)


def _axes(extents):
    return extents if isinstance(extents, tuple) else (extents,)


def geometry(case, block):
    """Return the grid and the block that cover what the case's own geometry does."""
    if case.name == "transpose":
        return case.grid, block
    threads = map(math.prod, zip(_axes(case.grid), _axes(case.block), strict=True))
    return tuple(n // each for n, each in zip(threads, _axes(block), strict=True)), _axes(block)


def measure(case, rounds, cupy):
    """Return the winner, its time, that of the best candidate, and that of the best C."""
    search, (ours, views) = SEARCHES[case.name], timing.shared_arrays(case, cupy)
    fixed = {name: value for name, value in case.constants.items() if name not in search[0]}
    options = {"specialize": [*fixed], "tune": search, "fastmath": case.fastmath}
    kernel = gpu.jit(getattr(sources, case.name), **options)
    tuning = kernel[lambda block: geometry(case, block)].tuning(*ours, **fixed)
    if rejected := [each.rejected for each in tuning.trials if each.rejected]:
        sys.exit(f"{case.name}: a candidate was rejected: {rejected[0]}")
    launchers, sizes = {}, tuple(map(np.int32, case.sizes))
    factors = _FACTORS if case.name in _UNROLLED else _FACTORS[:1]
    for (at, candidate), factor in itertools.product(enumerate(search), factors):
        shape = geometry(case, candidate["block"])
        values = fixed | {name: value for name, value in candidate.items() if name != "block"}
        source = case._replace(constants=values | {"UNROLL": factor}).c_source
        in_c = cupy.RawKernel(source, case.name, ("--use_fast_math",) * case.fastmath)
        launchers["warmjit", at] = lambda s=shape, v=values: kernel[s](*ours, **v)
        launchers["C", at, factor] = lambda s=shape, c=in_c: c(*s, (*views, *sizes))
    samples = timing.checked_times(case, launchers, views, rounds, cupy)
    times = {name: statistics.median(each) for name, each in samples.items()}
    best, in_c = (min(t for n, t in times.items() if n[0] == side) for side in ("warmjit", "C"))
    return tuning.best, times["warmjit", search.index(tuning.best)], best, in_c


def report(cases, rounds):
    """Print the table, and return whether its bars are met."""
    import cupy

    print(f"{'tuned, ms':<16}{'winner':>9}{'/ best':>8}{'best C':>9}{'/ C':>7}  values")
    against_best, against_c = [], []
    for case in cases:
        values, winner, best, in_c = measure(case, rounds, cupy)
        against_best.append(winner / best)
        against_c.append(winner / in_c)
        figures = f"{winner:>9.3f}{winner / best:>8.3f}{in_c:>9.3f}{winner / in_c:>7.2f}"
        print(f"{case.name:<16}{figures}  {dict(values)}", flush=True)
    is_close = max(against_best) <= WINNER_BAR
    verdict = f"(bar {WINNER_BAR}: {'met' if is_close else 'MISSED'})"
    print(f"winner / best candidate, at worst = {max(against_best):.3f}  {verdict}")
    return timing.report_mean("tuned / CUDA C", against_c, MEAN_BAR) and is_close
