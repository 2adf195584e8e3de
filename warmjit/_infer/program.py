"""Drives inference: specializes and types a kernel, and each device function that it calls."""

from __future__ import annotations

from collections.abc import Hashable

from warmjit._base.errors import CompileError, Refusal, message
from warmjit._base.timeline import span
from warmjit._infer import buffers, calls, expressions, ir, values
from warmjit._infer.frame import Frame, Instance, NoResultYet
from warmjit._infer.statements import BodyLowering
from warmjit._program.architectures import CudaArch, GpuArch
from warmjit._program.snapshot import Snapshot
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import Residual, specialize

_MAX_DEPTH = 24
#: Each instance can ask for several more, so without a limit a few lines could stall the compiler.
_MAX_INSTANCES = 2000
#: Counted with every call inlined, as NVRTC does. NVRTC takes several seconds for this many.
_MAX_STATEMENTS = 200_000
#: How often a recursive function's result may widen.
_MAX_PASSES = 8


class _Activation:
    """The state of a function that is being inferred."""

    is_recursive = False
    #: What its recursive calls lead to, once a pass has given its result a type.
    guess: Instance | None = None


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
        self._active: dict[Hashable, _Activation] = {}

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
        return [by_function[each] for each in reversed(ir.functions(root)) if not each.is_caller]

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
        if key in self._active:
            return self._recursion(key, snapshot)
        self._admit(snapshot)
        callee = None if partial is self._root else snapshot.__name__
        with span("specialize", callee):
            try:
                residual = specialize(partial, kernel=True)
            except Refusal as refusal:
                what = f"the source of `{snapshot.__name__}` is missing or has changed, and "
                raise Refusal(what + refusal.what, refusal.fix) from refusal
        assert residual is not None
        self._active[key] = activation = _Activation()
        try:
            with span("infer", callee):
                instance = self._instances[key] = self._infer(residual, name, activation)
        except CompileError as error:
            self._failures[key] = error
            raise
        finally:
            del self._active[key]
        return instance

    def _infer(self, residual: Residual, name: str, activation: _Activation) -> Instance:
        """Lower a function. If it is recursive, repeat that until its result's type settles."""
        partial = residual.partial
        function = partial.snapshot.function
        kernel = partial is self._root and not function.device
        declared = calls.declared_types(partial)[0] if "signature" in function.options else None
        for _ in range(_MAX_PASSES):
            frame = Frame(self, residual, expressions.lower)
            parameters = _declare_parameters(frame, partial)
            result = BodyLowering(frame, declared).lower(residual.tree, kernel)
            results = [part.type for part in values.leaves(values.variable(result, "result"))]
            lowered = ir.Function(
                name,
                parameters,
                results,
                frame.block,
                buffers=list(frame.buffers),
                positions=frame.positions,
                subdivides=frame.subdivides,
            )
            instance = Instance(residual, lowered, result, frozenset(frame.unified))
            guess = activation.guess
            if activation.is_recursive and not frame.can_return:
                what = "this function calls itself on every path."
                raise frame.error(residual.tree, what, "add a case in which it returns.")
            if not activation.is_recursive or (guess and guess.result == result):
                return instance
            if kernel or any(isinstance(each, ir.Pointer) for each in results):
                break
            stand_in = ir.Function(name, parameters, results, [], is_caller=True)
            activation.guess = instance._replace(function=stand_in)
        what = "a recursive function must be a device function, and return numbers of fixed types."
        raise frame.error(residual.tree, what, "use a loop.")

    def _recursion(self, key: Hashable, snapshot: Snapshot) -> Instance:
        """Return what a function's call of itself leads to."""
        name = f"`{snapshot.__name__}`"
        if not isinstance(self.arch, CudaArch):
            raise Refusal(f"{name} is recursive, which Vulkan does not allow.", "use a loop.")
        if key != next(reversed(self._active)):
            what = f"{name} is recursive by way of another function."
            raise Refusal(what, "merge them into one function that calls itself, or use a loop.")
        activation = self._active[key]
        activation.is_recursive = True
        if activation.guess is None:
            raise NoResultYet
        return activation.guess

    def _admit(self, snapshot: Snapshot) -> None:
        """Refuse a function that a kernel cannot call, or a call that passes a limit."""
        name, function = f"`{snapshot.__name__}`", snapshot.function
        if len(self._active) == _MAX_DEPTH:
            raise Refusal(
                f"calls nest more than {_MAX_DEPTH} deep.", "merge some of the functions."
            )
        if len(self._instances) == _MAX_INSTANCES:
            what = f"the kernel needs more than {_MAX_INSTANCES} specializations of its callees."
            raise Refusal(what, f"take names out of the `specialize` of {name}.")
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
