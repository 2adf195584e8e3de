"""A plugin that has no part in a function costs its hit nothing, and never leaves it stale."""

import pytest

PLUGIN = """
import os, plugin_settings
LIMIT = int(os.environ.get("LIMIT", 1)) * int(open("limit").read()) * plugin_settings.LIMIT

def init():
    from numba.core import ir, rewrites

    @rewrites.register_rewrite("before-inference")
    class Replace(rewrites.Rewrite):
        def match(self, func_ir, block, typemap, calltypes):
            self.block, found = block, block.find_insts(ir.Assign)
            constants = [x for x in found if isinstance(x.value, ir.Const)]
            self.found = [x for x in constants if x.value.value == LIMIT / 8]
            return bool(self.found)

        def apply(self):
            self.found[0].value = ir.Const(7, self.found[0].loc)
            return self.block
"""
MAIN = """
    import os, sys
    sys.path.insert(0, os.path.abspath("site-packages"))
    exec(os.environ.get("SETUP", ""))
    first = jit(lambda: 0.25)()
    exec(os.environ.get("LATER", ""))
    result = [first, jit(lambda: [0.25][0])()]
    """
IDLE, ACTIVE = [0.25, 0.25], [7, 7]


@pytest.fixture
def packages(project):
    folder = project.folder / "site-packages"
    metadata = folder / "plugin-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[numba_extensions]\ninit = plugin:init\n")
    (folder / "plugin.py").write_text(PLUGIN)
    (folder / "plugin_settings.py").write_text("LIMIT = 1")
    (project.folder / "limit").write_text("1")
    project.write(main=MAIN)
    return folder


def test_an_idle_rewrite_needs_no_numba_until_a_variable_that_it_read_changes(project, packages):
    assert project.run().result == IDLE
    warm = project.run(UNRELATED="1")
    assert (warm.result, warm.counts, warm.compilers) == (IDLE, (0, 2), [])
    assert project.run(LIMIT="2").result == ACTIVE


@pytest.mark.long
def test_each_other_input_of_a_plugin_counts(project, packages):
    assert project.run().result == IDLE
    for path, old, new in [
        (project.folder / "limit", "1", "2"),
        (packages / "plugin_settings.py", "1", "2"),
        (packages / "plugin.py", "/ 8", "/ 4"),
    ]:
        text = path.read_text()
        path.write_text(text.replace(old, new))
        assert project.run().result == ACTIVE
        path.write_text(text)
    assert project.run(SETUP="import plugin; plugin.LIMIT = 2").result == ACTIVE


@pytest.mark.long
def test_a_change_that_the_program_made_to_a_plugin_is_not_taken_for_its_start(project, packages):
    assert project.run(LIMIT="2", LATER="import plugin; plugin.LIMIT = 1").result == [7, 0.25]
    assert project.run(LIMIT="2").result == ACTIVE


METADATA = "site-packages/other-{}.dist-info/METADATA"
OTHER = "site-packages/other.py"
#: For each case: code that sets `on`, the files that it first finds, and those that turn it on.
SURROUNDINGS = {
    "an optional dependency": (
        "try:\n    import other as on\nexcept ImportError:\n    on = False",
        {},
        {OTHER: ""},
    ),
    "an optional module of a dependency": (
        "try:\n    from other import part as on\nexcept ImportError:\n    on = False",
        {"site-packages/other/__init__.py": ""},
        {"site-packages/other/part.py": ""},
    ),
    "a spec": (
        "from importlib import util\non = util.find_spec('other')",
        {},
        {OTHER: ""},
    ),
    "a file's existence": ("on = os.path.exists('flag')", {}, {"flag": ""}),
    "a path's existence": ("import pathlib\non = pathlib.Path('flag').is_file()", {}, {"flag": ""}),
    "a folder": ("on = os.listdir('rules')[1:]", {"rules/a": ""}, {"rules/b": ""}),
    "settings in Python": ("exec(open('rc.py').read())", {"rc.py": "on = 0"}, {"rc.py": "on = 1"}),
    "a version": (
        "from importlib import metadata\non = metadata.version('other') == '2'",
        {METADATA.format(1): "Version: 1"},
        {METADATA.format(1): "Version: 2"},
    ),
    "a distribution": (
        "from importlib import metadata\non = [*metadata.distributions(name='other')]",
        {},
        {METADATA.format(1): "Version: 1"},
    ),
}


def depend_on(packages, code):
    """Have the plugin register its rewrite, which would match, only if this code sets `on`."""
    start = f"{code}\nLIMIT = 2\n\ndef init():\n    if not on: return"
    (packages / "plugin.py").write_text(PLUGIN.replace("def init():", start))


def add_files(project, files):
    for name, text in files.items():
        (project.folder / name).parent.mkdir(exist_ok=True)
        (project.folder / name).write_text(text)


@pytest.mark.long
@pytest.mark.parametrize("case", SURROUNDINGS)
def test_what_a_plugin_looked_for_counts(case, project, packages):
    code, before, after = SURROUNDINGS[case]
    depend_on(packages, code)
    add_files(project, before)
    assert project.run().result == IDLE
    warm = project.run()
    assert (warm.result, warm.compilers) == (IDLE, [])
    add_files(project, after)
    assert project.run().result == ACTIVE


@pytest.mark.long
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("", "import plugin_settings; plugin_settings.LIMIT = 2"),
        ("import plugin_settings; plugin_settings.LIMIT -= 1", "import plugin_settings"),
        ("import plugin; plugin.on = False", "import plugin"),
    ],
)
def test_a_plugin_runs_if_the_program_has_imported_it_or_a_dependency(
    first, second, project, packages
):
    depend_on(packages, "on = plugin_settings.LIMIT == 2")
    (packages / "plugin_settings.py").write_text(f"LIMIT = {2 if first else 1}")
    assert project.run(SETUP=first).result == IDLE
    assert project.run(SETUP=second).result == ACTIVE


@pytest.mark.long
def test_a_plugin_keeps_none_of_the_functions_that_recorded_its_start(project, packages):
    depend_on(packages, "from os import stat\non = stat in os.supports_fd")
    check = "import builtins, plugin, posix; assert plugin.stat is os.stat is posix.stat"
    check += "; assert type(builtins.__import__) is type(len)"
    assert project.run(LATER=check).result == ACTIVE
