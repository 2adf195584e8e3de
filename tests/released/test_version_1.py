"""The files that the first release wrote must open in every later release.

`v1` holds a cache folder, a bundle of its entries, and a saved profile. Never regenerate or edit
them. When a format changes, add a folder of new samples beside this one.
"""

import json
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from support.caches import made
from support.project import python

from warmjit._cache import entry_file
from warmjit._cache.entry_file import Manifest, Origin

SAMPLES = Path(__file__).parent / "v1"
#: When the one run in the journals ended.
RUN_END = 1798706137.3248472
VECTOR = "array(float32, 1d, C)"


class Sample(NamedTuple):
    """What is known about one of the released entries."""

    key: str
    name: str
    target: str
    arch: str
    signature: list[str]
    constants: dict[str, str]
    return_type: str
    size: int
    #: The size of each artifact.
    artifacts: dict[str, int]
    last_line_of_source: str

    def listed_fields(self):
        """Return the fields that `ls` and `show` both report."""
        fields = self._asdict()
        del fields["artifacts"], fields["last_line_of_source"]
        return fields


#: In the order in which they were compiled.
ENTRIES = [
    Sample(
        key="5c88accab49f37d2ce9cf9745fcdc1cee4db8e91a1b2e06753ec07c20c5f1af2",
        name="moving_mean",
        target="cpu",
        arch="x86-64",
        signature=[VECTOR],
        constants={"n": "3"},
        return_type="array(float64, 1d, C)",
        size=25033,
        artifacts={
            "object": 9928,
            "pickles": 1585,
            "image": 4152,
            "relocations": 912,
            "questions": 4639,
        },
        last_line_of_source="return out",
    ),
    Sample(
        key="4302208e8728207b4f2fa37f154b214a0a48ef0982c79389c8647b8c61213e7a",
        name="fir",
        target="cuda",
        arch="sm_90",
        signature=[VECTOR, VECTOR, VECTOR],
        constants={"n": "3"},
        return_type="none",
        size=8157,
        artifacts={"cuda": 795, "ptx": 1414, "cubin": 3736},
        last_line_of_source="out[i] = s",
    ),
    Sample(
        key="aaa11b9c55b950aefa96034266921e15a85b5aabdd3b824584c00357cfe0de2c",
        name="fir",
        target="vulkan",
        arch="vulkan-32x1x1",
        signature=[VECTOR, VECTOR, VECTOR],
        constants={"n": "3"},
        return_type="none",
        size=5547,
        artifacts={"spirv": 3488},
        last_line_of_source="out[i] = s",
    ),
    Sample(
        key="9b420b753213cb9866311b33a4d4ce6fbee13a0e5e9bc1f65cc3b9d4c4b29c01",
        name="scale",
        target="vulkan",
        arch="vulkan-256x1x1",
        signature=["array(float64, 1d, C)", "float64"],
        constants={},
        return_type="none",
        size=4146,
        artifacts={"spirv": 2504},
        last_line_of_source="x[i] *= by",
    ),
    Sample(
        key="4e85581c11e1f94833b46212d6571002b83bfe4d7a005c59aafc24c6540be043",
        name="adopted",
        target="cpu",
        arch="x86-64",
        signature=["int64"],
        constants={},
        return_type="int64",
        size=10145,
        artifacts={
            "object": 2536,
            "pickles": 107,
            "image": 4104,
            "relocations": 224,
            "types": 231,
            "questions": 788,
        },
        last_line_of_source="return x + 1",
    ),
]


@pytest.fixture(autouse=True)
def clock_after_the_release(monkeypatch):
    """Journals from the future are ignored, so a slow clock must not fail these tests."""
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: max(real_time(), RUN_END))


@pytest.fixture
def released(cache):
    """The cache folder, filled with a private copy of the samples. A checkout's modes may vary."""
    shutil.copytree(SAMPLES / "cache", cache)
    for path in [cache, *cache.rglob("*")]:
        path.chmod(0o700 if path.is_dir() else 0o600)
    return cache


@pytest.fixture
def unused_entry(released):
    """The path of a sixth entry, which no journal mentions."""
    entry = made(0)
    path = released / entry.name
    path.parent.mkdir(parents=True)
    path.write_bytes(entry.data)
    return path


def entry_files(folder):
    """Return the bytes of each entry in a folder, by its path there."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.entry")}


def select(fields, names):
    return {name: fields[name] for name in names}


def test_ls_lists_every_entry_with_the_last_used_first(released, command):
    expected = [entry.listed_fields() for entry in reversed(ENTRIES)]
    listed = command("ls", "--json")
    assert [select(each, expected[0]) for each in listed] == expected
    assert listed[0]["last_used"] == 1798706137.324796
    assert command("ls").count(" fir ") == 2


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: f"{entry.name}-{entry.target}")
def test_show_describes_an_entry(released, command, entry):
    shown = command("show", entry.key, "--json")
    assert select(shown, entry.listed_fields()) == entry.listed_fields()
    assert (shown["artifacts"], shown["signed_by"]) == (entry.artifacts, None)
    assert shown["source"].splitlines()[-1].strip() == entry.last_line_of_source
    # The function's module comes from the manifest.
    text = command("show", f"__main__.{entry.name}:{entry.target}")
    assert entry.key in text and f"def {entry.name}(" in text


def test_verify_passes_the_folder_and_the_bundle(released, command):
    passed = {"entries": 5, "records": 0, "failed": {}}
    assert command("verify", "--json") == passed | {"removed": 0, "trusted": True}
    assert command("verify", SAMPLES / "all.warmjit", "--json") == passed


def test_import_restores_the_same_files(cache, command):
    report = command("import", SAMPLES / "all.warmjit", "--json")
    assert report == {"added": 5, "records": 0, "present": 0, "size": 53028}
    assert entry_files(cache) == entry_files(SAMPLES / "cache")


def test_export_writes_the_same_bundle(released, command, tmp_path):
    assert command("export", tmp_path / "new", "--json")["entries"] == 5
    assert (tmp_path / "new").read_bytes() == (SAMPLES / "all.warmjit").read_bytes()


def test_stats_counts_the_entries_and_the_run(released, command):
    stats = command("stats", "--json")
    assert (stats["entries"], stats["size"]) == (5, 53028)
    assert stats["targets"] == {"cpu": 2, "cuda": 1, "vulkan": 2}
    counts = {"hits": 0, "remote_hits": 0, "compiles": 5, "uncached": 0, "numba_cache_hits": 0}
    assert stats["runs"] == [{"name": "released", "end": RUN_END, **counts, "seconds_saved": 0}]


def test_explain_gives_the_cause_of_each_compile(released, command):
    report = command("explain", "--json")
    assert (report["run"], report["hits"], report["compiles"]) == ("released", 0, 5)
    names = ("function", "signature", "constants", "causes")
    assert [tuple(select(miss, names).values()) for miss in report["misses"]] == [
        (f"__main__.{entry.name}", entry.signature, entry.constants, ["first time seen"])
        for entry in ENTRIES
    ]


def test_prune_keeps_exactly_what_the_run_used(released, unused_entry, command):
    assert command("prune", "--unused", "--json")["removed"] == 1
    assert entry_files(released) == entry_files(SAMPLES / "cache")


def test_export_of_the_last_run_takes_exactly_what_it_used(unused_entry, command, tmp_path):
    report = command("export", tmp_path / "new", "--last-run", "--json")
    assert (report["entries"], report["missing"]) == (5, 0)
    assert (tmp_path / "new").read_bytes() == (SAMPLES / "all.warmjit").read_bytes()


@pytest.mark.parametrize(
    ("compiles", "status", "first_line"),
    [
        (1, 0, "Cold compiles: 1 -> 1"),
        (2, 1, "FAILED. Cold compiles: 1 -> 2, past the limit of +0: __main__.fill +2"),
    ],
)
def test_the_profile_serves_as_a_baseline(project, compiles, status, first_line):
    project.write(
        main=f"""
        @gpu.jit(specialize=["n"])
        def fill(n):
            pass

        for n in range({compiles}):
            fill.entry(n, arch="sm_90")
        """
    )
    # The threshold is so high that the speed of this machine cannot matter.
    options = ["--json", "--baseline", SAMPLES / "profile.json", "--threshold", "100000%"]
    done = python("-m", "warmjit", "profile", *options, "main.py", cwd=project.folder)
    assert done.returncode == status, done.stderr
    cold, warm, seconds = json.loads(done.stdout)["baseline"]["lines"]
    assert (cold, warm) == (first_line, "Warm compiles: 0 -> 0")
    assert seconds.startswith("Cold compile time: 0.73 s -> ")


def test_a_kernels_manifest_has_its_origin_and_guards():
    (path,) = SAMPLES.rglob(f"{ENTRIES[1].key[:32]}.entry")
    manifest = entry_file.decode(path.read_bytes()).manifest
    assert (manifest.kind, manifest.arch) == ("code", "sm_90")
    assert manifest.origin == Origin("__main__.fir", "readme.py", 1798706132.2097366)
    assert manifest.guards == (
        "arrays and the grid are smaller than 2**30",
        "out and x do not overlap",
        "out and w do not overlap",
        "w is aligned to 16 bytes",
    )


def test_a_manifest_with_literals_and_no_kind_is_of_an_entry_without_code():
    origin = {"function": "__main__.pick", "script": "main.py", "time": 1.5}
    manifest = Manifest.from_json({"literal": ["field", "n"], "made": origin})
    assert manifest == Manifest("literals", Origin(**origin), literals=("field", "n"))
    assert not made(0, manifest=manifest).record.has_code
    assert Manifest.from_json(manifest.to_json()) == manifest
