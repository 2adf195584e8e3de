"""Divergence analysis: finds the barriers that some of the threads that they wait for could skip.

Each value and each condition gets a level, which says how widely it can differ within a launch. A
barrier is divergent under a condition that can differ among the threads that it joins. A thread
that has left the kernel holds up no barrier, so an early `return` from the kernel does not count,
nor does an `if` that the kernel ends with.

Whether the threads do differ mostly depends on the data, as in a block-stride loop. So a barrier is
refused only where they are certain to.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from warmjit._codegen.passes import paths
from warmjit._codegen.passes.neighbours import Neighbours
from warmjit._infer import ir
from warmjit._program import intrinsic_table

# How widely a value can differ: not at all, between blocks, or between threads.
_SAME, _BY_BLOCK, _BY_THREAD = 0, 1, 2
#: The level of a condition that is certain to differ between neighbouring threads.
_SPLIT = 3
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
    """How widely it can differ whether a statement runs, and the condition that causes this."""

    level: int
    cause: ir.Site | None = None

    def combine(self, *others: _Control) -> _Control:
        """Return whichever of this control and `others` differs most widely."""
        return max((self, *others), key=lambda control: control.level)


_UNIFORM = _Control(_SAME)


class _Divergent(Exception):
    """Ends the analysis at a barrier that some threads could skip."""

    def __init__(self, barrier: ir.Effect, control: _Control) -> None:
        super().__init__()
        self.barrier = barrier
        self.control = control


class _Search(NamedTuple):
    """The state that the analyses of a kernel and its callees share."""

    #: The lowest level of control at which a divergent barrier ends the search.
    least: int
    #: The levels of the results of each call that has been analyzed.
    done: dict[Hashable, list[int]]


class _LoopJumps:
    """The effects of the jumps that the analysis has met in one loop."""

    def __init__(self) -> None:
        #: The control that jumps impose on the rest of this iteration, and on all later iterations.
        self.iteration = self.later_iterations = _UNIFORM
        self.breaks: list[_State] = []
        self.continues: list[_State] = []


def check_barriers(root: ir.Function) -> None:
    """Raise a `CompileError` at the first barrier that is certain to be divergent."""
    if found := _first_divergent(root, _SPLIT, last=True):
        raise _hang(found.barrier, found.control)


def can_diverge(root: ir.Function) -> bool:
    """Whether some threads could skip a barrier, other than by leaving the kernel."""
    return bool(_first_divergent(root, _BY_BLOCK, last=True))


def can_miss_barrier(root: ir.Function) -> bool:
    """Whether some threads of a block could skip a barrier, if only by leaving the kernel."""
    return bool(_first_divergent(root, _BY_BLOCK, last=False))


def _first_divergent(root: ir.Function, least: int, last: bool) -> _Divergent | None:
    """Return the first divergent barrier whose condition has at least this level."""
    try:
        if _has_barrier(root):
            _summarize(_Search(least, {}), root, (_SAME,) * len(root.parameters), _UNIFORM, last)
    except _Divergent as found:
        return found
    return None


def is_barrier(node: ir.Stmt) -> bool:
    """Whether a statement is a barrier for a block or for the whole grid."""
    return isinstance(node, ir.Effect) and node.name in _BARRIERS


def _summarize(
    search: _Search,
    function: ir.Function,
    levels: tuple[int, ...],
    control: _Control,
    last: bool,
) -> list[int]:
    """Analyze one call, and return the level of each result.

    `levels` are those of the arguments. `last` says that the thread ends when this call does.
    """
    key, done = (function, levels, control.level, last), search.done
    if key not in done:
        done[key] = [_BY_THREAD] * len(function.results)  # For a recursive call.
        analysis = _DivergenceAnalysis(search, function, last)
        while analysis.stale:
            analysis.stale, analysis.returned = False, _UNIFORM
            analysis.block(
                function.body, dict(zip(function.parameters, levels, strict=True)), control, last
            )
        done[key] = analysis.results
    return done[key]


class _DivergenceAnalysis:
    """The analysis of one function for one set of argument levels. It is repeated while `stale`."""

    def __init__(self, search: _Search, function: ir.Function, last: bool) -> None:
        self.results = [_SAME] * len(function.results)
        #: Whether a level that was read from `_ever` has risen since.
        self.stale = True
        self._search = search
        self._function = function
        self._neighbours = Neighbours(function)
        self._last = last
        self._loops: list[_LoopJumps] = []
        #: The control that the returns so far impose on the rest, unless they end the thread.
        self.returned = _UNIFORM
        #: The highest level of each variable, which serves where some path has not assigned it.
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
        state[target] = level = min(max(level, control.level), _BY_THREAD)
        if level > self._ever.get(target, _SAME):
            self._ever[target] = level
            self.stale |= target in self._guessed

    def block(
        self, block: list[ir.Stmt], state: _State, control: _Control, last: bool
    ) -> _State | None:
        """Analyze a block, and return the levels at its end, or None if control cannot get there.

        This changes `state`. `last` says that the thread ends when the block does.
        """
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
                ends = (self._last and isinstance(following, ir.Return)) if following else last
                after = self._compound(statement, state, control, ends)
                if after is None:
                    return None
                state, control = after, self._now(control)
        return state

    def _now(self, control: _Control) -> _Control:
        """Return `control`, combined with what the jumps and returns so far impose."""
        return control.combine(self.returned, *(loop.iteration for loop in self._loops))

    def _effect(self, effect: ir.Effect, state: _State, control: _Control) -> None:
        if (
            control.level > _BARRIERS.get(effect.name, _SPLIT)
            and control.level >= self._search.least
        ):
            raise _Divergent(effect, control)
        if effect.target:
            self._set(state, effect.target, _BARRIERS.get(effect.name, _BY_THREAD), control)

    def _leave(self, statement: ir.Jump | ir.Return, state: _State, control: _Control) -> None:
        if isinstance(statement, ir.Jump):
            loop = self._loops[-1]
            loop.iteration = loop.iteration.combine(control)
            if statement == ir.BREAK:
                loop.later_iterations = loop.later_iterations.combine(control)
            (loop.breaks if statement == ir.BREAK else loop.continues).append(state)
            return
        for index, value in enumerate(statement.values):
            self.results[index] = max(self.results[index], self._level(state, value), control.level)
        if not self._last:
            self.returned = self.returned.combine(control)
            for loop in self._loops:
                loop.later_iterations = loop.later_iterations.combine(control)

    def _compound(
        self, node: ir.Call | ir.If | ir.Loop | ir.For, state: _State, control: _Control, last: bool
    ) -> _State | None:
        if isinstance(node, ir.Call):
            levels = tuple(self._level(state, argument) for argument in node.arguments)
            callee = self._function if node.function.is_caller else node.function
            results = _summarize(self._search, callee, levels, control, last)
            for target, level in zip(node.targets, results, strict=True):
                self._set(state, target, level, control)
            return state
        if isinstance(node, ir.If):
            return self._if(node, state, control, last)
        if isinstance(node, ir.For):
            level = self._level(state, node.start, node.stop, node.step)
            control = control.combine(_Control(level, node.site))
            self._set(state, node.counter, level, control)
        loop, before = _LoopJumps(), None
        reached, loop.later_iterations = self._heads.get(id(node), ({}, _UNIFORM))
        state = {each: max(level, reached.get(each, _SAME)) for each, level in state.items()}
        self._loops.append(loop)
        while before != (state, loop.later_iterations.level):
            before = (state, loop.later_iterations.level)
            loop.iteration, loop.breaks, loop.continues = loop.later_iterations, [], []
            end = self.block(node.body, dict(state), control, False)
            state = _join([state, end, *loop.continues]) or {}
        self._loops.pop()
        self._heads[id(node)] = dict(state), loop.later_iterations
        return _join([*loop.breaks, state if isinstance(node, ir.For) else None])

    def _if(self, node: ir.If, state: _State, control: _Control, last: bool) -> _State | None:
        level = _SPLIT if self._neighbours.disagree_on(node.test) else self._level(state, node.test)
        inner = control.combine(_Control(level, node.site))
        iterations, returned = [loop.iteration for loop in self._loops], self.returned
        ends, reached = [], []
        for branch, other in ((node.then, node.otherwise), (node.otherwise, node.then)):
            # The jumps in one branch do not bear on the other.
            self._set_jumps(returned, *iterations)
            among = control if inner.level and self._ends_thread(other, last) else inner
            ends.append(self.block(branch, dict(state), among, last))
            reached.append([self.returned, *(loop.iteration for loop in self._loops)])
        self._set_jumps(*map(_Control.combine, *reached))
        return _join(ends)

    def _set_jumps(self, returned: _Control, *iterations: _Control) -> None:
        self.returned = returned
        for loop, iteration in zip(self._loops, iterations, strict=True):
            loop.iteration = iteration

    def _ends_thread(self, block: list[ir.Stmt], last: bool) -> bool:
        """Whether a thread that enters `block` leaves the kernel without meeting a barrier."""
        end = block[-1] if block else None
        raises = isinstance(end, ir.Effect) and end.name in ("fault", "stop")
        if not (last or raises or (self._last and isinstance(end, ir.Return))):
            return False
        inside = ir.Function("", [], [], block)
        jumps = any(isinstance(each, ir.Jump) for each in inside.statements)
        returns = any(isinstance(each, ir.Return) for each in inside.statements)
        leaves_function = returns and not self._last
        return not (_has_barrier(inside) or (jumps and bool(self._loops)) or leaves_function)


def _has_barrier(function: ir.Function) -> bool:
    return any(map(is_barrier, ir.effects(function)))


def _join(states: list[_State | None]) -> _State | None:
    return paths.join(states, lambda _, first, second: max(first, second))


def _hang(barrier: ir.Effect, control: _Control) -> Exception:
    """Return the error for a barrier under divergent control."""
    assert control.cause is not None
    snapshot, node = control.cause.snapshot, control.cause.node
    where = f"line {node.lineno}"
    if snapshot is not barrier.site.snapshot:
        where += f", in `{snapshot.__name__}`,"
    what = f"this barrier can hang: the condition on {where} differs between a block's threads."
    fix = (
        "move it out of that condition or loop; or `return` from the kernel in the threads that "
        "have no work; or have all threads agree, as with gpu.syncthreads_or(condition)."
    )
    return barrier.site.error(what, fix)
