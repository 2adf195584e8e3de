"""Vulkan's versions of the kernels of sources.py that use warp shuffles. They use shared memory."""

import math

import numpy as np

from warmjit import gpu

f32 = np.float32
THREADS = 256


def reduction(out, x, WARPS):
    """Add the sum of `x` to `out[0]`, with a tree reduction in each block."""
    sums = gpu.shared.array(32 * WARPS, f32)
    t = gpu.threadIdx.x
    s = f32(0)
    for i in range(gpu.grid(1), x.size, gpu.gridsize(1)):
        s += x[i]
    sums[t] = s
    half = 16 * WARPS
    while half:
        gpu.syncthreads()
        if t < half:
            sums[t] += sums[t + half]
        half //= 2
    if t == 0:
        gpu.atomic.add(out, 0, sums[0])


def softmax(out, x, LANES):
    """Compute the softmax of each row, with `LANES` threads for each."""
    tops = gpu.shared.array(THREADS, f32)
    totals = gpu.shared.array(THREADS, f32)
    row, t = gpu.grid(1) // LANES, gpu.threadIdx.x
    lane = t % LANES
    top = f32(-np.inf)
    for j in range(lane, x.shape[1], LANES):
        top = max(top, x[row, j])
    tops[t] = top
    gpu.syncthreads()
    for k in range(LANES):
        top = max(top, tops[t - lane + k])
    total = f32(0)
    for j in range(lane, x.shape[1], LANES):
        total += math.exp(x[row, j] - top)
    totals[t] = total
    gpu.syncthreads()
    total = f32(0)
    for k in range(LANES):
        total += totals[t - lane + k]
    scale = f32(1) / total
    for j in range(lane, x.shape[1], LANES):
        out[row, j] = math.exp(x[row, j] - top) * scale
