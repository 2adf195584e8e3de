"""In a real IPython kernel, a function follows the code and the globals from cell to cell."""

import ast
import os
import sys
import textwrap
import time

import pytest

START = """
    import warnings, numpy as np, warmjit
    from warmjit import gpu, jit, vectorize
    warnings.simplefilter("error", warmjit.WarmjitWarning)
    def lookups(): return warmjit.stats().compiles + warmjit.stats().disk_hits
    """


class Notebook:
    """Runs cells in a kernel whose working folder is `folder`."""

    def __init__(self, client, folder):
        self._client, self.folder = client, folder

    def __call__(self, cell, value="None"):
        """Run a cell, and return the value that an expression has at its end."""
        text = textwrap.dedent(cell).strip()
        reply = self._client.execute_interactive(
            text, user_expressions={"value": value}, timeout=120, output_hook=lambda _: None
        )["content"]
        found = reply.get("user_expressions", {}).get("value", reply)
        if found["status"] != "ok":
            raise RuntimeError(f"{found['ename']}: {found['evalue']}")
        return ast.literal_eval(found["data"]["text/plain"])

    def value(self, expression):
        """Return the value of an expression, from a cell of its own."""
        return self(f"_value = {expression}", "_value")

    def save(self, name, text):
        """Write a module, with a later time than it had, by which `%autoreload` notices."""
        path = self.folder / f"{name}.py"
        later = max(time.time(), path.stat().st_mtime + 2 if path.exists() else 0)
        path.write_text("from warmjit import jit, vectorize\n" + textwrap.dedent(text))
        os.utime(path, (later, later))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    pytest.importorskip("ipykernel")
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import KernelManager

    folder = tmp_path_factory.mktemp("notebook")
    manager = KernelManager(transport="tcp" if sys.platform == "win32" else "ipc")
    manager.ip = manager.ip if sys.platform == "win32" else str(folder / "socket")
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=command, language="python")
    variables = {"WARMJIT_CACHE_DIR": str(folder / "cache"), "IPYTHONDIR": str(folder / "ipython")}
    manager.start_kernel(cwd=str(folder), env=os.environ | variables)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)
    yield Notebook(client, folder)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def run(kernel):
    kernel("%reset -f")
    kernel(START)
    return kernel


def test_a_caller_follows_a_callee_that_is_defined_again(run):
    run("@jit\ndef a(x): return x + 1\n@jit\ndef b(x): return 2 * a(x)")
    assert run.value("b(1)") == 4
    run("@jit\ndef a(x): return x + 10")
    assert run.value("b(1), b(1.0)") == (22, 22.0)


@pytest.mark.parametrize(
    "decorator",
    ["jit", "jit('i8(i8)')", "jit(specialize='x')", "vectorize", "vectorize(['i8(i8)'])"],
)
def test_a_function_follows_its_globals(decorator, run):
    run(f"K, TABLE = 1, np.arange(3)\n@{decorator}\ndef f(x): return K + TABLE[x]")
    run("caller = jit(lambda: f(2))" if "specialize" not in decorator else "caller = lambda: f(2)")
    seen = [run.value("int(f(2)), int(caller())")]
    for change in ("K = 10", "TABLE[2] = 5"):
        run(change)
        seen.append(run.value("int(f(2)), int(caller())"))
    assert seen == [(3, 3), (12, 12), (15, 15)]


def test_a_large_array_that_is_replaced_by_its_like_is_followed(run):
    run("BIG = np.zeros(200_000, int)\nf = jit(lambda: BIG[0])\nf()")
    compiles = run.value("warmjit.stats().compiles")
    run("BIG = np.ones(200_000, int)")
    assert run.value("f(), warmjit.stats().compiles") == (1, compiles)


def test_a_cell_that_changes_nothing_costs_no_lookup_and_one_call_through_python(run):
    run("f = jit(lambda x: x + 1)\nf(1)\nbefore = lookups()")
    cell = """
    from unittest import mock
    with mock.patch.object(type(f), "_call", autospec=True, side_effect=type(f)._call) as slow:
        results = [f(1) for _ in range(5)]
    """
    has_extension = run.value("bool(f._memo)")
    expected = [2] * 5, 0, 1 if has_extension else 5
    assert run(cell, "results, lookups() - before, slow.call_count") == expected


def test_a_change_that_does_not_compile_is_an_error_until_it_is_undone(run):
    run("K = 1\nf = jit(lambda x: x + K)\nf(1)")
    run("K = 'text'")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="CompileError"):
            run("f(1)")
    run("K = 2")
    assert run.value("f(1)") == 3


def test_a_ufunc_keeps_the_order_of_its_loops_after_a_change_that_failed(run):
    run("K = 1\nf = vectorize(['i8(i8)', 'f8(f8)'])(lambda x: x + K)")
    run("K = 'text'")
    with pytest.raises(RuntimeError, match="CompileError"):
        run("f(1)")
    run("K = 2")
    assert run.value("f(np.int32(1)).dtype.kind, int(f(1))") == ("i", 3)


def test_a_call_between_two_cells_does_not_hide_a_change_in_the_second(run):
    assert run("K = 1\nf = jit(lambda: K)", "f()") == 1  # The kernel evaluates this after the cell.
    assert run("K = 2\nresult = f()", "result") == 2


def test_a_function_that_is_passed_or_overloaded_again_is_followed(run):
    run("K = 1\ninner = jit(lambda: K)\napply = jit(lambda g: g())\napply(inner)")
    run("from numba.extending import overload\nJ = 1\noverload(np.packbits)(lambda v: lambda v: J)")
    run("packed = jit(lambda: np.packbits(0))\npacked()")
    run("K = J = 2")
    assert run.value("apply(inner), packed()") == (2, 2)


def test_an_uncached_function_follows_an_extension(run):
    cell = """
    import os
    from numba.extending import overload
    warnings.simplefilter("ignore", warmjit.WarmjitWarning)
    os.environ["UNPACKED"] = "1"
    @overload(np.unpackbits)
    def _(v):
        k = int(os.environ["UNPACKED"])
        return lambda v: k
    f = jit(lambda: np.unpackbits(0))
    """
    assert run(cell, "f()") == 1
    run("os.environ['UNPACKED'] = '2'")
    assert run.value("f()") == 2


def test_a_function_is_kept_from_cell_to_cell_with_the_cache_disabled(run):
    run("warmjit.configure(disable=True)\nf = jit(lambda: 7)\nf()\nbefore = lookups()")
    seen = run.value("f(), lookups() - before")
    run("warmjit.configure(disable=False)")
    assert seen == (7, 0)


def test_a_kernel_follows_its_globals(run):
    run("K = 1234\n@gpu.jit\ndef fill(x): x[0] = K")
    source = "fill.entry(np.zeros(1), arch='sm_90').key"
    first = run.value(source)
    run("K = 5678")
    second = run.value(source)
    run("K = 1234")
    assert first == run.value(source) != second


@pytest.mark.parametrize("mode", ["2", "3", "2 --full"])
def test_autoreload_reaches_functions_that_were_imported_by_name(mode, run):
    name = "edited" + "".join(filter(str.isalnum, mode))
    module = """
    K = {}
    @jit
    def f({}): return K + {}
    @vectorize(["i8(i8)"])
    def g(x): return K
    """
    run.save(name, module.format(1, "x", "x"))
    run(f"%load_ext autoreload\n%autoreload {mode}\nfrom {name} import f, g")
    run("caller = jit(lambda: f(1))")
    seen = [run.value("f(1), caller(), int(g(0))")]
    for edit in [(10, "x", "x"), (10, "x, y=5", "x * y")]:
        run.save(name, module.format(*edit))
        seen.append(run.value("f(1), caller(), int(g(0))"))
    run("%autoreload 0")
    assert seen == [(2, 2, 1), (11, 11, 10), (15, 15, 10)]


def test_autoreload_follows_an_edit_of_the_decorator(run):
    module = "{0}\ndef f(x): return x + {1}\nclass A:\n    {0}\n    def g(x): return x + {1}"
    run.save("decorated", module.format("@jit", 0))
    run("%load_ext autoreload\n%autoreload 2\nfrom decorated import A, f as alias")
    seen = []
    for number, decorator in enumerate(["", "@jit", "@jit", "@vectorize", "@jit"], 1):
        run.save("decorated", module.format(decorator, number))
        seen.append(run.value("int(alias(0)), int(A.g(0))"))
    run("%autoreload 0")
    assert seen == [(number, number) for number in range(1, 6)]


def test_a_function_that_is_defined_under_time_is_specialized(run):
    cell = (
        "%%time\n@jit(specialize='n')\ndef {}(x, n):\n    if n > 1: return x + {}\n    return 'no'"
    )
    run(cell.format("f", 1))
    run(cell.format("g", 2))
    # Unless the second branch is pruned, the two results have no common type.
    assert run.value("f(1, 2), g(1, 2), f(1, 0)") == (2, 3, "no")
    run("%time h = jit(lambda x, n: x if n else 'no', specialize='n')")
    assert run.value("h(1, 1)") == 1
    run("%%time\n@gpu.jit\ndef fill(x): x[0] = 1")
    assert run.value("fill.entry(np.zeros(1), arch='sm_90').target") == "cuda"


def test_a_worker_builds_a_cells_function_and_a_redefined_callee_reaches_it(run):
    run("@jit\ndef gain(): return 2")
    run("@jit(specialize=['n'], background=True)\ndef f(x, n): return x * n * gain()")
    assert run.value("f(1, 3), warmjit.wait(), f(1, 3), len(f.signatures)") == (6, True, 6, 1)
    run("@jit\ndef gain(): return 10")
    assert run.value("f(1, 3), f(1, 4), warmjit.wait(), f(1, 4)") == (30, 40, True, 40)
    assert "* 4" in run.value("f.entry(1, 4).source")
