"""Follows the bounds of every integer through a kernel, and rewrites its arithmetic to suit."""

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
# A callee is copied for each of these classes of arguments, up to a number of copies.
_CALL_LOWS, _CALL_HIGHS = (0, -SMALL + 1, NARROW[0]), (1024, SMALL - 1, NARROW[1], 2**48)
_MAX_COPIES = 6
_MAX_BATCHED = 24  # Statements.
_WIDE = (0, 2**32)
#: After this many statements, each further loop gets one pass, knowing nothing of what it assigns.
_PATIENCE = 5000

_Copy = tuple[ir.Function, list[Interval]]


@ir.kernel_pass
def tighten(
    root: ir.Function, known: Mapping[ir.Var, Interval], small: bool, any_grid: bool = False
) -> ir.Function:
    """`known` bounds some of the parameters. The result's callees are new functions too."""
    bounds = [known.get(parameter) or limits(parameter.type) for parameter in root.parameters]
    subdivided = any(function.subdivides for function in ir.functions(root))
    return _Function(_Program(small and not any_grid, small and not subdivided), root).rewrite(
        bounds
    )[0]


class _Program:
    def __init__(self, *small: bool) -> None:
        self.small = small
        self.visited = 0
        self._copies: dict[ir.Function, dict[tuple[Interval, ...], _Copy]] = {}

    def copy(self, function: ir.Function, arguments: list[Interval]) -> _Copy:
        """`function` rewritten for such arguments, and the bounds of its results."""
        copies = self._copies.setdefault(function, {})
        widest = tuple(limits(parameter.type) for parameter in function.parameters)
        bounds = tuple(
            _rounded(given, most, _CALL_LOWS, _CALL_HIGHS)
            for given, most in zip(arguments, widest, strict=True)
        )
        if bounds not in copies and len(copies) >= _MAX_COPIES:
            bounds = widest
        if bounds not in copies:
            copies[bounds] = _Function(self, function).rewrite(bounds)
        return copies[bounds]


def _rounded(
    bounds: Interval, most: Interval, lows: Sequence[int], highs: Sequence[int]
) -> Interval:
    return (
        next((low for low in lows if most[0] <= low <= bounds[0]), most[0]),
        next((high for high in highs if bounds[1] <= high <= most[1]), most[1]),
    )


class _Function:
    def __init__(self, program: _Program, function: ir.Function) -> None:
        self._program = program
        self._function = function
        self._rewrite = Rewriter(*program.small)
        self._fits = self._rewrite.fits
        self._results: list[list[Interval]] = []
        self._breaks: list[State] = []
        self._continues: list[State] = []
        #: The bounds that each loop widened when it was last visited, by its `id`. The next visit
        #: starts from them. Otherwise each level of nesting would multiply the passes.
        self._heads: dict[int, State] = {}

    def rewrite(self, arguments: Sequence[Interval]) -> _Copy:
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
        """The new statements, and what holds after them if control gets there."""
        result: list[ir.Stmt] = []
        rewrite, after = self._rewrite, state
        self._program.visited += len(block)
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
        function, results = self._program.copy(node.function, given)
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
        new, counted = self._header(node) if isinstance(node, ir.For) else (node, None)
        outer = self._breaks, self._continues
        reached = self._heads.get(id(node), {})
        head = {key: _merged(key, known, reached.get(key, known)) for key, known in state.items()}
        before = None
        while head != before:
            if self._program.visited > _PATIENCE:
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
        """The loop with cheaper bounds, and the values that its body can see in the counter."""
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
        return ir.For(
            node.counter, start, stop, step, node.body, node.site, direction, batched
        ), seen


def _feeds_atomics(body: list[ir.Stmt]) -> bool:
    """NVRTC does not unroll such a loop by itself, and then each lap waits for its one load."""
    kinds = [getattr(each, "name", type(each)) for each in ir.statements(body)]
    simple = len(kinds) <= _MAX_BATCHED and not {ir.For, ir.Loop, ir.Call}.intersection(kinds)
    return simple and ir.Load in kinds and any(str(kind).startswith("atomic.") for kind in kinds)


def _stand_in(variable: ir.Var, bounds: Interval) -> Bounded:
    assert isinstance(variable.type, Scalar)
    return ir.Const(variable.type, bounds[0]) if bounds[0] == bounds[1] else variable, bounds


def _join(states: list[State | None]) -> State | None:
    return paths.join(states, _merged)


def _merged(key: ir.Expr, first: Bounded, second: Bounded) -> Bounded:
    if first is second:
        return first
    return first[0] if first[0] == second[0] else key, hull(first[1], second[1])


def _widened(head: State, lap: State | None) -> State:
    """What holds at the head of a loop, given what held there and what a lap brings back."""
    if lap is None:
        return head
    result = {}
    for key, known in head.items():
        if key in lap:
            value, (low, high) = _merged(key, known, lap[key])
            outer = _rounded((low, high), limits(key.type), _LOWS, _HIGHS)
            bounds = (
                low if low == known[1][0] else outer[0],
                high if high == known[1][1] else outer[1],
            )
            result[key] = value, bounds
    return result
