"""`warmjit freeze`, with a fake recorder and runtime that compile nothing."""

import os
import platform
import shutil
import sys
import types
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("freezing needs Linux", allow_module_level=True)
pytest.importorskip("auditwheel")

from support.wheels import build, contents

from warmjit._base import _native
from warmjit._freeze import recording, vendoring, wheels

PACKAGE = {"mylib/__init__.py": "import numba\n@numba.njit\ndef f(): return 'wheel'\n"}
CALL = "import mylib\nassert mylib.f() == 'wheel'\n"


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    """The fake recorder's result, which a test may change. Its `architectures` are those asked."""
    result = types.SimpleNamespace(
        entries=3, functions=1, unreached=[], failures=[], needs_scipy=False, calls=frozenset()
    )

    def write(folder, name, is_frozen):
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text("")
        (folder / name / "numba.py").write_text(f"njit = lambda f: f\nFROZEN = {is_frozen}\n")

    def prepare(folder, name, staging, architectures):
        result.architectures = architectures
        write(folder, name, False)

    def write_runtime(folder, name, staging, distribution):
        write(folder, name, True)
        shutil.copy(_native.__file__, folder / name)

    monkeypatch.setattr(recording, "prepare", prepare)
    monkeypatch.setattr(recording, "read", lambda staging: result)
    monkeypatch.setattr(vendoring, "write_runtime", write_runtime)
    monkeypatch.chdir(tmp_path)
    return result


@pytest.fixture
def freeze(command):
    def run(*options, files=PACKAGE, script=CALL, warm_up="warm.py", status=0, **more):
        Path("warm.py").write_text(script)
        wheel = build("dist", files, **more)
        before = wheel.read_bytes()
        output = command("freeze", wheel, "--warm-up", warm_up, *options, status=status)
        assert wheel.read_bytes() == before
        assert not (status and os.path.exists("wheelhouse"))
        return output

    return run


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_the_frozen_wheel_has_the_runtime_and_nothing_that_the_warm_up_left(freeze, recorded):
    script = CALL + "import sys\nassert sys.argv[1:] == ['a b', '$c']\n"
    script += "open(mylib.__path__[0] + '/litter', 'w').close()"
    text = freeze("--arch", "sm_80", "sm_90", script=script, warm_up="warm.py 'a b' $c")
    [path] = Path("wheelhouse").iterdir()
    assert f"Wrote {path} (" in text and "3 entries for 1 function." in text
    assert recorded.architectures == ["sm_80", "sm_90"]
    files = contents(path)
    assert [name for name in files if name.startswith("mylib/")] == ["mylib/__init__.py"]
    assert files["mylib/__init__.py"].startswith(b"import _mylib_warmjit.numba as numba\n")
    assert b"FROZEN = True" in files["_mylib_warmjit/numba.py"]
    assert b"Requires-Dist: numba" not in files["mylib-1.0.dist-info/METADATA"]
    tag = wheels.interpreter_tag()
    info = files["mylib-1.0.dist-info/WHEEL"].decode()
    assert "Root-Is-Purelib: false" in info and "-any" not in info and "-linux_" not in info
    assert path.name.startswith(f"mylib-1.0-{tag.interpreter}-{tag.abi}-m")


def test_the_result_is_reproducible_and_cannot_be_frozen_again(freeze, command):
    first = freeze("--json")["path"]
    options = ("--warm-up", "warm.py", "--output", "a/b", "--json")
    second = command("freeze", "dist/mylib-1.0-py3-none-any.whl", *options)["path"]
    assert first != second and Path(first).read_bytes() == Path(second).read_bytes()
    assert "frozen already" in command("freeze", first, *options, status=2)


def test_a_wheel_keeps_its_own_extension(freeze):
    own = f"mylib/{Path(_native.__file__).name}"
    files = PACKAGE | {own: Path(_native.__file__).read_bytes()}
    script = CALL + "import importlib.util\nassert importlib.util.find_spec('mylib._native')"
    result = freeze("--json", files=files, script=script, tag=str(wheels.interpreter_tag()))
    assert contents(result["path"])[own] == files[own]


def test_a_refusal_from_auditwheel_is_shown(freeze, monkeypatch):
    monkeypatch.setenv("AUDITWHEEL_PLAT", "no_such_platform")
    error = freeze(status=2)
    assert "auditwheel could not" in error and "no_such_platform" in error


def test_the_input_is_never_replaced(freeze, command):
    name = Path(freeze("--json")["path"]).name
    path = build("own", PACKAGE, tag=name.removeprefix("mylib-1.0-").removesuffix(".whl"))
    error = command("freeze", path, "--warm-up", "warm.py", "--output", "own", status=2)
    assert "would replace this one" in error and "_mylib_warmjit/numba.py" not in contents(path)


HIDDEN = """
import importlib.metadata, importlib.util, sys
import mylib
from _mylib_warmjit.numba import FROZEN
assert mylib.f() == "wheel"
installed = {each.name for each in importlib.metadata.distributions()}
for name in ("numba", "llvmlite", "warmjit", "xxhash", "diskcache"):
    assert (importlib.util.find_spec(name) is None) == (name not in installed) == FROZEN, name
    assert not (FROZEN and name in sys.modules)
import cloudpickle
"""


def test_pytest_and_its_children_get_the_wheel_and_lose_numba(freeze):
    test = "import subprocess, sys\ndef test():\n    import child\n"
    test += "    subprocess.run([sys.executable, 'child.py'], check=True)\n"
    test += "    subprocess.run([sys.executable, 'child.py'], check=True, env={})\n"
    test += "    print(child.FROZEN, file=open('runs', 'a'))"
    write({"mylib/__init__.py": "f = None", "child.py": HIDDEN, "tests/test_it.py": test})
    freeze(warm_up="-m pytest -q -p no:hypothesispytest tests", requires=["numba", "cloudpickle"])
    assert Path("runs").read_text().split() == ["False", "True"]


def test_tests_inside_the_package_run_from_the_wheel(freeze):
    test = "import mylib\ndef test(): assert mylib.f() == 'wheel'"
    files = PACKAGE | {"mylib/tests/__init__.py": "", "mylib/tests/test_f.py": test}
    write(dict.fromkeys(files, "raise SystemExit('the source tree')"))
    assert "with --pyargs" in freeze(files=files, warm_up="-m pytest -q mylib", status=2)
    assert "Wrote" in freeze(files=files, warm_up="-m pytest -q --pyargs mylib")


def test_a_warm_up_that_loads_the_source_tree_by_its_path_is_refused(freeze):
    write({"src/mylib/__init__.py": ""})
    script = """import importlib.util, sys
spec = importlib.util.spec_from_file_location("mylib", "src/mylib/__init__.py")
sys.modules["mylib"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["mylib"])"""
    error = freeze(script=script, status=2)
    assert "src/mylib/__init__.py: the warm-up imported this file in place of" in error


def test_a_warm_up_that_needs_numba_shows_its_output(freeze):
    script = CALL + "from _mylib_warmjit.numba import FROZEN\nif FROZEN: import numba"
    error = freeze(script=script, status=2)
    assert "against the frozen wheel, the warm-up failed with status 1" in error
    assert "No module named 'numba'" in error


@pytest.mark.parametrize(
    "script, expected",
    [
        ("print('it broke'); exit(3)", ["it broke", "the warm-up failed with status 3"]),
        ("import os; os.kill(os.getpid(), 9)", ["failed with signal 9"]),
        ("pass", ["imported no module of the wheel"]),
    ],
)
def test_a_warm_up_that_fails_or_does_nothing_is_refused(freeze, script, expected):
    error = freeze(script=script, status=2)
    assert [text for text in expected if text not in error] == []


def test_failures_are_shown_after_the_unreached_functions(freeze, recorded):
    recorded.unreached, recorded.failures = ["mylib/a.py:12: `g`"], ["first", "second"]
    assert freeze(status=2).endswith("1 jitted function:\n  mylib/a.py:12: `g`\nfirst\nsecond\n")


def test_a_recording_without_entries_is_refused(freeze, recorded):
    recorded.entries = 0
    assert "called no jitted function" in freeze(status=2)


def test_each_unsupported_use_is_listed_before_the_warm_up_runs(freeze):
    files = {"mylib/a.py": "import numba as nb\nnb.float64", "mylib/b.py": "import numba.cuda"}
    error = freeze(files=files, status=2)
    assert "mylib/a.py:2: `numba.float64` cannot be frozen.\nFix: write signatures as text" in error
    assert "mylib/b.py:1: `numba.cuda` cannot be frozen.\nFix: write the kernels" in error
    assert "Running" not in error


def test_handled_uses_and_unused_tests_are_only_remarked_on(freeze, recorded):
    files = PACKAGE | {
        "mylib/a.py": "try: import numba.cuda\nexcept ImportError: pass",
        "mylib/tests/types.py": "from numba import int8",
    }
    recorded.failures = ["the end"]
    remarks = freeze(files=files, status=2)
    assert "mylib/a.py:1: a frozen package has no `numba.cuda`, so the handler" in remarks
    assert "mylib/tests/types.py: this test module uses `numba.int8`" in remarks
    assert remarks.endswith("the end\n")
    error = freeze(files=files, script="import mylib.tests.types", status=2)
    assert "mylib/tests/types.py:1: `numba.int8` cannot be frozen." in error


def test_a_wheel_without_jitted_code_is_refused(freeze):
    assert "nothing to freeze" in freeze(files={"mylib.py": "# import numba"}, status=2)


@pytest.mark.parametrize(
    "options, expected",
    [
        (["--warm-up", ""], "neither a script nor -m"),
        (["--warm-up", "-I warm.py"], "neither a script nor -m"),
        (["--warm-up", "'warm.py"], "no closing quotation"),
        (["--warm-up", "other.py 1"], "there is no script 'other.py'"),
        (["--arch", "90"], "--arch: it cannot be '90'"),
        (["--output", "warm.py/x"], "is not a folder that you can write to"),
    ],
)
def test_a_wrong_option_is_refused(freeze, options, expected):
    assert expected in freeze(*options, status=2)


@pytest.mark.parametrize(
    "name, expected",
    [("a.whl", "no such file"), (".", "it is a folder"), ("warm.py", "not named as a wheel")],
)
def test_what_is_no_wheel_is_refused(command, name, expected):
    write({"warm.py": ""})
    assert expected in command("freeze", name, "--warm-up", "warm.py", status=2)


@pytest.mark.parametrize("part, value", [("system", "Darwin"), ("machine", "ppc64le")])
def test_another_platform_is_refused(freeze, monkeypatch, part, value):
    monkeypatch.setattr(platform, part, lambda: value)
    error = freeze(status=2)
    assert "x86-64 or aarch64 Linux" in error and value in error


def test_a_missing_extra_is_named_with_its_packages(freeze, monkeypatch):
    monkeypatch.setitem(sys.modules, "auditwheel", None)
    what, fix = freeze(status=2).split("\nFix: ")
    assert "lacks auditwheel" in what and "install" in fix and "patchelf" in fix
