"""A user's code without annotations, in which mypy and pyright must find no error."""

import numpy as np

from warmjit import gpu, guvectorize, njit, vectorize

x = np.zeros(8)


@njit(cache=True)
def double(x):
    return 2 * x


@vectorize
def step(a, b):
    return 1.0 if a > b else 0.0


@guvectorize(["void(float64[:], float64[:])"], "(n)->(n)")
def copy(x, out):
    out[:] = x


@gpu.jit
def fill(out, value=0):
    out[gpu.grid(1)] = value


class Model:
    @njit
    def method(self, x):
        return x

    @staticmethod
    @njit
    def static(x, y):
        return x + y


double(x).sum()
step(x, 0).sum()
step(0, x).sum()
copy(x).sum()
fill[1, 8](x)
fill.launch(gpu.to_device(x), 1, threads=8).join()
Model().method(x)
Model.static(x, x)
Model().static(x, x)
