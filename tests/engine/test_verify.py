"""WARMJIT_VERIFY compiles on each hit, and reports what differs."""

import numpy as np
import pytest
from support.compare import Counter
from support.project import define

from warmjit import WarmjitWarning, jit
from warmjit._cache import entry_file


def rewrite(cache, change):
    (path,) = cache.rglob("*.entry")
    path.write_bytes(entry_file.encode(change(entry_file.decode(path.read_bytes()))))


def test_a_sound_entry_is_compiled_again_in_silence(monkeypatch):
    def f(x, n):
        return np.sort(x)[n]

    jit(specialize=["n"])(f)(np.ones(2), 1)
    monkeypatch.setenv("WARMJIT_VERIFY", "1")
    monkeypatch.setenv("WARMJIT_FORBID_COMPILE", "1")
    counter = Counter()
    assert jit(specialize=["n"])(f)(np.array([5.0, 2.0]), 1) == 5
    assert (counter.disk_hits, counter.compiles) == (1, 1)


@pytest.mark.parametrize(
    ("stale", "difference"),
    [
        ("b - a", "its IR"),
        ("a - b + 1", "its IR"),
        ("a - b + 0.0", r"its return type \(float64, now int64\) and IR"),
    ],
)
def test_a_stale_entry_is_reported_and_replaced(stale, difference, cache, monkeypatch):
    def function(body):
        return define(f"@jit\ndef f(a, b): return {body}").f

    function(stale)(5, 2)
    (path,) = cache.rglob("*.entry")
    wrong = entry_file.decode(path.read_bytes())
    path.unlink()
    function("a - b")(5, 2)
    rewrite(cache, lambda right: wrong._replace(key=right.key, lookup=right.lookup))
    assert repr(function("a - b")(5, 2)) != "3"
    monkeypatch.setenv("WARMJIT_VERIFY", "1")
    with pytest.warns(WarmjitWarning, match=rf"f\(int64, int64\) differs .* {difference}\."):
        assert repr(function("a - b")(5, 2)) == "3"
    monkeypatch.delenv("WARMJIT_VERIFY")
    assert repr(function("a - b")(5, 2)) == "3"


@pytest.mark.parametrize(
    "bodies",
    [
        ("return x[0] - x[1]", "return x[1] - x[0]"),
        ("raise ValueError('a')", "raise KeyError('a')"),
        ("raise ValueError('a')", "raise ValueError('b')"),
    ],
)
def test_small_differences_show_in_the_ir(bodies, cache):
    for body in bodies:
        define(f"@jit\ndef f(x): {body}").f.entry(np.ones(2))
    stored = [entry_file.decode(path.read_bytes()) for path in cache.rglob("*.entry")]
    assert len({record.manifest.ir_digest for record in stored}) == 2


def test_a_dependency_that_the_entry_lacks_is_reported(project, forked):
    shadow = """
        import numba.extending
        @numba.extending.lower_builtin(math.cos, numba.float64)
        def cos(context, builder, signature, args):
            return context.get_constant(numba.float64, 42.0)

        from warmjit._numba import validity
        validity._extensions_are = lambda *args: True
        """
    call = "result = jit(lambda v: math.cos(v))(0.0)"
    project.write(main=call, shadow=shadow)
    forked(project.folder)
    project.write(main=f"import shadow; {call}")
    run = forked(project.folder, WARMJIT_VERIFY="1")
    assert run.result == 42
    assert "dependencies (extension of function math.cos) and IR" in run.warnings[0]


def test_kernels_are_verified_too(cache, monkeypatch):
    def entry():
        kernel = define("@gpu.jit\ndef fill(x): x[0] = 1").fill
        return kernel.entry(np.ones(1), arch="sm_90")

    entry()
    monkeypatch.setenv("WARMJIT_VERIFY", "1")
    counter = Counter()
    entry()
    rewrite(
        cache, lambda record: record._replace(manifest=record.manifest._replace(ir_digest="other"))
    )
    with pytest.warns(WarmjitWarning, match="its IR"):
        entry()
    assert (counter.disk_hits, counter.compiles) == (2, 2)
