"""Measures tuning's choices and its cost, and how long calls wait with `background=True`."""

import functools
import shutil
import timeit

import machine
import numpy as np
from processes import Program
from results import Row, Skipped, side_by_side

from warmjit import gpu, jit


def transpose(out, x, tile):
    """Transpose a square matrix tile by tile."""
    for top in range(0, len(x), tile):
        for left in range(0, len(x), tile):
            for i in range(tile):
                for j in range(tile):
                    out[left + j, top + i] = x[top + i, left + j]


def total(out, x, lanes):
    """Sum an array in several accumulators."""
    sums, flat = np.zeros(lanes), x.ravel()
    for first in range(flat.size // 16 // lanes):
        for lane in range(lanes):
            sums[lane] += flat[first * lanes + lane]
    out[0, 0] = sums.sum()


def matmul(out, x, rows):
    """Square a corner of a matrix, several rows of the result at a time."""
    for top in range(0, 256, rows):
        out[top : top + rows, :256] = 0
        for k in range(256):
            for i in range(rows):
                factor = x[top + i, k]
                for j in range(256):
                    out[top + i, j] += factor * x[k, j]


_SEARCHES = [
    (transpose, "tile", (64, 2, 4, 8, 16, 32, 256)),
    (total, "lanes", (1, 2, 4, 8, 16, 32)),
    (matmul, "rows", (1, 2, 4, 8, 16, 64)),
]


def _microseconds(call, *args, **kwargs):
    return 1e6 * min(timeit.repeat(lambda: call(*args, **kwargs), number=1, repeat=3))


def winners(rounds, folder):
    """Yield the time of each function's winner, against the best candidate of a long search."""
    x = np.random.default_rng(0).random((1024, 1024))
    out = np.empty_like(x)
    for function, name, values in _SEARCHES:
        tuned = jit(function, tune={name: values})
        winner = tuned.tuning(out, x).best[name]
        timers = {v: functools.partial(_microseconds, tuned, out, x, v) for v in values}
        samples = side_by_side(timers, 4 * rounds)
        best = min(samples.values(), key=np.median)
        yield Row(f"Tuned {function.__name__}", "us", samples[winner], "best candidate", best, 1.03)


def _per_call(statement, number, **names):
    timer = timeit.Timer(statement, globals=names)
    timer.timeit(2)
    return lambda: 1e9 * timer.timeit(number) / number


def _fill(x, n):
    x[gpu.grid(1)] = n - n


def calls(rounds, folder):
    """Yield the cost of a tuned call and of a tuned launch, against specialized ones."""
    options = {"tuned": {"tune": {"n": [1, 2]}}, "specialized": {"specialize": ["n"]}}
    made = {name: jit(lambda x, n: x[0], **each) for name, each in options.items()}
    statements = {"tuned": "tuned(x)", "specialized": "specialized(x, 1)"}
    timers = {n: _per_call(s, 20000, x=np.ones(1000), **made) for n, s in statements.items()}
    ours, base = side_by_side(timers, 20 * rounds).values()
    yield Row("A tuned call", "ns", ours, "a specialized call", base, 1.1)
    if not machine.has_gpu():
        yield Skipped("tuned launches", "there is no GPU")
        return
    made = {name: gpu.jit(_fill, **each) for name, each in options.items()}
    made["x"] = gpu.to_device(np.ones(1024))
    statements = ["tuned[4, 256](x)", "specialized[4, 256](x, 1)", "tuned[lambda n: (4, 256)](x)"]
    timers = {each: _per_call(each, 300, **made) for each in statements}
    ours, base, computed = side_by_side(
        {name: lambda t=timer: gpu.synchronize() or t() for name, timer in timers.items()},
        20 * rounds,
    ).values()
    yield Row("A tuned launch", "ns", ours, "a specialized one", base, 1.1, {"kernel[f]": computed})


_STREAM = """
import sys, time, numpy as np, warmjit
@warmjit.jit(specialize=["n"], background=True)
def score(x, n):
    total = 0.0
    for i in range(n):
        total += x[i] * x[i + 1]
    return total
x, waits = np.ones(100_000), []
first = int(open(__file__ + ".first").read())
score(x, 1)
for n in range(first, first + 50):
    time.sleep(0.01)
    start = time.perf_counter()
    assert score(x, n) == n
    waits.append(time.perf_counter() - start)
assert warmjit.wait() and warmjit.stats().compiles >= 50
print(1000 * max(waits))
"""


def background(rounds, folder):
    """Yield the longest wait among 50 calls with new constants, which come 10 ms apart."""
    program, waits = Program(folder, "stream", _STREAM), []
    for first in range(2, 2 + 50 * (2 + rounds // 5), 50):
        (folder / f"{program.script.name}.first").write_text(str(first))
        waits.append(float(program.output()))
    label = "Longest wait for a new constant"
    yield Row(
        label,
        "ms",
        waits[1:],
        "no wait",
        [0.0] * len(waits[1:]),
        5,
        is_difference=True,
        statistic=max,
    )


_OURS = """
import time, numpy as np
from warmjit import gpu
@gpu.jit(tune={"T": [16, 8], "R": [4, 2], "S": [4, 2], "K": [16, 32]})
def matmul(c, a, b, T, R, S, K):
    left, right = gpu.shared.array((T * R, K), "f4"), gpu.shared.array((K, T * S), "f4")
    sums = gpu.local.array((R, S), "f4")
    tx, ty = gpu.threadIdx.x, gpu.threadIdx.y
    top, first = gpu.blockIdx.y * T * R, gpu.blockIdx.x * T * S
    sums[:] = 0
    for start in range(0, a.shape[1], K):
        for at in range(ty * T + tx, T * R * K, T * T):
            left[at // K, at % K] = a[top + at // K, start + at % K]
        for at in range(ty * T + tx, T * S * K, T * T):
            right[at // (T * S), at % (T * S)] = b[start + at // (T * S), first + at % (T * S)]
        gpu.syncthreads()
        for k in range(K):
            for i in range(R):
                for j in range(S):
                    sums[i, j] += left[ty * R + i, k] * right[k, tx + j * T]
        gpu.syncthreads()
    for i in range(R):
        for j in range(S):
            c[top + ty * R + i, first + tx + j * T] = sums[i, j]
n = 2048
a, b, c = (gpu.to_device(np.ones((n, n), "f4")) for _ in range(3))
gpu.synchronize()
start = time.perf_counter()
matmul[lambda T, R, S: ((n // (T * S), n // (T * R)), (T, T))](c, a, b)
gpu.synchronize()
print(time.perf_counter() - start)
assert (c.copy_to_host() == n).all() and all(x.seconds for x in matmul.tuning(c, a, b).trials)
""".replace('"f4")', "np.float32)")
_TRITON = """
import itertools, time, torch, triton, triton.language as tl
rows = itertools.product([64, 32], [64, 32], [16, 32], [4, 8])
configs = [triton.Config({"M": m, "N": n, "K": k}, num_warps=w) for m, n, k, w in rows]
@triton.autotune(configs, key=["n"])
@triton.jit
def matmul(c, a, b, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    i = tl.program_id(1) * M + tl.arange(0, M)
    j = tl.program_id(0) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), tl.float32)
    for start in range(0, n, K):
        k = start + tl.arange(0, K)
        left = tl.load(a + i[:, None] * n + k[None, :])
        right = tl.load(b + k[:, None] * n + j[None, :])
        sums += tl.dot(left, right, input_precision="ieee")
    tl.store(c + i[:, None] * n + j[None, :], sums)
n = 2048
a, b, c = (torch.ones((n, n), device="cuda") for _ in range(3))
torch.cuda.synchronize()
start = time.perf_counter()
matmul[lambda meta: (n // meta["N"], n // meta["M"])](c, a, b, n)
torch.cuda.synchronize()
print(time.perf_counter() - start)
assert (c == n).all()
"""


def against_triton(rounds, folder):
    """Yield the time of a first launch that tunes 16 candidates, with empty caches."""
    if not machine.has_gpu() or not machine.has("torch", "triton"):
        yield Skipped("tuning beside Triton", "it needs a GPU, PyTorch and Triton")
        return

    def first_launch(program):
        shutil.rmtree(program.cache, ignore_errors=True)
        return float(program.output())

    programs = [Program(folder, *each) for each in [("ours", _OURS), ("theirs", _TRITON)]]
    timers = {each: functools.partial(first_launch, each) for each in programs}
    ours, theirs = side_by_side(timers, max(2, rounds // 5)).values()
    yield Row("Tuning 16 candidates", "s", ours, "Triton", theirs, 0.2)
