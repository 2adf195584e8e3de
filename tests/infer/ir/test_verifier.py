"""The verifier rejects each kind of broken IR, and sees every kernel that a test compiles."""

import dataclasses
from dataclasses import replace

import numpy as np
import pytest
from support.kernels import kernel_of, stages_of

from warmjit._codegen.vulkan import lowering
from warmjit._infer import ir
from warmjit._infer.ir.verifier import InvalidIr, verify
from warmjit._infer.values import ONE, TRUE, ZERO
from warmjit._program.types.model import BOOL, FLOAT32, INT32, INT64, UINT8

SITE = None
N, F, P = ir.Var(INT64, "n"), ir.Var(FLOAT32, "f"), ir.Var(ir.Pointer(FLOAT32), "p")
V, T = ir.Var(INT64, "v"), ir.Var(INT64, "%0")
CALLEE = ir.Function("callee", [N], [INT64], [ir.Return((N,), SITE)])


def kernel(*body):
    return ir.Function("kernel", [N, F, P], [], list(body))


def evaluating(kind, name, *operands):
    return [ir.Assign(ir.Var(kind, "result"), ir.Operation(kind, name, operands))]


def effect(name, *operands, target=None, detail=None):
    return [ir.Effect(target, name, operands, SITE, detail)]


def counting(*body, stop=N):
    return [ir.For(T, ZERO, stop, ONE, list(body), SITE)]


#: Each broken body, and what the verifier says about it.
BROKEN = {
    "a variable that is never set": ([ir.Assign(N, V)], "v: int64 is read before any assignment"),
    "a variable that is set too late": ([ir.Assign(N, V), ir.Assign(V, N)], "v: int64 is read"),
    "a variable from the other branch": (
        [ir.If(TRUE, [ir.Assign(V, N)], [ir.Assign(N, V)], SITE)],
        "v: int64 is read",
    ),
    "a variable of another type": ([ir.Assign(V, ir.Var(INT64, "f"))], "f: int64 is read"),
    "a temporary from an earlier iteration": (
        [ir.Loop([ir.Assign(V, T), ir.Assign(T, N)])],
        "%0: int64 is read",
    ),
    "an assignment that converts": ([ir.Assign(V, F)], "the value must be (int64), not (float32)"),
    "a load of another type": ([ir.Load(V, P)], "int64 cannot be accessed through *float32"),
    "a store to a number": ([ir.Store(N, F, SITE)], "float32 cannot be accessed through int64"),
    "a test that is no bool": ([ir.If(N, [], [], SITE)], "the test must be (bool)"),
    "an unknown operation": (evaluating(INT64, "plus", N, N), "there is no operation `plus`"),
    "too few operands": (evaluating(INT64, "add", N), "`add` takes 2 operands, not 1"),
    "too few for an intrinsic": (evaluating(FLOAT32, "fma", F, F), "`fma` takes 3 operands"),
    "mixed operands": (evaluating(INT64, "add", N, F), "operands of `add` must be (int64, int64)"),
    "a result of another type": (evaluating(INT32, "add", N, N), "result of `add` must be (int64)"),
    "a comparison that gives no bool": (evaluating(INT64, "lt", N, N), "of `lt` must be (bool)"),
    "logic on numbers": (evaluating(BOOL, "and", N, N), "operands of `and` must be (bool, bool)"),
    "a choice between types": (evaluating(INT64, "select", TRUE, N, F), "operands of `select`"),
    "a nested mistake": (
        evaluating(INT64, "neg", ir.Operation(INT64, "plus", ())),
        "there is no operation `plus`",
    ),
    "a cast of a pointer to a number": ([ir.Assign(V, ir.Cast(INT64, P))], "cannot be cast"),
    "an offset from a number": ([ir.Assign(P, ir.Offset(P.type, N, ()))], "start from a pointer"),
    "a float index": ([ir.Assign(P, ir.Offset(P.type, P, ((F, ONE),)))], "must be integers"),
    "an unknown register": (
        [ir.Assign(V, ir.Cast(INT64, ir.Register(INT32, "threadIdx", "w")))],
        "there is no register `threadIdx.w`",
    ),
    "an unknown effect": (effect("barrier"), "there is no effect `barrier`"),
    "an operation as an effect": (effect("popc", N), "there is no effect `popc`"),
    "an effect with an extra operand": (effect("syncthreads", N), "takes 0 operands, not 1"),
    "an atomic of another type": (effect("atomic.add", P, N), "int64 cannot be accessed"),
    "a fault without its detail": (effect("fault"), "`fault` has the wrong detail"),
    "a print without a placeholder": (
        effect("print", N, detail=ir.PrintFormat(("text",))),
        "`print` takes 0 operands, not 1",
    ),
    "a break outside a loop": ([ir.BREAK], "outside any loop"),
    "a continue after a loop": (
        [ir.Loop([ir.BREAK]), ir.If(TRUE, [ir.CONTINUE], [], SITE)],
        "outside any loop",
    ),
    "bounds of two types": (counting(stop=ir.Const(INT32, 4)), "the bounds must be"),
    "a float counter": ([ir.For(F, F, F, F, [], SITE)], "must count in integers"),
    "a loop that changes its bound": (counting(ir.Assign(N, ONE)), "changes its counter or"),
    "an extra result": ([ir.Return((N,), SITE)], "the results must be (), not (int64)"),
    "an argument of another type": ([ir.Call((V,), CALLEE, (F,))], "arguments must be (int64)"),
    "a missing target": ([ir.Call((), CALLEE, (N,))], "the targets must be (int64), not ()"),
    "a broken callee": (
        [ir.Call((V,), dataclasses.replace(CALLEE, body=[ir.Return((), SITE)]), (N,))],
        "in callee: the results must be (int64)",
    ),
    "a short vector": ([ir.VectorHint(2), ir.Load(F, P)], "2 loads or 2 stores must follow"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_ir_is_rejected(name):
    body, text = BROKEN[name]
    with pytest.raises(InvalidIr) as error:
        verify(kernel(*body))
    assert text in str(error.value)


def test_the_error_shows_the_function_and_the_statement():
    with pytest.raises(InvalidIr) as error:
        verify(kernel(*counting(ir.If(TRUE, [ir.Assign(V, F)], [], SITE))))
    expected = "in kernel: the value must be (int64), not (float32)\n    v: int64 = f"
    assert str(error.value) == expected


def test_what_python_and_loose_pointers_allow_is_accepted():
    from_one_branch = [ir.If(TRUE, [ir.Assign(V, N)], [], SITE), ir.Assign(N, V)]
    from_the_last_iteration = [ir.Loop([ir.Assign(N, V), ir.Assign(V, N), ir.BREAK])]
    through_bytes = [ir.Load(V, ir.Cast(ir.Pointer(UINT8), P))]
    for body in (from_one_branch, from_the_last_iteration, through_bytes):
        assert verify(kernel(*body)) is None


def test_after_a_pass_only_temporaries_must_be_assigned():
    verify(kernel(ir.Assign(N, V)), is_rewritten=True)
    with pytest.raises(InvalidIr, match="%0: int64 is read"):
        verify(kernel(ir.Assign(N, T)), is_rewritten=True)


def test_observers_see_inference_and_every_pass():
    returns = "".join(f"if x[{n}] == gpu.grid(1): return\n" for n in range(30))
    body = f"{returns}gpu.syncthreads()\nfor i in range(x.size):\n"
    body += "".join(f"    if x[{n}]: continue\n" for n in range(60))
    assert list(stages_of(kernel_of("x", body), np.zeros(64, np.int32))) == [
        "inference",
        "exits.as_returns",
        "aliasing.resolve",
        "unrolling.unrolled",
        "tighten.tighten",
        "lowering.lower",
        "barrier_predication.predicated",
        "nesting.flattened",
        "load_vectorization.vectorized",
        "partial_unrolling.partially_unrolled",
        "hoisting.hoisted",
    ]


def test_a_pass_that_breaks_the_ir_fails_the_test_that_runs_it(monkeypatch):
    monkeypatch.setattr(lowering, "_lowered", lambda each, _: replace(each, body=[ir.BREAK]))
    with pytest.raises(pytest.fail.Exception, match=r"after lowering\.lower, in kernel: this jump"):
        kernel_of("x", "x[0] = 1").entry(np.zeros(1), arch="vulkan")


def test_a_users_compile_does_not_load_the_verifier(project):
    project.write(
        main="""
        @gpu.jit
        def kernel(x):
            x[0] = 1

        result = len(kernel.entry(np.ones(2), arch="vulkan").spirv)
        """
    )
    modules = project.run().modules
    assert "warmjit._infer.ir" in modules and "warmjit._infer.ir.verifier" not in modules
