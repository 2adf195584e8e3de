"""What numba detects about its environment is in the key of the code that depends on it."""

import subprocess

import pytest
from support.extensions import module

CALLS = """
import warmjit
def convolve(x): return np.convolve(x, x)
result = []
for function, x in [(lambda x: x + 1, 1), (convolve, np.arange(2)), (convolve, np.arange(2.0))]:
    before = warmjit.stats().compiles
    try:
        result.append([jit(function)(x), warmjit.stats().compiles - before])
    except warmjit.CompileForbidden as error:
        result.append(error.causes)
"""
VALUES = [2, [0, 0, 1], [0, 0, 1]]
NO_SCIPY = {
    "absent": "import sys; sys.modules['scipy'] = None\n",
    "broken": "import sys; sys.path.insert(0, 'broken')\n",
}


def outcome(*compiles):
    return [[*each] for each in zip(VALUES, compiles, strict=True)]


@pytest.mark.parametrize("kind", ["broken", pytest.param("absent", marks=pytest.mark.long)])
def test_scipy_counts_only_where_numba_would_choose_it(kind, project, forked):
    (project.folder / "broken" / "scipy").mkdir(parents=True)
    (project.folder / "broken" / "scipy" / "__init__.py").write_text("raise ImportError")
    project.write(main=CALLS)
    assert forked(project.folder).result == outcome(1, 1, 1)
    project.write(main=NO_SCIPY[kind] + CALLS)
    assert project.run(WARMJIT_FORBID_COMPILE="1").result[2] == ["SciPy's BLAS: present -> absent"]
    assert project.run().result == outcome(0, 0, 1)
    warm = project.run()
    assert (warm.result, warm.compilers) == (outcome(0, 0, 0), [])


@pytest.mark.long
def test_code_without_blas_does_not_serve_a_process_with_it(project, forked):
    project.write(main="import numba.np.arraymath as m; m._HAVE_BLAS = False" + CALLS)
    assert forked(project.folder).result == outcome(1, 1, 1)
    project.write(main=CALLS)
    assert forked(project.folder).result == outcome(0, 0, 1)
    project.write(main=CALLS.replace(", (convolve, np.arange(2.0))", ""))
    warm = project.run()
    assert warm.counts == (0, 2) and "scipy" not in warm.modules


@pytest.mark.long
def test_a_scipy_with_wider_integers_misses(project, forked):
    project.write(main=CALLS.replace("np.convolve", "np.dot").replace("arange(2))", "ones(2))"))
    assert forked(project.folder).counts == (2, 1)
    (project.folder / "scipy").mkdir()
    (project.folder / "scipy" / "__init__.py").write_text("__version__ = '1.17.0'")
    (project.folder / "scipy" / "__config__.py").write_text('{"cython blas ilp64": bool("True")}')
    (cause,) = project.run(WARMJIT_FORBID_COMPILE="1").result[2]
    assert cause.endswith("32 bits in SciPy and 32 in numba -> 64 bits in SciPy and 32 in numba")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("numba.config.USING_SVML = True", "NUMBA_USING_SVML: unset -> 1"),
        ("numba.config.ENABLE_AVX ^= 1", "NUMBA_ENABLE_AVX: unset -> "),
        ("numba.config.LLVM_REFPRUNE_FLAGS = 'fanout'", "NUMBA_LLVM_REFPRUNE_FLAGS: unset -> fan"),
        ("numba.config.DEBUG_JIT = 1", "NUMBA_DEBUG_JIT: unset -> 1"),
        ("llvmlite.ir_layer_typed_pointers_enabled = False", "LLVMLITE_ENABLE_IR_LAYER_TYPED"),
        ("environment._system_hides_avx = lambda: True", "NUMBA_OS_SUPPORTS_AVX: unset -> 0"),
    ],
)
def test_a_detected_or_assigned_setting_misses(change, cause, project, forked):
    body = CALLS.replace(", (convolve, np.arange(2)), (convolve, np.arange(2.0))", "")
    project.write(main=body)
    assert forked(project.folder).counts == (1, 0)
    imports = "import llvmlite, numba; from warmjit._numba import environment"
    project.write(main=f"{imports}; {change}{body}")
    assert forked(project.folder, WARMJIT_FORBID_COMPILE="1").result[0][0].startswith(cause)


def test_a_warm_process_decides_on_svml_as_numba_does(project, forked):
    """numba uses the library only if llvmlite was built for it."""
    import llvmlite.binding

    library = ["g++", "-shared", "-x", "c", "/dev/null", "-o", project.folder / "libsvml.so"]
    subprocess.run(library, check=True)
    project.write(main="from warmjit._numba import environment; result = environment.settings()")
    run = project.run(LD_LIBRARY_PATH=str(project.folder))
    assert ("NUMBA_USING_SVML" in run.result, run.compilers) == (llvmlite.binding.has_svml, [])


def test_the_thread_limit_counts_where_an_extension_sets_the_number(project, forked):
    body = """
    import os
    numba.config.NUMBA_NUM_THREADS += int(os.environ["MORE"])
    narrow = register_jitable(lambda: numba.set_num_threads(1))
    result = [jit(lambda: narrow())(), jit(lambda: 1)()]
    """
    project.write(main=module(body))
    counts = [forked(project.folder, MORE=more).counts for more in "010"]
    assert counts == [(2, 0), (1, 1), (0, 2)]
