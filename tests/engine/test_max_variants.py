"""Past `max_variants`: one warning, generic code where it is safe, and the same answers."""

import numpy as np
import pytest
from support import programs
from support.compare import Counter, bits, outcome
from support.lengths import mostly_long, search, short_and_long
from support.project import define

from warmjit import WarmjitWarning, jit

X = np.array([0.1, 0.7, 1.3, 2.9, 4.1, 5.3], np.float32)

CALLEES = """
@jit(specialize=["m"])
def narrowing(v, m):
    return v if m > 3 else 0.1

@jit(specialize=["m"], inline="always")
def inlined(v, m):
    return v if m > 3 else 0.1

@jit(specialize=["m"])
def stable(v, m):
    return v * 2.0 if m > 3 else 0.1
"""

# The body of f(x, n), and whether generic code may stand in for it.
CASES = {
    "no branch": ("s = 0\nfor j in range(n):\n    s += x[j]\nreturn s", True),
    "branches of one type": ("if n % 2:\n    return x[0] * 2.0\nreturn 1.5", True),
    "guard clause": (
        "if n < 0:\n    raise ValueError\ns = 0\nfor j in range(n):\n    s += x[j]\nreturn s",
        True,
    ),
    "run-time test": ("s = 0\nif x.size > n:\n    s = x[n]\nreturn s", True),
    "stable callee": ("return stable(x[1], n)", True),
    "return type": ("if n > 3:\n    return np.int32(n)\nreturn x[n]", False),
    "inner type": ("v = 0.1\nif n > 3:\n    v = x[1]\nreturn np.float64(v * x[2])", False),
    "expression's type": ("return np.float64((x[1] if n > 3 else 0.1) * x[2])", False),
    "through a local": (
        "k = 0\nif n > 3:\n    k = 1\nv = x[1]\nif k == 0:\n    v = 0.1\n"
        "return np.float64(v * x[2])",
        False,
    ),
    "removed path": (
        "v = x[1]\nif x[0] > 9:\n    v = 0.1\n    if n > 3:\n        return 0.0\n"
        "return np.float64(v * x[2])",
        False,
    ),
    "counted by a loop": (
        "k = 0\nfor j in range(n):\n    k += 2\nif k == 8:\n    return 1\nreturn 0.5",
        False,
    ),
    "rank": ("if len(x.shape) == n:\n    return 1\nreturn 0.5", False),
    "narrowing callee": ("return np.float64(narrowing(x[1], n) * x[2])", False),
    "inlined callee": ("return np.float64(inlined(x[1], n) * x[2])", False),
    "no generic form": ("return (1, 2.5, 3, 4, 5.5, 6)[n]", False),
}


def build(body, **options):
    text = CALLEES + "\ndef f(x, n):\n    " + body.replace("\n", "\n    ")
    return jit(specialize=["n"], **options)(define(text).f)


@pytest.mark.parametrize("name", mostly_long(CASES, 2))
def test_answers_do_not_depend_on_order(name, monkeypatch, tmp_path):
    body, generic = CASES[name]
    capped, counter = build(body, max_variants=1), Counter()
    with pytest.warns(WarmjitWarning, match="more than 1 specializations.*`n`") as warnings:
        answers = {n: bits(capped(X, n)) for n in (0, 1, 4, 5)}
    assert len(warnings) == 1
    assert counter.compiles == (2 if generic else 4)
    assert dict(capped.entry(X, 5).constants) == ({} if generic else {"n": 5})
    uncapped = build(body)
    assert answers == {n: bits(uncapped(X, n)) for n in (5, 4, 1, 0)}


@pytest.mark.filterwarnings("ignore::warmjit.WarmjitWarning")
@short_and_long("share", 1 / 6, 1 / 2)
def test_generated_functions_of_changing_types(share):
    search(capped_equals_specialized, share, programs.functions(stable=False), programs.CONSTANTS)


def capped_equals_specialized(text, constants):
    function, args = define(text).f, (programs.X, 3, *constants)
    # The capped one goes first: it would take a specialized entry that it found.
    capped = outcome(jit(specialize=programs.NAMES, max_variants=0)(function), *args)
    assert capped == outcome(jit(specialize=programs.NAMES)(function), *args)


def test_only_the_exploding_argument_is_released():
    @jit(specialize=["narrow", "n"], max_variants=3)
    def f(x, narrow, n):
        return np.float32(x[0] * n) if narrow else np.int32(n)

    counter = Counter()
    with pytest.warns(WarmjitWarning, match="most of them for `n`"):
        assert [f(X, False, n) for n in range(20)] == list(range(20))
    assert f(X, True, 7) == np.float32(X[0].item() * 7)
    assert counter.compiles == 5
    assert dict(f.entry(X, True, 9).constants) == {"narrow": True}


def test_a_released_list_is_still_a_tuple():
    echo = jit(specialize=["taps"], max_variants=1)(lambda taps: taps)
    counter = Counter()
    with pytest.warns(WarmjitWarning):
        assert [echo([n, 1]) for n in range(4)] == [(n, 1) for n in range(4)]
    assert counter.compiles == 2


def test_a_released_extent():
    size = jit(specialize=["x.shape"], max_variants=2)(lambda x: x.size)
    counter = Counter()
    with pytest.warns(WarmjitWarning, match="`x.shape`"):
        assert [size(X[:n]) for n in range(2, 7)] == [2, 3, 4, 5, 6]
    assert counter.compiles == 3


def test_fastmath_keeps_specializing():
    divide = jit(specialize=["n"], max_variants=1, fastmath=True)(lambda v, n: v / n)
    with pytest.warns(WarmjitWarning):
        assert [dict(divide.entry(1.0, n).constants) for n in (3, 7)] == [{"n": 3}, {"n": 7}]


def test_a_warm_process_past_the_limit_loads_no_compiler(project):
    project.write(
        main="""
        @jit(specialize=["n"], max_variants=1)
        def stable(v, n):
            return v * n

        @jit(specialize=["n"], max_variants=1)
        def unstable(v, n):
            return v if n % 2 else 0.5

        result = [repr(f(3, n)) for f in (stable, unstable) for n in range(4)]
        """
    )
    cold, warm = project.run(), project.run(WARMJIT_FORBID_COMPILE="1")
    assert cold.result == warm.result == ["0", "3", "6", "9", "0.5", "3", "0.5", "3"]
    assert (cold.counts, warm.counts, warm.compilers) == ((6, 0), (0, 6), [])
