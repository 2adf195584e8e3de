"""The text of the IR."""

import numpy as np
from support.kernels import kernel_of, stages_of

from warmjit._infer import ir

HELPER = "@gpu.jit(device=True)\ndef twice(v): return v * 2"
BODY = """
    tile = gpu.shared.array(8, np.float32)
    total = 0
    for i in range(n):
        total += twice(x[i])
    while total > 9:
        total /= 2
    if n < 0:
        raise ValueError("n is negative")
    else:
        tile[gpu.threadIdx.x] = twice(n)
    gpu.atomic.add(x, 0, total)
    """
TEXT = """\
def kernel(x.0: *float32, x.1: int64, n: int64):
    tile.0: *float32 = shared0<float32, 32 bytes>
    tile.1: int64 = 8
    total: int64 = 0
    %0: int64 = n
    total: float64 = float64(total:int64)
    for %1: int64 in range(0, %0, 1):
        i: int64 = %1
        %4: float32 = load &x.0[position(i, x.1) * 1]
        %5: float64 = call twice#2(%4)
        total: float64 = add(total:float64, %5)
    loop:
        if gt(total:float64, float64(9)):
            pass
        else:
            break
        total: float64 = truediv(total:float64, float64(2))
    if lt(n, 0):
        fault() ValueError('n is negative')
    else:
        %6: int64 = call twice(n)
        store &tile.0[position(int64(threadIdx.x), tile.1) * 1], float32(%6)
    %7: float32 = atomic.add(x.0, float32(total:float64))

def twice(v: int64) -> (int64):
    return mul(v, 2)

def twice#2(v: float32) -> (float64):
    return mul(float64(v), float64(2))"""


def test_a_kernel_is_printed_with_its_callees():
    kernel = kernel_of("x, n", BODY, before=HELPER)
    function = stages_of(kernel, np.zeros(4, np.float32), 3)[ir.INFERENCE]
    assert str(function) == TEXT
    assert repr(function) == "<ir.Function kernel>"


def test_a_print_shows_its_format():
    kernel = kernel_of("n", "print('n is', n)")
    function = stages_of(kernel, 3, arch="sm_90")[ir.INFERENCE]
    assert str(function) == "def kernel(n: int64):\n    print(n) 'n is %d\\n'"
