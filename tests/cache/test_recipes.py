"""The docs' recipes, run in real shells. Their `pytest`, `pip` and `srun` are stand-ins."""

import os
import re
import subprocess
import sys

import pytest
import yaml
from support.actions import Job
from support.project import ROOT

from warmjit._base import settings

TEXT = (ROOT / "docs" / "recipes.md").read_text()
PROGRAM = """
    import warmjit
    from mypackage.work import fill

    if __name__ == "__main__":
        fill.entry(np.ones(1), arch="sm_90")
        print("compiles:", warmjit.stats().compiles)
    """


def blocks(title):
    """Return the code blocks in a section of the recipes."""
    section = TEXT.split(f"## {title}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


@pytest.fixture
def shell(project, tmp_path):
    """Run a script with a home of its own, and return the compiles of each program in it."""
    (project.folder / "mypackage").mkdir()
    project.write(**{"mypackage/work": "fill = gpu.jit(lambda out: None)"})
    project.write(warm_up=PROGRAM, simulate=PROGRAM)
    tools = f"""
        python() {{ "{sys.executable}" "$@"; }}
        warmjit() {{ python -m warmjit "$@"; }}
        pytest() {{ python warm_up.py; }}
        pip() {{ :; }}
        srun() {{ "$@"; }}
    """

    def run(lines, home="home", **variables):
        script = re.sub(r"(?<=[= ])/(opt|project|tmp)/", rf"{tmp_path}/\1-", "\n".join(lines))
        env = os.environ | {"PYTHONPATH": str(ROOT), "HOME": str(tmp_path / home)}
        env |= {"WARMJIT_CACHE_DIR": "", "XDG_CACHE_HOME": ""} | variables
        command = ["bash", "-ec", f"{tools}\n{script}"]
        done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and "arning" not in done.stderr, done.stderr
        return [int(count) for count in re.findall(r"compiles: (\d+)", done.stdout)]

    return run


def test_the_second_github_job_compiles_nothing(shell, project, tmp_path, command):
    by_action, by_remote = map(yaml.safe_load, blocks("GitHub Actions"))
    steps, saved = by_action["jobs"]["test"]["steps"], {}
    (action,) = [step for step in steps if "/warmjit@" in step.get("uses", "")]
    lines = [step["run"] for step in steps[steps.index(action) :] if "run" in step]
    for number, compiles in [("1", 1), ("2", 0)]:
        job = Job(tmp_path / f"runner {number}", project.folder, saved, GITHUB_RUN_ID=number)
        assert shell(lines, **job.start(**action.get("with", {})).env) == [compiles]
        assert job.end().log == "" and f"| {1 - compiles} | 0 | {compiles} | 0 |" in job.summary
    second, first = command("stats", "--json", "--cache-dir", saved[job.key])["runs"]
    assert first["seconds_saved"] == 0 < second["seconds_saved"]
    assert f"| {second['seconds_saved']:.1f} s |" in job.summary
    assert by_remote["env"].keys() <= settings.VARIABLES.keys()


def test_the_second_gitlab_job_compiles_nothing(shell, project):
    job = yaml.safe_load(*blocks("GitLab CI"))["test"]
    assert shell(job["script"], "first", CI_PIPELINE_ID="1", **job["variables"]) == [1]
    (project.folder / job["cache"]["paths"][0]).chmod(0o666)
    # A pipeline in between looks nothing up. It succeeds, and its bundle loses nothing.
    idle = [line for line in job["script"] if line != "pytest"]
    assert shell(["exec 2>&1", *idle], "idle", CI_PIPELINE_ID="2", **job["variables"]) == []
    assert shell(job["script"], "second", CI_PIPELINE_ID="3", **job["variables"]) == [0]


def test_a_docker_image_starts_warm(shell, tmp_path):
    steps = re.findall(r"^(RUN|ENV) (.*)", *blocks("Docker"), re.M)
    lines = [f"export {text}" if kind == "ENV" else text for kind, text in steps]
    assert shell([*lines, "python simulate.py"]) == [1, 0]
    assert all(path.stat().st_mode & 0o004 for path in (tmp_path / "opt-warmjit").rglob("*"))


def test_a_clusters_job_starts_warm(shell):
    assert shell(["python simulate.py", *blocks("A cluster")]) == [1, 0]


def test_a_wheel_starts_warm(shell):
    assert shell([*blocks("A wheel"), "python simulate.py"]) == [1, 0]


def test_every_setting_is_documented():
    table = (ROOT / "docs" / "settings.md").read_text()
    assert tuple(re.findall(r"^\| `(\w+)` \|", table, re.M)) == settings.Settings._fields
