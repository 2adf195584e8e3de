"""Threads, forks and interrupts at once, over cold and warm calls."""

import json

import pytest
from support.project import ROOT, python


def stress(seed, steps, *options):
    done = python(ROOT / "tests" / "support" / "stress.py", seed, steps, *options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["forks"] and report["interrupts"] and report["compiles"] and report["disk_hits"]
    assert not report["uncached"] and "Warning" not in done.stderr


def test_on_an_empty_cache_and_then_on_a_used_one():
    stress(1, 10)
    stress(2, 10)


@pytest.mark.long
@pytest.mark.parametrize("options", [[], ["adopted"]])
def test_more_seeds(options):
    for seed in range(3, 7):
        stress(seed, 30, *options)


IMPORTS = """
import signal, sys, numpy as np, warmjit
f = warmjit.jit(lambda x, k: (x * k).sum(), specialize="k")
exposed = []
def note(event, args):
    if event == "import" and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        exposed.append(args[0])
sys.addaudithook(note)
print(f(np.ones(2), 3), exposed)
"""


def test_a_first_call_imports_nothing_that_an_interrupt_could_cut_short(tmp_path):
    """An exception inside `importlib` can leave Python's import lock held, which hangs threads."""
    (tmp_path / "pyproject.toml").write_text("[tool.warmjit]\nreadonly = false\n")
    assert [python("-c", IMPORTS, cwd=tmp_path).stdout for _ in range(2)] == ["6.0 []\n"] * 2
