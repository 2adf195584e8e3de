"""The CPU in a key is the one whose instructions the process can execute."""

import os
import platform
import shutil
import subprocess
import sys

import llvmlite.binding as llvm
import pytest
from support.project import ROOT, python

import warmjit
from warmjit import WarmjitWarning, jit
from warmjit._numba import processor

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")

DESCRIBE = "from warmjit._numba import processor; print(processor.describe(), *processor.levels())"
SUM = """
import numpy as np, warmjit
@warmjit.jit(fastmath=True)
def total(x):
    s = 0.0
    for v in x:
        s += v * v
    return s
try:
    print(total(np.ones(100)), warmjit.stats().disk_hits)
except warmjit.CompileForbidden as error:
    print(*error.causes)
"""


def under(command, program, **env):
    env = {**os.environ, "PYTHONPATH": str(ROOT), **env}
    env.pop("OPENBLAS_CORETYPE", None)  # It would have NumPy use instructions that the CPU lacks.
    run = [*command, sys.executable, "-c", program]
    return subprocess.check_output(run, env=env, text=True, timeout=300).strip()


@pytest.fixture
def qemu():
    if not shutil.which("qemu-x86_64-static") and not os.environ.get("NEEDS_QEMU"):
        pytest.skip("needs qemu-user-static")
    return lambda model: ["qemu-x86_64-static", "-cpu", model]


def test_the_instruction_sets_are_those_that_llvm_finds():
    llvms = llvm.get_host_cpu_features()
    named = {item.partition(":")[2] for row in processor._FEATURES.values() for item in row.split()}
    known = named & llvms.keys() - {"apxf"}
    assert len(known) > 60
    assert known & set(processor.describe().split()) == {name for name in known if llvms[name]}


def test_it_needs_neither_llvm_nor_the_c_extension():
    program = f"{DESCRIBE}; import sys; assert 'llvmlite' not in sys.modules"
    expected = " ".join([processor.describe(), *processor.levels()])
    for hidden in ("", "1"):
        done = python("-c", program, _WARMJIT_NO_NATIVE=hidden)
        assert (done.returncode, done.stdout.strip()) == (0, expected)


def test_an_older_cpu_misses_a_native_entry_and_hits_one_of_its_level(qemu):
    assert under([], SUM) == under([], SUM, WARMJIT_CPU="x86-64-v2") == "100.0 0"
    older, forbid = qemu("Nehalem"), {"WARMJIT_FORBID_COMPILE": "1"}
    assert under(older, SUM, **forbid).startswith("CPU ")
    assert under(older, SUM, WARMJIT_CPU="x86-64-v2", **forbid) == "100.0 1"


@pytest.mark.long
def test_an_older_cpu_compiles_for_itself(qemu):
    runs = [under(command, SUM) for command in ([], qemu("Nehalem"), qemu("Nehalem"), [])]
    assert runs == ["100.0 0", "100.0 0", "100.0 1", "100.0 1"]


@pytest.mark.parametrize(
    ("model", "best"),
    [("Nehalem", "x86-64-v2"), ("max", "x86-64-v3"), ("max,-xsave", "x86-64-v2")],
)
def test_levels_follow_what_the_process_can_execute(model, best, qemu):
    levels = [word for word in under(qemu(model), DESCRIBE).split() if word.startswith("x86-64")]
    assert levels[0] == best


def test_an_x86_process_warns_of_the_arm_level_and_uses_its_own_best():
    warmjit.configure(cpu="armv8-a")
    function, best = jit(lambda v: v + 1), processor.levels()[0]
    with pytest.warns(WarmjitWarning, match=f"cannot run armv8-a, so code is for {best} instead"):
        assert function(1) == 2
    assert next(iter(function._table.all())).stored.manifest.arch == best


@pytest.mark.skipif("x86-64-v4" not in processor.levels(), reason="needs AVX-512")
def test_the_highest_level_uses_whole_registers():
    program = SUM + "print('zmm' in total.inspect_asm(total.signatures[0]))"
    assert under([], program, WARMJIT_CPU="x86-64-v4").endswith("True")
