"""Entries that cost no compile, the command in this process, and the quickest real compile."""

import json
import time
from types import SimpleNamespace

import warmjit
from support.compare import Counter
from warmjit._base import errors, settings
from warmjit._cache import entry_file, journal, tiers
from warmjit._cache.key import digest, entry_key
from warmjit._cache.store import Store, name_of
from warmjit._tools import cli


def made(number, size=1000, **fields):
    """A whole entry of about `size` bytes, which nothing looks up."""
    lookup = digest({"number": str(number)})
    described = entry_file.StoredEntry(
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
    name = name_of(described.lookup, described.key)
    return SimpleNamespace(record=described, data=entry_file.encode(described), name=name)


def _store(cache):
    return Store(str(cache), settings.current().group_shared)


def use(cache, entry, run="run", age=0, event="hit"):
    facts = {"event": event, "time": time.time() - age, "entry": entry.name, "target": "cpu"}
    facts |= {"module": "m", "function": entry.record.name, "file": "m.py"}
    journal.note(_store(cache), run, facts, at_once=True)


def store(cache, *numbers, run="run", age=0, **fields):
    """As a compile would."""
    entries = [made(number, **fields) for number in numbers]
    cache.mkdir(0o700, exist_ok=True)
    for entry in entries:
        use(cache, entry, run, age, "compile")
        tiers.publish(_store(cache), settings.current(), entry.record, entry.data)
    return entries


def numbers_in(cache):
    """Those of the entries from `made`."""
    names = [entry_file.decode(path.read_bytes()).name for path in cache.rglob("*.entry")]
    return sorted(int(name[1:]) for name in names)


def listing(folder):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


def command(capfd, args, status):
    """Gives the output, parsed if it is JSON; or the error, if the command is to stop."""
    capfd.readouterr()
    errors._said.clear()
    try:
        ended = cli.main([*map(str, args)])
    except SystemExit as stop:
        ended = stop.code
    out, err = capfd.readouterr()
    assert ended == status, out + err
    return err if status == 2 else json.loads(out) if "--json" in args else out


def kernel(number=0, arch="sm_90"):
    """Looks a kernel up as a new process would. Gives its compiles, disk hits and remote hits."""

    def fill(n):
        pass

    counter = Counter()
    entry = warmjit.gpu.jit(fill, specialize=["n"]).entry(number, arch=arch)
    assert entry.constants == {"n": number} and entry.cubin.startswith(b"\x7fELF")
    return counter.compiles, counter.disk_hits, counter.remote_hits


COMPILED, HIT, FETCHED = (1, 0, 0), (0, 1, 0), (0, 0, 1)
