"""Listeners, logging and `warmjit.profile()`."""

import logging
import time

import numba
import numpy as np
import pytest
from support.caches import kernel
from support.project import define

import warmjit
from warmjit import CompileError, ConfigError, WarmjitWarning, jit


@pytest.fixture
def events():
    seen = []
    warmjit.add_listener(seen.append)
    yield seen
    warmjit.remove_listener(seen.append)


def scale(x, n):
    return x * n


def test_a_listener_hears_hits_and_compiles_but_no_repeated_call(events, cache):
    for _ in range(2):
        function = jit(scale, specialize=["n"])
        assert [function(1.5, 2) for _ in range(1000)] == [3.0] * 1000
    assert [event.kind for event in events] == ["compile", "load", "hit", "load"]
    made, _, hit, _ = events
    assert (made.causes, made.found_in, hit.causes) == (("first time seen",), None, ())
    assert (hit.function, hit.signature, hit.constants) == ("scale", ("float64",), {"n": "2"})
    assert (hit.key, hit.return_type, hit.found_in) == (made.key, "float64", "folder")
    assert hit.size == made.size == next(cache.rglob("*.entry")).stat().st_size
    assert [*hit.phases] == ["key", "fetch"] and hit.saved > 0
    assert {"specialize", "infer", "codegen", "llvm", "store"} < {*made.phases}
    warmjit.remove_listener(events.append)
    assert kernel() and len(events) == 4


def test_layers_remotes_and_failures(events, cache, tmp_path):
    kernel()
    for name in ("layers", "remote"):
        warmjit.configure(cache_dir=tmp_path / name, **{"layers": None, name: str(cache)})
        kernel()
    with pytest.raises(CompileError):
        warmjit.gpu.jit(lambda: undefined).entry(arch="sm_90")  # noqa: F821
    assert [(event.kind, event.found_in) for event in events] == [
        ("compile", None),
        ("hit", "layer"),
        ("hit", "remote"),
        ("discarded", None),
    ]


def test_a_kernel_is_loaded_at_its_first_launch(events, cuda_gpu):
    @warmjit.gpu.jit
    def fill(out):
        out[0] = 1

    out = np.zeros(1)
    fill.entry(out)
    assert [event.kind for event in events] == ["compile"]
    fill[1, 1](out), fill[1, 1](out)
    assert [event.kind for event in events] == ["compile", "load"] and out[0] == 1


def test_a_listener_cannot_fail_the_program():
    def broken(event):
        raise KeyError("no")

    warmjit.add_listener(broken)
    try:
        with pytest.warns(WarmjitWarning, match="broken: this listener raised KeyError"):
            assert kernel() == (1, 0, 0)
    finally:
        warmjit.remove_listener(broken)
    with pytest.raises(ConfigError, match="must be callable"):
        warmjit.add_listener("broken")


def test_a_listener_may_call_the_function_that_it_hears_of():
    function, heard = jit(scale), []

    def listener(event):
        heard.append((event.kind, function(2, 3)))

    warmjit.add_listener(listener)
    try:
        assert function(4, 5) == 20
    finally:
        warmjit.remove_listener(listener)
    assert heard == [("compile", 6)]  # The listener's own call has loaded the code for both.


def test_an_event_of_numbas_that_is_lost_does_no_harm(events):
    @numba.extending.intrinsic
    def stray(context):
        for _ in range(9):
            for listener in numba.core.event._registered["numba:llvm_lock"]:
                if type(listener).__module__.startswith("warmjit"):
                    listener.on_end(None)
        return numba.int64(), lambda context, *_: context.get_constant(numba.int64, 1)

    assert jit(lambda: stray())() == 1
    assert events[0].phases["llvm"] > 0


@pytest.mark.parametrize(("level", "kinds"), [("INFO", 1), ("DEBUG", 2), ("WARNING", 0)])
def test_logging(caplog, level, kinds):
    with caplog.at_level(level, "warmjit"):
        kernel(), kernel()
    heard = [(each.levelno, each.warmjit.kind) for each in caplog.records]
    assert heard == [(logging.INFO, "compile"), (logging.DEBUG, "hit")][:kinds]
    assert not kinds or caplog.messages[0].endswith(" ms: first time seen")
    assert ("fill(n=0) from the folder in " in caplog.text) == (kinds == 2)


def test_a_callees_time_is_its_own_and_a_nested_lookup_is_counted_once(monkeypatch):
    def sleep(context):
        time.sleep(0.3)
        return numba.int64(), lambda context, *_: context.get_constant(numba.int64, 1)

    slow, also_slow = numba.extending.intrinsic(sleep), numba.extending.intrinsic(sleep)

    def looks_up():
        pass

    @numba.extending.overload(looks_up)
    def _():
        value = jit(lambda: also_slow())()
        return lambda: value

    callee = jit(define("def callee(): return slow()", slow=slow).callee)
    with warmjit.profile() as profile, pytest.warns(WarmjitWarning):
        start = time.perf_counter()
        jit(lambda: callee() + looks_up())()
        elapsed = time.perf_counter() - start
    facts = profile.as_dict()
    outer = next(row["cold"] for row in facts["rows"] if "callee" in row["cold"]["callees"])
    assert len(facts["rows"]) == 2 and outer["callees"]["callee"] >= 0.3
    assert outer["own_seconds"] + sum(outer["callees"].values()) == pytest.approx(outer["seconds"])
    assert sum(outer["phases"].values()) == pytest.approx(outer["seconds"])
    assert 0.6 <= facts["cold"]["seconds"] <= elapsed


def test_a_block_keeps_closures_apart():
    def look_up(k):
        warmjit.gpu.jit(lambda: k, device=True).entry(arch="sm_90")

    look_up(0)
    with warmjit.profile() as profile:
        [look_up(k) for k in range(8)]
    facts = profile.as_dict()
    assert [row["speed_up"] for row in facts["rows"]] == [None] * 8
    assert "has 8 entries for one call: closure k: " in facts["findings"][0]["what"]


def test_a_block_shows_its_compiles_as_cold_and_its_hits_as_warm():
    kernel(1)
    with warmjit.profile() as outer:
        with warmjit.profile() as inner:
            kernel(1)
        kernel(2), kernel(2)
    kernel(3)

    def outcomes(profile):
        sides = [
            (row["constants"]["n"], row["cold"], row["warm"]) for row in profile.as_dict()["rows"]
        ]
        return [(n, cold and cold["outcome"], warm["outcome"]) for n, cold, warm in sides]

    assert outcomes(outer) == [("2", "compile", "hit"), ("1", None, "hit")]
    assert outcomes(inner) == [("1", None, "hit")] and ".target sm_90" in inner.as_html()
    assert "1 compile and 2 hits took" in str(outer) and "NVRTC" in outer.as_markdown()
    assert repr(warmjit.profile()) == "The block looked nothing up."
    with pytest.raises(ConfigError, match="recorded already"), outer:
        pass
    with pytest.raises(ConfigError, match=r"with warmjit\.profile\(\)"):
        warmjit.profile(kernel)
