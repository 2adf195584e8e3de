"""Substitutes constants in an expression and folds it."""

from __future__ import annotations

import ast

from warmjit._program.types.model import COMPLEX128, FLOAT64, scalar_of
from warmjit._specialize import access, calls, literals, numba_pruning, operators, scopes
from warmjit._specialize.context import Context, Node, Term, edit
from warmjit._specialize.facts import UNKNOWN, Env, Fact, known, tuple_fact
from warmjit._specialize.operators import truth_of


def fold(cx: Context, node: ast.expr, env: Env) -> Term:
    if (literal := literals.value_of(node)) is not None:
        return cx.term(edit(node), known(cx.written(literal.value)) if cx.single else literal)
    match node:
        case ast.Name():
            term = cx.term(edit(node), _name(cx, node.id, env))
            if term.fact.computed:
                cx.computed.add(term.node)
            return term
        case ast.Attribute():
            return access.attribute(cx, node, fold(cx, node.value, env))
        case ast.Subscript():
            return access.subscript(cx, node, fold(cx, node.value, env), fold(cx, node.slice, env))
        case ast.UnaryOp():
            return operators.unary(cx, node, fold(cx, node.operand, env))
        case ast.BinOp():
            return fold_binary(cx, node, env)
        case ast.Compare():
            return operators.comparison(cx, node, _each(cx, [node.left, *node.comparators], env))
        case ast.BoolOp():
            return _short_circuit(cx, node, env)
        case ast.IfExp():
            return _conditional(cx, node, env)
        case ast.Call():
            callee = fold(cx, node.func, env)
            args = [_argument(cx, callee, arg, env) for arg in node.args]
            named = _each(cx, [keyword.value for keyword in node.keywords], env)
            return calls.call(cx, node, callee, args, named)
        case ast.Tuple() | ast.List() | ast.Set():
            return _display(cx, node, env)
        case ast.Slice():
            return _slice(cx, node, env)
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _comprehension(cx, node, env)
        case ast.Lambda() | ast.GeneratorExp():
            return Term(node, UNKNOWN)  # It runs later, and reads constants under their names.
        case ast.NamedExpr():
            return Term(edit(node, value=fold(cx, node.value, env).node), UNKNOWN)
    return Term(fold_children(cx, node, env), UNKNOWN)


def _argument(cx: Context, callee: Term, node: ast.expr, env: Env) -> Term:
    """Where Python floats are float32, `np.float64(0.1)` is the way to write a double."""
    function = callee.fact.value
    doubles = cx.single and function is not float and function is not complex
    if not (doubles and scalar_of(function) in (FLOAT64, COMPLEX128)):
        return fold(cx, node, env)
    cx.single = not (literals.is_literal(node) or access.is_effect_free(node))
    term = fold(cx, node, env)
    cx.single = True
    return term


def fold_children(cx: Context, node: Node, env: Env) -> Node:
    def visit(child: object) -> object:
        if isinstance(child, list):
            return [visit(item) for item in child]
        return fold(cx, child, env).node if isinstance(child, ast.expr) else child

    return edit(node, **{name: visit(child) for name, child in ast.iter_fields(node)})


def fold_test(cx: Context, node: ast.expr, env: Env) -> Term:
    """Fold an expression of which only the truth is used."""
    if isinstance(node, ast.BoolOp):
        return _short_circuit(cx, node, env, as_test=True)
    return fold(cx, node, env)


def fold_binary(cx: Context, node: ast.BinOp, env: Env, products: int = 0) -> Term:
    """`products` counts the products, this one among them, in the sum around a kernel's product."""
    # What a kernel may fuse is settled on the user's source, not left to the optimizer, so that
    # specializing cannot change the rounding.
    sides = [node.left, node.right]
    adds = cx.kernel and isinstance(node.op, (ast.Add, ast.Sub))
    fusable = [side for side in sides if adds and _is_product(side)]
    left, right = (
        fold_binary(cx, side, env, len(fusable))
        if side in fusable and isinstance(side, ast.BinOp)
        else fold(cx, side, env)
        for side in sides
    )
    return operators.binary(cx, node, left, right, products)


def _is_product(node: ast.expr) -> bool:
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mult)
        and not literals.value_of(node)
    )


def _each(cx: Context, nodes: list[ast.expr], env: Env) -> list[Term]:
    return [fold(cx, node, env) for node in nodes]


def _name(cx: Context, name: str, env: Env) -> Fact:
    if name in cx.pinned:
        return UNKNOWN
    if name in env:
        return env[name]
    if name in cx.locals:
        cx.ledger.orphans |= {name}
    elif name in cx.snapshot.names:
        return access.global_fact(cx.written(cx.snapshot.names[name]))
    return UNKNOWN


def _short_circuit(cx: Context, node: ast.BoolOp, env: Env, as_test: bool = False) -> Term:
    decisive = isinstance(node.op, ast.Or)
    kept: list[Term] = []
    derived = False
    for index, operand in enumerate(node.values):
        term = (fold_test if as_test else fold)(cx, operand, env)
        truth, rest = decided(cx, term), list[ast.AST](node.values[index + 1 :])
        if truth is not None and rest and cx.may_drop(rest if truth == decisive else []):
            derived |= term.fact.derived
            if truth == decisive:
                kept.append(term)
                break
        else:
            kept.append(term)
    if len(kept) == 1:
        return _chosen(cx, kept[0], derived)
    fact = UNKNOWN if as_test else cx.meet(*(term.fact for term in kept))
    result = edit(node, values=[term.node for term in kept])
    if as_test and kept[-1].fact.derived and truth_of(kept[-1].fact) == decisive:
        # `i < size and flag` is false when `flag` is, whatever comes before it.
        if all(_is_harmless(cx, term) for term in kept[:-1]):
            return cx.constant(decisive, node) if cx.may_drop([]) else Term(result, fact)
    return Term(result, fact)


def _is_harmless(cx: Context, term: Term) -> bool:
    """Whether this is a scalar name, or a comparison of scalar names, sizes and constants."""
    node = term.node
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node]
    return bool(term.fact.scalar) and all(n in cx.values or access.is_effect_free(n) for n in sides)


def _conditional(cx: Context, node: ast.IfExp, env: Env) -> Term:
    test = fold_test(cx, node.test, env)
    truth = decided(cx, test)
    if truth is not None and cx.may_drop([node.orelse if truth else node.body]):
        return _chosen(cx, fold(cx, node.body if truth else node.orelse, env), test.fact.derived)
    body, orelse = _each(cx, [node.body, node.orelse], env)
    result = edit(node, test=undecided(cx, test), body=body.node, orelse=orelse.node)
    fact, truth = cx.meet(body.fact, orelse.fact), truth_of(test.fact)
    if truth is not None and fact.scalar and body.fact.known and orelse.fact.known:
        return cx.term(result, (body if truth else orelse).fact)
    return Term(result, fact)


def _chosen(cx: Context, term: Term, derived: bool) -> Term:
    if not derived:
        return term
    fact = term.fact.as_derived()
    if term.node in cx.values:
        cx.derived.add(term.node)
    return cx.term(term.node, fact) if fact.scalar else Term(term.node, fact)


def decided(cx: Context, test: Term) -> bool | None:
    """The outcome of a test, if its dead side is ours to prune.

    numba itself prunes some tests that no specialized constant decides, and pruning others would
    give a function other types than numba does. So the CPU leaves them all to numba, and a kernel
    takes the same ones.
    """
    if test.fact.derived and test.fact.known:
        return truth_of(test.fact)
    if not cx.kernel:
        return None
    node = test.node
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return truth_of(test.fact)  # Whether an argument is None shows in its type.
    return numba_pruning.outcome(cx, node)


def undecided(cx: Context, test: Term) -> ast.expr:
    """A test whose branches must both stay, written so that no later stage prunes one."""
    truth = truth_of(test.fact)
    if truth is None or not test.fact.derived:
        return test.node
    return cx.hide(cx.constant(truth, test.node)).node


def _display(cx: Context, node: ast.Tuple | ast.List | ast.Set, env: Env) -> Term:
    terms = _each(cx, node.elts, env)
    facts = [term.fact for term in terms]
    fact = UNKNOWN
    if isinstance(node, ast.Tuple):
        if not any(isinstance(item, ast.Starred) for item in node.elts):
            fact = tuple_fact(facts)
    elif isinstance(node, ast.Set) and all(item.known for item in facts):
        # Python would turn it into a frozenset, which numba does not know.
        terms = [cx.hide(term) for term in terms]
    result = edit(node, elts=[term.node for term in terms])
    if fact.known:
        cx.values[result] = fact.value
    return Term(result, fact)


def _slice(cx: Context, node: ast.Slice, env: Env) -> Term:
    bounds = {name: fold(cx, bound, env) for name, bound in ast.iter_fields(node) if bound}
    derived = any(bound.fact.derived for bound in bounds.values())
    return Term(edit(node, **{n: bound.node for n, bound in bounds.items()}), Fact(derived=derived))


def _comprehension(cx: Context, node: ast.ListComp | ast.SetComp | ast.DictComp, env: Env) -> Term:
    inner = env | dict.fromkeys(scopes.stores(g.target for g in node.generators), UNKNOWN)
    generators = [
        edit(
            generator,
            iter=fold(cx, generator.iter, inner if index else env).node,
            ifs=[term.node for term in _each(cx, generator.ifs, inner)],
        )
        for index, generator in enumerate(node.generators)
    ]
    return Term(edit(fold_children(cx, node, inner), generators=generators), UNKNOWN)
