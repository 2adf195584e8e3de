"""The intrinsics that hide constants from LLVM, and make signed integers wrap around.

Each is given llvmlite's builder for the function that numba is lowering, and touches no other.
"""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.extending import intrinsic

from warmjit._numba.compiler.hiding import hide
from warmjit._numba.compiler.signatures import plain_type

_ARITHMETIC = ("add", "sub", "mul")
_SHIFTS = ("shl", "ashr", "lshr")
_DIVISIONS = ("sdiv", "srem", "udiv", "urem")
#: The attributes that we set on llvmlite's objects: the number behind a hidden integer, and whether
#: a builder's arithmetic wraps around at present.
_NUMBER, _WRAPS = "warmjit_number", "warmjit_wraps"


def _type_hidden(typing: Any, value: Any) -> tuple[Any, Any]:
    kind = plain_type(value)
    return kind(kind), _lower_hidden


def _lower_hidden(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    result = hide(context, builder, signature.return_type, args[0])
    if isinstance(signature.return_type, types.Integer) and isinstance(args[0], llvm.Constant):
        setattr(result, _NUMBER, args[0])
    return result


def _type_hidden_offset(typing: Any, value: Any) -> tuple[Any, Any]:
    return types.int64(types.int64), _lower_hidden_offset


def _lower_hidden_offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.and_(hide(context, builder, types.int64, args[0]), args[0].type(2**63 - 1))


def _type_wrap_around(typing: Any) -> tuple[Any, Any]:
    return types.none(), _lower_wrap_around


def _lower_wrap_around(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Drop the promise not to overflow from the function's arithmetic, earlier and later."""
    if not hasattr(builder, _WRAPS):
        setattr(builder, _WRAPS, True)
        for block in builder.function.blocks:
            for each in block.instructions:
                if each.opname in _ARITHMETIC:
                    each.flags = []
        for names, emit in [(_ARITHMETIC, _wrap), (_SHIFTS, _shift), (_DIVISIONS, _divide)]:
            for name in names:
                setattr(builder, name, functools.partial(emit, builder, getattr(builder, name)))
    return context.get_dummy_value()


def _wrap(builder: Any, emit: Any, *args: Any, **kwargs: Any) -> Any:
    result = emit(*args, **kwargs)
    if getattr(builder, _WRAPS):
        result.flags = []
    return result


def _shift(builder: Any, emit: Any, value: Any, count: Any, *args: Any, **kwargs: Any) -> Any:
    """Reduce the count as the CPU's instruction does. LLVM leaves a longer shift undefined."""
    width = getattr(count.type, "width", None)
    if width in (8, 16, 32, 64):
        count = builder.and_(count, count.type(width - 1))
    return emit(value, count, *args, **kwargs)


def _divide(builder: Any, emit: Any, value: Any, divisor: Any, *args: Any, **kwargs: Any) -> Any:
    """Show LLVM a hidden divisor, so that it multiplies instead, and hide the result again."""
    number = getattr(divisor, _NUMBER, None)
    if number is None or number.constant in (0, -1):
        return emit(value, divisor, *args, **kwargs)
    return hide(None, builder, types.int64, emit(value, number, *args, **kwargs))


def _type_begin_index(typing: Any, container: Any) -> tuple[Any, Any]:
    return types.none(container), _lower_index_bound


def _type_end_index(typing: Any) -> tuple[Any, Any]:
    return types.none(), _lower_index_bound


def _lower_index_bound(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    if hasattr(builder, _WRAPS):
        setattr(builder, _WRAPS, not any(isinstance(each, types.Array) for each in signature.args))
    return context.get_dummy_value()


#: Returns a constant, such that numba sees no literal, and LLVM does not know its value.
hidden = intrinsic(_type_hidden)
#: The same for a part of an index that is not negative. LLVM is told that much.
hidden_offset = intrinsic(_type_hidden_offset)
#: Makes signed integers, and the counts of shifts, wrap around in the function that calls it.
wrap_around = intrinsic(_type_wrap_around)
#: These enclose the arithmetic of an index, and the first takes the container. If that is an array,
#: LLVM may assume that the index does not overflow, which it needs to vectorize a loop.
begin_index, end_index = intrinsic(_type_begin_index), intrinsic(_type_end_index)
