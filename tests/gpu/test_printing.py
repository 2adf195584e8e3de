"""`print` in kernels gives the same text on every back end, by the next wait at the latest."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.kernels import kernel_of

from warmjit import CompileError, gpu
from warmjit._base.native import extension


def test_text_numbers_and_tuples(any_gpu, capfd):
    body = r"""
        print('100% "sure" %s %n \\ größe ??/', n, x[1], n > 0)
        print(np.uint64(-1), x[1] * 1j, None)
        print((n, (np.float16(0.5), "a"), (1,)), gpu.blockDim, sep="|", end="*/\n")
        print(f"{n:+03d} {x[1]:.2f} {n:e} {LABEL!r}: {x.shape}")
        print()
        print(*x.shape, *(n, 'b'))
        """
    kernel_of("x, n", body, LABEL="%d")[1, 1](gpu.to_device(np.array([0, 2.5])), 7)
    assert capfd.readouterr().out.splitlines() == [
        '100% "sure" %s %n \\ größe ??/ 7 2.500000 True',
        "18446744073709551615 (0.000000+2.500000j) None",
        "(7, (0.500000, 'a'), (1,))|(1, 1, 1)*/",
        "+07 2.50 7.000000e+00 '%d': (2,)",
        "",
        "2 7 b",
    ]


def test_text_stays_text(any_gpu, capfd):
    body = r"""
        print("{} {0} {n} %(n)s %", n, f"{{{n}}}%", sep="%d{", end="%\n")
        print("a\0b \ud800")
        """
    kernel_of("n", body)[1, 1](np.int8(3))
    assert capfd.readouterr().out == "{} {0} {n} %(n)s %%d{3%d{{3}%%\na\\x00b \\ud800\n"


def test_the_limits_of_each_integer_type(any_gpu, capfd):
    kinds = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    limits = [np.array([np.iinfo(kind).min, np.iinfo(kind).max], kind) for kind in kinds]
    names = [f"x{index}" for index in range(len(kinds))]
    body = "\n".join(f"print({x}[0], {x}[1], f'{{{x}[1]:.1f}}')" for x in names)
    kernel_of(", ".join(names), body)[1, 1](*limits)
    lines = [f"{low} {high} {float(high):.1f}" for low, high in limits]
    assert capfd.readouterr().out.splitlines() == lines


def test_a_cast_that_changes_the_value_is_kept(any_gpu, capfd):
    body = "print(np.uint64(n), np.int64(np.uint64(n)), np.uint8(n), np.int64(x), np.float32(x))"
    kernel_of("n, x", body)[1, 1](np.int32(-2), 16777217.5)
    assert capfd.readouterr().out == f"{2**64 - 2} -2 254 16777217 16777218.000000\n"


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_float_shows_its_exact_value(any_gpu, capfd, kind):
    x = np.array([0.1, -1234.5], kind)
    kernel_of("x", "print(x[0], f'{x[0]:.30f} {x[1]:12.3e} {x[1]:g}')")[1, 1](x)
    a, b = map(float, x)
    assert capfd.readouterr().out == f"{a:f} {a:.30f} {b:12.3e} {b:g}\n"


def test_formats_mean_what_they_do_to_printf(any_gpu, capfd):
    body = """
        for x in xs:
            print(x, f"{x:+f}|{x: .1e}|{x:07.2f}|{x:6g}")
        print(f"{u:+d}|{u: 04d}|{u > 0:3d}|{u > 0:.1f}|{-7:05d}|{2.5:.0f}")
        """
    xs = np.array([np.inf, -np.inf, np.nan, -np.nan, -0.0])
    kernel_of("xs, u", body)[1, 1](xs, np.uint64(5))
    assert capfd.readouterr().out.splitlines() == [
        "inf +inf| inf|    inf|   inf",
        "-inf -inf|-inf|   -inf|  -inf",
        "nan +nan| nan|    nan|   nan",
        "-nan -nan|-nan|   -nan|  -nan",
        "-0.000000 -0.000000|-0.0e+00|-000.00|    -0",
        "5|0005|  1|1.0|-0007|2",
    ]


def test_each_thread_prints_whole_lines_in_its_own_order(any_gpu, capfd):
    before = "@gpu.jit(device=True)\ndef show(i, step): print(i, 'step', step, i * 0.5)"
    body = """
        i = gpu.grid(1)
        if i == 4:
            return
        for step in range(i % 3):
            show(i, step)
        gpu.syncthreads()
        print(i, "done")
        """
    kernel_of("", body, before=before)[3, 13]()
    lines = sorted(capfd.readouterr().out.splitlines(), key=lambda line: int(line.split()[0]))
    assert lines == [
        line
        for i in range(39)
        if i != 4
        for line in [*(f"{i} step {step} {i / 2:f}" for step in range(i % 3)), f"{i} done"]
    ]


def test_a_value_that_may_be_none(any_gpu, capfd):
    body = """
        i = gpu.grid(1)
        a = i if i & 1 else None
        b = (a, "b", 0.5) if i & 2 else None
        print(i, a, f"<{b}>")
        x[i] = 1
        """
    x = np.zeros(4, np.int32)
    kernel_of("x", body)[1, 4](x)
    assert x.tolist() == [1] * 4
    assert sorted(capfd.readouterr().out.splitlines()) == [
        "0 None <None>",
        "1 1 <None>",
        "2 None <(None, 'b', 0.500000)>",
        "3 3 <(3, 'b', 0.500000)>",
    ]


def test_a_line_can_have_six_values_that_may_be_none(any_gpu, capfd):
    def kernel(count):
        values = ", ".join(f"{bit} if gpu.grid(1) >> {bit} & 1 else None" for bit in range(count))
        return kernel_of("", f"print({values})")

    kernel(6)[1, 64]()
    lines = itertools.product(*((str(bit), "None") for bit in range(6)))
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(map(" ".join, lines))
    with pytest.raises(CompileError, match="prints 7 values that may be None, and the limit is 6"):
        kernel(7)[1, 1]()


def test_the_longest_line(any_gpu, capfd):
    numbers = tuple(2**40 + index for index in range(32))
    kernel_of("t", "print(*t)")[1, 2](numbers)
    assert capfd.readouterr().out == (" ".join(map(str, numbers)) + "\n") * 2


def test_lines_come_out_before_a_fault_is_raised(any_gpu, capfd):
    kernel = kernel_of("n", "print('before', n)\nif n: raise ValueError('no')\nprint('after')")
    with pytest.raises(ValueError, match="no"):
        kernel[1, 1](1)
    assert capfd.readouterr().out == "before 1\n"


def test_a_repeated_launch_prints_each_time(any_gpu, capfd, monkeypatch):
    kernel, x = kernel_of("x, n", "print(x[0], n)"), gpu.to_device(np.ones(1, np.int32))
    for n in range(3):
        kernel[1, 1](x, n)
        assert capfd.readouterr().out == f"1 {n}\n"
        if extension:  # The later launches must take the fast path.
            monkeypatch.setattr(kernel, "_resolve", None)


def test_an_indirect_launch_prints(any_gpu, capfd):
    counts = gpu.to_device(np.array([2, 1, 1], np.uint32))
    kernel_of("n", "print(gpu.blockIdx, n)").indirect(counts, block=1)(5)
    assert sorted(capfd.readouterr().out.splitlines()) == ["(0, 0, 0) 5", "(1, 0, 0) 5"]


def test_a_graph_prints_at_each_replay(any_gpu, capfd):
    first, second = kernel_of("x", "print('first', x[0])"), kernel_of("x", "print(x[0], 'second')")
    count, x = kernel_of("x", "x[0] += 1"), gpu.to_device(np.zeros(1, np.int32))
    with gpu.capture() as graph:
        for kernel in (first, count, second, first):
            kernel[1, 1](x)
    gpu.synchronize()
    assert capfd.readouterr().out == ""
    for n in range(2):
        graph.launch()
        assert capfd.readouterr().out == f"first {n}\n{n + 1} second\nfirst {n + 1}\n"


def test_joining_a_job_delivers_its_lines(any_gpu, capfd):
    x = np.ones(1, np.int32)
    kernel_of("x", "if gpu.grid(1) == 0: x[0] += 1; print(x[0])").launch(x, threads=1).join()
    assert (capfd.readouterr().out, x[0]) == ("2\n", 2)
