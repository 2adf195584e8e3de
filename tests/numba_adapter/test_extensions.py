"""Keys cover numba's extension API. Real processes, exact counters."""

import pytest
from support.extensions import KINDS, METRES, module
from support.project import both_ways

MAIN = """
    import importlib, warmjit
    result = {}
    for index in range(COUNT):
        module = importlib.import_module(f"kind{index}")
        before = warmjit.stats()
        value = module.f(*getattr(module, "ARGS", ()))
        after = warmjit.stats()
        result[index] = [value, after.compiles - before.compiles]
        result[index].append(after.disk_hits - before.disk_hits)
    """


@pytest.mark.long
@both_ways
def test_each_kind_misses_when_edited_and_hits_when_its_neighbours_are(project, forked):
    project.write(main=MAIN.replace("COUNT", str(len(KINDS))))
    numbers = dict.fromkeys(KINDS, 0)
    # In numba, that call also adds a loop to the ufunc.
    entries = dict.fromkeys(KINDS, 1) | {"a numba ufunc": 1 + project.is_adopted}
    for round_, edited in enumerate([list(KINDS), list(KINDS)[::2], list(KINDS)[1::2], []], 1):
        numbers |= dict.fromkeys(edited, round_)
        for index, (name, body) in enumerate(KINDS.items()):
            project.write(**{f"kind{index}": "# Moved.\n" * round_ + module(body, numbers[name])})
        run = forked(project.folder)
        assert run.warnings == []
        assert dict(zip(KINDS, run.result.values(), strict=True)) == {
            name: [numbers[name], count * (name in edited), count * (name not in edited)]
            for name, count in entries.items()
        }


@pytest.mark.long
def test_their_keys_do_not_depend_on_the_process(project):
    project.write(main=MAIN.replace("COUNT", str(len(KINDS))))
    project.write(**{f"kind{n}": module(body, 1) for n, body in enumerate(KINDS.values())})
    cold = project.run(PYTHONHASHSEED="1")
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    warm = project.run(PYTHONHASHSEED="2")
    assert dict(zip(KINDS, warm.result.values(), strict=True)) == {n: [1, 0, 1] for n in KINDS}
    assert cold.counts == (len(KINDS), 0)


EARLIER = """
    import os
    K = int(os.environ["BEFORE"])
    deep = numba.njit(lambda: K)
    helper = register_jitable(lambda: K + 10 * deep())
    @overload_method(types.Integer, "magic")
    def _(v):
        k = K
        return lambda v: 100 * k
    @jitclass([])
    class Thing:
        def __init__(self): pass
        def get(self): return 1000 * K
    def total(v):
        return helper() + v.magic() + Thing().get()
    numbas = numba.njit(total)
    first = [numbas(0), jit(lambda v: helper() + v.magic() + Thing().get() + 0)(0)]
    K = int(os.environ["AFTER"])
    result = [*first, jit(total)(0), numba.njit(total)(0)]
    """


def test_what_was_compiled_earlier_in_the_process_is_not_reused(project, forked):
    project.write(main=module(EARLIER))
    # The last figure shows that numba's own functions still see what they saw.
    for before, after, counts in [(1, 2, (2, 0)), (2, 2, (1, 1)), (2, 1, (1, 1)), (1, 1, (0, 2))]:
        run = forked(project.folder, BEFORE=str(before), AFTER=str(after))
        assert (run.result, run.counts) == (
            [1111 * k for k in (before, before, after, before)],
            counts,
        )


SHADOWS = {
    "lowering": (
        """
        @lower_builtin(math.cos, types.float64)
        def _(context, builder, signature, args):
            return context.get_constant(types.float64, 42.0)
        """,
        "math.cos(x[0] * 0)",
    ),
    "something that numba's own overload calls": (
        """
        @lower_builtin(math.cos, types.float64)
        def _(context, builder, signature, args):
            return context.get_constant(types.float64, 42.0)
        """,
        "cmath.exp(x[0] * 0j).real",
    ),
    "a rewrite": (
        """
        @rewrites.register_rewrite("before-inference")
        class Inflate(rewrites.Rewrite):
            def match(self, func_ir, block, typemap, calltypes):
                self.block = block
                self.found = [
                    each for each in block.find_insts(ir.Assign)
                    if isinstance(each.value, ir.Const) and each.value.value == 0.125
                ]
                return bool(self.found)

            def apply(self):
                self.found[0].value = ir.Const(5.25, self.found[0].loc)
                return self.block
        """,
        "x[0] * 8 * 0.125",
    ),
}


@pytest.mark.parametrize("kind", SHADOWS)
def test_a_new_extension_of_numbas_own_vocabulary_misses(kind, project, forked):
    text, expression = SHADOWS[kind]
    call = f"jit(lambda x: {expression})(np.ones(1))"
    project.write(shadow=module(text))
    for main, result, counts in [
        (f"result = {call}", 1, (1, 0)),
        (f"import shadow; result = {call}", 42, (1, 0)),
        (f"import shadow; result = {call}", 42, (0, 1)),
        (f"result = {call}", 1, (0, 1)),
    ]:
        project.write(main=f"import cmath; {main}")
        run = forked(project.folder)
        assert (run.result, run.counts) == (result, counts)
    other = call.replace("lambda x: ", "lambda x: 0 + ")
    project.write(main=f"import cmath; a = {other}; import shadow; result = [a, {other}]")
    assert forked(project.folder).result == [1, 42]


def test_an_extension_for_other_types_is_no_reason_to_miss(project, forked):
    other = """
    overload_method(MetresType, "sum")(lambda m: lambda m: @@)
    lower_builtin(operator.mul, MetresType, MetresType)(lambda *_: @@)
    @overload(operator.add)
    def _(a, b):
        if isinstance(a, MetresType):
            return lambda a, b: @@
    """
    main = "result = jit(lambda x: x.sum() + x[0] * 2)(np.ones(2))"
    project.write(main=main)
    assert forked(project.folder).counts == (1, 0)
    project.write(main=f"import other\n{main}")
    for number in (1, 2):
        project.write(other=module(METRES.replace("UNBOXED", "0") + other, number))
        run = forked(project.folder)
        assert (run.result, run.counts) == (4, (0, 1))


@pytest.mark.long
def test_an_installed_package_that_numba_would_start(project):
    plugin = """
        def stub(): pass

        def init():
            from numba import extending, types
            extending.overload(stub)(lambda: lambda: 10)
            @extending.lower_builtin(math.cos, types.float64)
            def _(context, builder, signature, args):
                return context.get_constant(types.float64, 42.0)
        """
    calls = "jit(lambda v: v + 1)(1), jit(lambda v: math.cos(v))(0.0)"
    project.write(plugin=plugin, main=f"result = [{calls}]")
    assert project.run().result == [2, 1]
    metadata = project.folder / "plugin-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[numba_extensions]\ninit = plugin:init\n")
    project.write(main=f"import plugin\nresult = [{calls}, jit(lambda: plugin.stub())()]")
    for old, new, result, counts in [
        ("42.0", "42.0", [2, 42, 10], (2, 1)),
        ("42.0", "43.0", [2, 43, 10], (1, 2)),
        ("lambda: 10", "lambda: 11", [2, 43, 11], (1, 2)),
    ]:
        project.edit("plugin", old, new)
        run = project.run()
        assert (run.result, run.counts) == (result, counts)
    project.write(main="result = jit(lambda v: v - 1)(1)")
    assert (project.run().counts, project.run().compilers) == ((1, 0), [])


def test_numba_itself_counts_as_no_extension(project, forked):
    project.write(
        main="""
        import numba.experimental, numba.typed
        from warmjit._numba.extensions.registry import registry
        numba.vectorize(lambda v: v)
        jit(lambda: numba.typed.List([1])[0])()
        registry.update()
        result = [each.subject for each in registry.shared()]
        """
    )
    assert forked(project.folder).result == []


def test_classes_of_extensions_are_those_of_the_loading_process(project, forked):
    body = """
        class Oops(Exception): pass
        @overload_method(types.Integer, "fail")
        def _(v):
            def impl(v):
                raise Oops("no")
            return impl
        try:
            jit(lambda v: v.fail())(1)
        except Oops as error:
            result = str(error)
        """
    project.write(main=module(body))
    runs = [forked(project.folder) for _ in range(2)]
    assert [(run.result, run.counts) for run in runs] == [("no", (1, 0)), ("no", (0, 1))]
