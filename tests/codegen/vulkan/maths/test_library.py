"""What the library provides, and what it asks of a device."""

import pytest

from warmjit._codegen.vulkan import maths
from warmjit._infer import ir
from warmjit._program.types.model import COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT32, INT64


@pytest.mark.long
@pytest.mark.parametrize("kind, name", [key for key in maths._PLACES if key[0] in "fc"])
def test_single_precision_needs_no_float64(kind, name):
    first = FLOAT32 if kind == "f" else COMPLEX64
    twos = "pow atan2 hypot nextafter fmod remainder floordiv mod rect add sub mul truediv eq ne"
    others = {"ldexp": [INT32], "round_to": [INT64], "real_int_pow": [INT64]}
    types = [first, *others.get(name, [first] * (name in twos.split()))]
    for function in ir.functions(maths.implementation(name, types)):
        used = [*ir.expressions_in(function.body), *ir.targets_in(function.body)]
        assert FLOAT64 not in {each.type for each in used}, function.name


def test_what_the_emitter_has_natively_is_not_provided():
    assert maths.implementation("sqrt", [FLOAT64]) is None
    assert maths.implementation("mod", [INT64, INT64]) is None
    assert maths.implementation("exp", [FLOAT16]) is None
