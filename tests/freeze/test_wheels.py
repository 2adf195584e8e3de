"""Unpacking a wheel, and editing its metadata."""

import stat
import sys
import zipfile

import pytest

if sys.platform != "linux":
    pytest.skip("freezing needs Linux", allow_module_level=True)
pytest.importorskip("wheel")

from packaging.metadata import Metadata
from support.wheels import build

from warmjit import ConfigError
from warmjit._freeze import metadata, wheels


@pytest.fixture
def unpacked(tmp_path):
    return lambda files, **more: wheels.unpack(build(tmp_path, files, **more), tmp_path / "out")


def edited(wheel, needs_scipy=False):
    metadata.edit(wheel, needs_scipy)
    return Metadata.from_email((wheel.dist_info / "METADATA").read_bytes())


def test_the_runtime_is_named_for_the_distribution(unpacked):
    assert unpacked({}, name="My.Fast-lib").runtime_name == "_my_fast_lib_warmjit"


def test_libraries_in_the_data_folder_move_to_the_top(unpacked):
    folder = unpacked({"mylib-1.0.data/purelib/a/b.py": "x", "a/c.py": "y"}).folder
    assert sorted(path.name for path in folder.iterdir()) == ["a", "mylib-1.0.dist-info"]
    assert [(folder / "a" / name).read_text() for name in ("b.py", "c.py")] == ["x", "y"]


def test_a_library_may_not_replace_another_file(unpacked):
    with pytest.raises(ConfigError, match=r"holds 'a\.py' twice"):
        unpacked({"mylib-1.0.data/purelib/a.py": "x", "a.py": "y"})


@pytest.mark.parametrize("name", ["../x.py", "a/../../x.py", "{}/x.py", "a\\x.py"])
def test_an_unsafe_path_is_refused_before_anything_is_written(unpacked, tmp_path, name):
    with pytest.raises(ConfigError, match="unsafe path"):
        unpacked({"a.py": "", name.format(tmp_path): ""})
    assert [*tmp_path.rglob("*.py")] == []


def test_a_link_is_refused(unpacked):
    link = zipfile.ZipInfo("a.py")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(ConfigError, match="unsafe path"):
        unpacked({link: "b.py"})


@pytest.mark.parametrize("damage", ["cut", "unlisted", "changed", "no record"])
def test_a_damaged_wheel_is_refused(tmp_path, damage):
    path = build(tmp_path, {"a.py": "x = 1"})
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files |= {"unlisted": {"b.py": ""}, "changed": {"a.py": "x = 2"}}.get(damage, {})
    if damage == "no record":
        del files["mylib-1.0.dist-info/RECORD"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ConfigError, match=r"any\.whl: the wheel is damaged: .*\nFix: build"):
        wheels.unpack(path, tmp_path / "out")


def test_a_wheel_for_another_python_is_refused(unpacked):
    with pytest.raises(ConfigError, match="not for this Python"):
        unpacked({}, tag="cp39-cp39-win_amd64")


def test_the_compilers_leave_the_requirements(unpacked):
    dropped = ["Numba (>=0.60)", "warmjit[cuda]; extra == 'gpu'", "llvmlite; os_name == 'posix'"]
    wheel = unpacked({}, requires=[*dropped, "numpy>=1.24", "numba-stats"])
    required = [*map(str, edited(wheel).requires_dist)]
    assert required == ["numpy>=1.24", "numba-stats", "numpy<3,>=2"]


@pytest.mark.parametrize(
    "own, added", [([], ["scipy"]), (["scipy>=1"], []), (['scipy; extra == "x"'], ["scipy"])]
)
def test_scipy_is_required_if_the_code_needs_it(unpacked, own, added):
    required = edited(unpacked({}, requires=own), needs_scipy=True).requires_dist
    assert [*map(str, required)] == [*own, "numpy<3,>=2", *added]


@pytest.mark.parametrize(
    "requirement, error", [("numpy<2", "needs NumPy 2"), ("a b c", "invalid requirement")]
)
def test_requirements_that_cannot_be_met_are_refused(unpacked, requirement, error):
    wheel = unpacked({}, requires=["numpy==2.1.3", "numpy<2; python_version < '3'", requirement])
    with pytest.raises(ConfigError, match=error) as raised:
        metadata.check(wheel)
    assert requirement in str(raised.value) and "python_version" not in str(raised.value)


def test_the_authors_text_stays(unpacked):
    fields = f"Author: Zoë 李\nSummary: {'long ' * 40}end\nLicense: one\n        two\n"
    body = "\nRequires-Dist: numba\n\nFrom here on, ünïcode.\n"
    wheel = unpacked({}, metadata=fields + body)
    metadata.edit(wheel, False)
    text = (wheel.dist_info / "METADATA").read_text("utf-8")
    assert fields in text and text.endswith("\n" + body)


@pytest.mark.parametrize("place", ["COPYING", "licenses/COPYING"])
def test_every_licence_is_listed_and_present(unpacked, place):
    wheel = unpacked({f"mylib-1.0.dist-info/{place}": "mine"}, metadata="License-File: COPYING\n")
    names = edited(wheel).license_files
    added = ["warmjit/LICENSE", "numba/LICENSE", "numba/LICENSES.third-party"]
    assert names == ["COPYING", *(f"_mylib_warmjit/{name}" for name in added)]
    assert all((wheel.dist_info / "licenses" / name).read_bytes() for name in names)


def test_required_names_include_indirect_ones_but_not_those_of_warmjit(unpacked):
    names = metadata.required_names(unpacked({}, requires=["pytest", "warmjit"]))
    assert {"pytest", "pluggy"} <= names and not {"warmjit", "xxhash", "hypothesis"} & names
