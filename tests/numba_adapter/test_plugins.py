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
