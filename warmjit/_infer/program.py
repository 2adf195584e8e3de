"""Specializes and types a GPU function, and each device function for each way it is called."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from warmjit._errors import CompileError, Refusal, message
from warmjit._infer import calls, ir
from warmjit._infer.frame import Frame
from warmjit._infer.statements import Body
from warmjit._program.snapshot import Snapshot
from warmjit._specialize.carrying import Variant
from warmjit._specialize.residual import Residual, specialize

_MAX_DEPTH = 24


class Instance(NamedTuple):
    #: What its caller calls it.
    name: str
    residual: Residual
    function: ir.Function
    #: The variables in which values of different types meet.
    unified: frozenset[str]


class Inference:
    def __init__(self) -> None:
        self._instances: dict[Hashable, Instance] = {}
        self._active: list[Snapshot] = []

    def run(self, variant: Variant) -> list[Instance]:
        """The function's own instance, then those of all that it calls."""
        function = variant.snapshot.function
        try:
            root = self._instantiate(variant, function.name, kernel=not function.device)
        except Refusal as refusal:
            raise CompileError(message(function.where, refusal.what, refusal.fix)) from None
        by_function = {instance.function: instance for instance in self._instances.values()}
        used = [by_function[each] for each in reversed(ir.functions(root))]
        total, limit = shared_bytes(root), calls.MAX_BYTES["shared"]
        if total > limit:
            what = f"its shared arrays and its callees' take {total} bytes; the limit is {limit}."
            raise CompileError(message(function.where, what, "use smaller shared arrays."))
        return used

    def _instantiate(self, variant: Variant, name: str, kernel: bool = False) -> ir.Function:
        snapshot, key = variant.snapshot, variant.key()
        if key in self._instances:
            return self._instances[key].function
        if snapshot in self._active:
            raise Refusal(
                f"`{snapshot.__name__}` is recursive, which a kernel cannot be.", "use a loop."
            )
        if len(self._active) == _MAX_DEPTH:
            raise Refusal(
                f"calls nest more than {_MAX_DEPTH} deep.", "merge some of the functions."
            )
        if snapshot.function.variadic:
            raise Refusal(f"`{snapshot.__name__}` takes `*args`.", "name each parameter.")
        if snapshot.function.options.get("locals") or snapshot.function.options.get("signatures"):
            what = f"`{snapshot.__name__}` declares types, which a kernel cannot honour."
            raise Refusal(what, "write casts such as np.uint8(x) in its body instead.")
        residual = specialize(variant, kernel=True)
        if residual is None:
            what = f"the source of `{snapshot.__name__}` is missing or has changed."
            raise Refusal(what, "define it in a file, and import it again after editing.")
        frame = Frame(residual, self._instantiate)
        parameters = [ir.Var(t, n) for n in variant.parameters if (t := variant.types[n])]
        frame.env = {parameter.name: parameter.type for parameter in parameters}
        body = Body(frame)
        self._active.append(snapshot)
        result = body.lower(residual.tree, kernel)
        self._active.pop()
        function = ir.Function(name, parameters, frame.block, result, list(frame.buffers))
        self._instances[key] = Instance(name, residual, function, frozenset(frame.unified))
        return function


def shared_bytes(root: ir.Function) -> int:
    return calls.bytes_in("shared", ir.shared_buffers(root))
