"""The source of the programs that `processes` times. Each program checks its result."""

_MOVING_MEAN = """
import numpy as np
{header}

{decorator}
def moving_mean(x, n):
    out = np.empty(x.size - n + 1)
    for i in range(out.size):
        out[i] = x[i : i + n].sum() / n
    return out

assert moving_mean(np.arange(1000.0), 8)[0] == 3.5
"""

CPU = {
    "warmjit": _MOVING_MEAN.format(
        header="from warmjit import jit", decorator='@jit(specialize=["n"])'
    ),
    "numba": _MOVING_MEAN.format(header="from numba import njit", decorator="@njit(cache=True)"),
}

_DATA = """
import numpy as np
x, w = np.arange(1031, dtype=np.float32), np.ones(8, np.float32)
"""

_FIR = """
{header}

{decorator}
def fir(out, x, w, n):
    i = cuda.grid(1)
    if i < out.size:
        s = np.float32(0)
        for j in range(n):
            s += x[i + j] * w[j]
        out[i] = s

out = cuda.device_array(1024, np.float32)
fir[4, 256](out, cuda.to_device(x), cuda.to_device(w), 8)
assert out.copy_to_host()[0] == 28
"""

_BARE = """
import bare, ctypes, os
driver, path = bare.Driver(), os.environ["BARE_CUBIN"]
if os.path.exists(path):
    with open(path, "rb") as file:
        cubin = file.read()
else:
    cubin = bare.compile_fir(os.environ["BARE_NVRTC"], driver.arch())
    with open(path, "wb") as file:
        file.write(cubin)
out = np.empty(1024, np.float32)
values = [driver.allocate(out), driver.upload(x), driver.upload(w), ctypes.c_int(out.size)]
geometry = (4, 1, 1, 256, 1, 1, 0, None)
driver.call("cuLaunchKernel", driver.load(cubin), *geometry, bare.pointers(values), None)
assert driver.download(out, values[0])[0] == 28
"""

_CUPY = """
import bare, cupy
out = cupy.empty(1024, np.float32)
fir = cupy.RawKernel(bare.FIR, "fir")
fir((4,), (256,), (out, cupy.asarray(x), cupy.asarray(w), np.int32(out.size)))
assert out.get()[0] == 28
"""

GPU = {
    "warmjit": _DATA
    + _FIR.format(
        header="from warmjit import gpu as cuda", decorator='@cuda.jit(specialize=["n"])'
    ),
    "bare": _DATA + _BARE,
    "CuPy": _DATA + _CUPY,
    "numba-cuda": _DATA
    + _FIR.format(
        # numba-cuda still uses a name that NumPy 2.5 has removed.
        header="np.row_stack = np.vstack\nfrom numba import cuda",
        decorator="@cuda.jit(cache=True)",
    ),
}

_CALLEES = """
@jit
def clamp(v, low, high):
    return min(max(v, low), high)

@jit
def smooth(x, i):
    return (x[clamp(i - 1, 0, x.size - 1)] + x[i] + x[clamp(i + 1, 0, x.size - 1)]) / 3

@jit
def norm(x):
    total = 0.0
    for v in x:
        total += v * v
    return np.sqrt(total)
"""

_CALLER = """
@jit
def f{n}(x):
    total = 0.0
    for i in range(x.size):
        total += smooth(x, i) * {n}
    return total / norm(x)
"""

# The time includes decorating the functions, but not importing the library or its first lookup.
_MANY = """
import time
import numpy as np
{header}
start = time.perf_counter()
{functions}
x, functions = np.ones(4), [globals()[f"f{{n}}"] for n in range({count})]
spent = time.perf_counter() - start
assert functions[0](x) == 0
start = time.perf_counter()
results = [function(x) for function in functions[1:]]
spent += time.perf_counter() - start
assert results == [2 * n for n in range(1, {count})]
print(spent / len(results), {hits})
"""


def many(count):
    """Return a program for warmjit and one for numba, each of `count` functions with three callees.

    Each program prints the seconds per function, and its number of cache hits.
    """
    functions = _CALLEES + "".join(_CALLER.format(n=n) for n in range(count))
    libraries = {
        "warmjit": ("from warmjit import jit, stats", "stats().disk_hits"),
        "numba": (
            "import numba\njit = numba.njit(cache=True)",
            "sum(len(function.stats.cache_hits) for function in functions)",
        ),
    }
    return {
        name: _MANY.format(header=header, functions=functions, count=count, hits=hits)
        for name, (header, hits) in libraries.items()
    }
