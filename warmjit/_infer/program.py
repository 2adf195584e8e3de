"""Drives inference: specializes and types a kernel, and each device function that it calls."""

from __future__ import annotations

from collections.abc import Hashable

from warmjit._base.errors import CompileError, Refusal, message
from warmjit._base.timeline import span
from warmjit._infer import buffers, calls, expressions, ir, values
from warmjit._infer.frame import Frame, Instance
from warmjit._infer.statements import BodyLowering
from warmjit._program.architectures import GpuArch
from warmjit._program.snapshot import Snapshot
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import specialize

_MAX_DEPTH = 24
#: Each instance can ask for several more, so without a limit a few lines could stall the compiler.
_MAX_INSTANCES = 2000
#: Counted with every call inlined, as NVRTC does. NVRTC takes several seconds for this many.
_MAX_STATEMENTS = 200_000


class Inference:
    """The inference of one kernel, and of its callees for each set of arguments that they get.

    The kernel's options `debug` and `lineinfo` apply to all its callees.
    """

    def __init__(self, partial: PartialApplication, arch: GpuArch) -> None:
        options = partial.snapshot.function.options
        self.debug = bool(options["debug"])
        self.lineinfo = bool(options["lineinfo"])
        self.arch = arch
        self._root = partial
        self._instances: dict[Hashable, Instance] = {}
        self._failures: dict[Hashable, CompileError] = {}
        self._active: list[Snapshot] = []

    def run(self) -> list[Instance]:
        """Return the root function's instance, followed by those of all that it calls."""
        function = self._root.snapshot.function
        try:
            root = self.instantiate(self._root, function.name).function
        except Refusal as refusal:
            raise CompileError(message(function.where, refusal.what, refusal.fix)) from None
        if what := buffers.check_totals(root, self.arch):
            raise CompileError(message(function.where, what, "use smaller arrays."))
        if _inlined_size(root) > _MAX_STATEMENTS:
            what = f"with its calls written out, it has over {_MAX_STATEMENTS} statements."
            raise CompileError(message(function.where, what, "call device functions from loops."))
        ir.notify_observers(ir.INFERENCE, root)
        by_function = {instance.function: instance for instance in self._instances.values()}
        return [by_function[each] for each in reversed(ir.functions(root))]

    def instantiate(self, partial: PartialApplication, name: str) -> Instance:
        """Return the instance for these types and constants, inferring it on the first request.

        `name` becomes the name of its IR function. A `Refusal` from here has no location yet, so
        that the caller can point at the call.
        """
        snapshot, key = partial.snapshot, partial.key()
        if key in self._failures:  # Retries by each level of callers would otherwise multiply.
            raise self._failures[key]
        if key in self._instances:
            return self._instances[key]
        self._admit(snapshot)
        callee = None if partial is self._root else snapshot.__name__
        with span("specialize", callee):
            try:
                residual = specialize(partial, kernel=True)
            except Refusal as refusal:
                what = f"the source of `{snapshot.__name__}` is missing or has changed, and "
                raise Refusal(what + refusal.what, refusal.fix) from refusal
        assert residual is not None
        frame = Frame(self, residual, expressions.lower)
        parameters = _declare_parameters(frame, partial)
        kernel = partial is self._root and not snapshot.function.device
        has_signature = "signature" in snapshot.function.options
        declared = calls.declared_types(partial)[0] if has_signature else None
        self._active.append(snapshot)
        try:
            with span("infer", callee):
                result = BodyLowering(frame, declared).lower(residual.tree, kernel)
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
        """Refuse a function that a kernel cannot call, or a call that passes a limit."""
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


def _declare_parameters(frame: Frame, partial: PartialApplication) -> list[ir.Var]:
    """Give the frame the type of each parameter, and return the parameters' IR variables."""
    parameters = []
    for name in partial.parameters:
        kind = partial.types[name]
        assert kind is not None
        frame.env[name] = kind
        parameters += values.variables(values.variable(kind, name))
    for leaf in parameters:
        item = leaf.type.item if isinstance(leaf.type, ir.Pointer) else leaf.type
        frame.require(frame.residual.tree, item)
    return parameters


def _inlined_size(root: ir.Function) -> int:
    """Return the number of statements that a kernel has once every call is inlined."""
    sizes: dict[ir.Function, int] = {}
    for function in ir.functions(root):
        callees = (each.function for each in function.statements if isinstance(each, ir.Call))
        sizes[function] = len(function.statements) + sum(sizes[callee] for callee in callees)
    return sizes[root]
