"""Code whose variables are renamed shares an entry, unless a name can affect what it does."""

import json

import numba
import numpy as np
import pytest
from support.project import both_ways, define, python

import warmjit
from warmjit._base.settings import current
from warmjit._engine.lookup import make_key, make_request
from warmjit._numba.target import Cpu
from warmjit._program.request import Call

X = np.ones(3)
#: Each program has variables named {a} and {b}. They are renamed in their order, and out of it.
FIRST, IN_ORDER, SWAPPED = ("v8", "v9"), ("w10", "w11"), ("v9", "v8")


def function(text, names):
    return define(text.format(a=names[0], b=names[1]), numba=numba).f


def key_of(text, names, example):
    f = function(text, names)._function
    call = Call({}, dict.fromkeys(f.parameters, example))
    return make_key(make_request(f, Cpu(), call, current()), Cpu()).lookup


def shares_key(text, example=1.0):
    """Whether the key stays the same for names in the same order, and for swapped ones."""
    first, *others = (key_of(text, names, example) for names in (FIRST, IN_ORDER, SWAPPED))
    return tuple(key == first for key in others)


CALLEE = "g = jit(lambda {a}, {b}: {a} - {b})\n"
NO_NAME_MATTERS = {
    "parameters": "f = jit(lambda {a}, {b}: {a} - {b})",
    "locals": "@jit\ndef f(x):\n {a} = x + 1\n {b} = x * 2\n return {a} - {b}",
    "own defaults": "f = jit(lambda {a}=1, *, {b}=2: {a} - {b})",
    "callee": CALLEE + "f = jit(lambda x: g(x, 1) + np.zeros(2, dtype=np.int8))",
    "callee of a parallel loop": CALLEE + "f = jit(lambda x: g(x, 1), parallel=True)",
    "inner function": "f = jit(lambda {a}: (lambda {b}: {a} - {b})(1))",
}
NAMES_MATTER = {
    "keyword call": CALLEE + "f = jit(lambda x: g(v8=x, v9=1))",
    "keyword call of an inner function": "f = jit(lambda x: (lambda {a}, {b}: {a})(v8=x, v9=1))",
    "keyword call in an inner function": CALLEE + "f = jit(lambda x: (lambda: g(v8=x, v9=1))())",
    "defaults": "g = jit(lambda {a}=1, {b}=2: {a})\nf = jit(lambda x: g())",
    "locals": "f = jit(lambda {a}, {b}: {a}, locals=dict(v8=numba.int8))",
    "closure": "f = (lambda v8, v9, w10, w11: jit(lambda x: {a} - {b}))(1, 2, 1, 2)",
    "specialize": "g = jit(lambda n: n, specialize='n')\nf = jit(lambda {a}, {b}: g({a}))",
    "parallel": "f = jit(lambda {a}, {b}: {a} + {b}, parallel=dict())",
    "inlined in a parallel loop": (
        "g = jit(lambda {a}, {b}: {a} + {b}, inline='always')\n"
        "f = jit(lambda x: g(x, x), parallel=True)"
    ),
    "debug": "f = jit(lambda {a}, {b}: {a}, debug=True)",
    "cost model": "f = jit(lambda {a}, {b}: {a}, inline=bool)",
    "pipeline": "f = jit(lambda {a}, {b}: {a}, pipeline_class=numba.core.compiler.Compiler)",
    "object mode": "@jit\ndef f(x):\n with numba.objmode(v8='i8'):\n  {a} = {b} = 1\n return {b}",
    "handed to an extension": (
        CALLEE + "h = numba.extending.intrinsic(lambda c, g: None)\nf = jit(lambda x: h(g))"
    ),
}


@pytest.fixture(autouse=True)
def one_file(monkeypatch):
    """Each program is in a cell of its own, and a key with debug information has its path."""
    monkeypatch.setattr("warmjit._program.program.Program.files", lambda self: "")


@pytest.mark.parametrize("text", NO_NAME_MATTERS.values(), ids=NO_NAME_MATTERS)
def test_names_that_nothing_reads_are_not_in_the_key(text):
    assert shares_key(text) == (True, True)


@pytest.mark.parametrize("text", NAMES_MATTER.values(), ids=NAMES_MATTER)
def test_names_that_can_affect_the_code_are_in_the_key(text):
    assert shares_key(text) == (False, False)
    assert key_of(text, FIRST, 1.0) == key_of(text, FIRST, 1.0)


def test_the_order_of_names_is_in_the_key_with_fastmath_generators_or_arrays():
    assert shares_key("@jit\ndef f({a}, {b}):\n yield {a}\n yield {b}") == (True, False)
    assert shares_key("f = jit(lambda {a}, {b}: {a} + {b}, fastmath=True)") == (True, False)
    assert shares_key("f = jit(lambda {a}, {b}: {a} + {b})", X) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        "f = jit(lambda v8, v9: {a} - {b})",
        "f = jit(lambda v8, v9: (lambda: {a} - {b})())",
        "f = jit(lambda x: (lambda v8, v9: {a} - {b})(x, 1))",
        "@jit\ndef f(x):\n v8, v9 = x, 1\n return {a}",
        "g = jit(lambda {a}=1, {b}=2: {a})\ng.py_func.__defaults__ = tuple(int(n[1]) for n in "
        "g._function.parameters)\nf = jit(lambda x: g())",
    ],
)
def test_using_another_variable_is_no_renaming(text):
    assert key_of(text, FIRST, 1.0) != key_of(text, SWAPPED, 1.0)


def test_an_error_numbers_the_operands_as_numba_does():
    text = "@jit\ndef f(n):\n {a} = np.ones(n)\n {b} = np.ones((2, 5))\n return {a} + {b}"
    messages, before = [], warmjit.stats().compiles
    for names in (FIRST, IN_ORDER, SWAPPED):
        with pytest.raises(ValueError, match="unable to broadcast") as caught:
            function(text, names)(3)
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and warmjit.stats().compiles == before + 2


def test_a_request_for_a_literal_is_not_taken_for_another_parameter():
    text = "f = jit(lambda {a}, {b}: (1, 'one')[numba.literally({a})])"
    assert [function(text, names)(1, 0) for names in (FIRST, IN_ORDER, SWAPPED)] == ["one"] * 3


def test_a_miss_is_not_blamed_on_renamed_parameters(capsys):
    text = "f = jit(lambda {a}, {b}: {a} - {b})"
    function(text, FIRST)(1, 2)
    warmjit.configure(explain=True)
    function(text, IN_ORDER)(1, 2.0)
    assert capsys.readouterr().err.endswith("): new type of w11: float64\n")


GENERATED = """
    import os
    a, b, c = os.environ["NAMES"].split()
    scope = {"math": math}
    exec(f"def formula({a}, {b}):\\n {c} = math.sqrt({a})\\n return {c} - {b}", scope)
    formula = jit(scope["formula"])
    exec(f"def own({a}, {b}): return {a} * {b}")
    own = jit(own)

    @jit
    def twice(g, x):
        return g(g(x, 0.0), 1.0)

    def main():
        return [formula(**{b: 1.0, a: 9.0}), twice(formula, 16.0), own(2, 3)]
    """


@both_ways
def test_generated_code_hits_under_other_names(project):
    project.write(generated=GENERATED, main="import generated; result = generated.main()")
    cold = project.run(NAMES="Dummy_8 Dummy_9 x0")
    assert (cold.result, cold.counts) == ([2, 1, 6], (3, 0))
    warm = project.run(NAMES="Dummy_9 Dummy_10 a")
    assert (warm.result, warm.counts) == ([2, 1, 6], (0, 3))


@pytest.mark.long
@both_ways
def test_generated_code_is_precompiled_under_other_names(project):
    project.write(generated=GENERATED, main="import generated; result = generated.main()")
    project.run(NAMES="a b c")
    done = python("-m", "warmjit", "precompile", "--json", cwd=project.folder, NAMES="b c d")
    statuses = {each["function"]: each["status"] for each in json.loads(done.stdout)}
    assert statuses["generated.own"] == "cached"
    assert project.is_adopted or statuses["None.formula"] == "cached"


@pytest.mark.long
@both_ways
def test_a_rewrite_that_reads_names_gets_them(project):
    project.write(
        main="""
        import os
        from numba.core import ir, rewrites

        @rewrites.register_rewrite("before-inference")
        class Zero(rewrites.Rewrite):
            def match(self, func_ir, block, typemap, calltypes):
                self.block = block
                self.found = [
                    each
                    for each in block.find_insts(ir.Assign)
                    if each.target.name == "zero" and not isinstance(each.value, ir.Const)
                ]
                return bool(self.found)

            def apply(self):
                for each in self.found:
                    each.value = ir.Const(0, each.loc)
                return self.block

        exec("def f(x):\\n NAME = x + 1\\n return NAME".replace("NAME", os.environ["NAME"]))
        result = jit(f)(1)
        """
    )
    runs = [project.run(NAME=name) for name in ("other", "zero", "zero")]
    assert [(run.result, run.counts) for run in runs] == [(2, (1, 0)), (0, (1, 0)), (0, (0, 1))]


@pytest.mark.long
def test_an_overload_that_calls_its_argument_by_keyword_gets_the_names(project):
    project.write(
        main="""
        import os
        from numba import extending, types

        @extending.overload_method(types.Array, "apply")
        def apply(array, function):
            return lambda array, function: function(left=3, right=1)

        minus = jit(eval("lambda {0}, {1}: {0} - {1}".format(*os.environ["NAMES"].split())))
        result = jit(lambda x: np.ones(x).apply(minus))(1)
        """
    )
    assert [project.run(NAMES=names).result for names in ("left right", "right left")] == [2, -2]
