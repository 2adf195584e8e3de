"""Each cause of a miss, by name."""

import json
import shutil
import sys

import numba
import numpy as np
import pytest
from support.caches import kernel
from support.project import Project, both_ways, python

import warmjit
from warmjit._cache import journal
from warmjit._driver import nvrtc_wheels
from warmjit._numba import validity
from warmjit._program.architectures import CudaArch

FILTERS = """
    TAPS, GAIN, SHAPE, TABLE, TOKEN, CARD = 8, 0.5, (1, 2), np.arange(3), "hunter2", 10**15 + 77

    @jit
    def window(v, bias=1):
        return v * GAIN + bias

    @jit
    def other(v):
        return v

    chosen = window
    """
MAIN = """
    import warmjit
    from filters import *

    def make(k):
        @jit(specialize=["n"])
        def fir(x, n):
            return chosen(x) + TAPS + SHAPE[0] + TABLE[1] + (TOKEN == "") + CARD + n + k

        return fir

    # First.
    try:
        make(1)(1.0, 4)
        result = None
    except warmjit.CompileForbidden as error:
        result = error.causes
        assert all(cause in str(error) for cause in result)
    """
HOST = "from warmjit._base import host; from warmjit._numba import processor, target as cpu; "
NUMPY_SERIES = validity.toolchain()["numpy"]
EDITS = [
    ("filters", "v * GAIN", "v / GAIN", "callee filters.window changed"),
    ("filters", "= 8,", "= 16,", "global TAPS: 8 -> 16"),
    ("filters", "0.5", "np.float32(2)", "callee filters.window: global GAIN: 0.5 -> float32(2.0)"),
    ("filters", "(1, 2)", "(-3.5,)", "global SHAPE: (1, 2) -> (-3.5,)"),
    ("filters", "arange(3)", "arange(4)", "global TABLE changed"),
    ("filters", "hunter2", "hunter3", "global TOKEN changed"),
    ("filters", "+ 77", "+ 78", "global CARD changed"),
    ("filters", "bias=1", "bias=None", "callee filters.window: default bias: 1 -> None"),
    ("filters", "= window", "= other", "now calls filters.other; no longer calls filters.window"),
    ("main", "+ n + k", "- n + len(SHAPE) + k", "its code changed"),
    ("main", "make(1)", "make(2)", "closure k: 1 -> 2"),
    ("main", "(1.0, 4)", "(1, 4)", "new type of x: int64"),
    ("main", '["n"]', '["n"], fastmath=True', "option fastmath: unset -> True"),
    ("main", "fir", "iir", "first time seen"),
    (
        "main",
        "# First.",
        HOST + "processor.describe = lambda: 'x'",
        "CPU another model -> this one",
    ),
    ("main", "# First.", "warmjit.configure(cpu='x86-64')", "CPU native -> x86-64"),
    ("main", "# First.", "warmjit.configure(disable=True)", "the cache is disabled"),
    (
        "main",
        "# First.",
        HOST + "warmjit.__version__ = '7.0'; host.own_compiler = lambda _: 'x'",
        f"warmjit {warmjit.__version__} -> 7.0",
    ),
    ("main", "# First.", "np.__version__ = '9.9.1'", f"NumPy {NUMPY_SERIES} -> 9.9"),
    ("main", "# First.", "import numba; numba.config.OPT = 1", "NUMBA_OPT: unset -> 1"),
]


def forbidden(forked, project, **settings):
    return "; ".join(forked(project.folder, WARMJIT_FORBID_COMPILE="1", **settings).result)


@pytest.fixture
def stored(project, forked):
    project.write(filters=FILTERS, main=MAIN)
    assert forked(project.folder).counts == (1, 0)
    return project


@both_ways
def test_what_an_edit_changed(stored, forked):
    found = []
    for module, old, new, _ in EDITS:
        stored.write(filters=FILTERS, main=MAIN)
        stored.edit(module, old, new)
        found.append(forbidden(forked, stored))
    assert found == [cause for *_, cause in EDITS]


def test_other_tools_and_constants(stored, forked):
    python_version = "{}.{}".format(*sys.version_info)
    for old, new, cause in [
        ("(1.0, 4)", "(1.0, 5)", "new constant n=5"),
        ('specialize=["n"]', "", "new type of n: int64; n is no longer a constant"),
        (
            "# First.",
            "from warmjit._numba import support; old = support.installed_version; "
            "support.installed_version = lambda p: old(p) + '1' * (p == 'numba')",
            f"numba {numba.__version__} -> {numba.__version__}1",
        ),
        (
            "# First.",
            HOST + "host.python = lambda: 'cpython-399 x'",
            f"Python {python_version} -> 3.99",
        ),
        (
            "# First.",
            HOST + "host.own_compiler = lambda _: 'x'",
            "warmjit's own files changed",
        ),
    ]:
        stored.write(main=MAIN)
        stored.edit("main", old, new)
        assert forbidden(forked, stored).startswith(cause)


def test_a_monkeypatch_is_named(stored, forked):
    stored.edit("main", "# First.", "math.inf = 1e300")
    assert forbidden(forked, stored) == "math.inf is monkeypatched"


def test_what_happened_to_the_entry(stored, forked, cache, command):
    (path,) = cache.rglob("*.entry")
    path.write_bytes(path.read_bytes()[:-1])
    forked(stored.folder)
    assert "entry was damaged: its checksum does not match" in command("explain")
    command("prune", "--max-size", "0")
    assert forbidden(forked, stored) == "entry was evicted, pruned or not restored"
    forked(stored.folder)
    assert "entry was evicted, pruned or not restored  (1 compile" in command("explain")
    cache.chmod(0o777)
    assert forbidden(forked, stored) == "the cache folder is not trusted"


def test_extensions_and_line_numbers(project, forked):
    overload = """
        import numba, operator, warmjit

        @numba.extending.overload(operator.neg)
        def _(v):
            return (lambda v: 1) if isinstance(v, numba.types.UnicodeType) else None

        plain, traced = jit(lambda v: -v), jit(lambda: 2, debug=True)
        result = []
        for call in (lambda: plain("a"), traced):
            try:
                call()
            except warmjit.CompileForbidden as error:
                result += error.causes
        """
    project.write(main=overload)
    forked(project.folder)
    project.edit("main", "(lambda v: 1)", "(lambda v: \n 3)")
    extension, lines = forked(project.folder, WARMJIT_FORBID_COMPILE="1").result
    assert extension.startswith("an extension of ") and extension.endswith("neg changed")
    assert lines.startswith("line numbers changed")


def test_kernels(cache, monkeypatch):
    def copy(out, x):
        out[0] = x[0]
        out[1] = x[1]

    x, seen = np.ones(4), []
    warmjit.add_listener(listen := lambda event: event.causes and seen.append(event.causes))
    warmjit.gpu.jit(copy).entry(x.copy(), x, arch="sm_90")
    warmjit.gpu.jit(copy).entry(x.copy(), x, arch="sm_80")
    warmjit.gpu.jit(copy).entry(x, x, arch="sm_80")
    wheel = nvrtc_wheels.chosen(CudaArch(90))
    monkeypatch.setattr(nvrtc_wheels, "installed", lambda: [wheel._replace(version="13.99")])
    warmjit.gpu.jit(copy).entry(x.copy(), x, arch="sm_90")
    warmjit.remove_listener(listen)
    assert seen == [
        ("first time seen",),
        ("GPU sm_90 -> sm_80",),
        ("the launch needs the general variant",),
        (f"NVRTC {wheel.version} -> 13.99",),
    ]


def test_a_namesake_is_not_taken_for_an_edit(project, forked, command):
    define = "@jit\ndef f(v):\n    return {}\nresult = f(1)".format
    project.write(
        a=define("v"), main="import a\n" + define("-v") + "\njit(lambda: 1)(), jit(lambda: 2)()"
    )
    forked(project.folder)
    assert [each["causes"] for each in command("explain", "--json")["misses"]] == [
        ["first time seen"]
    ] * 4


def test_nor_is_one_in_another_script(project, command):
    script = "@gpu.jit\ndef main():\n    {}\nmain.entry(arch='sm_90')".format
    project.write(first=script("pass"), second=script("gpu.syncthreads()"))
    for name in ("first.py", "second.py"):
        python(name, cwd=project.folder, WARMJIT_RUN=name)
    assert command("explain", "--json")["misses"][0]["causes"] == ["first time seen"]


@pytest.mark.parametrize("project", ["adopted"], indirect=True)
def test_a_jitclass_goes_by_its_members(project, forked, command):
    project.write(
        main="""
        @numba.experimental.jitclass([("size", numba.int64)])
        class Box:
            def __init__(self):
                self.size = 1

            def area(self):
                return 2

        result = Box().area()
        """
    )
    forked(project.folder)
    names = sorted(each["function"] for each in command("explain", "--json")["misses"])
    assert names == ["jitclass.__init__", "jitclass.area", "jitclass.size"]
    assert python("-m", "warmjit", "precompile").stdout.count("numba generates it") == 3


def test_the_command_groups_filters_and_outlives_a_prune(stored, forked, command, cache):
    stored.edit("filters", "= 8,", "= 16,")
    stored.edit("main", "make(1)(1.0, 4)", "[make(1)(1.0, n) for n in (4, 5, 6)]; other(1)")
    stored.edit("main", "# First.", "raw = jit(lambda at=id(np): at); jit(lambda: raw())()")
    forked(stored.folder, WARMJIT_RUN="second")
    command("prune", "--unused")
    top, *groups = command("explain").strip().split("\n\n")
    assert top == "Run second: 5 compiles, 0 hits."
    assert sorted(group.partition(" compile")[0] for group in groups) == [
        "cannot be cached, because default at is a raw address  (1",
        "first time seen  (1",
        "global TAPS: 8 -> 16  (1",
        "new constant n  (2",
    ]
    assert "__main__.make.<locals>.fir(float64, n=5)" in command("explain", "fir")
    assert len(command("explain", "filters.*", "--json")["misses"]) == 1
    assert "None was of 'absent'" in command("explain", "absent")
    assert "no run is called" in command("explain", "--run", "absent", status=2)
    kept = b"".join(path.read_bytes() for path in (cache / "journals").iterdir())
    for entry in command("ls", "--json"):
        kept += json.dumps(command("show", entry["key"], "--json")["parts"]).encode()
    assert b"TOKEN" in kept and b"hunter2" not in kept and b"00077" not in kept


def test_a_warm_run_and_no_run(command):
    assert "no run is recorded" in command("explain", status=2)
    kernel()
    warmjit.configure(run="warm")
    kernel()
    journal.flush()
    assert command("explain") == "Run warm: 0 compiles, 1 hit. Nothing missed.\n"
    said = python("-m", "warmjit", "explain", WARMJIT_DISABLE="1").stderr
    assert "`disable` leave no record" in said


@pytest.mark.parametrize("way", ["WARMJIT_LAYERS", "WARMJIT_REMOTE"])
def test_across_machines(way, stored, forked, command, cache, tmp_path, monkeypatch):
    shutil.rmtree(cache / "journals")
    monkeypatch.setenv(way, str(cache.rename(tmp_path / "shared")))
    moved = Project(stored.folder.rename(tmp_path / "moved"))
    moved.edit("filters", "= 8,", "= 16,")
    shared = {way: str(tmp_path / "shared")}
    assert forbidden(forked, moved, **shared) == "global TAPS: 8 -> 16"
    forked(moved.folder, **shared)
    assert command("explain", "--json")["misses"][0]["causes"] == ["global TAPS: 8 -> 16"]


def test_it_can_be_printed_as_it_happens(project):
    project.write(
        main="""
        import warmjit
        fill = gpu.jit(lambda n: None, specialize=["n"])
        fill.entry(1, arch="sm_90"), fill.entry("\\x1b[2J", arch="sm_90")
        """
    )
    cold, warm = (python("main.py", cwd=project.folder, WARMJIT_EXPLAIN="1") for _ in range(2))
    assert (cold.stderr.splitlines(), warm.stderr) == (
        [
            "warmjit: compiling __main__.<lambda>(n=1): first time seen",
            r"warmjit: compiling __main__.<lambda>(n='\x1b[2J'): new constant n='\x1b[2J'",
        ],
        "",
    )


def test_source_that_was_missing(project, forked):
    text = "@jit(specialize=['n'])\ndef f(n):\n    return n\n"
    call = "import warmjit\ntry:\n    result = [f(1)]\n"
    call += "except warmjit.CompileForbidden as error:\n    result = error.causes"
    project.write(main=f"exec({text!r})\n{call}")
    forked(project.folder)
    project.write(main=text + call)
    assert forbidden(forked, project) == "the source of f was missing, and is now there"
