"""The kernels, written once for both warmjit and numba-cuda. Capitals mark the constants."""

import math

import numpy as np

from warmjit import gpu as cuda

f32 = np.float32
ALL = 0xFFFFFFFF


def fir(out, x, w, TAPS):
    """Apply a finite impulse response filter with the weights `w`."""
    i = cuda.grid(1)
    if i < out.size:
        s = f32(0)
        for j in range(TAPS):
            s += x[i + j] * w[j]
        out[i] = s


def stencil(out, x, WEIGHT):
    """Apply a five-point stencil to the interior of `x`."""
    j, i = cuda.grid(2)
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = f32(WEIGHT) * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


def transpose(out, x, ROWS):
    """Transpose `x` through tiles in shared memory, padded against bank conflicts."""
    tile = cuda.shared.array((32, 33), f32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * 32, cuda.blockIdx.y * 32
    for k in range(0, 32, ROWS):
        if top + ty + k < x.shape[0] and left + tx < x.shape[1]:
            tile[ty + k, tx] = x[top + ty + k, left + tx]
    cuda.syncthreads()
    for k in range(0, 32, ROWS):
        if left + ty + k < x.shape[1] and top + tx < x.shape[0]:
            out[left + ty + k, top + tx] = tile[tx, ty + k]


def reduction(out, x, WARPS):
    """Add the sum of `x` to `out[0]`, with shuffles in each warp."""
    sums = cuda.shared.array(WARPS, f32)
    t = cuda.threadIdx.x
    s = f32(0)
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        s += x[i]
    for k in range(5):
        s += cuda.shfl_down_sync(ALL, s, 16 >> k)
    if t % 32 == 0:
        sums[t // 32] = s
    cuda.syncthreads()
    if t == 0:
        for w in range(1, WARPS):
            s += sums[w]
        cuda.atomic.add(out, 0, s)


def scan(out, x, THREADS):
    """Compute the inclusive prefix sums of each block's part of `x`."""
    sums = cuda.shared.array((2, THREADS), np.int32)
    i, t = cuda.grid(1), cuda.threadIdx.x
    sums[0, t] = x[i] if i < x.size else np.int32(0)
    side, step = 0, 1
    while step < THREADS:
        cuda.syncthreads()
        total = sums[side, t]
        if t >= step:
            total = np.int32(total + sums[side, t - step])
        side = 1 - side
        sums[side, t] = total
        step *= 2
    if i < x.size:
        out[i] = sums[side, t]


def histogram(out, x, BINS):
    """Count the values of `x`, first in each block's shared memory."""
    counts = cuda.shared.array(BINS, np.uint32)
    for b in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        counts[b] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        cuda.atomic.add(counts, x[i], 1)
    cuda.syncthreads()
    for b in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        cuda.atomic.add(out, b, counts[b])


def tiled_matmul(out, a, b, TILE):
    """Multiply two matrices through tiles in shared memory."""
    left = cuda.shared.array((TILE, TILE), f32)
    right = cuda.shared.array((TILE, TILE), f32)
    j, i = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    s = f32(0)
    for k in range(0, a.shape[1], TILE):
        left[ty, tx] = a[i, k + tx]
        right[ty, tx] = b[k + ty, j]
        cuda.syncthreads()
        for m in range(TILE):
            s += left[ty, m] * right[m, tx]
        cuda.syncthreads()
    out[i, j] = s


def batched_matmul(out, a, b, N):
    """Multiply one pair of small square matrices in each thread."""
    first = cuda.grid(1) * N * N
    if first < out.size:
        for i in range(N):
            for j in range(N):
                s = f32(0)
                for k in range(N):
                    s += a[first + i * N + k] * b[first + k * N + j]
                out[first + i * N + j] = s


def nbody(out, bodies, THREADS):
    """Compute each body's acceleration from the gravity of all the bodies."""
    tile = cuda.shared.array((THREADS, 4), f32)
    i, t = cuda.grid(1), cuda.threadIdx.x
    x, y, z = bodies[4 * i], bodies[4 * i + 1], bodies[4 * i + 2]
    ax = ay = az = f32(0)
    for first in range(0, bodies.size // 4, THREADS):
        for c in range(4):
            tile[t, c] = bodies[4 * (first + t) + c]
        cuda.syncthreads()
        for j in range(THREADS):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            near = f32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + f32(0.01))
            pull = tile[j, 3] * near * near * near
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        cuda.syncthreads()
    out[3 * i], out[3 * i + 1], out[3 * i + 2] = ax, ay, az


def softmax(out, x, LANES):
    """Compute the softmax of each row, with one warp for each."""
    row = cuda.grid(1) // LANES
    lane = cuda.threadIdx.x % LANES
    top = f32(-np.inf)
    for j in range(lane, x.shape[1], LANES):
        top = max(top, x[row, j])
    for k in range(5):
        top = max(top, cuda.shfl_xor_sync(ALL, top, 16 >> k))
    total = f32(0)
    for j in range(lane, x.shape[1], LANES):
        total += math.exp(x[row, j] - top)
    for k in range(5):
        total += cuda.shfl_xor_sync(ALL, total, 16 >> k)
    scale = f32(1) / total
    for j in range(lane, x.shape[1], LANES):
        out[row, j] = math.exp(x[row, j] - top) * scale


def black_scholes(out, price, strike, years, RATE, VOLATILITY):
    """Price European call options."""
    i = cuda.grid(1)
    if i < out.size:
        r, v = f32(RATE), f32(VOLATILITY)
        spread = v * math.sqrt(years[i])
        d = (math.log(price[i] / strike[i]) + (r + f32(0.5) * v * v) * years[i]) / spread
        first = f32(0.5) * math.erfc(d * f32(-0.70710678))
        second = f32(0.5) * math.erfc((d - spread) * f32(-0.70710678))
        out[i] = price[i] * first - strike[i] * math.exp(-r * years[i]) * second


def sparse_matvec(out, starts, columns, weights, x, SCALE):
    """Multiply a matrix in compressed sparse row format by a vector, and scale the result."""
    i = cuda.grid(1)
    if i < out.size:
        s = f32(0)
        for k in range(starts[i], starts[i + 1]):
            s += weights[k] * x[columns[k]]
        out[i] = s * f32(SCALE)


def mandelbrot(out, LIMIT):
    """Count the iterations until each point escapes, up to `LIMIT`."""
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        cx, cy = f32(j) * f32(3 / 4096) - f32(2), f32(i) * f32(3 / 4096) - f32(1.5)
        x = y = f32(0)
        count = 0
        while count < LIMIT and x * x + y * y < f32(4):
            x, y = x * x - y * y + cx, f32(2) * x * y + cy
            count += 1
        out[i, j] = count
