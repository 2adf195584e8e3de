"""The cache moves to the private temporary folder where the home folder cannot be written."""

import json
import os
import stat

import pytest
from support.caches import COMPILED, HIT, kernel, listing
from support.project import python

import warmjit
from warmjit import WarmjitWarning
from warmjit._base import private_folder, settings
from warmjit._base.settings import current
from warmjit._cache import journal, signing
from warmjit._cache.store import store_at

STRANGER = 4321
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to give files to another user")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The home folder of a process that names no cache folder."""
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("WARMJIT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for variable in ("HOME", "TMPDIR"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    return tmp_path / "HOME"


@pytest.fixture
def private(tmp_path, home):
    return tmp_path / "TMPDIR" / f"warmjit-{os.geteuid()}"


@pytest.fixture
def mount_read_only(monkeypatch):
    """Answer for a folder as a read-only file system does, even to root, and start afresh."""

    def mount(folder):
        def access(path, mode, real=os.access, **options):
            is_refused = mode & os.W_OK and str(path).startswith(str(folder))
            return not is_refused and real(path, mode, **options)

        journal.flush()
        monkeypatch.setattr("os.access", access)
        monkeypatch.setattr(settings, "_known", None)
        store_at.cache_clear()

    return mount


def test_a_home_that_can_be_written_leaves_the_temporary_directory_alone(home, private):
    assert current().cache_dir == f"{home}/.cache/warmjit" and not private.exists()


@pytest.mark.parametrize("fault", ["read-only", "a file", "no home", "read-only XDG"])
def test_without_a_home_to_write_the_private_folder_serves(
    fault, home, private, mount_read_only, monkeypatch
):
    if fault == "a file":
        monkeypatch.setenv("HOME", os.devnull)
    elif fault == "no home":
        monkeypatch.delenv("HOME")
        monkeypatch.setattr("os.getuid", lambda: 2**31 - 7)  # No such user, as in many containers.
    elif fault == "read-only XDG":
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / "caches"))
        mount_read_only(home / "caches")
        (home / "caches").mkdir()
    else:
        mount_read_only(home)
    assert [kernel(), kernel()] == [COMPILED, HIT]
    assert len([*private.rglob("*.entry")]) == 1 and not [*home.rglob("warmjit")]
    assert stat.S_IMODE(private.stat().st_mode) == 0o700


@pytest.mark.parametrize("has_keys", [False, True])
def test_baked_entries_hit_and_new_ones_go_to_the_private_folder(
    has_keys, home, private, mount_read_only, command, tmp_path
):
    if has_keys:  # As in any cache folder, the baked entries need no signature.
        warmjit.configure(trusted_keys=[signing.generate(str(tmp_path / "key"))])
    assert kernel(0) == COMPILED
    mount_read_only(home)
    baked = listing(home)
    assert [kernel(0), kernel(1), kernel(1)] == [HIT, COMPILED, HIT]
    journal.flush()
    assert len([*private.rglob("*.entry")]) == len(command("ls", "--json")) == 1
    assert "2 entries" in command("export", tmp_path / "bundle", "--last-run")
    assert listing(home) == baked


def test_a_named_cache_folder_does_not_search_the_home(home, mount_read_only, tmp_path):
    assert kernel() == COMPILED
    mount_read_only(home)
    warmjit.configure(cache_dir=tmp_path / "named")
    assert kernel() == COMPILED


@needs_root
def test_the_baked_entries_of_another_user_are_not_trusted(home, mount_read_only):
    assert kernel() == COMPILED
    mount_read_only(home)
    for path in home.rglob("*"):
        os.chown(path, STRANGER, STRANGER)
    with pytest.warns(WarmjitWarning, match="belongs to another user"):
        assert kernel() == COMPILED


@pytest.mark.parametrize("taken_by", ["a link", "a file", pytest.param("a user", marks=needs_root)])
def test_a_name_that_is_taken_is_passed_over(taken_by, home, private, mount_read_only, tmp_path):
    if taken_by == "a link":
        (tmp_path / "target").mkdir(0o700)
        private.symlink_to(tmp_path / "target")
    elif taken_by == "a file":
        private.touch()
    else:
        private.mkdir()
        os.chown(private, STRANGER, STRANGER)
    mount_read_only(home)
    assert [kernel(), kernel()] == [COMPILED, HIT]
    assert current().cache_dir == private_folder.find(create=False) == f"{private}-1"
    assert not [*private.glob("*")]


def test_a_private_folder_that_was_opened_to_all_is_not_used(home, private, mount_read_only):
    private.mkdir()
    private.chmod(0o777)
    mount_read_only(home)
    with pytest.warns(WarmjitWarning, match="every user can write"):
        assert [kernel(), kernel()] == [COMPILED] * 2


@pytest.mark.parametrize("setting", ["readonly", "disable"])
def test_settings_that_write_nothing_create_no_folder(setting, home, private, mount_read_only):
    mount_read_only(home)
    warmjit.configure(**{setting: True})
    assert current().cache_dir == str(private) and not private.exists()


def test_a_file_that_others_can_write_is_not_read(private):
    private_folder.write("note", b"mine")
    assert private_folder.read("note") == b"mine"
    (private / "note").chmod(0o666)
    with pytest.raises(PermissionError):
        private_folder.read("note")


def test_programs_and_commands_agree_and_nothing_warns(home, private, project, monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    project.write(
        main="""
        @gpu.jit
        def fill(x):
            x[0] = 1

        result = fill.entry(np.ones(1), arch="sm_90").target
        """
    )
    cold, warm = project.run(), project.run()
    assert (cold.counts, warm.counts, cold.stderr + warm.stderr) == ((1, 0), (0, 1), "")
    report = json.loads(python("-m", "warmjit", "doctor", "--json").stdout)
    assert report["faults"] == [] and report["settings"]["cache_dir"] == {
        "value": str(private),
        "from": f"default, as {os.devnull}/.cache/warmjit cannot be written",
    }
