"""`warmjit show`, `warmjit doctor` and `--help`."""

import json
import shlex

import numpy as np
import pytest
from support.project import python
from support.reports import on_a_terminal

from warmjit import gpu, jit
from warmjit._base import installing
from warmjit._cache import stages
from warmjit._tools.cli import arguments, doctor


def total(out, x, n):
    for j in range(n):
        out[0] += x[j]


@pytest.fixture
def entries():
    """Three entries of the kernel `total`, which differ in a constant or a type."""
    kernel = gpu.jit(total, specialize=["n"])
    for kind, n in [("f4", 2), ("f4", 3), ("f8", 3)]:
        kernel.entry(np.ones(4, kind), np.ones(4, kind), n, arch="sm_90")


def test_show_prints_each_stage_or_says_why_it_cannot(entries, command, monkeypatch):
    assert command("show", "total:n=2", "--stage", "source").startswith("def total(out, x):")
    assert "double" in command("show", f"{__name__}.total:n=3:float64:sm_90", "--stage", "cuda")
    ptx = command("show", "total:n=2", "--stage", "ptx")
    assert ".target sm_90" in ptx and "\x1b" not in ptx and "\\t" not in ptx
    assert "\x1b[94;49mdef" in on_a_terminal("show", "total:n=2")
    several = command("show", "total:n=3", status=2)
    assert "2 entries match" in several and several.count("n=3) on sm_90") == 2
    assert "among: source, cuda, ptx, sass" in command(
        "show", "total:n=2", "--stage", "asm", status=2
    )
    assert "FADD" in command("show", "total:n=2", "--stage", "sass")
    jit(total)(np.ones(1), np.ones(1), 1)
    assert "addsd" in command("show", "total:cpu", "--stage", "asm")
    monkeypatch.setattr(stages, "find_program", lambda name: None)
    assert "install binutils" in command("show", "total:cpu", "--stage", "asm", status=2)


def test_show_compares_two_entries(entries, command):
    text = command("show", "total:float32:n=2", "--diff", "total:float32:n=3")
    assert text.startswith("new constant n=3\n\n--- ") and "\n+    out[0] += x[2]" in text
    assert "Their source is the same." in command("show", "total:n=3", "--diff")
    data = command("show", "total:n=3", "--diff", "--stage", "ptx", "--json")
    assert len(data["changes"]) == 2 and any("f64" in line for line in data["diff"])
    assert "name the other entry" in command("show", "total", "--diff", status=2)
    assert "no entries match 'absent'" in command("show", "total:n=2", "--diff", "absent", status=2)


def test_the_doctor_names_each_settings_source_and_no_secret(project, tmp_path):
    (project.folder / "pyproject.toml").write_text('[tool.warmjit]\nmax_size = "2G"\nrun = "a"')
    secrets = {"WARMJIT_REMOTE": "https://me:hunter2@127.0.0.1/x", "WARMJIT_SIGNING_KEY": "hunter2"}
    text, data = (
        python("-m", "warmjit", "doctor", *flag, cwd=project.folder, WARMJIT_RUN="b", **secrets)
        for flag in ([], ["--json"])
    )
    assert "hunter2" not in text.stdout + data.stdout
    assert (text.returncode, data.returncode) == (1, 1) and "signing_key" in text.stdout
    data = json.loads(data.stdout)
    assert [data["settings"][name] for name in ("max_size", "run", "verify")] == [
        {"value": 2 * 10**9, "from": str(project.folder / "pyproject.toml")},
        {"value": "b", "from": "WARMJIT_RUN"},
        {"value": False, "from": "default"},
    ]
    assert data["versions"]["numpy"] == np.__version__
    assert bool(data["gpus"]) == gpu.is_available("cuda")


def test_show_and_the_doctor_know_vulkan(vulkan_gpu, command):
    gpu.jit(total, specialize=["n"]).entry(np.ones(4), np.ones(4), 2, block=32)
    assert "LocalSize 32 1 1" in command("show", "total:vulkan", "--stage", "spirv")
    data = command("doctor", "--json")
    assert data["vulkan"][0]["name"] == gpu.capabilities().name
    assert data["settings"]["gpu"] == {"value": "vulkan:0", "from": "WARMJIT_GPU"}


def test_the_doctor_names_a_real_gpu(real_gpu, command):
    data = command("doctor", "--json")
    assert (
        data["gpus"][0]["name"].startswith("NVIDIA")
        and float(data["versions"]["CUDA driver"]) >= 13
    )
    assert data["gpus"][0]["arch"] in command("doctor")


def test_the_doctor_says_what_is_missing_or_wrong(command, monkeypatch, cache):
    assert command("doctor").endswith("No faults found.\n") and not cache.exists()
    version = doctor._version
    monkeypatch.setattr(
        doctor, "_version", lambda name: None if name == "obstore" else version(name)
    )
    monkeypatch.setattr(doctor, "_nvrtc_version", lambda: None)
    text = command("doctor")
    assert installing.extra("remote") in text and installing.extra("cuda") in text
    cache.mkdir()
    cache.chmod(0o777)
    monkeypatch.setenv("WARMJIT_REMOTE", "http://127.0.0.1/x")
    monkeypatch.setenv("WARMJIT_LAYERS", str(cache / "absent"))
    needs, layer, trust = command("doctor", "--json", status=1)["faults"]
    assert "needs obstore" in needs and "no folder" in layer and "chmod" in trust
    monkeypatch.setenv("WARMJIT_MAX_SIZE", "big")
    assert "'big' is not a size" in command("doctor", status=1)


def test_every_command_has_an_example_that_parses(command):
    names = command("--help").partition("COMMAND\n")[2].partition("\n\n")[0].splitlines()
    names = [line.split()[0] for line in names if line[4] != " "]
    assert {*names} == {*arguments.EXAMPLES, "run"}
    for name in names:
        words = shlex.split(command(name, "--help").rpartition("example: warmjit ")[2])
        assert words[0] == name
        if name != "run":  # It has a parser of its own.
            assert arguments.parser().parse_args(words).command == name
