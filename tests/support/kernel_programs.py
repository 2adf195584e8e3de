"""Generates bodies that mean the same in a kernel and under numba on the CPU.

Integers straddle 2**31, where the front end changes its arithmetic, but stay clear of 2**63, since
numba leaves signed overflow undefined. No float product stands directly in a sum, so every float is
exact but the last result.
"""

import textwrap

import numpy as np
from hypothesis import strategies as st

_VARIABLE_BITS = 34
_LEAVES = {
    **dict.fromkeys(["i", "j", "k", "n"], _VARIABLE_BITS),
    **dict.fromkeys(["t", "t", "x.size", "m.shape[1]", "0", "1", "2", "-3", "7", "16"], 5),
    **dict.fromkeys(["1073741823", "2147483647", "-2147483648", "x[t]", "x[-1 - t]"], 32),
}
# Each form, and a bound on its bits given those of its operands.
_SUM, _FIRST = (lambda a, b: max(a, b) + 1), (lambda a, _: a + 1)
_INTEGERS = {
    **dict.fromkeys(["({} + {})", "({} - {})", "({} & {})", "({} | {})", "({} ^ {})"], _SUM),
    **dict.fromkeys(["min({}, {})", "max({}, {})", "({} % {})", "({} or {})"], _SUM),
    **dict.fromkeys(["({} // {})", "({} >> ({} & 33))", "(-abs({} + 0) // ({} % 3 + 1))"], _FIRST),
    **dict.fromkeys(["({} % 8 + {} // 4)", "(~{} // 5 + {} % -4)"], lambda a, b: max(a, b, 4)),
    "(np.uint8({}) + {})": lambda _, b: max(b, 8) + 1,
    "({} * {})": lambda a, b: a + b,
    "({} << ({} & 3))": lambda a, _: a + 3,
    **dict.fromkeys(
        [
            "np.int32({} - {})",
            "np.int8({} + {})",
            "x[({} + {}) % 12 - 6]",
            "m[{} % 3, -1 - {} % 4]",
            "m[{} % -3][::-1][{} & 3]",
            "len(x[{} + 0:{} + 0])",
            "m[:, {} % 9 - 4::{} % 2 * 5 - 2].size",
            "total(x[{} % 5:], {} + 0)",
        ],
        lambda a, b: 36,
    ),
}  # fmt: skip
_FLOATS = [
    "({f} + {f})", "({f} - {i})", "+({f} * {f})", "({f} / {f})", "({i} / {i})", "({f} % {f})",
    "({f} // {f})", "abs({f})", "math.sqrt(abs({f}))", "np.float32({f})", "np.float32({i})",
    "max({f}, {f})", "({f} if {b} else {i} + 0.5)", "w[{i} % 3]", "float({i})",
]  # fmt: skip
_TESTS = [
    "{i} < {i}", "{i} <= {i}", "{i} == {i}", "{v} != {i}", "{v} > {i}", "{v} >= 0", "{f} < {f}",
    "0 <= {v} < {i}", "({b} and {b})", "({b} or {b})", "(not {b})", "{v} in (0, 2)", "bool({v})",
]  # fmt: skip
_INEXACT = [
    "abs(s) * abs(h) + abs(s)", "abs(h) * abs(h) + np.float32(1)", "math.sin(s)", "math.exp(h)",
    "math.log(abs(h) + 2)", "math.atan2(s, h)", "np.tanh(h)", "abs(s) ** 0.3",
]  # fmt: skip

_HELPER = """
import numba

@numba.njit
def total(values, limit):
    result = 0
    for index, value in enumerate(values):
        if index > limit:
            return result
        result += value
    return result
"""


def arrays():
    x = np.array([3, -1, 2**31 - 1, 0, -(2**31), 40], np.int32)
    return x, np.arange(-5, 7, dtype=np.int16).reshape(3, 4), np.array([0.1, -2.5, 1e10], "f4")


def module(body):
    lines, last = body
    body = textwrap.indent("\n".join(["i, j, k, s, h = 1, t, x[0], 0.5, w[1]", *lines]), "    ")
    results, outs = f"i, j, k, s, h, {last}", ", ".join(f"outs[{n}][t]" for n in range(6))
    function = f"def function(x, m, w, n, t):\n{body}\n    return {results}"
    kernel = f"def kernel(outs, x, m, w, n):\n    t = gpu.grid(1)\n{body}\n    {outs} = {results}"
    return f"{_HELPER}\n{function}\n@gpu.jit\n{kernel}"


def _integer(draw, depth, room):
    """An expression, and a bound on its bits that is at most `room`."""
    if depth == 0 or draw(st.integers(0, 3)) == 0:
        text = draw(st.sampled_from(list(_LEAVES)))
        size = _LEAVES[text]
    else:
        form = draw(st.sampled_from(list(_INTEGERS)))
        (a, first), (b, second) = (
            _integer(draw, depth - 1, 31 if "*" in form else 50) for _ in "ab"
        )
        text, size = form.format(a, b), _INTEGERS[form](first, second)
    if size <= room:
        return text, size
    return draw(st.sampled_from([f"({text} >> {size - room})", f"({text} % {2**room - 1})"])), room


def _fill(draw, forms, depth):
    first, *rest = draw(st.sampled_from(forms)).split("{")
    return first + "".join(_hole(draw, part[0], depth - 1) + part[2:] for part in rest)


def _hole(draw, kind, depth):
    if kind == "i":
        return _integer(draw, max(depth, 0), 50)[0]
    leaves = {
        "v": ["i", "j", "k", "n", "t"],
        "f": ["s", "h", "w[0]", "0.1"],
        "b": ["t > 2", "i < j"],
    }
    if kind == "v" or depth <= 0:
        return draw(st.sampled_from(leaves[kind]))
    return _fill(draw, _FLOATS if kind == "f" else _TESTS, depth)


def _block(draw, depth, in_loop):
    lines = []
    for _ in range(draw(st.integers(1, 3))):
        forms = ["int", "int", "float", "step"] + ["if", "if", "for", "each", "while"] * bool(depth)
        form = draw(st.sampled_from(forms + ["jump"] * in_loop))
        name = draw(st.sampled_from("ijk"))
        if form == "int":
            lines.append(f"{name} = {_integer(draw, 2, _VARIABLE_BITS - 1)[0]}")
        elif form == "step":
            lines.append(f"{name} {draw(st.sampled_from(['+= 1', '-= t', '>>= 1', '+= 2**20']))}")
        elif form == "float":
            lines.append(f"{draw(st.sampled_from('sh'))} = {_hole(draw, 'f', 2)}")
        elif form == "jump":
            lines += [
                f"if {_hole(draw, 'b', 1)}:",
                "    " + draw(st.sampled_from(["break", "continue"])),
            ]
        else:
            lines += _compound(draw, form, name, depth, in_loop)
    return lines


def _compound(draw, form, name, depth, in_loop):
    def nested(loop):
        return ["    " + line for line in _block(draw, depth - 1, loop)]

    number = _integer(draw, 1, _VARIABLE_BITS - 2)[0]
    if form == "if":
        lines = [f"if {_hole(draw, 'b', 2)}:", *nested(in_loop)]
        return [*lines, "else:", *nested(in_loop)] if draw(st.booleans()) else lines
    if form == "for":
        bounds = [
            "{0} % 4",
            "{0}, {0} + 5, t + 2",
            "{0} + 1, {0} - 3, -2",
            "t, {0} % 7, t % 2 * 5 - 2",
        ]
        return [
            f"for {name} in range({draw(st.sampled_from(bounds)).format(number)}):",
            *nested(True),
        ]
    if form == "each":
        items = draw(st.sampled_from(["{1} in x[{0} % 6::2]", "{1}, h in zip(m[{0} % 3], w)"]))
        return [f"for {items.format(number, name)}:", *nested(True)]
    left = f"left{depth}"
    return [f"{left} = ({number} + t) % 4", f"while {left} > 0:", f"    {left} -= 1", *nested(True)]


@st.composite
def bodies(draw):
    return _block(draw, 2, False) + _block(draw, 2, False), draw(st.sampled_from(_INEXACT))
