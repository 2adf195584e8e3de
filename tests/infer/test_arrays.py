"""Slices, views, iteration, constant arrays and records, against the same lines run by NumPy."""

import itertools

import numpy as np
import pytest
from support.kernels import kernel_of, on_each_gpu
from support.lengths import short_and_long

from warmjit import gpu

pytestmark = pytest.mark.usefixtures("any_gpu")


def same_as_numpy(parameters, body, make, options="", **names):
    """Run `body` in one thread and in Python, each on its own `make()`, and compare the arrays."""
    kernel = kernel_of(parameters, body, options, **names)
    ours, theirs = make(), make()
    kernel[1, 1](*ours)
    kernel.py_func(*theirs)
    for mine, right in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(mine, right)


def cube():
    return [np.zeros(24, np.int64), np.arange(60, dtype=np.int32).reshape(3, 4, 5)]


@on_each_gpu("options", ["", "debug=True"], quick=[])
def test_every_slice(options):
    bounds = [-99, -7, -6, -2, 0, 1, 5, 6, 2**62]
    cases = np.array(list(itertools.product(bounds, bounds, [-(2**62), -3, -1, 1, 2, 2**40])))
    body = """
        for n, (a, b, c) in enumerate(cases):
            for k, part in enumerate((x[a:b:c], x[a::c], x[:b:c], x[a:b:-2], x[a:b][::1])):
                for value in part:
                    out[n, k] = out[n, k] * 7 + value
        """
    same_as_numpy(
        "out, cases, x",
        body,
        lambda: [np.zeros((len(cases), 5), int), cases, np.arange(1, 7)],
        options,
    )


VIEWS = {
    "attributes": """
        v = a[1:, ::2]
        out[:3], out[3:6], out[6:9] = v.shape, v.strides, a.T.strides
        out[9:15] = v.size, v.ndim, len(v), v.itemsize, v.nbytes, a.dtype.itemsize
        out[15] = v.dtype == np.int32
        """,
    "indices": """
        at = (2, -1)
        out[:4] = a[at][0], a[-3, 1, -5], a[..., 2][1, 1], a[1, ..., 0][2]
        out[4:6] = a.T[4, 0, 1], a[None][0, 2, 3, 4]
        out[6] = a[np.uint8(2), np.int8(-2), np.uint64(1)]
        x, y, z = a[:, 1, 2]
        out[7] = x * y - z
        """,
    "iteration": """
        for plane in a:
            for n, (row, back) in enumerate(zip(plane, reversed(plane)), start=1):
                for value in row[::2]:
                    out[n] += value * back[0]
        for n, value in enumerate(a.flat):
            out[10] += n * value
        """,
    "reshaping": """
        out[:3] = a.reshape(6, -1)[4, 7], a.reshape((2, 30)).shape[1], a[1].ravel()[-2]
        out[3:5] = a.view(np.uint8)[2, 1, 4], a.view(np.int16).shape[2]
        out[5] = a[:, ::2].view(np.uint32)[1, 1, 1]
        out[6] = a.ravel()[2:].view(np.int64)[3]
        """,
    "assigning": """
        a[0] = 7
        a[1, :, :3] = a[2, :, 2:]
        a[0, 0, ::2] = out[:3]
        a[2, 1:3] = out[:5]
        a[:, 0, 0] = 1, 2, 3
        a[2, 3].fill(-1)
        a[1, 2:, 1:3] = a[0, :1, :2]
        a[0, -1, 1] //= 2
        np.multiply(a[1, 1], 3, out[10:15])
        """,
    "tuples that broadcast": """
        a[0] = 1, 2, 3, 4, 5
        a[1, :2, :2] = (6, 7), (8, 9)
        a[2, 0] = (-1,)
        a[2, 1:3, :2] = out[:2], (3, 4)
        np.add(a[1], out[:5], a[1])
        """,
    "shifting in place": """
        a[1:] = a[:-1]
        a[:, :, :-2] = a[:, :, 2:]
        back = a[0, 0, ::-1]
        back[1:] = back[:-1]
        """,
    "variables that hold arrays": """
        v, w = a[0, 0], a[1, :, 0]
        while len(v) > 1:
            out[len(v)] += v[-1]
            v, w = w[1:], v
        pair = (a[2, 0], a[2, 1]) if out[0] else (a[2, 2], a[2, 3])
        for i in range(2):
            pair[i][i] = -5
        """,
}


@on_each_gpu("options", ["", "debug=True"], quick=[""])
@pytest.mark.parametrize("name", VIEWS)
def test_views(name, options):
    same_as_numpy("out, a", VIEWS[name], cube, options)


def test_fortran_order_is_kept():
    def make():
        return [np.zeros(2), np.asfortranarray(np.arange(6.0).reshape(2, 3))]

    same_as_numpy("out, a", "out[:] = a.strides\na[1] = a[0, 2]", make)
    on_device, out = gpu.to_device(make()[1]), np.zeros(3)
    kernel_of("out, a", "out[:] = a.strides[0], a.strides[1], a[0, 1]")[1, 1](out, on_device)
    assert out.tolist() == [8, 16, 1] and on_device.copy_to_host().flags.f_contiguous
    assert gpu.device_array((2, 3), order="F").strides == on_device.strides == (8, 16)


def test_no_dimensions_and_tuples_of_arrays():
    body = "pair[0][()] += pair[1][1][1] + pair[1][0] + pair[0].size + pair[0].ndim"
    total = np.array(1.0)
    kernel_of("pair", body)[1, 1]((total, (2j.imag, np.broadcast_to(np.int8(4), 2))))
    assert total == 8


def test_a_device_function_returns_a_view():
    before = "@gpu.jit(device=True)\ndef ends(a): return a[0], a[-1, ::-1]"
    body = "first, _ = ends(out)\nfirst[:] = ends(x)[1]"
    out, x = np.zeros((2, 2)), np.arange(4.0).reshape(2, 2)
    x.flags.writeable = False
    kernel_of("out, x", body, before=before)[1, 1](out, x)
    assert out.tolist() == [[3, 2], [0, 0]]


def test_parts_of_complex_arrays():
    body = "z.real[0] = z.imag[2]\nz.imag[1:] = z[0].real\nz[2] *= scale"
    same_as_numpy("z, scale", body, lambda: [np.array([1 + 2j, 3 + 4j, 5 + 6j], "c8"), 2j])


PARTICLE = [
    ("tag", "u1"),
    ("at", "f4", (3,)),
    ("mass", "f8"),
    ("inner", [("size", "i2"), ("z", "c8")]),
]


def particles(align):
    records = np.zeros(4, np.dtype(PARTICLE, align=align)).view(np.recarray)
    records.tag, records.mass = [1, 2, 3, 4], [0.5, 1.5, 2.5, 3.5]
    records.at, records.inner.z = np.arange(12).reshape(4, 3), 1 - 2j
    return records


@on_each_gpu("align", [False, True], quick=[True])
def test_records(align):
    body = """
        first = p[0]
        first.mass += p[1]["mass"] * first.at[2]
        first["at"][1] = -1
        p[3] = p[1]
        p[3][0] += 1
        p[2].inner["size"] = 300
        p.mass[2] = p["at"][1, 2] + p[2].inner.z.imag
        p[1:].tag[:] = p.at[:3, 0]
        for each in p:
            each.inner.z *= each.tag
            out[0] += each.inner["size"] + each.at.size
        """
    same_as_numpy("out, p", body, lambda: [np.zeros(1), particles(align)])


def test_records_in_shared_memory_as_arguments_and_in_device_functions():
    before = "@gpu.jit(device=True)\ndef grow(inner, by): inner.size += by"
    body = """
        tile = gpu.shared.array(4, p.dtype)
        t = gpu.threadIdx.x
        tile[t] = p[t]
        grow(tile[t].inner, one.tag + t)
        gpu.syncthreads()
        p[t] = tile[3 - t]
        gpu.atomic.add(one.at, 0, 1)
        """
    p, other = particles(True), particles(True)
    kernel_of("p, one", body, before=before)[1, 4](p, other[1])
    assert (p.tag.tolist(), p.inner["size"].tolist()) == ([4, 3, 2, 1], [5, 4, 3, 2])
    assert other.at[1, 0] == 7


def test_global_closure_and_constant_arrays(any_gpu):
    weights = np.asfortranarray(np.arange(6, dtype=np.float16).reshape(2, 3))
    tables = (np.array([True, False]), particles(False).view(np.ndarray), np.zeros(0))

    @gpu.jit
    def kernel(out):
        i = gpu.grid(1)
        fast = gpu.const.array_like(weights)
        out[i] = fast[i, -1] + weights[i].size + tables[0][i] + tables[1][i].mass + len(tables[2])

    out = np.zeros(2)
    kernel[1, 2](out)
    assert out.tolist() == [6.5, 9.5]
    assert any_gpu == "vulkan" or ".const" in kernel.entry(out).ptx


@short_and_long("size", 3000, 100_000)
def test_large_constant_arrays(size):
    body = """
        i = gpu.grid(1)
        chosen = WIDE if i % 2 else WIDE[::-1]
        out[i] = BYTES[-1 - i] + chosen[i * 999] + gpu.const.array_like(RECORDS)[70 + i].mass
        """
    tables = {
        "BYTES": np.arange(1001).astype(np.int8),
        "WIDE": np.arange(size) * 2**33,
        "RECORDS": np.resize(particles(False).view(np.ndarray), 100),
    }
    out, i = np.zeros(4), np.arange(4)
    kernel_of("out", body, **tables)[1, 4](out)
    wide = tables["WIDE"][np.where(i % 2, i * 999, -1 - i * 999)]
    assert (out == tables["BYTES"][-1 - i] + wide + tables["RECORDS"]["mass"][70 + i]).all()


def test_views_of_constant_arrays():
    body = """
        out[0], out[1] = gpu.const.array_like(TABLE.T)[1, 0], gpu.const.array_like(TABLE[:, 0])[1]
        out[2] = gpu.const.array_like(TABLE.reshape(-1, 2))[2, 1]
        """
    out = np.zeros(3)
    kernel_of("out", body, TABLE=np.arange(6.0).reshape(2, 3))[1, 1](out)
    assert out.tolist() == [1, 3, 5]


def test_one_name_for_several_arrays_in_turn():
    body = """
        total = 0
        for row in TABLE: total += row[0]
        for row in x: total += row[0]
        row = gpu.local.array(1, "float64")
        row[0] = total
        for total in row: pass
        for row in out: gpu.atomic.add(row, 0, total)
        """
    out, x = np.zeros((2, 1)), np.broadcast_to(5.0, (2, 1))
    kernel_of("out, x", body, TABLE=np.ones((3, 1)))[1, 1](out, x)
    assert out.tolist() == [[13], [13]]


def test_an_array_that_a_later_iteration_writes_comes_back():
    body = """
        for i in range(3):
            if i: previous[0] = i
            previous, a, b = a, b, c
        """
    arrays = [np.zeros(1) for _ in "abc"]
    kernel_of("a, b, c", body)[1, 1](*arrays)
    assert np.ravel(arrays).tolist() == [1, 2, 0]
