"""Compiling kernels, which needs no GPU."""

import re

import numpy as np
import pytest
from support.kernels import kernel_of

from warmjit import CompileError, ConfigError, gpu, jit
from warmjit._codegen.cuda import clamps
from warmjit._codegen.cuda.nvrtc import Nvrtc, Output
from warmjit._driver import nvrtc_wheels
from warmjit._program.architectures import CudaArch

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
    assert re.search(r"Fix: .* install .*'nvidia-cuda-nvrtc", project.run(NO_NVRTC="1").result)
    built, served = project.run(), project.run(NO_NVRTC="1")
    assert (served.result, served.counts) == (built.result, (0, 1))


def test_unknown_architectures(scale):
    with pytest.raises(ConfigError, match='like "sm_90"'):
        scale.entry(X, 1, arch="hopper")
    with pytest.raises(CompileError, match=r"cannot compile for sm_12\.\nFix: .*sm_90"):
        scale.entry(X, 1, arch="sm_12")
    with pytest.raises(CompileError, match="cannot compile for sm_80a"):
        scale.entry(X, 1, arch="sm_80a")


def test_a_kernel_that_cannot_be_recovered_needs_its_source():
    scope = {}
    exec("def kernel(): import math", scope)
    with pytest.raises(CompileError, match="source of `kernel` is missing"):
        gpu.jit(scope["kernel"]).entry(arch="sm_90")


def test_cpu_code_cannot_call_gpu_code():
    helper = gpu.jit(lambda: 1, device=True)
    with pytest.raises(CompileError, match="is a GPU function"):
        jit(lambda: helper())()


def test_every_architecture_compiles_the_whole_vocabulary():
    body = """
        tile = gpu.shared.array(0, np.float16)
        tile[gpu.laneid] = gpu.shfl_xor_sync(-1, tile[0] * tile[1], gpu.match_any_sync(-1, 1))
        gpu.nanosleep(gpu.syncthreads_count(True))
        gpu.cg.this_grid().sync()
        print(gpu.atomic.add(tile, 0, 1), gpu.atomic.nanmax(x, 0, 1))
        """
    kernel = kernel_of("x", body, "debug=True")
    with pytest.raises(CompileError) as error:
        kernel.entry(X, arch="sm_99")
    named = re.findall(r"sm_\d+", str(error.value).partition("Fix")[2].partition(".")[0])
    assert {"sm_75", "sm_90"} < set(named)
    named = [arch for arch in named if int(arch[3:]) >= 70]
    for arch in [*named, "sm_90a"]:
        assert f".target {arch}" in kernel.entry(X, arch=arch).ptx


@pytest.mark.parametrize(
    ("body", "options", "lacks", "has", "text"),
    [
        ("x[0] = gpu.bfloat16(1)", "", "sm_75", "sm_80", "bfloat16 needs sm_80"),
        ("gpu.shared.array(2**15, np.int32)[0] = 1", "", "sm_86", "sm_80", "on sm_86 is 101376"),
        ("pass", "launch_bounds=(64, 2, 2)", "sm_89", "sm_90", "third launch bound needs sm_90"),
    ],
)
def test_a_feature_that_an_architecture_lacks(body, options, lacks, has, text):
    kernel = kernel_of("x", body, options)
    assert kernel.entry(X, arch=has).cubin
    with pytest.raises(CompileError, match=text):
        kernel.entry(X, arch=lacks)


def test_a_huge_constant_is_not_unrolled():
    body = """
        for i in range(n):
            for j in range(16):
                for k in range(16):
                    x[(i + j + k) % 8] += 1
        """
    entry = kernel_of("x, n", body, "specialize='n'").entry(X, 10**15, arch="sm_90")
    assert entry.source.count("for ") >= 2 and len(entry.artifacts["cuda"]) < 8000


def test_deep_loops_do_not_stall_the_front_end():
    lines = [f"{'    ' * n}for i{n} in range(x.size):" for n in range(9)]
    body = "\n".join(["count = 0", *lines, f"{'    ' * 9}count += 1", "x[count] = 1"])
    assert kernel_of("x", body).entry(X, arch="sm_90").cubin


def test_a_clamp_is_hidden_from_an_assembler_that_gets_it_wrong():
    body = "x[1] = len(x[:3])\nx[2] = 5 if len(x[:3]) == 3 else 9"
    entry = kernel_of("x", body).entry(X, arch="sm_90")
    assert not clamps.is_affected(Output(entry.ptx.encode(), entry.cubin, ""))
    nvrtc = Nvrtc(nvrtc_wheels.chosen(CudaArch(90)).library, "")
    plain = nvrtc.compile(entry.artifacts["cuda"].decode(), "sm_90", [])
    assert clamps.is_affected(plain) == ((12, 5) <= nvrtc.version < (13, 4))
    hidden = nvrtc.compile(entry.artifacts["cuda"].decode(), "sm_90", ["-DHIDE_CLAMPS"])
    assert not clamps.is_affected(hidden)


@pytest.mark.parametrize(("size", "alignment"), [(49136, 32), (49000, 1024), (49152, 16)])
def test_shared_arrays_near_the_static_limit(size, alignment):
    body = f"""
        tile = gpu.shared.array({size}, np.uint8, alignment={alignment})
        tile[gpu.grid(1)] = 1
        gpu.cg.this_grid().sync()
        x[0] = tile[gpu.grid(1) + 1]
        """
    assert kernel_of("x", body).entry(X, arch="sm_90").report["shared_bytes"] == size
