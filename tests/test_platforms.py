"""A smoke test of the whole product in real processes, for Linux, macOS and Windows."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.project import ROOT, both_ways, python

from warmjit import jit
from warmjit._base import stats
from warmjit._cache import inventory, outcome, writing
from warmjit._cache.store import Store
from warmjit._cache.usage.unfinished import Marker

pytestmark = pytest.mark.long

PLAIN_NUMBA = """
import numba

@numba.njit
def double(v):
    return 2 * v

def test_double():
    assert double(21) == 42

if __name__ == "__main__":
    import sys, warmjit
    print(double(21), warmjit.stats().compiles, warmjit.stats().disk_hits)
    if sys.argv[1:]:
        sys.exit(int(sys.argv[1]))
"""


def warmjit_command(*words, status=0, **options):
    done = python("-m", "warmjit", *words, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@both_ways
def test_a_warm_process_compiles_nothing(project):
    project.write(
        main="""
        @jit(specialize=["n"])
        def total(x, n):
            if n < 0:
                raise ValueError("n is negative")
            return np.sqrt(x[:n]).sum() ** 2, "items"

        @jit(parallel=True)
        def squares(n):
            found = 0
            for i in prange(n):
                found += i * i
            return found

        @jit
        def helped(x, n):  # It calls helpers of the C library and of the compiler.
            return x ** n + x % 2.0, abs(complex(3, x)), math.gamma(x)

        result = [total(np.full(8, 4.0), 3), squares(100), helped(4.0, 2)]
        try:
            total(np.ones(1), -1)
        except ValueError as error:
            result.append(str(error))
        """
    )
    cold, warm = project.run(), project.run()
    expected = [[36.0, "items"], 328350, [16.0, 5.0, 6.0], "n is negative"]
    count = 3 if project.is_adopted else 4
    assert (cold.result, cold.counts, cold.stderr) == (expected, (count, 0), "")
    assert (warm.result, warm.counts, warm.stderr) == (expected, (0, count), "")


def test_the_c_extension_repeats_calls_with_integers_of_every_width():
    @jit(specialize=["n"])
    def identity(n):
        return n

    values = [2**31, -(2**63), np.intc(-7), np.long(-7), np.ulong(2**32 - 1), np.uint64(2**63 + 1)]
    values += [1, 2**52 + 1]  # They differ only above the 32 bits of Windows' long.
    for _ in range(2):  # Each new entry makes the extension ask Python about classes again.
        assert [identity(value) for value in values] == values
    events, results = [], []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        for value in values:
            results.append(identity(value))
    finally:
        sys.setprofile(None)
    assert results == values and "call" not in events


def test_of_two_racing_processes_one_compiles(project, cache):
    project.write(
        main="""
        import os, pathlib, time
        from warmjit._cache import locks
        from warmjit._numba.target import Cpu

        # The compile goes ahead only once the other process waits for it, or compiles too.
        def announce():
            pathlib.Path(f"{os.getpid()}.arrived").touch()

        def compile_in_company(*args, compile=Cpu.compile):
            announce()
            while len([*pathlib.Path().glob("*.arrived")]) < 2:
                time.sleep(0.05)
            return compile(*args)

        Cpu.compile = compile_in_company
        locks.unprotected = lambda sleep, seconds: (announce(), sleep(seconds))
        result = jit(lambda v: v + 1)(1)
        """
    )
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: project.run(), range(2)))
    assert sorted((run.result, run.counts) for run in runs) == [(2, (0, 1)), (2, (1, 0))]
    assert os.listdir(cache / "locks") == []


def test_a_raw_address_is_not_stored(project, cache):
    project.write(
        main="""
        from program.test_addresses import allocate
        ADDRESS = allocate(0x1D4_5670_0000, True)
        inner = jit(lambda at=ADDRESS: at)
        result = jit(lambda: inner())() == ADDRESS
        """
    )
    run = project.run(PYTHONPATH=f"{ROOT}{os.pathsep}{ROOT / 'tests'}")
    assert (run.result, run.uncached) == (True, 1)
    assert "default at is a raw address" in run.stderr and not [*cache.rglob("*.entry")]


def test_entries_of_warmjit_run_serve_another_cache_and_folder(tmp_path, cache):
    first, second = tmp_path / "first", tmp_path / "s\N{LATIN SMALL LETTER E WITH ACUTE}cond one"
    for folder, newline in ((first, "\n"), (second, "\r\n")):
        folder.mkdir()
        (folder / "plain.py").write_text(PLAIN_NUMBA, newline=newline)
    assert warmjit_command("run", "plain.py", cwd=first).split() == ["42", "1", "0"]
    assert os.listdir(cache / "unfinished") == []
    warmjit_command("export", tmp_path / "all.warmjit")
    other = {"WARMJIT_CACHE_DIR": str(second / "cache")}
    imported = warmjit_command("import", tmp_path / "all.warmjit", "--json", **other)
    assert json.loads(imported)["added"] == 1
    output = warmjit_command("run", "plain.py", 3, cwd=second, status=3, **other)
    assert output.split() == ["42", "0", "1"] and os.listdir(second / "cache" / "unfinished")
    warmjit_command("clear", **other)
    assert [path for path in (second / "cache").rglob("*") if path.is_file()] == []


def test_pytest_fails_on_a_compile_and_passes_on_a_hit(tmp_path):
    (tmp_path / "test_plain.py").write_text(PLAIN_NUMBA)
    words = ["-m", "pytest", "-p", "warmjit._api.adoption.pytest_plugin", "-q", "test_plain.py"]
    options = {"cwd": tmp_path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    cold, warm = (python(*words, "--warmjit-fail-on-compile", **options) for _ in range(2))
    assert cold.returncode == 1 and "warmjit: 0 hits, 1 compile," in cold.stdout, cold.stdout
    assert warm.returncode == 0 and "warmjit: 1 hit, 0 compiles," in warm.stdout, warm.stdout


def test_processes_that_trace_at_once_lose_no_event(tmp_path):
    trace = tmp_path / "\N{GREEK SMALL LETTER PI}.jsonl"
    trace.touch()
    program = "from warmjit._base import stats; print(flush=True); input()\n"
    program += "for n in range(1000): stats.trace({'n': n})"
    options = {"cwd": ROOT, "env": {**os.environ, stats.TRACE_VARIABLE: str(trace)}}
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", program], **options) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda writer: writer.communicate(b"\n"), writers))
    numbers = [event["n"] for event in stats.events_in(trace.read_bytes())]
    assert sorted(numbers) == sorted(3 * [*range(1000)])


def test_a_marker_knows_whether_its_process_is_running():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        marker = Marker(inventory.File(""), None, outcome.process_id(child.pid), "", 0, 0, False)
        assert marker.is_running()
        child.communicate(b"\n")
    assert child.returncode == 0 and not marker.is_running()


def test_a_file_is_replaced_although_a_reader_had_it_open(cache, monkeypatch):
    store = Store(str(cache))
    writing.write(store, "file", b"old")
    with open(cache / "file", "rb") as reader:
        monkeypatch.setattr(time, "sleep", lambda seconds: reader.close())
        writing.write(store, "file", b"new\n")
    assert os.listdir(cache) == ["file"] and (cache / "file").read_bytes() == b"new\n"


def test_the_c_extension_uses_none_of_gccs_own_names():
    if not (ROOT / "native").exists():
        pytest.skip("this tests an installed wheel")
    text = "".join(path.read_text() for path in (ROOT / "native").glob("*.[ch]"))
    assert (
        re.findall(r"\b__(?:builtin|atomic|sync|attribute|int128|typeof|asm|thread)\w*", text) == []
    )
