"""Tunings are stored, travel with the cache, and give all processes one winner."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import python
from support.reports import on_a_terminal

PROGRAM = """
import os, warmjit

@jit(tune={"waste": [60, 0]})
def scale(x, waste):
    total = 1.0
    for i in range(waste * 2000):
        total = math.sqrt(total + i)
    return x.sum() if total > 0 else -1.0

x = np.ones(5)
result = scale(x), dict(scale.tuning(x).best)
"""
TUNED = [5, {"waste": 0}]

#: Each process finds another candidate fastest, and they all finish their trials together.
RIVAL = """
import os, pathlib, time
from warmjit._api.tuning import cpu_bench, measuring

own, folder = int(os.environ["RANK"]), pathlib.Path(os.environ["MEETING"])
cpu_bench.CpuBench.seconds = lambda self, at: 1.0 if at == own else 2.0
publish = measuring._publish

def meet_and_publish(*args):
    (folder / str(own)).touch()
    end = time.monotonic() + 20
    while len([*folder.iterdir()]) < int(os.environ["RIVALS"]) and time.monotonic() < end:
        time.sleep(0.001)
    return publish(*args)

measuring._publish = meet_and_publish
f = jit(tune={"k": [0, 1]})(lambda x, k: x)
result = f.tuning(1.0).best["k"]
"""


def test_a_warm_process_times_nothing_and_loads_no_compiler(project):
    project.write(main=PROGRAM)
    cold = project.run()
    assert (cold.result, cold.compiles, cold.trials) == (TUNED, 2, 2)
    warm = project.run(WARMJIT_FORBID_COMPILE="1")
    assert (warm.result, warm.counts, warm.trials, warm.compilers) == (TUNED, (0, 1), 0, [])
    assert not [name for name in warm.modules if "measuring" in name or "workers" in name]


def test_tunings_travel_in_bundles_layers_and_remotes(project, forked, cache, tmp_path, command):
    project.write(main=PROGRAM)
    remote, bundle = str(tmp_path / "remote"), tmp_path / "run.warmjit"
    assert project.run(WARMJIT_REMOTE=remote).trials == 2
    project.run()
    command("prune", "--unused")
    command("export", bundle, "--last-run")
    command("import", bundle, "--cache-dir", tmp_path / "imported")
    command("verify")
    for name, settings in [
        ("imported", {}),
        ("layered", {"WARMJIT_LAYERS": str(cache)}),
        ("fetched", {"WARMJIT_REMOTE": remote}),
    ]:
        report = forked(project.folder, WARMJIT_CACHE_DIR=str(tmp_path / name), **settings)
        assert (report.result, report.compiles, report.trials) == (TUNED, 0, 0), name


def test_a_damaged_tuning_is_measured_again_and_replaced(project, forked, command):
    project.write(main=PROGRAM)
    forked(project.folder)
    (path,) = (each["path"] for each in command("ls", "--json") if each["winner"])
    with open(path, "r+b") as file:
        file.truncate(50)
    assert [forked(project.folder).trials for _ in range(2)] == [2, 0]


def rivals(project, tmp_path, count, cache_of):
    project.write(main=RIVAL)
    (tmp_path / "meeting").mkdir()
    shared = {"MEETING": str(tmp_path / "meeting"), "RIVALS": str(count)}

    def run(rank):
        return project.run(RANK=str(rank), WARMJIT_CACHE_DIR=str(cache_of(rank)), **shared)

    with ThreadPoolExecutor(2) as pool:
        return [*pool.map(run, range(2))]


def test_processes_on_one_machine_tune_once(project, tmp_path, cache):
    first, second = rivals(project, tmp_path, 1, lambda rank: cache)
    assert first.result == second.result and first.trials + second.trials == 2


@pytest.mark.parametrize("kind", ["folder", "web", pytest.param("bucket", marks=pytest.mark.long)])
def test_rivals_on_one_remote_end_with_one_winner(kind, project, tmp_path, request, monkeypatch):
    if kind == "folder":
        monkeypatch.setenv("WARMJIT_REMOTE", str(tmp_path / "remote"))
    else:
        request.getfixturevalue(kind)
    first, second = rivals(project, tmp_path, 2, lambda rank: tmp_path / f"cache{rank}")
    assert first.result == second.result and first.trials == second.trials == 2
    assert not first.stderr and not second.stderr


@pytest.mark.long
def test_workers_compile_candidates_and_end(project):
    project.write(
        main="""
        import os, warmjit
        from warmjit._api.tuning import measuring
        from warmjit._api.workers import process
        measuring.usable_cores = lambda: 3
        built, build = [], process.Worker.build
        process.Worker.build = lambda *args: built.append(build(*args)) or built[-1]

        @jit(tune={"k": range(40)})
        def f(x, k):
            return x[k:].sum() + x[:k].sum()

        descriptors = len(os.listdir("/dev/fd"))
        value = f(np.ones(50))
        result = value, sum(map(len, built)), len(os.listdir("/dev/fd")) - descriptors
        """
    )
    report = project.run()
    value, by_workers, opened = report.result
    assert (value, report.compiles, report.trials) == (50, 40, 40) and by_workers > 0
    assert opened < 3


def test_the_commands_show_a_tuning(project, forked, command):
    project.write(main=PROGRAM)
    forked(project.folder)
    assert "tuning: waste=0" in command("ls")
    shown = command("show", "scale:tuning").splitlines()
    assert shown[-3].split() == ["candidate", "microseconds", "ratio"]
    assert shown[-1].split()[::2] == ["waste=0", "1.00"] and shown[-1].endswith("winner")
    assert "def scale" in command("show", "scale:waste=0")
    assert "scale" in command("explain")


def test_precompile_builds_the_recorded_candidates_and_times_none(project, forked, cache, command):
    project.write(
        lib=PROGRAM.partition("result =")[0], main="import lib\nresult = lib.scale(lib.x)"
    )
    project.run()
    shutil.rmtree(cache / "entries")
    done = python("-m", "warmjit", "precompile", cwd=project.folder)
    assert done.returncode == 0, done.stderr
    report = forked(project.folder)
    assert (report.result, report.compiles, report.trials) == (5, 0, 2)


def test_a_profile_reports_the_tuning(project):
    project.write(main=PROGRAM)
    done = python("-m", "warmjit", "profile", "--json", "main.py", cwd=project.folder)
    profile = json.loads(done.stdout)
    (tuning,) = profile["tunings"]
    assert (tuning["best"], tuning["sizes"], tuning["found_in"]) == (1, [8], None)
    assert (profile["cold"]["compiles"], profile["warm"]["hits"], len(profile["rows"])) == (2, 1, 2)
    assert profile["findings"] == []


def test_progress_shows_only_on_a_terminal(project):
    quick = "from warmjit._api.tuning import progress\nprogress._QUIET_SECONDS = 0\n"
    project.write(main=quick + PROGRAM)
    assert project.run(WARMJIT_DISABLE="1").stderr == ""
    project.write(main="import os\nos.dup2(1, 2)\n" + quick + PROGRAM)
    shown = on_a_terminal("run", "main.py", cwd=project.folder)
    assert "warmjit: tuning scale: compiled 1 of 2" in shown
    assert "tuning" not in shown.rpartition("\r\x1b[K")[2]
