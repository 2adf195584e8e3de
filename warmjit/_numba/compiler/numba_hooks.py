"""What warmjit adds to numba's compiler: an analysis pass and an intrinsic."""

from __future__ import annotations

from typing import Any

from llvmlite import ir as llvm
from numba.core import compiler, compiler_machinery, ir, typed_passes, types
from numba.extending import intrinsic

from warmjit._specialize.narrowing import UNNAMED

#: The key, in a compile result's metadata, of the variables in which different types meet.
UNIFIED = "warmjit_unified"
_ZERO = "warmjit.zero"


def plain_type(kind: Any) -> Any:
    """`int64` for `Literal[int](8)`, also inside tuples."""
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.Tuple([plain_type(item) for item in kind])
    return types.unliteral(kind)


class _FindUnified(compiler_machinery.AnalysisPass):  # type: ignore[misc]
    _name = UNIFIED

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        def type_of(variable: Any) -> Any:
            return plain_type(state.typemap[variable.name])

        unified = set()
        for block in state.func_ir.blocks.values():
            for assign in block.find_insts(ir.Assign):
                operation = getattr(assign.value, "op", None)
                result = type_of(assign.target)
                if operation == "phi":
                    incoming = [v for v in assign.value.incoming_values if v is not ir.UNDEFINED]
                    if any(type_of(value) != result for value in incoming):
                        unified.add(assign.target.unversioned_name)
                # A `cast` is a return. A container takes its type from all that is put in it.
                elif operation == "cast" and type_of(assign.value.value) != result:
                    unified.add(UNNAMED)
                elif isinstance(result, (types.List, types.Set, types.DictType, types.ListType)):
                    if not isinstance(assign.value, (ir.Arg, ir.Var)):
                        unified.add(UNNAMED)
        returned = {type_of(b.terminator.value) for b in _returning(state.func_ir)}
        yields = state.func_ir.is_generator
        state.metadata[UNIFIED] = unified | ({UNNAMED} if len(returned) > 1 or yields else set())
        return False


def _returning(func_ir: Any) -> list[Any]:
    return [block for block in func_ir.blocks.values() if isinstance(block.terminator, ir.Return)]


compiler_machinery.register_pass(mutates_CFG=False, analysis_only=True)(_FindUnified)


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_FindUnified, typed_passes.NopythonTypeInference)
        passes.finalize()
        return [passes]


def _type_at_run_time(context: Any, value: Any) -> tuple[Any, Any]:
    kind = types.unliteral(value)
    return kind(kind), _lower_at_run_time


def _lower_at_run_time(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return hide(context, builder, signature.return_type, args[0])


def hide(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """`value`, of the numba type `kind`, with its numbers or its array's items unknown to LLVM."""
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


at_run_time = intrinsic(_type_at_run_time)
