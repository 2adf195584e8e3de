"""Whatever depth of calls numba compiles, warmjit compiles, whatever is in the cache."""

import numba
import pytest
from support.project import both_ways, define

from warmjit import CompileError, jit

CHAIN = """
    import os

    def link(callee):
        @jit(*SIGNATURE)
        def add_one(x):
            return callee(x) + 1

        return add_one

    SIGNATURE = ["int64(int64)"] * (os.environ["DECLARED"] == "1")
    function = jit(lambda x: x)
    for _ in range(int(os.environ["DEPTH"])):
        function = link(function)
        if os.environ["EACH"] == "1":
            function(0)  # Called from the bottom up, a chain of any length compiles in numba.
    result = function(0)
    """


@pytest.mark.long
@both_ways
@pytest.mark.parametrize("declared", "01")
def test_one_more_caller_on_a_warm_chain(project, declared):
    project.write(main=CHAIN)
    cold = project.run(DEPTH="70", DECLARED=declared, EACH="1")
    warm = project.run(DEPTH="71", DECLARED=declared, EACH="1")
    assert (cold.result, warm.result, warm.counts, warm.uncached) == (70, 71, (1, 70), 0)


@pytest.mark.long
def test_a_chain_that_is_deeper_than_any_stack(project):
    project.write(main=CHAIN)
    run = project.run(DEPTH="400", DECLARED="0", EACH="0")
    assert (run.result, run.counts) == (400, (1, 0))


def chain(last, depth):
    def link(callee):
        return jit(lambda x: callee(x) + 1)

    for _ in range(depth):
        last = link(last)
    return last


def test_a_deep_chain_compiles_for_warmjit_and_for_numba():
    assert chain(jit(lambda x: x), 70)(0) == 70
    lent = chain(jit(lambda x: x), 30)
    assert numba.njit(lambda: lent(0))() == 30


def test_an_error_at_the_end_of_a_deep_chain_is_reported():
    with pytest.raises(CompileError, match="Unknown attribute 'nothing'"):
        chain(jit(lambda x: x.nothing), 34)(0)


def test_calls_that_come_back_with_ever_new_constants_are_refused():
    module = define(
        """
        @jit(specialize=["other", "own", "n"])
        def ping(other, own, n):
            return other(own, other, n + 1)

        @jit(specialize=["other", "own", "n"])
        def pong(other, own, n):
            return other(own, other, n + 1)
        """
    )
    with pytest.raises(CompileError, match=r"come back to `p.ng` with ever new constants"):
        module.ping(module.pong, module.ping, 0)
