"""`warmjit ls`, `show`, `stats`, `verify`, `prune` and `clear`."""

import os
import time

import pytest
from support.caches import kernel, made, numbers_in, store, use
from support.compare import files_in

import warmjit
from warmjit._cache import entry_file, inventory, journal, locks
from warmjit._cache.store import Store

DAY = 86400


def test_ls_show_and_stats_describe_real_entries(cache, command):
    warmjit.configure(run="first", max_size="1GiB")
    kernel(1), kernel(2), kernel(1)
    journal.flush()
    listed = command("ls", "--json")
    assert [(each["constants"], each["arch"]) for each in listed] == [
        ({"n": "1"}, "sm_90"),
        ({"n": "2"}, "sm_90"),
    ]
    key = listed[0]["key"]
    assert command("ls", "fi*").splitlines()[1].split()[:4] == [key[:12], "fill", "sm_90", "n=1"]
    assert command("ls", "other").startswith("No entries")
    assert "def fill(" in command("show", key[:6])
    assert command("show", key, "--json")["toolchain"].keys() == {"nvrtc"}
    assert ".target sm_90" in command("show", key[:12], "--artifact", "ptx")
    assert "choose among: cuda, ptx, cubin" in command("show", key, "--artifact", "x", status=2)
    assert key[:12] in command("show", "fill", status=2)
    assert "no entries match" in command("show", "absent", status=2)
    data = command("stats", "--json")
    assert (data["entries"], data["max_size"], data["targets"]) == (2, 2**30, {"cuda": 2})
    assert data["size"] == sum(path.stat().st_size for path in cache.rglob("*.entry"))
    assert command("stats").splitlines()[-1].split()[-5:] == ["1", "0", "2", "0", "0"]


def test_commands_make_no_folder(cache, command):
    assert command("ls", "--json") == []
    assert command("stats", "--json")["entries"] == command("verify", "--json")["entries"] == 0
    assert command("prune", "--unused", "--json")["removed"] == 0
    assert command("clear", "--json")["removed"] == 0
    assert not cache.exists()


def test_an_entrys_text_cannot_control_the_terminal(cache, command):
    (entry,) = store(cache, 0, name="a\x1b[2J\nb", source="\x1b]0;title\x07")
    assert "\x1b" not in command("ls") + command("show", entry.record.key)
    assert len(command("ls").splitlines()) == 3


def test_verify_names_each_fault_and_keeps_what_a_newer_release_can_read(cache, command):
    whole, cut, moved, newer = (cache / entry.name for entry in store(cache, 0, 1, 2, 3))
    assert "4 entries checked, 0 failed" in command("verify")
    cut.write_bytes(cut.read_bytes()[:700])
    moved.write_bytes(whole.read_bytes())
    newer.write_bytes(entry_file.with_checksum(entry_file.MAGIC + b"\2" + bytes(99)))
    assert command("verify", "--json", status=1)["failed"] == {
        str(cut): "its checksum does not match",
        str(moved): "it belongs to another key",
        str(newer): "it has format version 2, and this release reads 1",
    }
    assert len(command("ls", "--json")) == 1
    assert command("verify", "--remove", "--json", status=1)["removed"] == 2
    assert set(cache.rglob("*.entry")) == {whole, newer}


@pytest.fixture
def aged(cache):
    """Five entries of one size, which is this fixture's value.

    Entry n was stored n weeks ago. The last run used entries 3 and 0.
    """
    entries = [store(cache, n, run=f"week {n}", age=7 * n * DAY + 60)[0] for n in (4, 3, 2, 1, 0)]
    use(cache, entries[1], "last", 30)
    use(cache, entries[4], "last")
    return len(entries[0].data)


@pytest.mark.parametrize(
    ("args", "left"),
    [
        ([], [0, 1, 2, 3, 4]),
        (["--max-size", "3.2 kB"], [0, 1, 3]),
        (["--max-size", "0"], []),
        (["--older-than", "10d"], [0, 1, 3]),
        (["--older-than", "3 weeks", "--max-size", "2k"], [0, 3]),
        (["--unused"], [0, 3]),
        (["--run", "week 2"], [2]),
    ],
)
def test_prune_removes_what_any_option_selects(cache, command, aged, args, left):
    assert command("prune", *args, "--dry-run", "--json")["removed"] == 5 - len(left)
    assert len(numbers_in(cache)) == 5
    assert command("prune", *args, "--json")["size"] == aged * (5 - len(left))
    assert numbers_in(cache) == left and len([*cache.glob("entries/*/*")]) == len(left)


def test_prune_follows_the_cap_and_the_run_that_it_is_part_of(cache, command, aged, monkeypatch):
    warmjit.configure(max_size=4 * aged)
    command("prune")
    assert numbers_in(cache) == [0, 1, 2, 3]
    monkeypatch.setenv("GITHUB_RUN_ID", "week 1")
    command("prune", "--unused")
    assert numbers_in(cache) == [1]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--older-than", "30"], "'30' is not a length of time"),
        (["--max-size", "big"], "'big' is not a size"),
        (["--run", "absent"], "no run is called 'absent'"),
        (["--run", ""], "no run is called ''"),
        (["--max-size", "0", "--cache-dir", ""], "it is empty"),
    ],
)
def test_a_wrong_prune_loses_nothing(cache, command, aged, args, said):
    assert said in command("prune", *args, status=2)
    assert len(numbers_in(cache)) == 5


def test_with_no_run_on_record_nothing_counts_as_unused(cache, command, aged):
    inventory.remove(Store(str(cache)), inventory.journals(Store(str(cache))))
    assert "no run is recorded" in command("prune", "--unused", status=2)
    assert len(numbers_in(cache)) == 5


@pytest.mark.parametrize("args", [["clear"], ["prune", "--max-size", "0"]])
def test_only_what_warmjit_wrote_is_deleted(tmp_path, command, args):
    home, outside = tmp_path / "home", tmp_path / "outside"
    (entry,), (other,) = store(home, 0), store(outside, 1)
    lookup_folder = os.path.dirname(entry.name)
    names = "notes.txt a.entry entries/diary.entry entries/ab/cd/e.entry journals/2026.jsonl"
    names += " locks/door.lock index/index.html index/cache.db"
    names += f" {lookup_folder}/mine.txt {entry.name}.bak"
    theirs = {home / name for name in names.split()}
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (home / other.name).parents[1].symlink_to((outside / other.name).parents[1])
    leftovers = [home / f"{entry.name}.{'0' * 16}.tmp", home / "locks" / f"{'0' * 32}.lock"]
    for path in leftovers:
        path.touch()
        os.utime(path, (time.time() - DAY,) * 2)
    assert command(*args, "--cache-dir", home, "--json")["removed"] == 1
    assert {path.read_text() for path in theirs} == {"mine"} and numbers_in(outside) == [1]
    assert not any(path.exists() for path in [home / entry.name, *leftovers])
    if args == ["clear"]:
        assert set(files_in(home)) == theirs


def test_a_lock_in_use_stays(cache, command):
    with locks.single_flight(Store(str(cache)), made(0).record.lookup):
        command("clear")
        assert len([*(cache / "locks").iterdir()]) == 1
