"""Multiplies matrices of float16 on tensor cores, and applies a ReLU in the same kernel.

It needs an NVIDIA GPU and warmjit's `link` extra. Each extent must be a multiple of 16.
"""

import numpy as np

from warmjit import gpu

TILE_PRODUCT = gpu.CUSource("""
#include <mma.h>
using namespace nvcuda::wmma;

// A whole warp computes one 16 by 16 tile of the product of a, which has k columns, and b.
extern "C" __device__ void tile_product(float* tile, half* a, half* b, int column, int k, int n) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> total;
    fill_fragment(total, 0.0f);
    for (int i = 0; i < k; i += 16) {
        load_matrix_sync(left, a + i, k);
        load_matrix_sync(right, b + i * n + column, n);
        mma_sync(total, left, right, total);
    }
    store_matrix_sync(tile, total, 16, mem_row_major);
}
""")
tile_product = gpu.declare_device(
    "tile_product",
    "void(CPointer(float32), CPointer(float16), CPointer(float16), int32, int32, int32)",
    link=TILE_PRODUCT,
    abi="c",
)


@gpu.jit(target="cuda")
def relu_of_product(out, a, b):
    tile = gpu.shared.array((16, 16), gpu.float32, alignment=32)
    row, column = 16 * gpu.blockIdx.x, 16 * gpu.blockIdx.y
    tile_product(tile, a[row], b, column, a.shape[1], b.shape[1])
    gpu.syncthreads()
    for i in range(gpu.threadIdx.x, 256, 32):
        out[row + i // 16, column + i % 16] = max(tile[i // 16, i % 16], 0.0)


def main():
    generator = np.random.default_rng(0)
    a = generator.integers(-3, 4, (64, 48)).astype(np.float16)
    b = generator.integers(-3, 4, (48, 32)).astype(np.float16)
    out = np.empty((64, 32), np.float32)
    relu_of_product[(64 // 16, 32 // 16), 32](out, a, b)
    expected = np.maximum(a.astype(np.float32) @ b.astype(np.float32), 0)
    print("equal to NumPy:", np.array_equal(out, expected))


if __name__ == "__main__":
    main()
