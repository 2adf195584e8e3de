"""The install commands in messages. .ci/dist-check also runs them."""

import importlib.metadata
import json
import re
import shlex
import sys
import tomllib

import pytest
from support.project import ROOT

from warmjit import ConfigError
from warmjit._base import installing
from warmjit._cache import signing

with open(f"{ROOT}/pyproject.toml", "rb") as file:
    PROJECT = tomllib.load(file)["project"]

METADATA = """Name: warmjit
Requires-Dist: numba>=0.1
Requires-Dist: one>=1,<2; sys_platform != "darwin" and extra == "first"
Requires-Dist: two; extra == "first"
Requires-Dist: three; extra == "second"
Requires-Dist: warmjit[first]; extra == "second"
"""


def arguments_of(command):
    words = shlex.split(command)
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    return words[4:]


@pytest.fixture(autouse=True)
def with_pip(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "pip")


@pytest.fixture
def metadata(tmp_path, monkeypatch):
    """The metadata folder of a warmjit that does not run from a clone."""
    (tmp_path / "METADATA").write_text(METADATA)
    monkeypatch.setattr(installing, "_ROOT", str(tmp_path))
    monkeypatch.setattr(
        installing, "_distribution", lambda: importlib.metadata.Distribution.at(tmp_path)
    )
    return tmp_path


def test_in_a_clone_the_commands_follow_its_own_file():
    assert arguments_of(installing.extra("remote")) == PROJECT["optional-dependencies"]["remote"]
    assert arguments_of(installing.package("rich"))[0] in PROJECT["dependencies"]
    assert arguments_of(installing.rebuild())[-2:] == ["--editable", str(ROOT)]


def test_an_installed_copy_spells_out_its_extras(metadata):
    first = ['one>=1,<2; sys_platform != "darwin"', "two"]
    assert arguments_of(installing.extra("first")) == first
    assert arguments_of(installing.extra("second")) == ["three", *first]
    assert arguments_of(installing.package("numba")) == ["numba>=0.1"]
    assert arguments_of(installing.package("scipy")) == ["scipy"]
    assert arguments_of(installing.upgrade("scipy<2")) == ["--upgrade", "scipy<2"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:secret@host/w.git", "git+https://host/w.git@abc"),
        ("ssh://git@host/w.git", "git+ssh://git@host/w.git@abc"),
        ("file:///w", "git+file:///w@abc"),
    ],
)
def test_a_rebuild_names_the_commit_and_no_secret(metadata, url, shown):
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    (metadata / "direct_url.json").write_text(json.dumps(origin))
    assert arguments_of(installing.rebuild())[-1] == f"warmjit @ {shown}"


def test_a_wheel_cannot_be_rebuilt(metadata):
    (metadata / "direct_url.json").write_text(json.dumps({"url": "file:///warmjit-1.whl"}))
    assert installing.rebuild() == "install warmjit again, from a clone."


def test_an_environment_without_pip_gets_the_tool_that_made_it(metadata, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    into = ["--python", sys.executable]
    assert shlex.split(installing.package("a")) == ["pip", *into, "install", "a"]
    (metadata / "INSTALLER").write_text("uv")
    assert shlex.split(installing.package("a")) == ["uv", "pip", "install", *into, "a"]


def test_windows_gets_double_quotes(metadata, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        command = installing.extra("first")
        assert installing.package("numba").endswith(' install "numba>=0.1"')
    assert command.endswith(""" install "one>=1,<2; sys_platform != 'darwin'" two""")


def test_a_frozen_program_is_never_named_as_a_python(monkeypatch):
    monkeypatch.setattr("sys.frozen", True, raising=False)
    for fix in installing.package("scipy"), installing.extra("cuda"), installing.rebuild():
        assert "where this program is built" in fix


def test_no_message_asks_an_index_for_warmjit():
    pattern = re.compile(r"pip install\W+(warmjit|\.)")
    paths = [*(ROOT / "warmjit").rglob("*.py")]
    assert paths and [path for path in paths if pattern.search(path.read_text())] == []


def test_signing_without_cryptography_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.asymmetric", None)
    with pytest.raises(ConfigError, match=r"pip install 'cryptography>="):
        signing.generate(str(tmp_path / "key"))
