"""`vectorize`, `guvectorize` and `reduce` on a GPU."""

import math
import pickle

import numpy as np
import pytest

import warmjit
from warmjit import gpu


def ramp(*shape, dtype=np.float32):
    return np.arange(math.prod(shape), dtype=dtype).reshape(shape)


def weighted(*signatures):
    return warmjit.vectorize([*signatures], target="gpu")(lambda x, y: 10 * x + y)


@pytest.mark.parametrize(
    "x, y",
    [
        (ramp(300), ramp(300)),
        (ramp(2, 3, 4), ramp(2, 3, 4)),
        (ramp(2, 1, 4), ramp(3, 1)),
        (ramp(4, 3).T, ramp(3, 8)[:, ::2]),
        (ramp(3), 2),
        (ramp(), ramp(2, 2)),
        (ramp(0, 3), ramp(3)),
    ],
)
def test_a_ufunc_broadcasts_as_numpy_does(any_gpu, x, y):
    ufunc = weighted("float32(float32, float32)")
    np.testing.assert_array_equal(ufunc(x, y), 10 * x + y, strict=True)
    on_gpu = ufunc(gpu.to_device(x), y)
    assert isinstance(on_gpu, gpu.DeviceArray)
    np.testing.assert_array_equal(on_gpu.copy_to_host(), 10 * x + y, strict=True)


def test_outputs_may_be_given_on_either_side_and_may_be_an_input(any_gpu):
    ufunc, stream = weighted("float32(float32, float32)"), gpu.stream()
    out, whole = np.zeros(3, np.float32), gpu.to_device(ramp(6))
    assert ufunc(ramp(3), 1, out=out, stream=stream) is out and out.tolist() == [1, 11, 21]
    part = whole[::2]
    assert ufunc(part, 1, part) is part
    assert whole.copy_to_host().tolist() == [1, 1, 21, 3, 41, 5]
    with pytest.raises(ValueError, match=r"float32 with shape \(3,\)"):
        ufunc(ramp(3), 1, out=np.zeros(3))


def test_the_signature_that_converts_least_is_chosen(any_gpu):
    ufunc = weighted("int32(int32, int32)", "float32(float32, float32)", "(float64, float64)")
    for x, y, dtype in [
        (ramp(2, dtype="i4"), 1, "i4"),
        (ramp(2), 0.5, "f4"),
        (ramp(2), ramp(2, dtype="f8"), "f8"),
        (ramp(2, dtype="i2"), ramp(2, dtype="i2"), "i4"),
        (1.0, 2.0, "f8"),
    ]:
        expected = np.atleast_1d(10 * x + y).astype(dtype)
        np.testing.assert_array_equal(ufunc(x, y), expected, strict=True)
    with pytest.raises(TypeError, match=r"no signature .* takes \(complex64, int\)"):
        ufunc(ramp(2, dtype="c8"), 1)


def test_a_ufunc_without_signatures_takes_each_calls_types(any_gpu):
    ufunc = gpu.vectorize(lambda x, y: x > y)
    assert ufunc(ramp(3), 1).tolist() == [False, False, True]
    assert ufunc([1, 5], [2, 2]).tolist() == [False, True]


def test_a_generalized_ufunc_loops_over_the_outer_axes(any_gpu):
    @warmjit.guvectorize(
        ["void(f4[:, :], f4[:], f4, f4[:], f4[:])"], "(m,n),(n),()->(m),()", target="gpu"
    )
    def product(matrix, vector, bias, out, total):
        total[0] = 0
        for i in range(matrix.shape[0]):
            out[i] = bias
            for j in range(matrix.shape[1]):
                out[i] += matrix[i, j] * vector[j]
            total[0] += out[i]

    for matrix, vector, bias in [
        (ramp(2, 3), ramp(3), 1),
        (ramp(4, 2, 3), ramp(3), ramp(4)),
        (ramp(2, 2, 2, 3), ramp(2, 2, 3), ramp(2, 2)),
        (ramp(5, 1, 2, 3), ramp(4, 3), 2),
    ]:
        expected = (matrix @ vector[..., None])[..., 0] + np.float32(bias)[..., None]
        out, total = product(matrix, vector, bias)
        np.testing.assert_array_equal(out, expected, strict=True)
        np.testing.assert_array_equal(total, expected.sum(-1), strict=True)
    with pytest.raises(ValueError, match=r"argument 2 has the shape \(4,\)"):
        product(ramp(2, 3), ramp(4), 0)
    with pytest.raises(TypeError, match="takes 3 inputs and 2 outputs"):
        product(ramp(2, 3), ramp(3), 0, out=ramp(2))


def test_a_vector_of_one_item_can_stand_for_a_scalar(any_gpu):
    @gpu.guvectorize("void(f4[:], f4[:], f4[:])", "(n),()->(n)")
    def shifted(x, by, out):
        for i in range(len(x)):
            out[i] = x[i] + by[0]

    assert shifted(ramp(2), ramp(1) + 5).tolist() == shifted(ramp(2), 5).tolist() == [5, 6]


def test_a_generalized_ufunc_keeps_what_it_does_not_write(any_gpu):
    @gpu.guvectorize("void(f4[:], f4[:])", "(n)->(n)")
    def first(x, out):
        out[0] = x[0]

    out = np.full((2, 2), 9, np.float32)
    assert first(ramp(2, 2), out) is out and out.tolist() == [[0, 9], [2, 9]]


@pytest.mark.parametrize(
    "signatures, layout, words",
    [
        (["f4(f4[:], f4[:])"], "(n)->(n)", "cannot return a value"),
        (["void(f4, f4[:])"], "(n)->(n)", r"does not suit \(n\)->\(n\)"),
        (["void(f4[:], f4)"], "(n)->()", "does not suit"),
        ([], "(n)->(n)", "needs signatures"),
        (["void(f4[:], f4[:])"], "(n)->(m)", "dimension `m`"),
    ],
)
def test_a_wrong_declaration_is_refused_at_the_function(signatures, layout, words):
    with pytest.raises(warmjit.ConfigError, match=f"test_ufuncs.py:.*{words}"):
        gpu.guvectorize(signatures, layout)(lambda x, out: None)


def test_a_reduction_combines_each_item_once(any_gpu):
    total = gpu.reduce(lambda a, b: a + b)
    for count in (0, 1, 255, 257, 1000):
        assert total(ramp(count, dtype="i8"), init=5) == 5 + count * (count - 1) // 2
    result = gpu.to_device(np.array([9, 9]))
    assert total(gpu.to_device(ramp(10, dtype="i8")), size=4, res=result) is None
    assert result.copy_to_host().tolist() == [6, 9]
    largest = gpu.vectorize(["f4(f4, f4)"])(lambda a, b: max(a, b))
    assert largest.reduce(-1 - ramp(300)) == -1
    with pytest.raises(TypeError, match="one dimension"):
        total(ramp(2, 2))


@pytest.mark.parametrize("signatures", [["i8(i8, i8)"], []])
def test_a_ufunc_reduces_in_the_type_of_its_result(any_gpu, signatures):
    add, items = gpu.vectorize(signatures)(lambda a, b: a + b), np.full(300, 100, np.int8)
    for each in (items, gpu.to_device(items)):
        np.testing.assert_array_equal(add.reduce(each), np.int64(30_000), strict=True)


@pytest.mark.parametrize("shape, dtype", [(0, "f4"), (1, "i4"), ((1, 1), "f4")])
def test_a_reduction_refuses_a_place_that_cannot_hold_its_result(any_gpu, shape, dtype):
    with pytest.raises(TypeError, match="`res` must be a vector of float32"):
        gpu.reduce(lambda a, b: a + b)(ramp(3), res=gpu.device_array(shape, dtype))


def test_a_mapped_array_counts_as_being_on_the_gpu(any_gpu):
    @gpu.jit
    def double(x):
        x[gpu.grid(1)] *= 2

    mapped = gpu.mapped_array(3, np.float32)
    mapped[:] = ramp(3)
    double[1, 3](mapped)
    assert weighted("f8(f8, f8)")(mapped, 1).copy_to_host().tolist() == [1, 21, 41]


def test_a_ufunc_takes_the_options_of_jit(any_gpu):
    negated = gpu.vectorize(["f4(f4)"], launch_bounds=64, fastmath=True)(lambda x: -x)
    assert negated(ramp(2)).tolist() == [0, -1]


def test_a_reduction_of_more_items_than_threads(vulkan_gpu):
    count = 300_001
    assert gpu.reduce(lambda a, b: a + b)(ramp(count, dtype="i8")) == count * (count - 1) // 2


def test_a_ufunc_runs_on_the_device_of_its_target_or_of_its_arrays(emulated_gpu, vulkan_gpu):
    on_cuda = gpu.vectorize(["f4(f4)"], target="cuda")(lambda x: -x)
    assert on_cuda(ramp(2)).tolist() == [0, -1]
    with gpu.use("cuda"):
        array = gpu.to_device(ramp(3))
    result = weighted("float32(float32, float32)")(array, ramp(3))
    assert gpu.is_cuda_array(result) and result._device is array._device
    assert gpu.reduce(lambda a, b: a + b)(result) == 33


def test_the_simulator_refuses_a_ufunc(monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    with pytest.raises(warmjit.ConfigError, match="simulator of CUDA cannot run a ufunc"):
        weighted("float32(float32, float32)")


def test_a_ufunc_can_be_pickled(vulkan_gpu):
    copy = pickle.loads(pickle.dumps(weighted("float32(float32, float32)")))
    assert copy(ramp(2), 1).tolist() == [1, 11]


def test_ufuncs_and_reductions_are_cached_and_follow_edits(project, vulkan_gpu):
    project.write(
        main="""
        import warmjit
        GAIN = 2
        @warmjit.vectorize(["f4(f4)"], target="gpu")
        def scaled(x):
            return GAIN * x
        total = gpu.reduce(lambda a, b: a + b)
        result = total(scaled(np.arange(4, dtype="f4")))
        """
    )
    cold, warm = project.run(), project.run()
    assert (cold.counts, warm.counts, warm.result, warm.compilers) == ((2, 0), (0, 2), 12, [])
    project.edit("main", "GAIN = 2", "GAIN = 3")
    edited = project.run()
    assert (edited.counts, edited.result) == ((1, 1), 18)
