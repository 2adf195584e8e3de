"""`f.precompile` and `warmjit precompile`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.caches import made
from support.compare import Counter
from support.project import python

import warmjit
from warmjit import CompileError, ConfigError, WarmjitWarning, gpu, jit
from warmjit._api.precompile import builds
from warmjit._driver import nvrtc_wheels

X = np.ones(4, np.float32)


def fir(out, n, x, scale=2):
    out[0] = x[n] * scale


def described(entries):
    return [
        (e.signature[0][6:13], e.constants["n"], e.ptx.split(".target ")[1][:5]) for e in entries
    ]


def test_every_combination_gets_its_own_entry_whatever_the_limit():
    kernel, counter = gpu.jit(fir, specialize=["n"], max_variants=1), Counter()
    examples = [(X.copy(), X), {"out": np.ones(4), "x": X, "scale": 3}]
    entries = kernel.precompile(examples, constants={"n": range(2)}, arch=["sm_80", "sm_90"])
    kinds, arches = ("float32", "float64"), ("sm_80", "sm_90")
    assert described(entries) == [(k, n, a) for k in kinds for n in (0, 1) for a in arches]
    assert kernel.entry(X.copy(), 1, X, arch="sm_90") is entries[3]
    whole = kernel.precompile([(X.copy(), 7, X, 2)], constants={"n": [1]}, arch="sm_90")
    assert (whole, counter.compiles) == ([entries[3]], 8)


@pytest.mark.parametrize(
    ("examples", "options", "said"),
    [
        ([X], {}, "a tuple of arguments"),
        (5, {}, "`examples` takes a list"),
        ([(X, X)], {"constants": {"m": [1]}}, "choose among: n"),
        ([(X, X)], {"constants": {"n": 4}}, "put it in brackets"),
        ([(X, X)], {"constants": {"n": range(10**12)}}, "more than 100,000"),
        ([(X, 1, X)], {"constants": {"n": [1]}}, "may or may not include"),
        ([(X, 1, X)], {"arch": "sm_90"}, "is a CPU function"),
        ([(X, 1, X)], {"executor": 4}, "get_executor"),
    ],
)
def test_wrong_requests(examples, options, said):
    with pytest.raises(ConfigError, match=said):
        jit(fir, specialize=["n"]).precompile(examples, **options)


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *args):
        self.tasks += 1
        return super().submit(*args)


def test_workers_get_only_what_is_missing_and_errors_come_back():
    function, counter = jit(fir, specialize=["n"]), Counter()
    function(X.copy(), 0, X)
    with Counting(2) as pool:
        function.precompile([(X, X), (X, X), (X[::2], X)], constants={"n": [0, 1]}, executor=pool)
        assert (pool.tasks, counter.compiles) == (3, 4)
        with pytest.raises(CompileError, match="fir"):
            function.precompile([(1, 0, 2)], executor=pool)


def test_what_workers_fail_at_is_compiled_here(monkeypatch):
    kernel, work = gpu.jit(fir, specialize=["n"]), builds._work
    with ThreadPoolExecutor(1) as pool:
        for n, broken, said in [
            (0, lambda *args: [data[:-1] for data in work(*args)], "no worker could take"),
            (1, lambda *args: [made(0).data], "does not serve this process"),
        ]:
            monkeypatch.setattr(builds, "_work", broken)
            with pytest.warns(WarmjitWarning, match=said):
                entries = kernel.precompile([(X.copy(), n, X)], arch="sm_90", executor=pool)
            assert described(entries) == [("float32", n, "sm_90")]


LIBRARY = """
    class Mode(enum.Enum):
        UP, DOWN = 1, 2

    Pair = collections.namedtuple("Pair", "a b")

    @dataclasses.dataclass(frozen=True)
    class Plan:
        size: int
        gain: float

    def make(k):
        return jit(lambda v: v + k)

    def slow(value):
        return 1

    takes, add_two, add_three = jit(slow), make(2), make(3)

    @jit(specialize=["value", "x.shape[0]"])
    def holds(x, value):
        return 2

    @gpu.jit(specialize=["n"])
    def copy(out, x, n):
        out[n] = x[n]
    """


def run_command(project, *args, status=0):
    done = python("-m", "warmjit", "precompile", "--json", *args, cwd=project.folder)
    assert done.returncode == status, done.stderr
    assert "Precompiling" in done.stderr and "warning" not in done.stderr
    return json.loads(done.stdout)


def test_the_command_rebuilds_every_kind_of_signature(project, cache, forked):
    project.write(
        library=LIBRARY,
        main="""
        import numba
        from library import *
        from warmjit import vectorize

        @jit
        def pick(items, at):
            return items[numba.literally(at)]

        @numba.experimental.jitclass([("size", numba.int64)])
        class Box:
            def __init__(self):
                self.size = 1

        quick = jit(slow, fastmath=True)
        halve = vectorize(lambda v: v / 2)

        if __name__ == "__main__":
            open("ran", "a").write("x")
            x, records = np.ones((3, 2), "f4"), np.zeros(2, np.dtype("i1,f8", align=True))
            frozen = np.frombuffer(b"ab", "u1")
            takes((x, x.T, x[::2], frozen, records, records[0], np.zeros(1, "M8[s]")))
            takes((True, 2**63, 1j, "a", b"b", None, np.int8(1), slice(1, 2, 3), x.dtype, np.int16))
            takes((Pair(1, 2.0), Mode.DOWN, np.random.default_rng(0), [1.5], Box(), np.str_()))
            holds(x, (-0.0, math.nan, 1j, b"a", np.float32(2), Mode.UP, Pair(1, "b"), Plan(1, 2.0)))
            holds(x, (takes, np.int8, x.dtype, [None, True]))
            quick(1)
            line = np.ones(9)
            copy.entry(line, line.copy(), 1, arch="sm_90"), copy.entry(line, line, 1, arch="sm_90")
            result = add_two(1), pick((1, "a"), 1), halve(np.ones(1)), make(5)(1.5)
        """,
    )
    first = forked(project.folder)
    (project.folder / "ran").unlink()
    shutil.rmtree(cache / "entries")
    outcomes = run_command(project, "--jobs", "2")
    assert [(each["signature"], each["reason"]) for each in outcomes if each["reason"]] == [
        ("(float64)", "it was made inside a function, and no global held it")
    ]
    # `make(5)` is that one. No other function of the same code is built in its place.
    assert len([*cache.rglob("*.entry")]) == len(outcomes) - 1
    assert not (project.folder / "ran").exists()
    second = forked(project.folder)
    assert (second.result, second.counts) == (first.result, (1, first.compiles - 1))


def test_what_cannot_be_reached_is_listed_and_stays_in_the_journal(project, cache, tmp_path):
    kernel = "@gpu.jit\n        def {0}(out):\n            out[0] = 1\n".format
    project.write(
        **{
            name: f"\n        {kernel(name)}"
            for name in ("good", "gone", "changed", "bad", "raises")
        },
        main=f"""
        import bad, changed, gone, good, raises
        {kernel("unguarded")}
        if __name__ == "__main__":
            pass

        for each in (good.good, gone.gone, changed.changed, bad.bad, raises.raises, unguarded):
            each.entry(np.ones(1), arch="sm_90")
        result = None
        """,
    )
    assert project.run().compiles == 6
    project.edit("gone", "def gone", "def went")
    project.edit("changed", "(out)", "(out, more)")
    project.edit("bad", "= 1", "= 'one'")
    project.edit("raises", "@gpu.jit", "print('{'); raise SystemExit(3)\n@gpu.jit")
    old = cache.rename(tmp_path / "old")
    outcomes = run_command(project, "--from", old, "--arch", "sm_80", "-j", "1", status=1)
    assert {each["signature"] for each in outcomes} == {"(array(float64, 1d, C)) on sm_80"}
    expected = {
        "good.good": ("compiled", ""),
        "gone.gone": ("unreachable", "no such jitted function"),
        "changed.changed": ("unreachable", "have changed"),
        "bad.bad": ("failed", "bad.py:"),
        "raises.raises": ("unreachable", "SystemExit(3)"),
        "__main__.unguarded": ("unreachable", "would run it"),
    }
    for each in outcomes:
        status, reason = expected[each["function"]]
        assert each["status"] == status and reason in (each["reason"] or "")
    again = {each["function"]: each["status"] for each in run_command(project, status=1)}
    assert again == {name: status for name, (status, _) in expected.items()} | {
        "good.good": "cached"
    }


def test_a_script_with_an_odd_name_twice_and_a_level_that_was_set_late(project, forked):
    script = """
        import warmjit
        double = jit(lambda v: 2 * v)
        if __name__ == "__main__":
            warmjit.configure(cpu="x86-64")
            result = double(1)
        """
    main = "import runpy; result = runpy.run_path('bench.v2.py', None, '__main__')['result']"
    project.write(**{"bench.v2": script}, main=main)
    forked(project.folder)
    first, second = (python("-m", "warmjit", "precompile", cwd=project.folder) for _ in range(2))
    assert first.stdout.startswith("1 compiled") and "WARMJIT_CPU=x86-64 here" in first.stderr
    assert second.stdout.startswith("0 compiled, 1 already cached, 0 unreachable")


def test_after_pytest_with_two_conftests_and_an_assert(project, cache, command):
    kernel = "kernel = gpu.jit(lambda: {0}); kernel.entry(arch='sm_90')".format
    checked = """
        @jit
        def checked(v):
            assert v
            return v

        def test_it():
            assert checked(1) == 1
        """
    for name in "ab":
        (project.folder / name).mkdir()
    project.write(**{"a/conftest": kernel("None"), "b/conftest": kernel("gpu.syncthreads()")})
    project.write(test_checked=checked)
    assert python("-m", "pytest", cwd=project.folder).returncode == 0
    before = set(cache.rglob("*.entry"))
    reasons = [each["reason"] for each in run_command(project)]
    assert reasons[:2] == [None, None] and "pytest rewrites" in reasons[2]
    command("prune", "--unused")
    assert len(before) == 3 and set(cache.rglob("*.entry")) == before


@pytest.mark.long
def test_a_run_on_vulkan_keeps_its_blocks(vulkan_gpu, project, cache, tmp_path):
    project.write(
        main="""
        @gpu.jit
        def fill(x):
            x[0] = gpu.blockDim.x

        if __name__ == "__main__":
            result = np.zeros(1)
            fill[1, (4, 2)](result)
            fill.launch(result, threads=1).join()
        """
    )
    assert project.run().compiles == 2
    old = cache.rename(tmp_path / "old")
    outcomes = run_command(project, "--from", old, "--arch", "vulkan", "sm_90", "-j", "1")
    arches = [each["signature"].rpartition(" ")[2] for each in outcomes]
    assert sorted(arches) == ["sm_90", "vulkan-256x1x1", "vulkan-4x2x1"]
    assert project.run().counts == (0, 2)


def test_no_run_and_a_wrong_architecture(command):
    assert "no run is recorded" in command("precompile", status=2)
    assert 'write it like "sm_90"' in command("precompile", "--arch", "H100", status=2)


@pytest.mark.long
def test_a_dask_cluster_with_no_shared_folder(project, cache, tmp_path):
    project.write(
        library=LIBRARY,
        main=f"""
        import shutil, warmjit
        from distributed import Client, LocalCluster
        from library import Mode, copy, holds

        def start():
            options = {{"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}}
            settings = {{"WARMJIT_CACHE_DIR": "{tmp_path}/worker", "WARMJIT_CPU": "native"}}
            return Client(LocalCluster(n_workers=2, env=settings, **options))

        if __name__ == "__main__":
            x = np.ones(4)
            with start() as client, client.cluster:
                pool = client.get_executor()
                values, arches = {{"value": [1, Mode.UP]}}, ["sm_80", "sm_90"]
                entries = holds.precompile([(x,)], constants=values, executor=pool)
                entries += copy.precompile([(x, x.copy(), 1)], arch=arches, executor=pool)
                shutil.rmtree("{cache}/entries")
                statuses = [each.status for each in warmjit.precompile(executor=pool)]
            print(len({{e.key for e in entries}}), *statuses, warmjit.stats().compiles, holds(x, 1))
        """,
    )
    done = python("main.py", cwd=project.folder, WARMJIT_CPU="x86-64")
    assert done.stdout == f"4 {'compiled ' * 4}0 2\n", done.stderr
    assert "WarmjitWarning" not in done.stderr and len([*cache.rglob("*.entry")]) == 4
    assert not [*(tmp_path / "worker").rglob("*.entry")]


def test_the_command_takes_any_executor(project, cache):
    project.write(
        library=LIBRARY,
        pools="""
        from concurrent.futures import ThreadPoolExecutor

        def threads():
            open("started", "w").close()
            return ThreadPoolExecutor(2)
        """,
        main="from library import copy; result = copy.entry(*np.eye(2), 1, arch='sm_90').name",
    )
    project.run()
    shutil.rmtree(cache / "entries")
    assert [each["status"] for each in run_command(project, "--executor", "pools:threads")] == [
        "compiled"
    ]
    assert (project.folder / "started").exists() and project.run().counts == (0, 1)


def test_the_function_refuses_what_is_no_executor():
    with pytest.raises(ConfigError, match="get_executor"):
        warmjit.precompile(executor=object())


def test_a_machine_with_no_nvrtc_runs_what_was_built_elsewhere(
    cuda_gpu, command, tmp_path, monkeypatch
):
    x, arches = np.arange(4, dtype=np.float32), sorted({"sm_80", gpu.capabilities().arch})
    examples = [
        (x.copy(), x),
        (x, x),
    ]  # The second overlaps, and needs the fallback version.
    gpu.jit(fir, specialize=["n"]).precompile(examples, constants={"n": [1, 3]}, arch=arches)
    command("export", tmp_path / "bundle")
    warmjit.configure(cache_dir=tmp_path / "elsewhere", forbid_compile=True)
    command("import", tmp_path / "bundle")
    monkeypatch.setattr(nvrtc_wheels, "installed", tuple)
    kernel, out = gpu.jit(fir, specialize=["n"]), np.zeros(4, np.float32)
    kernel[1, 1](out, 3, x)
    kernel[1, 1](x, 1, x)
    assert (out[0], x[0]) == (6, 2)
