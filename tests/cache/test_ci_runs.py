"""Two CI runs on different paths: the second compiles nothing, and an edit only what it touches."""

import shutil

import pytest
from support import servers
from support.project import Project

MODULES = {
    "shapes": """
        @jit
        def area(r):
            return 3.0 * r * r
        """,
    "model": """
        from shapes import area

        @jit(specialize=["n"])
        def total(x, n):
            return area(x[:n].sum())

        @jit
        def double(v):
            return 2 * v

        @gpu.jit
        def clear(out):
            out[gpu.grid(1)] = 0
        """,
    "main": """
        from model import clear, double, total
        result = total(np.ones(4), 2), double(4), clear.entry(np.ones(4), arch="sm_90").name
        """,
}


@pytest.fixture
def nginx(tmp_path, monkeypatch):
    with servers.nginx(tmp_path / "nginx") as server:
        monkeypatch.setenv("WARMJIT_REMOTE", f"{server.url}/team/cache")
        yield


@pytest.fixture
def azurite(tmp_path, monkeypatch):
    with servers.azurite(tmp_path) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
def mock_of_gcs(web, monkeypatch):
    web.instead = lambda request: "list-type" in request.path and (200, {}, b"<ListBucketResult/>")
    monkeypatch.setenv("WARMJIT_REMOTE", "gs://team/cache")
    monkeypatch.setenv("GOOGLE_BASE_URL", web.url)
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "DUMMYTOKEN")
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, web.url.removeprefix("http://"))


@pytest.fixture
def mount(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMJIT_REMOTE", str(tmp_path / "mount"))


@pytest.mark.long
@pytest.mark.parametrize("remote", [None, "bucket", "nginx", "azurite", "mock_of_gcs", "mount"])
def test_a_later_run_compiles_only_what_was_edited(remote, request, tmp_path, command, monkeypatch):
    """With no remote, the CI service saves and restores the cache folder."""
    if remote:
        request.getfixturevalue(remote)
        monkeypatch.setenv("WARMJIT_REMOTE_TIMEOUT", "60")
        monkeypatch.setenv("WARMJIT_UPLOAD_TIMEOUT", "60")
    saved = tmp_path / "saved.tar"

    def job(number, factor):
        checkout = Project(tmp_path / f"runner {number}")
        checkout.write(**MODULES)
        checkout.edit("shapes", "3.0", factor)
        (checkout.folder / "pyproject.toml").write_text('[tool.warmjit]\ncache_dir = ".warmjit"')
        cache = checkout.folder / ".warmjit"
        if saved.exists():
            shutil.unpack_archive(saved, cache, filter="tar")
        report = checkout.run(WARMJIT_CACHE_DIR="", GITHUB_RUN_ID=str(number))
        removed = command("prune", "--unused", "--cache-dir", cache, "--json")["removed"]
        if not remote:
            shutil.make_archive(saved.with_suffix(""), "tar", cache)
        shutil.rmtree(checkout.folder)
        assert report.stderr == "" and report.result == [4 * float(factor), 8, "clear"]
        hits = (
            (report.remote_hits, report.disk_hits)
            if remote
            else (report.disk_hits, report.remote_hits)
        )
        return report.compiles, *hits, removed, bool(report.compilers)

    assert job(1, "3.0") == (3, 0, 0, 0, True)
    assert job(2, "3.0") == (0, 3, 0, 0, False)
    assert job(3, "3.5") == (1, 2, 0, 0 if remote else 1, True)
