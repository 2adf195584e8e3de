"""Specializes and types a GPU function, and each device function for each way it is called."""

from __future__ import annotations

from collections.abc import Hashable

from warmjit._base.errors import CompileError, Refusal, message
from warmjit._base.timeline import span
from warmjit._infer import buffers, calls, expressions, ir, values
from warmjit._infer.frame import Frame, Instance
from warmjit._infer.statements import Body
from warmjit._program.architectures import GpuArch
from warmjit._program.snapshot import Snapshot
from warmjit._specialize.carrying import Variant
from warmjit._specialize.residual import specialize

_MAX_DEPTH = 24
#: Each call can ask for several more, so a few lines could otherwise stall the compiler.
_MAX_INSTANCES = 2000
#: With every call written out, as NVRTC would. It takes several seconds for this many.
_MAX_STATEMENTS = 200_000


class Inference:
    def __init__(self, variant: Variant, arch: GpuArch) -> None:
        options = variant.snapshot.function.options
        self.debug = bool(options["debug"])
        self.lineinfo = bool(options["lineinfo"])
        self.arch = arch
        self._root = variant
        self._instances: dict[Hashable, Instance] = {}
        self._failures: dict[Hashable, CompileError] = {}
        self._active: list[Snapshot] = []

    def run(self) -> list[Instance]:
        """The function's own instance, then those of all that it calls."""
        function = self._root.snapshot.function
        try:
            root = self.instantiate(self._root, function.name).function
        except Refusal as refusal:
            raise CompileError(message(function.where, refusal.what, refusal.fix)) from None
        if what := buffers.check_totals(root, self.arch):
            raise CompileError(message(function.where, what, "use smaller arrays."))
        sizes: dict[ir.Function, int] = {}
        for each in ir.functions(root):
            callees = (s.function for s in each.statements if isinstance(s, ir.Call))
            sizes[each] = len(each.statements) + sum(map(sizes.__getitem__, callees))
        if sizes[root] > _MAX_STATEMENTS:
            what = f"with its calls written out, it has over {_MAX_STATEMENTS} statements."
            raise CompileError(message(function.where, what, "call device functions from loops."))
        ir.notify_observers(ir.INFERENCE, root)
        by_function = {instance.function: instance for instance in self._instances.values()}
        return [by_function[each] for each in reversed(ir.functions(root))]

    def instantiate(self, variant: Variant, name: str) -> Instance:
        snapshot, key = variant.snapshot, variant.key()
        if key in self._failures:  # Its callers may try again, and theirs too.
            raise self._failures[key]
        if key in self._instances:
            return self._instances[key]
        self._admit(snapshot)
        callee = None if variant is self._root else snapshot.__name__
        with span("specialize", callee):
            residual = specialize(variant, kernel=True)
        if residual is None:
            what = f"the source of `{snapshot.__name__}` is missing or has changed."
            raise Refusal(what, "define it in a file, and import it again after editing.")
        frame = Frame(self, residual, expressions.lower)
        parameters = []
        for parameter in variant.parameters:
            kind = variant.types[parameter]
            assert kind is not None
            frame.env[parameter] = kind
            parameters += values.variables(values.variable(kind, parameter))
        for part in parameters:
            frame.require(residual.tree, getattr(part.type, "item", part.type))
        kernel = variant is self._root and not snapshot.function.device
        declared = (
            calls.declared_types(variant)[0] if "signature" in snapshot.function.options else None
        )
        self._active.append(snapshot)
        try:
            with span("infer", callee):
                result = Body(frame, declared).lower(residual.tree, kernel)
        except CompileError as error:
            self._failures[key] = error
            raise
        finally:
            self._active.pop()
        results = [part.type for part in values.leaves(values.variable(result, "result"))]
        function = ir.Function(
            name,
            parameters,
            results,
            frame.block,
            buffers=list(frame.buffers),
            positions=frame.positions,
            subdivides=frame.subdivides,
        )
        instance = self._instances[key] = Instance(
            residual, function, result, frozenset(frame.unified)
        )
        return instance

    def _admit(self, snapshot: Snapshot) -> None:
        name, function = f"`{snapshot.__name__}`", snapshot.function
        if snapshot in self._active:
            raise Refusal(f"{name} is recursive, which a kernel cannot be.", "use a loop.")
        if len(self._active) == _MAX_DEPTH:
            raise Refusal(
                f"calls nest more than {_MAX_DEPTH} deep.", "merge some of the functions."
            )
        if len(self._instances) == _MAX_INSTANCES:
            what = f"the kernel needs more than {_MAX_INSTANCES} specializations of its callees."
            raise Refusal(what, f"take names out of the `specialize` of {name}.")
        if function.variadic:
            raise Refusal(f"{name} takes `*args`.", "name each parameter.")
        if function.options.get("locals") or function.signatures or function.loop:
            what = f"{name} declares types, which a kernel cannot honour."
            raise Refusal(what, "write casts such as np.uint8(x) in its body instead.")
