"""Each kernel's launch, inputs and expected result. `xp` stands for either CuPy or NumPy."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_MACROS = """
#define KERNEL extern "C" __global__ void
#define OUT(T) T* __restrict__
#define IN(T) const T* __restrict__
"""
_PARTS = Path(__file__).with_name("sources.cu").read_text().split("\n\n")[1:]
_IN_C = {re.match(r"KERNEL (\w+)", part)[1]: part for part in _PARTS}


class Case(NamedTuple):
    """One kernel of `sources`, with what is needed to launch it and to check its result."""

    name: str
    constants: dict
    grid: Any
    block: Any
    #: The shape and dtype of each array. The first is the output, which starts as zeros.
    arrays: list
    #: The sizes that the C version takes after the arrays.
    sizes: tuple
    #: A function of `xp` and the inputs, which returns the expected output.
    expected: Any
    tolerance: float = 1e-5
    fastmath: bool = False

    @property
    def is_memory_bound(self):
        """Whether memory bandwidth, and not arithmetic, limits the kernel's speed."""
        return self.name not in ("tiled_matmul", "nbody", "mandelbrot")

    @property
    def c_source(self):
        """The kernel in CUDA C, with its constants as macros."""
        constants = "".join(f"#define {name} {value}\n" for name, value in self.constants.items())
        return _MACROS + constants + _IN_C[self.name]

    def inputs(self, xp):
        """Return reproducible random contents for every array but the output."""
        random = xp.random.default_rng(0)
        if self.name == "sparse_matvec":  # 16 entries in each row, near the diagonal.
            rows = self.sizes[0]
            columns = (xp.arange(16 * rows) // 16 + random.integers(0, 4096, 16 * rows)) % rows
            indices = [(16 * xp.arange(rows + 1)).astype("i4"), columns.astype("i4")]
            return indices + [random.random(shape, "f4") for shape, _ in self.arrays[3:]]
        return [
            random.random(shape, "f4") + 0.5
            if dtype == "f4"
            else random.integers(0, 256, shape).astype(dtype)
            for shape, dtype in self.arrays[1:]
        ]


def _stencil(xp, x):
    inner = x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
    return xp.pad(0.2 * inner, 1)


def _nbody(xp, bodies):
    bodies, parts = bodies.reshape(-1, 4).astype("f8"), []
    for first in range(0, len(bodies), 1024):
        apart = bodies[None, :, :3] - bodies[first : first + 1024, None, :3]
        pull = bodies[:, 3] * ((apart * apart).sum(2) + 0.01) ** -1.5
        parts.append((apart * pull[:, :, None]).sum(1))
    return xp.concatenate(parts).ravel()


def _black_scholes(xp, price, strike, years):
    from cupyx.scipy.special import ndtr

    spread = 0.3 * xp.sqrt(years.astype("f8"))
    d = (xp.log(price / strike) + 0.065 * years) / spread
    return price * ndtr(d) - strike * xp.exp(-0.02 * years) * ndtr(d - spread)


def _mandelbrot(xp):
    i, j = xp.indices((4096, 4096))
    c = (j * 3 / 4096 - 2) + 1j * (i * 3 / 4096 - 1.5)
    z, count = xp.zeros_like(c), xp.zeros(c.shape, "i4")
    for _ in range(256):
        inside = abs(z) < 2
        z, count = xp.where(inside, z * z + c, z), count + inside
    return count


def _floats(*shapes):
    return [(shape, "f4") for shape in shapes]


_N, _SQUARE, _ROWS, _BODIES = 2**26, (8192, 8192), 2**22, 132 * 512
# fmt: off
CASES = [
    Case("fir", {"TAPS": 8}, _N // 256, 256, _floats(_N, _N + 7, 8), (_N,),
         lambda xp, x, w: sum(x[j : j + _N] * w[j] for j in range(8))),
    Case("stencil", {"WEIGHT": 0.2}, (256, 1024), (32, 8), _floats(_SQUARE, _SQUARE), _SQUARE,
         _stencil),
    Case("transpose", {"ROWS": 8}, (256, 256), (32, 8), _floats(_SQUARE, _SQUARE), _SQUARE,
         lambda xp, x: x.T),
    Case("reduction", {"WARPS": 8}, 2112, 256, _floats(1, 4 * _N), (4 * _N,),
         lambda xp, x: x.sum(dtype="f8")),
    Case("scan", {"THREADS": 256}, _N // 256, 256, [(_N, "i4")] * 2, (_N,),
         lambda xp, x: x.reshape(-1, 256).cumsum(1).ravel(), 0),
    Case("histogram", {"BINS": 256}, 2112, 256, [(256, "u4"), (4 * _N, "u1")], (4 * _N,),
         lambda xp, x: xp.bincount(x), 0),
    Case("tiled_matmul", {"TILE": 16}, (128, 128), (16, 16), _floats(*[(2048, 2048)] * 3),
         (2048, 2048), lambda xp, a, b: a.astype("f8") @ b),
    Case("batched_matmul", {"N": 4}, _N // 16 // 128, 128, _floats(_N, _N, _N), (_N // 16,),
         lambda xp, a, b: (a.reshape(-1, 4, 4, 1) * b.reshape(-1, 1, 4, 4)).sum(2).ravel()),
    Case("nbody", {"THREADS": 256}, _BODIES // 256, 256, _floats(3 * _BODIES, 4 * _BODIES),
         (_BODIES,), _nbody, 1e-4, fastmath=True),
    Case("softmax", {"LANES": 32}, 8192, 256, _floats(*[(65536, 1024)] * 2), (1024,),
         lambda xp, x: xp.exp(x) / xp.exp(x).sum(1, keepdims=True)),
    Case("black_scholes", {"RATE": 0.02, "VOLATILITY": 0.3}, _N // 256, 256, _floats(*[_N] * 4),
         (_N,), _black_scholes),
    Case("sparse_matvec", {"SCALE": 2.0}, _ROWS // 256, 256,
         [(_ROWS, "f4"), (_ROWS + 1, "i4"), (16 * _ROWS, "i4"), *_floats(16 * _ROWS, _ROWS)],
         (_ROWS,), lambda xp, _, columns, w, x: 2 * (w * x[columns]).reshape(-1, 16).sum(1)),
    # Points on the edge of the set are chaotic, so no two roundings agree on all of them.
    Case("mandelbrot", {"LIMIT": 256}, (128, 512), (32, 8), [((4096, 4096), "i4")], (4096, 4096),
         _mandelbrot, 2e-2),
]
# fmt: on


def examples(case):
    """Return arrays of the right types for compiling the kernel. They take no memory."""
    return [np.broadcast_to(np.zeros(1, dtype), shape) for shape, dtype in case.arrays]
