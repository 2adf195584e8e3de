"""warmjit's own finder takes bytecode only where Python would."""

import os
import shutil

import pytest
from support.project import ROOT, python

REPORT = """
import warmjit._base.stats as module, warmjit._cache as package
print(type(module.__loader__).__name__, type(package.__loader__).__name__)
print(module.count.__code__.co_filename == module.__file__, getattr(module, "EDITED", None))
"""
QUICK, GENERAL = ["_Loader"] * 2, ["SourceFileLoader"] * 2


@pytest.fixture
def copy(tmp_path):
    folder = tmp_path / "first"
    shutil.copytree(ROOT / "warmjit", folder / "warmjit", ignore=lambda *_: ["__pycache__"])
    return folder


def report(folder, **env):
    env = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""} | env
    done = python("-c", REPORT, cwd=folder, package=folder, **env)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_fresh_edited_and_moved(copy):
    assert report(copy) == [*GENERAL, "True", "None"]
    assert report(copy) == [*QUICK, "True", "None"]
    source = copy / "warmjit" / "_base/stats.py"
    text, before = source.read_text(), source.stat()
    for value, seconds in [(1, 0), (2, 5)]:  # First only its size changes, and then only its time.
        source.write_text(f"{text}EDITED = {value}")
        os.utime(source, (before.st_atime, before.st_mtime + seconds))
        assert report(copy) == [GENERAL[0], QUICK[1], "True", str(value)]
    assert report(copy.rename(copy.with_name("moved"))) == [*GENERAL, "True", "2"]


def test_bytecode_that_is_kept_elsewhere(copy, tmp_path):
    for settings in ({"PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")}, {"PYTHONOPTIMIZE": "1"}):
        assert [report(copy, **settings)[:2] for _ in range(2)] == [GENERAL, QUICK]


def test_a_zipped_copy(copy, tmp_path):
    archive = shutil.make_archive(tmp_path / "zipped", "zip", copy)
    done = python("-c", REPORT, cwd=tmp_path, package=archive)
    assert done.stdout.split()[:2] == ["zipimporter"] * 2, done.stderr
