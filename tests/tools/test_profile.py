"""`warmjit profile`."""

import itertools
import json
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from support.project import ROOT, define, python
from support.reports import HOSTILE, hostile_profile, on_a_terminal

import warmjit
from warmjit._tools import cli
from warmjit._tools.profile import baseline

KERNELS = """
    import sys
    fill = gpu.jit(lambda n: None, specialize=["n"])
    print("its own output", [fill.entry(n, arch="sm_90").name for n in range(int(sys.argv[1]))])
    """


def profile(project, *args, status=0, **env):
    """Run `warmjit profile` in a project's folder, and check its exit status."""
    done = python("-m", "warmjit", "profile", *args, cwd=project.folder, **env)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_the_example_gives_consistent_tables_json_and_trace(project, cache):
    files = ("--save", "p.json", "--trace", "t.json", "--html", "p.html")
    script = (ROOT / "examples" / "blur.py", "--radius", "2")
    text = profile(project, *files, *script, WARMJIT_FORBID_COMPILE="1").stdout
    assert "4 compiles, 0 hits" in text and "0 compiles, 4 hits" in text and "\x1b" not in text
    for start, callees in [
        ("brightness +cpu +exact=True +float32", "-"),
        ("brightness +cpu +exact=False +int32", "-"),
        (r"blur_rows +cpu +radius=2 +array\(float32, 2d, C\)", "N"),
        (r"blur_rows_kernel +sm_\d+ +radius=2 +none", "N"),
    ]:
        line = f"^{start} +N +{callees} +N +Nx +N kB$".replace("N", r"[\d,.]+")
        assert re.search(line, text, re.M), text
    assert not cache.exists() and "def blur_rows" in (project.folder / "p.html").read_text()

    data, trace = (json.loads((project.folder / f"{name}.json").read_text()) for name in "pt")
    assert [*data["warm"]["phases"]] == ["key", "fetch", "load"] and data["findings"] == []
    assert {"import", "specialize", "infer", "llvm", "nvrtc", "store"} < {*data["cold"]["phases"]}
    for side in ("cold", "warm"):
        costs = [row[side] for row in data["rows"]]
        for cost in [*costs, data[side]]:
            assert sum(cost["phases"].values()) == pytest.approx(cost["seconds"])
        assert sum(cost["seconds"] for cost in costs) == pytest.approx(data[side]["seconds"])
        assert data[side]["seconds"] < data[side]["process_seconds"]
    assert {name for row in data["rows"] for name in row["cold"]["callees"]} == {"clamp"}

    slices = [each for each in trace["traceEvents"] if each["ph"] == "X"]
    spans = [(e["pid"], e["ts"], e["ts"] + e["dur"]) for e in slices if e["cat"] == "phase"]
    wholes = [(e["pid"], e["ts"], e["ts"] + e["dur"]) for e in slices if e["cat"] != "phase"]
    assert [each["cat"] for each in slices].count("compile") == 4
    assert all(any(p == w[0] and w[1] <= a <= b <= w[2] for w in wholes) for p, a, b in spans)
    assert all(a[0] < b[0] or a[2] <= b[1] for a, b in itertools.pairwise(sorted(spans)))


def test_findings_name_each_problem(project):
    project.write(
        main="""
        import numba, os
        PID = os.getpid()

        @gpu.jit
        def unstable(out):
            out[0] = PID

        @gpu.jit(specialize=["n"])
        def varied(x, n):
            pass

        @numba.jit(forceobj=True)
        def slow():
            pass

        unstable.entry(np.ones(1), arch="sm_90"), slow(), numba.njit(lambda: 1)()
        for n in range(8):
            varied.entry(np.ones((1,) * (n + 1)), n, arch="sm_90")
        closures = [gpu.jit(lambda: k, device=True).entry(arch="sm_90") for k in (1, 2)]
        capped = gpu.jit(lambda n: None, specialize=["n"], max_variants=1)
        capped.entry(1, arch="sm_90"), capped.entry(2, arch="sm_90")
        try:
            gpu.jit(lambda: missing).entry(arch="sm_90")
        finally:
            os._exit(0)
        """
    )
    data = json.loads(profile(project, "--json", "main.py").stdout)
    *found, unstable = sorted(each["what"] for each in data["findings"])
    assert re.fullmatch(r"unstable missed when warm: global PID: \d+ -> \d+\.", unstable)
    assert found == [
        "<lambda> fails to compile, and errors are not cached.",
        "<lambda> had more values than `max_variants`, and then ran generic code.",
        "`n` of varied took 8 values, each compiled by itself.",
        "argument 1 of varied had 8 types, such as array(float64, 1d, C).",
        "slow cannot be cached, because it is compiled in object mode.",
    ]
    assert len(data["rows"]) == 16 and all(row["cold"] and row["warm"] for row in data["rows"])
    assert (data["cold"]["compiles"], data["warm"]["compiles"]) == (15, 2)


def test_numbas_functions_can_be_left_out(project):
    project.write(main="import numba; numba.njit(lambda: 1)()")
    assert "main.py called no jitted function" in profile(project, "--no-adopt", "main.py").stdout


@pytest.mark.long
def test_more_compiles_than_the_baseline_fail_and_keep_it(project):
    project.write(main=KERNELS)
    done = profile(project, "--json", "-m", "main", "1", "--json")
    old = json.loads(done.stdout)
    assert old["title"] == "-m main 1 --json" and done.stderr.count("its own output") == 2
    path = project.folder / "old.json"
    saved = json.dumps(old | {"cold": {"seconds": 100}})
    path.write_text(saved)
    given = ("--baseline", "old.json", "--save", "old.json")
    text = profile(project, "--markdown", *given, "main.py", "2", status=1).stdout
    assert "FAILED. Cold compiles: 1 -\\> 2" in text and "its own output" not in text
    assert path.read_text() == saved
    assert "FAILED" not in profile(project, "--extra-compiles", "1", *given, "main.py", "2").stdout
    assert json.loads(path.read_text())["cold"]["compiles"] == 2


@pytest.mark.parametrize(
    ("old", "new", "fails"), [(10, 12.4, False), (10, 12.6, True), (0.01, 0.1, False), (0, 1, True)]
)
def test_the_time_may_grow_by_the_threshold_or_by_noise(old, new, fails):
    both = (baseline.figures_of({"rows": [], "cold": {"seconds": each}}) for each in (old, new))
    assert baseline.compare(*both, 0.25, 0)[0] == fails


def test_rows_that_look_alike_show_the_types_that_differ():
    with warmjit.profile() as recorded:
        fill = warmjit.gpu.jit(define("def fill(a, b, c, d): pass").fill)
        fill.entry(1, 1, 1, 1, arch="sm_90"), fill.entry(1, 1, 1.0, 1, arch="sm_90")
    assert "fill(..., int64, ...)" in str(recorded) and "fill(..., float64, ...)" in str(recorded)


def test_a_program_can_be_profiled_from_code(project):
    project.write(main=KERNELS)
    data = warmjit.profile(project.folder / "main.py", "1").as_dict()
    assert (data["cold"]["compiles"], data["warm"]["hits"]) == (1, 1)
    with pytest.raises(warmjit.WarmjitError, match="status 1 in the cold run"):
        warmjit.profile(project.folder / "main.py")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["idle.py"], 0, "idle.py called no jitted function"),
        (["--json", "idle.py"], 0, '"rows": []'),
        (["failing.py"], 3, "status 3 in the cold run"),
        (["killed.py"], 137, "ended by signal 9"),
        (["-m", "absent"], 1, "No module named absent"),
        (["absent.py"], 2, "no such file"),
        ([], 2, "nothing to run"),
        (["-m"], 2, "no module follows"),
        (["--html", "absent/p.html", "failing.py"], 2, "cannot write there"),
        (["--save", "idle.py/p.json", "failing.py"], 2, "cannot write there"),
        (["--html", "idle.py", "failing.py"], 2, "would overwrite"),
        (["--baseline", "idle.py", "failing.py"], 2, "not the JSON of a profile"),
        (["--baseline", "absent.json", "failing.py"], 2, "No such file"),
        (["--threshold", "0.2", "idle.py"], 2, "write it like 25%"),
    ],
)
def test_bad_input_gives_a_message_and_a_status(project, monkeypatch, capfd, words, status, said):
    project.header = ""
    project.write(
        idle="", failing="raise SystemExit(3)", killed="import os; os.kill(os.getpid(), 9)"
    )
    monkeypatch.chdir(project.folder)
    try:
        ended = cli.main(["profile", *words])
    except SystemExit as stop:
        ended = stop.code
    assert ended == status and said in "".join(capfd.readouterr())


def test_names_stay_text_in_markdown_and_on_a_terminal(project):
    class Page(HTMLParser):
        tags, text = frozenset(), ""

        def handle_starttag(self, tag, attributes):
            self.tags |= {tag}

        def handle_data(self, data):
            self.text += data.replace("\u2060", "")

    recorded, page = hostile_profile(), Page()
    page.feed(MarkdownIt().enable(["table", "strikethrough"]).render(recorded.as_markdown()))
    assert page.tags == {"h3", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert all(each in page.text and each in str(recorded) for each in HOSTILE)
    assert "@all" not in recorded.as_markdown() and "\x1b" not in str(recorded)

    project.write(
        main="gpu.jit(lambda n: None, specialize=['n']).entry('[/b]\\x1b[2J', arch='sm_90')"
    )
    shown = on_a_terminal("profile", "main.py", cwd=project.folder)
    assert "\x1b[1mfunction" in shown and r"[/b]\x1b[2J" in shown
