"""Frozen kernels, which need only the GPU's driver."""

import pytest
from support.frozen import COMPILERS

KERNELS = """
    from warmjit import gpu

    @gpu.jit(device=True)
    def twice(x):
        return 2 * x

    @gpu.jit(specialize=["n"])
    def add(out, x, n):
        i = gpu.grid(1)
        if i < len(out):
            out[i] = twice(x[i]) + n

    def added(x, n):
        out = gpu.device_array_like(x)
        add[2, 64](out, gpu.to_device(x), n)
        return out.copy_to_host().tolist()
    """


@pytest.mark.long
def test_kernels_are_frozen_for_each_architecture_without_a_gpu(freezer):
    start = "import numpy as np\nfrom ahead import add\nx = np.ones(4, 'f4')\n"
    warm_up = start + "add.precompile([(x, x, 1)], arch='sm_80')"
    freezer.freeze("ahead", KERNELS, warm_up, "--arch", "sm_90")
    shown = "print(*(add.entry(x, x, 1, arch=a).artifacts['ptx'].count(a.encode()) for a in ARCH))"
    assert freezer.run(f"{start}ARCH = 'sm_80', 'sm_90'\n{shown}") == ["1 1"]


@pytest.mark.long
def test_frozen_kernels_run_with_only_the_driver(freezer, any_real_gpu):
    device = any_real_gpu
    start = f"import numpy as np\nfrom on_{device} import *\nx = np.arange(3, dtype='f4')\n"
    ahead = "add.precompile([(x, x, 1)], arch='sm_75')\nadd.precompile([(x, x, 1)], arch='sm_90')"
    freezer.freeze(
        f"on_{device}", KERNELS, start + (ahead if device == "real_gpu" else "added(x, 1)")
    )
    lines = freezer.run(start + "print(added(x, 1), added(x, 1), added(x, 5))", COMPILERS)
    assert lines[-1] == "[1.0, 3.0, 5.0] [1.0, 3.0, 5.0] [5.0, 7.0, 9.0]"
    if device == "real_gpu":
        lines = freezer.run(start + "print(added(x.astype('i4'), 1))", hidden=())
        assert lines[-1] == "[1, 3, 5]"


@pytest.mark.long
def test_the_kernels_behind_a_device_array_are_frozen_too(freezer, any_real_gpu):
    package = """
        import numpy as np
        from warmjit import gpu

        def marked():
            x = gpu.to_device(np.zeros(3, "f4"))
            x[::2] = 7
            return x.copy_to_host().tolist()
        """
    name = f"marked_{any_real_gpu}"
    freezer.freeze(name, package, program := f"import {name}; print({name}.marked())")
    assert freezer.run(program)[-1] == "[7.0, 0.0, 7.0]"


@pytest.fixture(params=["real_gpu", "vulkan_gpu"])
def any_real_gpu(request):
    request.getfixturevalue(request.param)
    return request.param
