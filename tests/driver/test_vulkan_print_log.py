"""The log that Vulkan kernels print to: when it is delivered, its limit, and what it costs."""

import contextlib
import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.kernels import kernel_of
from support.project import python

from warmjit import WarmjitWarning, gpu
from warmjit._base import errors
from warmjit._driver.runtime import devices
from warmjit._program.kernel_manifests import PrintLogLayout, VulkanManifest

pytestmark = pytest.mark.usefixtures("vulkan_gpu")


def wait_for_event(x):
    event = gpu.event()
    event.record()
    event.synchronize()


WAITS = {
    "synchronize": lambda x: gpu.synchronize(),
    "stream": lambda x: gpu.stream().synchronize(),
    "event": wait_for_event,
    "copy": lambda x: x.copy_to_host(),
    "write-back": lambda x: kernel_of("x", "x[0] = 1")[1, 1](np.zeros(1, np.int32)),
    "shutdown": lambda x: gpu.shutdown(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_any_wait_delivers_the_lines_of_dropped_jobs_in_order(capsys, wait):
    x = gpu.to_device(np.ones(1, np.int32))
    first = kernel_of("n", "if gpu.grid(1) == 0: print('first', n)")
    second = kernel_of("n", "if gpu.grid(1) == 0: print(n, 'second')")
    for n, kernel in enumerate([first, second, first]):
        kernel.launch(n, threads=1)
    WAITS[wait](x)
    assert capsys.readouterr().out == "first 0\n1 second\nfirst 2\n"
    second[1, 1](3)
    assert capsys.readouterr().out == "3 second\n"


def test_the_exit_delivers_lines_in_a_cold_and_a_warm_process(project):
    project.write(
        main="""
        @gpu.jit
        def greet(n):
            if gpu.grid(1) < 2:
                print("100% {}", n, n > 0)

        greet.launch(7, threads=2)
        print("the end")
        """
    )
    for settings in [{}, {"WARMJIT_FORBID_COMPILE": "1"}]:
        run = python("main.py", cwd=project.folder, **settings)
        assert (run.stdout, run.stderr) == ("the end\n" + "100% {} 7 True\n" * 2, "")


def test_a_kernel_that_does_not_print_loads_nothing_for_it(project):
    project.write(main="gpu.jit(lambda: None)[1, 1]()\nresult = gpu.synchronize()")
    ours = {name.removeprefix("warmjit._driver.vulkan.") for name in project.run().modules}
    assert "module" in ours and not ours & {"print_log", "line_formats"}


def test_a_stream_with_a_small_encoding_gets_escapes():
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as stream:
        kernel_of("", "print('größe')")[1, 1]()
    assert stream.buffer.getvalue() == b"gr\\xf6\\xdfe\n"


def test_threads_lose_no_lines(capsys):
    kernel = kernel_of("n", "print(n)")
    with ThreadPoolExecutor(4, initializer=gpu.use, initargs=["vulkan"]) as pool:
        list(pool.map(lambda n: kernel[1, 1](n), range(200)))
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(200))


def test_lines_past_the_limit_are_counted(capsys):
    kernel = kernel_of("x, t", "i = gpu.grid(1)\nprint(x[i], *t)\nx[i] = -1")
    numbers, count = tuple(2**40 + index for index in range(31)), 20_000
    kept = -(-PrintLogLayout.CAPACITY // PrintLogLayout.MAX_LINE_WORDS)
    for _ in range(2):
        x = np.arange(count)
        with pytest.warns(WarmjitWarning, match=f"4 MiB .* {count - kept:,} of their") as caught:
            kernel[count // 32, 32](x, numbers)
        lines = [line.split(" ", 1) for line in capsys.readouterr().out.splitlines()]
        assert len(caught) == 1 and (x == -1).all()
        assert len(lines) == len({int(i) for i, _ in lines} & {*range(count)}) == kept
        assert {rest for _, rest in lines} == {" ".join(map(str, numbers))}


def test_a_log_that_is_exactly_full_drops_nothing(capsys):
    kernel_of("", "print()")[PrintLogLayout.CAPACITY // 256, 256]()
    assert capsys.readouterr() == ("\n" * PrintLogLayout.CAPACITY, "")


def test_the_counts_of_a_full_log_do_not_wrap(capsys, monkeypatch):
    """The log starts as billions of lines would have left it."""
    kernel, x, shown = kernel_of("x", "print()\nx[0] = 1"), np.zeros(1, np.int32), []
    monkeypatch.setattr(errors, "_show", shown.append)
    device = devices.current()
    device.ensure_started()
    log = device.open_print_log()
    header = np.array([2**32 - 1, 2**32 - 2, 0], np.uint32).tobytes()
    contents = header + np.full(PrintLogLayout.CAPACITY, log.register([["."]]), "u4").tobytes()
    device.queue.write(log.buffer, 0, contents, len(contents))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        kernel[1, 5](x)
    assert capsys.readouterr().out == "." * PrintLogLayout.CAPACITY and x[0] == 1
    assert len(shown) == 1 and f"{2**32 + 3:,} of their lines were dropped" in str(shown[0])


def test_narrow_numbers_need_no_64_bit_features(capsys):
    body = "print(x[0], x[0] * 1j, np.float16(x[0]), n, f'{n:.1f}', 2.5, 2**40, gpu.threadIdx.x)"
    kernel, args = kernel_of("x, n", body, 'floats="single"'), (np.ones(1, "f4"), np.int16(-3))
    assert kernel.entry(*args).report["features"] == []
    kernel[1, 1](*args)
    line = "1.000000 (0.000000+1.000000j) 1.000000 -3 -3.0 2.500000 1099511627776 0\n"
    assert capsys.readouterr().out == line


def test_printing_beside_locks_tables_and_faults(capsys):
    body = """
        old = gpu.atomic.add(x, 0, gpu.const.array_like(TABLE)[n])
        print(old, x[0])
        """
    kernel = kernel_of("x, n", body, "debug=True", TABLE=np.arange(100, dtype=np.float32))
    kernel[1, 1](np.ones(1, np.float32), 90)
    assert capsys.readouterr().out == "1.000000 91.000000\n"


def test_a_manifest_from_before_printing_still_opens():
    shared = {"parameters": [], "layout": [], "written": [], "faults": [], "prints": False}
    own = {"block": [1, 1, 1], "shared_bytes": 0, "features": [], "bindings": []}
    manifest = VulkanManifest(**shared, **own, locks=None, tables=None, has_loops=False)
    assert (manifest.print_log, manifest.print_formats) == (None, ())
