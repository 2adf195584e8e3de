"""Plays a GitHub Actions job that uses our action, from the action's own manifests.

It follows the runner where the action depends on it: inputs are evaluated again for post steps,
and post steps run in reverse order. The scripts are real, and actions/cache is a stand-in.
"""

import glob
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from support.project import ROOT


class Job:
    """One job. `saved` is GitHub's storage: the folder of each key, with the latest last."""

    def __init__(self, folder, workspace, saved, matrix=None, defined_in="", **variables):
        if not shutil.which("node") and not os.environ.get("NEEDS_NODE"):
            pytest.skip("needs Node.js")
        folder.mkdir()
        self.folder, self.workspace, self.saved = folder, workspace, saved
        self.contexts = {"toJSON(matrix)": json.dumps(matrix, indent=2), "job.status": "success"}
        self.contexts["job.workflow_ref"] = defined_in
        self.env = {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT),
            "HOME": str(folder),
            "RUNNER_TEMP": str(folder),
            "RUNNER_OS": "Linux",
            "RUNNER_ARCH": "X64",
            "GITHUB_WORKFLOW_REF": "team/app/.github/workflows/ci.yml@refs/heads/main",
            "GITHUB_JOB": "test",
            "GITHUB_RUN_ID": "1",
            "GITHUB_RUN_ATTEMPT": "1",
        } | variables
        self.log = self.summary = ""
        #: The key that this job saves under, and the key that it restored.
        self.key = self.restored = None
        self._posts = []

    def start(self, **inputs):
        """Run the action's main steps. A script that fails raises CalledProcessError."""
        action = _manifest(ROOT)
        assert inputs.keys() <= action["inputs"].keys()
        for name, declared in action["inputs"].items():
            self.contexts[f"inputs.{name}"] = inputs.get(name, declared["default"])
        for step in action["runs"]["steps"]:
            if step["uses"].startswith("actions/cache@"):
                self._restore(step)
            else:
                self._run_main(step)
        return self

    def end(self, status="success"):
        """Run the post steps, as under another composite action: without inputs or outputs."""
        gone = [name for name in self.contexts if name.startswith(("steps.", "inputs."))]
        self.contexts |= dict.fromkeys(gone, "") | {"job.status": status}
        while self._posts:
            self._posts.pop()()
        return self

    def _inputs(self, step):
        known = self.contexts | {f"env.{name}": value for name, value in self.env.items()}
        return {
            name: re.sub(r"\$\{\{ (.*?) \}\}", lambda found: known[found[1]], text)
            for name, text in step["with"].items()
        }

    def _run_main(self, step):
        assert step["uses"].startswith("$/")
        folder = ROOT / step["uses"][2:]
        action = _manifest(folder)
        assert step["with"].keys() <= action["inputs"].keys()
        outputs, state = self._node(folder / action["runs"]["main"], step, {})
        self.contexts |= {f"steps.{step['id']}.outputs.{k}": v for k, v in outputs.items()}

        def post():
            runs = {"!cancelled()": ("success", "failure"), "success()": ("success",)}
            if self.contexts["job.status"] in runs[action["runs"]["post-if"]]:
                self._node(folder / action["runs"]["post"], step, state)

        if "post" in action["runs"]:
            self._posts.append(post)

    def _node(self, script, step, state):
        files = {name: self.folder / name for name in ("ENV", "OUTPUT", "STATE", "STEP_SUMMARY")}
        for file in files.values():
            file.write_text("")
        env = self.env | {f"GITHUB_{name}": str(file) for name, file in files.items()}
        env |= {f"INPUT_{name.upper()}": text for name, text in self._inputs(step).items()}
        env |= {f"STATE_{name}": text for name, text in state.items()}
        done = subprocess.run(
            ["node", script], cwd=self.workspace, env=env, capture_output=True, text=True
        )
        self.log += done.stdout + done.stderr
        done.check_returncode()
        self.env |= _values(files["ENV"])
        self.summary += files["STEP_SUMMARY"].read_text()
        return _values(files["OUTPUT"]), _values(files["STATE"])

    def _restore(self, step):
        inputs = self._inputs(step)
        self.key = inputs["key"]
        assert len(self.key) <= 512 and "," not in self.key
        for prefix in (self.key, *inputs["restore-keys"].splitlines()):
            if matches := [key for key in self.saved if key.startswith(prefix)]:
                self.restored = matches[-1]
                shutil.copytree(self.saved[self.restored], self.env["WARMJIT_CACHE_DIR"])
                break

        def save():
            if self.contexts["job.status"] == "success" and self.key not in self.saved:
                (path,) = glob.glob(self._inputs(step)["path"])
                self.saved[self.key] = shutil.copytree(path, self.folder / "saved")

        self._posts.append(save)


def _manifest(folder):
    return yaml.safe_load((folder / "action.yml").read_text())


def _values(file):
    """Read one of the runner's files, which must hold nothing but delimited values."""
    pattern = re.compile(r"([\w-]+)<<(\S+)\n(.*?)\n\2\n", re.S)
    assert pattern.sub("", file.read_text()) == ""
    return {name: value for name, _, value in pattern.findall(file.read_text())}
