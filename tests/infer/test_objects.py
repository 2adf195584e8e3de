"""Slices, ranges, enums, vector types and classes as values, and the loops over them."""

import numba
import numpy as np
import pytest
from support.kernels import kernel_of, run_beside_python
from support.project import define

from warmjit import CompileError

pytestmark = pytest.mark.usefixtures("any_gpu")


def test_slice_objects():
    before = """
        EVEN = slice(None, None, 2)
        @gpu.jit(device=True)
        def around(i):
            return slice(i, i + 2)
        @gpu.jit(device=True)
        def total(x, part):
            return x[part].sum()
        """
    body = """
        part = around(n)
        out[0] = x[part, 1].sum()
        out[1] = total(x, (slice(n), part))
        out[2] = total(x[0], EVEN) + part.start + 10 * part.stop
        out[3] = x[0, slice(n, None, -1)][-1] + (part.step is None)
        out[slice(4, 5 + n)] = 7
        either = part if n else slice(1, 4)
        out[8] = x[1][either].sum()
        out[9], out[10], out[11] = slice(-n, None, -2).indices(5)
        """
    run_beside_python(body, before)


def test_enums_that_are_chosen_at_run_time():
    before = """
        Color = enum.Enum("Color", "red green blue")
        Size = enum.IntEnum("Size", "small large")
        @gpu.jit(device=True)
        def color_of(n):
            if n == 0:
                return Color.red
            return Color.green if n == 1 else Color.blue
        """
    body = """
        color, size = color_of(n), Size.large if n else Size.small
        out[0], out[1], out[2] = color == Color.red, color != Color.green, color is Color.blue
        out[3], out[4] = color is not color_of(1), color in (Color.red, Color.blue)
        out[5], out[6], out[7] = color.value, size + 1, size.value
        out[8] = size is Size.large
        out[9] = color is None
        out[10] = color == Color["green"]
        maybe = (Color.red, Color.green, Color.blue)[n] if n else None
        out[11] = maybe is Color.blue
        """
    run_beside_python(body, before)


def test_loops_over_mixed_tuples_and_lists():
    body = """
        for item in (n, 0.5, True):
            out[0] += item
        for array in (x[0], x[1:]):
            out[1] += array.ndim * array.sum()
        for item in (1, 2.5, 3):
            if item == n:
                break
            if item > 2 + n:
                continue
            out[2] += item
        else:
            out[3] = 1
        out[4] = item
        for d in [-1, 0, 1]:
            for e in [n, 0.5]:
                out[5] += x[1 + d, 0] * e
        for i, (a, b) in enumerate([(1, n), (3, 4)]):
            out[6] += i * a + b
        for item in ():
            out[7] = 1
        unused = n
        del unused
        """
    run_beside_python(body)


@pytest.mark.parametrize("unroll", ["gpu.literal_unroll", "numba.literal_unroll"])
def test_literal_unroll(unroll):
    before = """
        first, second = gpu.jit(lambda v: v + 1, device=True), gpu.jit(lambda v: v / 2, device=True)
        STEPS = (first, second, first)
        """
    body = f"""
        for array in {unroll}(arrays):
            array[0] = 2.5
        for step in {unroll}(STEPS):
            arrays[1][1] = step(arrays[1][1])
        """
    arrays = np.zeros(1, np.int32), np.array([0.0, 4.0])
    kernel_of("arrays", body, before=before, numba=numba)[1, 1](arrays)
    assert [each.tolist() for each in arrays] == [[2], [2.5, 3.5]]


def test_vector_types():
    text = """
        @gpu.jit(device=True)
        def swapped(v):
            return gpu.float2(v.y, v.x)
        @gpu.jit
        def kernel(out, n):
            small = gpu.uint8x2(n, 300)
            wide = gpu.float32x4(0.1, swapped(small), gpu.int1(2.5))
            out[0], out[1], out[2], out[3] = wide.x, wide.y, wide.z, wide.w
        """
    out = np.zeros(4)
    define(text).kernel[1, 1](out, -1)
    assert out.tolist() == [np.float32(0.1), 44, 255, 2]


def test_ranges_as_values():
    before = """
        ODD = range(1, 9, 2)
        @gpu.jit(device=True)
        def total(span):
            result = 0
            for i in span:
                result += i
            return result
        """
    body = """
        span = range(np.int32(n)) if n < 2 else range(7, -n, -3)
        out[0], out[1], out[2] = total(span), len(span), span.start + span.stop + span.step
        for i in range(-3, 9):
            out[3] = 2 * out[3] + (i in span)
            out[4] = 2 * out[4] + (i not in ODD)
        out[5] = total(ODD)
        for i, v in zip(reversed(span), ODD):
            out[6] += i * v
        """
    run_beside_python(body, before)


def test_floats_are_truncated_where_numba_cuda_takes_them_for_integers():
    body = """
        for i in range(math.ceil(n / 2)):
            out[0] += 1
        for i in range(n / 2, -1.5, -1.0):
            out[1] += i
        out[n / 2 : math.ceil(n / 2)] = 7
        gpu.atomic.add(out, math.floor(n / 1.5), 9)
        """
    out = np.zeros(4, np.int32)
    kernel_of("out, n", body)[1, 1](out, 5)
    assert out.tolist() == [3, 3, 7, 9]


def test_loops_over_all_items_of_an_array():
    body = """
        view = x.T[n:, ::-1]
        for k, v in enumerate(view.flat):
            out[0] += k * v
        for i, j in np.ndindex(view.shape):
            out[1] = out[1] / 2 + view[i, j]
        for index in np.ndindex(n, 2, 1):
            out[2] = 2 * out[2] + index[0] - index[1]
        for (i, j), v in np.ndenumerate(view):
            out[3] += (i + 10 * j) * v
        view.flat[-2] = 0.5
        out[4], out[5], out[6] = view.flat[n], len(view.flat), x[1, 3]
        for a, b in zip(*(x[0], x[1])):
            out[7] += a * b
        out[8], out[9] = 4 * n in view, np.asarray(x)[n : n + 1, 2:3].item()
        """
    run_beside_python(body)


def test_the_classes_of_values():
    body = """
        small = np.float32(n)
        out[0], out[1] = isinstance(n, int), isinstance(small, (int, float))
        out[2], out[3] = isinstance(small, np.float32), isinstance(small, np.floating)
        out[4], out[5] = isinstance(x.shape, tuple), isinstance(x, (tuple, np.ndarray))
        out[6], out[7] = isinstance(range(n), tuple), isinstance(x[0, 0], np.integer)
        out[8], out[9] = type(small)(0.1), tuple(x.shape)[1]
        out[10] = np.finfo(np.float32).epsneg + np.float64(np.finfo(x.dtype).nmant)
        out[11] = isinstance(x, object)
        """
    run_beside_python(body)


@pytest.mark.parametrize(
    "expression, first, second, expected",
    [
        ("K.eps", "np.finfo('f4')", "np.finfo('f8')", [2.0**-23, 2.0**-52]),
        ("K[0].max", "np.iinfo('i2'),", "np.iinfo('i1'),", [32767, 127]),
        ("K is A", "A = object()", "object(); A = object()", [1, 0]),
        ("K in (A,)", "A = type('A', (), {})", "type('A', (), {}); A = type('A', (), {})", [1, 0]),
    ],
)
def test_what_a_kernel_reads_of_a_global_object_is_in_its_key(expression, first, second, expected):
    out = np.zeros(2)
    for at, value in enumerate((first, second)):
        kernel_of("out", f"out[0] = {expression}", before=f"K = {value}")[1, 1](out[at:])
    assert out.tolist() == expected


@pytest.mark.parametrize(
    "body, words",
    [
        ("out[0] = isinstance(out[0], numbers.Real)", "cannot test for the class `Real`"),
        ("raise ValueError(NOTES)", "with constant text and numbers"),
    ],
)
def test_what_the_key_cannot_describe_is_refused(body, words):
    kernel = kernel_of("out", body, before="import numbers\nNOTES = ['a']")
    with pytest.raises(CompileError, match=words):
        kernel[1, 1](np.zeros(1))


def test_match_on_plain_values():
    body = """
        for i in range(6):
            match i + n:
                case 0 | 1:
                    out[i] = math.floor(1.5)
                case Limit.low.value if i > 0:
                    continue
                case 3 as three:
                    out[i] = three * 10
                case 6:
                    break
                case other:
                    out[i] = -other
            out[6] += 1
        match n > 0:
            case True:
                out[7] = 1
        """
    run_beside_python(body, "class Limit(enum.Enum):\n    low = 2")
