"""What must change a kernel's key, and what must not. Real processes, exact counters."""

import numpy as np
from support.compare import Counter
from support.project import Project, define

LIBRARY = """
    import types

    GAIN = 2
    TABLE = np.array([1, 0, 2, 0])[::2]
    settings = types.ModuleType("settings")
    settings.BIAS = 7

    @gpu.jit(device=True)
    def inner(v, bias=1000):
        return v * GAIN + bias

    @jit
    def shared_with_the_cpu(v):
        return v + 100

    def make(k):
        return gpu.jit(device=True)(lambda v: v * k)

    STEPS = (make(3),)
    """

MAIN = """
    import library, logging
    from library import settings

    LOG = logging.getLogger()

    @gpu.jit
    def callees(out):
        out[0] = library.inner(library.shared_with_the_cpu(1))

    @gpu.jit
    def through_tuple(out):
        out[0] = library.STEPS[0](1)

    @gpu.jit
    def strided(out):
        out[0] = library.TABLE[1]

    @gpu.jit(specialize=["verbose"])
    def through_alias(out, verbose=False):
        alias = settings
        if verbose:
            LOG.info("never")
        out[0] = alias.BIAS

    result = []
    for kernel in (callees, through_tuple, strided, through_alias):
        out = np.zeros(1, np.int64)
        if gpu.is_available("cuda"):
            kernel[1, 1](out)
        result.append([out[0], kernel.entry(out, arch=None if out[0] else "sm_90").ptx])
    """


def test_an_edit_recompiles_what_depends_on_it_and_nothing_else(project, tmp_path):
    project.write(library=LIBRARY, main=MAIN)
    before = project.run()
    assert before.counts == (4, 0)
    for old, new, index, value in [
        ("v + 100", "v + 200", 0, 1402),
        ("GAIN = 2", "GAIN = 3", 0, 1603),
        ("bias=1000", "bias=0", 0, 603),
        ("make(3)", "make(4)", 1, 4),
        ("2, 0]", "9, 0]", 2, 9),
        ("BIAS = 7", "BIAS = 8", 3, 8),
    ]:
        project.edit("library", old, new)
        run = project.run()
        changed = [a != b for a, b in zip(run.result, before.result, strict=True)]
        assert (run.counts, changed) == ((1, 3), [n == index for n in range(4)]), new
        assert run.result[index][0] == (value if before.result[index][0] else 0)
        before = run
    project.edit("library", "[1, 0, 9, 0]", "[1, 5, 9, 5]")
    project.edit("main", "@gpu.jit\ndef callees", "# Moved.\n@gpu.jit(fastmath=False)\ndef callees")
    moved = Project(project.folder.rename(tmp_path / "moved"))
    run = moved.run(PYTHONHASHSEED="5")
    assert (run.result, run.counts, run.compilers) == (before.result, (0, 4), [])


def test_the_guarded_and_fallback_versions_see_the_same_globals_until_recompile(cuda_gpu):
    names = {}
    kernel = define("K = 1\n@gpu.jit\ndef add(out, x): out[0] = x[0] + K", names).add
    out, x = np.zeros(1), np.full(1, 10.0)

    def results():
        kernel[1, 1](out, x)
        both = x.copy()
        kernel[1, 1](both, both)
        return out[0], both[0]

    kernel[1, 1](out, x)
    names["K"] = 2
    assert results() == (11, 11)
    counter = Counter()
    kernel.recompile()
    names["K"] = 3
    assert (results(), counter.compiles) == ((12, 12), 2)
