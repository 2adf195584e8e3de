"""Points-to analysis: finds the arrays that each pointer can lead into.

It tells which arguments a kernel writes, and which sides of an assignment could overlap. On its way
it refuses writes to constant arrays, atomics on local arrays, and the return of a local array.
"""

from __future__ import annotations

import itertools

from warmjit._infer import ir
from warmjit._program.intrinsic_table import HINTED_STORES

#: A parameter of the kernel, or a buffer, that a pointer may point into.
Origin = ir.Var | ir.Buffer
#: An assignment's target and source. With no source, the risk is that the target interleaves.
Risk = tuple[Origin, Origin | None]
_Origins = frozenset[Origin]
_State = dict[ir.Var, _Origins]


def written_parameters(root: ir.Function) -> set[ir.Var]:
    """Return the pointer parameters whose arrays the kernel can write to."""
    return _analyze(root).written


def overlap_risks(root: ir.Function) -> dict[int, set[Risk]]:
    """Return what each `ir.OVERLAP_RISK` test asks about, over all calls, by the test's `id`."""
    return _analyze(root).risks


def _analyze(root: ir.Function) -> _KernelPointers:
    kernel = _KernelPointers()
    kernel.call(root, tuple(frozenset([parameter]) for parameter in root.parameters))
    return kernel


class _KernelPointers:
    """The points-to analysis of a kernel and its callees, and its findings."""

    def __init__(self) -> None:
        self.written: set[ir.Var] = set()
        self.risks: dict[int, set[Risk]] = {}
        self._done: dict[tuple[ir.Function, tuple[_Origins, ...]], list[_Origins]] = {}

    def call(self, function: ir.Function, arguments: tuple[_Origins, ...]) -> list[_Origins]:
        """Return the origins of a function's results, given those of its arguments."""
        if (function, arguments) not in self._done:
            body = _FunctionPointers(self, function)
            # A recursive call finds this entry. Its results are never pointers.
            self._done[function, arguments] = body.results
            body.block(function.body, dict(zip(function.parameters, arguments, strict=True)))
        return self._done[function, arguments]

    def write(self, origins: _Origins, site: ir.Site, atomic: bool) -> None:
        """Record a write through a pointer with these origins, or refuse it."""
        for origin in origins:
            if isinstance(origin, ir.Var):
                self.written.add(origin)
            elif origin.space in ("constant", "table"):
                fix = "pass the array to the kernel as an argument."
                raise site.error("this writes to a constant array.", fix)
            elif origin.space == "local" and atomic:
                fix = "assign to it: no other thread can see it."
                raise site.error("an atomic cannot work on a local array.", fix)


class _FunctionPointers:
    """The points-to analysis of one function, for one set of origins of its arguments."""

    def __init__(self, kernel: _KernelPointers, function: ir.Function) -> None:
        self.results = [_Origins()] * len(function.results)
        self._kernel = kernel
        self._function = function
        self._own = {buffer for buffer in function.buffers if buffer.space == "local"}
        #: The state that each loop's head has reached, by the loop's `id`. The next visit starts
        #: there. Otherwise each level of nesting would multiply the passes.
        self._heads: dict[int, _State] = {}
        self._jumps: dict[ir.Jump, _State] = {}

    def block(self, block: list[ir.Stmt], state: _State) -> _State:
        """Analyze a block, and return the state at its end. That is empty if it is unreachable."""
        for node in block:
            if isinstance(node, ir.Assign) and isinstance(node.target.type, ir.Pointer):
                state[node.target] = _origins(state, node.value)
            elif isinstance(node, ir.Store):
                self._kernel.write(_origins(state, node.address), node.site, atomic=False)
            elif isinstance(node, ir.Effect) and node.name.startswith("atomic."):
                self._kernel.write(_origins(state, node.operands[0]), node.site, atomic=True)
            elif isinstance(node, ir.Effect) and node.name in HINTED_STORES:
                self._kernel.write(_origins(state, node.operands[0]), node.site, atomic=False)
            elif isinstance(node, ir.Effect) and node.name == "external":
                reached = (origin for each in node.operands for origin in _origins(state, each))
                self._kernel.written.update(each for each in reached if isinstance(each, ir.Var))
            elif isinstance(node, ir.Call):
                arguments = tuple(_origins(state, argument) for argument in node.arguments)
                callee = self._function if node.function.is_caller else node.function
                results = self._kernel.call(callee, arguments)
                state.update(zip(node.targets, results, strict=True))
            elif isinstance(node, ir.If):
                if ir.is_overlap_risk(node):
                    self._record_risks(node, state)
                state = _join(self.block(node.then, dict(state)), self.block(node.otherwise, state))
            elif isinstance(node, (ir.Loop, ir.For)):
                state = self._loop(node, state)
            elif isinstance(node, ir.Jump):
                self._jumps[node] = _join(self._jumps[node], state)
                return {}
            elif isinstance(node, ir.Return):
                self._return(node, state)
                return {}
        return state

    def _record_risks(self, node: ir.If, state: _State) -> None:
        risks = self._kernel.risks.setdefault(id(node.test), set())
        for question in ir.operands(node.test):
            targets, *sources = (_origins(state, pointer) for pointer in ir.operands(question))
            risks.update(itertools.product(targets, sources[0] if sources else [None]))

    def _loop(self, node: ir.Loop | ir.For, state: _State) -> _State:
        outer, before = self._jumps, None
        head = _join(state, self._heads.get(id(node), {}))
        while head != before:
            before, self._jumps = head, {ir.BREAK: {}, ir.CONTINUE: {}}
            end = self.block(node.body, dict(head))
            head = self._heads[id(node)] = _join(head, _join(end, self._jumps[ir.CONTINUE]))
        breaks, self._jumps = self._jumps[ir.BREAK], outer
        return _join(breaks, head) if isinstance(node, ir.For) else breaks

    def _return(self, node: ir.Return, state: _State) -> None:
        for index, value in enumerate(node.values):
            self.results[index] |= _origins(state, value)
            if not self._own.isdisjoint(self.results[index]):
                fix = "declare it in the caller, and pass it in."
                raise node.site.error("a local array is gone once its function returns.", fix)


def _origins(state: _State, node: ir.Expr) -> _Origins:
    if not isinstance(node.type, ir.Pointer):
        return _Origins()
    if isinstance(node, ir.Var):
        return state.get(node, _Origins())
    if isinstance(node, ir.Buffer):
        return _Origins([node])
    parts = (node.base,) if isinstance(node, ir.Offset) else ir.operands(node)
    return _Origins().union(*(_origins(state, part) for part in parts))


def _join(first: _State, second: _State) -> _State:
    return second | {key: found | second.get(key, found) for key, found in first.items()}
