"""Helpers for tests of the cache: fake entries, the `warmjit` command, and a quick real compile."""

import json
import time
from typing import NamedTuple

import warmjit
from support.compare import Counter
from warmjit._base import errors, settings
from warmjit._cache import entry_file, journal, tiers
from warmjit._cache.key import digest, entry_key
from warmjit._cache.remote import client
from warmjit._cache.store import Store, name_of
from warmjit._tools import cli

#: What `kernel` returns after a compile, after a hit in a folder, and after a hit in the remote.
COMPILED, HIT, FETCHED = (1, 0, 0), (0, 1, 0), (0, 0, 1)


class FakeEntry(NamedTuple):
    """A valid entry that no function looks up, with the bytes and the name of its file."""

    record: entry_file.StoredEntry
    data: bytes
    name: str


def made(number, size=1000, **fields):
    """Return a fake entry of about `size` bytes, for a function that is called `f<number>`."""
    lookup = digest({"number": str(number)})
    entry = entry_file.StoredEntry(
        key=entry_key(lookup, {}, {}),
        lookup=lookup,
        parts={},
        toolchain={},
        conditions={},
        name=f"f{number}",
        target="cpu",
        signature=["int64"],
        constants={},
        source=None,
        return_type="int64",
        timings={"total": 1.0},
        report={},
        manifest=entry_file.Manifest(),
        artifacts={"object": bytes(size - 500)},
    )._replace(**fields)
    name = name_of(entry.lookup, entry.key)
    return FakeEntry(entry, entry_file.encode(entry), name)


def _store(cache):
    return Store(str(cache), settings.current().group_shared)


def use(cache, entry, run="run", age=0, event="hit"):
    """Write to the journal that a run used a fake entry, `age` seconds ago."""
    fields = {"event": event, "time": time.time() - age, "entry": entry.name, "target": "cpu"}
    fields |= {"module": "m", "function": entry.record.name, "file": "m.py"}
    journal.record_use(_store(cache), run, fields, at_once=True)


def store(cache, *numbers, run="run", age=0, **fields):
    """Store a fake entry for each number as a compile would, and return them."""
    entries = [made(number, **fields) for number in numbers]
    cache.mkdir(0o700, exist_ok=True)
    for entry in entries:
        use(cache, entry, run, age, "compile")
        tiers.publish(_store(cache), settings.current(), entry.record, entry.data)
    return entries


def numbers_in(cache):
    """Return the sorted numbers of the fake entries in a folder."""
    names = [entry_file.decode(path.read_bytes()).name for path in cache.rglob("*.entry")]
    return sorted(int(name[1:]) for name in names)


def listing(folder):
    """Return the time and contents of everything in a folder, to show that nothing changes."""
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


def command(capfd, args, status):
    """Run the `warmjit` command in this process, and check its exit status.

    Return its output, parsed if that is JSON. If the status is 2, return its error message.
    """
    capfd.readouterr()
    errors._said.clear()
    try:
        ended = cli.main([*map(str, args)])
    except SystemExit as stop:
        ended = stop.code
    out, err = capfd.readouterr()
    assert ended == status, out + err
    if status == 2:
        return err
    return json.loads(out) if "--json" in args else out


def kernel(number=0, arch="sm_90"):
    """Look a kernel up as a new process would. Return its compiles, disk hits and remote hits."""

    def fill(n):
        pass

    counter = Counter()
    entry = warmjit.gpu.jit(fill, specialize=["n"]).entry(number, arch=arch)
    assert entry.constants == {"n": number} and entry.cubin.startswith(b"\x7fELF")
    return counter.compiles, counter.disk_hits, counter.remote_hits


def fetch(entry):
    """Look a fake entry up in the remote alone. Return whether it was found."""
    query = (entry.record.lookup, entry_key(entry.record.lookup, {}, {}))
    found = tiers.find_remotely(settings.current(), *query, lambda e: e.key == entry.record.key)
    return bool(found)


def end_process():
    """Do for the remote what an exit does, and go on as a new process."""
    try:
        client.finish()
    finally:
        while client._remotes:
            client._remotes.popitem()[1]._leave_parent()
        errors._said.clear()


def with_conditions(number, conditions):
    """Return a fake entry whose name cannot be guessed from its lookup."""
    key = entry_key(made(number).record.lookup, {}, conditions)
    return made(number, key=key, conditions=conditions)
