"""Tuning on the CPU chooses a fast candidate that is right, and leaves no other trace."""

import gc
import pickle
import random
import sys
import threading
import time

import numba
import numpy as np
import pytest
from support.dispatch import assert_no_leak, repeat
from support.project import define, python

import warmjit
from warmjit import CompileError, CompileForbidden, ConfigError, WarmjitWarning, jit
from warmjit._api.tuning import comparing, copies
from warmjit._api.tuning.ranking import Race

#: `waste` changes no result, and the least of it is fastest by far.
SCALE = """
@jit(tune={"waste": CANDIDATES})
def scale(x, by, waste):
    total = 1.0
    for i in range(waste * 2000):
        total = math.sqrt(total + i)
    x *= by
    return x.sum() if total > 0 else -1.0
"""


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    """Workers have their own tests. Here they would only take time to start."""
    monkeypatch.setattr("warmjit._api.tuning.measuring.usable_cores", lambda: 1)


def scale_with(candidates=(100, 0)):
    return define(SCALE, CANDIDATES=candidates).scale


def trials():
    return warmjit.stats().trials


def test_the_winner_runs_once_on_the_real_arguments():
    scale, x, before = scale_with([100, 0, 50]), np.ones(5), trials()
    assert scale(x, 2.0) == 10 and x.tolist() == [2] * 5
    tuning = scale.tuning(x, 2.0)
    assert tuning.best == {"waste": 0} and x.tolist() == [2] * 5
    assert [each.values["waste"] for each in tuning.trials] == [100, 0, 50]
    slow, fast, middle = (each.seconds for each in tuning.trials)
    assert fast < min(middle, slow) and not any(each.rejected for each in tuning.trials)
    assert trials() == before + 3
    with pytest.raises(TypeError):
        tuning.best["waste"] = 1


def test_sizes_share_a_tuning_up_to_the_next_power_of_two():
    scale, counts = scale_with(), []
    for size in (5, 8, 6, 9, 16, 4, 5, 0, 1):
        before = trials()
        assert repeat(scale, lambda size=size: scale(np.ones(size), 2.0)) == 2 * size
        counts.append(trials() - before)
    assert counts == [2, 0, 0, 2, 0, 2, 0, 2, 2]


def test_integers_are_the_sizes_of_a_call_without_arrays():
    total = jit(tune={"step": [1, 2]})(lambda n, step: n + step - step)
    counts = []
    for n in (100, 128, 129, -5, -6):
        before = trials()
        assert repeat(total, lambda n=n: total(n)) == n
        counts.append(trials() - before)
    assert counts == [2, 0, 2, 2, 0]


def test_a_call_that_passes_the_values_is_not_tuned():
    @jit(tune=[{"a": 1, "b": 2}, {"a": 2, "b": 1}])
    def f(a, x, *, b=7):
        return x + a + b

    before = trials()
    assert repeat(f, lambda: f(5, 10, b=5)) == 20 and trials() == before
    assert repeat(f, lambda: f(x=10)) == 13 and trials() == before + 2
    for _ in range(2):
        with pytest.raises(TypeError, match="some tuned arguments, but not `b`"):
            f(1, 10)
    with pytest.raises(ConfigError, match="gives the values itself"):
        f.tuning(1, 10, b=2)
    with pytest.raises(ConfigError, match="nothing to tune"):
        jit(lambda: 0).tuning()


def test_compiled_callers_and_examples_get_the_reference():
    f = jit(tune={"n": [3, 4]})(lambda x, n: x * n)
    assert jit(lambda x: f(x) + f(x, 5))(1) == 8
    assert f.entry(1).constants == {"n": 3}
    assert pickle.loads(pickle.dumps(f))._function.candidates == ({"n": 3}, {"n": 4})


def test_views_that_overlap_do_so_in_trials_too():
    @jit(tune={"forward": [True, False]})
    def shift(out, x, forward):
        for i in range(len(x)):
            at = i if forward else len(x) - 1 - i
            out[at] = x[at]

    data = np.arange(5.0)
    with pytest.warns(WarmjitWarning, match=r"forward=False: its results differ.*`out` has"):
        shift(data[1:], data[:-1])
    assert data.tolist() == [0] * 5


def test_containers_generators_random_state_and_output_are_left_alone(capfd):
    @jit(tune={"n": [1, 2]})
    def draw(items, table, generator, n):
        items.append(np.random.rand() + random.random() + generator.random())
        table[len(table)] = items[-1]
        print("drawn")

    seed = jit(lambda: (np.random.seed(1), random.seed(2)))

    def results(*tuned):
        items, table = numba.typed.List([0.0]), numba.typed.Dict.empty(numba.int64, numba.float64)
        generator = np.random.default_rng(3)
        seed()
        for _ in range(2):
            draw(items, table, generator, *tuned)
        return [*items], dict(table), generator.random(), capfd.readouterr().out

    before = trials()
    assert results() == results(1) and trials() == before + 2


def test_a_wrong_failing_or_broken_candidate_is_rejected():
    @jit(tune={"way": ["slow", "wrong", "raises", "broken", "rounded"]})
    def total(x, way):
        if way == "wrong":
            return x[:-1].sum()
        if way == "raises":
            x[0] = 99
            raise ValueError("no")
        if way == "broken":
            return x.no_such_method()
        if way == "rounded":
            return x[::-1].sum()
        result = 0.0
        for _ in range(2000):
            result = x.sum() + result * 1e-300
        return result

    x = np.random.default_rng(0).random(100)
    with pytest.warns(WarmjitWarning, match="these candidates of `total` are rejected") as said:
        assert total(x) == pytest.approx(x.sum())
    tuning = total.tuning(x)
    reasons = [each.rejected and each.rejected.partition(":")[0] for each in tuning.trials]
    expected = ["its results differ from the reference's", "it fails", "it does not compile"]
    assert reasons == [None, *expected, None] and tuning.best == {"way": "rounded"}
    assert len(said) == 1 and x[0] != 99


def test_the_references_own_errors_reach_the_caller():
    @jit(tune={"n": [1, 2]})
    def f(x, n):
        if x[0] < 0:
            raise ValueError("negative")
        return x[0]

    with pytest.raises(ValueError, match="negative"):
        f(-np.ones(1))
    assert f(np.ones(1)) == 1 and len(f.tuning(np.ones(1)).trials) == 2
    with pytest.raises(CompileError):
        f(1.5)


@pytest.mark.parametrize(
    ("body", "argument", "reason"),
    [
        ("return x.value", "Box(1)", "`x` holds a Box, which cannot be copied"),
        ("with numba.objmode():\n        calls.append(1)", "1", "`objmode` block"),
        ("log(x)", "1", "`objmode` block"),
        ("x[0] += 1", "np.zeros(10**6)", "would not fit in memory"),
    ],
)
def test_where_trials_would_not_be_safe_the_reference_is_used(body, argument, reason, monkeypatch):
    monkeypatch.setattr(copies, "_available_memory", lambda: 10**7)
    made = define(
        f"""
import numba
calls = []
@numba.experimental.jitclass([("value", numba.int64)])
class Box:
    def __init__(self, value):
        self.value = value
@numba.extending.register_jitable
def log(x):
    with numba.objmode():
        calls.append(x)
@jit(tune={{"n": [1, 2]}})
def f(x, n):
    {body}
x = {argument}
"""
    )
    before = trials()
    with pytest.warns(WarmjitWarning) as said:
        made.f(made.x)
    assert any(reason in str(each.message) for each in said)
    tuning = made.f.tuning(made.x)
    assert (tuning.best, tuning.trials, trials()) == ({"n": 1}, (), before)
    assert len(made.calls) <= 1


def test_the_budget_ends_a_tuning():
    warmjit.configure(tune_budget=1e-4)
    scale = scale_with([100, 0])
    with pytest.warns(WarmjitWarning, match="raise WARMJIT_TUNE_BUDGET"):
        assert scale.tuning(np.ones(3), 1.0).best == {"waste": 100}
    warmjit.configure(tune_budget=None)
    assert scale_with([100, 0]).tuning(np.ones(3), 1.0).best == {"waste": 0}


def test_with_tuning_off_a_stored_winner_is_used_or_else_the_reference():
    x = np.ones(3)
    scale_with().tuning(x, 1.0)
    warmjit.configure(tune=False)
    scale, before = scale_with(), trials()
    assert scale.tuning(x, 1.0).best == {"waste": 0}
    assert scale.tuning(np.ones(30), 1.0).best == {"waste": 100} and trials() == before


def test_forbidding_compiles_forbids_trials():
    scale_with().tuning(np.ones(3), 1.0)
    warmjit.configure(forbid_compile=True)
    scale = scale_with()
    assert scale(np.ones(3), 1.0) == 3
    with pytest.raises(CompileForbidden, match=r"sizes \[32\] have not been tuned"):
        scale(np.ones(30), 1.0)


def test_a_new_candidate_is_timed_only_against_the_earlier_winner():
    x = np.ones(3)
    scale_with([100, 50, 10]).tuning(x, 1.0)
    before = trials()
    tuning = scale_with([100, 50, 10, 0]).tuning(x, 1.0)
    assert tuning.best == {"waste": 0} and trials() == before + 2
    assert all(each.seconds for each in tuning.trials)


def test_a_change_of_a_global_is_tuned_again_after_recompile():
    scope = {"FAST": 1}
    text = SCALE.replace("waste * 2000", "(waste != FAST) * 200000")
    scale, x = define(text, scope | {"CANDIDATES": [1, 2]}).scale, np.ones(3)
    assert scale.tuning(x, 1.0).best == {"waste": 1}
    scale.py_func.__globals__["FAST"] = 2
    # The code keeps the old global, so its timings must not be stored for the new one.
    assert scale.tuning(np.ones(30), 1.0).best == {"waste": 1}
    fresh = define(text, {"FAST": 2, "CANDIDATES": [1, 2]}).scale
    assert fresh.tuning(np.ones(30), 1.0).best == {"waste": 2}
    scale.recompile()
    assert scale.tuning(x, 1.0).best == {"waste": 2}


def test_candidates_do_not_count_against_max_variants():
    f = jit(specialize=["n"], tune={"k": [1, 2, 3]}, max_variants=2)(lambda x, n, k: x + n)
    assert [f(1, 1), f(1, 2), f(100, 2)] == [2, 3, 102]
    before = trials()
    with pytest.warns(WarmjitWarning, match="more than 2 specializations"):
        assert [f(1, 3), f(1, 3), f(1, 4)] == [4, 4, 5]
    assert trials() == before


def test_threads_that_call_together_tune_once():
    scale, results, before = scale_with(), [], trials()
    call = lambda: results.append(scale(np.ones(3), 2.0))  # noqa: E731
    threads = [threading.Thread(target=call) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        [*map(step, threads)]
    assert results == [6] * 4 and trials() == before + 2


def test_threads_that_tune_different_functions_leave_the_output_as_it_was():
    stream, functions = sys.stdout, [scale_with([n, n + 1]) for n in (20, 30)]
    threads = [threading.Thread(target=each, args=(np.ones(3), 1.0)) for each in functions]
    for step in (threading.Thread.start, threading.Thread.join):
        [*map(step, threads)]
    assert sys.stdout is stream


def test_tuning_keeps_no_argument_alive():
    scale, x = scale_with(), np.ones(3)
    count = sys.getrefcount(x)
    scale(x, 1.0)
    gc.collect()
    assert sys.getrefcount(x) == count
    assert_no_leak(lambda: scale(x, 1.0), x)


def test_without_jit_the_reference_is_used():
    program = """if True:
        from warmjit import jit
        f = jit(tune={"n": [3, 4]})(lambda x, n: x * n)
        print(f(2), f(2, 5), dict(f.tuning(2).best))
    """
    assert python("-c", program, NUMBA_DISABLE_JIT="1").stdout == "6 10 {'n': 3}\n"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"tune": {}}, "no candidates"),
        ({"tune": []}, "no candidates"),
        ({"tune": {"n": []}}, "no candidates"),
        ({"tune": {"m": [1]}}, "names 'm'.*\n.*choose among: x, n"),
        ({"tune": {"block": [32]}}, "names 'block'"),
        ({"tune": {"first": [1]}}, "can be passed by name"),
        ({"tune": {"n": 4}}, "takes a list"),
        ({"tune": "n"}, "takes a list"),
        ({"tune": [1, 2]}, "must hold dicts"),
        ({"tune": [{"n": 1}, {"x": 1}]}, "the same names"),
        ({"tune": {"n": [object()]}}, "a candidate for `n`"),
        ({"tune": {"n": [1]}, "specialize": ["n"]}, "in both"),
        ({"tune": {"n": range(17), "x": range(16)}}, "more than 256"),
        ({"tune": {"n": range(10**12)}}, "more than 256"),
        ({"tune": {"n": [1]}, "target": "gpu", "device": True}, "device function"),
        ({"tune": {"n": [1]}, "specialize": ["x"], "background": True}, "drop one"),
        ({"background": True}, "no constants"),
        ({"background": "yes", "specialize": ["n"]}, "True or False"),
    ],
)
def test_bad_options_fail_at_decoration(options, text):
    with pytest.raises(ConfigError, match=text):
        jit(**options)(lambda first, /, x, n: x)


@pytest.mark.parametrize(
    ("found", "expected", "differs"),
    [
        (np.float32([1, 1e-9]), np.float32([1.00001, 0]), False),
        (np.float32([1, 2]), np.float32([1, 2.01]), True),
        (np.array([np.nan, np.inf]), np.array([np.nan, np.inf]), False),
        (np.array([0.0]), np.array([np.nan]), True),
        (np.array([1.0, 1, 5]), np.array([1.0, 1, 1e30]), True),
        (np.array([0.0, 1, 1e30]), np.array([1.0, 1, 1e30]), True),
        (np.array([2**60]), np.array([2**60 + 1]), True),
        (np.zeros(2), np.zeros(3), True),
        (1.0, 1, True),
        (np.float32([1e6, 1e6, 1e6, 0]), np.float32([1e6, 1e6, 1e6, 200]), True),
        ([1.0, "a"], [1.0, "b"], True),
    ],
)
def test_only_rounding_is_forgiven(found, expected, differs):
    assert bool(comparing.difference({"x": found}, {"x": expected})) == differs


@pytest.mark.parametrize("seed", range(20))
def test_a_race_finds_the_fastest_despite_noise_and_drops_the_slow(seed):
    noise, times = random.Random(seed), [1.3, 1.04, 1.0, 1.08, 5.0]

    def sample(at):
        return times[at] * noise.lognormvariate(0, 0.02) * (3 if noise.random() < 0.05 else 1)

    race = Race(range(5), sample)
    race.run(100, time.perf_counter() + 100, lambda left: None)
    assert race.ranked()[0] == 2 and len(race.samples[4]) <= 9
