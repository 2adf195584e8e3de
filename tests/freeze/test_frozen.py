"""How a frozen package behaves, for calls that its warm-up made and for others."""

import platform
import shutil
import sys

import pytest
from support.frozen import COMPILERS

SMALL = """
    from warmjit import jit

    SCALE = 2.0

    @jit(specialize=["n"])
    def scaled(x, n):
        return x[-1] * SCALE * n

    @jit
    def forgotten():
        return 1
    """
START = "import numpy as np, small\nx = np.arange(4.0)\n"
WITH_COMPILER = ()


@pytest.fixture(scope="module")
def small(freezer):
    output, _ = freezer.freeze("small", SMALL, START + "small.scaled(x, 3)")
    return output


def refusal(freezer, statements):
    program = f"{START}try: {statements}\nexcept TypeError as error: print(error)"
    return "\n".join(freezer.run(program))


@pytest.mark.usefixtures("small")
class TestSmall:
    """One class, so that one worker freezes the package for all of these."""

    def test_the_command_lists_what_was_never_reached(self, small):
        assert "never reached 1 jitted function:\n  small/__init__.py:10: `forgotten`" in small

    def test_other_constants_and_layouts_use_the_spare_entries(self, freezer):
        calls = "print(small.scaled(x, 3), small.scaled(x, 5), small.scaled(x[::2], 7))"
        assert freezer.run(START + calls) == ["18.0 30.0 28.0"]

    @pytest.mark.parametrize(
        ("statements", "text"),
        [
            ("small.scaled(x.astype('f4'), 3)", "It has code for:\n    scaled(array(float64, 1d"),
            ("small.scaled(x.astype('>f8'), 3)", "without code for scaled(array(>f8"),
            ("small.scaled([1.0], 3)", "whose types only numba knows"),
            ("small.forgotten()", "It has no code for that function"),
            ("small.SCALE = 3.0; small.scaled(x, 3)", "with the present global SCALE"),
            ("small.scaled.inspect_llvm()", "needs numba, which a frozen package does not have"),
        ],
    )
    def test_a_call_without_code_is_refused(self, freezer, statements, text):
        printed = refusal(freezer, statements)
        assert text in printed
        assert "\nFix: " in printed

    def test_an_installed_warmjit_compiles_only_what_is_missing(self, freezer, tmp_path):
        program = """
            print(small.scaled(x, 3), "warmjit" in sys.modules, "numba" in sys.modules)
            small.SCALE = 3.0
            print(small.scaled(x.astype("f4"), 3), sys.modules["warmjit"].stats().compiles)
            import numba
            print(numba.njit(lambda x: small.scaled(x, 2))(x))
            """.replace("\n            ", "\n")
        lines = freezer.run(START + program, WITH_COMPILER, WARMJIT_CACHE_DIR=str(tmp_path))
        assert lines == ["18.0 False False", "27.0 1", "18.0"]

    def test_it_can_be_inspected_and_pickled(self, freezer):
        program = (
            "import inspect, pickle; print('py_func' in dict(inspect.getmembers(small.scaled)), "
            "pickle.loads(pickle.dumps(small.scaled)) is small.scaled)"
        )
        assert freezer.run(START + program) == ["True True"]

    def test_a_damaged_entry_is_never_run(self, freezer, tmp_path):
        shutil.copytree(freezer.site, tmp_path, dirs_exist_ok=True)
        for path in tmp_path.glob("_small_warmjit/entries/*.entry"):
            path.write_bytes(path.read_bytes()[:-1] + b"?")
        lines = freezer.run(START + "small.scaled(x, 3)", status=1, PYTHONPATH=str(tmp_path))
        assert lines[-2].endswith("cannot be used (its checksum does not match).")
        assert lines[-1] == "Fix: install small again."

    @pytest.mark.skipif(
        platform.machine() != "x86_64" or not shutil.which("qemu-x86_64-static"), reason="no qemu"
    )
    @pytest.mark.long
    def test_each_processor_gets_the_best_code_that_it_can_run(self, freezer, monkeypatch):
        monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # It is for the real processor.
        program = (
            f"{START}print(small.scaled(x, 3)); from _small_warmjit._freeze.runtime import shelf\n"
            "used = small.scaled.entry(x, 3).artifacts\n"
            "rows = [row for row in shelf.rows('scaled') if shelf.entry(row).artifacts == used]\n"
            "print(max(row.arch for row in rows))"
        )
        for model, level in (("Nehalem", "x86-64"), ("Haswell", "x86-64-v3")):
            words = "-cpu", model, sys.executable, "-c", program
            printed = freezer.start(*words, python="qemu-x86_64-static")
            assert printed.splitlines()[-2:] == ["18.0", level]


@pytest.mark.long
def test_code_for_any_layout_never_stands_in_where_it_would_differ(freezer):
    package = """
        from numba import njit

        @njit
        def copy_first(source, out):
            out.ravel()[0] = source[0]
        """
    start = "import numpy as np\nfrom views import copy_first\nx, out = np.ones(4), np.zeros(4)\n"
    freezer.freeze("views", package, start + "copy_first(x, out); copy_first(x[::2], out[::2])")
    lines = freezer.run(start + "copy_first(x[::2], out)", status=1)
    assert any("views was built without code for copy_first" in line for line in lines)


@pytest.mark.long
@pytest.mark.parametrize(
    ("body", "call", "cause"),
    [
        ("return x[0]", "f([1.0])", "only numba knows the type of its argument `x`"),
        ("return {1: x}", "f(1.0)", "it returns or raises an object of numba's. It gives Dict"),
    ],
)
def test_a_function_that_needs_numba_is_named(freezer, body, call, cause):
    package = f"from warmjit import jit\n@jit\ndef f(x):\n    {body}\n"
    warm_up = f"import warnings; warnings.simplefilter('ignore')\nfrom needy import f\n{call}"
    output, wheel = freezer.freeze("needy", package, warm_up, status=2)
    assert f"needy/__init__.py:2: `f` cannot run without numba, because {cause}" in output
    assert wheel is None


@pytest.mark.long
def test_two_frozen_packages_work_beside_numba(freezer):
    package = """
        import numpy as np
        from numba import njit, prange

        @njit(parallel=True, nogil=True)
        def filled(n):
            out = np.empty(n)
            for i in prange(n):
                out[i] = i * {}
            return out
        """
    for name, factor in (("first", 2), ("second", 3)):
        freezer.freeze(name, package.format(factor), f"import {name}; {name}.filled(3)")
    program = """
        from concurrent.futures import ThreadPoolExecutor
        import first
        first.filled(1)
        import numba, second
        doubled = numba.njit(parallel=True)(lambda x: x * 2)
        with ThreadPoolExecutor(4) as pool:
            sums = pool.map(lambda _: (first.filled(100) + second.filled(100)).sum(), range(200))
            print({float(each) for each in sums}, doubled(first.filled(3)))
        """
    assert freezer.run(program, ["warmjit"]) == ["{24750.0} [0. 4. 8.]"]


KERNELS = """
    from warmjit import gpu

    @gpu.jit(device=True)
    def twice(x):
        return 2 * x

    @gpu.jit(specialize=["n"])
    def add(out, x, n):
        i = gpu.grid(1)
        if i < len(out):
            out[i] = twice(x[i]) + n

    def added(x, n):
        out = gpu.device_array_like(x)
        add[2, 64](out, gpu.to_device(x), n)
        return out.copy_to_host().tolist()
    """


@pytest.mark.long
def test_kernels_are_frozen_for_each_architecture_without_a_gpu(freezer):
    start = "import numpy as np\nfrom ahead import add\nx = np.ones(4, 'f4')\n"
    warm_up = start + "add.precompile([(x, x, 1)], arch='sm_80')"
    freezer.freeze("ahead", KERNELS, warm_up, "--arch", "sm_90")
    shown = "print(*(add.entry(x, x, 1, arch=a).artifacts['ptx'].count(a.encode()) for a in ARCH))"
    assert freezer.run(f"{start}ARCH = 'sm_80', 'sm_90'\n{shown}") == ["1 1"]


@pytest.mark.long
@pytest.mark.parametrize("device", ["real_gpu", "vulkan_gpu"])
def test_frozen_kernels_run_with_only_the_driver(freezer, request, device):
    request.getfixturevalue(device)
    start = f"import numpy as np\nfrom on_{device} import *\nx = np.arange(3, dtype='f4')\n"
    ahead = "add.precompile([(x, x, 1)], arch='sm_75')\nadd.precompile([(x, x, 1)], arch='sm_90')"
    freezer.freeze(
        f"on_{device}", KERNELS, start + (ahead if device == "real_gpu" else "added(x, 1)")
    )
    lines = freezer.run(start + "print(added(x, 1), added(x, 1), added(x, 5))", COMPILERS)
    assert lines[-1] == "[1.0, 3.0, 5.0] [1.0, 3.0, 5.0] [5.0, 7.0, 9.0]"
    if device == "real_gpu":
        lines = freezer.run(start + "print(added(x.astype('i4'), 1))", WITH_COMPILER)
        assert lines[-1] == "[1, 3, 5]"
