"""Range analysis: follows the bounds of every integer, and makes its arithmetic cheaper.

The bounds come from the guards, from the limits of the registers, and from the kernel's own tests.
This module carries them through branches, loops and calls, and `arithmetic` rewrites each
expression with them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from warmjit._codegen.passes import intervals, paths
from warmjit._codegen.passes.arithmetic import (
    NARROW,
    Bounded,
    Rewriter,
    State,
    is_integer,
    limits,
    narrowed,
)
from warmjit._codegen.passes.intervals import Interval, hull, within
from warmjit._infer import ir
from warmjit._program.assumptions import SMALL
from warmjit._program.types.model import BOOL, INT32, INT64, UINT64, Scalar

# A loop's bounds widen to the next of these, so that they settle in a few passes.
_LOWS, _HIGHS = (0, NARROW[0]), (NARROW[1],)
# The bounds of a call's arguments are rounded out to these. A callee is copied for each set of
# rounded bounds, and after `_MAX_COPIES` all further calls share one copy that assumes nothing.
_CALL_LOWS, _CALL_HIGHS = (0, -SMALL + 1, NARROW[0]), (1024, SMALL - 1, NARROW[1], 2**48)
_MAX_COPIES = 6
#: The most statements in a loop that is marked for partial unrolling.
_MAX_BATCHED = 24
#: Bounds that no int32 holds, which keep an argument 64 bits wide in its callee.
_WIDE = (0, 2**32)
#: Once this many statements have been visited, each loop forgets the bounds of the variables that
#: it assigns, and so needs only one pass.
_MAX_VISITED = 5000

#: A rewritten function, and the bounds of its results.
_Copy = tuple[ir.Function, list[Interval]]


@ir.kernel_pass
def tighten(
    root: ir.Function, known: Mapping[ir.Var, Interval], small: bool, any_grid: bool = False
) -> ir.Function:
    """Return the kernel, with copies of its callees, rewritten for the bounds of its integers.

    `known` bounds some of the parameters. `small` says that arrays and the grid are smaller than
    `SMALL`, and `any_grid` takes that back for the grid.
    """
    known = {} if root.is_recursive else known
    bounds = [known.get(parameter) or limits(parameter.type) for parameter in root.parameters]
    subdivided = any(function.subdivides for function in ir.functions(root))
    kernel = _KernelRanges(small_grid=small and not any_grid, small_arrays=small and not subdivided)
    rewritten, _ = _FunctionRanges(kernel, root).rewrite(bounds)
    return rewritten


class _KernelRanges:
    """The state that the range analyses of a kernel and its callees share."""

    def __init__(self, small_grid: bool, small_arrays: bool) -> None:
        self.small_grid = small_grid
        self.small_arrays = small_arrays
        #: The number of statements visited so far, over all passes and copies.
        self.visited = 0
        self._copies: dict[ir.Function, dict[tuple[Interval, ...], _Copy]] = {}

    def copy(self, function: ir.Function, arguments: list[Interval]) -> _Copy:
        """Return `function` rewritten for arguments in these bounds, and its results' bounds."""
        copies = self._copies.setdefault(function, {})
        widest = tuple(limits(parameter.type) for parameter in function.parameters)
        bounds = tuple(
            _rounded(given, most, _CALL_LOWS, _CALL_HIGHS)
            for given, most in zip(arguments, widest, strict=True)
        )
        if bounds not in copies and (len(copies) >= _MAX_COPIES or function.is_recursive):
            bounds = widest
        if bounds not in copies:
            copies[bounds] = _FunctionRanges(self, function).rewrite(bounds)
        return copies[bounds]


def _rounded(
    bounds: Interval, most: Interval, lows: Sequence[int], highs: Sequence[int]
) -> Interval:
    """Widen `bounds` to the first of `lows` and of `highs` that contain it, or else to `most`."""
    return (
        next((low for low in lows if most[0] <= low <= bounds[0]), most[0]),
        next((high for high in highs if bounds[1] <= high <= most[1]), most[1]),
    )


class _FunctionRanges:
    """The range analysis of one function, for one set of bounds on its arguments."""

    def __init__(self, kernel: _KernelRanges, function: ir.Function) -> None:
        self._kernel = kernel
        self._function = function
        self._rewrite = Rewriter(kernel.small_grid, kernel.small_arrays)
        self._fits = self._rewrite.fits
        self._results: list[list[Interval]] = []
        self._breaks: list[State] = []
        self._continues: list[State] = []
        #: The bounds that each loop widened when it was last visited, by its `id`. The next visit
        #: starts from them. Otherwise each level of nesting would multiply the passes.
        self._heads: dict[int, State] = {}

    def rewrite(self, arguments: Sequence[Interval]) -> _Copy:
        """Return the rewritten function, and the bounds of its results."""
        old, state = self._function, State()
        for parameter, bounds in zip(old.parameters, arguments, strict=True):
            if is_integer(parameter.type):
                state[parameter] = _stand_in(parameter, bounds)
        body = self._block(old.body, state)[0]
        calls = (node for node in ir.statements(body) if isinstance(node, ir.Call))
        # What passes between functions keeps its full width.
        passed = {*old.parameters, *(target for call in calls for target in call.targets)}
        narrow = {variable for variable, fits in self._fits.items() if fits} - passed
        results = [limits(kind) for kind in old.results]
        for index, column in enumerate(zip(*self._results, strict=True)):
            results[index] = min(low for low, _ in column), max(high for _, high in column)
        return replace(old, body=body, narrow=narrow), results

    def _block(self, block: list[ir.Stmt], state: State) -> tuple[list[ir.Stmt], State | None]:
        """Return the new statements, and the state after them (None if that is unreachable)."""
        result: list[ir.Stmt] = []
        rewrite, after = self._rewrite, state
        self._kernel.visited += len(block)
        for node in block:
            rewrite.state = after
            if isinstance(node, ir.Assign):
                value, bounds = rewrite(node.value)
                node = ir.Assign(node.target, value)
                self._assign(after, node.target, bounds, value)
            elif isinstance(node, (ir.Load, ir.Store, ir.Effect)):
                node = ir.map_inputs(node, lambda each: rewrite(each)[0])
                for target in ir.targets(node):
                    self._assign(after, target, limits(target.type))
            elif isinstance(node, ir.Call):
                node = self._call(node, after)
            elif isinstance(node, (ir.Return, ir.Jump)):
                return [*result, self._leave(node, after)], None
            elif isinstance(node, (ir.If, ir.Loop, ir.For)):
                node, end = (
                    self._if(node, after) if isinstance(node, ir.If) else self._loop(node, after)
                )
                if end is None:
                    return [*result, node], None
                after = end
            result.append(node)
        return result, after

    def _assign(
        self, state: State, target: ir.Var, bounds: Interval, value: ir.Expr | None = None
    ) -> None:
        """Record the bounds of a variable. A copy of a register is read as that register."""
        if not is_integer(target.type):
            return
        if target.type in (INT64, UINT64):
            self._fits[target] = self._fits.get(target, True) and within(bounds, NARROW)
            self._fits[target] &= not (value and self._rewrite.is_wide(value))
        inner = value.operand if isinstance(value, ir.Cast) and value.type is INT64 else value
        register = value if isinstance(inner, ir.Register) else None
        state[target] = (register, bounds) if register else _stand_in(target, bounds)

    def _call(self, node: ir.Call, state: State) -> ir.Call:
        arguments = [self._rewrite(argument) for argument in node.arguments]
        given = [hull(b, _WIDE) if self._rewrite.is_wide(value) else b for value, b in arguments]
        function, results = self._kernel.copy(node.function, given)
        for target, bounds in zip(node.targets, results, strict=True):
            self._assign(state, target, bounds)
        return ir.Call(node.targets, function, tuple(value for value, _ in arguments))

    def _leave(self, node: ir.Return | ir.Jump, state: State) -> ir.Stmt:
        if isinstance(node, ir.Jump):
            (self._breaks if node == ir.BREAK else self._continues).append(state)
            return node
        parts = [self._rewrite(value) for value in node.values]
        self._results.append([bounds for _, bounds in parts])
        return replace(node, values=tuple(value for value, _ in parts))

    def _if(self, node: ir.If, state: State) -> tuple[ir.Stmt, State | None]:
        test = self._rewrite(node.test)[0]
        then, first = self._block(node.then, self._assuming(node.test, True, dict(state)))
        otherwise, second = self._block(node.otherwise, self._assuming(node.test, False, state))
        return ir.If(test, then, otherwise, node.site), _join([first, second])

    def _assuming(self, test: ir.Expr, holds: bool, state: State) -> State:
        """Narrow the bounds in `state` to where the outcome of `test` is `holds`, and return it."""
        self._rewrite.state = state
        if isinstance(test, ir.Cast) and test.type is BOOL and is_integer(test.operand.type):
            self._restrict(test.operand, "ne", holds, (0, 0))
        elif not isinstance(test, ir.Operation):
            pass
        elif test.name == "not":
            self._assuming(test.operands[0], not holds, state)
        elif test.name == ("and" if holds else "or"):
            for operand in test.operands:
                self._assuming(operand, holds, state)
        elif test.name in intervals.MIRRORED and is_integer(test.operands[0].type):
            left, right = test.operands
            self._restrict(left, test.name, holds, self._rewrite(right)[1])
            self._restrict(right, intervals.MIRRORED[test.name], holds, self._rewrite(left)[1])
        return state

    def _restrict(self, node: ir.Expr, comparison: str, holds: bool, other: Interval) -> None:
        if isinstance(node, ir.Cast) and is_integer(node.operand.type):
            if within(self._rewrite(node.operand)[1], limits(node.type)):
                self._restrict(node.operand, comparison, holds, other)
        elif isinstance(node, (ir.Var, ir.Register)):
            value, bounds = self._rewrite(node)
            self._rewrite.state[node] = value, intervals.given(comparison, holds, bounds, other)

    def _loop(self, node: ir.Loop | ir.For, state: State) -> tuple[ir.Stmt, State | None]:
        """Rewrite a loop, passing over its body until the bounds at its head stop widening."""
        new, counted = self._header(node) if isinstance(node, ir.For) else (node, None)
        outer = self._breaks, self._continues
        reached = self._heads.get(id(node), {})
        head = {key: _merged(key, known, reached.get(key, known)) for key, known in state.items()}
        before = None
        while head != before:
            if self._kernel.visited > _MAX_VISITED:
                assigned = ir.targets_in(node.body)
                head = {
                    variable: known for variable, known in head.items() if variable not in assigned
                }
            before, inside = head, dict(head)
            if isinstance(node, ir.For) and counted:
                self._assign(inside, node.counter, counted)
            self._breaks, self._continues = [], []
            body, end = self._block(node.body, inside)
            head = _widened(head, _join([end, *self._continues]))
        self._heads[id(node)] = reached | {k: v for k, v in head.items() if v != state[k]}
        after = _join([*self._breaks, head if isinstance(node, ir.For) else None])
        self._breaks, self._continues = outer
        return replace(new, body=body), after

    def _header(self, node: ir.For) -> tuple[ir.For, Interval]:
        """Return the loop with cheaper bounds, and the values that its body sees in the counter."""
        kind = node.counter.type
        assert isinstance(kind, Scalar)
        (start, first), (stop, last), (step, steps) = map(self._rewrite, ir.inputs(node))
        direction = 1 if steps[0] >= 0 else -1 if steps[1] < 0 else 0
        seen = hull(first, last)
        if direction:
            seen = intervals.given("lt" if direction > 0 else "gt", True, seen, last)
            seen = (first[0], seen[1]) if direction > 0 else (seen[0], first[1])
            seen = seen if seen[0] <= seen[1] else first
        reach = hull(hull(first, last), intervals.RULES["add"](seen, steps))
        if not within(reach, kind.limits):
            direction, reach = 0, kind.limits
        if within(hull(reach, steps), NARROW):
            start, stop, step, kind = narrowed(start), narrowed(stop), narrowed(step), INT32
        else:
            self._fits[node.counter] = False
        if direction and steps[0] == 0:
            stop = ir.Operation(kind, "select", (ir.Cast(BOOL, step), stop, start))
        batched = direction > 0 and min(first[0], last[0]) >= 0 and _feeds_atomics(node.body)
        loop = ir.For(node.counter, start, stop, step, node.body, node.site, direction, batched)
        return loop, seen


def _feeds_atomics(body: list[ir.Stmt]) -> bool:
    """Whether a loop's body is short and simple, and has both a load and an atomic.

    NVRTC does not unroll such a loop by itself, and then each iteration waits for its one load.
    """
    nodes = list(ir.statements(body))
    if len(nodes) > _MAX_BATCHED or any(isinstance(n, (ir.For, ir.Loop, ir.Call)) for n in nodes):
        return False
    has_atomic = any(isinstance(n, ir.Effect) and n.name.startswith("atomic.") for n in nodes)
    return has_atomic and any(isinstance(n, ir.Load) for n in nodes)


def _stand_in(variable: ir.Var, bounds: Interval) -> Bounded:
    assert isinstance(variable.type, Scalar)
    return ir.Const(variable.type, bounds[0]) if bounds[0] == bounds[1] else variable, bounds


def _join(states: list[State | None]) -> State | None:
    return paths.join(states, _merged)


def _merged(key: ir.Expr, first: Bounded, second: Bounded) -> Bounded:
    if first is second:
        return first
    return first[0] if first[0] == second[0] else key, hull(first[1], second[1])


def _widened(head: State, back_edge: State | None) -> State:
    """Return the state at a loop's head, widened to cover the state after an iteration."""
    if back_edge is None:
        return head
    result = {}
    for key, known in head.items():
        if key in back_edge:
            value, (low, high) = _merged(key, known, back_edge[key])
            outer = _rounded((low, high), limits(key.type), _LOWS, _HIGHS)
            bounds = (
                low if low == known[1][0] else outer[0],
                high if high == known[1][1] else outer[1],
            )
            result[key] = value, bounds
    return result
