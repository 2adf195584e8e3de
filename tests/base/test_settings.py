"""Settings, as people type them."""

import json
import os
import typing
from pathlib import Path

import pytest
from support.project import python

import warmjit
from warmjit import ConfigError, WarmjitWarning
from warmjit._base import settings
from warmjit._base.settings import current
from warmjit._base.settings_keywords import SettingsKeywords
from warmjit._base.settings_parsers import without_secrets

KEY = "A" * 43 + "="
PEM = "-----BEGIN PUBLIC KEY-----\nabc\n-----END PUBLIC KEY-----"
#: For each setting, texts of its variable and the values that they give.
PARSED = {
    "max_size": {
        **dict.fromkeys(["10G", "10 GB", " 10gb ", "10000M", '"10G"', "1e10"], 10**10),
        **dict.fromkeys(["10GiB", "10 Gi", "10240 MiB"], 10 * 2**30),
        **dict.fromkeys(["0", "none", "Unlimited"], 0),
        **{"1.5k": 1500, "123": 123, "1_000 B": 1000, "": 5 * 10**9, "  ": 5 * 10**9},
    },
    "readonly": {
        **dict.fromkeys(["1", "true", "Yes", "ON", " TRUE\r"], True),
        **dict.fromkeys(["0", "False", "no", "off", ""], False),
    },
    "remote_timeout": {"2": 2, "0.5s": 0.5, "250 ms": 0.25, "1 min": 60},
    "cache_dir": {
        "~/my cache/é": "/home/user/my cache/é",
        "/a/b/ ": "/a/b",
        "/a/b/": "/a/b",
        "'/a b'": "/a b",
        "": "/home/user/.cache/warmjit",
    },
    "layers": {"/a:~/b c:": ("/a", "/home/user/b c"), "/a\n/b\n": ("/a", "/b"), "none": ()},
    "remote": {
        "S3://Bucket/p": "s3://Bucket/p",
        "gcs://b": "gs://b",
        "file:///a%20b": "/a b",
        "~/shared": "/home/user/shared",
        **dict.fromkeys(["off", "false", "None"]),
    },
    "cpu": {
        "x86-64-v3": "x86-64-v3",
        "X86_64_V2": "x86-64-v2",
        "x86-64-v1": "x86-64",
        "native": None,
    },
    "trusted_keys": {
        f"{KEY}, {KEY}": (KEY, KEY),
        f"{KEY} {KEY}\n/my keys/a.pub": (KEY, KEY, "/my keys/a.pub"),
        f"{PEM}\n{PEM}": (PEM, PEM),
    },
}


@pytest.mark.parametrize("name", PARSED)
def test_each_usual_form_of_a_value_is_understood(name, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    found = {}
    for text in PARSED[name]:
        monkeypatch.setenv(f"WARMJIT_{name.upper()}", text)
        found[text] = getattr(current(), name)
    assert found == PARSED[name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("MAX_SIZE", text) for text in ("10 gigs", "-1", "1,5G", "0.5", "nan", "9" * 5000)],
        ("READONLY", "maybe"),
        ("REMOTE_TIMEOUT", "soon"),
        ("CPU", "x86-64-v5"),
        ("REMOTE", "ftp://host/a"),
        ("REMOTE", "s3:/bucket"),
        ("CACHE_DIR", "s3://bucket"),
        ("LAYERS", "s3://bucket"),
    ],
    ids=lambda text: text[:16],
)
def test_a_wrong_value_is_named(name, text, monkeypatch):
    monkeypatch.setenv(f"WARMJIT_{name}", text)
    with pytest.raises(ConfigError) as caught:
        warmjit.jit(lambda: 1)()
    assert str(caught.value).startswith(f"WARMJIT_{name}: ")
    assert repr(text) in str(caught.value) and "\nFix: " in str(caught.value)


def test_an_unknown_variable_is_named(monkeypatch):
    monkeypatch.setenv("WARMJIT_MAXSIZE", "1G")
    with pytest.warns(WarmjitWarning, match=r"(?s)WARMJIT_MAXSIZE: .*mean WARMJIT_MAX_SIZE"):
        assert current().max_size == 5 * 10**9


def test_the_default_folder_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("WARMJIT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    assert current().cache_dir == f"{tmp_path}/caches/warmjit"


def test_a_relative_folder_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WARMJIT_CACHE_DIR", "relative to the start")
    first = current().cache_dir
    monkeypatch.chdir("/")
    warmjit.configure(max_size="1G")
    assert first == current().cache_dir == str(tmp_path / "relative to the start")


def test_code_comes_first_and_a_wrong_call_changes_nothing(monkeypatch):
    monkeypatch.setenv("WARMJIT_MAX_SIZE", "1k")
    warmjit.configure(max_size="2k", layers=[Path("/a"), "/b"], readonly=True)
    for wrong, text in [({"readonly": 2}, "readonly: 2"), ({"cachedir": "a"}, "mean cache_dir")]:
        with pytest.raises(ConfigError, match=f"(?s)test_settings.py:.*{text}"):
            warmjit.configure(max_size=3000, **wrong)
    assert (current().max_size, current().layers, current().readonly) == (2000, ("/a", "/b"), True)
    warmjit.configure(max_size=None)
    assert (current().max_size, current().readonly) == (1000, True)


def test_configure_has_an_optional_typed_keyword_for_each_setting():
    types = typing.get_type_hints(SettingsKeywords)
    assert tuple(types) == settings.Settings._fields
    assert not SettingsKeywords.__required_keys__
    assert all(type(None) in typing.get_args(each) for each in types.values())


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    """A function that writes a pyproject.toml two folders up, and returns the new settings."""

    def read(data):
        (tmp_path / "pyproject.toml").write_bytes(data)
        settings._from_project.cache_clear()
        warmjit.configure()
        return current()

    (tmp_path / "deep" / "er").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "deep" / "er")
    yield read
    settings._from_project.cache_clear()


@pytest.mark.parametrize(
    "text",
    [
        '[tool.warmjit]\nmax_size = "2 kB"\nlayers = ["é b"]\n',
        '\ufeff[tool.warmjit]\r\nmax-size = 2000\r\nlayers = "é b"\r\n',
        "[ tool . 'warmjit' ] # ours\nmax_size = 2e3\nlayers = ['./é b/']\ncpu = ''",
        '[tool]\nwarmjit.max_size = "2k"\nwarmjit.layers = ["é b"]',
        '[tool]\n  warmjit = { max_size = "2k", layers = ["é b"] }',
    ],
)
def test_the_nearest_pyproject_is_read_in_any_toml_form(text, in_project, tmp_path, monkeypatch):
    found = in_project(text.encode())
    assert (found.max_size, found.layers) == (2000, (str(tmp_path / "é b"),))
    monkeypatch.setenv("WARMJIT_MAX_SIZE", "")
    monkeypatch.setenv("WARMJIT_LAYERS", "none")
    assert (current().max_size, current().layers) == (2000, ())


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"[tool.warmjit]\ntrusted_key = 'a'", "'trusted_key'.\nFix: did you mean trusted_keys"),
        (b"[tool.warmjit]\nmax_size = true", "max_size: True is not a size"),
        (b"[tool.warmjit]\nlayers = [1]", "layers: it takes text"),
        (b"[tool.warmjit]\nmax_size = 10G", "line 2"),
        (b"[tool.warmjit]\ncache_dir = '\xe9'", "UTF-8"),
        ("[tool.warmjit]".encode("utf-16"), "UTF-8"),
        (b"[[tool.warmjit]]", "not a table"),
        (b"[[tool]]\n[tool.warmjit]", "not a table"),
        (b"[tool.warmjit\nmax_size = 1", "line 1"),
        (b"\xef\xbb\xbf[ 'tool' . \"warmjit\" ] # it's ours\r\n<<<<<<< HEAD\r\n", "line 2"),
        (b"name = {{ name }}\n[tool]\nwarmjit = {\n  max_size = 1,\n}", "line 1"),
        (b"tool.warmjit.max_size = 1\r=======\r", "line 1"),
        (b'a = \'no end\nb = """\n[c]"""\n[tool.warmjit]\nd = \'\'', "line 1"),
    ],
)
def test_a_wrong_pyproject_is_named(data, named, in_project):
    with pytest.raises(ConfigError, match=f"(?s)pyproject.toml: .*{named}"):
        in_project(data)


@pytest.mark.parametrize(
    "data",
    [
        b'[tool.uv.sources]\nwarmjit = {\n  path = "../warmjit",\n',
        b"<<<<<<< HEAD\r\n[tool.poetry.dependencies]\r\nwarmjit = {path = '..'}\r\n",
        b"name = {{ name }}\n# [tool.warmjit]\n",
        b"text = \"\"\"\n[tool.warmjit]\n\"\"\"\nmore = '''\n[tool.warmjit]'''\n{% end %}",
        b'a = [\n"[tool.warmjit]",\n"tool.warmjit.x"\n',
        b"[project]\ntool.warmjit.max_size = 1\n[tool.warmjit-extras]\n=",
        b"author = 'Ren\xe9'\ndependencies = ['warmjit']",
        "dependencies = ['warmjit']".encode("utf-16"),
        b"warmjit = " + b"[" * 5000,
    ],
    ids=lambda data: ascii(data[:20]),
)
def test_a_broken_pyproject_without_our_table_only_warns(data, in_project):
    with pytest.warns(WarmjitWarning, match="pyproject.toml: it cannot be read"):
        assert in_project(data).max_size == 5 * 10**9


@pytest.mark.parametrize(
    "name",
    "tool.WarmJIT tools.warmjit Tool.warmjit tool.warm-jit tool.warm_jit tool.wramjit tool.warmjt"
    ' warmjit tool-warmjit "tool.warmjit"'.split(),
)
def test_a_misspelt_table_is_named(name, in_project):
    with pytest.warns(WarmjitWarning) as said:
        assert in_project(f"[{name}]\nmax_size = 1".encode()).max_size == 5 * 10**9
    (text,) = (str(each.message) for each in said)
    assert f"[{name}] is ignored" in text and text.endswith("rename it to [tool.warmjit].")


@pytest.mark.parametrize(
    "data",
    [
        b"tool = 'warmjit'",
        b"[[tool]]\nname = 'warmjit'",
        b"[tool.uv.sources]\nwarmjit = {path = '..'}\n[dependency-groups]\nwarmjit = []",
        b"[tool.warp]\n[tool.jit]\ntext = '''\n[tool.warmjit]\nmax_size = 1'''",
    ],
)
def test_other_mentions_are_passed_over_in_silence(data, in_project):
    assert in_project(data).max_size == 5 * 10**9


def test_a_pyproject_that_may_not_be_read_warns(in_project, monkeypatch):
    def refuse(path, mode):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(settings, "open", refuse, raising=False)  # No mode stops root.
    with pytest.warns(WarmjitWarning, match="cannot be read .Permission denied"):
        assert in_project(b"[tool.warmjit]\nmax_size = 1").max_size == 5 * 10**9


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_plain_file_is_a_pyproject(make, in_project):
    make("pyproject.toml")
    assert in_project(b"[tool.warmjit]\nmax_size = 1").max_size == 1


@pytest.mark.parametrize("text", ["warmjit = {", "[tools.warmjit]"])
def test_pyproject_warnings_are_only_printed_under_w_error(project, text):
    (project.folder / "pyproject.toml").write_text(text)
    code = "from warmjit._base import settings; settings.current()"
    done = python("-W", "error", "-c", code, cwd=project.folder)
    assert done.returncode == 0 and "pyproject.toml: " in done.stderr


def test_a_path_is_the_same_folder_in_any_locale(project):
    (project.folder / "pyproject.toml").write_text('[tool.warmjit]\ncache_dir = "缓存 é"', "utf-8")
    project.write(main="result = gpu.jit(lambda: None).entry(arch='sm_90').name")
    narrow = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    runs = [project.run(WARMJIT_CACHE_DIR="", **locale) for locale in (narrow, {"PYTHONUTF8": "1"})]
    assert [run.counts for run in runs] == [(1, 0), (0, 1)]


def test_another_users_pyproject_is_ignored(in_project, monkeypatch):
    real = os.stat

    def stat(path, **options):
        status = real(path, **options)
        is_theirs = str(path).endswith("pyproject.toml")
        return os.stat_result((*status[:4], 4242, *status[5:])) if is_theirs else status

    monkeypatch.setattr(os, "stat", stat)
    with pytest.warns(WarmjitWarning, match="another user"):
        assert in_project(b"[tool.warmjit]\nlayers = ['theirs']").layers == ()


def test_a_warm_process_loads_no_parser_and_no_index(project):
    text = '[project]\ndependencies = ["numpy"]\nnot even TOML'
    (project.folder / "pyproject.toml").write_text(text)
    script = """if True:
        import atexit, numpy, sys
        before = set(sys.modules)
        atexit.register(lambda: print(*set(sys.modules) - before))
        import warmjit
        assert warmjit.jit(specialize=["n"])(lambda x, n: x + n)(1.5, 2) == 3.5
    """
    (project.folder / "main.py").write_text(script)
    cold, warm = (set(python("main.py", cwd=project.folder).stdout.split()) for _ in range(2))
    assert "warmjit._engine.misses" in cold and not cold & {"diskcache", "obstore"}
    ours = {
        "warmjit._engine.misses",
        "warmjit._base.settings_file",
        "warmjit._base.settings_keywords",
        "warmjit._base.settings_parsers",
        "warmjit._base.totals",
        "warmjit._engine.call_encoding",
    }
    assert "warmjit" in warm and not warm & {"tomllib", "diskcache", *ours}


@pytest.mark.parametrize(
    "url",
    [
        "https://user:SECRET@host/a",
        "https://host/a?sig=SECRET",
        "https://user:SE/C#RET@host/a",
        "https://host/a?mail=a@b&sig=SECRET",
        "s3://AKIA:SEC/RET@bucket",
        "user:SECRET@host/a",
    ],
)
def test_no_secret_is_shown(url):
    warmjit.configure(remote=f"https://{url.rpartition('://')[2]}", signing_key="SECRET")
    with pytest.raises(ConfigError) as caught:
        warmjit.configure(remote=f"x{url}")
    said = json.dumps([without_secrets(url), repr(current()), str(caught.value)])
    assert "RET" not in said and "user" not in said.replace(current().cache_dir, "")
