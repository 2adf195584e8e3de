"""Slices, ranges, dicts and arrays as constants, and static extents in views and callees."""

import numpy as np
import pytest
from support.dispatch import repeat
from support.project import define, python

import warmjit
from warmjit import CompileError, WarmjitWarning, gpu, jit

X = np.arange(24.0).reshape(4, 6)
SLICES = [np.s_[1:3], np.s_[:], np.s_[::-2], np.s_[-3::1], np.s_[np.int32(2) : 99]]
RANGES = [range(3), range(3, -1, -2), range(0), range(1, 4)]
DICTS = [{"a": 2, "b": 3}, {"b": 2, "a": 3}, {"a": -1}]
ARRAYS = [np.array([1.0, 2, 3]), np.array([1.0, 2, -3]), np.int32([4, 5, 6, 7])[::-2]]

#: Each body sets `t`, and is run for several values of the constant `c`.
ON_EVERY_TARGET = [
    ("for row in x[c]:\n    t += row[1]", SLICES),
    ("for v in x[1, c]:\n    t = 2 * t + v", SLICES),
    ("x[0, c] = 1\nt = x[0, 1] + x[0, 2] + x[0, 5]", SLICES),
    ("for row in x[c]:\n    t += row[0]", [np.s_[1:, ::-2], np.s_[:2, 3:]]),
    ("for i in c:\n    t = 2 * t + x[i, 1]", RANGES),
    ("for i in c:\n    t += i", [range(5000), range(9000, 0, -3)]),
    ("for k, i in enumerate(c):\n    t += k * i\nt += len(c) + c.stop + (2 in c)", RANGES),
    ("t = c[-1] + c[0]", [range(3), range(7, 1, -2)]),
    ("t = c['a'] * x[1, 1] + c.get('b', 10) + len(c)", DICTS),
    ("if 'b' in c:\n    t = c['b']", DICTS),
    ("for k in c:\n    t = 2 * t + c[k]", [{1: 2, 3: 4}, *DICTS]),
    ("for k, v in c.items():\n    t += x[k, 1] * v", [{1: 2.0, 3: 4.0}, {0: 1.5}]),
    ("t = c['w'][1] + c['inner']['n']", [{"w": [1, 2], "inner": {"n": 5}}]),
    ("for j in range(len(c)):\n    t += c[j] * x[1, j]", ARRAYS),
    ("for v in c:\n    t = 2 * t + v\nt += c[int(x[0, 1])] + c.size + c.shape[0]", ARRAYS),
    ("t = c[1][0] + c[0, -1] + c.T[0, 1] + c[int(x[0, 1]), 1]", [X[:2, :2], X[:2, :3].T]),
    ("t = c[0][1] + c[1]", [(np.array([1, 2]), 3), (np.array([1, 5]), 3)]),
]
ON_THE_CPU = [
    ("t = c[int(x[0, 1])] + c.get(int(x[0, 2]), 9.0) + (int(x[0, 3]) in c)", [{1: 2.0, 3: 4.0}]),
    ("t = (x[0, :3] * c).sum() + c.mean() + (c > 1).sum()", ARRAYS[:2]),
    ("t = (int(x[0, 1]) in c) + sum([i for i in c])", [range(3), range(2, 5)]),
    ("t = c.start + len('abcdef'[c]) + len((1, 2, 3)[c])", [np.s_[1:3]]),
]


def source(body, ending, decorator, first=""):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"@{decorator}(specialize=['c'])\ndef f({first}x, c):\n    t = 0.0\n{lines}    {ending}"


@pytest.mark.parametrize(("body", "values"), ON_EVERY_TARGET + ON_THE_CPU)
def test_the_cpu_gives_pythons_results(body, values):
    f, before = define(source(body, "return t", "jit")).f, warmjit.stats().compiles
    for value in values:
        assert repeat(f, lambda value=value: f(X.copy(), value)) == f.py_func(X.copy(), value)
    assert warmjit.stats().compiles == before + len(values)


@pytest.mark.parametrize(("body", "values"), ON_EVERY_TARGET)
def test_kernels_give_pythons_results(any_gpu, body, values):
    f = define(source(body, "out[0] = t", "gpu.jit", "out, ")).f
    for value in values[:3]:
        expected, out = np.zeros(1), gpu.to_device(np.zeros(1))
        f.py_func(expected, X.copy(), value)
        for _ in range(2):
            f[1, 1](out, gpu.to_device(X), value)
        assert out.copy_to_host() == expected


def test_a_constant_that_changes_in_place_gets_new_code():
    f = jit(specialize=["w", "d"])(lambda w, d: w[0] + d["a"])
    w, d, results = np.zeros(2), {"a": 0}, []
    for step in range(4):
        w[0], d["a"] = step // 2, step % 2 * 10
        results.append(repeat(f, lambda: f(w, d)))
    assert results == [0, 10, 1, 11]
    entry = f.entry(w, d)
    assert entry.constants["d"] == {"a": 10} and not entry.constants["w"].flags.writeable
    assert "return 11.0" in entry.source


def test_they_are_carried_into_callees_and_can_hold_functions():
    double = jit(lambda v: 2 * v)
    inner = jit(specialize=["d", "s"])(lambda x, d, s: d["f"](x[s]).sum())
    outer = jit(specialize=["d", "s"])(lambda x, d, s: inner(x, d, s))
    assert outer(np.arange(4), {"f": double}, np.s_[2:]) == 10
    assert outer(np.arange(4), {"f": jit(lambda v: 3 * v)}, np.s_[2:]) == 15


@pytest.mark.parametrize(
    ("body", "value"),
    [("c[0] = 1.0", np.zeros(2)), ("c[1] = 5", {1: 2}), ("c.pop(1)", {1: 2}), ("del c[1]", {1: 2})],
)
def test_a_constant_cannot_be_changed(body, value):
    with pytest.raises(CompileError):
        define(source(body, "return t", "jit")).f(X, value)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.zeros(1001), "more than 1000 items"),
        (np.broadcast_to(0.0, 10**12), "more than 1000 items"),
        (dict.fromkeys(range(501)), "more than 1000 items"),
        (np.array(["a"]), "ndarray of <U1 cannot be a constant"),
        (slice(1.5), "a bound of a slice cannot be 1.5"),
        (range(2**70), "a bound of a range"),
    ],
)
def test_the_limits_hold(value, text):
    with pytest.raises(CompileError, match=text):
        jit(specialize=["c"])(lambda c: 0)(value)


def test_past_max_variants_slices_and_arrays_become_arguments():
    f = jit(specialize=["s", "w"], max_variants=1)(lambda x, s, w: x[s].sum() * w[0])
    with pytest.warns(WarmjitWarning, match="more than 1 specializations"):
        results = [f(X[0], np.s_[n:], np.full(1, n)) for n in (1, 2, 3, 3, 3, 4)]
    assert results == [15, 28, 36, 36, 36, 36]


def test_other_processes_hit_and_precompile_them(project, cache, forked):
    project.write(
        lib="f = jit(specialize=[*'srdw'])(lambda s, r, d, w: w[s].sum() + len(r) + d['a'])",
        main="import lib\nresult = lib.f(np.s_[1:], range(1, 9, 2), {'a': 0.5}, np.int8([1, 2]))",
    )
    assert project.run().result == 6.5
    for path in cache.rglob("*.entry"):
        path.unlink()
    done = python("-m", "warmjit", "precompile", cwd=project.folder)
    assert done.returncode == 0, done.stderr
    warm = forked(project.folder)
    assert (warm.result, warm.counts) == (6.5, (0, 1))


@pytest.mark.parametrize(
    ("lines", "size"),
    [
        ("a = gpu.local.array(len(x[i]), np.float64)", 6),
        ("row = x[i + 1]; a = gpu.local.array(row.shape, np.float64)", 6),
        ("a = gpu.local.array(x[i, 1::2].size, np.float64)", 3),
        ("a = gpu.local.array(x[i:, :-1].shape[1], np.float64)", 5),
        ("a = gpu.local.array(len(x.T), np.float64)", 6),
        ("out[0] = outer(x[i]); return", 6),
        ("out[0] = outer(row=x[i][2:]); return", 4),
        ("for row in x: out[0] = inner(row)\n    return", 6),
    ],
)
def test_a_static_extent_follows_views_and_callees(any_gpu, lines, size):
    made = define(f"""
@gpu.jit(device=True)
def inner(row):
    return len(gpu.local.array(len(row), np.float64))

@gpu.jit(device=True)
def outer(row):
    return inner(row)

@gpu.jit(specialize=["x.shape[1]"])
def f(out, x):
    i = gpu.grid(1)
    {lines}
    {"" if "return" in lines else "out[0] = len(a)"}
""")
    out = np.zeros(1, "i4")
    made.f[1, 1](out, X)
    assert out[0] == size


def test_generic_code_is_refused_where_a_views_extent_decides_a_type():
    @jit(specialize=["x.shape[1]"], max_variants=1)
    def f(x):
        row = x[0]
        return 1 if row.shape[0] == 2 else 0.5

    with pytest.warns(WarmjitWarning, match="more than 1 specializations"):
        assert [repr(f(np.zeros((1, n)))) for n in (3, 2)] == ["0.5", "1"]


def test_a_view_of_a_dict_is_not_taken_for_a_tuple():
    with pytest.raises(CompileError):
        jit(specialize=["d"])(lambda d: d.keys() == ("a",))({"a": 1})
    assert jit(specialize=["d"])(lambda d: 2 in d.values())({"a": 2})


def test_a_starred_index_and_a_records_fields_are_not_taken_for_extents():
    @jit(specialize=["x.shape", "k"])
    def f(x, rest, records, k):
        view, record = x[1:3, *rest], records[k]
        return view.size, record.size

    record = np.array([(7,)], [("size", "i8")])[0]
    assert f(X, (2,), (record, record), 1) == (2, 7)


def test_an_index_is_still_checked_on_the_cpu():
    f = jit(specialize=["x.shape"], boundscheck=True)(lambda x, i: len(x[i]))
    assert f(X, 3) == 6
    with pytest.raises(IndexError):
        f(X, 4)
