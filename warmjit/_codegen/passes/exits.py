"""Turns the effects that end a thread into returns, through every function up to the kernel."""

from __future__ import annotations

from dataclasses import replace

from warmjit._infer import ir
from warmjit._infer.values import FALSE, TRUE
from warmjit._program.types.model import BOOL


@ir.kernel_pass
def as_returns(root: ir.Function, name: str, has_caller: bool = False) -> ir.Function:
    """Return the kernel with a return in place of each "stop", or of each "fault".

    A fault leaves a "report" effect behind. A device function that can end its thread gets one more
    result, which tells its caller to return too. With `has_caller`, so does the root.
    """
    if not any(effect.name == name for effect in ir.effects(root)):
        return root
    return ir.rewrite_functions(
        root, lambda each, is_root: _rewritten(each, name, is_root and not has_caller)
    )


def _rewritten(function: ir.Function, name: str, is_root: bool) -> ir.Function:
    """Rewrite one function, whose callees have been rewritten."""

    def exit_in(node: ir.Stmt) -> ir.Site | None:
        if isinstance(node, ir.Call) and len(node.function.results) > len(node.targets):
            return next(s.site for s in node.function.statements if isinstance(s, ir.Return))
        return node.site if isinstance(node, ir.Effect) and node.name == name else None

    first = next(filter(None, map(exit_in, function.statements)), None)
    if first is None:
        return function
    ended, goes_on = ([], []) if is_root else ([TRUE], [FALSE])
    unset = [ir.Var(kind, ir.UNSET) for kind in function.results]

    def replacement(node: ir.Stmt) -> ir.Block | None:
        if isinstance(node, ir.Return):
            return [replace(node, values=(*node.values, *goes_on))]
        is_recursion = isinstance(node, ir.Call) and node.function.is_caller and not is_root
        if not (site := first if is_recursion else exit_in(node)):
            return None
        leave = ir.Return((*unset, *ended), site)
        if isinstance(node, ir.Effect):
            return [replace(node, name="report"), leave] if node.detail else [leave]
        assert isinstance(node, ir.Call)
        stopped = ir.Var(BOOL, f"%after {name}")
        callee = replace(node.function, results=results) if is_recursion else node.function
        call = ir.Call((*node.targets, stopped), callee, node.arguments)
        return [call, ir.If(stopped, [leave], [], site)]

    results = function.results if is_root else [*function.results, BOOL]
    body = ir.rewrite_statements(function.body, replacement)
    if not (is_root or function.results):
        body.append(ir.Return((FALSE,), first))
    return replace(function, results=results, body=body)
