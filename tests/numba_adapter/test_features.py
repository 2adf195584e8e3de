"""Each feature of numba.njit: cold, warm, from records and under numba itself, adopted or not."""

import json
import textwrap

import pytest
from support import features
from support.project import python
from support.reuse import forget_entries

pytestmark = pytest.mark.long

DRIVER = """\
import importlib, json, os, sys, warmjit
if os.environ.get("USE_NUMBA") == "adopted":
    warmjit.adopt()
for name in sys.argv[1:]:
    before = vars(warmjit.stats())
    result = repr(importlib.import_module(name).result)
    counts = {key: value - before[key] for key, value in vars(warmjit.stats()).items()}
    print(json.dumps({"result": result, "numba": "numba" in sys.modules, **counts}))
"""

TABLES = {"light": features.LIGHT, "heavy": features.HEAVY, "uncached": features.UNCACHED}
# A process takes several features, since starting numba takes longer than most of them.
BATCHES = [
    pytest.param(group, names, id=", ".join(names))
    for group, table in TABLES.items()
    for names in (list(table)[start : start + 5] for start in range(0, len(table), 5))
]


def runner(group, names, tmp_path):
    """It runs the features that lie in the folder `place`."""
    modules = {name: "feature_" + "".join(filter(str.isalpha, name)) for name in names}
    folder = tmp_path / "checkout"
    folder.mkdir()
    for name, module in modules.items():
        text = features.PRELUDE + textwrap.dedent(TABLES[group][name])
        (folder / f"{module}.py").write_text(text)

    def run(place="checkout", **env):
        env["NUMBA_CACHE_DIR"] = str(tmp_path / env.get("USE_NUMBA", "ours"))
        done = python("-c", DRIVER, *modules.values(), cwd=tmp_path / place, **env)
        assert done.returncode == 0, done.stderr[-1500:]
        assert group == "uncached" or "WarmjitWarning" not in done.stderr, done.stderr
        return dict(zip(names, map(json.loads, done.stdout.splitlines()), strict=True))

    return run


def column(report, field):
    return {name: row[field] for name, row in report.items()}


@pytest.mark.parametrize(("group", "names"), BATCHES)
def test_cold_warm_linked_and_numba_agree(group, names, tmp_path, cache):
    run = runner(group, names, tmp_path)
    numbas, cold, warm = run(USE_NUMBA="1"), run(PYTHONHASHSEED="1"), run(PYTHONHASHSEED="2")
    assert column(cold, "result") == column(numbas, "result") == column(warm, "result")
    compiles, none = column(cold, "compiles"), dict.fromkeys(names, 0)
    assert all(compiles.values())
    if group == "uncached":
        assert column(warm, "uncached") == column(warm, "compiles") == compiles
        return
    lookups = {name: row["compiles"] + row["disk_hits"] for name, row in cold.items()}
    assert (column(warm, "compiles"), column(warm, "disk_hits")) == (none, lookups)
    if group == "light":
        assert column(warm, "numba") == column(warm, "numba_loads") == none
    (tmp_path / "checkout").rename(tmp_path / "another checkout")
    forget_entries(cache)
    linked = run("another checkout", PYTHONHASHSEED="4")
    assert column(linked, "result") == column(numbas, "result")
    verified = run("another checkout", WARMJIT_VERIFY="1", PYTHONHASHSEED="3")
    assert column(verified, "result") == column(numbas, "result")
    assert column(verified, "compiles") == lookups


@pytest.mark.parametrize(("group", "names"), BATCHES)
def test_adopted_cold_warm_and_numba_agree(group, names, tmp_path):
    run = runner(group, names, tmp_path)
    numbas = run(USE_NUMBA="1")
    cold, warm = (run(USE_NUMBA="adopted", PYTHONHASHSEED=seed) for seed in "12")
    assert column(cold, "result") == column(numbas, "result") == column(warm, "result")
    assert column(warm, "compiles") == column(warm, "uncached") == column(cold, "uncached")
    assert {bool(count) for count in column(warm, "compiles").values()} == {group == "uncached"}
    assert not (tmp_path / "adopted").exists()
