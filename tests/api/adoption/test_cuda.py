"""Unmodified numba.cuda programs, under `warmjit run --cuda` and in numba's simulator."""

import json
import textwrap

import pytest
from support.project import Project, python

from warmjit.gpu import _xoroshiro

PROGRAM = """
    import math
    import numba, numpy as np
    from numba import cuda, float32
    from numba.cuda.cudadrv.devicearray import DeviceNDArray
    from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

    @numba.njit
    def square(x):
        return x * x

    @cuda.jit(cuda.void(float32[:], cuda.int64), cache=True, some_new_option=1)
    def fill(out, n):
        tile = cuda.shared.array(4, float32)
        tile[cuda.threadIdx.x] = square(cuda.grid(1)) + math.floor(0.5)
        cuda.syncthreads()
        out[cuda.grid(1)] = tile[n - cuda.threadIdx.x]

    @numba.vectorize(["float32(float32)"], target="cuda")
    def negated(x):
        return -x

    out = cuda.device_array(4, np.float32)
    assert isinstance(out, DeviceNDArray) and cuda.is_available()
    fill[1, 4](out, 3)
    result = negated(out).copy_to_host().tolist()
    """
REPORT = """
    import json, warmjit
    print(json.dumps([result, warmjit.stats().compiles, warmjit.stats().disk_hits]))
    """
EXPECTED = [-9, -4, -1, 0]


@pytest.fixture
def plain(tmp_path):
    project = Project(tmp_path / "plain", header="")
    project.write(main=PROGRAM + REPORT)
    return project


def warmjit(project, *words, **env):
    done = python("-m", "warmjit", *words, cwd=project.folder, **env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_program_runs_unchanged_and_is_cached(plain, vulkan_gpu):
    runs = [json.loads(warmjit(plain, "run", "--cuda", "main.py")) for _ in range(2)]
    assert runs == [[EXPECTED, 2, 0], [EXPECTED, 0, 2]]


def test_adopt_reaches_this_process_and_its_children(plain, vulkan_gpu):
    plain.write(
        parent="""
        import subprocess, sys, warmjit
        warmjit.adopt(cuda=True)
        warmjit.adopt(cuda=True)
        import main
        warmjit.adopt(cuda=True)
        subprocess.run([sys.executable, "main.py"], check=True)
        """
    )
    done = python("parent.py", cwd=plain.folder)
    runs = [*map(json.loads, done.stdout.splitlines())]
    assert runs == [[EXPECTED, 2, 0], [EXPECTED, 0, 2]], done.stderr


def test_pytest_and_precompile_take_the_option_too(plain, vulkan_gpu, tmp_path):
    plain.write(
        kernels="from numba import cuda\n@cuda.jit\ndef one(out):\n    out[0] = 1",
        test_it="""
        import numpy as np, kernels
        def test_one():
            kernels.one[1, 1](out := np.zeros(1))
            assert out[0] == 1
        """,
    )
    done = python("-m", "pytest", "-q", "--warmjit-cuda", "test_it.py", cwd=plain.folder)
    assert "1 passed" in done.stdout and "0 hits, 1 compile" in done.stdout
    assert "1 compiled" in warmjit(plain, "precompile", "--cuda", "--arch", "sm_90", "-j1")


def test_adopting_too_late_is_an_error():
    done = python("-c", "import numba.cuda, warmjit; warmjit.adopt(cuda=True)")
    assert "has been imported already" in done.stderr and "warmjit run --cuda" in done.stderr


def test_every_served_name_exists_and_a_missing_one_has_a_fix(plain):
    plain.write(
        main="""
        import importlib, numba.cuda
        from warmjit.gpu._numba_cuda.modules import MODULES
        for name in MODULES:
            exec(f"from {name} import *")
        print(len(MODULES), numba.cuda.implementation)
        numba.cuda.nvvm
        """
    )
    done = python("-m", "warmjit", "run", "--cuda", "main.py", cwd=plain.folder)
    assert done.stdout.split()[1:] == ["warmjit"], done.stderr
    assert "no attribute 'nvvm'\nFix: run this program without `--cuda`" in done.stderr


def test_no_module_of_the_installed_package_gets_mixed_in():
    done = python("-m", "warmjit", "run", "--cuda", "-c", "import numba.cuda.cudadrv.nvvm")
    assert "no module 'numba.cuda.cudadrv.nvvm'\nFix: run this program without" in done.stderr


def test_without_the_option_numba_cuda_is_left_alone(plain):
    code = "from numba import cuda; print(cuda.jit.__module__)"
    assert warmjit(plain, "run", "-c", code).startswith("numba.")
    simulated = warmjit(plain, "run", "--cuda", "-c", code, NUMBA_ENABLE_CUDASIM="1")
    assert simulated.startswith("numba.cuda.simulator")


def test_the_simulator_runs_our_kernels_as_python(project):
    project.write(
        main="""
        import sys
        from warmjit.gpu import grid, random, threadIdx
        frames, declare = set(), gpu.shared.array

        @gpu.jit(device=True)
        def scaled(x, by=2):
            frames.add(sys._getframe().f_code.co_name)
            return by * x

        @gpu.jit(tune={"bias": [10, 20]})
        def fill(out, *, bias):
            tile = declare(4, gpu.float32)
            other = declare(4, gpu.float32)
            tile[threadIdx.x], other[threadIdx.x] = scaled(grid(1)) + bias, 0
            gpu.syncthreads()
            gpu.atomic.add(out, gpu.grid(1), tile[gpu.blockDim.x - 1 - gpu.threadIdx.x])

        @jit(target="cuda", specialize=["n"])
        def draw(out, states, n):
            if gpu.grid(1) < n:
                out[gpu.grid(1)] = random.xoroshiro128p_uniform_float32(states, gpu.grid(1))

        out, drawn = gpu.to_device(np.zeros(4)), np.zeros(2, np.float32)
        fill[1, 4, gpu.stream()](out)
        draw.launch(drawn, random.create_xoroshiro128p_states(2, seed=1), 2, threads=2).join()
        result = [out.copy_to_host(), drawn, gpu.is_available(), sorted(frames)]
        """
    )
    simulated = project.run(NUMBA_ENABLE_CUDASIM="1")
    out, drawn, *rest = simulated.result
    assert (out, rest, simulated.counts) == ([16, 14, 12, 10], [True, ["scaled"]], (0, 0))
    first_words = _xoroshiro.streams(seed=1, first=0, count=2).sum(axis=1)
    assert drawn == pytest.approx(first_words / 2**64)


def test_the_simulator_stops_at_a_breakpoint_and_names_what_it_lacks(project):
    text = """
        from warmjit import gpu
        @gpu.jit
        def kernel(n):
            index = gpu.grid(1) + n
            breakpoint()
        sys.breakpointhook = lambda: print(sys._getframe(1).f_locals["index"])
        kernel[1, 1](41)
        gpu.Arena
        """
    done = python("-c", "import sys" + textwrap.dedent(text), NUMBA_ENABLE_CUDASIM="1")
    assert done.stdout == "41\n" and "Fix: unset NUMBA_ENABLE_CUDASIM" in done.stderr
