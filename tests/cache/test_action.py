"""The GitHub action's scripts, run by Node.js with the environment that a runner gives."""

import html
import itertools
import json
import re
import subprocess
import sys

import pytest
from support.actions import Job
from support.caches import made, numbers_in, store

from warmjit._cache.store import MARKERS, new_journal_name

AWKWARD = "a'b\" $(touch hacked) `id` | <b>[x](y)* %0A @team\n::error::x\nNAME=1"


@pytest.fixture
def job(tmp_path):
    """Make jobs that share one storage for their caches."""
    saved, numbers = {}, itertools.count(1)

    def make(**options):
        number = str(next(numbers))
        return Job(tmp_path / number, tmp_path, saved, **{"GITHUB_RUN_ID": number} | options)

    return make


def append(path, job, **fields):
    line = {"version": 1, "run": job.env["WARMJIT_RUN"], "family": "f", "start": 1, "end": 2}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(line | fields))


@pytest.fixture
def working(job, cache):
    """Start a job whose folder has the entries 0 and 1, and which hits only 1, three times."""

    def start(inputs=(), **variables):
        started = job(WARMJIT_CACHE_DIR=str(cache), **variables).start(**dict(inputs))
        store(cache, 0, 1, run="earlier")
        use = dict.fromkeys(["event", "module", "function", "file", "target"], "hit")
        use |= {"time": 2, "count": 3, "entry": made(1).name}
        append(cache / new_journal_name(), started, uses=[use])
        return started

    return start


def saved_by(job):
    return numbers_in(job.saved[job.key])


def test_a_job_restores_only_its_own_cache(job):
    first = job(matrix={"python": "3.11", "os": "a"}).start()
    others = [
        {"GITHUB_JOB": "test-gpu"},
        {"GITHUB_JOB": first.key.removeprefix("warmjit-")},
        {"GITHUB_WORKFLOW_REF": "team/app/.github/workflows/ci.yml.yml@refs/heads/main"},
        {"defined_in": "team/shared/.github/workflows/test.yml@refs/tags/v1"},
        {"matrix": {"python": "3.1", "os": "a"}},
        {"matrix": None},
        {"RUNNER_OS": "macOS"},
        {"WARMJIT_CPU": "x86-64-v2"},
    ]
    same = {"matrix": {"os": "a", "python": "3.11"}}
    first.saved[first.key] = first.env["WARMJIT_CACHE_DIR"]
    for other in [job(**same).start(key="gpu"), *(job(**same | each).start() for each in others)]:
        assert other.restored is None
        first.saved[other.key] = other.env["WARMJIT_CACHE_DIR"]
    pull_request = "team/app/.github/workflows/ci.yml@refs/pull/5/merge"
    assert job(**same, GITHUB_WORKFLOW_REF=pull_request).start().restored == first.key


def test_a_second_attempt_has_its_own_key_and_run(job):
    first, second = (job(GITHUB_RUN_ID="7", GITHUB_RUN_ATTEMPT=n).start() for n in "12")
    assert first.key != second.key and first.env["WARMJIT_RUN"] != second.env["WARMJIT_RUN"]


def test_the_jobs_own_variables_win(job):
    assert job(RUNNER_ARCH="ARM64").start().env["WARMJIT_CPU"] == "armv8-a"
    own = job(WARMJIT_CACHE_DIR="~/my [cache]*", WARMJIT_CPU="native", WARMJIT_RUN="mine").start()
    names = ("WARMJIT_CACHE_DIR", "WARMJIT_CPU", "WARMJIT_RUN")
    assert [own.env[name] for name in names] == [str(own.folder / "my [cache]*"), "native", "mine"]
    assert own.end().key in own.saved


@pytest.mark.parametrize(("prune", "left"), [("true", [1]), ("false", [0, 1])])
def test_the_cache_is_pruned_before_it_is_saved(working, prune, left):
    done = working({"prune": prune}).end()
    assert "| 3 | 0 | 0 | 0 | 3.0 s |" in done.summary and done.log == ""
    assert saved_by(done) == left


@pytest.mark.parametrize(("prune", "left"), [("true", [0, 1]), ("force", [1])])
def test_a_failed_process_stops_pruning_unless_it_is_forced(working, cache, prune, left):
    started = working({"prune": prune})
    unfinished = {"process": "other:1", "program": AWKWARD, "idle": False}
    append(cache / new_journal_name(MARKERS), started, uses=[], unfinished=unfinished)
    assert saved_by(started.end()) == left and "<b>" not in started.summary
    assert ("did not finish successfully" in started.summary) == (prune == "true")


def test_a_failed_job_is_reported_but_not_pruned(working, cache):
    done = working({"prune": "force"}).end("failure")
    assert "| 3 |" in done.summary and "did not succeed" in done.summary
    assert numbers_in(cache) == [0, 1]


def test_a_job_that_looks_nothing_up_keeps_everything(job, cache):
    started = job(WARMJIT_CACHE_DIR=str(cache)).start()
    store(cache, 0, 1, run="earlier")
    assert saved_by(started.end()) == [0, 1]
    assert "No lookup" in started.summary and started.log == ""


def test_without_warmjit_the_job_warns_and_still_saves(working, tmp_path):
    done = working({"python": AWKWARD}).end()
    (line,) = done.log.splitlines()
    assert line.startswith("::warning title=warmjit::") and "set the input `python`" in line
    assert "%250A" in line and not (tmp_path / "hacked").exists()
    assert saved_by(done) == [0, 1]


def test_the_users_text_stays_text(working, tmp_path):
    inputs = {"key": AWKWARD * 20, "python": sys.executable}
    done = working(inputs, GITHUB_JOB=AWKWARD, WARMJIT_RUN=f"--{AWKWARD}", matrix={"x": AWKWARD})
    assert saved_by(done.end()) == [1] and done.log == "" and "NAME" not in done.env
    name = re.match(r"### warmjit in <code>((?:[a-zA-Z0-9 ]|&#\d+;)*)</code>\n", done.summary)[1]
    assert html.unescape(name) == AWKWARD.replace("\n", " ")
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize(
    ("variables", "inputs", "text"),
    [
        ({}, {"prune": "no"}, "write true, false or force"),
        ({"WARMJIT_CACHE_DIR": "one\ntwo"}, {}, "has a line break"),
        ({"_WARMJIT_ACTION_PATTERN": "earlier"}, {}, "already used the action"),
    ],
)
def test_a_mistake_fails_the_step_with_a_fix(job, variables, inputs, text):
    failing = job(**variables)
    with pytest.raises(subprocess.CalledProcessError):
        failing.start(**inputs)
    assert failing.log.startswith("::error") and text in failing.log and "Fix: " in failing.log
