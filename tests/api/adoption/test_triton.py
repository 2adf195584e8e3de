"""Triton's files on our stores. Triton compiles for a named target here, so no GPU is needed."""

import errno
import importlib.util
import json
import os
import shutil

import pytest
from support.triton_programs import Site, damage

from warmjit._api.adoption.triton import files
from warmjit._cache import entry_file

# The extra `test-triton` installs Triton wherever it can be installed.
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

ONE_KERNEL = "from kernels import *\nreport(digest(build()))\n"
ALL_KINDS = """\
from kernels import *
from triton.runtime.build import compile_module_from_src
from triton.runtime.cache import get_cache_manager

module = compile_module_from_src('''
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", "made of C"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&definition); }
''', "launcher")
manager = get_cache_manager("ab" * 32)
path = manager.get_file("double.autotune.json")
path = path or manager.put(os.getpid(), "double.autotune.json", binary=False)
report([digest(build()), module.__doc__, open(path).read()])
"""
USERS_MANAGER = """\
from triton.runtime.cache import FileCacheManager

class Manager(FileCacheManager):
    def put_group(self, *args):
        open("used", "w").close()
        return super().put_group(*args)
"""


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "first", ONE_KERNEL)


def with_program(site, text):
    (site.folder / "main.py").write_text(text)
    return site


def test_a_bundle_restores_kernels_modules_and_tuning_results_at_another_path(tmp_path):
    first, second = Site(tmp_path / "first", ALL_KINDS), Site(tmp_path / "second", ALL_KINDS)
    cold = first.run()
    assert (cold.built, cold.counts) == (1, [2, 0, 0]) and "Warmjit" not in cold.stderr
    assert not first.own_cache.exists() and first.private_folders() == []
    first.command("export", "--last-run", tmp_path / "bundle")
    shutil.rmtree(first.folder)
    second.command("import", tmp_path / "bundle")
    warm = second.run(WARMJIT_FORBID_COMPILE="1")
    assert (warm.built, warm.counts, warm.result) == (0, [0, 2, 0], cold.result)


def test_the_commands_show_a_kernel_and_a_damaged_one_is_compiled_again(site, command):
    cold, folder = site.run(), ("--cache-dir", site.cache)
    (listed,) = command("ls", "--json", *folder)
    assert (listed["name"], listed["target"], listed["arch"]) == ("double", "triton", "sm_90")
    assert "triton sm_90" in command("ls", *folder)
    assert ".entry double" in command("show", "double", "--stage", "ptx", *folder)
    assert command("show", "double", "--json", *folder)["stages"] == ["ptx", "sass"]
    overview = command("stats", "--json", *folder)
    assert overview["targets"] == {"triton": 1} and overview["runs"][0]["compiles"] == 1
    assert "triton.double" in command("explain", *folder)
    command("verify", *folder)
    damage(site.entries()[0])
    command("verify", *folder, status=1)
    again = site.run()
    assert (again.built, again.counts, again.result) == (1, [1, 0, 0], cold.result)
    assert "its checksum does not match" in again.stderr
    command("verify", *folder)


def test_a_program_without_triton_loads_nothing_for_it(site):
    code = "import sys, warmjit; warmjit.adopt(); print([m for m in sys.modules if 'triton' in m])"
    assert site.command("run", "-c", code) == "[]\n"


def test_another_module_called_triton_is_left_alone(site):
    (site.folder / "triton.py").write_text("moons = 1\n")
    assert site.command("run", "-c", "import triton; print(triton.moons)") == "1\n"


@pytest.mark.long
@pytest.mark.parametrize("first", ["import triton, warmjit", "import warmjit"])
def test_adopt_works_before_and_after_the_import(site, first):
    with_program(site, f"{first}\nwarmjit.adopt()\n{ONE_KERNEL}")
    assert [site.run(is_adopted=False).counts for _ in range(2)] == [[1, 0, 0], [0, 1, 0]]


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "env"),
    [
        (["--exclude", "triton"], {}),
        (["--include", "mylib"], {}),
        ([], {"WARMJIT_DISABLE": "1"}),
        ([], {"TRITON_ALWAYS_COMPILE": "1"}),
        ([], {"TRITON_KERNEL_OVERRIDE": "1"}),
        ([], {"TRITON_KERNEL_DUMP": "1"}),
    ],
)
def test_triton_keeps_its_own_cache_under_these_settings(site, options, env):
    run = site.run(*options, **env)
    assert (run.built, run.counts, site.entries()) == (1, [0, 0, 0], [])
    assert len([*site.own_cache.rglob("double.cubin")]) == 1
    assert any(site.folder.glob(".triton/dump/*/double.ptx")) == ("TRITON_KERNEL_DUMP" in env)


@pytest.mark.long
@pytest.mark.parametrize(
    ("line", "env"),
    [
        ("", {"TRITON_CACHE_MANAGER": "mine:Manager"}),
        ("import os, triton; os.environ['TRITON_CACHE_MANAGER'] = 'mine:Manager'", {}),
        ("import mine, triton; triton.knobs.cache.manager_class = mine.Manager", {}),
    ],
)
def test_a_manager_that_the_user_has_set_is_left_alone(site, line, env):
    (site.folder / "mine.py").write_text(USERS_MANAGER)
    with_program(site, f"{line}\n{ONE_KERNEL}").run(**env)
    assert (site.folder / "used").exists() and site.entries() == []


@pytest.mark.long
def test_a_miss_is_an_error_while_compiles_are_forbidden(site):
    done = site.python("-m", "warmjit", "run", "main.py", WARMJIT_FORBID_COMPILE="1")
    assert done.returncode == 1 and "CompileForbidden: Triton's `double`" in done.stderr


@pytest.mark.long
def test_a_layer_and_a_remote_serve_kernels(site, tmp_path, web):
    cold = site.run()
    layered = Site(tmp_path / "layered", ONE_KERNEL)
    run = layered.run(WARMJIT_LAYERS=str(site.cache))
    assert (run.built, run.counts, layered.entries()) == (0, [0, 1, 0], [])
    run = Site(tmp_path / "fetching", ONE_KERNEL).run()
    assert (run.built, run.counts, run.result) == (0, [0, 0, 1], cold.result)


@pytest.mark.long
def test_pruning_keeps_only_the_kernels_of_the_last_run(site):
    with_program(site, "from kernels import *\nbuild(16), build(32)\nreport()").run()
    assert len(site.entries()) == 2
    with_program(site, ONE_KERNEL).run()
    site.command("prune", "--unused")
    assert len(site.entries()) == 1 and site.run().built == 0


@pytest.mark.long
def test_an_entry_cannot_name_a_file_outside_its_folder(site):
    site.run()
    (path,) = site.entries()
    entry = entry_file.decode(path.read_bytes())
    names = [str(site.folder / "outside"), *entry.manifest.for_loader["files"][1:]]
    manifest = entry.manifest._replace(for_loader={"files": names})
    path.write_bytes(entry_file.encode(entry._replace(manifest=manifest)))
    assert site.run().built == 1 and not (site.folder / "outside").exists()


@pytest.mark.long
def test_a_kernel_without_its_stages_is_not_given_to_a_process_that_wants_them(site):
    site.run(TRITON_STORE_BINARY_ONLY="1")
    assert with_program(site, "from kernels import *\nreport(build().asm['ptx'])").run().built == 1


@pytest.mark.long
def test_files_outlast_a_forked_child_and_a_cleared_cache(site):
    program = """\
from kernels import *
import shutil
paths = build().metadata_group.values()
if not os.fork():
    build(32)
    sys.exit()
status = os.wait()[1]
shutil.rmtree(os.environ["WARMJIT_CACHE_DIR"])
report([status, all(map(os.path.exists, paths))])
"""
    assert with_program(site, program).run().result == [0, True]
    assert site.private_folders() == []


@pytest.mark.long
def test_the_next_process_removes_the_files_of_a_killed_one(site):
    site.python("-m", "warmjit", "run", "-c", "from kernels import *; build(); os._exit(9)")
    (left,) = site.private_folders()
    assert left.stat().st_mode & 0o077 == 0
    assert site.run().built == 0 and site.private_folders() == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("environment", "entries"),
    [
        ("os.environ", 1),
        ("os.environ | {'PYTHONPATH': os.pathsep.join(sys.path)}", 1),  # As Inductor does.
        ("os.environ | {'PYTHONPATH': ''}", 0),
    ],
)
def test_a_child_process_is_adopted_or_else_unharmed(site, environment, entries):
    code = f"""\
import os, subprocess, sys, triton
subprocess.run([sys.executable, "main.py"], env={environment}, check=True)
"""
    assert json.loads(site.command("run", "-c", code))["built"] == 1
    assert len(site.entries()) == entries


@pytest.mark.long
def test_inductor_finds_a_sound_binary_in_tritons_own_folder(site):
    line = "import sys; sys.modules['torch._inductor.runtime.triton_heuristics'] = sys"
    with_program(site, f"{line}\n{ONE_KERNEL}").run()
    (cubin,) = site.own_cache.rglob("double.cubin")
    sound = cubin.read_bytes()
    damage(cubin)
    assert site.run().built == 0 and cubin.read_bytes() == sound


@pytest.mark.long
def test_a_worker_of_inductor_that_is_killed_leaves_its_run_complete(site):
    worker = site.folder / "_inductor/compile_worker/__main__.py"
    worker.parent.mkdir(parents=True)
    worker.write_text(
        "import os, sys; sys.path.append('.')\nimport kernels\nkernels.build()\nos._exit(9)"
    )
    site.command(
        "run", "-c", f"import subprocess, sys; subprocess.run([sys.executable, {str(worker)!r}])"
    )
    assert len(site.entries()) == 1 and not any(site.cache.glob("unfinished/*"))


@pytest.mark.long
def test_pytest_and_the_profiler_count_kernels(site):
    (site.folder / "test_it.py").write_text("import kernels\ndef test_it(): kernels.build()\n")
    plugin = ["-p", "warmjit._api.adoption.pytest_plugin", "--warmjit", "test_it.py"]
    for expected in ["0 hits, 1 compile,", "1 hit, 0 compiles,"]:
        done = site.python("-m", "pytest", *plugin, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        assert expected in done.stdout
    site.command("profile", "--save", "profile.json", "main.py")
    (row,) = json.loads((site.folder / "profile.json").read_text())["rows"]
    assert (row["function"], row["cold"]["compiles"], row["warm"]["compiles"]) == ("double", 1, 0)


@pytest.mark.long
def test_only_signed_kernels_are_taken_under_trusted_keys(site, tmp_path, command):
    key = tmp_path / "key"
    trusting = {"WARMJIT_TRUSTED_KEYS": command("keygen", key, "--json")["public_key"]}
    signer = Site(tmp_path / "signer", ONE_KERNEL)
    site.run(), signer.run(WARMJIT_SIGNING_KEY=str(key))
    for source, built in [(site, 1), (signer, 0)]:
        reader = Site(tmp_path / f"reader-{built}", ONE_KERNEL)
        assert reader.run(WARMJIT_LAYERS=str(source.cache), **trusting).built == built
        source.command("export", tmp_path / "bundle")
        done = reader.python("-m", "warmjit", "import", tmp_path / "bundle", **trusting)
        assert done.returncode == 2 * built


@pytest.mark.long
def test_a_remote_gives_no_unsigned_kernel_under_trusted_keys(site, tmp_path, command, web):
    key = tmp_path / "key"
    trusting = {"WARMJIT_TRUSTED_KEYS": command("keygen", key, "--json")["public_key"]}
    site.run()
    signer = Site(tmp_path / "signer", ONE_KERNEL)
    assert signer.run(WARMJIT_SIGNING_KEY=str(key), **trusting).counts == [1, 0, 0]
    assert Site(tmp_path / "reader", ONE_KERNEL).run(**trusting).counts == [0, 0, 1]


@pytest.mark.long
def test_kernels_are_evicted_at_the_size_cap_and_their_files_stay(site):
    site.run()
    cap = site.entries()[0].stat().st_size * 5 // 2
    program = """\
from kernels import *
kernels = [build(n) for n in (16, 32, 64, 128, 256)]
report(all(os.path.exists(path) for each in kernels for path in each.metadata_group.values()))
"""
    assert with_program(site, program).run(WARMJIT_MAX_SIZE=str(cap)).result
    assert 0 < sum(path.stat().st_size for path in site.entries()) <= cap


@pytest.mark.long
@pytest.mark.parametrize("env", [{"WARMJIT_READONLY": "1"}, {"WARMJIT_MAX_SIZE": "100"}])
def test_a_process_builds_nothing_twice_even_if_it_cannot_be_stored(site, env):
    run = with_program(site, ALL_KINDS * 2).run(**env)
    assert (run.built, run.counts, site.entries()) == (1, [2, 0, 0], [])


@pytest.mark.long
def test_a_kernel_whose_stage_is_replaced_from_a_file_is_not_stored(site):
    program = """\
from kernels import *
with open("edited.ptx", "w") as file:
    file.write(build(32).asm["ptx"])
source = ASTSource(double, {"x": "*fp32", "N": "constexpr"}, {"N": 16})
triton.compile(source, GPUTarget("cuda", 90, 32), {"ir_override": "edited.ptx"})
report()
"""
    assert with_program(site, program).run().built == 2 and len(site.entries()) == 1


@pytest.mark.long
def test_pruning_after_precompile_keeps_what_it_cannot_build(site):
    (site.folder / "lib.py").write_text("import warmjit\n@warmjit.jit\ndef f(x): return x + 1\n")
    with_program(site, f"import lib; lib.f(1)\n{ALL_KINDS}").run()
    used = site.entries()
    site.command("precompile"), site.command("precompile")
    site.command("prune", "--unused")
    assert len(used) == 4 and site.entries() == used


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Return the folder in which this process makes new private folders for Triton's files."""
    monkeypatch.setattr(files.private_folder, "find", lambda create: str(tmp_path))
    monkeypatch.setattr(files, "_held", [])
    yield tmp_path
    files._release()


def test_the_folder_of_another_machine_is_removed_only_when_it_is_old(temporary):
    recent, old = temporary / "triton-elsewhere-a", temporary / "triton-elsewhere-b"
    recent.mkdir(), old.mkdir()
    os.utime(old, (0, 0))
    files.folder()
    assert recent.exists() and not old.exists()


def test_a_folder_that_cannot_be_locked_is_not_left_behind(temporary, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(OSError, match="not implemented"):
        files.folder()
    assert not any(temporary.glob("triton-*"))


@pytest.mark.parametrize("name", ["", "..", "../a", "/a", "a\0", "a\ud800", 1], ids=ascii)
def test_a_name_that_no_file_in_the_folder_can_have_is_refused(name):
    assert not files.is_plain_name(name)
