"""Loads and stores that tell the GPU how to cache them."""

import numpy as np
import pytest
from support.kernels import kernel_of

PAIRS = [("ca", "cg"), ("cg", "cs"), ("cs", "wb"), ("lu", "wt"), ("cv", "cg")]
BODY = "\n".join(
    f"gpu.st{store}(out, ({n}, 0), gpu.ld{load}(x, {n} - x.size))"
    for n, (load, store) in enumerate(PAIRS)
)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "u8"])
def test_hinted_accesses_move_the_items_of_any_array(any_gpu, dtype):
    body = f"{BODY}\ntile = gpu.shared.array(1, x.dtype)\ngpu.stcg(tile, 0, 9)"
    out = np.zeros((6, 1), dtype)
    kernel = kernel_of("out, x", f"{body}\nout[5] = gpu.ldcg(tile, 0)")
    kernel[1, 1](out, np.arange(1, 6).astype(dtype))
    assert out.ravel().tolist() == [1, 2, 3, 4, 5, 9]


def test_the_hints_reach_the_ptx():
    ptx = kernel_of("out, x", BODY).entry(np.zeros((5, 1)), np.zeros(5), arch="sm_90").ptx
    for load, store in PAIRS:
        assert f"ld.global.{load}.b64" in ptx and f"st.global.{store}.b64" in ptx
