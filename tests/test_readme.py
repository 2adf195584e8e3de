"""The manual's examples run, and print what their pages show.

A `python` block whose first line is a comment such as `# main.py` is saved under that name. In a
`console` block, each line that starts with `$` is a command, and the lines below it are its output.
"""

import os
import re
import subprocess
import sys

import pytest
from support.project import ROOT, python

#: What differs from run to run: dates, times, sizes and keys.
VARYING = r"\d{4}-\d\d-\d\d[T ][\d:.]+|[\d.,]+ (?:s|kB)\b|\b[0-9a-f]{12}\b"
SEPARATOR = "-- next command --"
#: The shell's `python` and `warmjit` are those under test.
PREAMBLE = f"""
python() {{ "{sys.executable}" "$@"; }}
warmjit() {{ python -m warmjit "$@"; }}
"""

pages = pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])


def sections(page, on_gpu):
    """Return the text of the sections whose heading mentions a GPU, or of all the others."""
    parts = (ROOT / page).read_text().split("\n## ")
    return "\n".join(part for part in parts if ("GPU" in part.partition("\n")[0]) == on_gpu)


def comparable(output):
    return [re.sub(VARYING, "...", line).split() for line in output.strip().splitlines()]


def follow(text, folder):
    """Save the files and run the commands in one shell. Return the real and the shown outputs."""
    script, shown = [PREAMBLE], []
    for language, block in re.findall(r"^```(python|console)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            name = re.match(r"# (\w+\.py)\n", block)[1]
            script.append(f"cat >{name} <<'END'\n{block}END")
            continue
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, _, output = step.partition("\n")
            script += [command, f"echo '{SEPARATOR}'"]
            shown.append(output)
    done = subprocess.run(
        ["bash", "-ec", "\n".join(script)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, "")
    printed = done.stdout.split(SEPARATOR)[:-1]
    return [*map(comparable, printed)], [*map(comparable, shown)]


@pages
def test_the_commands_print_what_the_page_shows(page, project):
    printed, shown = follow(sections(page, on_gpu=False), project.folder)
    assert shown and printed == shown


@pages
def test_the_kernel_prints_what_the_page_shows(page, project, vulkan_gpu):
    printed, shown = follow(sections(page, on_gpu=True), project.folder)
    assert shown and printed == shown


def test_the_readmes_kernel_compiles_without_a_gpu(project):
    text = sections("README.md", on_gpu=True)
    definitions = re.search(r"```python\n(.*?)^moving_mean\[", text, re.S | re.M)[1]
    call = re.search(r"`(moving_mean\.entry\(.*?)`", text)[1]
    (project.folder / "kernel.py").write_text(f"{definitions}print({call}.ptx)")
    done = python("kernel.py", cwd=project.folder)
    assert ".target sm_90" in done.stdout, done.stderr


def test_the_runtimes_example_runs(vulkan_gpu, project):
    text = re.search(r"```python\n(.*?)```", (ROOT / "docs/runtime.md").read_text(), re.S)[1]
    (project.folder / "example.py").write_text(text + "print(x)")
    done = python("example.py", cwd=project.folder)
    assert (done.stdout, done.stderr) == ("[200.0, 400.0, 600.0]\n", "")


def test_the_examples_for_numba_cuda_programs_run(cuda_gpu):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/numba-cuda.md").read_text(), re.S)
    assert len(examples) == 2 and all("assert " in text for text in examples)
    for text in examples:
        exec(text, {})
