"""Assignments to arrays from arrays that share their memory: NumPy's result, or an error."""

import collections
import math
import random

import numpy as np
import pytest
from hypothesis import settings
from numpy.lib.stride_tricks import as_strided
from support import views
from support.compare import Counter
from support.kernels import kernel_of
from support.lengths import mostly_long

from warmjit import DeviceError, gpu

pytestmark = pytest.mark.usefixtures("any_gpu")
HELPERS = """
@gpu.jit(device=True)
def put(a, b): a[...] = b
"""
REFUSED = "would overwrite items before it reads them"


def on_each_gpu(name, values, quick):
    """Runs a test for each value and each of `any_gpu`. Without a GPU, all but `quick` are long."""
    cases = [
        pytest.param(device, value, marks=[] if is_quick else [pytest.mark.long])
        for device in ("emulated_gpu", "real_gpu", "vulkan_gpu")
        for value in values
        for is_quick in [device == "real_gpu" or value in quick]
    ]
    return pytest.mark.parametrize(f"any_gpu, {name}", cases, indirect=["any_gpu"])


def put(a, b):
    a[...] = b


def in_numpy(parameters, body, *args):
    kernel_of(parameters, body, put=put).py_func(*args)


def same_as_numpy(body, *inputs, options=""):
    kernel = kernel_of("m", body, options, before=HELPERS)
    for given in inputs:
        ours, theirs = given.copy("A"), given.copy("A")
        kernel[1, 1](ours)
        in_numpy("m", body, theirs)
        np.testing.assert_array_equal(ours, theirs)


def square(n, dtype=np.int32):
    return np.arange(n * n, dtype=dtype).reshape(n, n)


SHIFTS = [
    "m[1:, :-1] = m[:-1, 1:]",
    "m[:-1, 1:] = m[1:, :-1]",
    "m[:, 1:] = m[0, :-1]",
    "m[:, :-1] = m[2:3, 1:]",
    "m[:] = m[2]",
    "m[1, :] = m[2, :]\nm[3, 1:] = m[3, :-1]\nm[1:, 0] = m[:-1, 0]",
    "back = m[::-1, ::-1].T\nback[1:, :-1] = back[:-1, 1:]",
]


@on_each_gpu("body", SHIFTS, quick=[])
def test_a_shift_works_at_any_size_and_in_any_order(body):
    same_as_numpy(body, square(4), square(20), *map(np.asfortranarray, (square(4), square(20))))


def test_a_row_that_broadcasts_over_its_own_array_in_fortran_order():
    same_as_numpy("m[:, 1:] = m[0, :-1]\nm[1:, :-1] = m[:-1, 1:]", np.asfortranarray(square(9)))


#: These have an order of the loops that is safe.
ORDERLY = [
    "v = m[:, 0]\nm[5] = v",
    "v = m[:, 5]\nm[0] = v",
    "put(m[:, :35], m[:, ::2])",
    "put(m[:, ::2], m[:, :35])",
    "put(m[:-1], m[1:, ::-1])",
    "put(m[::2, :30], m[1::2, ::2][:, :30])",
    "v = m[3]\nput(m, v)",
    "a, b, c = m[:, 0], m[:, 1], m[:, 2]\nnp.add(a, c, b)",
    "a, b = m[1:], m[:-1]\nnp.add(a, b, a)",
    "a, b = m[1:, :-1], m[:-1, 1:]\nnp.negative(a, b)",
    "np.multiply(m, m, m)",
    "m[2:, :2] = m[0, 2], m[1, 3]\nv = m[1:, :2].T\nv[:, :] = (m[1:, 4],)",
]


@on_each_gpu("body", ORDERLY, quick=[])
def test_large_views_with_other_strides(body):
    same_as_numpy(body, square(70), np.asfortranarray(square(70)))


#: These need a copy of the source.
TANGLED = [
    "r = m[::-1]\nm[:] = r",
    "t = m.T\nm[:] = t",
    "put(m, m[:, ::-1])",
    "pair = m, m.T\npair[0][...] = pair[1]",
    "a, b, c = m[1:-1], m[:-2], m[2:]\nnp.add(b, c, a)",
    "row = m[1]\nnp.add(m, row, m)",
    "v = m.reshape(-1, 2, 2)\nv[:] = v[0, 1], v[0, 0]",
    "v = m.view(np.int16)[:, ::-2]\nm[:] = v",
]


@on_each_gpu("body", TANGLED, quick=TANGLED[:1])
def test_a_small_target_is_buffered_and_a_large_one_is_refused(body):
    same_as_numpy(body, square(4), square(8))
    large = square(20)
    with pytest.raises(DeviceError, match=REFUSED) as caught:
        kernel_of("m", body, before=HELPERS)[1, 1](large)
    assert "copy the source to a separate array" in str(caught.value)
    np.testing.assert_array_equal(large, square(20))


@pytest.mark.long
def test_a_tuple_of_the_targets_shape_is_assigned_in_turn_as_in_numpy():
    same_as_numpy("m[:2] = m[1], m[0]", square(4))


@pytest.mark.long
def test_views_of_other_types():
    body = "flat = m.ravel()\nflat.view(np.int16)[: m.size] = flat"
    kernel, ours = kernel_of("m", body, "debug=True"), square(20)
    kernel[1, 1](ours)
    assert ours.ravel().view(np.int16)[:400].tolist() == list(range(400))
    body = "m.real[1:] = m.imag[:-1]\nm[:] = m.imag[::-1]"
    same_as_numpy(body, np.arange(6) * (1 + 3j))


@pytest.mark.long
def test_an_array_of_no_dimensions_is_read_first():
    x = np.arange(1, 5)
    kernel_of("x, by", "np.add(x, by, x)")[1, 1](x, x[1, ...])
    assert x.tolist() == [3, 4, 5, 6]


@on_each_gpu("align", [False, True], quick=[])
def test_records_and_their_array_fields(align):
    kind = np.dtype([("tag", "u1"), ("at", "f4", (4,)), ("mass", "f8")], align=align)
    ours = np.zeros(5, kind)
    ours["at"], ours["mass"] = np.arange(20).reshape(5, 4), np.arange(5)
    body = """
        m[1:] = m[:-1]
        back = m[::-1]
        m[:] = back
        m["at"][1:, :-1] = m["at"][:-1, 1:]
        at = m[0]["at"][::-1]
        m[0]["at"][:] = at
        m[2:] = m[3]
        """
    same_as_numpy(body, ours)


@on_each_gpu("field", ["3i4", "15i4", "39i4", "16u1", "17u1", "201u1", "15i2"], quick=[])
def test_records_that_overlap_in_part(field):
    record = np.dtype([("items", field)], align=True)
    (count,), item = record["items"].shape, record["items"].base
    body = "x[to : to + N].view(RECORD)[0] = x[start : start + N].view(RECORD)[0]"
    kernel = kernel_of("x, to, start", body, RECORD=record, N=count)
    step = math.gcd(record.itemsize, 8) // item.itemsize  # A view must be aligned.
    for to, start in [(step, 0), (0, step), (step, step), (0, 208)]:
        ours, theirs = np.arange(420).astype(item), np.arange(420).astype(item)
        kernel[1, 1](ours, to, start)
        theirs[to : to + count] = theirs[start : start + count]
        assert ours.tolist() == theirs.tolist()


MEMORIES = {
    "local": "a = b = gpu.local.array(6, np.int32)",
    "shared": "a = b = gpu.shared.array(6, np.int32)",
    "dynamic": "a, b = gpu.shared.array(0, np.int32), gpu.shared.array(0, np.uint32)",
}


@on_each_gpu("space", [*MEMORIES], quick=["dynamic"])
def test_the_kernels_own_arrays(space):
    body = f"{MEMORIES[space]}\na[:] = x\nback = b[::-1]\na[:] = back\nx[:] = a"
    x = np.arange(6, dtype=np.int32)
    kernel_of("x", body)[1, 1, 0, 24](x)
    assert x.tolist() == [5, 4, 3, 2, 1, 0]


def test_repeated_launches_and_graphs_tell_overlapping_arguments_from_others():
    kernel, counter = kernel_of("a, b", "a[:] = b"), Counter()
    x, y = gpu.to_device(np.arange(6)), gpu.to_device(np.arange(6))
    for _ in range(3):
        kernel[1, 1](x, y[::-1])
    for _ in range(3):
        kernel[1, 1](x, x[::-1])
    assert x.copy_to_host().tolist() == [0, 1, 2, 3, 4, 5]
    large = gpu.to_device(np.arange(100))
    with gpu.capture() as graph:
        kernel[1, 1](x, x[::-1])
    with gpu.capture() as refused:
        kernel[1, 1](large, large[::-1])
    graph.launch()
    assert x.copy_to_host().tolist() == [5, 4, 3, 2, 1, 0] and counter.compiles == 2
    for launch in (refused.launch, lambda: kernel[1, 1](large, large[::-1])):
        with pytest.raises(DeviceError, match=REFUSED):
            launch()


def test_arguments_that_overlap_in_a_kernel_with_a_barrier():
    kernel, x = kernel_of("a, b", "b[0] += 10\ngpu.syncthreads()\na[:] = b"), np.arange(4)
    kernel[1, 1](x, x[::-1])
    assert x.tolist() == [13, 2, 1, 0]


def test_a_repeated_launch_notices_an_array_whose_items_coincide():
    kernel, x = kernel_of("a", "np.add(a, 1, a)"), np.zeros(8, np.int64)
    with gpu.Arena() as arena:
        arena.bind(x)
        for view in (x[::2], x[::2], as_strided(x, (4,), (0,)), as_strided(x, (4,), (0,))):
            kernel[1, 1](view)
    assert x.tolist() == [4, 0, 2, 0, 2, 0, 2, 0]


CANNOT_RAISE = [
    "m[i, :] = m[i + 1, :]",
    "m[1:, :-1] = m[:-1, 1:]",
    "m[:] = m[i]",
    "np.add(m, 1, m)",
    "put(m[i], other[:, i])",
    "tile = gpu.shared.array(4, m.dtype)\nput(tile, m[:, i])\nput(m[i], tile[::-1])",
]


@pytest.mark.parametrize("any_gpu", ["emulated_gpu"], indirect=True)
@pytest.mark.parametrize("order", mostly_long("FC", 2))
@pytest.mark.parametrize("body", CANNOT_RAISE)
def test_the_usual_assignments_need_no_check_and_no_buffer(body, order):
    kernel = kernel_of("m, other, i", body, before=HELPERS)
    code = kernel.entry(np.asarray(square(4), order=order), square(4), 1, arch="sm_90")
    assert b"report_fault" not in code.artifacts["cuda"] and code.report["local_bytes"] == 0


def outcome(kernel, whole, arrays, write):
    """Launches on views of `whole`. What is not refused must be what `write` makes of copies."""
    theirs = whole.copy("K")
    target, *sources = (views.moved(each, whole, theirs) for each in arrays)
    before = theirs.copy()
    write(target, *(source.copy() for source in sources))
    try:
        kernel[1, 1](*arrays)
    except DeviceError as error:
        assert REFUSED in str(error) and target.size > 64
        theirs, result = before, "refused"
    else:
        result = "large" if target.size > 64 else "small"
    np.testing.assert_array_equal(whole, theirs)
    return result if any(np.shares_memory(target, source) for source in sources) else "apart"


def random_shape(rng):
    return rng.choice([(rng.randint(1, 6), rng.randint(1, 6)), (rng.randint(8, 12), 9)])


def examples():
    return range(settings().max_examples * 5)


OPERATIONS = {
    "a[...] = b": (put, 1),
    "np.subtract(b, c, a)": (lambda a, b, c: np.subtract(b, c, a), 2),
}


@on_each_gpu("body", [*OPERATIONS], quick=["a[...] = b"])
def test_generated_views_of_one_array_equal_numpy(body):
    (write, count), rng, seen = OPERATIONS[body], random.Random(0), collections.Counter()
    kernel = kernel_of(", ".join("abc"[: count + 1]), body)
    for _ in examples():
        whole, shape = np.array(square(20), order=rng.choice("CF")), random_shape(rng)
        region = whole[:7, :7] if max(shape) < 7 else whole
        arrays = [views.random_view(rng, region, shape, n > 0) for n in range(count + 1)]
        seen[outcome(kernel, whole, arrays, write)] += 1
    assert min(seen[each] for each in ("small", "large", "refused", "apart")) > 0


@on_each_gpu("dtypes", ["i4 i4", "i4 i2", "i2 i8"], quick=[])
def test_generated_strides_equal_numpy(dtypes):
    rng, kernel, seen = random.Random(1), kernel_of("a, b", "a[...] = b"), collections.Counter()
    for _ in examples():
        whole, shape = np.arange(4000, dtype="i2") % 97, (rng.choice([5, 70]),)
        target, source = (views.random_strides(rng, whole.view(d), shape) for d in dtypes.split())
        if target.strides[0]:  # Otherwise NumPy does not say which item wins.
            seen[outcome(kernel, whole, [target, source], put)] += 1
    assert min(seen[each] for each in ("small", "large", "refused")) > 0


@on_each_gpu("order", "CF", quick=[])
def test_generated_shifts_equal_numpy(order):
    body = "m[a : a + h, b : b + w, :d] = m[i : i + rows, j : j + columns, k : k + d]"
    kernel, rng = kernel_of("m, a, b, h, w, i, j, rows, columns, k, d", body), random.Random(2)
    for _ in examples():
        (h, w, d), (a, b, i, j, k) = rng.choices(range(6), k=3), rng.choices(range(3), k=5)
        numbers = a, b, h, w, i, j, rng.choice([h, h, 1]), rng.choice([w, w, 1]), k, d
        ours = np.array(np.arange(512).reshape(8, 8, 8), order=order)
        theirs = ours.copy()
        kernel[1, 1](ours, *numbers)
        kernel.py_func(theirs, *numbers)
        np.testing.assert_array_equal(ours, theirs)
