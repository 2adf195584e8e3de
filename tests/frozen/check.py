"""Freezes the program in `app` twice, and checks the result and the counters of each run.

.ci/test-pyinstaller runs this with a scratch folder, in which it has installed a wheel of warmjit.
The second build has edited code, and finds the cache that the first has filled.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.servers import http_server

SCRATCH = Path(sys.argv[1])
PROJECT = SCRATCH / "project"
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("WARMJIT_", "NUMBA_", "PYTHONPATH"))
}


def build(*flags, path):
    """Freeze the program. The folders in `path` come first on the build's import path."""
    folders = os.pathsep.join(str(SCRATCH / name) for name in (*path, "project/plugin"))
    command = [sys.executable, "-m", "PyInstaller", "--log-level=ERROR", "--noconfirm", *flags]
    environment = ENVIRONMENT | {"PYTHONPATH": folders, "PYINSTALLER_CONFIG_DIR": str(SCRATCH)}
    subprocess.run([*command, "app/main.py"], cwd=PROJECT, env=environment, check=True)
    shutil.move(PROJECT / "dist" / "main", SCRATCH / "deployed")


def ship_an_entry():
    """Compile a function under Python, into the entries that its package ships."""
    command = [sys.executable, "-c", "from shapes import areas; areas.wave(0.5)"]
    environment = ENVIRONMENT | {
        "WARMJIT_CACHE_DIR": "shapes/__warmjit__",
        "PYTHONPATH": "../plugin",
    }
    subprocess.run(command, cwd=PROJECT / "app", env=environment, check=True)


def expect(scenario, result, counts, warning="", **variables):
    """Run a scenario, away from its source. Return whether the run imported numba."""
    deployed, starts = SCRATCH / "deployed", SCRATCH / "starts"
    starts.unlink(missing_ok=True)
    defaults = {"STARTS": str(starts), "WARMJIT_CACHE_DIR": str(SCRATCH / "cache")}
    done = subprocess.run(
        [deployed / "main" if deployed.is_dir() else deployed, scenario],
        cwd=SCRATCH,
        env=ENVIRONMENT | defaults | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    print(f"{scenario}: {done.stdout}{done.stderr}", end="", flush=True)
    assert done.returncode == 0
    assert warning in done.stderr if warning else done.stderr == ""
    assert starts.read_text() == f"{scenario}\n", "the program's own code ran again"
    report = json.loads(done.stdout)
    assert (report["result"], tuple(report["counts"])) == (result, counts)
    return report["numba"]


def check_one_folder():
    assert not [*SCRATCH.glob("deployed/*/botocore")], "boto3 is bundled, though never asked for"
    assert expect("specialized", [3.0, "many", 40.0], (3, 0))
    assert not expect("specialized", [3.0, "many", 40.0], (0, 3))
    for counts in (1, 0), (0, 1):
        expect("adopted", 60.0, counts)
        expect("linear_algebra", 8.0, counts)
        expect("plugin", 20, counts)
        expect("cuda", True, counts)
        expect("vulkan", [0, 3, 6, 9], counts)
    expect("worker", [60.0, 0, 1], (0, 0))
    expect("patched", 0.665, (1, 0), warning="numpy.pi")
    with http_server() as server:  # Two machines share a remote.
        for cache, counts in ("first", (1, 0)), ("second", (0, 1)):
            variables = {"WARMJIT_REMOTE": server.url, "WARMJIT_CACHE_DIR": str(SCRATCH / cache)}
            expect("unpatched", 0.6366, counts, **variables)
    expect("unpatched", 0.6366, (1, 0))  # The patched code was not stored.


def check_one_file_after_edits():
    expect("specialized", [3.0, "many", 44.0], (1, 2))
    expect("specialized", [3.0, "many", 44.0], (0, 3))
    expect("adopted", 66.0, (1, 0))
    expect("adopted", 66.0, (0, 1))
    expect("worker", [66.0, 0, 1], (0, 0))
    expect("plugin", 22, (1, 0))
    # The shipped entry is newer than the plugin's edit, so its hit needs no numba.
    assert not expect("unpatched", 0.6366, (0, 1), WARMJIT_CACHE_DIR=str(SCRATCH / "empty"))


shutil.copytree(Path(__file__).parent, PROJECT, ignore=shutil.ignore_patterns("__pycache__"))
build(path=[])
check_one_folder()
shutil.rmtree(SCRATCH / "deployed")
for name in "app/shapes/factors.py", "app/shapes/sums.py", "plugin/stretch/extension.py":
    (PROJECT / name).write_text((PROJECT / name).read_text().replace("* 10", "* 11"))
ship_an_entry()
build("--onefile", path=["wheel"])
check_one_file_after_edits()
