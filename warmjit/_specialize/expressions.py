"""Constant folding of expressions. It folds the operands, and dispatches on the kind of node."""

from __future__ import annotations

import ast

from warmjit._program.types.model import COMPLEX128, FLOAT64, scalar_of
from warmjit._specialize import (
    access,
    calls,
    containers,
    literals,
    numba_pruning,
    operators,
    scopes,
)
from warmjit._specialize.abstract_values import DYNAMIC, AbstractValue, Env, abstract_tuple, static
from warmjit._specialize.operators import truth_of
from warmjit._specialize.state import Node, PassState, ResidualExpr, copy_with


def fold(state: PassState, node: ast.expr, env: Env) -> ResidualExpr:
    """Return the residual expression for `node` in the environment `env`."""
    if (literal := literals.value_of(node)) is not None:
        if state.single:
            literal = static(state.apply_float_mode(literal.value))
        if isinstance(node, ast.Constant) and node.kind == literals.UNFOLDED:
            return state.hide(state.lift(literal.value, node))
        return state.residualize(copy_with(node), literal)
    match node:
        case ast.Name():
            expr = state.residualize(copy_with(node), _look_up(state, node.id, env))
            if expr.abstract.computed:
                state.computed_nodes.add(expr.node)
            return expr
        case ast.Attribute():
            return access.attribute(state, node, fold(state, node.value, env))
        case ast.Subscript():
            owner, index = fold(state, node.value, env), fold(state, node.slice, env)
            return access.subscript(
                state, node, owner, containers.with_slices_written(state, index)
            )
        case ast.UnaryOp():
            return operators.unary(state, node, fold(state, node.operand, env))
        case ast.BinOp():
            return fold_binary(state, node, env)
        case ast.Compare():
            operands = _fold_all(state, [node.left, *node.comparators], env)
            return operators.comparison(state, node, operands)
        case ast.BoolOp():
            return _short_circuit(state, node, env)
        case ast.IfExp():
            return _conditional(state, node, env)
        case ast.Call():
            callee = fold(state, node.func, env)
            args = [_fold_argument(state, callee, arg, env) for arg in node.args]
            named = _fold_all(state, [keyword.value for keyword in node.keywords], env)
            return calls.call(state, node, callee, args, named)
        case ast.Tuple() | ast.List() | ast.Set():
            return _display(state, node, env)
        case ast.Slice():
            return _slice(state, node, env)
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _comprehension(state, node, env)
        case ast.Lambda() | ast.GeneratorExp():
            # The body runs later, so it is left as written and reads constants by their names.
            return ResidualExpr(node, DYNAMIC)
        case ast.NamedExpr():
            return ResidualExpr(copy_with(node, value=fold(state, node.value, env).node), DYNAMIC)
    return ResidualExpr(fold_children(state, node, env), DYNAMIC)


def _fold_argument(
    state: PassState, callee: ResidualExpr, node: ast.expr, env: Env
) -> ResidualExpr:
    """Fold an argument of `callee`.

    Where Python floats are float32, `np.float64(0.1)` is the way to write a double. So a literal or
    a global that is cast to double precision is not rounded to float32 first.
    """
    function = callee.abstract.value
    doubles = state.single and function is not float and function is not complex
    if not (doubles and scalar_of(function) in (FLOAT64, COMPLEX128)):
        return fold(state, node, env)
    state.single = not (literals.is_literal(node) or access.is_effect_free(node))
    expr = fold(state, node, env)
    state.single = True
    return expr


def fold_children(state: PassState, node: Node, env: Env) -> Node:
    """Return a copy of `node` in which each direct child expression has been folded."""
    if isinstance(node, ast.Subscript):
        owner, index = fold(state, node.value, env), fold(state, node.slice, env)
        index = containers.with_slices_written(state, index)
        return copy_with(node, value=owner.node, slice=index.node)

    def visit(child: object) -> object:
        if isinstance(child, list):
            return [visit(item) for item in child]
        return fold(state, child, env).node if isinstance(child, ast.expr) else child

    return copy_with(node, **{name: visit(child) for name, child in ast.iter_fields(node)})


def fold_test(state: PassState, node: ast.expr, env: Env) -> ResidualExpr:
    """Fold an expression of which only the truth is used."""
    if isinstance(node, ast.BoolOp):
        return _short_circuit(state, node, env, as_test=True)
    return fold(state, node, env)


def fold_binary(state: PassState, node: ast.BinOp, env: Env, products: int = 0) -> ResidualExpr:
    """Fold a binary operation.

    If `node` is a product that a kernel may fuse with the sum around it, `products` is the number
    of that sum's operands that are products: 1 or 2. Otherwise it is 0.
    """
    # We choose the products to fuse from the user's source, and do not leave that to the optimizer,
    # so that specializing cannot change the rounding.
    sides = [node.left, node.right]
    adds = state.kernel and isinstance(node.op, (ast.Add, ast.Sub))
    fusable = [side for side in sides if adds and _is_product(side)]
    left, right = (
        fold_binary(state, side, env, len(fusable))
        if side in fusable and isinstance(side, ast.BinOp)
        else fold(state, side, env)
        for side in sides
    )
    return operators.binary(state, node, left, right, products)


def _is_product(node: ast.expr) -> bool:
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mult)
        and not literals.value_of(node)
    )


def _fold_all(state: PassState, nodes: list[ast.expr], env: Env) -> list[ResidualExpr]:
    return [fold(state, node, env) for node in nodes]


def _look_up(state: PassState, name: str, env: Env) -> AbstractValue:
    if name in state.always_dynamic:
        return DYNAMIC
    if name in env:
        return env[name]
    if name in state.locals:
        state.stats.unassigned |= {name}
    elif name in state.snapshot.names:
        return access.abstract_global(state.apply_float_mode(state.snapshot.names[name]))
    return DYNAMIC


def _short_circuit(
    state: PassState, node: ast.BoolOp, env: Env, as_test: bool = False
) -> ResidualExpr:
    """Fold `and` or `or`. With `as_test`, only the truth of the result has to be preserved."""
    # The truth value that ends the evaluation.
    decisive = isinstance(node.op, ast.Or)
    kept: list[ResidualExpr] = []
    specialized = False
    for index, operand in enumerate(node.values):
        expr = (fold_test if as_test else fold)(state, operand, env)
        truth, rest = prunable_outcome(state, expr), list[ast.AST](node.values[index + 1 :])
        if truth is not None and rest and state.try_prune(rest if truth == decisive else []):
            specialized |= expr.abstract.specialized
            if truth == decisive:
                kept.append(expr)
                break
        else:
            kept.append(expr)
    if len(kept) == 1:
        return _selected(state, kept[0], specialized)
    abstract = DYNAMIC if as_test else state.join_values(*(expr.abstract for expr in kept))
    result = copy_with(node, values=[expr.node for expr in kept])
    if as_test and kept[-1].abstract.specialized and truth_of(kept[-1].abstract) == decisive:
        # `i < size and flag` is false when `flag` is, whatever comes before it.
        if all(_is_droppable(state, expr) for expr in kept[:-1]):
            if state.try_prune([]):
                return state.lift(decisive, node)
    return ResidualExpr(result, abstract)


def _is_droppable(state: PassState, expr: ResidualExpr) -> bool:
    """Whether `expr` is a scalar name, or a comparison of scalar names, sizes and constants."""
    node = expr.node
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node]
    are_droppable = all(side in state.values or access.is_effect_free(side) for side in sides)
    return bool(expr.abstract.scalar) and are_droppable


def _conditional(state: PassState, node: ast.IfExp, env: Env) -> ResidualExpr:
    test = fold_test(state, node.test, env)
    truth = prunable_outcome(state, test)
    if truth is not None and state.try_prune([node.orelse if truth else node.body]):
        taken = fold(state, node.body if truth else node.orelse, env)
        return _selected(state, taken, test.abstract.specialized)
    body, orelse = _fold_all(state, [node.body, node.orelse], env)
    result = copy_with(node, test=residual_test(state, test), body=body.node, orelse=orelse.node)
    abstract, truth = state.join_values(body.abstract, orelse.abstract), truth_of(test.abstract)
    both_static = body.abstract.is_static and orelse.abstract.is_static
    if truth is not None and abstract.scalar and both_static:
        return state.residualize(result, (body if truth else orelse).abstract)
    return ResidualExpr(result, abstract)


def _selected(state: PassState, expr: ResidualExpr, specialized: bool) -> ResidualExpr:
    """Return the operand that pruning left, marked as specialized if the test was specialized."""
    if not specialized:
        return expr
    abstract = expr.abstract.as_specialized()
    if expr.node in state.values:
        state.specialized_nodes.add(expr.node)
    if abstract.scalar:
        return state.residualize(expr.node, abstract)
    return ResidualExpr(expr.node, abstract)


def prunable_outcome(state: PassState, test: ResidualExpr) -> bool | None:
    """Return the outcome of `test` if the specializer may prune on it, and otherwise None.

    A specialized test may always be pruned. Of the other static tests, numba prunes some by itself,
    and pruning any more would give the function different types than numba does. So on the CPU they
    are all left to numba, and in a kernel we prune the same ones that numba would.
    """
    if test.abstract.specialized and test.abstract.is_static:
        return truth_of(test.abstract)
    if not state.kernel:
        return None
    node = test.node
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return truth_of(test.abstract)  # Whether an argument is None shows in its type.
    return numba_pruning.outcome(state, node)


def residual_test(state: PassState, test: ResidualExpr) -> ast.expr:
    """Return a test whose branches must both stay, written so that no later stage prunes one."""
    truth = truth_of(test.abstract)
    if truth is None or not test.abstract.specialized:
        return test.node
    return state.hide(state.lift(truth, test.node)).node


def _display(state: PassState, node: ast.Tuple | ast.List | ast.Set, env: Env) -> ResidualExpr:
    """Fold a tuple, list or set that is written out item by item."""
    exprs = _fold_all(state, node.elts, env)
    abstracts = [expr.abstract for expr in exprs]
    abstract = DYNAMIC
    if isinstance(node, ast.Tuple):
        if not any(isinstance(item, ast.Starred) for item in node.elts):
            abstract = abstract_tuple(abstracts)
    elif isinstance(node, ast.Set) and all(item.is_static for item in abstracts):
        # Python would turn a set of literals into a frozenset, which numba does not support.
        exprs = [state.hide(expr) for expr in exprs]
    result = copy_with(node, elts=[expr.node for expr in exprs])
    if abstract.is_static:
        state.values[result] = abstract.value
    return ResidualExpr(result, abstract)


def _slice(state: PassState, node: ast.Slice, env: Env) -> ResidualExpr:
    bounds = {name: fold(state, bound, env) for name, bound in ast.iter_fields(node) if bound}
    specialized = any(bound.abstract.specialized for bound in bounds.values())
    return ResidualExpr(
        copy_with(node, **{n: bound.node for n, bound in bounds.items()}),
        AbstractValue(specialized=specialized),
    )


def _comprehension(
    state: PassState, node: ast.ListComp | ast.SetComp | ast.DictComp, env: Env
) -> ResidualExpr:
    inner = env | dict.fromkeys(scopes.stores(g.target for g in node.generators), DYNAMIC)
    generators = [
        copy_with(
            generator,
            iter=containers.as_iterable(
                state, fold(state, generator.iter, inner if index else env)
            ).node,
            ifs=[expr.node for expr in _fold_all(state, generator.ifs, inner)],
        )
        for index, generator in enumerate(node.generators)
    ]
    result = copy_with(fold_children(state, node, inner), generators=generators)
    return ResidualExpr(result, DYNAMIC)
