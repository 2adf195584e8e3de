"""Hypothesis strategies that generate the source of functions, and constants for them.

Each grammar maps a kind of expression to templates, in which `{kind}` is a hole for an expression
of that kind.
"""

import re

import numpy as np
from hypothesis import strategies as st

NAMES = ["n", "a", "flag", "taps"]
X = np.array([0.1, -2.7, 3.3, 1e-3, 17.9], np.float32)

CONSTANTS = st.tuples(
    st.integers(-3, 9),
    st.sampled_from([0.0, -0.0, 0.1, 0.5, 2.0, -1.0, 1e300, 1 / 3, np.inf, np.nan]),
    st.booleans(),
    st.lists(st.sampled_from([0.1, 0.7, -3.0, 0.0]), min_size=1, max_size=3).map(tuple),
)

_VARIABLES = {"int": ["i", "k", "n"], "f64": ["s", "a"], "f32": ["h"], "bool": ["b", "flag"]}
_LEAVES = {
    "int": ["i", "k", "n", "n", "j", "y", "0", "1", "2", "-3", "LIMIT", "len(taps)", "x.size"],
    "f64": ["s", "a", "a", "0.1", "2.0", "taps[0]", "taps[-1]", "math.pi"],
    "f32": ["h", "np.float32(0.1)", "x[0]"],
    "bool": ["b", "flag", "flag", "True"],
}
_FORMS = {
    "int": [
        "({int} + {int})", "({int} - {int})", "({int} % 100 * ({int} % 100))", "({int} // {int})",
        "({int} % {int})", "(-{int})", "(~{int})", "({int} & {int})", "({int} ^ {int})",
        "({int} % 100 << ({int} & 7))", "({int} >> ({int} & 7))", "({int} % 5) ** ({int} % 4)",
        "min({int}, {int})", "abs({int})", "({int} if {bool} else {int})", "({int} or {int})",
        "({bool} + {int})", "(np.uint8({int}) + 1)", "(np.int8({int}) * 2)", "twice({int}, {int})",
    ],
    "f64": [
        "({f64} + {f64})", "({f64} * {f64} - {f64})", "({f64} * {int})", "({f64} / {f64})",
        "({int} / {int})", "({f32} * {f64})", "({f32} + {int})", "(-{f64})", "({f64} % {f64})",
        "({f64} // {f64})", "abs({f64}) ** {f64}", "({f64}) ** ({int} % 4)", "max({f64}, {f64})",
        "math.sqrt(abs({f64}))", "math.sin({f64})", "float({int})", "({f64} if {bool} else {f64})",
        "taps[{int} % len(taps)]",
    ],
    "f32": [
        "({f32} + {f32})", "({f32} * {f32} + {f32})", "({f32} / {f32})", "np.float32({f64})",
        "np.float32({int})", "x[{int} % 5]", "math.cos({f32})", "({f32}) ** 2",
    ],
    "bool": [
        "({int} < {int})", "({int} == {int})", "({f64} <= {f64})", "({f32} != {f64})",
        "({int} > {f64})", "(not {bool})", "({bool} and {bool})", "({bool} or {bool})",
        "(0 <= {int} < {int})", "math.isnan({f64})", "({bool} ^ {bool})", "bool({int})",
    ],
}  # fmt: skip

_TEMPLATE = """
LIMIT = 4

@jit(specialize=["m"])
def twice(v, m):
    if m > 2:
        return v + m
    return v * 2

def f(x, y, n, a, flag, taps):
    i, j, k, s, h, b = 1, 0, y, 0.5, x[1], y > 0
{body}
    return i, j, k, n, s, a, h, b
"""


def _expression(draw, kind, depth):
    if depth == 0 or draw(st.integers(0, 4)) == 0:
        return draw(st.sampled_from(_LEAVES[kind]))
    first, *rest = draw(st.sampled_from(_FORMS[kind])).split("{")
    holes = [part.split("}") for part in rest]
    return first + "".join(_expression(draw, hole, depth - 1) + text for hole, text in holes)


def _block(draw, stable, depth, in_loop):
    lines = []
    for _ in range(draw(st.integers(1, 3))):
        forms = ["assign", "update"]
        if depth:
            forms += ["if", "if", "for", "for", "taps", "while"]
        if in_loop:
            forms.append("jump")
        form = draw(st.sampled_from(forms))
        kind = draw(st.sampled_from(list(_VARIABLES)))
        name = draw(st.sampled_from(_VARIABLES[kind]))
        if not stable and kind in ("f32", "f64"):
            kind = draw(st.sampled_from(["f32", "f64", "int"]))
        if form == "assign":
            lines.append(f"{name} = {_expression(draw, kind, 2)}")
        elif form == "update":
            lines.append(f"{name} {'^=' if kind == 'bool' else '+='} {_expression(draw, kind, 2)}")
        elif form == "jump":
            lines.append(f"if {_expression(draw, 'bool', 1)}:")
            lines.append("    " + draw(st.sampled_from(["break", "continue"])))
        else:
            lines += _compound(draw, stable, form, depth, in_loop)
    return lines


def _compound(draw, stable, form, depth, in_loop):
    def nested(loop):
        return ["    " + line for line in _block(draw, stable, depth - 1, loop)]

    if form == "if":
        lines = [f"if {_expression(draw, 'bool', 2)}:", *nested(in_loop)]
        return [*lines, "else:", *nested(in_loop)] if draw(st.booleans()) else lines
    if form == "for":
        bounds = draw(st.sampled_from(["{} % 5", "1, {} % 6, 2", "{} % 4, -1, -1"]))
        return [f"for j in range({bounds.format(_expression(draw, 'int', 1))}):", *nested(True)]
    if form == "taps":
        return [f"for {draw(st.sampled_from(['a', 's']))} in taps:", *nested(True)]
    left = f"left{depth}"
    start = f"{left} = {_expression(draw, 'int', 1)} % 3"
    return [start, f"while {left} > 0:", f"    {left} -= 1", *nested(True)]


@st.composite
def functions(draw, stable=True):
    """Generate a function `f(x, y, n, a, flag, taps)` of scalar arithmetic, branches and loops.

    With `stable`, every variable keeps one type, so pruning narrows nothing. Integers are reduced
    before they are multiplied, so that numba can be the oracle: it leaves signed overflow
    undefined.
    """
    lines = _block(draw, stable, 2, False) + _block(draw, stable, 2, False)
    return _TEMPLATE.format(body="\n".join("    " + line for line in lines))


def _expand(draw, grammar, kind, depth):
    """Return random text of this kind. `grammar` has the leaves and the forms of each kind."""
    leaves, forms = grammar[kind]
    choices = forms if depth and forms and draw(st.integers(0, 4)) else leaves
    first, *rest = draw(st.sampled_from(choices)).split("{")
    holes = [part.split("}") for part in rest]
    inner = max(depth - 1, 0)
    return first + "".join(_expand(draw, grammar, hole, inner) + text for hole, text in holes)


def _function_of(draw, grammar, template):
    statements = [_expand(draw, grammar, "statement", 0) for _ in range(draw(st.integers(1, 3)))]
    deeper = [_expand_expressions(draw, grammar, statement) for statement in statements]
    return template.format(body="\n".join(deeper).replace("\n", "\n    "))


def _expand_expressions(draw, grammar, text):
    """Replace each `<kind>` in a statement by an expression of that kind."""
    return re.sub(r"<(\w+)>", lambda hole: _expand(draw, grammar, hole[1], 2), text)


OVERFLOW_NAMES = ["n", "m"]
OVERFLOW_CONSTANTS = st.tuples(
    st.sampled_from([3, 10, 17, 40, 70, 1000]),
    st.sampled_from([31, -7, 65599, 2**31 - 1, 2**32, 6364136223846793005, 2**63 - 1, -(2**63)]),
)

_OVERFLOW = {
    "int": (
        ["h", "h", "r", "j", "n", "m", "m", "y", "1", "33", "x.size"],
        [
            "({int} + {int})", "({int} - {int})", "({int} * {int})", "({int} * {int} + {int})",
            "(-{int})", "abs({int})", "({int} ^ {int})", "({int} << {int})", "({int} >> {int})",
            "({int} // ({int} | 1))", "({int} % 1000)", "({int}) ** (n % 50)", "max({int}, {int})",
            "(np.int32({int}) * {int})", "mix({int}, {int})", "step({int}, m)", "x[{int} % 5]",
            "({int} if {bool} else {int})",
        ],
    ),
    "bool": (["(h > 0)", "(r < 0)", "(h + m > h)"], ["({int} > {int})", "({int} >= 0)"]),
    "statement": (
        [
            "for j in range(n):\n    h = <int>",
            "for j in range(n):\n    r *= <int>",
            "for j in range(n):\n    h = h * m + <int>\n    r += <bool>",
            "for j in range(1, n * 50, 3):\n    h += <int> * j",
            "j = 0\nwhile j < n and <bool>:\n    h = <int>\n    j += 1",
            "h = (x * <int> + <int>).prod()",
            "r = (x + <int> > x).sum()",
            "r = <int>",
        ],
        [],
    ),
}  # fmt: skip

_OVERFLOW_TEMPLATE = """
@jit
def mix(u, v):
    return u * v + 1 if u * v > 0 else u - v

@jit(specialize=["factor"])
def step(v, factor):
    return v * factor + 12345

def f(x, y, n, m):
    h, r, j = 7, 1, 0
    {body}
    return h, r, h > 0, r > 0, abs(h) >= 0, h // 3, r % 7
"""


@st.composite
def overflowing_functions(draw):
    """Generate a function `f(x, y, n, m)` with long loops whose integers overflow."""
    return _function_of(draw, _OVERFLOW, _OVERFLOW_TEMPLATE)


ARRAY_NAMES = ["n", "a", "flag", "w.shape"]
ARRAY_CONSTANTS = st.tuples(
    st.integers(-9, 9),
    st.sampled_from([0.0, 0.5, 2.0, -1.0, 0.1]),
    st.booleans(),
    st.integers(0, 8).map(np.ones),
)

# A "whole" array has the length of x, and a "part" has any length.
_ARRAYS = {
    "int": (
        ["n", "n", "(-n)", "k", "y", "len(w)", "(-w.shape[0])", "1", "-1", "x.size"],
        ["({int} + {int})", "({int} - {int})", "(2 * {int})", "({int} if flag else {int})"],
    ),
    "slice": (["{int}:", ":{int}", "{int}:{int}"], ["{int}:", ":{int}", "{int}::{int} | 1"]),
    "float": (["a", "s", "0.5", "({int} / 4)"], ["{part}.sum()", "{part}.mean()", "{whole}.max()"]),
    "whole": (
        ["x", "z"],
        [
            "({whole} + {whole})", "({whole} * {float})", "({whole} - {int})", "np.sin({whole})",
            "(np.abs({whole}) ** {float})", "({whole} ** ({int} % 4))", "np.roll({whole}, {int})",
            "np.where({whole} > {float}, {whole}, {float})", "np.round({whole}, {int} % 3)",
        ],
    ),
    "part": (
        ["x[{slice}]", "z[{slice}]", "w"],
        [
            "{whole}[{slice}]", "{part}[{slice}]", "({part} * {float})", "np.ones(abs({int}))",
            "(np.arange({int}) * a)", "(x[{slice}] + w)", "x.reshape(2, 3)[:, {slice}].sum(axis=0)",
            "x.reshape({int} % 3 + 1, -1).sum(axis={int} % 2)",
        ],
    ),
    "statement": (
        [
            "s += <part>.sum()",
            "s += <part>.size",
            "z = <whole> + 1",
            "z[<slice>] = <float>",
            "z[<slice>] += <float>",
            "z[z > <float>] = <int>",
            "if flag:\n    k = <int>",
            "for j in range(n % 3):\n    s += x[j - <int>:].sum()\n    k = j",
            "t = 0.0\nfor i in prange(<int> % 7):\n    t += x[i] * <int>\ns += t",
            "for i in prange(x.size):\n    z[i] = x[i - <int> : i].sum() + a",
        ],
        [],
    ),
}  # fmt: skip

_ARRAY_TEMPLATE = """
def f(x, y, n, a, flag, w):
    z, s, k = x + 1, 0.0, -8
    {body}
    return z, s, k
"""


@st.composite
def array_functions(draw):
    """Generate a function `f(x, y, n, a, flag, w)` that slices and reduces arrays of six floats."""
    return _function_of(draw, _ARRAYS, _ARRAY_TEMPLATE)
