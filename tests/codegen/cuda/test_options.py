"""The options that only CUDA has."""

import re

import numpy as np
import pytest
from support.kernels import kernel_of

MOVED = """
    import os
    options = {name: True for name in os.environ["OPTIONS"].split()}

    @gpu.jit(**options)
    def kernel(x):
        x[0] = x[1]

    result = kernel.entry(np.ones(2), arch="sm_90").ptx
    """


@pytest.mark.parametrize(
    ("option", "counts"), [("", (0, 1)), ("debug", (1, 0)), ("lineinfo", (1, 0))]
)
def test_lines_are_in_the_key_only_where_the_code_names_them(project, option, counts):
    project.write(main=MOVED)
    assert [project.run(OPTIONS=option).counts for _ in range(2)] == [(1, 0), (0, 1)]
    project.edit("main", "import os", "import os\n\n")
    assert project.run(OPTIONS=option).counts == counts


def test_lineinfo_names_the_python_lines(project):
    project.folder = project.folder / 'a "quoted" földer'
    project.folder.mkdir()
    project.write(main=MOVED)
    ptx = project.run(OPTIONS="lineinfo").result
    (number,) = re.findall(r'\.file\s+(\d+) ".*quoted.*main\.py"', ptx)
    assert re.search(rf"\.loc\s+{number} 10 .*\n(?:(?!\s*\.loc).*\n)*\s*st\.global", ptx)


HUNGRY = """
    mine = gpu.local.array(48, np.float64)
    for k in range(48):
        mine[k] = x[k * n]
    gpu.syncthreads()
    for k in range(48):
        x[k * n] = mine[k] * mine[47 - k]
    """


def test_registers_and_spills():
    def report(options):
        return kernel_of("x, n", HUNGRY, options).entry(np.zeros(1), 1, arch="sm_90").report

    free = report("")
    assert free["registers"] > 96 and free["spill_bytes"] == free["local_bytes"] == 0
    for options, most in [
        ("max_registers=40", 40),
        ("launch_bounds=(512, 2)", 64),
        ("launch_bounds=256, max_registers=32", 32),
        ("launch_bounds=1024, max_registers=200", 64),
    ]:
        capped = report(options)
        assert (
            capped["registers"] <= most and capped["local_bytes"] >= capped["spill_bytes"] / 2 > 0
        )
