"""Adopted entries travel, and are built ahead, as any others."""

import json
import shutil

import pytest
from support.project import Project, python

LIBRARY = """
    @numba.njit(cache=True)
    def lazy(v, gain=2, weights=np.ones(2)):
        return v * gain * weights[0]

    @numba.njit("int64(int64)")
    def eager(n):
        return 1 if n < 2 else n * eager(n - 1)

    @numba.vectorize(["f8(f8)"], target="parallel")
    def threaded(v):
        return v + 1

    @numba.vectorize
    def halve(v):
        return v / 2

    @numba.guvectorize("(n)->()")
    def total(x, out):
        out[0] = x.sum()

    apply = numba.njit(lambda f, v: f(v))
    """
MAIN = """
    import warmjit; warmjit.adopt()
    from library import *
    out = np.zeros(1)
    total(np.ones((1, 3)), out)
    result = lazy(1), apply(eager, 4), threaded(1.0), halve(3), out[0]
    """
RESULT = [2.0, 24, 2.0, 1.5, 3.0]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", "import numba, numpy as np\n")
    project.write(library=LIBRARY, main=MAIN)
    return project


def test_by_layer_bundle_and_remote_to_another_path(project, forked, command, cache, tmp_path):
    remote, bundle = tmp_path / "remote", tmp_path / "bundle"
    remote.mkdir()
    assert project.run(WARMJIT_REMOTE=str(remote)).counts == (6, 0)
    command("export", bundle)
    command("import", bundle, "--cache-dir", tmp_path / "0")
    moved = project.folder.rename(tmp_path / "moved")
    ways = [{}, {"WARMJIT_LAYERS": str(cache)}, {"WARMJIT_REMOTE": str(remote)}]
    runs = [
        forked(moved, WARMJIT_CACHE_DIR=str(tmp_path / str(number)), **settings)
        for number, settings in enumerate(ways)
    ]
    assert [run.result for run in runs] == [RESULT] * 3
    assert [(*run.counts, run.remote_hits) for run in runs] == [(0, 6, 0), (0, 6, 0), (0, 0, 6)]


@pytest.mark.long
def test_precompile_rebuilds_a_run_after_an_edit(project, forked, cache):
    forked(project.folder)
    shutil.rmtree(cache / "entries")
    project.edit("library", "gain=2", "gain=3")
    done = python("-m", "warmjit", "precompile", "--json", "-j", "2", cwd=project.folder)
    assert [each["status"] for each in json.loads(done.stdout)] == ["compiled"] * 6
    assert "warning" not in done.stderr.lower()
    run = forked(project.folder)
    assert (run.result, run.counts) == ([3.0, *RESULT[1:]], (0, 6))
