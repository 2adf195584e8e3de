"""Records use the same folders, limits, bundles, signatures and remotes as entries."""

import os
import shutil
import time

import pytest
from support.caches import listing
from support.reuse import runner

import warmjit

PROGRAM = """
@jit
def leaf(x):
    return np.cumsum(x)[-1]

@jit
def middle(x):
    return leaf(x) + 10

@jit
def top(x):
    return middle(x) + 100

result = top(np.ones(2))
"""


@pytest.fixture
def run(project, forked):
    project.write(program=PROGRAM)
    return runner(project, forked)


def records_in(folder):
    return sorted(folder.rglob("*.record"))


def test_commands_count_records_apart_from_entries(run, cache, command):
    run()
    count = len(records_in(cache))
    assert count > 3 and [each["name"] for each in command("ls", "--json")] == ["top"]
    stats, size = (
        command("stats", "--json"),
        sum(p.stat().st_size for p in cache.glob("entries/*/*/*")),
    )
    assert (stats["entries"], stats["records"], stats["size"]) == (1, count, size)
    assert f"1 entry and {count} records checked, 0 failed" in command("verify")
    assert f"Removed 1 entry and {count} records" in command("clear")
    assert not records_in(cache)


def test_a_hit_reads_no_record(project, cache):
    project.write(
        main="""
    import sys
    opened = []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    """.replace("\n    ", "\n")
        + PROGRAM
        + "result = [path[-6:] for path in opened if '/entries/' in path]"
    )
    project.run()
    assert project.run().result == [".entry"]


def test_a_damaged_record_is_compiled_again(project, run, cache, command):
    run()
    for path in records_in(cache):
        path.write_bytes(path.read_bytes()[:-1])
    assert command("verify", "--json", status=1)["failed"]
    project.edit("program", "+ 100", "+ 200")
    report = run()
    assert (report.result, report.compiled) == (212, ["leaf", "middle"])
    assert len(report.warnings) == 1 and "checksum" in report.warnings[0]


@pytest.mark.parametrize("way", ["prune", "export"])
def test_what_a_hit_was_built_from_is_kept_for_the_next_edit(
    project, run, cache, command, tmp_path, way
):
    project.write(program=PROGRAM.replace("cumsum", "cumprod"))
    run(WARMJIT_RUN="old")
    project.write(program=PROGRAM)
    run(WARMJIT_RUN="first")
    project.edit("program", "+ 100", "+ 200")
    assert run(WARMJIT_RUN="second").reused == ["middle"]
    assert run(WARMJIT_RUN="third").counts == (0, 1)
    before = len(records_in(cache))
    if way == "prune":
        command("prune", "--run", "third", "--force")
    else:
        command("export", tmp_path / "bundle", "--run", "third", "--force")
        shutil.rmtree(cache)
        assert command("import", tmp_path / "bundle", "--json")["added"] == 1
    assert 3 < len(records_in(cache)) < before
    project.edit("program", "[-1]", "[0]")
    report = run()
    assert (report.result, report.routines[0]) == (211, 0)


def test_records_are_evicted_before_entries_in_use_but_after_stale_ones(run, cache, command):
    run()
    (entry,) = cache.rglob("*.entry")
    command("prune", "--max-size", entry.stat().st_size + 100)
    assert entry.exists() and not records_in(cache)


def test_linking_a_record_counts_as_its_use(project, run, cache, command):
    run()
    for path in records_in(cache):
        os.utime(path, (time.time() - 10 * 86400,) * 2)
    project.edit("program", "+ 100", "+ 200")
    run()
    assert command("prune", "--older-than", "5d", "--json")["records"] == 1  # The old `top`.


def test_a_layer_gives_records_and_stays_unchanged(project, run, cache, tmp_path):
    layer = tmp_path / "layer"
    run(WARMJIT_CACHE_DIR=str(layer))
    before = listing(layer / "entries")
    project.edit("program", "+ 100", "+ 200")
    assert run(WARMJIT_LAYERS=str(layer)).reused == ["middle"]
    assert listing(layer / "entries") == before


def test_a_read_only_cache_gives_records_and_stays_unchanged(project, run, cache):
    run()
    before = listing(cache / "entries")
    project.edit("program", "+ 100", "+ 200")
    assert run(WARMJIT_READONLY="1").reused == ["middle"] and listing(cache / "entries") == before
    assert run(WARMJIT_DISABLE="1").reused == []


def test_a_package_ships_no_records(run, tmp_path):
    run(WARMJIT_CACHE_DIR=str(tmp_path / "__warmjit__"))
    assert [path.suffix for path in tmp_path.glob("__warmjit__/entries/*/*/*")] == [".entry"]


@pytest.mark.parametrize("place", ["WARMJIT_LAYERS", "WARMJIT_REMOTE"])
@pytest.mark.parametrize("is_signed", [True, False])
def test_only_signed_records_are_linked_where_keys_are_trusted(
    project, run, command, tmp_path, place, is_signed
):
    public = command("keygen", tmp_path / "key", "--json")["public_key"]
    shared = str(tmp_path / "shared")
    where = {"WARMJIT_CACHE_DIR": shared}
    if place == "WARMJIT_REMOTE":
        where = {"WARMJIT_CACHE_DIR": str(tmp_path / "other"), place: shared}
    run(**where, **({"WARMJIT_SIGNING_KEY": str(tmp_path / "key")} if is_signed else {}))
    project.edit("program", "+ 100", "+ 200")
    report = run(WARMJIT_TRUSTED_KEYS=public, **{place: shared})
    assert (report.result, report.reused) == (212, ["middle"] * is_signed)


def requests_for_records(web):
    found = [method for method, path, _ in web.requests if path.endswith(".record")]
    web.requests.clear()
    return found


def test_a_compile_makes_one_request_for_all_its_records(project, run, cache, web):
    remote = {"WARMJIT_REMOTE": os.environ["WARMJIT_REMOTE"], "WARMJIT_REMOTE_TIMEOUT": "60"}
    run(**remote)
    assert requests_for_records(web) == ["GET", "PUT"]
    for old, new, result, compiled, requests in [
        ("+ 100", "+ 200", 212, [], ["GET"]),
        ("+ 10\n", "+ 20\n", 222, ["middle"], ["GET", "PUT"]),
        ("[-1]", "[0]", 221, ["leaf", "middle"], ["GET", "PUT"]),
    ]:
        shutil.rmtree(cache)
        project.edit("program", old, new)
        report = run(**remote)
        assert (report.result, report.compiled, report.routines[0]) == (result, compiled, 0)
        assert requests_for_records(web) == requests


def test_a_remote_that_refuses_a_pack_still_gets_entries(project, run, web):
    web.before = lambda method: (
        403 if method == "PUT" and web.requests[-1][1].endswith(".record") else None
    )
    project.edit("program", "top(np.ones(2))", "top(np.ones(2)), leaf(np.ones(2, int))")
    report = run(WARMJIT_REMOTE=os.environ["WARMJIT_REMOTE"], WARMJIT_REMOTE_TIMEOUT="60")
    assert report.warnings == [] and sum(path.endswith(".entry") for path in web.files) == 2


def test_explain_and_profile_say_what_was_reused(project, run, command):
    run(WARMJIT_RUN="first")
    project.edit("program", "+ 10\n", "+ 20\n")
    run(WARMJIT_RUN="second")
    assert "compiled middle; reused leaf" in command("explain", "--run", "second")
    (miss,) = command("explain", "--run", "second", "--json")["misses"]
    assert (miss["compiled_callees"], miss["reused_callees"]) == (["middle"], ["leaf"])

    leaf = warmjit.jit(lambda v: v + 1)
    leaf(1)
    with warmjit.profile() as profile:
        warmjit.jit(lambda v: leaf(v) * 2)(1)
    assert "(int64): reused <lambda>" in str(profile)
