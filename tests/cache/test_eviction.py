"""The size cap, the index of uses, and journals."""

import json
import os
import pickle
import random
import shutil
import sqlite3
import sys
import time

import diskcache
import pytest
from support.caches import COMPILED, HIT, kernel, made, numbers_in, store, use
from support.compare import Counter
from support.project import python

import warmjit
from warmjit import WarmjitWarning
from warmjit._cache import inventory, journal
from warmjit._cache.store import MAX_JOURNALS, Store, new_journal_name
from warmjit._cache.usage import index, runs


def size_of(cache):
    return sum(path.stat().st_size for path in cache.rglob("*.entry"))


def test_the_least_recently_used_go_first(cache):
    warmjit.configure(max_size=4 * len(made(0).data))
    first, *_ = store(cache, 0, 1, 2, 3)
    use(cache, first)
    assert numbers_in(cache) == [0, 1, 2, 3]
    store(cache, 4)
    assert numbers_in(cache) == [0, 3, 4]


def test_real_hits_count_as_uses(cache):
    assert [kernel(0), kernel(1), kernel(2), kernel(0)] == [COMPILED] * 3 + [HIT]
    warmjit.configure(max_size=round(size_of(cache) * 1.2))
    assert [kernel(3), kernel(0), kernel(2), kernel(1)] == [COMPILED, HIT, HIT, COMPILED]


def test_the_cap_holds_after_every_write_and_scans_are_rare(cache, monkeypatch):
    scans, entries, sizes = [], inventory.entries_and_records, random.Random(0)
    monkeypatch.setattr(
        inventory, "entries_and_records", lambda *a, **k: scans.append(1) or entries(*a, **k)
    )
    warmjit.configure(max_size="100k")
    for number in range(200):
        (entry,) = store(cache, number, size=sizes.randrange(600, 1400))
        assert (cache / entry.name).exists() and size_of(cache) <= 100_000
    assert size_of(cache) > 88_000 and 5 < len(scans) < 15


def test_entries_that_were_copied_in_are_counted(cache, tmp_path, monkeypatch):
    store(tmp_path / "other", *range(10))
    warmjit.configure(max_size="5k")
    store(cache, 10)
    shutil.copytree(tmp_path / "other" / "entries", cache / "entries", dirs_exist_ok=True)
    tomorrow = time.time() + 86401
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    store(cache, 11)
    assert size_of(cache) <= 5000 and {10, 11} <= set(numbers_in(cache))


def test_an_entry_larger_than_the_cap_evicts_nothing(cache):
    warmjit.configure(max_size="3k")
    store(cache, 0)
    counter = Counter()
    with pytest.warns(WarmjitWarning, match="raise WARMJIT_MAX_SIZE"):
        store(cache, 1, size=4000)
    assert (numbers_in(cache), counter.store_errors) == ([0], 1)


def test_journals_stay_few_and_old_uses_are_remembered(cache, tmp_path, command):
    entries = store(cache, 0, 1, 2, age=9000)
    for age, number in [(3000, 1), (2000, 2), (1000, 0)]:
        use(cache, entries[number], f"old {age}", age)
    for number in range(100):
        use(cache, made(9), f"run {number}")
        assert len([*(cache / "journals").iterdir()]) <= MAX_JOURNALS
    recorded = runs.recorded(Store(str(cache)))
    assert recorded[-1].name == "run 99" and all(r.entries() == {made(9).name} for r in recorded)
    restored = shutil.copytree(cache, tmp_path / "restored")
    shutil.rmtree(cache / "journals")
    for folder in (cache, restored):  # One has only its index, and the other only its journals.
        listed = command("ls", "--json", "--cache-dir", folder)
        assert [each["name"] for each in listed] == ["f0", "f2", "f1"]


def test_a_run_of_many_processes_stays_whole(cache):
    cache.mkdir()
    for number in range(150):
        journal._journals.clear()  # As in a new process.
        use(cache, made(number % 100))
    (run,) = runs.recorded(Store(str(cache)))
    assert (len(run.entries()), run.count("hit")) == (100, 150)


class Trap:
    """An object that creates a folder when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def execute(database, statement, *values):
    connection = sqlite3.connect(database, isolation_level=None)
    assert connection.execute(statement, values).rowcount
    connection.close()


def replace(path, make):
    path.unlink()
    make(path)


#: Ways to damage the index, given the path of its database and a pickled `Trap`.
BREAKS = {
    "empty": lambda db, trap: db.write_bytes(b""),
    "cut": lambda db, trap: db.write_bytes(db.read_bytes()[:5000]),
    "noise": lambda db, trap: db.write_bytes(random.Random(0).randbytes(30000)),
    "lost": lambda db, trap: shutil.rmtree(db.parents[1]),
    "a file for a folder": lambda db, trap: shutil.rmtree(db.parent) or db.parent.touch(),
    "counter": lambda db, trap: (db.parents[1] / "warmjit.tally").write_bytes(b"\xff" * 16),
    "counter is a pipe": lambda db, trap: replace(db.parents[1] / "warmjit.tally", os.mkfifo),
    "counter is a folder": lambda db, trap: replace(db.parents[1] / "warmjit.tally", os.mkdir),
    "lock is a folder": lambda db, trap: replace(db.parents[1] / "warmjit.upkeep", os.mkdir),
    "pickled value": lambda db, trap: execute(db, "UPDATE Cache SET mode=4, value=?", trap),
    "pickled key": lambda db, trap: execute(
        db, "UPDATE Cache SET raw=0, key=? WHERE rowid=1", trap
    ),
    "names a file": lambda db, trap: execute(db, "UPDATE Cache SET filename='../../../mine'"),
}


@pytest.mark.parametrize("how", BREAKS)
def test_a_broken_index_harms_nothing(cache, tmp_path, how):
    warmjit.configure(max_size=4 * len(made(0).data))
    store(cache, 0, 1, 2, 3, 4)
    (database,) = cache.rglob("cache.db")
    (tmp_path / "mine").touch()
    BREAKS[how](database, pickle.dumps(Trap(tmp_path / "sprung")))
    store(cache, 5, 6)
    assert numbers_in(cache) == [4, 5, 6]
    assert (tmp_path / "mine").exists() and not (tmp_path / "sprung").exists()
    if how not in ("a file for a folder", "lock is a folder"):
        assert index.update(Store(str(cache)), {}, {made(6).name}).keys() == {made(6).name}


@pytest.mark.parametrize("place", ["key", "value", "file"])
def test_a_pickle_that_diskcache_would_load_is_never_loaded(cache, tmp_path, place):
    shared, trap = Store(str(cache), is_group_shared=True), Trap(tmp_path / "sprung")
    index.update(shared, {"a": 1.0})
    (database,) = cache.rglob("cache.db")
    with diskcache.Cache(database.parent) as stock:
        if place == "key":
            stock[trap] = 1.0
        else:
            stock["a"] = trap if place == "value" else (trap, bytes(2**16))
    forged = shutil.copytree(database.parent, tmp_path / "forged")
    assert index.update(shared, {"a": 2.0}, {"a"}) == {"a": 2.0}
    assert not (tmp_path / "sprung").exists()
    with diskcache.Cache(forged) as stock:  # The same database does spring the trap elsewhere.
        [*stock] if place == "key" else stock["a"]
    assert (tmp_path / "sprung").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to give a file to another user")
def test_an_index_that_another_user_put_in_our_place_is_never_opened(cache):
    shared = Store(str(cache), is_group_shared=True)
    index.update(shared, {"a": 1.0})
    assert index.update(shared, {}, {"a"}) == {"a": 1.0}
    (database,) = cache.rglob("cache.db")
    os.chown(database, 4321, -1)
    assert index.update(shared, {}, {"a"}) == {} and database.stat().st_uid == 0


def test_eviction_works_without_sqlite(cache, monkeypatch):
    monkeypatch.delattr("warmjit._cache.usage.index")
    monkeypatch.delitem(sys.modules, "warmjit._cache.usage.index")
    monkeypatch.setitem(sys.modules, "sqlite3", None)
    warmjit.configure(max_size=4 * len(made(0).data))
    store(cache, *range(5))
    assert numbers_in(cache) == [2, 3, 4] and not [*cache.rglob("cache.db")]


def test_an_index_from_elsewhere_is_never_opened(cache, tmp_path, monkeypatch):
    def remembered(folder):
        return index.update(Store(str(folder)), {}, {"a"})

    index.update(Store(str(cache)), {"a": 1.0})
    assert remembered(shutil.copytree(cache, tmp_path / "restored")) == {}
    assert remembered(cache) == {"a": 1.0}
    for machine in range(12):
        monkeypatch.setattr("platform.node", lambda machine=machine: f"runner {machine}")
        assert remembered(cache) == {}
    assert len([*cache.rglob("cache.db")]) == 8


def test_a_variable_in_the_folders_name_is_not_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", "elsewhere")
    warmjit.configure(max_size=4 * len(made(0).data))
    store(tmp_path / "$PLACE", *range(5))
    assert numbers_in(tmp_path) == [2, 3, 4] and not (tmp_path / "elsewhere").exists()


def write_journal(cache, **fields):
    """Write a journal of one use, followed by two lines that a reader must skip."""
    uses = [dict.fromkeys(("event", "module", "function", "file", "target"), "hit")]
    uses[0] |= {"time": fields["end"], "entry": made(fields["end"]).name}
    path = cache / new_journal_name()
    path.parent.mkdir(parents=True, exist_ok=True)
    line = {"version": 1, "run": None, "family": str(fields["start"]), "uses": uses} | fields
    path.write_text(f'{json.dumps(line)}\n[]\n{{"version": 1, "run": nu')


def test_processes_form_a_run_by_name_family_or_overlap(cache):
    for start, end in [(1, 4), (3, 6), (5, 7), (8, 9)]:
        write_journal(cache, start=start, end=end)
    for start in (10, 14):
        write_journal(cache, start=start, end=start + 1, family="workers")
    for start in (2, 20):
        write_journal(cache, start=start, end=start + 0.5, run="ci")
    write_journal(cache, start=30, end=31, version=2)
    write_journal(cache, start=30, end=time.time() + 10**6)
    found = [(run.name, run.start, len(run.uses)) for run in runs.recorded(Store(str(cache)))]
    assert found == [(None, 1, 3), (None, 8, 1), (None, 10, 2), ("ci", 2, 2)]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_that_are_terminated_leave_journals_of_one_run(project, cache, method):
    project.write(
        main=f"""
        import multiprocessing

        @gpu.jit(specialize=["n"])
        def fill(n):
            pass

        def work(n):
            fill.entry(n, arch="sm_90")

        if __name__ == "__main__":
            for n in (1, 2, 1):
                with multiprocessing.get_context("{method}").Pool(1) as pool:
                    pool.apply(work, [n])
        """
    )
    assert python("main.py", cwd=project.folder).returncode == 0
    (run,) = runs.recorded(Store(str(cache)))
    assert (run.count("compile"), run.count("hit")) == (2, 1)


@pytest.mark.filterwarnings("ignore:(?s).*reflected list")
def test_a_journal_holds_no_arguments_and_revives_no_folder(cache):
    def count(items, text, pair):
        pass

    warmjit.jit(count)([987654321], "confidential", (123456789, slice(5550123)))
    (path,) = (cache / "journals").iterdir()
    recorded = json.dumps(json.loads(path.read_text())["uses"][0]["arguments"])
    assert "slice" in recorded and not any(v in recorded for v in ("9876", "confid", "1234", "555"))
    warmjit.jit(count)([1], "", (1, slice(1)))
    shutil.rmtree(cache)
    journal.flush()
    assert not cache.exists()
