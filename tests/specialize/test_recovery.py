"""Definitions that are recovered from bytecode, compared with their source in Python."""

import ast
import copy
import sys
import textwrap

import pytest
from support import control_flow

from warmjit._base.errors import Refusal
from warmjit._specialize import literals
from warmjit._specialize.recovery import equivalence, tidying
from warmjit._specialize.recovery.definition import recover


def function(tree):
    names = {}
    if isinstance(tree, ast.FunctionDef):
        tree = ast.Module([tree], [])
    exec(compile(tree, "<generated>", "exec"), names)
    return names["f"]


def parse(body):
    return ast.parse("def f(a, b, /, c, *d):\n" + textwrap.indent(body, "    "))


def size(tree):
    return sum(isinstance(node, ast.expr) for node in ast.walk(tree))


with_and_without_positions = pytest.mark.parametrize(
    "place", [lambda tree: tree, control_flow.without_positions], ids=["parsed", "generated"]
)


@with_and_without_positions
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_generated_programs_behave_the_same_when_recovered(place):
    texts = [control_flow.Generator(seed).function() for seed in range(200)]
    for text in (each for each in texts if len(each) < 2000):
        tree = place(ast.parse(text))
        original = function(tree)
        definition = recover(original.__code__)
        recovered = function(definition)
        assert size(definition) < 1.25 * size(tree) + 5, text
        for seed in range(8):
            expected = control_flow.behaviour(original, seed)
            assert control_flow.behaviour(recovered, seed) == expected, text


SAME = [
    "return a * b + c",
    "return c + (a * b if d else c)",
    "a[b] = 1 if c else 2.0",
    "a, b = b, a\na = b = c[0] = 1\n(a, b), c = d\n_, _, a = d",
    "a += 1\nb[a:2] *= 2\nc.x -= -1\ndel a\ndel b[0]",
    "if a:\n    c()\nelif b:\n    d()\nelse:\n    c(d)",
    "if a >= b:\n    return\nif c:\n    d()",
    "if a:\n    b = 1\nelse:\n    b = 2.0\nc(b, b, b)\nreturn b",
    "while a and b < c <= 3:\n    if d:\n        break\n    a -= 1\nelse:\n    c()\nd(1, 2, 3)",
    "for a, b in c:\n    for c in d:\n        if a:\n            return c\n    d()",
    "assert a or b, f'{a!r:>{b}} {c}'\nif c:\n    d()\n    assert d is not None\nraise a(b)",
    "return a(b, *d, k=c), a(*d), a(*G), a.m(k=1), a[1:-1, ::2], a[:2], not not a",
    "return a in (1, -2.5), a not in {1, 2}, (a or b) and c, a < b < c",
    "def g(x, y=a, *, z=2):\n    return x + b\nreturn g(lambda x=1: x if c else a)",
    "global G\nG = (b := a) + b",
]


@pytest.mark.parametrize("body", SAME)
def test_usual_code_comes_back_as_it_was_written(body):
    tree = parse(body)
    assert ast.unparse(recover(function(tree).__code__)) == ast.unparse(tree)


def test_free_variables_stay_free():
    def outer(n):
        return lambda x: x * n

    assert ast.unparse(recover(outer(2).__code__).body) == "return x * n"


@with_and_without_positions
def test_long_functions_are_recovered(place):
    chain = "if a == 0:\n    b = 0\n" + "".join(
        f"elif a == {n}:\n    b = {n}\n" for n in range(100)
    )
    steps = "    if a < b:\n        continue\n    while c:\n        c -= 1 if a else 2\n" * 500
    tree = place(parse(f"{chain}for a in d:\n{steps}"))
    assert size(recover(function(tree).__code__)) < 1.1 * size(tree)


def test_nodes_have_the_lines_and_columns_of_the_source():
    def calls(tree):
        return [(n.lineno, n.col_offset) for n in ast.walk(tree) if isinstance(n, ast.Call)]

    tree = parse("a = b(1)\n\nwhile c(a):\n    a = 1 + d(2)")
    assert calls(recover(function(tree).__code__)) == calls(tree)


def test_calls_never_share_a_position():
    tree = control_flow.without_positions(parse("a = c(4)\nb = c(4)\nd = lambda: c(4)"))
    calls = [n for n in ast.walk(recover(function(tree).__code__)) if isinstance(n, ast.Call)]
    assert len({(call.lineno, call.col_offset) for call in calls}) == 3


def test_only_what_python_has_folded_is_a_literal():
    (result,) = recover(function(parse("return (2 if a else 4) ** -1")).__code__).body
    powers = [node for node in ast.walk(result) if isinstance(node, ast.BinOp)]
    assert len(powers) == 1 and literals.value_of(powers[0]) is None
    assert ("0.5" in ast.unparse(result)) == (sys.version_info >= (3, 14))


@pytest.mark.parametrize(
    ("body", "construct"),
    [
        ("try:\n    a()\nexcept b:\n    pass", "`try` statement on line 3"),
        ("with a:\n    pass", "`with` statement on line 2"),
        ("match a:\n    case 1: b()\n    case 2: c()", "`match` statement on line 3"),
        ("yield a", "generator or coroutine on line 1"),
        ("return sum(x for x in a)", "generator expression on line 2"),
        ("return [x for x in a]", "comprehension on line 2"),
        ("class C: pass", "class on line 2"),
        ("import math", "import on line 2"),
        ("@a\ndef g(): pass", "decorator on line 2"),
    ],
)
def test_a_refusal_names_the_construct_and_its_line(body, construct):
    with pytest.raises(Refusal, match=construct):
        recover(function(parse(body)).__code__)


CHECKED = """\
for i in d:
    if a < i <= b and not c:
        continue
    a, b = b, a + 1
    if i is None:
        break
    c[i] = lambda x=0.0: x - a
assert a in b
return a(k=1) or b
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a < i", "a <= i"),
        (" and ", " or "),
        ("not c", "c"),
        ("continue", "break"),
        ("break", "continue"),
        ("break", "return"),
        ("a, b =", "b, a ="),
        ("+ 1", "+ True"),
        ("is None", "is not None"),
        ("c[i]", "i[c]"),
        ("0.0", "-0.0"),
        ("x - a", "a - x"),
        ("a in b", "a not in b"),
        ("assert a in b", "pass"),
        ("k=1", "j=1"),
        ("a(k=1) or b", "True if a(k=1) else b"),
        ("or b", "or not not b"),
    ],
)
def test_the_check_rejects_a_changed_tree(old, new):
    code = function(parse(CHECKED)).__code__
    assert equivalence.first_difference(parse(CHECKED).body[0], code) is None
    assert equivalence.first_difference(parse(CHECKED.replace(old, new)).body[0], code)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_changed_tree_that_passes_the_check_behaves_the_same():
    rejected = 0
    for seed in range(100):
        generator = control_flow.Generator(seed)
        tree = ast.parse(generator.function())
        original, changed = function(tree), copy.deepcopy(tree.body[0])
        nodes = [n for n in ast.walk(changed) if isinstance(n, ast.If | ast.IfExp | ast.BoolOp)]
        match generator.random.choice(nodes or [None]):
            case ast.BoolOp() as node:
                node.op = ast.Or() if isinstance(node.op, ast.And) else ast.And()
            case ast.If() | ast.IfExp() as node:
                node.test = ast.copy_location(ast.UnaryOp(ast.Not(), node.test), node.test)
        if equivalence.first_difference(changed, original.__code__):
            rejected += 1
            continue
        for run in range(8):
            expected = control_flow.behaviour(original, run)
            assert control_flow.behaviour(function(changed), run) == expected
    assert rejected > 50


def test_a_wrong_recovery_is_refused(monkeypatch):
    monkeypatch.setattr(tidying, "loop_body", lambda body, loop: body[1:])
    with pytest.raises(Refusal, match="the code on line"):
        recover(function(parse("for a in b:\n    c(a, 'dropped')")).__code__)
