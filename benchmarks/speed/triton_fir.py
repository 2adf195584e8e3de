"""The kernel of `launches`, for Triton."""

import triton
import triton.language as tl


@triton.jit
def fir(out, x, w, size):
    """Apply a filter of eight taps, as `bare.FIR` does."""
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    s = tl.zeros((256,), tl.float32)
    for j in tl.static_range(8):
        s += tl.load(x + i + j, mask=i < size) * tl.load(w + j)
    tl.store(out + i, s, mask=i < size)
