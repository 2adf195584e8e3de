"""Dispatches each operation of the IR on numbers to the code that emits it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warmjit._codegen.vulkan import floats, integers, numbers, quotients
from warmjit._codegen.vulkan.builder import FloatMode
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._program.types.model import BOOL, FLOAT16, FLOAT32, Scalar

#: A function that emits a call into `maths`. It takes the operation's name, the operands' types and
#: the operands, and returns the result with its type.
Library = Callable[[str, Sequence[Scalar], Sequence[Parts]], tuple[Scalar, Parts]]

_ON_FLOATS = floats.OPERATIONS | quotients.OPERATIONS
_STRUCTURAL: dict[str, Callable[..., Parts]] = {
    "complex": lambda real, imaginary: [*real, *imaginary],
    "real": lambda a: a[:1],
    "imag": lambda a: a[1:],
}


def operate(
    name: str, result: Scalar, types: Sequence[Scalar], operands: Sequence[Parts], library: Library
) -> Parts:
    """Emit an operation on operands of these types, and return its value as the type `result`."""
    first, values = types[0], [parts[0] for parts in operands]
    builder = values[0].builder
    if name in _STRUCTURAL:
        return _STRUCTURAL[name](*operands)
    if name == "bitcast":
        return numbers.bitcast(result, first, operands[0])
    # `at_run_time` needs no code, since float constants are opaque to the driver anyway.
    if name in ("pos", "at_run_time"):
        return numbers.cast(result, first, operands[0])
    if first is FLOAT16 and name == "fma":
        return builder.outlined("float16 fma", numbers.float16_fma, *values)
    if first.half:
        # float32 has so many more bits that rounding twice changes no sum, product or quotient.
        wide = [FLOAT32 if kind is first else kind for kind in types]
        inner = FLOAT32 if result.half else result
        widened = list(map(numbers.cast, wide, types, operands))
        return numbers.cast(result, inner, operate(name, inner, wide, widened, library))
    if first.integral and name in ("lshift", "rshift"):
        return [integers.wrapped(integers.shift(name, result, *values), result)]
    if first.integral and name in integers.INTRINSICS:
        bits = integers.INTRINSICS[name](*map(numbers.to_bits, types, values), first.bits)
        return [integers.wrapped(bits, result)]
    if first.integral and name in integers.OPERATIONS:
        value = integers.OPERATIONS[name](*values)
        if value.type is not BOOL:
            value = numbers.convert(result, first, integers.wrapped(value, first))
        return [value]
    table = integers.ON_BOOLS if first is BOOL else _ON_FLOATS if first.kind == "f" else {}
    is_fast = builder.float_mode is FloatMode.FAST and all(kind is FLOAT32 for kind in types)
    if is_fast and name in floats.APPROXIMATIONS:
        table = floats.APPROXIMATIONS
    if name in table:
        value = table[name](*values)
        return [numbers.convert(result, value.type, value)]
    return numbers.cast(result, *library(name, types, operands))
