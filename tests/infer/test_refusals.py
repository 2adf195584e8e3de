"""Code that a kernel cannot run is refused at its line, with a fix."""

import numpy as np
import pytest
from support.compare import files_in
from support.kernels import kernel_of
from support.project import define
from support.spirv import instructions

from warmjit import CompileError, ConfigError, gpu
from warmjit._codegen.vulkan.spirv import OPCODES

X = np.zeros(8, np.float32)
both_targets = pytest.mark.parametrize("arch", ["sm_90", "vulkan"])


def test_a_non_constant_size_is_explained():
    text = "@gpu.jit\ndef kernel(tile):\n    buf = gpu.shared.array(tile, np.float32)"
    with pytest.raises(CompileError) as error:
        define(text).kernel.entry(4, arch="sm_90")
    assert str(error.value).partition(">")[2] == (
        ":6: the size of a shared array must be a constant, but `tile` is an argument.\n"
        "    buf = gpu.shared.array(tile, np.float32)\n"
        "                           ^^^^\n"
        'Fix: add specialize=["tile"] to @jit.'
    )


HELPERS = """
TABLE, LARGE, WORDS = np.ones(2), np.ones(10**4), np.array(["a"])
RECORD = np.dtype([("tag", "u1"), ("n", "i4"), ("text", "S2")])
Point = collections.namedtuple("Point", "x y")
def plain(v): return v
import numba
pinned = jit(locals={"v": numba.uint8})(plain)
@gpu.jit(device=True)
def recursive(v): return recursive(v)
@gpu.jit(device=True)
def scratch(): return gpu.local.array(2, np.int8)[1:]
@gpu.jit(device=True)
def clear(x): x[0] = 0
@gpu.jit("float32(float32[:, :])", device=True)
def declared(x): return 1
@gpu.jit(device=True)
def partial(v):
    if v: return v
"""

REFUSED = {
    "y = [1, 2]": "cannot use a list",
    "y = {1: 2}": "dict or set",
    "x[:] = x[::-1]": "overwrite what it reads",
    "np.subtract(x[1:], x[:-1], x[1:])": "overwrite what it reads",
    "y = np.finfo(np.int8)": "not defined for",
    "x[::0] = 0": "step of a slice cannot be 0",
    "x[1j:] = 0": "bound is complex128",
    "x[1:] = gpu.local.array((2, 2), np.int8)": "more dimensions",
    "y = x[::2].reshape(2, 2)": "needs a C-contiguous array",
    "y = x[0].view(np.int8)": "cannot be viewed as int8",
    "y = np.sin(x)": "cannot allocate",
    "y = np.zeros(2)": "cannot call `np.zeros`",
    "raise ValueError(n)": "with constant text and numbers",
    "try: pass\nexcept Exception: pass": "cannot use `try`",
    "x[0] = (y := 1)": "cannot use `:=`",
    "a, *b = 1, 2": "a starred name",
    "with x: pass": r"construct \(With\)",
    "x[0] = x @ x": r"construct \(BinOp\)",
    "x[n / 2] = 0": "index must be an integer, but this is float64",
    "x[0, 0] = 0": "there are 2 indices",
    "n[0] = 0": "int64, not an array",
    "x[0] = x": "must be a number",
    "x += 1": "must be a number",
    "x[0] = x[1] & 1": r"not defined for \(float32, int64\)",
    "x.sort()": "method `sort`",
    "x[0] = np.sum(x, 0)": "one array of numbers, and no axis",
    "x[0] = gpu.fp8.cast(1)": "`fp8` of this(?s:.*)Fix: compute with",
    "x[0] = gpu.libdevice.sinf(1, 2)": r"write gpu.libdevice.sinf\(float32\)",
    "y = gpu.float32x4(1, 2)": "this vector has 4 items",
    "x[math.floor(x[0])] = 0": r"must be an integer(?s:.*)write int\(math.floor\(x\)\)",
    "y = None\nfor i in range(n): x[i] = y": "needs a value, but gets None",
    "y = range(n) == range(0)": "cannot compare ranges",
    "y = slice(n)[0]": "this is slice, not an array",
    "for i, v in enumerate((n, 0.5)): pass": "do not have one type",
    "def f(): return f()\nf()": "inner function cannot be recursive",
    "def f():\n    nonlocal n\n    n = 1": "cannot assign to `n` outside it",
    "def f(v=n): pass": "must be a literal",
    "del x[0]": r"construct \(Delete\)",
    "x.size = 1": "cannot set the attribute",
    "x['a'] = 1": "has no field 'a'",
    "y = gpu.local.array(1, RECORD)[0].text": "cannot use the field 'text'",
    "gpu.local.array(1, RECORD)[0] = 1": "stores int64 in record",
    "gpu.atomic.add(gpu.shared.array(1, RECORD).n, 0, 1)": "align=True",
    "gpu.atomic.xor(x, 0, 1)": "pass an array of int32",
    "gpu.atomic.add(gpu.shared.array((2, 2), np.int32), 0, 1)": "one index for each",
    "gpu.atomic.add(gpu.local.array(2, np.int32), 0, 1)": "cannot work on a local array",
    "y = Point(1)": "wrong arguments",
    "y = declared(x)": r"asks for \(float32\[:, :\]\)",
    "print(x)": "cannot print array",
    "print(f'{n:>5}')": "in this format",
    "print(1, file=None)": "only `sep` and `end`",
    "y = zip(x, x)": "directly in a `for`",
    "x[0] = np.median(x)": "cannot call `np.median`",
    "x[0] = plain(1)": "cannot call `plain`",
    "x[0] = pinned(1)": "declares types",
    "TABLE[0] = 1": "writes to a constant array",
    "clear(TABLE[1:])": "writes to a constant array",
    "y = gpu.const.array_like(LARGE)": "the limit for it is 65536",
    "y = WORDS[0]": "of dtype <U1",
    "x[0] = missing": "`missing` is not defined",
    "x[0] = 1j": "cannot become float32",
    "x[0] = n * 1j < 1": "not defined for",
    "x[0] = 0x10000000000000000": "64 bits",
    "x[0] = x.shape[1]": "out of range",
    "x[0] = (1, 2.5)[n]": "index must be a constant",
    "x[0] = n in n": "`in` needs a tuple",
    "a, b, c, d = range(n)": "cannot be unpacked",
    "y = gpu.ldcg(n, 0)": "cannot work on int64",
    "gpu.stcg(TABLE, 0, 1)": "writes to a constant array",
    "y = tuple(x)": "length of a tuple must be known",
    "y = np.asarray((1, 2))": "cannot make an array",
    "y = isinstance(n, 1)": "wrong arguments",
    "y = isinstance(partial(n), int)": "may be None",
    "for i in np.ndindex(x): pass": "wrong arguments",
    "for i in reversed(x, x): pass": "wrong arguments",
    "match n:\n    case (a, b): pass": "takes a value apart",
    "x[0] = math.sqrt(1, 2)": "not defined for",
    "x[0] = recursive(1)": "is recursive|calls itself on every path",
    "x[0] = recursive(1, 2)": "takes 1 positional argument",
    "y = scratch()": "gone once its function returns",
    "return n": "cannot return a value",
    "a, b = n": "cannot be unpacked",
    "y = x if n else 1": "in one case and int64 in the other",
    "y = 1\nif n: y = x\nx[0] = y": "on one path",
    "f = math.sin\nif n: f = math.cos\nx[0] = f(1.0)": "chosen at run time",
    "for i in range(x): pass": "one to three real numbers",
    "for i in range(0, n, 0): pass": "cannot be 0",
    "for i in n: pass": "cannot loop over int64",
    "for i in range(n): x[0] = later": "`later` is not defined",
    "gpu.grid(4)": "cannot have 4 dimensions",
    "gpu.syncthreads(1)": "wrong arguments",
    "gpu.local.array(x.size, np.int8)": r'specialize=\["x.shape"\]',
    "gpu.local.array(0, np.int8)": "cannot have the shape 0",
    "gpu.shared.array(4, np.int8, alignment=3)": "alignment cannot be 3",
    "gpu.shared.array(4, 'text')": "cannot have the dtype",
    "gpu.shared.array(10**12, np.int8)": "the limit (on sm_90 )?is 232448",
}


@both_targets
@pytest.mark.parametrize("body", REFUSED)
def test_unsupported_code_is_refused_at_its_line(body, arch, cache):
    text = f"{HELPERS}@gpu.jit\ndef kernel(x, n):\n    " + body.replace("\n", "\n    ")
    with pytest.raises(CompileError, match=REFUSED[body]) as error:
        define(text).kernel.entry(X, 1, arch=arch)
    where, _, underline, fix = str(error.value).splitlines()
    assert where.startswith("<cell") and "^" in underline and fix.startswith("Fix: ")
    assert not files_in(cache)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([[1.0]], "cannot take a list that holds a list"),
        ("mode", "name it in `specialize`"),
        ((X, [X]), "cannot take a list that holds a ndarray"),
        (X.astype(">f4"), "dtype >f4"),
        (np.zeros(1, [("a", object)]), "cannot take an array of dtype"),
        (np.ma.array(X), "masked"),
    ],
)
def test_unsupported_arguments(value, text):
    with pytest.raises(CompileError, match=r"argument `v`") as error:
        gpu.jit(lambda v: None).entry(value, arch="sm_90")
    assert text in str(error.value)


def test_calls_that_multiply_are_refused_quickly():
    lines = ["f0 = gpu.jit(lambda v: v * v, device=True)"]
    lines += [f"f{n + 1} = gpu.jit(lambda v: f{n}(f{n}(v)), device=True)" for n in range(22)]
    with pytest.raises(CompileError, match="with its calls written out"):
        kernel_of("x", "x[0] = f22(x[0])", before="\n".join(lines)).entry(X, arch="sm_90")


def test_too_many_numbers():
    with pytest.raises(CompileError, match="prints 33 numbers"):
        kernel_of("t", "print(t)").entry((1,) * 33, arch="sm_90")
    with pytest.raises(CompileError, match="the arguments take 40000 bytes"):
        kernel_of("t", "pass").entry(((1,) * 1000,) * 5, arch="sm_90")


@pytest.mark.parametrize(
    "options",
    [
        {"floats": "half"},
        {"max_registers": 0},
        {"max_registers": 32.0},
        {"launch_bounds": 2048},
        {"launch_bounds": ()},
        {"fastmath": {"nnan"}},
        {"link": ["a.cu"]},
        {"fn": "void(float32[:], int64)"},
        {"fn": "void(nonsense)"},
        {"fn": "void(("},
    ],
)
def test_bad_options(options):
    with pytest.raises(ConfigError, match=r"test_refusals.py:\d+: .*\nFix: "):
        gpu.jit(**options)(lambda x: None)


BARRIER_HELPERS = """
    @gpu.jit(device=True)
    def wait(): gpu.syncthreads()
    @gpu.jit(device=True)
    def guarded(skip):
        if skip: return
        gpu.syncthreads()
    @gpu.jit(device=True)
    def first_waits(x, n):
        gpu.syncthreads()
        for k in range(n): v = x[k] * gpu.threadIdx.x
        if n:
            if v > 0: return 1
        else: gpu.syncthreads()
        return 0
    @gpu.jit(device=True)
    def sign(v):
        if v < 0: return -1
        return 1
    """
HANGS = [
    "if t == 0: gpu.syncthreads()",
    "if t % 2: x[0] = 1\nelse: wait()",
    "if t: wait()\nelse: gpu.syncthreads()\nreturn",
    "for i in range(n):\n    if t:\n        if x[t]: continue\n        return\n    wait()",
    "t > 0 and gpu.syncthreads_count(1)",
]
#: Whether these hang depends on the block's size or on the data.
MAY_HANG = [
    "if t < 4: gpu.syncthreads()",
    "if x[t] > 0: x[0] = 1\nelse: wait()",
    "for i in range(gpu.grid(1), n, gpu.gridsize(1)): gpu.syncthreads()",
    "while t < n:\n    t += 32\n    gpu.syncthreads_or(1)",
    "for i in range(n):\n    gpu.syncthreads()\n    if i == t: break",
    "for i in range(n):\n    if i == t: continue\n    gpu.syncthreads()",
    "k = 1\nif t: k = 2\nfor i in range(k): gpu.syncthreads()",
    "k = 0\nfor i in range(n):\n    if k: gpu.syncthreads()\n    k = t",
    "for i in range(n):\n    if i and k: gpu.syncthreads()\n    k = t",
    "if gpu.atomic.add(x, 0, 1): gpu.syncthreads()",
    "if sign(t - 1) > 0: gpu.syncthreads()",
    "guarded(t > 4)\nassert n\nassert n\ngpu.syncthreads()",
    "if gpu.blockIdx.x: gpu.cg.this_grid().sync()",
    "if gpu.syncthreads_or(t): gpu.cg.this_grid().sync()",
]
SAFE = [
    "if t < n:\n    wait()\n    for i in range(n): gpu.syncthreads()",
    "if t >= n: return\nelse: gpu.syncthreads()\nx[t] = 0",
    "x[t] = first_waits(x, n)\nx[t] += 1",
    "if t >= n: return\ngpu.syncthreads()",
    "for i in range(n):\n    if x[t] > i: return\n    gpu.syncthreads()",
    "if x[gpu.blockIdx.x] > n: wait()",
    "for i in range(n):\n    gpu.syncthreads()\n    if i == t: continue\n    x[t] = 1",
    "for i in range(t, n, 32): x[i] = 0\nfor i in range(n):\n    if i % 2: gpu.syncthreads()",
    "while gpu.syncthreads_or(x[t] > 0): x[t] -= 1",
    "s = gpu.shared.array(1, np.int32)\ns[0] = x[0]\nwhile s[0] < n: gpu.syncthreads()",
    "for i in range(n):\n    for j in range(n):\n        if j == t: break\n    gpu.syncthreads()",
    "guarded(n > 4)\nif sign(n): guarded(t > 4)",
    "if t > n: return\nfor i in range(n): gpu.cg.this_grid().sync()",
]


def barrier_entry(body, options="", arch="sm_90"):
    kernel = kernel_of("x, n", f"t = gpu.threadIdx.x\n{body}", options, BARRIER_HELPERS)
    return kernel.entry(X, 1, arch=arch)


@both_targets
@pytest.mark.parametrize("body", HANGS)
def test_a_barrier_that_must_hang_is_refused(body, arch):
    with pytest.raises(CompileError, match=r"can hang: the condition on line \d+.*\n.*sync"):
        barrier_entry(f"{body}\nx[t] = 0", "lineinfo=True", arch)


@pytest.mark.parametrize("body", MAY_HANG)
def test_a_barrier_that_may_hang_is_checked_under_debug(body):
    assert (
        "is_same_barrier"
        in barrier_entry(f"{body}\nx[t] = 0", "debug=True").artifacts["cuda"].decode()
    )


@pytest.mark.parametrize("body", SAFE)
def test_a_barrier_that_all_threads_reach_is_accepted_and_needs_no_check(body):
    entry = barrier_entry(body, "debug=True")
    assert "bar." in entry.ptx and "is_same_barrier" not in entry.artifacts["cuda"].decode()


@pytest.mark.parametrize("body", [body for body in SAFE if "this_grid" not in body])
def test_a_barrier_that_all_threads_reach_is_accepted_on_vulkan(vulkan_gpu, body):
    words = instructions(barrier_entry(body, arch="vulkan").spirv)
    assert OPCODES["ControlBarrier"] in {each[0] & 0xFFFF for each in words}
