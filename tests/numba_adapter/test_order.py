"""Whatever order extensions are registered in, a run gives what it gives on an empty cache."""

import pytest

IMPORTS = """
import operator, numba
from numba import types
from numba.extending import *
"""
#: The first and the last compete with an implementation that numba registers at its first compile.
RIVALS = """
def register(k):
    overload(np.sinc)(lambda x: lambda x: k)
    overload_method(types.Array, "magic")(lambda a: lambda a: k)
    overload_attribute(types.Array, "spell")(lambda a: lambda a: k)
    @lower_builtin(operator.pow, types.Float, types.Float)
    def power(context, builder, signature, args):
        return context.get_constant(types.float64, k)
def results():
    x = np.ones(2)
    uses = [
        lambda x: np.sinc(x[0] - 1),
        lambda x: x.magic(),
        lambda x: x.spell,
        lambda x: x[0] ** x[1],
    ]
    return [jit(use)(x) for use in uses]
"""
FIRST_CALL = "jit(lambda v: v + 1)(1)\n"
EARLY, LATE = [7, 7, 7, 1], [1, 7, 7, 7]


def test_before_and_after_the_first_call_even_if_that_is_a_hit(project):
    register = f"{IMPORTS}{RIVALS}register(7.0)\n"
    project.write(main=f"{register}{FIRST_CALL}result = results()")
    assert project.run().result == EARLY
    warm = project.run()
    assert (warm.result, warm.counts) == (EARLY, (0, 5))
    assert "numba.np.arraymath" not in warm.modules
    project.write(main=f"{FIRST_CALL}{register}result = results()")
    assert project.run().result == LATE


@pytest.mark.long
@pytest.mark.parametrize(
    ("project", "earlier"),
    [
        ("adopted", FIRST_CALL),
        ("ours", "numba.njit(lambda: 1)()\n"),
        ("ours", "numba.core.registry.cpu_target.typing_context.refresh()\n" + FIRST_CALL),
        ("ours", "import numba.np.arraymath\n"),
    ],
    indirect=["project"],
)
def test_whatever_fills_the_registries(earlier, project, tmp_path):
    project.write(main=f"{IMPORTS}{RIVALS}register(7.0)\n{FIRST_CALL}result = results()")
    assert project.run().result == EARLY
    project.write(main=f"{IMPORTS}{RIVALS}{earlier}register(7.0)\nresult = results()")
    expected = project.run(WARMJIT_CACHE_DIR=str(tmp_path / "empty")).result
    first, second = project.run(), project.run()
    assert first.result == second.result == expected != EARLY
    assert second.compiles == 0


def test_two_extensions_in_either_order(project, forked):
    runs = []
    for order in ("7.0, 8.0", "8.0, 7.0", "7.0, 8.0"):
        project.write(main=f"{IMPORTS}{RIVALS}[*map(register, [{order}])]\nresult = results()")
        runs.append(forked(project.folder))
    assert [run.result for run in runs] == [[1, 8, 8, 8], [1, 7, 7, 7], [1, 8, 8, 8]]
    assert runs[2].counts == (0, 4)


def test_the_cause_of_such_a_miss(project, forked):
    register = "[overload(np.packbits)(each) for each in (lambda: lambda: 1, lambda: lambda: 2)]"
    project.write(main=f"{IMPORTS}{register}\nresult = jit(lambda: np.packbits())()")
    assert forked(project.folder).result == 1
    project.edit("main", ": 2)]", ": 2)[::-1]]")
    with pytest.raises(AssertionError, match=r"numpy\.packbits was registered in another order"):
        forked(project.folder, WARMJIT_FORBID_COMPILE="1")
    assert forked(project.folder).result == 2


def test_a_typeof_rule_that_comes_after_a_call(project, forked):
    body = """
Pair = collections.namedtuple("Pair", "a b")
def kind(v): pass
@overload(kind)
def _(v):
    is_named = isinstance(v, types.BaseNamedTuple)
    return lambda v: is_named
f = jit(lambda v: kind(v))
result = [f(Pair(1, 2)), f(Pair(1, 2))]
typeof_impl.register(Pair)(lambda value, context: types.UniTuple(types.int64, 2))
result.append(f(Pair(1, 2)))
"""
    project.write(main=IMPORTS + body)
    assert forked(project.folder).result == [True, True, False]
