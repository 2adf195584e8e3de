"""Generates functions `f(x, y, n, a, flag, taps)`, and constants for them.

In a stable function every variable keeps one type, so pruning narrows nothing. Integers are reduced
before they are multiplied, because numba leaves signed overflow undefined.
"""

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
        forms = ["assign", "update"] + ["if", "if", "for", "for", "taps", "while"] * bool(depth)
        form = draw(st.sampled_from(forms + ["jump"] * in_loop))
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
    lines = _block(draw, stable, 2, False) + _block(draw, stable, 2, False)
    return _TEMPLATE.format(body="\n".join("    " + line for line in lines))
