"""Calls and launches within `torch.compile`, whose tracer must stay out of warmjit's code."""

import importlib.util

import pytest
from support.project import ROOT, python

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

TRACER = """
def disable(function):
    def call(*args, **kwargs):
        entered.append(function.__name__)
        return function(*args, **kwargs)
    return call
entered = []
"""


@pytest.mark.parametrize("is_first", [True, False])
def test_the_tracer_is_disabled_whichever_is_imported_first(project, vulkan_gpu, is_first):
    (project.folder / "torch").mkdir()
    (project.folder / "torch" / "__init__.py").touch()
    (project.folder / "torch" / "_dynamo.py").write_text(TRACER)
    project.write(
        main=f"""
        {"import torch._dynamo" * is_first}
        @gpu.jit
        def one(out):
            out[0] = 1
        import torch._dynamo
        one[1, 1](out := gpu.device_array(1))
        result = [out[0], torch._dynamo.entered]
        """
    )
    value, entered = project.run().result
    assert value == 1 and {"device_array", "_start", "__getitem__"} <= {*entered}


@needs_torch
def test_a_first_call_compiles_within_a_compiled_function(project):
    project.write(
        main="""
        import torch
        double = jit(lambda n: 2 * n)
        result = torch.compile(lambda x: (x + 1) * double(3), backend="eager")(torch.ones(2))
        """
    )
    assert project.run().result == [12, 12]


@needs_torch
def test_a_first_launch_compiles_within_a_compiled_function(project, real_gpu):
    project.write(
        main="""
        import torch
        @gpu.jit
        def double(out, x):
            out[gpu.grid(1)] = 2 * x[gpu.grid(1)]

        @torch.compile
        def model(x):
            out = torch.empty_like(x)
            double[1, 2](out, x + 1)
            double.forall(2, 2)(gpu.as_cuda_array(out), out)
            return out * 3
        result = [model(torch.ones(2, device="cuda")) for _ in range(3)]
        """
    )
    assert project.run().result == [[24, 24]] * 3


@needs_torch
def test_the_example_of_a_custom_operator(real_gpu):
    done = python(ROOT / "examples" / "torch_op.py")
    assert done.stdout == "36.0 [3.0, 12.0, 27.0]\n", done.stderr
