"""One grammar of signatures serves the CPU and kernels. Each target then judges the types."""

import numba
import numpy as np
import pytest

from warmjit import ConfigError, jit
from warmjit._numba import arguments, declared
from warmjit._program import signatures

types = numba.types
#: Each spelling, the type that it means on the CPU, and what a kernel checks or converts.
SPELLINGS = [
    ("float32", types.float32, ("float32", -1)),
    ("types.float32", types.float32, ("float32", -1)),
    ("f8", types.float64, ("float64", -1)),
    ("double", types.float64, ("float64", -1)),
    ("float", types.float64, ("float64", -1)),
    ("float_", types.float32, ("float32", -1)),
    ("int", types.int64, ("int64", -1)),
    ("intc", types.int32, ("int32", -1)),
    ("byte", types.uint8, ("uint8", -1)),
    ("char", types.int8, ("int8", -1)),
    ("boolean", types.boolean, ("bool", -1)),
    ("b1", types.boolean, ("bool", -1)),
    ("c8", types.complex64, ("complex64", -1)),
    ("float16", types.float16, ("float16", -1)),
    ("types.float32[:]", types.float32[:], ("float32", 1)),
    ("int[::1]", types.int64[::1], ("int64", 1)),
    ("f4[:, ::1]", types.float32[:, ::1], ("float32", 2)),
    ("f4[::1, :, :]", types.float32[::1, :, :], ("float32", 3)),
    ("f4[::2]", types.float32[:], ("float32", 1)),
    ("none", types.none, None),
    ("UniTuple(i8, 2)", types.UniTuple(types.int64, 2), None),
    ("Tuple([f8[:], size_t])", types.Tuple([types.float64[:], types.size_t]), None),
    ("Array(f8, 1, 'C', readonly=True)", types.Array(types.float64, 1, "C", readonly=True), None),
    ("types.CPointer(types.f4)", types.CPointer(types.float32), None),
    (types.uint16, types.uint16, ("uint16", -1)),
    (types.float32[:, :], types.float32[:, :], ("float32", 2)),
    (types.unicode_type, types.unicode_type, None),
]


def decorate(signature, target):
    return jit(signature, target=target)(lambda v: None)


@pytest.mark.parametrize(("spelling", "on_cpu", "in_kernel"), SPELLINGS, ids=str)
def test_a_spelling_means_the_same_on_both_targets(spelling, on_cpu, in_kernel):
    if isinstance(spelling, str):
        with_result, without = f"void({spelling})", [f" ({spelling},)", f"{spelling},"]
    else:
        with_result, without = types.void(spelling), [(spelling,)]
    for signature in (with_result, *without):
        found = declared.parse(signature, 1)
        assert arguments.numba_type(found.arguments[0]) == on_cpu
        assert found.returns == ((None,) if signature is with_result else ())
        assert signatures.parse(signature, 1) == ((None, in_kernel),)


@pytest.mark.parametrize(
    ("name", "accepts", "refuses", "error"),
    [
        ("bfloat16", signatures, "cpu", "no type on the CPU"),
        ("unicode_type", declared, "cuda", "no type that a kernel takes"),
        ("voidptr", declared, "cuda", "no type that a kernel takes"),
    ],
)
def test_a_target_refuses_the_types_of_the_other(name, accepts, refuses, error):
    assert accepts.parse(f"void({name})", 1)
    with pytest.raises(ConfigError, match=f"names `{name}`, which is {error}"):
        decorate(f"void({name})", refuses)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("signature", "error"),
    [
        ("void(f8, f8)", "has 2 parameters, not 1"),
        ("void(f8", "is not a signature"),
        ("void(f8.dtype)", "is not a signature"),
        ("void(real[:])", "names `real`, which is no type"),
        ([3], "is not a signature"),
        ((np.float64,), "is not one of numba's types"),
    ],
)
def test_both_targets_refuse_what_is_no_signature(target, signature, error):
    with pytest.raises(ConfigError, match=f"(?s){error}.*Fix: "):
        decorate(signature, target)


def test_common_signatures_need_no_numba(project):
    project.write(
        main="""
        signature = "types.f4(types.float32[:, ::1], int, UniTuple(boolean, 2))"
        gpu.jit(signature, device=True)(lambda x, n, flags: n)
        result = jit(signature)(lambda x, n, flags: n)(np.ones((2, 2), "f4"), 3, (True, False))
        """
    )
    cold, warm = project.run(), project.run()
    assert (cold.result, warm.result, warm.compilers) == (3, 3, [])
