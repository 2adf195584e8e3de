"""How a frozen package behaves, for calls that its warm-up made and for others."""

import platform
import shutil
import sys
import textwrap

import numba
import numpy as np
import pytest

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
    freezer.freeze("views", package, start + "copy_first(x, out)")
    assert freezer.run(start + "copy_first(x[::2], out[::2]); print(out[0])") == ["0.0"]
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


@pytest.mark.long
class TestOnAnotherMachine:
    """What a user's machine or program may do otherwise than the warm-up did."""

    PACKAGE = """
        import os
        import numpy as np
        from numba import guvectorize, njit, vectorize
        from warmjit import jit

        TABLE = np.arange(4.0).reshape(2, 2) + float(os.environ.get("ROUNDING", 0))

        @njit
        def looked_up(i):
            return TABLE[i, 1]

        @njit
        def summed(x):
            return x.sum(), x * 2

        @njit
        def ones(n):
            xp = np
            return xp.ones(n)

        @njit
        def positive(x):
            assert x > 0
            return x

        @vectorize
        def halved(x):
            return x // 2

        @guvectorize("(n)->()")
        def first(x, out):
            out[0] = x[0] // 2

        @jit(specialize=["n", "table"], max_variants=1)
        def chosen(n, table):
            return n * table["a"]
        """
    START = "import numpy as np\nfrom varied import *\n"

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def varied(cls, freezer):
        warm_up = """
            import warnings
            looked_up(0), summed(np.ones((2, 2))), ones(1), positive(1), halved(3.0), halved(3)
            first(np.ones(1), np.zeros(()))
            with warnings.catch_warnings(action="ignore"):
                [chosen(n, {"a": 2}) for n in range(3)]
            """
        freezer.freeze("varied", cls.PACKAGE, cls.START + textwrap.dedent(warm_up))

    def test_a_table_may_come_out_differently(self, freezer):
        program = self.START + "print(looked_up(1)); TABLE[1, 1] = 0; print(looked_up(1))"
        assert freezer.run(program, ROUNDING="0.5") == ["3.5", "3.5"]

    def test_fortran_order_gives_numbas_sum_and_order(self, freezer):
        items = [[1e16, 1.0], [-1e16, 1.0]]  # Their sum depends on the order.
        expected = numba.njit(lambda x: x.sum())(np.asfortranarray(items))
        calls = f"total, doubled = summed(np.asfortranarray({items}))\n"
        shown = "print(total, doubled.flags.f_contiguous)"
        assert freezer.run(self.START + calls + shown) == [f"{expected} True"]

    def test_numpy_as_a_value_does_not_pin_its_version(self, freezer):
        assert freezer.run(self.START + "np.__version__ = '2.0.0'; print(ones(1))") == ["[1.]"]

    def test_a_ufunc_may_get_its_types_in_another_order(self, freezer):
        assert freezer.run(self.START + "print(halved(3), halved(3.0))") == ["1 1.0"]

    def test_a_compiled_loop_comes_after_those_that_a_ufunc_has(self, freezer):
        calls = """
            halved(3), first(np.ones(1), np.zeros(()))
            try: first(np.ones(1, complex), np.zeros((), complex))
            except Exception: first(np.ones(1), np.zeros(()))
            try: halved(1j)
            except Exception: pass
            print(halved(np.uint64(3)), halved(3), halved.types)
            """
        [line] = freezer.run(self.START + textwrap.dedent(calls), WITH_COMPILER)
        assert line == "1 1 ['l->l', 'L->l']"

    def test_only_some_constants_may_be_released(self, freezer):
        assert freezer.run(self.START + "print(chosen(50, {'a': 2}))") == ["100"]

    def test_removed_assertions_are_named_as_the_cause(self, freezer):
        lines = freezer.run(self.START + "positive(1)", status=1, PYTHONOPTIMIZE="1")
        assert any("under `python -O`, which removes its assertions" in line for line in lines)


@pytest.mark.long
def test_frozen_packages_call_each_other_and_share_their_random_streams(freezer):
    lower = """
        import numpy as np
        from numba import njit
        seed = njit(lambda n: np.random.seed(n))
        draw = njit("f8()")(lambda: np.random.randn())
        """
    freezer.freeze("lower", lower, "import lower; lower.seed(1)")
    upper = "import lower, numba\ndraw = numba.njit(lambda: lower.draw())"
    freezer.freeze("upper", upper, "import upper; upper.draw()")
    expected = [str(np.random.RandomState(5).randn(2).tolist())]
    shown = "print([upper.draw(), lower.draw()])"
    assert freezer.run(f"import lower, upper; lower.seed(5); {shown}") == expected
    by_numba = "import numba, numpy; numba.njit(lambda: numpy.random.seed(5))()"
    assert (
        freezer.run(f"import lower, upper; upper.draw(); {by_numba}; {shown}", ["warmjit"])
        == expected
    )


@pytest.mark.long
def test_functions_that_differ_only_in_their_variables_names_are_both_kept(freezer):
    text = "from numba import njit\n@njit\ndef f({0}): return {0} + 1\n"
    files = {"twins/__init__.py": text.format("x"), "twins/other.py": text.format("y")}
    calls = "import twins, twins.other; print(twins.f(1), twins.other.f(2))"
    freezer.freeze("twins", files, calls)
    assert freezer.run(calls) == ["2 3"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("start", "call", "variables", "text"),
    [
        ("", "f(1)", {"NUMBA_BOUNDSCHECK": "0"}, "NUMBA_BOUNDSCHECK: this setting would be"),
        ("", "f(1)", {"NUMBA_DISABLE_JIT": "1"}, "NUMBA_DISABLE_JIT: nothing can be frozen"),
        ("if not find_spec('numba'): njit = lambda f: f", "f(1)", {}, "never used them"),
        ("K = os.getpid()", "try: f(1)\nexcept TypeError: pass", {}, "    unsound.f f(int64)"),
    ],
)
def test_a_wheel_that_would_mislead_is_not_written(
    freezer, monkeypatch, start, call, variables, text
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    head = "import os\nfrom importlib.util import find_spec\nfrom numba import njit\nK = 1\n"
    package = f"{head}{start}\n@njit\ndef f(x): return x + K\n"
    output, wheel = freezer.freeze("unsound", package, f"from unsound import f\n{call}", status=2)
    assert text in output
    assert wheel is None
