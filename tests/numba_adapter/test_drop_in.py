"""The surface of numba's dispatcher."""

import copy
import gc
import inspect
import io
import itertools
import pickle
import weakref

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target
from support.compare import Counter, bits

from warmjit import CompileError, ConfigError, guvectorize, jit, vectorize
from warmjit._numba import declared


def scale(x, by: int = 2):
    """Multiplies."""
    return x * by


@pytest.mark.parametrize("decorator", [jit, vectorize])
def test_it_looks_like_the_function(decorator):
    f = decorator(scale)
    assert (f.__name__, f.__doc__, f.__module__) == ("scale", "Multiplies.", __name__)
    assert (inspect.signature(f), f.py_func) == (inspect.signature(scale), scale)
    assert copy.deepcopy(f) is copy.copy(f) is f


def test_inspection_works_after_a_hit_and_counts_as_no_compile():
    numbas = numba.njit(scale)
    for f in (numbas, jit(scale), jit(scale)):
        f(1.5, 2)
        f(np.ones(2), 2.0)
    counter, text = Counter(), io.StringIO()
    first = f.signatures[0]
    f.inspect_types(text, first)
    assert (f.signatures, f.nopython_signatures) == (numbas.signatures, numbas.nopython_signatures)
    assert "return x * by" in text.getvalue() and ":: float64" in text.getvalue()
    assert "mul" in f.inspect_asm(first) and "fmul" in f.inspect_llvm(first)
    assert list(f.inspect_asm()) == list(f.overloads) == numbas.signatures
    assert (counter.compiles, jit(scale).signatures, f.targetoptions["nogil"]) == (0, [], False)
    assert len(f.get_annotation_info()) == 2 and f.get_metadata(first)["pipeline_times"]


def test_each_constant_has_a_signature_to_inspect(capsys):
    f = jit(specialize=["by", "x.shape"], parallel=True)(scale)
    for by in (3, 0.5):
        f(np.ones(2), by)
    assert [str(signature[1]) for signature in f.signatures] == [
        "Literal[int](3)",
        "omitted(default=0.5)",
    ]
    assert "5.000000e-01" in f.inspect_llvm(f.signatures[1]).replace("0.5", "5.000000e-01")
    f.parallel_diagnostics(f.signatures[0])
    assert "Parallel loop listing" in capsys.readouterr().out


def test_every_spelling_of_a_signature_shares_the_entry_of_a_call():
    counter = Counter()
    for signature in ["(f8[::1], i8)", (numba.float64[::1], numba.int64), " (double[::1], intp)"]:
        jit(signature)(scale)
    f = jit(scale)
    f.compile("(Array(float64, 1, 'C'), int64)")
    assert f(np.ones(1), 3) == 3
    assert (counter.compiles, counter.disk_hits) == (1, 3)
    with pytest.raises(TypeError, match="No matching definition"):
        f.compile("(f8[::1], i8)")(np.ones(1, "i8"), 3)


def test_return_types_keep_entries_apart():
    assert [bits(jit(f"{kind}(f8, i8)")(scale)(0.75, 2)) for kind in ("i8", "f8")] == [
        bits(1),
        bits(1.5),
    ]


def test_a_signature_converts_constants():
    f = jit("f8(f8, i1)", specialize=["by"])(scale)
    counter = Counter()
    assert (f(1, 3), f(1, 3.9), f(1, 259), f(1)) == (3, 3, 3, 2)
    assert (counter.compiles, jit(lambda: f(1, 3.9))()) == (2, 3)


def test_conversions_rank_as_in_numba():
    numbers = [np.dtype(code).type(0) for code in "?bhiqBHIQfdFD"]
    grid = np.ones((4, 4))
    frozen = grid.copy()
    frozen.flags.writeable = False
    values = [*numbers, grid, grid.T, grid[::2], grid[0], frozen, "a", (1, 2), (1.5, 2), None]
    for pair in itertools.product(values, repeat=2):
        expected = cpu_target.typing_context.can_convert(*map(numba.typeof, pair))
        assert declared._conversion(*pair) == expected, pair


def test_numbas_other_spellings_of_options():
    options = {"parallel": {"fusion": False}, "forceobj": False}
    f = jit(signature_or_function="types.f8[:](f8[:], i8)", **options)(scale)
    same = jit("f8(f8, i8)", parallel=numba.core.cpu.ParallelOptions(False))(scale)
    assert (f(np.ones(1), 2)[0], same(1, 2), options["parallel"]) == (2, 2, {"fusion": False})
    with pytest.raises(numba.TypingError, match="argument `x`"):
        f(object())


def test_an_ambiguous_call_is_refused():
    with pytest.raises(TypeError, match="Ambiguous"):
        jit(["(f8, i8)", "(i8, f8)"])(scale)(1, 1)


@pytest.mark.parametrize(
    ("decorate", "text"),
    [
        (jit("f8(f8)"), "has 1 parameters, not 2"),
        (jit("f8(f8, "), "is not a signature"),
        (jit("f8(real, f8)"), "names `real`, which is no type"),
        (jit("f8.__class__(f8, f8)"), "is not a signature"),
        (jit((np.float64, np.float64)), "not one of numba's types"),
        (vectorize(target="roc"), "no target 'roc'"),
        (vectorize(identity=2), "cannot be 2"),
        (vectorize(nogil=True), "no option `nogil`"),
        (guvectorize("(n)-(n)"), "is not a layout"),
        (guvectorize("(n)->(m)"), "has the dimension `m`"),
        (guvectorize("(n),()->(n)"), "does not have 2 terms"),
        (guvectorize("(n)->(n)", writable_args=["y"]), "names 'y'"),
    ],
)
def test_bad_decorations_fail_at_once(decorate, text):
    with pytest.raises(ConfigError, match=r"(?s)test_drop_in.py:\d+: .*\nFix: ") as error:
        decorate(scale)
    assert text in str(error.value)


def test_a_ufunc_refuses_what_numpy_cannot_hold():
    with pytest.raises(CompileError, match="cannot take or give"):
        vectorize(lambda v: (v, v))(1)
    with pytest.raises(CompileError, match="returns a value"):
        guvectorize(["(f8[:], f8[:])"], "(n)->(n)")(lambda x, out: 1)
    with pytest.raises(TypeError, match="must pass its outputs"):
        guvectorize("(n)->(n)")(lambda x, out: None)(np.ones(1))


def test_a_type_error_in_a_callee_points_at_its_line(project):
    project.write(
        library="""
        @jit(specialize=["n"])
        def inner(x, n):
            for i in range(n):
                if n > 1:
                    x += x.wrong
            return x
        """,
        main="""
        import library, numba
        try:
            jit(lambda x: library.inner(x, 2))(1)
        except numba.TypingError as error:
            result = str(error)
        """,
    )
    line = (project.folder / "library.py").read_text().splitlines().index(" " * 12 + "x += x.wrong")
    assert project.run().result.startswith(f"library.py:{line + 1}: numba cannot compile")


def test_errors_keep_numbas_classes_even_through_a_pickle():
    def raises_text():
        raise "text"  # noqa: B016

    with pytest.raises(numba.core.errors.UnsupportedError) as caught:
        jit(raises_text)()
    copied = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copied, CompileError) and type(copied) is type(caught.value)
    assert str(copied) == str(caught.value)


def test_a_literal_that_never_satisfies_is_an_error():
    def stub(v): ...

    @numba.extending.overload(stub)
    def _(v):
        if not isinstance(v, numba.types.Literal):
            return lambda v: numba.literally(v)

    with pytest.raises(CompileError, match="Repeated literal"):
        jit(lambda v: stub(v))(1)


def test_disabling_the_jit_leaves_python_functions(project):
    project.write(
        main="""
        def f(v, n):
            return sum(v * 2**70 for _ in prange(n))
        result = [jit(f) is f, jit("i8(i8, i8)", specialize=["n"])(f)(1, 2)]
        """
    )
    run = project.run(NUMBA_DISABLE_JIT="1")
    assert (run.result, run.counts, run.compilers) == ([True, 2**71], (0, 0), [])


def test_arguments_are_not_kept_alive():
    f, x = jit(lambda pair: pair[0].size), np.ones(3)
    watch = weakref.ref(x)
    f((x, 1))
    with pytest.raises(CompileError):
        jit(lambda x: x.no_such_attribute)(x)
    del x
    gc.collect()
    assert watch() is None
