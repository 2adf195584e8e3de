"""Writes a workflow with the action's steps, for actionlint, which reads only workflows.

actionlint then checks the steps' expressions, and their inputs and outputs against the manifests.
It does not know `$/` or `job.workflow_ref`, so those are replaced.
"""

import sys
from pathlib import Path

import yaml

text = Path("action.yml").read_text()
text = text.replace("uses: $/", "uses: ./").replace("job.workflow_ref", "github.workflow_ref")
action = yaml.safe_load(text)
inputs = {name: each | {"type": "string"} for name, each in action["inputs"].items()}
jobs = {
    "inside": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]},
    "outside": {"runs-on": "ubuntu-latest", "steps": [{"uses": "./"}]},
}
yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": jobs}, sys.stdout)
