"""Links steps into a control-flow graph that has no unconditional jumps and no iterators."""

from __future__ import annotations

from types import CodeType

from warmjit._specialize.recovery.instructions import Step, decode, refusal


def graph(code: CodeType) -> Step:
    """Return the first step of the code's graph."""
    steps = decode(code)
    for step in steps:
        step.successors = [steps[index] for index in _successors(step)]
    _measure_depths(steps[0])
    return _bypass(steps[0])


def reachable(entry: Step) -> list[Step]:
    """Return the steps that can be reached from `entry`, in the order of the code."""
    found, waiting = {entry}, [entry]
    while waiting:
        for successor in waiting.pop().successors:
            if successor not in found:
                found.add(successor)
                waiting.append(successor)
    return sorted(found, key=lambda step: step.index)


def _successors(step: Step) -> list[int]:
    following = step.index + 1
    if step.op == "BRANCH":
        target, truth = step.arg
        step.arg = None
        return [target, following] if truth else [following, target]
    if step.op in ("JUMP", "FOR_ITER"):
        target, step.arg = step.arg, None
        return [target] if step.op == "JUMP" else [following, target]
    return [] if step.op in ("RETURN_VALUE", "RAISE_VARARGS") else [following]


def _measure_depths(entry: Step) -> None:
    """Set the depth of each step, and correct the calls whose operand leaves out an argument."""
    waiting = [(entry, 0)]
    while waiting:
        step, depth = waiting.pop()
        if step.depth >= 0:
            continue
        step.depth = depth
        following = step.successors[0].op if step.successors else None
        _refuse_patterns(step)
        if step.op == "CALL" and following == "RAISE_VARARGS":
            if depth == 2 and step.successors[0].pops == 1:
                step.pops = 2  # The message of an `assert` is passed in the place of `self`.
        after = max(depth - step.pops, 0) + step.pushes
        for number, successor in enumerate(step.successors):
            waiting.append((successor, 0 if step.op == "FOR_ITER" and number else after))


def _refuse_patterns(step: Step) -> None:
    """Refuse the constructs that have no instruction of their own."""
    if step.op == "MAKE_FUNCTION" and step.arg[0].co_name.isidentifier():
        if step.successors[0].op != "STORE":
            raise refusal("a decorator", step.arg[0].co_firstlineno)
    if (step.op, step.arg) == ("COPY", 1) and step.successors[0].op in ("CONST", "LOAD"):
        user = step.successors[0].successors[0]
        while user.op == "LOAD_ATTR":
            user = user.successors[0]
        if user.op == "COMPARE":
            raise refusal("a `match` statement", step.position.lineno)


def _is_bookkeeping(step: Step) -> bool:
    """Whether a step only jumps, or drops the iterator of a loop that is being left."""
    if step.op == "SWAP":
        return bool(step.arg > step.depth)
    if step.op == "POP_TOP":
        return step.depth == 0
    return step.op == "JUMP"


def _bypass(entry: Step) -> Step:
    """Lead all edges past the bookkeeping. A loop of nothing else becomes the step `SPIN`."""

    def destination(step: Step) -> Step:
        seen = set()
        while _is_bookkeeping(step):
            if step in seen:
                step.op, step.pops, step.successors = "SPIN", 0, []
                break
            seen.add(step)
            step = step.successors[0]
        return step

    steps = reachable(entry)
    for step in steps:
        if step.op == "SWAP" and step.arg > step.depth == 1:
            _keep_result(step)
    for step in steps:
        if not _is_bookkeeping(step):
            step.successors = [destination(each) for each in step.successors]
    return destination(entry)


def _keep_result(swap: Step) -> None:
    """Skip the pops after a `SWAP` that moves a result below the iterators, before a `return`."""
    step = swap.successors[0]
    while step.op in ("POP_TOP", "SWAP", "JUMP"):
        step = step.successors[0]
    swap.successors, step.depth = [step], 1
