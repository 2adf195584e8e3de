"""Empty variables, which CI gives for undefined ones, must not weaken any protection."""

import pytest
from support.caches import COMPILED, FETCHED, HIT, kernel, numbers_in, store

import warmjit
from warmjit import WarmjitWarning
from warmjit._base import settings
from warmjit._cache import signing
from warmjit._cache.remote import client
from warmjit._cache.store import store_at

EMPTY = "trusted_keys: it is set but empty"


@pytest.fixture
def unsigned(cache, tmp_path):
    """A folder with the kernel's unsigned entry. The cache is empty."""
    assert kernel() == COMPILED
    store_at.cache_clear()
    return cache.rename(tmp_path / "outside")


@pytest.fixture
def pyproject(tmp_path, monkeypatch):
    """A function that writes one line into [tool.warmjit], and has the settings read again."""
    monkeypatch.chdir(tmp_path)

    def write(line):
        (tmp_path / "pyproject.toml").write_text(f"[tool.warmjit]\n{line}")
        settings._from_project.cache_clear()
        warmjit.configure()

    yield write
    settings._from_project.cache_clear()


@pytest.mark.parametrize("text", ["", " \r\n", '""', "' '", ",", ' "", "" ', "'\"\"'", "false"])
def test_a_variable_with_no_key_trusts_nothing(text, monkeypatch):
    monkeypatch.setenv("WARMJIT_TRUSTED_KEYS", text)
    assert settings.current().trusted_keys == settings.NO_TRUSTED_KEY


@pytest.mark.parametrize("value", ["", [], [""], [" ", ","]])
def test_code_or_a_project_with_no_key_trusts_nothing(value, pyproject):
    pyproject(f"trusted_keys = {value!r}")
    assert settings.current().trusted_keys == settings.NO_TRUSTED_KEY
    pyproject("trusted_keys = 'none'")
    assert settings.current().trusted_keys == ()
    warmjit.configure(trusted_keys=value)
    assert settings.current().trusted_keys == settings.NO_TRUSTED_KEY


def test_an_empty_variable_overrides_the_projects_keys(pyproject, tmp_path, monkeypatch):
    pyproject(f"trusted_keys = '{signing.generate(str(tmp_path / 'key'))}'")
    monkeypatch.setenv("WARMJIT_TRUSTED_KEYS", "")
    assert settings.current().trusted_keys == settings.NO_TRUSTED_KEY


@pytest.mark.parametrize(("source", "found"), [("REMOTE", FETCHED), ("LAYERS", HIT)])
def test_only_none_accepts_unsigned_entries(unsigned, tmp_path, monkeypatch, source, found):
    monkeypatch.setenv(f"WARMJIT_{source}", str(unsigned))
    monkeypatch.setenv("WARMJIT_TRUSTED_KEYS", "")
    with pytest.warns(WarmjitWarning, match=EMPTY):
        assert kernel() == COMPILED
    assert kernel() == HIT  # The folder itself is still trusted.
    warmjit.configure(cache_dir=tmp_path / "another", trusted_keys="none")
    assert kernel() == found


def test_an_empty_key_file_trusts_nothing(unsigned, tmp_path):
    (tmp_path / "key.pub").write_text("\n")
    warmjit.configure(layers=unsigned, trusted_keys=tmp_path / "key.pub")
    with pytest.warns(WarmjitWarning, match="neither an Ed25519 public key"):
        assert kernel() == COMPILED


def test_a_packages_unsigned_entries_are_refused(project, tmp_path):
    (project.folder / "shipped").mkdir()
    project.write(**{"shipped/work": "fill = gpu.jit(lambda: None)"})
    project.write(main="from shipped.work import fill; result = fill.entry(arch='sm_90').name")
    project.run(WARMJIT_CACHE_DIR="shipped/__warmjit__")
    assert project.run().counts == (0, 1)
    for more in ({}, {settings.SCRATCH_VARIABLE: str(tmp_path / "profiled")}):
        report = project.run(WARMJIT_TRUSTED_KEYS="", **more)
        assert report.counts == (1, 0) and EMPTY in report.stderr


def test_commands_report_empty_trusted_keys(cache, command, tmp_path, monkeypatch):
    store(cache, 0)
    bundle, other = tmp_path / "bundle", tmp_path / "other"
    command("export", bundle)
    monkeypatch.setenv("WARMJIT_TRUSTED_KEYS", "")
    assert EMPTY in command("verify", "--signed", status=2)
    assert EMPTY in command("verify", bundle, status=2)
    assert EMPTY in command("doctor", status=1)
    assert EMPTY in command("import", bundle, "--cache-dir", other, status=2)
    assert numbers_in(other) == []


@pytest.mark.parametrize(("name", "off"), [("REMOTE_READONLY", "0"), ("SIGNING_KEY", "none")])
def test_an_empty_variable_stops_uploads(cache, tmp_path, monkeypatch, name, off):
    monkeypatch.setenv("WARMJIT_REMOTE", str(tmp_path / "remote"))
    monkeypatch.setenv(f"WARMJIT_{name}", "")
    with pytest.warns(WarmjitWarning, match=f"WARMJIT_{name}: it is set but empty"):
        store(cache, 0)
    monkeypatch.setenv(f"WARMJIT_{name}", off)
    store(cache, 1)
    client.flush()
    assert (numbers_in(cache), numbers_in(tmp_path / "remote")) == ([0, 1], [1])
