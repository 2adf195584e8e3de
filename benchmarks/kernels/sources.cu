// The kernels of sources.py, as one writes them in CUDA C: int indices, __restrict__, constants as
// macros, and float4 where the data comes in fours. A blank line separates them. UNROLL is
// set only where the C gets a search of its own.

KERNEL fir(OUT(float) out, IN(float) x, IN(float) w, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float s = 0;
    for (int j = 0; j < TAPS; ++j) s += x[i + j] * w[j];
    out[i] = s;
}

KERNEL stencil(OUT(float) out, IN(float) x, int rows, int width) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < 1 || i >= rows - 1 || j < 1 || j >= width - 1) return;
    int at = i * width + j;
    out[at] = (float)WEIGHT * (x[at] + x[at - width] + x[at + width] + x[at - 1] + x[at + 1]);
}

KERNEL transpose(OUT(float) out, IN(float) x, int rows, int width) {
    __shared__ float tile[32][33];
    int tx = threadIdx.x, ty = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int k = 0; k < 32; k += ROWS)
        if (top + ty + k < rows && left + tx < width)
            tile[ty + k][tx] = x[(top + ty + k) * width + left + tx];
    __syncthreads();
    for (int k = 0; k < 32; k += ROWS)
        if (left + ty + k < width && top + tx < rows)
            out[(left + ty + k) * rows + top + tx] = tile[tx][ty + k];
}

KERNEL reduction(OUT(float) out, IN(float) x, int n) {
    __shared__ float sums[WARPS];
    float s = 0;
    int i = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
#if UNROLL > 1
    for (; i + (UNROLL - 1) * step < n; i += UNROLL * step) {
        float items[UNROLL];
        for (int u = 0; u < UNROLL; ++u) items[u] = x[i + u * step];
        for (int u = 0; u < UNROLL; ++u) s += items[u];
    }
#endif
    for (; i < n; i += step) s += x[i];
    for (int k = 16; k; k /= 2) s += __shfl_down_sync(~0U, s, k);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = s;
    __syncthreads();
    if (threadIdx.x) return;
    for (int w = 1; w < WARPS; ++w) s += sums[w];
    atomicAdd(out, s);
}

KERNEL scan(OUT(int) out, IN(int) x, int n) {
    __shared__ int sums[2][THREADS];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t, side = 0;
    sums[0][t] = i < n ? x[i] : 0;
    for (int step = 1; step < THREADS; step *= 2) {
        __syncthreads();
        int total = sums[side][t];
        if (t >= step) total += sums[side][t - step];
        side = 1 - side;
        sums[side][t] = total;
    }
    if (i < n) out[i] = sums[side][t];
}

KERNEL histogram(OUT(unsigned) out, IN(unsigned char) x, int n) {
    __shared__ unsigned counts[BINS];
    for (int b = threadIdx.x; b < BINS; b += blockDim.x) counts[b] = 0;
    __syncthreads();
    int i = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
#if UNROLL > 1
    for (; i + (UNROLL - 1) * step < n; i += UNROLL * step) {
        unsigned char items[UNROLL];
        for (int u = 0; u < UNROLL; ++u) items[u] = x[i + u * step];
        for (int u = 0; u < UNROLL; ++u) atomicAdd(counts + items[u], 1);
    }
#endif
    for (; i < n; i += step) atomicAdd(counts + x[i], 1);
    __syncthreads();
    for (int b = threadIdx.x; b < BINS; b += blockDim.x) atomicAdd(out + b, counts[b]);
}

KERNEL tiled_matmul(OUT(float) out, IN(float) a, IN(float) b, int inner, int width) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y, j = blockIdx.x * TILE + tx, i = blockIdx.y * TILE + ty;
    float s = 0;
    for (int k = 0; k < inner; k += TILE) {
        left[ty][tx] = a[i * inner + k + tx];
        right[ty][tx] = b[(k + ty) * width + j];
        __syncthreads();
        for (int m = 0; m < TILE; ++m) s += left[ty][m] * right[m][tx];
        __syncthreads();
    }
    out[i * width + j] = s;
}

KERNEL batched_matmul(OUT(float4) out, IN(float4) a, IN(float4) b, int count) {
    int m = blockIdx.x * blockDim.x + threadIdx.x;
    if (m >= count) return;
    float4 p = b[4 * m], q = b[4 * m + 1], r = b[4 * m + 2], s = b[4 * m + 3];
    for (int i = 0; i < 4; ++i) {
        float4 v = a[4 * m + i];
        out[4 * m + i] = {v.x * p.x + v.y * q.x + v.z * r.x + v.w * s.x,
                          v.x * p.y + v.y * q.y + v.z * r.y + v.w * s.y,
                          v.x * p.z + v.y * q.z + v.z * r.z + v.w * s.z,
                          v.x * p.w + v.y * q.w + v.z * r.w + v.w * s.w};
    }
}

KERNEL nbody(OUT(float) out, IN(float4) bodies, int n) {
    __shared__ float4 tile[THREADS];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 me = bodies[i];
    float ax = 0, ay = 0, az = 0;
    for (int first = 0; first < n; first += THREADS) {
        tile[threadIdx.x] = bodies[first + threadIdx.x];
        __syncthreads();
        for (int j = 0; j < THREADS; ++j) {
            float4 other = tile[j];
            float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
            float near = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
            float pull = other.w * near * near * near;
            ax += dx * pull, ay += dy * pull, az += dz * pull;
        }
        __syncthreads();
    }
    out[3 * i] = ax, out[3 * i + 1] = ay, out[3 * i + 2] = az;
}

KERNEL softmax(OUT(float) out, IN(float) x, int width) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / LANES, lane = threadIdx.x % LANES;
    x += row * width, out += row * width;
    float top = __int_as_float(0xff800000), total = 0;
    for (int j = lane; j < width; j += LANES) top = fmaxf(top, x[j]);
    for (int k = 16; k; k /= 2) top = fmaxf(top, __shfl_xor_sync(~0U, top, k));
    for (int j = lane; j < width; j += LANES) total += expf(x[j] - top);
    for (int k = 16; k; k /= 2) total += __shfl_xor_sync(~0U, total, k);
    float scale = 1 / total;
    for (int j = lane; j < width; j += LANES) out[j] = expf(x[j] - top) * scale;
}

KERNEL black_scholes(OUT(float) out, IN(float) price, IN(float) strike, IN(float) years, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float r = RATE, v = VOLATILITY;
    float spread = v * sqrtf(years[i]);
    float d = (logf(price[i] / strike[i]) + (r + 0.5f * v * v) * years[i]) / spread;
    float first = 0.5f * erfcf(d * -0.70710678f), second = 0.5f * erfcf((d - spread) * -0.70710678f);
    out[i] = price[i] * first - strike[i] * expf(-r * years[i]) * second;
}

KERNEL sparse_matvec(OUT(float) out, IN(int) starts, IN(int) columns, IN(float) weights,
                     IN(float) x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float s = 0;
    for (int k = starts[i]; k < starts[i + 1]; ++k) s += weights[k] * x[columns[k]];
    out[i] = s * (float)SCALE;
}

KERNEL mandelbrot(OUT(int) out, int rows, int width) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= rows || j >= width) return;
    float cx = j * (3.0f / 4096) - 2, cy = i * (3.0f / 4096) - 1.5f, x = 0, y = 0;
    int count = 0;
#if UNROLL > 1
    constexpr int factor = UNROLL;
#pragma unroll factor
#endif
    for (; count < LIMIT && x * x + y * y < 4; ++count) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy, x = next;
    }
    out[i * width + j] = count;
}
