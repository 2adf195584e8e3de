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
