"""Compiling kernels, which needs no GPU."""

import numpy as np
import pytest
from support.project import define

from warmjit import CompileError, ConfigError, gpu, jit

X = np.zeros(8, np.float32)


@pytest.fixture
def scale():
    @jit(target="cuda", specialize=["n"])
    def scale(x, n):
        x[gpu.grid(1)] *= n

    return scale


def test_an_entry_holds_every_stage(scale):
    entry = scale.entry(X, 3, arch="sm_90")
    assert (entry.target, str(entry.return_type), entry.spirv) == ("cuda", "none", None)
    assert entry.source == "def scale(x):\n    x[gpu.grid(1)] *= 3\n"
    assert b"__global__" in entry.artifacts["cuda"] and b"#include" not in entry.artifacts["cuda"]
    assert ".target sm_90" in entry.ptx and entry.cubin.startswith(b"\x7fELF")
    assert scale.entry(X[::2], n=3, arch="sm_90") is entry


def test_constants_and_architectures_get_their_own_cubins(scale):
    entries = [scale.entry(X, n, arch=arch) for n in (3, 4) for arch in ("sm_80", "sm_90")]
    assert len({entry.cubin for entry in entries}) == len({entry.key for entry in entries}) == 4


def test_a_device_functions_return_type_follows_the_constant():
    @jit(target="cuda", device=True, specialize=["flag"])
    def pick(v, flag):
        if flag:
            return np.float32(v)
        return np.int32(v)

    entries = [pick.entry(1.5, flag, arch="sm_90") for flag in (True, False)]
    assert [str(entry.return_type) for entry in entries] == ["float32", "int32"]
    assert entries[0].cubin != entries[1].cubin


def test_branches_that_could_never_unify_compile():
    @gpu.jit(specialize=["pair"])
    def kernel(x, pair):
        v = (x[0], x[1]) if pair else x[0]
        x[2] = v[1] if pair else v

    assert all(kernel.entry(X, pair, arch="sm_90").cubin for pair in (True, False))


KERNEL = """
    import os, sys
    if os.environ.get("NO_NVRTC"):
        sys.modules["cuda"] = sys.modules["nvidia"] = None
    import library, warmjit

    @gpu.jit
    def kernel(x):
        x[0] = library.helper(x[1])

    try:
        result = kernel.entry(np.ones(2), arch="sm_90").ptx
    except warmjit.WarmjitError as error:
        result = str(error)
    """
HELPER = "GAIN = 3\nhelper = gpu.jit(lambda v: v * GAIN, device=True)"


def test_callees_and_globals_are_in_the_key(project):
    project.write(main=KERNEL, library=HELPER)
    runs = [project.run(), project.run()]
    for old, new in [("GAIN = 3", "GAIN = 5"), ("v * GAIN", "v + GAIN")]:
        project.edit("library", old, new)
        runs.append(project.run())
    assert [run.counts for run in runs] == [(1, 0), (0, 1), (1, 0), (1, 0)]
    assert len({run.result for run in runs}) == 3
    assert runs[1].compilers == [] and "numba" not in runs[0].modules


def test_without_the_extra_stored_cubins_serve_and_a_miss_says_what_to_install(project):
    project.write(main=KERNEL, library=HELPER)
    assert project.run(NO_NVRTC="1").result.endswith("pip install '.[cuda]'")
    built, served = project.run(), project.run(NO_NVRTC="1")
    assert (served.result, served.counts) == (built.result, (0, 1))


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
TABLE = np.ones(2)
def plain(v): return v
import numba
pinned = jit(locals={"v": numba.uint8})(plain)
@gpu.jit(device=True)
def recursive(v): return recursive(v)
@gpu.jit(device=True)
def view(x): return x
@gpu.jit(device=True)
def partial(v):
    if v: return v
"""

REFUSED = {
    "y = [1, 2]": "cannot use a list",
    "y = {1: 2}": "dict or set",
    "x[1:] = 0": "cannot use a slice",
    "raise ValueError": "an exception",
    "with x: pass": r"construct \(With\)",
    "x[0] = x @ x": r"construct \(BinOp\)",
    "x[n / 2] = 0": "index must be an integer, but this is float64",
    "x[0, 0] = 0": "there are 2 indices",
    "n[0] = 0": "int64, not an array",
    "x[0] = x": "must be a number",
    "x += 1": "must be a number",
    "x[0] = x[1] & 1": r"not defined for \(float32, int64\)",
    "x[0] = x.sum()": "attribute `sum`",
    "x[0] = gpu.laneid": "attribute `laneid`",
    "x[0] = np.sum(x)": "cannot call `sum`",
    "x[0] = plain(1)": "cannot call `plain`",
    "x[0] = pinned(1)": "declares types",
    "x[0] = TABLE[0]": "global array `TABLE`",
    "x[0] = missing": "`missing` is not defined",
    "x[0] = 1j": "this complex",
    "x[0] = 0x10000000000000000": "64 bits",
    "x[0] = x.shape[1]": "out of range",
    "x[0] = (1, 2.5)[n]": "index must be a constant",
    "x[0] = n in (1, 2)": "need constants",
    "x[0] = math.sqrt(1, 2)": "not defined for",
    "x[0] = recursive(1)": "is recursive",
    "x[0] = recursive(1, 2)": "takes 1 positional argument",
    "y = view(x)": "cannot return an array",
    "y = partial(n)": "this path returns none",
    "return n": "cannot return a value",
    "a, b = n": "cannot be unpacked",
    "y = x if n else 1": "in one case and int64 in the other",
    "y = 1\nif n: y = x\nx[0] = y": "on one path",
    "f = math.sin\nif n: f = math.cos\nx[0] = f(1.0)": "chosen at run time",
    "for i in range(x[0]): pass": "one to three integers",
    "for i in range(0, n, 0): pass": "cannot be 0",
    "for i in n: pass": "cannot loop over int64",
    "while n: n -= 1\nelse: n = 1": "`else` clause",
    "for i in range(n): x[0] = later": "`later` is not defined",
    "gpu.grid(4)": "cannot have 4 dimensions",
    "gpu.syncthreads(1)": "wrong arguments",
    "gpu.local.array(x.size, np.int8)": r'specialize=\["x.shape"\]',
    "gpu.shared.array(0, np.int8)": "cannot have the shape 0",
    "gpu.shared.array(4, 'text')": "cannot have the dtype",
    "gpu.shared.array(10**12, np.int8)": "the limit is 49152",
}


@pytest.mark.parametrize("body", REFUSED)
def test_unsupported_code_is_refused_at_its_line(body, cache):
    text = f"{HELPERS}@gpu.jit\ndef kernel(x, n):\n    " + body.replace("\n", "\n    ")
    with pytest.raises(CompileError, match=REFUSED[body]) as error:
        define(text).kernel.entry(X, 1, arch="sm_90")
    where, _, underline, fix = str(error.value).splitlines()
    assert where.startswith("<cell") and "^" in underline and fix.startswith("Fix: ")
    assert not cache.exists()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([1.0], "cannot take this list"),
        ("mode", "name it in `specialize`"),
        ((X, X), "cannot take this ndarray"),
        (1j, "cannot take this complex"),
        (X.astype(">f4"), "dtype >f4"),
        (X.astype("f2"), "dtype float16"),
        (np.zeros(()), "0-dimensional"),
        (np.ma.array(X), "masked"),
    ],
)
def test_unsupported_arguments(value, text):
    with pytest.raises(CompileError, match=r"argument `v`") as error:
        gpu.jit(lambda v: None).entry(value, arch="sm_90")
    assert text in str(error.value)


def test_unknown_architectures(scale):
    with pytest.raises(ConfigError, match='like "sm_90"'):
        scale.entry(X, 1, arch="hopper")
    with pytest.raises(CompileError, match=r"cannot compile for sm_12\.\nFix: .*sm_90"):
        scale.entry(X, 1, arch="sm_12")
    with pytest.raises(CompileError, match="cannot compile for sm_80a"):
        scale.entry(X, 1, arch="sm_80a")


def test_a_kernel_needs_its_source():
    scope = {}
    exec("def kernel(): pass", scope)
    with pytest.raises(CompileError, match="source of `kernel` is missing"):
        gpu.jit(scope["kernel"]).entry(arch="sm_90")


def test_cpu_code_cannot_call_gpu_code():
    helper = gpu.jit(lambda: 1, device=True)
    with pytest.raises(CompileError, match="is a GPU function"):
        jit(lambda: helper())()
