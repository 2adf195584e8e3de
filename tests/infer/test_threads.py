"""Threads working together: atomics, barriers, shared memory and random numbers."""

import ml_dtypes
import numpy as np
import pytest
from support.kernels import kernel_of, on_each_gpu

from warmjit import DeviceError, gpu
from warmjit.gpu import random

pytestmark = pytest.mark.usefixtures("any_gpu")

REDUCTIONS = {
    "add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum, "nanmin": np.minimum,
    "nanmax": np.maximum, "and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip


@on_each_gpu("dtype", ["i4", "u4", "i8", "u8", "f4", "f8"], quick=["i4", "u8", "f4"])
def test_atomics_in_global_and_shared_memory(dtype):
    names = list(REDUCTIONS)[: 6 if dtype[0] == "f" else 9]
    lines = [
        f"gpu.atomic.{name}({array}, ({n}, -1), x[t])"
        for n, name in enumerate(names)
        for array in ("out[0]", "tile")
    ]
    body = f"""
        t, tile = gpu.threadIdx.x, gpu.shared.array((9, 1), out.dtype)
        if t == 0: tile[:] = 70
        gpu.syncthreads()
        {"; ".join(lines)}
        gpu.syncthreads()
        if t == 0: out[1] = tile
        old[t] = gpu.atomic.exch(old, 64, t + 1)
        """
    x = (np.random.default_rng(0).integers(-20, 100, 64) | 6).astype(dtype)
    out, old = np.full((2, 9, 1), 70, dtype), np.zeros(65, dtype)
    kernel_of("out, old, x", body)[1, 64](out, old, x)
    expected = [REDUCTIONS[name].reduce(x, initial=70, dtype=dtype) for name in names]
    assert out[:, : len(names), 0].tolist() == [expected] * 2
    assert sorted(old) == list(range(65))


def test_many_blocks_race_for_the_extremes_of_floats():
    body = "t = gpu.grid(1)\ngpu.atomic.max(x, 0, t - 700)\ngpu.atomic.nanmin(x, 1, 700 - t)"
    x = np.array([-np.inf, np.nan], np.float32)
    kernel_of("x", body)[64, 32](x)
    assert x.tolist() == [1347, -1347]


@pytest.mark.parametrize("dtype", ["u4", "u8"])
def test_atomics_that_count_around(dtype):
    body = "gpu.atomic.inc(x, 0, 6)\ngpu.atomic.dec(x, 1, 6)"
    x = np.array([0, 99], dtype)
    kernel_of("x", body)[2, 20](x)
    assert x.tolist() == [40 % 7, (6 - 39) % 7]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_atomics_and_nans(dtype):
    names = ("min", "max", "nanmin", "nanmax")
    body = "\n".join(f"gpu.atomic.{name}(x, ({n}, t), y[t])" for n, name in enumerate(names))
    x = np.array([[np.nan, 1]] * 4, dtype)
    kernel_of("x, y", f"t = gpu.grid(1)\n{body}")[1, 2](x, np.array([2, np.nan], dtype))
    np.testing.assert_array_equal(x, [[np.nan, 1]] * 2 + [[2, 1]] * 2)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_atomics_on_halves(half):
    x = np.zeros(8, half)
    kernel_of("x", "gpu.atomic.add(x, 1, 2)\ngpu.atomic.sub(x, 2, 1)")[2, 32](x)
    assert x[:4].tolist() == [0, 128, -64, 0]


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_one_thread_wins_a_compare_and_swap(dtype):
    body = "t = gpu.grid(1)\nold[t] = gpu.atomic.cas(x, t % 2, -1, t)"
    x, old = np.array([-1, 7], dtype), np.zeros(64, dtype)
    kernel_of("x, old", body)[1, 64](x, old)
    assert old.tolist() == [7 if t % 2 else -1 if t == x[0] else x[0] for t in range(64)]
    assert x[0] % 2 == 0 and x[1] == 7


def test_fences_that_threads_meet_unequally_often():
    body = """
        t = gpu.grid(1)
        for _ in range(t):
            x[t] += 1
            gpu.threadfence()
        if t % 3: gpu.threadfence_block()
        gpu.threadfence_system()
        if gpu.atomic.add(done, 0, 1) == x.size - 1:
            gpu.threadfence()
            for value in x: done[1] += value
        """
    x, done = np.zeros(96, np.int32), np.zeros(2, np.int32)
    kernel_of("x, done", body)[3, 32](x, done)
    assert x.tolist() == list(range(96)) and done.tolist() == [96, x.sum()]


def test_the_votes_of_a_block():
    body = """
        t = gpu.threadIdx.x
        out[t] = gpu.syncthreads_count(t < 5), gpu.syncthreads_and(t), gpu.syncthreads_or(t == 39)
        """
    out = np.zeros((64, 3), np.int32)
    kernel_of("out", body)[1, 64](out)
    assert out.tolist() == [[5, 0, 1]] * 64


def test_threads_talk_through_global_memory():
    body = """
        t = gpu.threadIdx.x
        for _ in range(iterations):
            next_value = x[(t + 1) % x.size] + step[0]
            gpu.syncthreads()
            x[t] = next_value
            gpu.syncthreads()
        """
    x = np.arange(96)
    kernel_of("x, step, iterations", body)[1, 96](x, np.array([100]), 5)
    np.testing.assert_array_equal(x, np.roll(np.arange(96), -5) + 500)


@pytest.mark.parametrize("guard", ["if t >= x.size: return\nif x.size:", "if t < x.size:"])
def test_leaving_before_a_barrier(guard):
    lines = ["t, tile = gpu.threadIdx.x, gpu.shared.array(128, np.int64)", guard]
    lines += ["    tile[t] = x[t]", "    gpu.syncthreads()", "    x[t] = tile[x.size - 1 - t]"]
    x = np.arange(50)
    kernel_of("x", "\n".join(lines))[1, 128](x)
    assert x.tolist() == list(range(49, -1, -1))


@pytest.mark.parametrize(("static", "dynamic"), [(8, 1024), (8, 200_000), (15_001, 1024)])
def test_shared_memory_of_any_size(any_gpu, static, dynamic):
    body = """
        fixed, floats = gpu.shared.array(static, np.int32), gpu.shared.array(0, np.float32)
        words = gpu.shared.array(0, np.int64)[2:]
        t = gpu.threadIdx.x
        if t == 0:
            fixed[-1], floats[1], words[-1] = 3, 0.5, 7
        gpu.syncthreads()
        if t == 1:
            out[:] = fixed[-1], floats[1], floats[-2:].view(np.int64)[0], floats.size, words.size
        """
    if any_gpu == "vulkan":  # The same shares of what the device has, which can be 16 KiB.
        share = gpu.capabilities().max_shared_bytes / 232_448
        static, dynamic = max(int(static * share), 8), max(int(dynamic * share) // 8 * 8, 1024)
    out, kernel = np.zeros(5), kernel_of("out, static", body, "specialize='static'")
    spare = 12 if any_gpu == "vulkan" else 0  # SPIR-V has no empty array, so each has one item.
    kernel[1, 2, 0, dynamic](out, static)
    assert out.tolist() == [3, 0.5, 7, dynamic // 4, dynamic // 8 - 2]
    assert 0 <= kernel.entry(out, static).report["shared_bytes"] - static * 4 <= spare
    with pytest.raises(DeviceError, match=r"needs \d+ bytes of shared memory"):
        kernel[1, 2, 0, 2**20](out, static)


class Xoroshiro:
    """The generator as its authors describe it, one step at a time."""

    def __init__(self, state):
        self.a, self.b = map(int, state)

    def next(self):
        a, b = self.a, self.a ^ self.b
        result = (self.a + self.b) % 2**64
        self.a, self.b = ((a << 55 | a >> 9) ^ b ^ b << 14) % 2**64, (b << 36 | b >> 28) % 2**64
        return result

    def jump(self):
        a = b = 0
        for bit in range(128):
            if 0xD86B048B86AA9922_BEAC0467EBA5FACB >> bit & 1:
                a, b = a ^ self.a, b ^ self.b
            self.next()
        return a, b


def test_random_streams_lie_one_jump_apart():
    states = random.create_xoroshiro128p_states(11, seed=0).copy_to_host().tolist()
    assert states[0] == (0xE220A8397B1DCDAF,) * 2  # SplitMix64's first output.
    assert states[1:] == [Xoroshiro(state).jump() for state in states[:-1]]
    assert gpu.random.create_xoroshiro128p_states(2, 0, 5).copy_to_host().tolist() == states[5:7]
    for bad in [(1, 0.5), (1, 0, -1), (-1, 0)]:
        with pytest.raises(DeviceError, match="Fix: "):
            random.create_xoroshiro128p_states(*bad)


@on_each_gpu("floats", ["double", "single"], quick=[])
def test_random_numbers(floats):
    body = """
        t = gpu.grid(1)
        out[t, 0] = gpu.random.xoroshiro128p_uniform_float64(states, t)
        out[t, 1] = gpu.random.xoroshiro128p_uniform_float32(states, t)
        out[t, 2] = gpu.random.xoroshiro128p_normal_float32(states, t)
        out[t, 3] = gpu.random.xoroshiro128p_normal_float64(states, t)
        """
    states, out = random.create_xoroshiro128p_states(64, seed=-3), np.zeros((64, 4))
    streams = [Xoroshiro(state) for state in states.copy_to_host().tolist()]
    kernel_of("out, states", body, f"floats={floats!r}")[2, 32](out, states)
    uniform = np.array([[(each.next() >> 11) / 2**53 for _ in range(6)] for each in streams])
    assert out[:, 0].tolist() == uniform[:, 0].tolist()
    assert out[:, 1].tolist() == uniform[:, 1].astype("f4").tolist()
    normal = np.sqrt(-2 * np.log(uniform[:, 2::2])) * np.cos(2 * np.pi * uniform[:, 3::2])
    np.testing.assert_allclose(out[:, 2:], normal, atol=1e-5)
    assert states.copy_to_host().tolist() == [(each.a, each.b) for each in streams]
