"""Values that are None on some paths."""

import numpy as np
import pytest
from support.kernels import kernel_of, run_beside_python

pytestmark = pytest.mark.usefixtures("any_gpu")

HELPERS = """
    @gpu.jit(device=True)
    def positive(v):
        if v > 0:
            return v
    @gpu.jit(device=True)
    def pair(v):
        return (v, 2 * v) if v > 0 else None
    @gpu.jit(device=True)
    def row(m, v):
        if v <= 0:
            return
        return m[v - 1]
    @gpu.jit(device=True)
    def or_default(v, default=None):
        if v is None:
            return default
        return v
    @gpu.jit(device=True)
    def doubled(v):
        return 2 * positive(v)
    """


def test_none_can_be_tested_for():
    body = """
        i = gpu.grid(1)
        v = positive(x[i])
        out[i, 0] = v is None
        out[i, 1] = -1 if v is None else v + 1
        out[i, 2] = v != None and v > 1
        out[i, 3] = 1 if v else 0
        out[i, 4] = or_default(v, 0.5)
        out[i, 5] = v == 2
        out[i, 6] = v != positive(2)
        out[i, 7] = v or 7
        out[i, 8] = positive != None and positive is not None
        """
    out = np.zeros((3, 9))
    kernel_of("out, x", body, before=HELPERS)[1, 3](out, np.array([-3, 1, 2]))
    assert out.tolist() == [
        [1, -1, 0, 0, 0.5, 0, 1, 7, 1],
        [0, 2, 0, 1, 1, 0, 1, 1, 1],
        [0, 3, 1, 1, 2, 1, 0, 2, 1],
    ]


def test_tuples_and_views_can_be_optional():
    body = """
        i = gpu.grid(1)
        both, found = pair(i), row(m, i)
        if both is not None:
            a, b = both
            out[i] = a + b + both[1] + len(found) + found[0] + found.sum()
            for item in found:
                out[i] += item
            found[positive(i) - 1] = 0
        """
    out, m = np.zeros(3, np.int64), np.array([[10, 20], [30, 40]])
    kernel_of("out, m", body, before=HELPERS)[1, 3](out, m)
    assert out.tolist() == [0, 5 + 2 + 10 + 60, 10 + 2 + 30 + 140]
    assert m.tolist() == [[0, 20], [30, 0]]


def test_a_variable_starts_as_none():
    body = """
        i, best = gpu.grid(1), None
        for v in x[:i]:
            if best is None or v > best:
                best = v
        out[i] = -1 if best is None else best
        """
    out = np.zeros(4)
    kernel_of("out, x", body)[1, 4](out, np.array([0.5, 0.25, 2]))
    assert out.tolist() == [-1, 0.5, 0.5, 2]


def test_computing_with_none_ends_the_thread_or_raises_under_debug():
    body, out = "i = gpu.grid(1)\nout[i] = doubled(i - 1)", np.full(4, 9)
    kernel_of("out", body, before=HELPERS)[1, 4](out)
    assert out.tolist() == [9, 9, 2, 4]
    with pytest.raises(TypeError, match="this value is None"):
        kernel_of("out", body, "debug=True", HELPERS)[1, 4](out)


def test_an_optional_value_goes_wherever_its_item_can():
    body = """
        found, index = row(x, n), (n, 2) if n else None
        if index:
            out[:4] = found
            np.add(found, 1, found)
            out[4] = min(found) + sum(index) + x[index] + (index + index)[3]
        v = positive(n)
        out[5], out[6], out[7] = x[0, v:].sum(), x[0, :v:-1].sum(), x[0, slice(v, None, v)].sum()
        out[8], out[9] = bool(v), None in (v, 1)
        for item in (None, n, 1.5):
            if item is not None:
                out[10] += item
        previous = None
        for i in range(3):
            out[11] += previous if previous is not None else -1
            previous = i / 2
        """
    run_beside_python(body, HELPERS)
