"""Inner functions, `*args` and recursion."""

import math

import numpy as np
import pytest
from support.kernels import kernel_of, run_beside_python

from warmjit import CompileError


def test_inner_functions_read_the_present_values_of_variables(any_gpu):
    body = """
        k = 1
        def add(v, times=1, *, offset=0):
            return v + times * k + offset + n
        def put(i, v):
            out[i] = add(v) * SCALE
        out[0] = add(10)
        k = 2.5
        out[1] = add(10, 2, offset=100)
        put(2, 0)
        for k in range(3):
            out[3] += (lambda v: v * k)(2)
        def outer(v):
            def inner():
                return v + k + n
            return inner()
        out[4] = outer(20)
        def shadows(n):
            k = 3
            return n * k
        out[5] = shadows(2) + k
        """
    for options in ("", "specialize=['n']"):
        out = np.zeros(6)
        kernel_of("out, n", body, options, "SCALE = 2")[1, 1](out, 1000)
        assert out.tolist() == [1011, 1115, 2005, 6, 1022, 8]


def test_inner_functions_are_passed_and_returned(any_gpu):
    before = """
        @gpu.jit(device=True)
        def twice(f, v):
            return f(f(v))
        @gpu.jit(device=True)
        def adder(k):
            def add(v):
                return v + k
            return add
        @gpu.jit(device=True)
        def same(f):
            return f
        """
    body = """
        i = gpu.grid(1)
        out[i, 0] = twice(lambda v: v * out.shape[1] + i, 1)
        add = adder(i)
        out[i, 1] = add(10)
        out[i, 2] = twice(add, 0)
        late = same(lambda: i)
        i += 100
        out[i - 100, 2] += late()
        """
    out = np.zeros((2, 3), np.int64)
    kernel_of("out", body, before=before)[1, 2](out)
    assert out.tolist() == [[9, 10, 100], [13, 11, 103]]


def test_a_closure_from_an_inner_function_follows_each_variable_in_its_own_scope(any_gpu):
    before = """
        @gpu.jit(device=True)
        def make(y):
            def first(k):
                def second():
                    return lambda: y + k
                found = second()
                k += 10
                return found
            found = first(1)
            y += 100
            return found
        """
    body = """
        y = n
        def adder(k):
            return lambda: y + k
        one, two = adder(1), adder(2)
        def both():
            return one() + two()
        for i in range(3):
            y += 2.5
            out[i] = one()
        out[3], out[4] = both(), make(n)()
        """
    run_beside_python(body, before)


def test_an_inner_function_that_may_be_none_keeps_its_own_variables(any_gpu):
    before = """
        @gpu.jit(device=True)
        def call(f, y):
            return -y if f is None else f()
        @gpu.jit(device=True)
        def make(y):
            if y:
                return lambda: y
        """
    body = """
        y, mine = n, None
        if n:
            mine = lambda: y
        y += 40
        out[0], out[1] = call(mine, 7), call(make(n), 8)
        """
    run_beside_python(body, before)


def test_an_inner_function_sizes_an_array_by_a_constant_around_it(any_gpu):
    body = """
        size = 3
        def last():
            scratch = gpu.local.array(size, np.int64)
            scratch[:] = out[0]
            return scratch.sum()
        out[0] = last()
        """
    out = np.array([2])
    kernel_of("out", body)[1, 1](out)
    assert out[0] == 6


def test_an_inner_function_raises_at_its_own_line(any_gpu):
    body = "def check(v):\n    if v: raise ValueError('set')\ncheck(x[0])"
    with pytest.raises(ValueError, match=r":8: set"):
        kernel_of("x", body)[1, 1](np.ones(1))


def test_starred_parameters(any_gpu):
    before = """
        @gpu.jit(device=True)
        def total(scale, *terms):
            result = 0
            for term in terms:
                result += term
            return scale * result + len(terms)
        @gpu.jit(device=True)
        def forward(*args):
            return total(*args)
        """
    body = "out[0] = total(2, 1, 2.5)\nout[1] = forward(3, *rest)\nout[2] = total(5)"
    out = np.ones(3)
    kernel_of("out, *rest", body, before=before)[1, 1](out, 1, 2, 3)
    assert out.tolist() == [9, 21, 0]


RECURSIVE = """
    @gpu.jit(device=True)
    def fibonacci(n):
        if n < 2:
            return n
        return fibonacci(n - 1) + fibonacci(n - 2)
    @gpu.jit(device=True)
    def halves(n):
        return halves(n - 1) / 2 if n else 1
    @gpu.jit("int32(int32, int32)", device=True)
    def gcd(a, b):
        if b:
            return gcd(b, a % b)
        return a
    @gpu.jit(device=True)
    def number(x, first):
        if len(x) == 1:
            x[0] = first
        else:
            number(x[: len(x) // 2], first)
            number(x[len(x) // 2 :], first + len(x) // 2)
    @gpu.jit(device=True)
    def widens(n, v):
        if n == 0:
            return v
        return widens(n - 1, v + 0.5)
    @gpu.jit(device=True)
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)
    @gpu.jit(device=True)
    def find(x, v, i):
        if i == len(x):
            return None
        return i if x[i] == v else find(x, v, i + 1)
    @gpu.jit(device=True)
    def is_power(n):
        return n == 1 or (n % 2 == 0 and is_power(n // 2))
    @gpu.jit(device=True)
    def descend(n):
        assert n != 3
        if n == 7:
            raise ValueError("seven")
        return 0 if n % 4 == 0 else descend(n - 1) + 1
    """


def test_a_device_function_calls_itself(cuda_gpu):
    body = """
        out[0], out[1], out[2], out[3] = fibonacci(n), halves(n), gcd(n, 4), widens(n, 1)
        number(out[4:], 10)
        out[4] += is_power(n) + 2 * is_power(n + 2)
        out[5], out[6] = factorial(n + 9), find(out, 14, 0) + (find(out, -1, 0) is None)
        """
    out = np.zeros(9)
    kernel_of("out, n", body, before=RECURSIVE)[1, 1](out, 6)
    assert out.tolist() == [8, 1 / 64, 2, 4, 12, math.factorial(15), 9, 13, 14]


def test_a_thread_ends_from_within_a_recursion(cuda_gpu):
    kernel = kernel_of("out", "i = gpu.grid(1)\nout[i] = descend(i)", before=RECURSIVE)
    out = np.full(7, -1)
    kernel[1, 7](out)
    assert out.tolist() == [0, 1, 2, -1, 0, 1, 2]
    with pytest.raises(ValueError, match="seven"):
        kernel[1, 8](np.zeros(8))


def test_vulkan_refuses_recursion():
    kernel = kernel_of("out", "out[0] = fibonacci(out[0])", before=RECURSIVE)
    with pytest.raises(CompileError, match="`fibonacci` is recursive, which Vulkan"):
        kernel.entry(np.zeros(1), arch="vulkan")


def test_a_jitable_function_is_called_and_is_part_of_the_key(any_gpu):
    for amount in (1, 2):
        before = f"""
            from numba.extending import register_jitable
            @register_jitable
            def more(v, times=3):
                return v + times * {amount}
            """
        out = np.zeros(1)
        kernel_of("out", "out[0] = more(10)", before=before)[1, 1](out)
        assert out[0] == 10 + 3 * amount


def test_an_overloaded_function_is_not_taken_for_its_python_body():
    before = """
        from numba.extending import overload
        def stub(v):
            return 0
        overload(stub)(lambda v: lambda v: v)
        """
    with pytest.raises(CompileError, match="cannot call `stub`"):
        kernel_of("out", "out[0] = stub(1)", before=before).entry(np.zeros(1), arch="sm_90")


def test_an_exception_takes_any_constants(any_gpu):
    with pytest.raises(KeyError, match=r"\(.{1,2}row.{1,2}, 3\)"):
        kernel_of("", "raise KeyError('row', 3)")[1, 1]()
