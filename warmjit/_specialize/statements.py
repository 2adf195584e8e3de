"""Follows the flow of a function body, propagating constants and pruning dead branches."""

from __future__ import annotations

import ast
from dataclasses import replace

from warmjit._program.types.model import Type
from warmjit._specialize import loops, scopes, variables
from warmjit._specialize.context import Context, edit, locate
from warmjit._specialize.expressions import (
    decided,
    fold,
    fold_binary,
    fold_children,
    fold_test,
    undecided,
)
from warmjit._specialize.facts import UNKNOWN, Env, Fact
from warmjit._specialize.loops import Block, Jumps, filled
from warmjit._specialize.numba_pruning import is_plain
from warmjit._specialize.operators import truth_of


class Rewriter:
    def __init__(self, cx: Context) -> None:
        self.cx = cx
        self.liveness = cx.outline.liveness
        self.jumps = Jumps()
        self.in_prange = False
        #: For each deep loop, the variables that it has widened, with the types that they had.
        self.widened: dict[ast.stmt, set[tuple[str, Type | None]]] = {}

    def block(self, statements: list[ast.stmt], env: Env | None) -> Block:
        """The specialized statements, and what holds after them. Does not change `env`."""
        result: list[ast.stmt] = []
        env = None if env is None else dict(env)
        for statement in statements:
            if env is None:
                break
            rewritten, env = self._merged(statement, env)
            for new in rewritten:
                if result and self._overwrites(new, result[-1]):
                    result.pop()
                result.append(new)
        return result, env

    def _merged(self, node: ast.stmt, env: Env) -> Block:
        """Specialize a statement, and keep as variables those whose paths it has taken away."""
        cx = self.cx
        if cx.kernel or not isinstance(node, (ast.If, ast.For, ast.While)):
            return self._statement(node, env)
        start, before = cx.ledger.pruned + cx.ledger.unrolled, dict(env)
        statements, after = self._statement(node, env)
        if cx.ledger.pruned + cx.ledger.unrolled == start:
            return statements, after
        names = scopes.stores([node])
        is_loop = not isinstance(node, ast.If) and any(type(s) is type(node) for s in statements)
        entering = variables.merges(cx, names, before, node) if is_loop else []
        return entering + statements + variables.merges(cx, names, after, node), after

    def _overwrites(self, new: ast.stmt, old: ast.stmt) -> bool:
        """Whether both just give a constant to the same variable."""
        names = [
            node.targets[0].id
            for node in (new, old)
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
            if node not in self.cx.merges
            if len(node.targets) == 1 and isinstance(node.targets[0], ast.Name)
        ]
        return len(names) == 2 and names[0] == names[1]

    def bind(self, target: ast.expr, fact: Fact, env: Env) -> ast.expr:
        """Record an assignment in `env`, and return the specialized target."""
        if isinstance(target, ast.Name):
            env[target.id] = fact
            return target
        if isinstance(target, (ast.Tuple, ast.List)):
            items = fact.items()
            starred = any(isinstance(part, ast.Starred) for part in target.elts)
            if items is None or starred or len(items) != len(target.elts):
                items = (UNKNOWN,) * len(target.elts)
            pairs = zip(target.elts, items, strict=True)
            return edit(target, elts=[self.bind(part, item, env) for part, item in pairs])
        if isinstance(target, ast.Starred):
            return edit(target, value=self.bind(target.value, UNKNOWN, env))
        return fold_children(self.cx, target, env)

    def _statement(self, node: ast.stmt, env: Env) -> Block:
        cx = self.cx
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                return [], env
            case ast.Global() | ast.Nonlocal() if self._assigns_none_of(node.names):
                return [], env
            case ast.Assign():
                return self._assign(node, node.targets, node.value, env)
            case ast.AnnAssign(value=ast.expr() as value):
                return self._assign(node, [node.target], value, env)
            case ast.AugAssign():
                return self._update(node, env)
            case ast.If():
                return self._branch(node, env)
            case ast.For():
                return loops.rewrite_for(self, node, env)
            case ast.While():
                return loops.rewrite_while(self, node, env)
            case ast.Break():
                self.jumps.breaks.append(env)
                return [node], None
            case ast.Continue():
                self.jumps.continues.append(env)
                return [node], None
            case ast.Return():
                cx.ledger.meetings += 1
                return [fold_children(cx, node, env)], None
            case ast.Raise():
                return [fold_children(cx, node, env)], None
            case ast.Assert():
                test = fold_test(cx, node.test, env)
                if truth_of(test.fact) and cx.may_drop([]):
                    return [], env
                text = node.msg and fold(cx, node.msg, env).node
                return [edit(node, test=undecided(cx, test), msg=text)], env
            case ast.Expr():
                return [fold_children(cx, node, env)], env
            case ast.Try(finalbody=[]):
                return self._try(node, env)
        return self._untouched(node, env)

    def _assigns_none_of(self, names: list[str]) -> bool:
        return scopes.stores(self.cx.definition.body).isdisjoint(names)

    def _assign(self, at: ast.stmt, targets: list[ast.expr], value: ast.expr, env: Env) -> Block:
        term = fold(self.cx, value, env)
        targets = [self.bind(target, term.fact, env) for target in targets]
        if self.cx.kernel:
            for target in targets:
                self._note_computed(target, term.node, env)
        return [locate(ast.Assign(targets, term.node), at)], env

    def _note_computed(self, target: ast.expr, value: ast.expr | None, env: Env) -> None:
        if isinstance(target, ast.Name) and env[target.id].known:
            is_seen = value is not None and is_plain(self.cx, value)
            env[target.id] = replace(env[target.id], computed=not is_seen)
        elif isinstance(target, (ast.Tuple, ast.List)):
            # Python assigns up to three items without a tuple, unless they are all literals.
            items: list[ast.expr] = []
            if isinstance(value, ast.Tuple) and not is_plain(self.cx, value):
                items = value.elts
            direct = len(items) == len(target.elts) <= 3
            for index, part in enumerate(target.elts):
                self._note_computed(part, items[index] if direct else None, env)

    def _update(self, node: ast.AugAssign, env: Env) -> Block:
        target = node.target
        binary = locate(ast.BinOp(edit(target, ctx=ast.Load()), node.op, node.value), node)
        result, fact = fold_binary(self.cx, binary, env)
        fact = replace(fact, computed=True) if fact.known else fact
        before = env.get(target.id, UNKNOWN) if isinstance(target, ast.Name) else UNKNOWN
        if before.known and getattr(target, "id", None) not in self.cx.pinned:
            if not isinstance(result, ast.BinOp) or result.left not in self.cx.values:
                # Folded or hidden. A constant never changes in place: `a += b` is `a = a + b`.
                return [locate(ast.Assign([self.bind(target, fact, env)], result), node)], env
        if not isinstance(result, ast.BinOp):  # It updates an item of a constant: an error.
            return self._untouched(node, env)
        return [edit(node, target=self.bind(target, fact, env), value=result.right)], env

    def _branch(self, node: ast.If, env: Env) -> Block:
        cx = self.cx
        test = fold_test(cx, node.test, env)
        truth = decided(cx, test)
        if truth is not None and cx.may_drop([*(node.orelse if truth else node.body)]):
            statements, after = self.block(node.body if truth else node.orelse, env)
            if after is not None and test.fact.derived:
                statements += variables.merges(cx, scopes.stores([node]), after, node)
                for name in scopes.stores([node]) & after.keys():
                    after[name] = after[name].as_derived()
            return statements, after
        body, after_body = self.block(node.body, env)
        orelse, after_else = self.block(node.orelse, env)
        result = edit(node, test=undecided(cx, test), body=filled(body, node), orelse=orelse)
        return [result], cx.join(after_body, after_else)

    def _try(self, node: ast.Try, env: Env) -> Block:
        body = self._nested_block(node, env)
        # A handler can start from any point of the body.
        env |= dict.fromkeys(scopes.stores([node]), UNKNOWN)
        self.cx.ledger.meetings += 1
        handlers = [edit(each, body=self._nested_block(each, env)) for each in node.handlers]
        orelse, _ = self.block(node.orelse, env)
        return [edit(node, body=body, handlers=handlers, orelse=orelse)], env

    def _nested_block(self, node: ast.Try | ast.ExceptHandler, env: Env) -> list[ast.stmt]:
        statements, _ = self.block(node.body, env)
        return filled(statements, node)

    def _untouched(self, node: ast.stmt, env: Env) -> Block:
        """Leave a `with`, `match` or inner `def` as written. It reads constants by name."""
        env |= dict.fromkeys(scopes.stores([node]), UNKNOWN)
        self.cx.ledger.meetings += 1
        if scopes.contains([node], ast.Break, ast.Continue):
            self.jumps.breaks.append(dict(env))
            self.jumps.continues.append(dict(env))
        return [node], env
