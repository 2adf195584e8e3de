"""Which folders are trusted, read-only modes, and layers."""

import os
import shutil
import stat
from types import SimpleNamespace

import pytest
from support.caches import COMPILED, HIT, kernel, listing
from support.compare import Counter

import warmjit
from warmjit import CompileForbidden, WarmjitWarning
from warmjit._cache import journal, trust
from warmjit._cache.layers import Layer
from warmjit._cache.store import Store, store_at


def change_modes(folder, folders, files):
    for path in [folder, *folder.rglob("*")]:
        path.chmod(folders if path.is_dir() else files)
    store_at.cache_clear()  # As in a new process.


def modes_in(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def layer(tmp_path, cache):
    """A folder that holds the kernel's entry, while the cache is empty."""
    assert kernel() == COMPILED
    store_at.cache_clear()
    return cache.rename(tmp_path / "a layer")


def test_a_folder_restored_under_umask_000_is_not_used_until_it_is_fixed(cache, command):
    assert kernel() == COMPILED
    change_modes(cache, 0o777, 0o666)
    before = listing(cache)
    with pytest.warns(
        WarmjitWarning, match=f"(?s)every user can write.*chmod -R go-w {cache}"
    ) as said:
        assert [kernel(), kernel()] == [COMPILED] * 2
    journal.flush()
    assert "chmod -R go-w" in command("export", cache.parent / "bundle", status=2)
    assert "chmod -R go-w" in command("verify", status=1)
    assert len(command("ls", "--json")) == 1
    assert len(said) == 1 and listing(cache) == before
    change_modes(cache, 0o755, 0o644)
    assert kernel() == HIT


@pytest.mark.parametrize("level", range(4))
def test_each_level_counts_unless_a_private_folder_shields_it(cache, level, command):
    assert kernel() == COMPILED
    change_modes(cache, 0o755, 0o644)
    (path,) = cache.rglob("*.entry")
    path = [path, *path.parents][level]
    path.chmod(path.stat().st_mode | 0o002)
    cache.chmod(0o700)
    assert kernel() == HIT and "0 failed" in command("verify")
    cache.chmod(0o755)
    assert f"{path}: this is not trusted" in command("verify", status=1)
    assert f"{path}: this is not trusted" in command("export", cache.parent / "a", status=2)
    store_at.cache_clear()
    with pytest.warns(WarmjitWarning, match=f"{path}: this is not trusted"):
        assert kernel() == COMPILED


def test_a_journal_that_others_can_write_imports_nothing(cache, command):
    kernel()
    change_modes(cache, 0o755, 0o644)
    (path,) = (cache / "journals").iterdir()
    path.chmod(0o666)
    assert f"{path}: this is not trusted" in command("precompile", status=2)


ME, STRANGER, MY_GROUP, OTHER_GROUP = os.geteuid(), 4242, os.getegid(), 4243


@pytest.mark.parametrize(
    ("owner", "group", "mode", "is_shared", "advice"),
    [
        (ME, OTHER_GROUP, 0o755, False, None),
        (0, 0, 0o755, False, None),
        (ME, OTHER_GROUP, 0o775, False, "WARMJIT_GROUP_SHARED"),
        (STRANGER, OTHER_GROUP, 0o755, False, "chown -R"),
        (STRANGER, MY_GROUP, 0o2770, True, None),
        (STRANGER, OTHER_GROUP, 0o2775, True, "chgrp"),
        (ME, MY_GROUP, 0o777, True, "chmod -R o-w"),
        (0, 0, 0o1777, False, "a new folder inside it"),
    ],
)
def test_trust_follows_the_owner_group_and_mode(cache, owner, group, mode, is_shared, advice):
    status = SimpleNamespace(st_uid=owner, st_gid=group, st_mode=mode)
    said = trust.why_untrusted(Store(str(cache), is_shared), str(cache), status)
    if advice:
        assert advice in said
    else:
        assert said is None


@pytest.mark.parametrize(("members", "is_trusted"), [([], True), (["me", "other"], False)])
def test_a_users_private_group_may_write(tmp_path, monkeypatch, members, is_trusted):
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_name="me", pw_gid=500))
    group = SimpleNamespace(gr_name="me", gr_gid=500, gr_mem=members)
    monkeypatch.setattr("grp.getgrgid", lambda _: group)
    status = SimpleNamespace(st_uid=ME, st_gid=500, st_mode=0o775)
    assert (trust.why_untrusted(Store(str(tmp_path)), str(tmp_path), status) is None) == is_trusted


def test_a_layers_owner_is_trusted_and_nobody_else(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "stat", lambda _: SimpleNamespace(st_uid=STRANGER))
    statuses = [SimpleNamespace(st_uid=uid, st_gid=1, st_mode=0o644) for uid in (STRANGER, 4244)]
    said = [
        trust.why_untrusted(Layer("/layer", False, False), "/layer/a", each) for each in statuses
    ]
    monkeypatch.undo()
    assert said[0] is None and "another user" in said[1]


def test_a_group_shared_folder_is_open_to_its_group_whatever_the_umask(cache):
    warmjit.configure(group_shared=True, cache_dir=cache / "group")
    before = os.umask(0o077)
    try:
        assert [kernel(), kernel()] == [COMPILED, HIT]
        journal.flush()
    finally:
        os.umask(before)
    assert modes_in(cache / "group") == {0o2770, 0o660} and not cache.stat().st_mode & 0o020


def test_two_members_share_one_folder_and_one_order_of_use(project, forked):
    """Without the right to become other users, both members are this one."""
    project.write(
        main="""
        import getpass, os, sys, tempfile, warmjit
        from support.caches import made, numbers_in, store, use
        from pathlib import Path
        from warmjit._cache.usage import compaction, eviction, index
        from warmjit._cache import trust

        def as_member(user, work):
            if not (child := os.fork()):
                try:
                    if os.geteuid() == 0:
                        os.setgroups([4000]), os.setgid(user), os.setuid(user)
                    work()
                finally:
                    os._exit(bool(sys.exception()) + warmjit.stats().store_errors)
            return os.waitpid(child, 0)[1]

        with tempfile.TemporaryDirectory() as top:
            cache = Path(top)
            if os.geteuid() == 0:
                os.chown(cache, 0, 4000)
            cache.chmod(0o770)
            warmjit.configure(group_shared=True, max_size=4 * len(made(0).data))
            later = [*enumerate([0] + [3] * 99)]
            steps = [
                (4001, lambda: store(cache, 0, 1, 2, 3)),
                (4002, lambda: [use(cache, made(n), f"r{i}") for i, n in later]),
                (4001, lambda: store(cache, 4)),
                (4002, lambda: store(cache, 5)),
            ]
            result = [as_member(*step) for step in steps], numbers_in(cache)
        """
    )
    assert forked(project.folder).result == [[0] * 4, [0, 3, 4, 5]]


def test_readonly_hits_and_changes_nothing(cache, command, monkeypatch):
    assert kernel() == COMPILED
    (cache / "locks").rmdir()
    monkeypatch.setenv("WARMJIT_READONLY", "yes")
    before, counter = listing(cache), Counter()
    assert [kernel(), kernel(1), kernel(1)] == [HIT, COMPILED, COMPILED]
    journal.flush()
    for args in (["clear"], ["prune"], ["import", "a"], ["precompile"], ["verify", "--remove"]):
        assert "WARMJIT_READONLY=0" in command(*args, status=2)
    assert len(command("ls", "--json")) == command("stats", "--json")["entries"] == 1
    assert command("prune", "--max-size", "0", "--dry-run", "--json")["removed"] == 1
    assert (listing(cache), counter.store_errors) == (before, 0)


def test_disable_neither_reads_nor_writes(cache, layer):
    warmjit.configure(disable=True, layers=[layer])
    assert [kernel(), kernel()] == [COMPILED] * 2
    journal.flush()
    assert not cache.exists()


def test_layers_are_read_in_place_and_never_written(cache, layer, tmp_path, command):
    warmjit.configure(layers=[tmp_path / "absent", layer])
    before = listing(layer)
    assert [kernel(), kernel(1), kernel(1)] == [HIT, COMPILED, HIT]
    journal.flush()
    assert len([*cache.rglob("*.entry")]) == 1
    assert command("export", tmp_path / "bundle", "--last-run", "--json")["entries"] == 2
    command("clear")
    assert listing(layer) == before and not (tmp_path / "absent").exists()


def test_a_damaged_or_open_layer_is_passed_over(layer, cache):
    warmjit.configure(layers=[layer], forbid_compile=True)
    change_modes(layer, 0o777, 0o666)
    with pytest.warns(WarmjitWarning, match="every user"), pytest.raises(CompileForbidden):
        kernel()
    change_modes(layer, 0o755, 0o644)
    (path,) = layer.rglob("*.entry")
    path.write_bytes(path.read_bytes()[:-1])
    warmjit.configure(forbid_compile=False)
    with pytest.warns(WarmjitWarning, match="checksum"):
        assert [kernel(), kernel()] == [COMPILED, HIT]
    assert path.exists()


def test_a_package_ships_portable_entries(project, cache, forked):
    package = project.folder / "shapes"
    (package / "inner").mkdir(parents=True)
    project.write(**{"shapes/inner/area": "square = jit(lambda v: v * v)"})
    project.write(main="from shapes.inner.area import square; result = square(3)")
    shipped = package / "__warmjit__"
    assert (
        forked(project.folder, WARMJIT_CACHE_DIR=str(shipped), WARMJIT_CPU="x86-64").compiles == 1
    )
    higher = {"WARMJIT_CACHE_DIR": str(shipped), "WARMJIT_CPU": "x86-64-v2"}
    assert forked(project.folder, **higher).compiles == 1
    shutil.rmtree(shipped / "journals")
    report = project.run()
    assert (report.result, report.counts, report.compilers) == (9, (0, 1), [])
    assert not [*cache.rglob("*.entry")]
