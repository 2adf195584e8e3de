"""Instructions are decoded as `dis` decodes them."""

import argparse
import asyncio.base_events
import dataclasses
import dis
import inspect
import tarfile

import pytest

from warmjit._program import bytecode


def all_code(code):
    return [code, *(each for inner in bytecode.nested(code) for each in all_code(inner))]


def steps_by_dis(code):
    steps, step_at = [], {}
    for each in dis.get_instructions(code):
        step_at[each.offset] = len(steps)
        name = each.opname.replace("LOAD_METHOD", "LOAD_ATTR")
        if name in bytecode._FUSED:
            steps += zip(bytecode._FUSED[name], each.argval, strict=True)
        elif each.opcode in dis.hasjrel + dis.hasjabs:
            steps.append((name, [each.argval]))
        elif each.opcode in dis.hasconst:
            steps.append((name, bytecode._constant(code.co_consts[each.arg])))
        elif each.opcode in dis.hasname + dis.haslocal + dis.hasfree:
            steps.append((name, each.argval))
        elif name not in bytecode._NOISE:
            steps.append((name, each.arg))
    return [(name, [step_at[to[0]]] if isinstance(to, list) else to) for name, to in steps]


WIDE = "def f(x):\n    while x:\n" + "".join(
    f"        v{n} = x.a{n} + g{n} * {n}\n" for n in range(300)
)


@pytest.mark.parametrize("source", [argparse, asyncio.base_events, dataclasses, tarfile, None])
def test_decoding_agrees_with_dis(source):
    codes = all_code(compile(inspect.getsource(source) if source else WIDE, "<test>", "exec"))
    assert len(codes) > 1
    for code in codes:
        assert bytecode._normalize(code)[0] == steps_by_dis(code), code.co_name
