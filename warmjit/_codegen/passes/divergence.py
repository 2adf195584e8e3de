"""Refuses a barrier that some of the threads it waits for could go around.

A thread that has left the kernel holds up no barrier, so an early `return` from it is fine, and
so is an `if` that the kernel ends with.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from warmjit._codegen.passes import paths
from warmjit._infer import ir
from warmjit._program import intrinsic_table

# How widely a value can differ: not at all, between blocks, or between threads.
_SAME, _BY_BLOCK, _BY_THREAD = 0, 1, 2
_REGISTERS = {"threadIdx": _BY_THREAD, "laneid": _BY_THREAD, "blockIdx": _BY_BLOCK}
_SPACES = {"local": _BY_THREAD, "shared": _BY_BLOCK, "dynamic": _BY_BLOCK}
#: How widely the conditions around each barrier may differ.
_BARRIERS = {
    name: _SAME if row.rule.barrier == "grid" else _BY_BLOCK
    for name, row in intrinsic_table.PRIMITIVES.items()
    if isinstance(row.rule, intrinsic_table.EffectRule) and row.rule.barrier
}

_State = dict[ir.Var, int]


class _Control(NamedTuple):
    """How widely it can differ whether a statement runs, and the condition to blame."""

    level: int
    cause: ir.Site | None = None

    def beside(self, *others: _Control) -> _Control:
        return max((self, *others), key=lambda control: control.level)


_EVERYONE = _Control(_SAME)


class _Divergent(Exception):
    """Its arguments are the barrier, and the control that it is under."""


class _Loop:
    def __init__(self) -> None:
        #: What holds for the rest of this lap, and for all later laps.
        self.lap = self.whole = _EVERYONE
        self.breaks: list[_State] = []
        self.continues: list[_State] = []


def check_barriers(root: ir.Function) -> None:
    try:
        if _has_barrier(root):
            _summarize({}, root, (_SAME,) * len(root.parameters), _EVERYONE, last=True)
    except _Divergent as found:
        raise _hang(*found.args) from None


def can_miss_barrier(root: ir.Function) -> bool:
    """Whether some threads of a block could leave the kernel, and others go on to a barrier."""
    try:
        if _has_barrier(root):
            _summarize({}, root, (_SAME,) * len(root.parameters), _EVERYONE, last=False)
    except _Divergent:
        return True
    return False


def is_barrier(node: ir.Stmt) -> bool:
    return isinstance(node, ir.Effect) and node.name in _BARRIERS


def _summarize(
    done: dict[Hashable, list[int]],
    function: ir.Function,
    levels: tuple[int, ...],
    control: _Control,
    last: bool,
) -> list[int]:
    """The level of each result. With `last`, the kernel ends when this call does."""
    key = (function, levels, control.level, last)
    if key not in done:
        walk = _Walk(done, function, last)
        while walk.stale:
            walk.stale, walk.returned = False, _EVERYONE
            walk.block(
                function.body, dict(zip(function.parameters, levels, strict=True)), control, last
            )
        done[key] = walk.results
    return done[key]


class _Walk:
    def __init__(self, done: dict[Hashable, list[int]], function: ir.Function, last: bool) -> None:
        self.results = [_SAME] * len(function.results)
        #: Whether a level that was read from `_ever` has risen since.
        self.stale = True
        self._done = done
        self._last = last
        self._loops: list[_Loop] = []
        #: What the returns so far make of the rest of a function that does not end the kernel.
        self.returned = _EVERYONE
        #: The highest level of each variable, for where it is not surely assigned.
        self._ever: _State = {}
        self._guessed: set[ir.Var] = set()
        #: What each loop reached when it was last visited, by its `id`. Levels only rise, so the
        #: next visit starts there. Otherwise each level of nesting would multiply the passes.
        self._heads: dict[int, tuple[_State, _Control]] = {}

    def _level(self, state: _State, *nodes: ir.Expr) -> int:
        level = _SAME
        for node in nodes:
            if isinstance(node, ir.Var):
                if node not in state:
                    self._guessed.add(node)
                level = max(level, state[node] if node in state else self._ever.get(node, _SAME))
            elif isinstance(node, ir.Register):
                level = max(level, _REGISTERS.get(node.name, _SAME))
            elif isinstance(node, ir.Buffer):
                level = max(level, _SPACES.get(node.space, _SAME))
            elif not isinstance(node, ir.Const):
                level = max(level, self._level(state, *ir.operands(node)))
            if level == _BY_THREAD:
                break
        return level

    def _set(self, state: _State, target: ir.Var, level: int, control: _Control) -> None:
        state[target] = level = max(level, control.level)
        if level > self._ever.get(target, _SAME):
            self._ever[target] = level
            self.stale |= target in self._guessed

    def block(
        self, block: list[ir.Stmt], state: _State, control: _Control, last: bool
    ) -> _State | None:
        """What holds at the end, if control gets there. Changes `state`."""
        control = self._now(control)
        for index, statement in enumerate(block):
            if isinstance(statement, (ir.Assign, ir.Load)):
                self._set(
                    state, statement.target, self._level(state, *ir.inputs(statement)), control
                )
            elif isinstance(statement, ir.Effect):
                self._effect(statement, state, control)
            elif isinstance(statement, (ir.Jump, ir.Return)):
                self._leave(statement, state, control)
                return None
            elif isinstance(statement, (ir.Call, ir.If, ir.Loop, ir.For)):
                rest = (each for each in block[index + 1 :] if not isinstance(each, ir.Line))
                following = next(rest, None)
                ends = self._last and isinstance(following, ir.Return) if following else last
                after = self._compound(statement, state, control, ends)
                if after is None:
                    return None
                state, control = after, self._now(control)
        return state

    def _now(self, control: _Control) -> _Control:
        return control.beside(self.returned, *(loop.lap for loop in self._loops))

    def _effect(self, effect: ir.Effect, state: _State, control: _Control) -> None:
        if control.level > _BARRIERS.get(effect.name, _BY_THREAD):
            raise _Divergent(effect, control)
        if effect.target:
            self._set(state, effect.target, _BARRIERS.get(effect.name, _BY_THREAD), control)

    def _leave(self, statement: ir.Jump | ir.Return, state: _State, control: _Control) -> None:
        if isinstance(statement, ir.Jump):
            loop = self._loops[-1]
            loop.lap = loop.lap.beside(control)
            if statement == ir.BREAK:
                loop.whole = loop.whole.beside(control)
            (loop.breaks if statement == ir.BREAK else loop.continues).append(state)
            return
        for index, value in enumerate(statement.values):
            self.results[index] = max(self.results[index], self._level(state, value), control.level)
        if not self._last:
            self.returned = self.returned.beside(control)
            for loop in self._loops:
                loop.whole = loop.whole.beside(control)

    def _compound(
        self, node: ir.Call | ir.If | ir.Loop | ir.For, state: _State, control: _Control, last: bool
    ) -> _State | None:
        if isinstance(node, ir.Call):
            levels = tuple(self._level(state, argument) for argument in node.arguments)
            results = _summarize(self._done, node.function, levels, control, last)
            for target, level in zip(node.targets, results, strict=True):
                self._set(state, target, level, control)
            return state
        if isinstance(node, ir.If):
            return self._if(node, state, control, last)
        if isinstance(node, ir.For):
            level = self._level(state, node.start, node.stop, node.step)
            control = control.beside(_Control(level, node.site))
            self._set(state, node.counter, level, control)
        loop, before = _Loop(), None
        reached, loop.whole = self._heads.get(id(node), ({}, _EVERYONE))
        state = {each: max(level, reached.get(each, _SAME)) for each, level in state.items()}
        self._loops.append(loop)
        while before != (state, loop.whole.level):
            before = (state, loop.whole.level)
            loop.lap, loop.breaks, loop.continues = loop.whole, [], []
            end = self.block(node.body, dict(state), control, False)
            state = _join([state, end, *loop.continues]) or {}
        self._loops.pop()
        self._heads[id(node)] = dict(state), loop.whole
        return _join([*loop.breaks, state if isinstance(node, ir.For) else None])

    def _if(self, node: ir.If, state: _State, control: _Control, last: bool) -> _State | None:
        inner = control.beside(_Control(self._level(state, node.test), node.site))
        laps, returned = [loop.lap for loop in self._loops], self.returned
        ends, reached = [], []
        for branch, other in ((node.then, node.otherwise), (node.otherwise, node.then)):
            self._set_jumps(returned, *laps)  # The jumps in one branch do not bear on the other.
            among = control if inner.level and self._ends_thread(other, last) else inner
            ends.append(self.block(branch, dict(state), among, last))
            reached.append([self.returned, *(loop.lap for loop in self._loops)])
        self._set_jumps(*map(_Control.beside, *reached))
        return _join(ends)

    def _set_jumps(self, returned: _Control, *laps: _Control) -> None:
        self.returned = returned
        for loop, lap in zip(self._loops, laps, strict=True):
            loop.lap = lap

    def _ends_thread(self, block: list[ir.Stmt], last: bool) -> bool:
        """Whether whoever enters `block` leaves the kernel without meeting a barrier."""
        end = block[-1] if block else None
        raises = isinstance(end, ir.Effect) and end.name == "fault"
        if not (last or raises or (self._last and isinstance(end, ir.Return))):
            return False
        inside = ir.Function("", [], [], block)
        jumps = any(isinstance(each, ir.Jump) for each in inside.statements)
        leaves_function = not self._last and any(
            isinstance(s, ir.Return) for s in inside.statements
        )
        return not (_has_barrier(inside) or (jumps and bool(self._loops)) or leaves_function)


def _has_barrier(function: ir.Function) -> bool:
    return any(map(is_barrier, ir.effects(function)))


def _join(states: list[_State | None]) -> _State | None:
    return paths.join(states, lambda _, first, second: max(first, second))


def _hang(barrier: ir.Effect, control: _Control) -> Exception:
    assert control.cause is not None
    snapshot, node = control.cause.snapshot, control.cause.node
    where = f"line {node.lineno}"
    if snapshot is not barrier.site.snapshot:
        where += f", in `{snapshot.__name__}`,"
    who = "threads" if control.level == _BY_THREAD else "blocks"
    what = f"this barrier can hang: the condition on {where} can differ between {who}."
    fix = (
        "move it out of that condition or loop; or `return` from the kernel in the threads that "
        "have no work; or have all threads agree, as with gpu.syncthreads_or(condition)."
    )
    return barrier.site.error(what, fix)
