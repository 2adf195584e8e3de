"""Rewrites a `match` on plain values as a chain of `if` statements, which kernels can compile."""

from __future__ import annotations

import ast

from warmjit._specialize.state import locate


def as_branches(node: ast.Match, name: str) -> list[ast.stmt] | None:
    """Return statements that do what `node` does, or None if a pattern takes a value apart.

    The statements keep the subject in the variable `name`.
    """
    rest: list[ast.stmt] = []
    for case in reversed(node.cases):
        pattern, body = case.pattern, case.body
        if isinstance(pattern, ast.MatchAs) and pattern.name and not case.guard:
            body = [_assign(pattern.name, ast.Name(name, ast.Load()), node), *body]
            pattern = pattern.pattern or ast.MatchAs(None, None)
        is_wildcard = isinstance(pattern, ast.MatchAs) and not (pattern.name or pattern.pattern)
        tests = [case.guard] if case.guard else []
        if not is_wildcard:
            if not (test := _test(pattern, name)):
                return None
            tests.insert(0, test)
        if tests:
            joined = tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests)
            body = [locate(ast.If(joined, body, rest), case.pattern)]
        rest = body
    return [_assign(name, node.subject, node), *rest]


def _assign(name: str, value: ast.expr, at: ast.stmt) -> ast.stmt:
    return locate(ast.Assign([ast.Name(name, ast.Store())], value), at)


def _test(pattern: ast.pattern, name: str) -> ast.expr | None:
    subject = ast.Name(name, ast.Load())
    match pattern:
        case ast.MatchValue():
            return locate(ast.Compare(subject, [ast.Eq()], [pattern.value]), pattern)
        case ast.MatchSingleton():
            return locate(ast.Compare(subject, [ast.Is()], [ast.Constant(pattern.value)]), pattern)
        case ast.MatchOr():
            tests = [test for each in pattern.patterns if (test := _test(each, name))]
            if len(tests) == len(pattern.patterns):
                return locate(ast.BoolOp(ast.Or(), tests), pattern)
    return None
