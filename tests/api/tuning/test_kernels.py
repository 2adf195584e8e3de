"""Tuning of kernels, on each back end."""

import numpy as np
import pytest
from support.dispatch import repeat
from support.project import define

import warmjit
from warmjit import ConfigError, DeviceError, WarmjitWarning, gpu
from warmjit._api.tuning import gpu_bench
from warmjit._driver.runtime.device import OutOfMemory

ADD = """
@gpu.jit(**OPTIONS)
def add(x, by, each):
    first = gpu.grid(1) * each
    for i in range(first, min(first + each, len(x))):
        x[i] += by
"""


def add_with(**options):
    return define(ADD, OPTIONS=options).add


def trials():
    return warmjit.stats().trials


def covering(size):
    return lambda each: (-(-size // (each * 32)), 32)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr("warmjit._api.tuning.measuring.usable_cores", lambda: 2)
    monkeypatch.setattr("warmjit._api.workers.building._MAX_WORKERS", 0)
    monkeypatch.setattr("warmjit._api.tuning.ranking._MAX_ROUNDS", 5)


@pytest.mark.parametrize("place", [gpu.to_device, np.asarray])
def test_the_geometry_follows_the_tuned_values_and_the_launch_runs_once(any_gpu, place):
    add, x, before = add_with(tune={"each": [1, 2, 4]}), place(np.zeros(300, "f4")), trials()
    for count in (1, 2, 3):
        add[covering(300)](x, np.float32(1))
        assert np.asarray(gpu.to_device(x).copy_to_host()).tolist() == [count] * 300
    tuning = add[covering(300)].tuning(x, np.float32(1))
    assert tuning == add.tuning(x, np.float32(1)) and trials() == before + 3
    assert all(each.seconds > 0 and not each.rejected for each in tuning.trials)
    assert add_with(tune={"each": [1, 2, 4]})[covering(300)].tuning(x, np.float32(1)) == tuning
    assert trials() == before + 3


def test_the_extension_repeats_tuned_launches_with_their_present_geometry(cuda_gpu):
    add, counts = add_with(tune={"each": [1, 2]}), []
    for size in (300, 400, 600):
        x, before = gpu.to_device(np.zeros(size, int)), trials()
        repeat(add, lambda x=x, size=size: add[covering(size)](x, 1))
        repeat(add, lambda x=x: add[20, 32](x, 1))
        repeat(add, lambda x=x, size=size: add[covering(size)](x, 1, 2))
        assert x.copy_to_host().tolist() == [9] * size
        counts.append(trials() - before)
    assert counts == [2, 0, 2]


def test_each_block_has_a_tuning_of_its_own(any_gpu):
    add, x = add_with(tune={"each": [4, 1]}), gpu.to_device(np.zeros(128, "i4"))
    for _ in range(3):
        add[1, 128](x, 1)
    with pytest.warns(WarmjitWarning, match="each=1: its results differ"):
        for _ in range(3):
            add[1, 32](x, 1)
    for block in (128, 128, 32, 32):
        add[lambda block=block: (1, block)](x, 1)
    assert x.copy_to_host().tolist() == [10] * 128


def test_launch_tunes_its_block(any_gpu):
    add = add_with(tune={"block": [32, 64]}, specialize=["each"])
    x, before = gpu.to_device(np.zeros(200, "i4")), trials()
    with pytest.raises(ConfigError, match="no such launch yet"):
        add.tuning(x, 1, 1)
    for _ in range(3):
        add.launch(x, 1, 1, threads=200).join()
    add.forall(200)(x, 1, 1)
    add[7, 32](x, 1, 1)
    assert x.copy_to_host().tolist() == [5] * 200 and trials() == before + 2
    assert add.tuning(x, 1, 1, threads=200).best["block"] in (32, 64)


def test_the_threads_of_launch_can_follow_the_tuned_values(any_gpu):
    add, x = add_with(tune={"each": [1, 4], "block": [32, 64]}), [0] * 200
    add.launch(x, 1, threads=lambda each: -(-200 // each)).join()
    assert x == [1] * 200 and len(add.tuning(x, 1).trials) == 4


def test_a_candidate_that_cannot_be_launched_or_covers_too_little_is_rejected(any_gpu):
    add, x = add_with(tune={"each": [1, 2, 3]}), gpu.to_device(np.zeros(64, "i4"))
    blocks = {1: 64, 2: 5000, 3: 2}
    with pytest.warns(WarmjitWarning, match=r"each=2: it cannot be launched(.|\n)*each=3: its res"):
        add[lambda each: (1, blocks[each])](x, 1)
    assert x.copy_to_host().tolist() == [1] * 64


def test_a_wrong_function_for_the_geometry_is_explained(any_gpu):
    add, x = add_with(tune={"each": [1, 2]}), np.zeros(4, "i4")
    with pytest.raises(DeviceError, match=r"takes `size`, which is no constant(.|\n)*among: each"):
        add[lambda size: (1, 4)](x, 1)
    with pytest.raises(DeviceError, match="needs a grid and a block"):
        add[lambda: 4](x, 1)
    with pytest.raises(ZeroDivisionError):
        add[lambda each: (1 // 0, 4)](x, 1)
    assert not x.any()


def test_no_trial_runs_in_a_capture(any_gpu):
    add, x, before = add_with(tune={"each": [1, 2]}), gpu.to_device(np.zeros(64, "i4")), trials()
    with pytest.warns(WarmjitWarning, match="a graph is being recorded"), gpu.capture() as graph:
        add[covering(64)](x, 1)
    assert trials() == before
    add[covering(64)](x, 1)
    with gpu.capture() as tuned:
        add[covering(64)](x, 1)
    graph.launch(), tuned.launch()
    assert x.copy_to_host().tolist() == [3] * 64 and trials() == before + 2


def test_arrays_that_overlap_do_so_in_trials_too(any_gpu):
    @gpu.jit(tune={"forward": [True, False]})
    def shift(out, x, forward):
        for i in range(len(x)):
            at = i if forward else len(x) - 1 - i
            out[at] = x[at]

    data = gpu.to_device(np.arange(5, dtype="i4"))
    with pytest.warns(WarmjitWarning, match="forward=False: its results differ"):
        shift[1, 1](data[1:], data[:-1])
    assert data.copy_to_host().tolist() == [0] * 5


def test_copies_that_do_not_fit_leave_the_reference(any_gpu, monkeypatch):
    def refuse(*args):
        raise OutOfMemory("full")

    monkeypatch.setattr(gpu_bench.GpuBench, "_add_region", refuse)
    add, x = add_with(tune={"each": [1, 2]}), gpu.to_device(np.zeros(64, "i4"))
    with pytest.warns(WarmjitWarning, match="do not fit in the GPU's memory"):
        add[covering(64)](x, 1)
    assert x.copy_to_host().tolist() == [1] * 64


def test_a_kernel_that_prints_does_so_once(any_gpu, capfd):
    @gpu.jit(tune={"n": [1, 2]})
    def greet(n):
        print("hello")

    with pytest.warns(WarmjitWarning, match="it prints"):
        greet[1, 1]()
    assert capfd.readouterr().out == "hello\n"


def test_an_indirect_launch_uses_the_reference(any_gpu):
    add, x = add_with(tune={"each": [2, 1]}), gpu.to_device(np.zeros(64, "i4"))
    with pytest.warns(WarmjitWarning, match="an indirect launch is not tuned"):
        add.indirect(gpu.to_device(np.ones(3, "u4")), block=32)(x, 1)
    assert x.copy_to_host().tolist() == [1] * 64


def test_a_warm_process_launches_the_winner_without_a_compiler(vulkan_gpu, project):
    launch = "x = np.zeros(64, 'i4')\nadd[lambda each: (2 // each, 32)](x, 1)\nresult = x.sum()"
    project.write(main="OPTIONS = {'tune': {'each': [1, 2]}}" + ADD + launch)
    cold, warm = project.run(), project.run()
    assert (cold.result, cold.compiles, cold.trials) == (64, 2, 2)
    assert (warm.result, warm.counts, warm.trials, warm.compilers) == (64, (0, 1), 0, [])
