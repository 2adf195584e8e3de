"""The entry file, and a cache that is damaged or cannot be written."""

import os
import stat

import pytest
from support.compare import Counter

from warmjit import WarmjitWarning, jit
from warmjit._cache.entry_file import UnreadableEntry, decode, encode, with_checksum
from warmjit._cache.key import digest


def double(v):
    return v * 2


@pytest.fixture
def entry_file(cache):
    """The path of the entry that compiling `double` stores."""
    jit(double)(1)
    (path,) = cache.rglob("*.entry")
    return path


def test_every_truncation_and_flip_is_detected(entry_file):
    data = entry_file.read_bytes()
    assert encode(decode(data)) == data
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]):
            with pytest.raises(UnreadableEntry):
                decode(damaged)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"", "cut short"),
        (lambda data: data[:-1], "checksum"),
        (lambda data: with_checksum(data[:8] + b"\2" + data[9:-16]), "format version 2"),
        (lambda data: encode(decode(data)._replace(key="0" * 64)), "another key"),
    ],
)
def test_damage_is_a_miss_that_heals(entry_file, damage, reason):
    entry_file.write_bytes(damage(entry_file.read_bytes()))
    counter = Counter()
    with pytest.warns(WarmjitWarning, match=reason):
        assert jit(double)(2) == 4
    assert jit(double)(3) == 6
    assert (counter.compiles, counter.disk_hits) == (1, 1)


def test_an_unwritable_cache_costs_one_warning(cache):
    cache.write_text("a file is in the way")
    counter = Counter()
    with pytest.warns(WarmjitWarning, match="WARMJIT_CACHE_DIR") as warnings:
        assert (jit(double)(2), jit(double)(2.5)) == (4, 5)
    assert (len(warnings), counter.store_errors) == (1, 2)
    assert cache.read_text() == "a file is in the way"


def test_the_folder_is_private_whatever_the_umask(cache):
    before = os.umask(0)
    try:
        jit(double)(1)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [cache, *cache.rglob("*")]} == {
        0o700,
        0o600,
    }


def test_a_hit_writes_nothing(entry_file, cache):
    def listing():
        return {path: path.stat().st_mtime_ns for path in [cache, *cache.rglob("*")]}

    before, counter = listing(), Counter()
    assert jit(double)(2) == 4
    assert (listing(), counter.disk_hits) == (before, 1)


def test_parts_cannot_run_together():
    mappings = [{"a": "bc"}, {"ab": "c"}, {"a": "b", "c": ""}, {"a": "", "b": "c"}]
    assert len(set(map(digest, mappings))) == len(mappings)
