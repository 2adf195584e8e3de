"""Kernels for the GPUs before sm_75, which only NVRTC 12 compiles for."""

import os

import numpy as np
import pytest
from support import emulator
from support.kernels import kernel_of

from warmjit import CompileError
from warmjit._driver import nvrtc_wheels

X = np.zeros(8, np.float32)
HAS_NVRTC_12 = any(wheel.release[0] == 12 for wheel in nvrtc_wheels.installed())
needs_nvrtc_12 = pytest.mark.skipif(
    not HAS_NVRTC_12 and not os.environ.get("NEEDS_NVRTC_12"), reason="needs the cuda12 extra"
)
EARLY_RETURN = "if x[gpu.threadIdx.x]:\n    return\ngpu.syncthreads()\nx[0] = 1"
FEATURES = [
    ("gpu.nanosleep(1)", "sm_62", "sm_70", "`gpu.nanosleep` needs sm_70"),
    ("x[0] = gpu.match_any_sync(-1, x[1])", "sm_60", "sm_70", "match_any_sync` needs sm_70"),
    ("x[0] = gpu.match_all_sync(-1, 1)[0]", "sm_60", "sm_70", "match_all_sync` needs sm_70"),
    ("gpu.cg.this_grid().sync()", "sm_53", "sm_60", "whole grid needs sm_60"),
    ("gpu.atomic.add(gpu.shared.array(2, np.float16), 0, 1)", "sm_61", "sm_70", "16-bit floats"),
    ("gpu.shared.array(2**14, np.int32)[0] = 1", "sm_60", "sm_70", "on sm_60 is 49152"),
    ("gpu.syncwarp()", "sm_60-indirect", "sm_70-indirect", "a warp operation needs sm_70"),
    (EARLY_RETURN, "sm_60-indirect", "sm_60", "before a barrier needs sm_70"),
]


@pytest.mark.parametrize(("body", "lacks", "has", "text"), FEATURES)
def test_a_feature_that_an_older_gpu_lacks_is_refused(body, lacks, has, text):
    with pytest.raises(CompileError, match=text):
        kernel_of("x", body).entry(X, arch=lacks)


@needs_nvrtc_12
@pytest.mark.parametrize(("body", "lacks", "has", "text"), FEATURES)
def test_each_feature_compiles_for_the_first_gpu_that_has_it(body, lacks, has, text):
    assert kernel_of("x", body).entry(X, arch=has).cubin


def test_older_gpus_take_fewer_bytes_of_arguments():
    with pytest.raises(CompileError, match="limit on sm_61 is 4096"):
        kernel_of("x, t", "x[0] = t[0]").entry(X, (1.0,) * 520, arch="sm_61")


@pytest.mark.skipif(HAS_NVRTC_12, reason="needs NVRTC 13 alone")
def test_nvrtc_13_names_the_extra_for_older_gpus():
    with pytest.raises(CompileError, match=r"cannot compile for sm_70\.\nFix: .*`cuda12` extra"):
        kernel_of("x", "pass").entry(X, arch="sm_70")


@needs_nvrtc_12
def test_the_oldest_gpu_has_stand_ins_for_float16_and_for_atomics_on_float64(monkeypatch):
    body = """
        i = gpu.grid(1)
        a, b, c = h[0, i], h[1, i], h[2, i]
        out[0, i], out[1, i], out[2, i], out[3, i] = a + b, a - b, a * b, gpu.fp16.hfma(a, b, c)
        gpu.atomic.add(total, 0, 0.5)
        gpu.atomic.sub(total, 1, 2.0)
        gpu.atomic.add(counts, 0, 1)
        """
    h = np.random.default_rng(0).normal(size=(3, 256)).astype(np.float16)
    # This product is halfway between two float16 values, and float32 would lose the addend.
    h[:, 0] = 683, 3, 2.0**-24
    out, total, counts = np.zeros((4, 256), np.float16), np.zeros(2), np.zeros(1, np.int32)
    with emulator.installed(monkeypatch, capability=50, version=12020):
        kernel_of("h, out, total, counts", body)[1, 256](h, out, total, counts)
    a, b, c = h.astype(np.float64)
    assert (out == np.float16([a + b, a - b, a * b, a * b + c])).all() and out[3, 0] == 2050
    assert (total.tolist(), counts[0]) == ([128, -512], 256)
