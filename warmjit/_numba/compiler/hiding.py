"""Hides values from LLVM's optimizer, which then cannot compute with them ahead of time."""

from __future__ import annotations

from typing import Any

from llvmlite import ir as llvm
from numba.core import types
from numba.extending import intrinsic

_ZERO = "warmjit.zero"


def _type_at_run_time(context: Any, value: Any) -> tuple[Any, Any]:
    kind = types.unliteral(value)
    return kind(kind), _lower_at_run_time


def _lower_at_run_time(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return hide(context, builder, signature.return_type, args[0])


def hide(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Return `value`, of numba type `kind`, such that LLVM knows none of its numbers or items."""
    if isinstance(kind, types.BaseTuple):
        for index, item in enumerate(kind):
            hidden = hide(context, builder, item, builder.extract_value(value, index))
            value = builder.insert_value(value, hidden, index)
    elif isinstance(kind, types.Complex):
        value = hide(context, builder, types.UniTuple(kind.underlying_float, 2), value)
    elif isinstance(kind, types.Array):
        index = context.data_model_manager[kind].get_field_position("data")
        data = builder.extract_value(value, index)
        address = builder.xor(builder.ptrtoint(data, llvm.IntType(64)), _unknown_zero(builder))
        value = builder.insert_value(value, builder.inttoptr(address, data.type), index)
    elif isinstance(kind, (types.Number, types.Boolean)):
        width = getattr(value.type, "width", None) or 8 * context.get_abi_sizeof(value.type)
        bits = builder.bitcast(value, llvm.IntType(width))
        zero = builder.trunc(_unknown_zero(builder), bits.type)
        value = builder.bitcast(builder.xor(bits, zero), value.type)
    return value


def _unknown_zero(builder: Any) -> Any:
    # LLVM may not assume the value of a weak symbol, so it cannot see through `x ^ zero`.
    zero = builder.module.globals.get(_ZERO)
    if zero is None:
        zero = llvm.GlobalVariable(builder.module, llvm.IntType(64), _ZERO)
        zero.initializer, zero.linkage = llvm.IntType(64)(0), "weak"
    loaded = builder.load(zero)
    loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
    return loaded


#: The implementation of `vocabulary.at_run_time`, which returns its argument hidden.
at_run_time = intrinsic(_type_at_run_time)
