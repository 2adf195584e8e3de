"""NVRTC is called in a way that makes it read no freed memory."""

import pytest

#: With these, glibc unmaps every block that is freed, so reading one crashes.
UNMAPPING = {
    "MALLOC_MMAP_THRESHOLD_": "0",
    "MALLOC_MMAP_MAX_": "60000",
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
}


@pytest.mark.parametrize("lineinfo", [False, True])
def test_a_compile_survives_an_allocator_that_unmaps(project, lineinfo):
    project.write(
        main=f"""
        @gpu.jit(lineinfo={lineinfo})
        def fill(x):
            x[gpu.grid(1)] = 1

        result = bool(fill.entry(np.zeros(1), arch="sm_90").cubin)
        """
    )
    report = project.run(**UNMAPPING)
    assert (report.result, report.compiles) == (True, 1)
