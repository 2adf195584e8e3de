"""numba's compiler pipeline, with one more pass that finds where different types are unified."""

from __future__ import annotations

from typing import Any

from numba.core import compiler, compiler_machinery, ir, typed_passes, types

from warmjit._specialize.narrowing import UNNAMED

#: The key, in a compile result's metadata, of the variables in which different types meet.
UNIFIED = "warmjit_unified"


def plain_type(kind: Any) -> Any:
    """Return a type without its literals, such as `int64` for `Literal[int](8)`, also in tuples."""
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.Tuple([plain_type(item) for item in kind])
    return types.unliteral(kind)


class _FindUnified(compiler_machinery.AnalysisPass):  # type: ignore[misc]
    """Finds the variables whose type is wider than that of some value assigned to them.

    Pruning a branch could narrow such a type, so unspecialized code might give other results.
    """

    _name = UNIFIED

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        """Store the variables' names in the metadata, and return that the IR is unchanged."""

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


def register() -> None:
    """Register the pass with numba, which accepts it only once."""
    compiler_machinery.register_pass(mutates_CFG=False, analysis_only=True)(_FindUnified)


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """The pipeline of each clone whose function does not name one of its own."""

    def define_pipelines(self) -> list[Any]:
        """Return numba's passes for nopython mode, with ours after type inference."""
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_FindUnified, typed_passes.NopythonTypeInference)
        passes.finalize()
        return [passes]
