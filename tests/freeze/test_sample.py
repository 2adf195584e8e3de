"""The package in `sample`, frozen and then installed beside nothing but the oldest NumPy 2."""

import re
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parent / "sample"
#: The first releases that have wheels for this Python.
OLDEST = {(3, 11): "2.0.0", (3, 12): "2.0.0", (3, 13): "2.1.0"}.get(sys.version_info[:2], "2.3.2")


@pytest.mark.long
def test_each_feature_gives_the_same_results_frozen(freezer):
    files = {f"mylib/{path.name}": path.read_text() for path in SAMPLE.glob("mylib/*.py")}
    calls = SAMPLE / "calls.py"
    output, wheel = freezer.freeze("mylib", files, calls.read_text(encoding="utf-8"))
    assert re.findall(r"^  \S+ `(\w+)`$", output, re.MULTILINE) == ["forgotten"]
    tag = re.search(r"manylinux_2_\d+_\w+", wheel.name)[0]
    assert f'"{tag}"' in freezer.start("-m", "auditwheel", "show", wheel)

    expected = freezer.start(calls, PYTHONPATH=str(SAMPLE.parents[2])).splitlines()
    assert expected[0] == "callee: 55.0"
    assert expected[-1] == "blas: [1.0, 3.0]"

    python = freezer.folder / "environment/bin/python"
    freezer.start("-m", "uv", "venv", "--python", sys.executable, python.parent.parent)

    def results_after_installing(*words):
        freezer.start("-m", "uv", "pip", "install", "--python", python, f"numpy=={OLDEST}", *words)
        # Run as a text, the program cannot import the source that lies beside it.
        text = calls.read_text(encoding="utf-8")
        return freezer.start("-I", "-c", text, python=python).splitlines()

    assert results_after_installing("--no-deps", wheel) == expected[:-1]
    assert results_after_installing(wheel) == expected
    installed = freezer.start("-m", "uv", "pip", "freeze", "--quiet", "--python", python)
    assert re.findall(r"^\w+", installed, re.MULTILINE) == ["mylib", "numpy", "scipy"]
