"""Real faults, such as damage, kills and full disks. Results stay right, and the cache heals."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.caches import COMPILED, HIT, kernel, made
from support.compare import Counter
from support.lengths import short_and_long
from support.project import ROOT, python

from warmjit import WarmjitWarning, jit
from warmjit._base import errors
from warmjit._cache import entry_file, inventory, signing
from warmjit._numba.target import Cpu

TRIPLE = """
    @jit(specialize=["n"])
    def scale(x, n):
        return x * n
    """


@short_and_long("step", 23, 1)
def test_a_truncated_or_flipped_entry_warns_once_and_is_compiled_again(cache, monkeypatch, step):
    def triple(v):
        return v * 3

    results, compile_once = [], Cpu.compile

    def repeat(*args):
        results[:] = results or [compile_once(*args)]
        return results[0]

    monkeypatch.setattr(Cpu, "compile", repeat)  # There are thousands of misses.
    jit(triple)(1)
    (path,) = cache.rglob("*.entry")
    data, chance, counter = path.read_bytes(), random.Random(0), Counter()
    flips = [(chance.randrange(len(data)), 1 << chance.randrange(8)) for _ in range(300)]
    sizes = range(0, len(data), step)
    cuts = (data[:size] for size in sizes)
    flipped = (data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :] for at, bit in flips)
    for number, damaged in enumerate(itertools.chain(flipped, cuts)):
        path.write_bytes(damaged)
        errors._said.clear()
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            function = jit(triple)
            # Code is never unloaded, so only some of the new entries are run.
            assert function(2) == 6 if number % 50 == 0 else function.entry(2).name == "triple"
        assert [each.category for each in said] == [WarmjitWarning]
    assert jit(triple)(3) == 9
    assert (counter.compiles, counter.disk_hits) == (len(sizes) + 300, 1)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)


def try_to_decode(data):
    """Return the entry in some bytes after checking that it is usable, or None if it is refused."""
    try:
        found = inventory.decode_strictly(data)
    except entry_file.UnreadableEntry:
        return None
    encoded = entry_file.encode(found)
    assert entry_file.encode(entry_file.decode(encoded)) == encoded
    assert len(entry_file.split_signature(data, found)[1]) in (0, entry_file.SIGNATURE_BLOCK_SIZE)
    assert signing.signer_of(data, found) is None or len(signing.signer_of(data, found)) == 44
    return found


@given(
    st.lists(st.tuples(st.integers(0, 600), st.integers(0, 9), st.binary(max_size=9)), max_size=3)
)
def test_generated_edits_under_a_right_checksum_never_crash_the_reader(edits):
    entry = made(0, 520)
    body = bytearray(entry.data[: -entry_file.CHECKSUM_SIZE])
    for at, length, new in edits:
        body[at : at + length] = new
    found = try_to_decode(entry_file.with_checksum(bytes(body)))
    assert found is None or found.key == entry.record.key
    assert (try_to_decode(bytes(body) + entry.data[-16:]) is None) == (body != entry.data[:-16])


@pytest.mark.parametrize("field", entry_file.StoredEntry._fields)
@given(value=JSON)
def test_generated_descriptions_never_crash_the_reader(field, value):
    fields = made(0, 500).record._asdict() | {"manifest": {}, "artifacts": [], field: value}
    text = json.dumps(fields).encode()
    header = entry_file.MAGIC + (1).to_bytes(4, "little") + len(text).to_bytes(4, "little")
    found = try_to_decode(entry_file.with_checksum(header + text))
    assert found is None or isinstance(
        getattr(found, field), type(fields[field]) | dict | entry_file.Manifest
    )


def test_a_fault_raises_nothing_even_if_warnings_are_errors(project, cache):
    project.write(main="print(gpu.jit(lambda: None).entry(arch='sm_90').name)")
    python("main.py", cwd=project.folder)
    os.truncate(*cache.rglob("*.entry"), 100)
    done = python("-W", "error", "main.py", cwd=project.folder)
    assert (done.returncode, done.stdout) == (0, "<lambda>\n") and "checksum" in done.stderr


def test_a_pipe_or_a_huge_file_is_a_miss(cache):
    assert kernel() == COMPILED
    (path,) = cache.rglob("*.entry")
    path.unlink()
    os.mkfifo(path)
    assert [kernel(), kernel()] == [COMPILED, HIT]
    os.truncate(path, entry_file.MAX_SIZE + 1)
    with pytest.warns(WarmjitWarning, match="larger than 256 MiB"):
        assert [kernel(), kernel()] == [COMPILED, HIT]


def test_a_folder_that_is_deleted_while_in_use_is_made_again(cache):
    assert [kernel(), kernel()] == [COMPILED, HIT]
    shutil.rmtree(cache)
    assert [kernel(), kernel()] == [COMPILED, HIT]


def suffixes_in(cache):
    return sorted(path.suffix for path in (cache / "entries").glob("*/*/*"))


#: For each stage of a miss, code that makes the process die there.
KILLS = {
    "compiling": "from warmjit._numba.target import Cpu; Cpu.compile = die",
    "renaming": "os.replace = die",
    # The kernel cuts this write short, and says so with a signal.
    "writing": "signal.signal(signal.SIGXFSZ, die); setrlimit(RLIMIT_FSIZE, (4096, 4096))",
    "counting": "from warmjit._cache.usage import eviction; eviction._scan = die",
}


@pytest.mark.parametrize("when", KILLS)
def test_a_killed_process_leaves_no_debris(project, cache, forked, when):
    project.write(
        main=TRIPLE
        + f"""
    import os, signal
    from resource import RLIMIT_FSIZE, setrlimit

    if not (child := os.fork()):
        die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        {KILLS[when]}
        os._exit(scale(2, 3))
    left = os.waitpid(child, 0)[1], sum(len(files) for *_, files in os.walk("{cache}/entries"))
    result = *left, scale(2, 3)
    """
    )
    report = forked(project.folder)
    assert report.result == [signal.SIGKILL, int(when != "compiling"), 6]
    assert report.counts == ((0, 1) if when == "counting" else (1, 0)) and not report.warnings
    assert suffixes_in(cache) == [".entry"] + [".record"] * (when != "counting")
    assert when == "counting" or not [*(cache / "locks").iterdir()]


@pytest.mark.parametrize("during", ["replace", "write"])
def test_a_fork_during_a_write_leaves_both_processes_working(project, cache, forked, during):
    project.write(
        main=TRIPLE
        + f"""
    import os, signal, threading, warmjit
    from concurrent.futures import ThreadPoolExecutor

    real, stopped, go = os.{during}, threading.Event(), threading.Event()

    def pause(*args):
        os.{during} = real
        stopped.set(), go.wait()
        return real(*args)

    os.{during} = pause
    writer = threading.Thread(target=scale, args=(2, 3))
    writer.start(), stopped.wait()
    if not (child := os.fork()):
        signal.alarm(100)
        inherited = warmjit.stats().compiles
        with ThreadPoolExecutor(4) as pool:  # One of these can get the writer's identity.
            total = sum(pool.map(scale, [2, 2, 0, 0] * 2, [3, 4] * 4)) // 2
        os._exit(total + 100 * (warmjit.stats().compiles - inherited))
    go.set(), writer.join()
    result = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), scale(2, 4)
    """
    )
    report = forked(project.folder)
    assert (report.result, report.counts, report.warnings) == ([114, 8], (1, 1), [])
    assert suffixes_in(cache) == [".entry"] * 2 + [".record"] * 2


FULL = """
import contextlib, json, os, resource, sys, warnings, warmjit
cache, is_mounted = os.environ["WARMJIT_CACHE_DIR"], sys.argv[1:]

def run(n):
    before = warmjit.stats()
    with warnings.catch_warnings(record=True) as said:
        result = warmjit.jit(specialize=["n"])(lambda x, n: x * n)(2, n)
    now = warmjit.stats()
    errors = now.store_errors - before.store_errors
    return [result, now.compiles - before.compiles, errors, len(said)]

steps = [run(3)]
if is_mounted:
    with open(f"{cache}/ballast", "wb", buffering=0) as file, contextlib.suppress(OSError):
        while file.write(bytes(4096)):
            pass
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, -1))
steps += [run(3), run(4), run(5)]
left = [name for *_, names in os.walk(cache) for name in names if name.endswith(".tmp")]
os.unlink(f"{cache}/ballast") if is_mounted else resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
print(json.dumps([*steps, run(4), run(4), left]))
"""


def test_a_full_disk_costs_one_warning_and_keeps_hits_working(cache, tmp_path):
    """The disk is a small tmpfs. Where none can be mounted, a limit on file size stands in."""
    cache.mkdir(0o700)
    script = tmp_path / "full.py"
    script.write_text(FULL)
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256k,mode=700 none "$0" && "$@"']
    probe = shutil.which("unshare") and subprocess.run([*mount, cache, "true"], capture_output=True)
    command = [sys.executable, script]
    if probe and probe.returncode == 0:
        command = [*mount, cache, *command, "mounted"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    full = [[6, 0, 0, 0], [8, 1, 1, 1], [10, 1, 1, 0]]
    assert json.loads(done.stdout) == [[6, 1, 0, 0], *full, [8, 1, 0, 0], [8, 0, 0, 0], []]


def test_a_read_only_folder_still_gives_hits(project, forked):
    project.write(
        main=TRIPLE
        + """
    import os, subprocess

    again = lambda n: jit(scale.py_func, specialize=["n"])(2, n)
    cache = os.environ["WARMJIT_CACHE_DIR"]
    result = [again(3)]
    subprocess.run(["chmod", "-R", "a+rX,a-w", cache], check=True)
    if is_root := os.geteuid() == 0:
        import linecache, warmjit._cache.trust
        linecache.checkcache = lambda *_: None  # The project's folder is root's alone.
        os.seteuid(65534)
    result += [os.geteuid() != 0, again(3), again(4), again(5)]
    if is_root:
        os.seteuid(0)
    subprocess.run(["chmod", "-R", "u+w", cache], check=True)
    result += [again(4), again(4)]
    """
    )
    with tempfile.TemporaryDirectory() as folder:
        report = forked(project.folder, WARMJIT_CACHE_DIR=folder)
        assert len([*Path(folder).rglob("*.entry")]) == 2
    assert report.result == [6, True, 6, 8, 10, 8, 8]
    assert (report.counts, report.store_errors) == ((4, 2), 2)
    assert len(report.warnings) == 1 and "Permission denied" in report.warnings[0]


RACE = """
    import itertools, os, sys, time, warnings, warmjit
    from warmjit._tools import cli

    def removals():
        with open("log") as file:
            return sum(not line.startswith("Removed 0") for line in file)

    def race(seed):
        warmjit._base.errors._show = lambda warning: print(warning, file=sys.stderr) or os._exit(98)
        warnings.simplefilter("error", warmjit.WarmjitWarning)
        for step in itertools.takewhile(lambda n: n < 30 or removals() < 5, range(10_000)):
            n = (seed + step) % 3 + 2
            assert jit(scale.py_func, specialize=["n"])(step, n) == step * n
        return warmjit.stats().store_errors

    def prune(_):
        while not os.path.exists("done"):
            for args in (["prune", "--max-size", "20k"], ["prune", "--max-size", "0"], ["clear"]):
                assert cli.main(args) == 0
                time.sleep(0.05)
        return 0

    def start(work, seed):
        if not (child := os.fork()):
            try:
                os.dup2(os.open("log", os.O_WRONLY | os.O_APPEND), 1)
                os._exit(work(seed))
            except BaseException:
                import traceback; traceback.print_exc()
                os._exit(99)
        return child

    [scale(1, n) for n in (2, 3, 4)]  # The racers inherit numba's work, so that a miss is quick.
    open("log", "w").close()
    pruner = start(prune, 0)
    result = [os.waitpid(child, 0)[1] for child in [start(race, seed) for seed in range(16)]]
    open("done", "w").close()
    result.append(os.waitpid(pruner, 0)[1])
    """


def test_sixteen_processes_get_right_results_while_another_prunes(project, cache, forked, command):
    project.write(main=TRIPLE + RACE)
    assert forked(project.folder).result == [0] * 17
    removals = (project.folder / "log").read_text().splitlines()
    assert sum(not line.startswith("Removed 0") for line in removals) >= 5
    command("verify")
    project.write(main=TRIPLE + "\n    result = [scale(5, n) for n in (2, 3, 4)]")
    healing, healed = forked(project.folder), forked(project.folder)
    assert (healing.result, healing.warnings, healed.counts) == ([10, 15, 20], [], (0, 3))


def test_a_program_works_without_a_working_folder(tmp_path):
    (tmp_path / "gone").mkdir()
    text = "import os; os.rmdir(os.getcwd()); import warmjit as w; w.gpu.jit(lambda: None)"
    script = tmp_path / "main.py"
    script.write_text(f"{text}.entry(arch='sm_90'); print(w.stats().compiles)")
    assert [python(script, cwd=tmp_path / "gone").stdout] == ["1\n"]
