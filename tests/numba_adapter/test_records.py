"""A compile links the records of what has not changed, and gives the answer of an empty cache."""

import random
import shutil
import textwrap

import pytest
from support.project import both_ways
from support.reuse import forget_entries, runner


@pytest.fixture
def run(project, forked):
    return runner(project, forked)


CHAIN = """
GAIN = 2

@jit
def leaf(v):
    return v * GAIN

@jit
def other(v):
    return v + 100

@jit
def middle(v):
    return leaf(v) + 10

@jit
def top(v):
    return middle(v) + other(v) + 1000

result = top(1)
"""


@both_ways
def test_an_edit_compiles_only_the_functions_above_it(project, run):
    project.write(program=CHAIN)
    first = run()
    assert (first.result, first.compiled, first.reused) == (1113, ["leaf", "middle", "other"], [])
    for old, new, result, compiled, reused in [
        ("+ 1000", "+ 2000", 2113, [], ["middle", "other"]),
        ("+ 10\n", "+ 20\n", 2123, ["middle"], ["leaf", "other"]),
        ("GAIN = 2", "GAIN = 3", 2124, ["leaf", "middle"], ["other"]),
        ("top(1)", "top(1.5)", 2126, ["leaf", "middle", "other"], []),
    ]:
        project.edit("program", old, new)
        report = run()
        assert (report.result, report.compiled, report.reused) == (result, compiled, reused)
        assert report.counts == (1, 0)


@both_ways
def test_a_function_that_python_called_serves_a_new_caller_and_the_reverse(project, run):
    project.write(program=CHAIN.replace("top(1)", "middle(1)"))
    assert run().result == 12
    project.edit("program", "middle(1)", "top(1), leaf(4)")
    report = run()
    assert (report.result, report.counts) == ([1113, 8], (2, 0))
    assert (report.compiled, report.reused) == (["other"], ["middle"])


@both_ways
def test_numbas_routines_serve_any_function(project, run):
    text = """
    @jit
    def first(x):
        x[1:] = np.sort(x)[:-1] * 2 + 1
        return x.sum()

    result = first(np.array([3.0, 1.0, 2.0]))
    """
    project.write(program=text)
    cold = run()
    project.write(program=text.replace("first", "second").replace("x.sum()", "-x.sum()"))
    edited = run()
    assert (cold.result, edited.result) == (11, -11)
    assert cold.routines[0] > 10 and edited.routines[0] == 0 and edited.routines[1] >= 3


def test_a_second_constant_reuses_what_does_not_depend_on_it(project, run):
    project.write(
        program="""
    @jit
    def plain(x):
        return np.cumsum(x)[-1]

    @jit(specialize=["n"])
    def power(v, n):
        return v**n

    @jit(specialize=["n"])
    def top(x, n):
        return power(plain(x), n) + power(2.0, 5)

    result = top(np.ones(3), 2)
    """
    )
    assert run().result == 41
    project.edit("program", "3), 2)", "3), 3)")
    report = run()
    assert (report.result, report.compiled, report.reused) == (59, ["power"], ["plain", "power"])


@both_ways
def test_functions_that_call_each_other_are_one_record(project, run):
    project.write(
        program="""
    @jit
    def even(n):
        return 1 if n == 0 else odd(n - 1)

    @jit
    def odd(n):
        return 0 if n == 0 else even(n - 1) + 0 * halve(n)

    @jit
    def halve(n):
        return 0 if n < 2 else 1 + again(n // 2)

    @jit
    def again(n):
        return 0 if n < 0 else halve(n)

    @jit
    def top(n):
        return even(n) + 10

    result = [top(6), top(7)]
    """
    )
    assert run().result == [11, 10]
    project.edit("program", "+ 10", "+ 20")
    report = run()
    assert (report.result, report.compiled, report.reused) == ([21, 20], [], ["even"])
    project.edit("program", "return 0 if n == 0", "return 5 if n == 0")
    assert run().result == [21, 25]


def test_a_callee_that_inherits_options_has_a_record_for_each(project, run):
    project.write(
        program="""
    import numba, warmjit
    warmjit.adopt()

    @numba.njit
    def divide(a, b):
        return a / b

    @numba.njit(error_model="numpy")
    def top(a, b):
        return divide(a, b)

    try:
        result = str(top(1.0, 0.0))
    except ZeroDivisionError:
        result = "raised"
    """
    )
    assert run().result == "inf"
    project.edit("program", '"numpy"', '"python"')
    assert run().result == "raised"


OVERLOADS = """
from numba import types
from numba.extending import overload, register_jitable

SCALE = 2

def scaled(v): ...

@overload(scaled)
def choose(v):
    factor = SCALE
    return lambda v: v * factor

@register_jitable
def shifted(v):
    return scaled(v) + 10

@jit
def top(v):
    return shifted(v) + 100

result = top(1)
"""


@both_ways
def test_overloads_and_jitable_functions_have_records(project, run):
    project.write(program=OVERLOADS)
    assert run().result == 112
    for old, new, result, compiled, reused in [
        ("+ 100", "+ 200", 212, [], ["shifted"]),
        ("+ 10\n", "+ 20\n", 222, ["shifted"], ["<lambda>"]),
        ("SCALE = 2", "SCALE = 3", 223, ["<lambda>", "shifted"], []),
    ]:
        project.edit("program", old, new)
        report = run()
        assert (report.result, report.compiled, report.reused) == (result, compiled, reused)


def test_an_overload_that_counts_its_calls_gets_no_record(project, run, tmp_path):
    text = """
    from numba.extending import overload

    calls = []

    def number(v): ...

    @overload(number)
    def choose(v):
        calls.append(v)
        count = len(calls)
        return lambda v: count

    @jit
    def callee(v):
        return number(v)

    @jit
    def top(v):
        return BEFORE + callee(v)

    result = top(1)
    """
    project.write(program=text.replace("BEFORE", "0"))
    run()
    project.write(program=text.replace("BEFORE", "0 * number(v + 0.5)"))
    assert run().result == run(WARMJIT_CACHE_DIR=str(tmp_path / "empty")).result > 1


SHADOW = """
from numba import types
from numba.extending import lower_builtin

@lower_builtin(math.cos, types.float64)
def lower(context, builder, signature, args):
    return context.get_constant(types.float64, 7.0)
"""


def test_a_shared_extension_is_a_condition_of_a_record_and_of_its_callers(project, run):
    text = textwrap.dedent("""
    @jit
    def leaf(v):
        return math.cos(v)

    @jit
    def other(v):
        return v

    @jit
    def top(v):
        return leaf(v) + other(v) + 10

    result = top(0.0)
    """)
    project.write(program=text)
    assert run().result == 11
    project.write(program=text.replace("+ 10", "+ 20"))
    assert run().reused == ["leaf", "other"]
    # The entry that was just linked from records has their queries, so it misses now.
    project.write(program=SHADOW + text.replace("+ 10", "+ 20"))
    report = run()
    assert (report.result, report.compiled, report.reused) == (27, ["leaf"], ["other"])
    project.edit("program", "+ 20", "+ 30")
    report = run()
    assert (report.result, report.compiled) == (37, [])
    project.edit("program", "7.0", "8.0")
    assert run().result == 38


def test_a_monkeypatch_keeps_a_record_out_of_a_compile(project, run):
    text = textwrap.dedent("""
    @jit
    def leaf(x):
        return np.degrees(x) + np.sinc(x)

    @jit
    def top(x):
        return leaf(x) + 1

    result = top(0.5)
    """)
    project.write(program=text)
    before = run().result
    project.write(program="np.pi = 3.0" + text)
    patched = run()
    assert patched.result != before and "monkeypatched" in patched.warnings[0]
    project.write(program=text.replace("+ 1", "+ 2"))
    assert run().result == pytest.approx(before + 1)


RAISING = """
import traceback

class Refused(Exception):
    pass

@jit
def check(v):
    if v < 0:
        raise Refused("negative", v)
    assert v, "zero"
    return v

@jit
def top(v):
    return check(v) + EDIT

def failure(v):
    try:
        top(v)
    except (Refused, AssertionError) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return type(error).__name__, error.args, frame.filename, frame.lineno

result = failure(-1), failure(0)
"""


def places_in(project):
    lines = (project.folder / "program.py").read_text().splitlines()
    raised, asserted = (
        1 + next(at for at, line in enumerate(lines) if word in line)
        for word in ("raise ", "assert ")
    )
    return [
        ["Refused", ["negative", -1], "program.py", raised],
        ["AssertionError", ["zero"], "program.py", asserted],
    ]


@both_ways
def test_a_reused_callee_raises_the_live_class_from_its_present_line(project, run):
    project.write(program=RAISING.replace("EDIT", "1"))
    assert run().result == places_in(project)
    project.write(program="\n\n\n" + RAISING.replace("EDIT", "2"))
    report = run()
    assert (report.result, report.reused) == (places_in(project), ["check"])
    warm = run()
    assert (warm.result, warm.counts) == (report.result, (0, 1))


def test_so_does_code_that_cannot_be_stored(project, run):
    project.write(program=RAISING.replace("EDIT", "1"))
    run()
    address = """
from numba import types
from numba.extending import intrinsic

@intrinsic
def zero(typing):
    def lower(context, builder, signature, args):
        address = context.add_dynamic_addr(builder, 2**40, "")
        return builder.ptrtoint(address, context.get_value_type(types.intp))
    return types.intp(), lower
"""
    project.write(program=address + RAISING.replace("EDIT", "zero()"))
    report = run()
    assert report.result == places_in(project) and "raw address" in report.warnings[0]


RAISING_EXTENSIONS = """
import traceback, numba
from numba.experimental import jitclass
from numba.extending import register_jitable

@register_jitable
def plain(v):
    if v:
        raise ValueError("plain")
    return 1

@jitclass([("v", numba.int64)])
class Box:
    def __init__(self, v):
        self.v = v

    def open(self):
        if self.v:
            raise KeyError("method")
        return 1

@jit
def middle(v):
    return plain(v) if v > 0 else Box(v).open()

@jit
def top(v):
    return middle(v) + EDIT

def line(v):
    try:
        top(v)
    except Exception as error:
        return traceback.extract_tb(error.__traceback__)[-1].lineno

result = line(1), line(-1)
"""


def test_extension_code_raises_from_its_present_line(project, run):
    for padding, edit, counts in [(0, "1", (1, 0)), (3, "2", (1, 0)), (5, "2", (0, 1))]:
        project.write(program="\n" * padding + RAISING_EXTENSIONS.replace("EDIT", edit))
        lines = (project.folder / "program.py").read_text().splitlines()
        report = run()
        assert report.result == [1 + at for at, line in enumerate(lines) if "raise " in line]
        assert report.counts == counts


def test_a_choice_of_functions_is_typed_as_with_an_empty_cache(project, run):
    program = """
    @jit
    def one(v):
        return v + 1

    @jit
    def three(v):
        return v + 3

    @jit
    def both(v):
        return one(v) + three(v)

    @jit
    def top(v, n):
        total = both(v) + one(n) + three(n)
        chosen = one if n else three
        return total + chosen(v)

    result = both(1.5)
    """
    project.write(program=program)
    assert run().result == 7
    project.edit("program", "= both(1.5)", "= top(1.5, 2)")
    assert run().result == 17.5
    warm = run()
    assert (warm.result, warm.counts, warm.warnings) == (17.5, (0, 1), [])


def test_a_compile_that_needs_no_blas_does_not_import_it(project):
    project.write(main="result = jit(lambda x: x.sum())(np.ones(2))")
    assert "scipy.linalg" not in project.run().modules


def test_a_record_that_calls_blas_is_not_linked_without_scipy(project, run):
    program = """
    import sys, numba, numpy as np, warmjit

    @jit
    def square(x):
        return np.dot(x, x)

    @jit
    def top(x):
        return square(x) + 1

    try:
        result = square(np.ones(3))
    except warmjit.CompileError as error:
        result = "scipy" in str(error) and "refused"
    """
    project.write(program=program)
    assert run().result == 3
    project.edit("program", "result = square(", "sys.modules['scipy'] = None; result = top(")
    assert run().result == "refused"


def test_functions_with_one_text_keep_their_own_exceptions(project, run):
    project.write(
        program="""
    def make():
        class Refused(Exception):
            pass

        @jit
        def check(v):
            if v:
                raise Refused
        return Refused, check

    (First, first), (Second, second) = make(), make()

    @jit
    def top(a, b):
        first(a), second(b)
        return 1

    def is_caught(kind, *args):
        try:
            top(*args)
        except Exception as error:
            return type(error) is kind

    result = is_caught(First, 1, 0), is_caught(Second, 0, 1)
    """
    )
    assert run().result == [True, True]
    project.edit("program", "return 1", "return 2")
    report = run()
    assert (report.result, report.reused) == ([True, True], ["check"])


@both_ways
def test_the_users_classes_are_in_a_records_key(project, run):
    project.write(
        program="""
    Point = collections.namedtuple("Point", "x y")

    class Colour(enum.Enum):
        RED = 1

    @jit
    def moved(points, colour):
        return Point(points[0].x + colour.value, 0)

    @jit
    def top(point):
        return moved([point], Colour.RED), 0

    found, _ = top(Point(10, 20))
    result = type(found) is Point, found[0]
    """
    )
    assert run().result == [True, 11]
    for old, new, value, reused in [
        ("RED), 0", "RED), 1", 11, ["moved"]),
        ('"x y"', '"y x"', 21, []),
        ("RED = 1", "RED = 2", 22, []),
    ]:
        project.edit("program", old, new)
        report = run()
        assert (report.result, report.reused) == ([True, value], reused)


@both_ways
def test_a_function_that_is_passed_is_in_its_callers_key(project, run):
    project.write(
        program="""
    @jit
    def step(v):
        return v + 1

    @jit
    def twice(function, v):
        return function(function(v))

    @jit
    def top(v):
        return twice(step, v) + 100

    result = top(0)
    """
    )
    assert run().result == 102
    project.edit("program", "100", "200")
    report = run()
    assert (report.result, report.reused) == (202, ["twice"])
    project.edit("program", "v + 1\n", "v + 2\n")
    assert run().result == 204


def test_a_callee_with_a_large_array_is_compiled_but_its_routines_are_not(project, run):
    project.write(
        program="""
    TABLE = np.full(200_000, 2.0)

    @jit
    def leaf(i):
        return np.sort(TABLE[i : i + 3])[0]

    @jit
    def top(i):
        return leaf(i) + 1

    result = top(5)
    """
    )
    assert run().result == 3
    project.edit("program", "+ 1", "+ 2")
    report = run()
    assert (report.result, report.compiled, report.routines[0]) == (4, ["leaf"], 0)


def test_unspecialized_code_is_refused_for_a_callee_from_a_record(project, run, tmp_path):
    project.write(
        program="""
    import warmjit

    @jit(specialize=["flag"])
    def inner(flag):
        return 2**53 + 1 if flag else 0.5

    @jit
    def middle(flag):
        return inner(flag)

    @jit(specialize=["n"], max_variants=1)
    def top(n, flag):
        return middle(flag) + n

    result = [top(n, True) for n in range(3)], warmjit.stats().compiles
    """
    )
    run()
    project.edit("program", "flag) + n", "flag) - n")
    report = run()
    assert report.result == run(WARMJIT_CACHE_DIR=str(tmp_path / "empty")).result
    assert "middle" in report.reused


def test_verifying_links_no_record(project, run):
    project.write(program=CHAIN)
    run()
    report = run(WARMJIT_VERIFY="1")
    assert (report.result, report.reused, report.warnings) == (1113, [], [])
    project.edit("program", "+ 1000", "+ 2000")
    assert run().reused == ["middle", "other"]
    assert run(WARMJIT_VERIFY="1").warnings == []  # Linked code has the IR of a whole build.


def test_forbidding_compiles_forbids_linking_too(project, run, cache):
    project.write(program=CHAIN)
    run()
    forget_entries(cache)
    with pytest.raises(AssertionError, match="CompileForbidden"):
        run(WARMJIT_FORBID_COMPILE="1")


LEFT_TO_NUMBA = """
import numba, warmjit
from numba.core import event
warmjit.adopt(exclude=["__main__.top"])

@numba.njit
def leaf(x):
    print(x[:1])
    return np.sort(x)[0]

@numba.njit
def served(x):
    return leaf(x) + 10

@numba.njit(cache=True)
def top(x):
    return served(x) + leaf(x) + 100

x = np.array([2.0, 1.0])
served(x)
with event.install_recorder("numba:compile") as recorder:
    value = top(x)
names = {each.data["dispatcher"].py_func.__name__ for _, each in recorder.buffer}
least = leaf(x)
inspected = str(leaf.overloads[leaf.signatures[0]].type_annotation)
result = value, sorted(names), least, "sort" in inspected
"""


def test_a_function_that_is_left_to_numba_links_its_callees_records(project, cache):
    project.write(main=LEFT_TO_NUMBA)
    assert project.run().result == [112, ["top"], 1, True]
    assert project.run().result == [112, [], 1, True]  # From numba's cache, with its environments.
    project.edit("main", "+ 100", "+ 2000")
    assert project.run().result == [2012, ["top"], 1, True]


MIXED = """
def make(number):
    kind = KINDS[number]

    @jit
    def part(x):
        if x.size == 0:
            raise ValueError(number, x)
        return np.cumsum(x.astype(kind))[-1] * (number + 1)
    return part

KINDS = np.float32, np.float64, np.int32, np.int64
"""


def test_records_from_many_processes_link_in_any_order(project, run, cache, tmp_path):
    """Each process numbers its symbols alike, and the parts differ only in their closures."""
    parts = "a, b, c, d = map(make, range(4))\n"
    shuffler, folders = random.Random(0), [tmp_path / f"cache{number}" for number in range(5)]

    def write(order, factor):
        total = " + ".join(f"{10 ** 'abcd'.index(name)} * {name}(x)" for name in order)
        failing = "".join(f"    if at == {'abcd'.index(n)}: {n}(x[:0])\n" for n in order)
        project.write(
            program=f"{MIXED}{parts}@jit\ndef top(x, at):\n{failing}"
            f"    return ({total}) * {factor}\n"
            "def failure(at):\n    try: top(np.ones(1), at)\n"
            "    except ValueError as error: return error.args[0], error.args[1].dtype.name\n"
            "result = top(np.ones(1), -1), [*map(failure, range(4))]"
        )

    for number, folder in enumerate(folders):
        write(shuffler.sample("abcd", 4 if number == 0 else 2), 1)
        run(WARMJIT_CACHE_DIR=str(folder))
    for factor in range(2, 6):
        shutil.rmtree(cache, ignore_errors=True)
        files = [(folder, path) for folder in folders for path in folder.rglob("*.record")]
        for folder, path in shuffler.sample(sorted(files), len(files) * 3 // 4):
            target = cache / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
        write(shuffler.sample("abcd", 4), factor)
        report = run()
        assert report.result == [4321 * factor, [[number, "float64"] for number in range(4)]]
        assert report.reused == ["part"]
