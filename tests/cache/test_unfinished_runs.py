"""`prune --unused` and `export --last-run` go only by a run that is complete."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from support.caches import made, numbers_in, store, use
from support.project import ROOT, python

import warmjit
from warmjit._base.native import extension
from warmjit._cache import inventory
from warmjit._cache.store import MARKERS, MAX_JOURNALS, Store, new_journal_name
from warmjit._tools import cli

# `hit` records a use as a lookup does, so that these programs need no compiler.
HEADER = """\
import os, signal, sys, time
import warmjit

def hit(number):
    from warmjit._base import settings
    from warmjit._cache import journal, store

    settings = settings.current()
    use = dict.fromkeys(["event", "module", "function", "file", "target"], "hit")
    use |= {"time": time.time(), "entry": %r[number]}
    journal.record_use(store.store_at(settings.cache_dir, False, True), settings.run, use)

def die(number):
    hit(number)
    os.kill(os.getpid(), signal.SIGKILL)

"""
ALL = [0, 1, 2]
sees_status = pytest.mark.skipif(
    not hasattr(extension, "unlink_on_success"), reason="needs the C extension and glibc"
)


@pytest.fixture
def script(cache, tmp_path):
    """Write a program. The cache holds three entries, of which an earlier run used only 0."""
    entries = store(cache, *ALL, run="first", age=200)
    use(cache, entries[0], "second", age=100)
    for file in inventory.markers(Store(str(cache))):  # As if this process had ended.
        (cache / file.name).unlink()

    def write(text):
        path = tmp_path / "step.py"
        path.write_text(HEADER % [entry.name for entry in entries] + textwrap.dedent(text))
        return path

    return write


@pytest.fixture(params=["named", "unnamed"])
def any_run(request, script, monkeypatch):
    if request.param == "named":
        monkeypatch.setenv("GITHUB_RUN_ID", "7")


@pytest.fixture
def stderr_of(capfd):
    """Run a command that must end with status 0, and return its standard error."""

    def run(*args):
        assert cli.main([*map(str, args)]) == 0
        return capfd.readouterr().err

    return run


@pytest.mark.parametrize(
    "ending",
    [
        "raise ValueError",
        "sys.exit(3)",
        "raise SystemExit('no input')",
        "signal.raise_signal(signal.SIGINT)",
        "signal.raise_signal(signal.SIGTERM)",
        "os._exit(0)",
        "os.wait() if os.fork() else die(1)",
        "os.wait() if os.fork() else (hit(1), os._exit(1))",
    ],
)
def test_a_failed_run_discards_nothing(
    script, any_run, cache, command, stderr_of, tmp_path, ending
):
    python(script(f"hit(1)\nwarmjit._cache.journal.flush()\n{ending}"))
    assert "step.py did not finish successfully" in stderr_of("prune", "--unused")
    assert numbers_in(cache) == ALL
    assert command("export", tmp_path / "bundle", "--last-run", "--json")["entries"] == 3
    command("prune", "--unused", "--force")
    assert numbers_in(cache) == [1]


@pytest.mark.parametrize(
    "text",
    [
        "hit(1)",
        "import atexit; atexit.register(hit, 1)",
        "os.wait() if os.fork() else (hit(1), os._exit(0))",
        pytest.param("hit(1); sys.exit(0)", marks=sees_status),
        pytest.param("raise SystemExit(hit(1))", marks=sees_status),
    ],
)
def test_a_successful_run_is_followed(script, any_run, cache, command, stderr_of, tmp_path, text):
    assert python(script(text)).stderr == ""
    assert command("export", tmp_path / "bundle", "--last-run", "--json")["entries"] == 1
    assert (stderr_of("prune", "--unused"), numbers_in(cache)) == ("", [1])
    assert inventory.markers(Store(str(cache))) == []


@pytest.mark.parametrize(("text", "left"), [("hit(1)", [1]), ("hit(1); sys.exit(0)", ALL)])
def test_an_exit_status_that_cannot_be_seen_counts_as_a_failure(script, cache, command, text, left):
    python(script(text), _WARMJIT_NO_NATIVE="1")
    command("prune", "--unused")
    assert numbers_in(cache) == left


START_METHODS = pytest.mark.parametrize(
    "method", ["fork", *(pytest.param(each, marks=sees_status) for each in ("spawn", "forkserver"))]
)


@START_METHODS
def test_a_program_that_is_killed_after_its_workers_fails_its_run(script, cache, command, method):
    text = f"""
        if __name__ == "__main__":
            import multiprocessing
            worker = multiprocessing.get_context("{method}").Process(target=hit, args=[1])
            worker.start()
            worker.join()
            os.kill(os.getpid(), signal.SIGKILL)
        """
    python("-m", "warmjit", "run", script(text))
    command("prune", "--unused")
    assert numbers_in(cache) == ALL


@START_METHODS
@pytest.mark.parametrize(
    ("work", "left"),
    [
        ("with context.Pool(1) as pool: pool.apply(hit, [1])", [1]),
        ("with context.Pool(1) as pool: pool.apply(hit, [1]); sys.exit(1)", ALL),
        ("context.Process(target=hit, args=[1]).start()", [1]),
        ("context.Process(target=die, args=[1]).start()", ALL),
    ],
)
def test_a_killed_worker_fails_its_run_unless_it_is_a_pools(
    script, cache, command, method, work, left
):
    text = f"""
        if __name__ == "__main__":
            import multiprocessing
            context = multiprocessing.get_context("{method}")
            {work}
        """
    python(script(text))
    command("prune", "--unused")
    assert numbers_in(cache) == left


@pytest.mark.parametrize(
    ("step", "left"),
    [
        ("hit(2)", [1, 2]),
        ("warmjit.jit", [1]),
        ("import absent", ALL),
        ("sys.exit(2)", ALL),
        ("warmjit.jit; os._exit(1)", ALL),
        ("warmjit.gpu.jit; os._exit(1)", ALL),
        ("warmjit.vectorize; os._exit(1)", ALL),
        ("warmjit.adopt()", [1]),
        ("warmjit.adopt(); signal.raise_signal(signal.SIGKILL)", ALL),
        ("die(2)", ALL),
    ],
)
def test_each_step_of_a_named_run_counts(script, cache, command, monkeypatch, step, left):
    monkeypatch.setenv("WARMJIT_RUN", "steps")
    python(script(step))
    python(script("hit(1)"))
    command("prune", "--unused")
    assert numbers_in(cache) == left


@pytest.mark.parametrize("start", ["", "hit(1); "])
def test_recording_a_failure_keeps_the_exit_status_of_ctrl_c(script, start):
    assert python(script(f"{start}raise KeyboardInterrupt")).returncode == -signal.SIGINT


def warmjit_run(*words, **options):
    return python("-m", "warmjit", "run", *words, **options)


@pytest.mark.parametrize(
    "words",
    [
        ["-c", "import absent"],
        ["-c", "raise SystemExit(3)"],
        ["-c", "not Python at all"],
        ["-c", "import os; os._exit(1)"],
        ["-c", "import os; os.kill(os.getpid(), 9)"],
        ["-c", "import os, warmjit; os.kill(os.getpid(), 9)"],
        ["-c", "import os; os.fork() and (os.wait(), os._exit(1))"],
        ["-c", "import os, sys; os.system(sys.executable + ' -c \"import warmjit\"'); os._exit(1)"],
        ["-m", "absent"],
        ["absent.py"],
        ["--exlude", "a", "-c", "pass"],
        ["--exclude", "pkg.*", "-c", "pass"],
    ],
    ids=" ".join,
)
def test_a_step_under_warmjit_run_that_fails_before_any_lookup_counts(
    script, cache, monkeypatch, stderr_of, words
):
    monkeypatch.setenv("WARMJIT_RUN", "steps")
    assert warmjit_run(*words).returncode != 0
    assert warmjit_run(script("hit(1)")).returncode == 0
    assert "did not finish successfully" in stderr_of("prune", "--unused")
    assert numbers_in(cache) == ALL


@pytest.mark.parametrize(
    ("words", "hides_status"),
    [
        (["-c", "import sys; assert not sys.getprofile() and 'warmjit' not in sys.modules"], "1"),
        (["-m", "colorsys"], "1"),
        (["-c", "import warmjit; warmjit.adopt()"], "1"),
        (["-c", "import os, sys; os.execv(sys.executable, [sys.executable, '-c', 'pass'])"], "1"),
        (["--help"], "1"),
        pytest.param(["-c", "raise SystemExit"], "", marks=sees_status),
        pytest.param(["-m", "warmjit", "run", "-c", "pass"], "", marks=sees_status),
    ],
)
def test_a_step_under_warmjit_run_that_succeeds_leaves_no_marker(
    script, cache, command, monkeypatch, words, hides_status
):
    monkeypatch.setenv("WARMJIT_RUN", "steps")
    for step in (words, [script("hit(1)")]):
        done = warmjit_run(*step, _WARMJIT_NO_NATIVE=hides_status)
        assert (done.returncode, done.stderr) == (0, "")
    assert inventory.markers(Store(str(cache))) == []
    command("prune", "--unused")
    assert numbers_in(cache) == [1]


def test_a_killed_driver_of_steps_fails_even_a_run_without_a_name(script, cache, command):
    driver = "import os, subprocess, sys; subprocess.run(sys.argv[1:]); os.kill(os.getpid(), 9)"
    warmjit_run("-c", driver, sys.executable, script("hit(1)"))
    command("prune", "--unused")
    assert numbers_in(cache) == ALL


def test_a_program_under_warmjit_run_can_prune_while_it_runs(script, cache, monkeypatch):
    monkeypatch.setenv("WARMJIT_RUN", "steps")
    python(script("hit(1)"))
    assert warmjit_run("-m", "warmjit", "prune", "--unused").stderr == ""
    assert numbers_in(cache) == [1]


@pytest.mark.parametrize(("is_read_only", "markers"), [("0", 1), ("1", 0)])
def test_warmjit_run_makes_the_folder_for_its_marker(cache, tmp_path, is_read_only, markers):
    folder = tmp_path / "other"
    kill = "import os; os.kill(os.getpid(), 9)"
    warmjit_run("--cache-dir", folder, "-c", kill, WARMJIT_READONLY=is_read_only)
    assert len(inventory.markers(Store(str(folder)))) == markers
    assert (folder.exists(), cache.exists()) == (bool(markers), False)


def test_a_killed_precompile_counts_in_the_folder_that_it_was_given(
    script, cache, command, monkeypatch, tmp_path
):
    monkeypatch.setenv("WARMJIT_RUN", "steps")
    killed = script(f"""
        from warmjit._cache import trust
        from warmjit._tools import cli

        trust.require_trusted = lambda *_: signal.raise_signal(signal.SIGKILL)
        cli.main(["precompile", "--cache-dir", {str(cache)!r}])
        """)
    done = python(killed, WARMJIT_CACHE_DIR=str(tmp_path / "default"))
    assert done.returncode == -signal.SIGKILL
    python(script("hit(1)"))
    command("prune", "--unused")
    assert numbers_in(cache) == ALL


def test_a_failed_command_is_no_step_but_a_failed_job_is(script, cache, command, monkeypatch):
    monkeypatch.setenv("CI_PIPELINE_ID", "7")
    assert python("-m", "warmjit", "import", "absent").returncode == 2
    python(script("hit(1)"))
    assert command("prune", "--unused", "--dry-run", "--json")["removed"] == 2
    monkeypatch.setenv("CI_JOB_STATUS", "failed")
    assert command("prune", "--unused", "--json")["removed"] == 0


@pytest.mark.parametrize("failure", ["import absent", "die(2)"])
def test_only_a_later_run_makes_up_for_a_failure(script, cache, command, failure):
    python(script(failure))
    assert command("prune", "--unused", "--json")["removed"] == 0
    python(script("hit(1)"))
    command("prune", "--unused")
    assert numbers_in(cache) == [1]


def test_a_run_that_is_still_going_discards_nothing(script, any_run, cache, stderr_of):
    words = [sys.executable, script("hit(2); print(flush=True); input()")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes) as going:
        going.stdout.readline()
        python(script("hit(1)"))
        assert "step.py is still running" in stderr_of("prune", "--unused")
        assert numbers_in(cache) == ALL
        going.communicate(b"\n")
    assert (stderr_of("prune", "--unused"), numbers_in(cache)) == ("", [1, 2])


def test_other_options_still_apply_after_a_failure(script, cache, command):
    python(script("die(1)"))
    warmjit.configure(max_size=1)
    assert command("prune", "--unused", "--json")["removed"] == 0
    assert command("prune", "--unused", "--max-size", "2.5k", "--json")["removed"] == 1


def test_precompiling_does_not_complete_a_failed_run(script, cache, command):
    python(script("hit(1); sys.exit(1)"))
    program = script("warmjit.precompile(); hit(1)")
    assert python(program).returncode == 0
    assert command("prune", "--unused", "--json")["removed"] == 0


def test_markers_stay_few_but_a_named_run_keeps_its_own(script, cache, command):
    python(script("hit(1); sys.exit(1)"), WARMJIT_RUN="failed")
    (marker,) = (cache / "unfinished").iterdir()
    line = json.loads(marker.read_text().splitlines()[-1])
    for _ in range(MAX_JOURNALS):
        later = line | {"run": None, "end": line["end"] + 0.001}
        (cache / new_journal_name(MARKERS)).write_text(json.dumps(later))
    python(script("sys.exit(1)"))
    assert len([*(cache / "unfinished").iterdir()]) == 17
    assert command("prune", "--run", "failed", "--json")["removed"] == 0


@pytest.mark.parametrize(
    ("variable", "name", "reason"),
    [
        ("WARMJIT_RUN", "typo", "no run is called 'typo'"),
        ("GITHUB_RUN_ID", "8", "no run is called '8'"),
        ("WARMJIT_RUN", "", "WARMJIT_RUN: it is set but empty"),
    ],
)
def test_an_unknown_run_is_an_error_and_changes_nothing(
    script, cache, command, monkeypatch, tmp_path, variable, name, reason
):
    monkeypatch.setenv(variable, name)
    bundle = tmp_path / "bundle"
    bundle.write_text("as it was")
    assert reason in command("prune", "--unused", status=2)
    choice = ["--run", name] if name else ["--last-run"]
    assert reason in command("export", bundle, *choice, status=2)
    assert (numbers_in(cache), bundle.read_text()) == (ALL, "as it was")


def test_a_run_that_looked_nothing_up_exports_everything(
    script, command, stderr_of, monkeypatch, tmp_path
):
    monkeypatch.setenv("CI_PIPELINE_ID", "8")
    assert "no lookup of this run" in stderr_of("export", tmp_path / "bundle", "--last-run")
    assert command("verify", tmp_path / "bundle", "--json")["entries"] == 3


def test_an_empty_cache_without_runs_replaces_no_bundle(command, stderr_of, tmp_path):
    bundle = tmp_path / "bundle"
    stderr_of("export", bundle, "--last-run")
    assert command("import", bundle, "--json")["added"] == 0
    bundle.write_text("from a newer release")
    assert "is left as it is" in command("export", bundle, "--last-run")
    assert bundle.read_text() == "from a newer release"


@pytest.mark.parametrize("words", [["ls", "--last-run"], ["explain"], ["precompile"]])
def test_other_commands_say_which_run_they_follow(script, monkeypatch, words):
    monkeypatch.setenv("WARMJIT_RUN", "new")
    done = python("-m", "warmjit", *words)
    assert done.returncode == 0
    assert "no run is called 'new' yet, so this follows the last run, second" in done.stderr


def test_a_journal_with_only_the_required_fields_is_a_complete_run(cache, command):
    store(cache, *ALL, age=200)
    used = dict.fromkeys(["event", "module", "function", "file", "target"], "hit")
    used |= {"time": 2, "entry": made(2).name}
    line = {"version": 1, "run": "old", "family": "f", "start": 1, "end": 2, "uses": [used]}
    (cache / new_journal_name()).write_text(json.dumps(line))
    command("prune", "--run", "old")
    assert numbers_in(cache) == [2]
