"""An adopted program does what it does under numba alone, and compiles only once."""

import textwrap

import pytest
from support import numba_programs
from support.lengths import mostly_long
from support.project import Project

ADOPT = "import os, warmjit\nif os.environ.get('ADOPT'):\n    warmjit.adopt()\n"


@pytest.fixture
def three_runs(tmp_path, forked):
    """Under numba alone, cold and warm."""

    def run(text):
        project = Project(tmp_path / "project", ADOPT + numba_programs.HEADER)
        project.write(main=textwrap.dedent(text) + "result = repr(result)")
        cold, warm = (forked(project.folder, ADOPT="1") for _ in range(2))
        assert not [*project.folder.rglob("__pycache__")]
        return forked(project.folder), cold, warm

    return run


@pytest.mark.parametrize("name", mostly_long(numba_programs.CACHED, 3))
def test_what_is_cached(name, three_runs):
    entries, text = numba_programs.CACHED[name]
    unadopted, cold, warm = three_runs(text)
    assert cold.result == warm.result == unadopted.result
    assert (unadopted.counts, cold.warnings) == ((0, 0), [])
    assert cold.compiles == (entries or cold.compiles) > 0
    assert warm.counts == (0, sum(cold.counts))


@pytest.mark.parametrize("name", numba_programs.UNCACHED)
def test_what_is_not_runs_as_before_and_is_listed(name, three_runs, command):
    reason, text = numba_programs.UNCACHED[name]
    unadopted, cold, warm = three_runs(text)
    assert cold.result == warm.result == unadopted.result
    assert warm.compiles == warm.uncached == cold.uncached > 0
    assert reason in warm.warnings[0] and reason in command("stats")


@pytest.mark.long
@pytest.mark.parametrize(
    "asked",
    [
        "1",
        "numba.njit(lambda f: f(2.0))(numba.cfunc('f8(f8)')(lambda v: 2 * v))",
        "target.typing_context.resolve_function_type(np.sum, (types.int8[:],), {}).return_type",
        "target.target_context.get_value_type(types.unicode_type)",
        "len(numba.core.runtime.rtsys.meminfo_alloc(8).__class__.__name__)",
    ],
)
def test_after_a_hit_numba_knows_all_that_a_compile_teaches_it(asked, tmp_path):
    project = Project(tmp_path / "project", ADOPT + numba_programs.HEADER)
    target = "target = numba.core.registry.cpu_target"
    project.write(main=f"njit(lambda: 1)(); {target}; result = str({asked})")
    cold, warm = (project.run(ADOPT="1") for _ in range(2))
    assert (warm.result, warm.compiles) == (cold.result, 0)
    assert ("numba.np.arraymath" in warm.modules) == (asked != "1")
