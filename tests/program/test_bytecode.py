"""warmjit's own decoder reads instructions as `dis` does, on the Python that runs the tests."""

import dis
import os
import random
import sysconfig
import warnings
from pathlib import Path

import pytest

from warmjit._program import bytecode

LIBRARY = Path(sysconfig.get_path("stdlib"))
#: Between them, these use nearly every instruction.
ALWAYS = ["argparse.py", "asyncio/base_events.py", "dataclasses.py", "tarfile.py", "typing.py"]
#: So many names, constants and bytes that operands and jumps need EXTENDED_ARG.
WIDE = "def f(x):\n    while x:\n" + "".join(
    f"        v{n} = x.a{n} + g{n} * {n}\n" for n in range(300)
)

#: Each function of a pair has the other's instructions, but for one operand or one constant.
DIFFERENT = [
    ("x + 1", "x + 2"),
    ("x[1:2]", "x[1:3]"),
    ("x[1:2]", "x[True:2]"),
    ("x[0.0:, 1]", "x[-0.0:, 1]"),
    ("(x, True)", "(x, False)"),
    ("(x, None)", "(x, '')"),
    ("x - y", "y - x"),
    ("all(i for i in x)", "any(i for i in x)"),
]


def function_code(body):
    (code,) = bytecode.nested(compile(f"def f(x, y):\n    {body}", "<test>", "exec"))
    return code


def all_code(code):
    return [code, *(each for inner in bytecode.nested(code) for each in all_code(inner))]


def decode_with_dis(code):
    """Return the steps and the exception handlers, without warmjit's decoding of any operand."""
    steps, step_at = [], {}
    for each in dis.get_instructions(code):
        step_at[each.offset] = len(steps)
        name = each.opname.replace("LOAD_METHOD", "LOAD_ATTR").replace("_BORROW", "")
        if name in bytecode._FUSED:
            steps += zip(bytecode._FUSED[name], each.argval, strict=True)
        elif each.opcode in dis.hasjrel + dis.hasjabs:
            steps.append((name, [each.argval]))
        elif each.opcode in dis.hasconst:
            steps.append((name, bytecode.describe_constant(code.co_consts[each.arg])))
        elif each.opcode in dis.hasname + dis.haslocal + dis.hasfree:
            steps.append((name, each.argval))
        elif name not in bytecode._IGNORED:
            steps.append((name, each.arg))
    step_at[len(code.co_code)] = len(steps)
    handlers = [
        (step_at[each.start], step_at[each.end], step_at[each.target], each.depth, each.lasti)
        for each in dis.Bytecode(code).exception_entries
    ]
    steps = [(name, [step_at[to[0]]] if isinstance(to, list) else to) for name, to in steps]
    return steps, handlers


def count_agreeing(source, filename):
    """Compare the decoders on each code object of a module, and return how many there are."""
    with warnings.catch_warnings(action="ignore"):
        codes = all_code(compile(source, filename, "exec"))
    for code in codes:
        assert bytecode._decode(code) == decode_with_dis(code), f"{filename}: {code.co_name}"
    return len(codes)


def library_files():
    folders = ["", "asyncio", "collections", "email", "importlib", "logging", "multiprocessing"]
    return sorted(path for folder in folders for path in (LIBRARY / folder).glob("*.py"))


def test_wide_operands_are_decoded_as_dis_does():
    assert count_agreeing(WIDE, "<wide>") == 2


@pytest.mark.parametrize("sample", [15, pytest.param(None, marks=pytest.mark.long)])
def test_the_standard_library_is_decoded_as_dis_does(sample):
    paths = library_files()
    if sample:
        paths = [*(LIBRARY / name for name in ALWAYS), *random.Random(0).sample(paths, sample)]
    assert sum(count_agreeing(path.read_bytes(), os.fspath(path)) for path in paths) > 500


@pytest.mark.parametrize("pair", DIFFERENT, ids=" and ".join)
def test_one_operand_changes_the_digest(pair):
    first, second = (bytecode.read(function_code(f"return {each}")) for each in pair)
    assert first.digest != second.digest


@pytest.mark.parametrize(
    "lines",
    [("z = x", "return z + y"), ("z = x[0]", "w = y", "return z, w"), ("x = y", "y = x", "del x")],
)
def test_line_breaks_and_a_docstring_leave_the_digest(lines):
    bodies = ["; ".join(lines), "\n    ".join(lines), "\n    ".join(['"Text."', *lines])]
    assert len({bytecode.read(function_code(body)).digest for body in bodies}) == 1


def test_imports_and_asynchronous_loops_are_decoded_as_dis_does():
    source = "async def f(x):\n    import a, b.c\n    from d import e\n    async for y in x: e(y)"
    assert count_agreeing(source, "<test>") == 2
