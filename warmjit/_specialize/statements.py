"""Evaluates statements: follows control flow, propagates constants and prunes dead branches."""

from __future__ import annotations

import ast
from dataclasses import replace

from warmjit._program.types.model import Type
from warmjit._specialize import literals, loops, matching, scopes, variables
from warmjit._specialize.abstract_values import DYNAMIC, AbstractValue, Env
from warmjit._specialize.expressions import (
    fold,
    fold_binary,
    fold_children,
    fold_test,
    prunable_outcome,
    residual_test,
)
from warmjit._specialize.loops import Block, Jumps, or_pass
from warmjit._specialize.numba_pruning import UNPACKS_LITERAL_TUPLES, is_numba_constant
from warmjit._specialize.operators import truth_of
from warmjit._specialize.state import PassState, copy_with, locate


class StatementEvaluator:
    """Turns the statements of one function into residual statements."""

    def __init__(self, state: PassState) -> None:
        self.state = state
        self.liveness = state.definition_names.liveness
        self.jumps = Jumps()
        self.in_prange = False
        #: For each deep nest of loops, the variables that it has widened, with their earlier types.
        self.widened: dict[ast.stmt, set[tuple[str, Type | None]]] = {}

    def block(self, statements: list[ast.stmt], env: Env | None) -> Block:
        """Return the residual statements and the environment after them. `env` is not changed."""
        result: list[ast.stmt] = []
        env = None if env is None else dict(env)
        for statement in statements:
            if env is None:
                break
            rewritten, env = self._statement_with_joins(statement, env)
            for new in rewritten:
                if result and self._overwrites(new, result[-1]):
                    result.pop()
                result.append(new)
        return result, env

    def _statement_with_joins(self, node: ast.stmt, env: Env) -> Block:
        """Evaluate a statement, and make up for the joins that pruning or unrolling removed.

        `variables.assign_at_join` explains why numba needs that.
        """
        state = self.state
        if state.kernel or not isinstance(node, (ast.If, ast.For, ast.While)):
            return self._statement(node, env)
        start, before = state.stats.pruned + state.stats.unrolled, dict(env)
        statements, after = self._statement(node, env)
        if state.stats.pruned + state.stats.unrolled == start:
            return statements, after
        names = scopes.stores([node])
        is_loop = not isinstance(node, ast.If) and any(type(s) is type(node) for s in statements)
        entering = variables.assign_at_join(state, names, before, node) if is_loop else []
        return entering + statements + variables.assign_at_join(state, names, after, node), after

    def _overwrites(self, new: ast.stmt, old: ast.stmt) -> bool:
        """Whether both statements only assign a literal to the same variable."""
        names = [
            node.targets[0].id
            for node in (new, old)
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
            if node not in self.state.join_assignments
            if len(node.targets) == 1 and isinstance(node.targets[0], ast.Name)
        ]
        return len(names) == 2 and names[0] == names[1]

    def bind(self, target: ast.expr, abstract: AbstractValue, env: Env) -> ast.expr:
        """Record in `env` that `target` gets `abstract`, and return the residual target."""
        if isinstance(target, ast.Name):
            env[target.id] = abstract
            return target
        if isinstance(target, (ast.Tuple, ast.List)):
            items = abstract.items()
            starred = any(isinstance(part, ast.Starred) for part in target.elts)
            if items is None or starred or len(items) != len(target.elts):
                items = (DYNAMIC,) * len(target.elts)
            pairs = zip(target.elts, items, strict=True)
            return copy_with(target, elts=[self.bind(part, item, env) for part, item in pairs])
        if isinstance(target, ast.Starred):
            return copy_with(target, value=self.bind(target.value, DYNAMIC, env))
        return fold_children(self.state, target, env)

    def _statement(self, node: ast.stmt, env: Env) -> Block:
        state = self.state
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
                return self._augmented_assign(node, env)
            case ast.If():
                return self._branch(node, env)
            case ast.For():
                return loops.evaluate_for(self, node, env)
            case ast.While():
                return loops.evaluate_while(self, node, env)
            case ast.Break():
                self.jumps.breaks.append(env)
                return [node], None
            case ast.Continue():
                self.jumps.continues.append(env)
                return [node], None
            case ast.Return():
                state.stats.mixed_joins += 1
                return [fold_children(state, node, env)], None
            case ast.Raise():
                return [fold_children(state, node, env)], None
            case ast.Assert():
                test = fold_test(state, node.test, env)
                if truth_of(test.abstract) and state.try_prune([]):
                    return [], env
                text = node.msg and fold(state, node.msg, env).node
                return [copy_with(node, test=residual_test(state, test), msg=text)], env
            case ast.Expr():
                return [fold_children(state, node, env)], env
            case ast.Match() if state.kernel:
                name = f"subject_of_line_{node.lineno}"
                if name not in state.definition_names.identifiers:
                    if branches := matching.as_branches(node, name):
                        return self.block(branches, env)
            case ast.Try(finalbody=[]):
                return self._try(node, env)
        return self._leave_unchanged(node, env)

    def _assigns_none_of(self, names: list[str]) -> bool:
        return scopes.stores(self.state.definition.body).isdisjoint(names)

    def _assign(self, at: ast.stmt, targets: list[ast.expr], value: ast.expr, env: Env) -> Block:
        expr = fold(self.state, value, env)
        targets = [self.bind(target, expr.abstract, env) for target in targets]
        if self.state.kernel:
            for target in targets:
                self._mark_computed(target, expr.node, env)
        return [locate(ast.Assign(targets, expr.node), at)], env

    def _mark_computed(self, target: ast.expr, value: ast.expr | None, env: Env) -> None:
        """Record in `env` whether numba would see a constant in each variable of `target`."""
        if isinstance(target, ast.Name) and env[target.id].is_static:
            # The items of a tuple of literals have not been folded one by one.
            is_seen = value and (is_numba_constant(self.state, value) or literals.value_of(value))
            env[target.id] = replace(env[target.id], computed=not is_seen)
        elif isinstance(target, (ast.Tuple, ast.List)):
            # Python assigns up to three items without a tuple.
            items: list[ast.expr] = []
            if isinstance(value, ast.Tuple):
                is_unpacked = UNPACKS_LITERAL_TUPLES and is_numba_constant(self.state, value)
                items = [] if is_unpacked else value.elts
            direct = len(items) == len(target.elts) <= 3
            for index, part in enumerate(target.elts):
                self._mark_computed(part, items[index] if direct else None, env)

    def _augmented_assign(self, node: ast.AugAssign, env: Env) -> Block:
        target = node.target
        binary = locate(ast.BinOp(copy_with(target, ctx=ast.Load()), node.op, node.value), node)
        result, abstract = fold_binary(self.state, binary, env)
        abstract = replace(abstract, computed=True) if abstract.is_static else abstract
        before = env.get(target.id, DYNAMIC) if isinstance(target, ast.Name) else DYNAMIC
        if before.is_static and getattr(target, "id", None) not in self.state.always_dynamic:
            if not isinstance(result, ast.BinOp) or result.left not in self.state.values:
                # The operation was folded, or its left operand was hidden. A constant never changes
                # in place, so `a += b` can be written as `a = a + b`.
                return [locate(ast.Assign([self.bind(target, abstract, env)], result), node)], env
        # This updates an item of a constant, which the compiler will report as an error.
        if not isinstance(result, ast.BinOp):
            return self._leave_unchanged(node, env)
        return [copy_with(node, target=self.bind(target, abstract, env), value=result.right)], env

    def _branch(self, node: ast.If, env: Env) -> Block:
        state = self.state
        test = fold_test(state, node.test, env)
        truth = prunable_outcome(state, test)
        if truth is not None and state.try_prune([*(node.orelse if truth else node.body)]):
            statements, after = self.block(node.body if truth else node.orelse, env)
            if after is not None and test.abstract.specialized:
                statements += variables.assign_at_join(state, scopes.stores([node]), after, node)
                for name in scopes.stores([node]) & after.keys():
                    after[name] = after[name].as_specialized()
            return statements, after
        body, after_body = self.block(node.body, env)
        orelse, after_else = self.block(node.orelse, env)
        result = copy_with(
            node, test=residual_test(state, test), body=or_pass(body, node), orelse=orelse
        )
        return [result], state.join_envs(after_body, after_else)

    def _try(self, node: ast.Try, env: Env) -> Block:
        body = self._nested_block(node, env)
        # A handler can start from any point of the body.
        env |= dict.fromkeys(scopes.stores([node]), DYNAMIC)
        self.state.stats.mixed_joins += 1
        handlers = [copy_with(each, body=self._nested_block(each, env)) for each in node.handlers]
        orelse, _ = self.block(node.orelse, env)
        return [copy_with(node, body=body, handlers=handlers, orelse=orelse)], env

    def _nested_block(self, node: ast.Try | ast.ExceptHandler, env: Env) -> list[ast.stmt]:
        statements, _ = self.block(node.body, env)
        return or_pass(statements, node)

    def _leave_unchanged(self, node: ast.stmt, env: Env) -> Block:
        """Keep a statement such as `with`, `match` or `def`, which then reads constants by name."""
        env |= dict.fromkeys(scopes.stores([node]), DYNAMIC)
        self.state.stats.mixed_joins += 1
        if scopes.contains([node], ast.Break, ast.Continue):
            self.jumps.breaks.append(dict(env))
            self.jumps.continues.append(dict(env))
        return [node], env
