"""Which upgrades of NumPy and of warmjit an entry outlives."""

import compileall
import json
import shutil
from pathlib import Path

import pytest
from support import source
from support.project import ROOT, python

import warmjit
from warmjit._base import host
from warmjit._numba import validity

SERIES = validity.toolchain()["numpy"]
needs_release = pytest.mark.skipif(SERIES.count(".") != 1, reason="NumPy is not a release")

#: The result is that of `f`, or else the causes of a compile that was forbidden.
MAIN = """
    import os, warmjit
    {imports}
    np.__version__ = os.environ.get("NUMPY", np.__version__)
    {body}
    try:
        result = f(np.arange(4.0))
    except warmjit.CompileForbidden as error:
        result = error.causes
    """
PLAIN = "f = jit(lambda x: np.sqrt(x * x).sum())"
FORBID = {"WARMJIT_FORBID_COMPILE": "1"}
PATCH = {"NUMPY": f"{SERIES}.99"}


def write(project, body=PLAIN, imports=""):
    project.write(main=MAIN.format(body=body, imports=imports))


@needs_release
def test_only_a_patch_release_of_numpy_hits(project):
    write(project)
    assert project.run().counts == (1, 0)
    run = project.run(**PATCH)
    assert (run.result, run.counts, run.compilers) == (6, (0, 1), [])
    write(project, imports="import numba")  # It would refuse to be imported under NumPy 2.99.
    others = [f"{SERIES}.99{end}" for end in ("rc1", ".dev0", ".dev0+git1.2", "+local")]
    for version, shown in {"2.99.0": "2.99", **{each: each for each in others}}.items():
        run = project.run(NUMPY=version, **FORBID)
        assert (run.result, run.counts) == ([f"NumPy {SERIES} -> {shown}"], (0, 0))


def test_a_numpy_whose_ufuncs_have_other_loops_misses(project):
    write(project)
    assert project.run().counts == (1, 0)
    write(project, imports="np._core._multiarray_umath.cbrt = np.floor")
    run = project.run(**FORBID)
    assert (run.result, run.counts) == (["the loops of NumPy's ufuncs changed"], (0, 0))


def test_the_check_for_monkeypatches_describes_the_copy_that_comes_first(tmp_path):
    for folder, names in {"first": ["xxhash"], "second": ["xxhash", "llvmlite"]}.items():
        for name in names:
            (tmp_path / folder / name).mkdir(parents=True)
            (tmp_path / folder / name / "__init__.py").write_text(f"who = lambda: b'{folder}'")
    program = (
        "import sys; from warmjit._numba import fresh_interpreter; sys.modules.pop('xxhash', 0); "
        "sys.path[:0] = ['first', 'second']; print(fresh_interpreter.call('xxhash', 'who'))"
    )
    done = python("-c", program, cwd=tmp_path)
    assert done.stdout == "b'first'\n", done.stderr


EXTENSION = """
    def length(): pass
    @numba.extending.overload(length)
    def _():
        n = len(getattr(np, "".join(["__ver", "sion__"])))
        return lambda: n
    f = jit(lambda x: length())
    """


@needs_release
@pytest.mark.long
@pytest.mark.parametrize(
    ("body", "imports"),
    [
        ("f = jit(lambda x: len(np.__version__))", ""),
        ("f = jit(lambda x: length(np))", "length = jit(lambda m: len(m.__version__))"),
        (EXTENSION, "import numba.extending"),
    ],
    ids=["global", "module as a value", "extension"],
)
def test_code_that_can_tell_patch_releases_apart_misses(project, body, imports):
    write(project, body, imports)
    versions = [f"{SERIES}.1", f"{SERIES}.99", f"{SERIES}.1"]
    runs = [project.run(NUMPY=version) for version in versions]
    assert [run.result for run in runs] == [*map(len, versions)]
    assert [run.counts for run in runs] == [(1, 0), (1, 0), (0, 1)]


def release(folder, version, *edited):
    """Copy warmjit into `folder` with this version, and add a line to each of the edited files."""
    package = folder / "warmjit"
    shutil.copytree(ROOT / "warmjit", package, ignore=shutil.ignore_patterns("__pycache__"))
    front = package / "__init__.py"
    front.write_text(front.read_text().replace(f'"{warmjit.__version__}"', f'"{version}"'))
    for name in edited:
        (package / name).parent.mkdir(exist_ok=True)
        with open(package / name, "a") as file:
            file.write("EDITED = True\n")
    return folder


def test_a_release_of_warmjit_hits_unless_its_compiler_has_changed(project, tmp_path):
    write(project, imports="print(warmjit.__version__, file=__import__('sys').stderr)")
    assert project.run().counts == (1, 0)
    neutral = "_tools/cli/show.py", "_cache/store.py", "_api/workers/child.py", "_freeze/new.py"
    run = project.run(package=release(tmp_path / "same", "7.0", *neutral))
    assert (run.result, run.counts, run.stderr) == (6, (0, 1), "7.0\n")
    other = release(tmp_path / "other", "8.0", "_numba/compiler/folding.py")
    run = project.run(package=other, **FORBID)
    assert (run.result, run.counts) == ([f"warmjit {warmjit.__version__} -> 8.0"], (0, 0))


def zipped(folder):
    return shutil.make_archive(str(folder), "zip", folder)


def without_source(folder, part=""):
    compileall.compile_dir(folder / "warmjit" / part, legacy=True, quiet=1)
    for path in (folder / "warmjit" / part).rglob("*.py"):
        path.unlink()
    return folder


def identity(package, start=""):
    program = f"{start}\nfrom warmjit._base import host\nprint(host.own_compiler('cpu'))"
    done = python("-c", program, package=package, cwd=Path(package).parent)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    "hide",
    [zipped, without_source, lambda folder: without_source(folder, "_numba/compiler")],
    ids=["zip", "bytecode", "some bytecode"],
)
def test_the_version_counts_where_the_source_cannot_be_read(tmp_path, hide):
    assert identity(hide(release(tmp_path / "copy", "7.0"))) == "7.0"


def test_the_version_counts_in_a_frozen_program_unless_it_carries_the_digests(tmp_path):
    copy, freeze = release(tmp_path / "copy", "7.0"), "import sys; sys.frozen = True"
    digest = host.own_compiler("cpu")
    assert identity(copy, freeze) == f"7.0 {digest}"
    (copy / "warmjit" / host.DIGESTS_FILE).write_text(json.dumps({"cpu": digest}))
    assert identity(zipped(copy), freeze) == digest


def test_moving_code_between_files_changes_the_digest(tmp_path):
    digests = set()
    for files in ({"a": "x", "b": "y"}, {"a": "xy", "b": ""}, {"a": "x", "c": "y"}):
        root = tmp_path / str(len(digests))
        root.mkdir()
        for name, text in {"__init__": "", **files}.items():
            (root / f"{name}.py").write_text(text)
        digests.add(host.source_digest(str(root), "cpu"))
    assert len(digests - {None}) == 3


def is_neutral(module):
    path = module.partition(".")[2].replace(".", "/") or "__init__"
    return any(
        f"{path}/".startswith(f"{each.removesuffix('.py')}/") for each in host._NEUTRAL_PATHS
    )


def test_no_compiler_uses_a_neutral_file():
    compilers = tuple(
        f"warmjit.{name}" for name in ("_program", "_specialize", "_infer", "_codegen", "_numba")
    )
    assert [x for x in source.modules() if x.startswith(compilers) and is_neutral(x)] == []
    uses = {
        (each.importer, each.imported)
        for each in source.imports()
        if each.importer.startswith(compilers) and not each.is_for_types
        if each.imported.partition(".")[0] == "warmjit" and is_neutral(each.imported)
    }
    # This use only names a record's file, and docs/formats.md fixes those names.
    assert uses == {("warmjit._numba.compiler.records.cache", "warmjit._cache.store")}


def test_the_digest_misses_no_file_that_is_not_python():
    """The digest reads only Python, so a header or a table in another format would escape it."""
    package = ROOT / "warmjit"
    others = [
        path.relative_to(package).as_posix()
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".py" and "__pycache__" not in path.parts
    ]
    harmless = ("py.typed", "_base/_native.", *host._NEUTRAL_PATHS)
    assert [name for name in others if not name.startswith(harmless)] == []
