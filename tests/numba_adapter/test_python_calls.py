"""Extension code may call a jitted function from Python, and compile its result in."""

import pytest
from support.installed import OVERLOAD, install, outcomes

ADOPTING = """
    import numba, os, sys, warmjit
    warmjit.adopt()
    sys.path.insert(0, os.path.abspath("site-packages"))
    import lib
    exec(os.environ.get("SETUP", ""))
    result = numba.njit(lambda: lib.helper(), fastmath=True)()
    """


def test_what_a_cached_property_compiles_is_stored_for_the_hit_that_reads_it(project, forked):
    body = """
    compute = numba.njit(lambda v: 1 + (v != v))
    class Chooser:
        @functools.cached_property
        def picked(self): return compute(math.nan)
    chooser = Chooser()
    def choose(): return chooser.picked
    """
    install(project, OVERLOAD, body)
    project.write(main=ADOPTING)
    # Had `compute` inherited `fastmath` from the compile around it, it would give 1.
    assert outcomes(project, forked, "", "") == [(2, 2), (2, 0)]


def test_the_extensions_of_an_adopted_function_count_if_an_extension_calls_it(project, forked):
    body = """
    import numpy as np
    K = 1
    overload(np.packbits)(lambda v: lambda v: K)
    compute = numba.njit(lambda: np.packbits(0))
    def choose(): return compute()
    """
    install(project, OVERLOAD, body)
    project.write(main=ADOPTING)
    assert outcomes(project, forked, "", "", "lib.K = 2") == [(1, 2), (1, 0), (2, 2)]


@pytest.mark.parametrize("adopts", [True, False])
def test_a_result_of_code_with_older_globals_is_not_stored(adopts, project, forked):
    body = """
    K = 1
    compute = numba.njit(lambda: K)
    def choose(): return compute()
    """
    install(project, OVERLOAD, body)
    if adopts:
        project.write(main=ADOPTING)
    runs = [forked(project.folder, SETUP=f"{first}; lib.K = 2") for first in ("lib.compute()", "0")]
    # Without adoption, the extension calls a clone, which has the present globals.
    assert [(run.result, run.uncached) for run in runs] == [(1, 1) if adopts else (2, 0), (2, 0)]


def test_a_result_of_an_adopted_function_that_ran_uncached_is_not_stored(project, forked):
    body = """
    import numpy as np
    @overload(np.packbits)
    def _(v):
        k = int(os.environ["K"])
        return lambda v: k
    compute = numba.njit(lambda: np.packbits(0))
    def choose(): return compute()
    """
    install(project, OVERLOAD, body)
    project.write(main=ADOPTING)
    assert [forked(project.folder, SETUP="lib.compute()", K=k).result for k in "12"] == [1, 2]


@pytest.mark.parametrize("decorator", ["warmjit.jit", "numba.njit"])
@pytest.mark.parametrize("earlier", ["", "lib.compute();"], ids=["first call", "later call"])
def test_the_extensions_of_any_function_that_an_extension_calls_count(
    decorator, earlier, project, forked
):
    body = f"""
    import numpy as np, warmjit
    K = 1
    overload(np.packbits)(lambda v: lambda v: K)
    compute = {decorator}(lambda: np.packbits(0))
    def choose(): return compute()
    """
    install(project, OVERLOAD, body)
    runs = outcomes(project, forked, earlier, earlier, f"lib.K = 2;{earlier}")
    assert [result for result, _ in runs] == [1, 1, 2] and runs[1][1] == 0


def test_a_result_from_the_older_globals_of_our_own_function_is_not_stored(project, forked):
    body = """
    import warmjit
    K = 1
    compute = warmjit.jit(lambda: K)
    def choose(): return compute()
    """
    install(project, OVERLOAD, body)
    runs = [forked(project.folder, SETUP=first + "lib.K = 2") for first in ("lib.compute();", "")]
    assert [(run.result, run.uncached) for run in runs] == [(1, 1), (2, 0)]
    assert "`recompile()`" in runs[0].warnings[0]
    advised = "lib.compute(); lib.K = 3; lib.compute.recompile()"
    assert outcomes(project, forked, advised) == [(3, 2)]
