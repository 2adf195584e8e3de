"""Makes any Vulkan device take the liberties with floats that some real driver may take.

Each liberty rewrites instructions as they are emitted, so it needs an empty cache.
"""

import itertools

import numpy as np
import pytest

from support.floats import both_precisions
from warmjit._codegen.vulkan import floats, quotients
from warmjit._codegen.vulkan.builder import SpirvBuilder
from warmjit._codegen.vulkan.spirv import LIBRARY
from warmjit._codegen.vulkan.values import Value
from warmjit._program.types.model import BOOL

#: Instructions that only move bits.
_MOVES = ("Bitcast", "Load", "Select")
_ROUNDINGS = [LIBRARY[name] for name in ("Floor", "Ceil", "Trunc", "RoundEven")]


def _is_float(value):
    return isinstance(value, Value) and value.type.kind == "f"


def _unit(a):
    """The bits of the least normal number."""
    return 1 << np.finfo(a.type.dtype).nmant


def _is_normal(a):
    return floats.magnitude(a) - _unit(a) < 2 ** (a.type.bits - 1) - 2 * _unit(a)


def _flushed(a):
    if not _is_float(a):
        return a
    sign = a.bits & 2 ** (a.type.bits - 1)
    return (floats.magnitude(a) < _unit(a)).select(sign, a.bits).view(a.type)


def _flush(compute, name, kind, *operands):
    if name in _MOVES:
        return compute(name, kind, *operands)
    return _flushed(compute(name, kind, *map(_flushed, operands)))


def _is_root(name, operands):
    return name == "ExtInst" and operands[1] == LIBRARY["Sqrt"]


def _misround(compute, name, kind, *operands):
    """Vulkan allows 2.5 ULPs in a quotient, and 2 more in a root."""
    result = compute(name, kind, *operands)
    is_root = _is_root(name, operands)
    if name != "FDiv" and not is_root:
        return result
    bits, steps = result.bits, 4 if is_root else 2
    is_up = ((bits ^ bits >> 7 ^ bits >> 23 ^ bits >> kind.bits - 10) & 1) > 0
    off = is_up.select(bits + steps, bits - steps).view(kind)
    return (_is_normal(result) & _is_normal(off)).select(off, result)


def _coarsen(compute, name, kind, *operands):
    """Vulkan asks no more of a quotient or a root in float64 than it does in float32."""
    result = compute(name, kind, *operands)
    if not (name == "FDiv" or _is_root(name, operands)) or kind.bits != 64:
        return result
    return _is_normal(result).select((result.bits ^ 0x5A5A5A5A).view(kind), result)


def _misjudge(compute, name, kind, *operands):
    """lavapipe 26 takes every float64 from 2**24 on to be whole already."""
    result = compute(name, kind, *operands)
    if name != "ExtInst" or operands[1] not in _ROUNDINGS or kind.bits != 64:
        return result
    return (operands[2].apply("FAbs") >= 2.0**24).select(operands[2], result)


def _fuse(compute, name, kind, *operands):
    """Adds back what the product and the sum lost, by Dekker's and Knuth's methods."""
    if name != "ExtInst" or operands[1] != LIBRARY["Fma"]:
        return compute(name, kind, *operands)

    def exact(name):
        return lambda a, b: floats.opaque(compute(name, kind, a, floats.opaque(b, 1)))

    def halves(a):
        head = (a.bits & -(1 << (np.finfo(kind.dtype).nmant + 2) // 2)).view(kind)
        return head, minus(a, head)

    plus, minus, times = map(exact, ("FAdd", "FSub", "FMul"))
    a, b, c = operands[2:]
    product = times(a, b)
    lost = compute("FNegate", kind, product)
    for x, y in itertools.product(halves(a), halves(b)):
        lost = plus(lost, times(x, y))
    total = plus(product, c)
    part = minus(total, product)
    lost = plus(lost, plus(minus(product, minus(total, part)), minus(c, part)))
    return _is_normal(lost).select(plus(total, lost), total)


def _regroup(monkeypatch):
    """Shows the driver's optimizer the zeros behind which the emitter hides each result."""
    read = SpirvBuilder.uniform

    def uniform(builder, word):
        return read(builder, word).like(0) if word in (2, 3) else read(builder, word)

    monkeypatch.setattr(SpirvBuilder, "uniform", uniform)


_REWRITES = {
    "flush": _flush,
    "misround": _misround,
    "coarsen": _coarsen,
    "misjudge": _misjudge,
    "fuse": _fuse,
}


def take(liberty, monkeypatch):
    """One of _REWRITES, or "regroup". Each applies around the earlier ones."""
    if liberty == "regroup":
        return _regroup(monkeypatch)
    if liberty in ("misround", "coarsen"):
        monkeypatch.setattr(
            quotients, "_rounds_by_itself", lambda builder: builder.constant(BOOL, False)
        )
    inner, rewrite = SpirvBuilder.compute, _REWRITES[liberty]
    monkeypatch.setattr(
        SpirvBuilder, "compute", lambda builder, *a: rewrite(inner.__get__(builder), *a)
    )


#: Values of the fixture `driver`: the device as it is, as rough as Vulkan allows, as GPUs tend to
#: be, and with nothing but the library's own pins to stop its optimizer.
DRIVERS = ["plain", "misround+flush", "misround+fuse+flush", "regroup"]


def everywhere(name, values, double=None, single=(), dtypes=(np.float64, np.float32)):
    """Runs a test for each value, precision and driver.

    A kernel takes a quarter of a second to compile, so most cases are long. The others are the
    `double` values (or all) on the device as it is, and the `single` values on a rough one.
    """
    quick = {(DRIVERS[0], dtypes[0]): values if double is None else double}
    quick[DRIVERS[1], dtypes[1]] = single
    cases = [
        pytest.param(value, *where, marks=() if value in quick.get(where, ()) else pytest.mark.long)
        for value in values
        for where in itertools.product(DRIVERS, dtypes)
    ]
    return pytest.mark.parametrize(f"{name}, driver, dtype", cases, indirect=["driver"])


def everywhere_at_length(test):
    test = pytest.mark.parametrize("driver", DRIVERS, indirect=True)(test)
    return pytest.mark.long(both_precisions(test))
