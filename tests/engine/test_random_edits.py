"""A small project is edited at random. Every run is a process of its own."""

import itertools
import os

import hypothesis
import hypothesis.strategies as st
import pytest
from hypothesis import stateful
from support.project import both_ways

SMALL = st.integers(1, 3)
# Each function: its module, how it is declared, the global that it reads, and what it calls.
FUNCTIONS = {
    "leaf": ("base", "jit", "GAIN", []),
    "numbas": ("base", "numba.njit", "TABLE[1]", []),
    "helper": ("middle", "register_jitable", "base.GAIN", ["base.numbas"]),
    "branch": ("middle", "jit", "Settings.BIAS", ["base.leaf"]),
    "first": ("main", "jit", "OFFSET", ["middle.branch"]),
    "second": ("main", "jit", "1", ["middle.helper", "base.leaf"]),
    "third": ("main", "jit", "OFFSET", []),
}
GLOBALS = {
    "GAIN": ("base", "GAIN = {}"),
    "TABLE[1]": ("base", "TABLE = np.array([0, {}])"),
    "Settings.BIAS": ("middle", "class Settings: BIAS = {}"),
    "OFFSET": ("main", "OFFSET = {}"),
    "UNUSED": ("middle", "UNUSED = {}"),
}
# Each spelling, and what it means.
OPTIONS = {"": None, "fastmath=False": None, "cache=True": None, "nogil=True": "nogil"}
ROOTS = ["first", "second", "third"]
IMPORTS = {
    "base": "",
    "middle": "import base",
    "main": "import base, middle, warmjit\nevents = []\nwarmjit.add_listener(events.append)",
}
HEADER = """\
import numba, numpy as np
from numba.extending import register_jitable
"""


class Edits(stateful.RuleBasedStateMachine):
    def __init__(self, folders, run, project, reused):
        super().__init__()
        self.folders, self.run, self.header = folders, run, project.header
        # In numba, a function that leaves it unset takes its caller's.
        self.meanings = OPTIONS | ({"fastmath=False": "strict"} if project.is_adopted else {})
        self.folder, self.cache = next(folders), next(folders)
        self.bodies = dict.fromkeys(FUNCTIONS, 1)
        self.options = dict.fromkeys(FUNCTIONS, "")
        self.remarks = dict.fromkeys(FUNCTIONS, "")
        self.values = dict.fromkeys(GLOBALS, 1)
        self.order = list(FUNCTIONS)
        self.roots = ROOTS
        self.stored = set()
        #: The callees that a warm cache gave, and that an empty one had to compile.
        self.reused = reused

    @stateful.rule(name=st.sampled_from(list(FUNCTIONS)), number=SMALL)
    def edit_a_body(self, name, number):
        self.bodies[name] = number

    @stateful.rule(name=st.sampled_from(list(GLOBALS)), number=SMALL)
    def edit_a_global(self, name, number):
        self.values[name] = number

    @stateful.rule(
        name=st.sampled_from([name for name, row in FUNCTIONS.items() if row[1] == "jit"]),
        option=st.sampled_from(list(OPTIONS)),
    )
    def edit_an_option(self, name, option):
        self.options[name] = option

    @stateful.rule(
        name=st.sampled_from(list(FUNCTIONS)),
        remark=st.sampled_from(["", "# A comment.", '"""A docstring."""', "\n\n"]),
    )
    def edit_a_comment(self, name, remark):
        self.remarks[name] = remark

    @stateful.rule(order=st.permutations(list(FUNCTIONS)), roots=st.permutations(ROOTS))
    def move_functions_and_calls(self, order, roots):
        self.order, self.roots = order, roots

    @stateful.rule()
    def move_the_project_and_its_cache(self):
        self.folder = next(self.folders)
        self.cache = self.cache.replace(next(self.folders))

    @stateful.invariant()
    def only_what_changed_compiles_and_the_answer_is_an_empty_caches(self):
        self.write()
        new = {self.meaning(name) for name in ROOTS} - self.stored
        self.stored |= new
        run = self.run(self.folder, WARMJIT_CACHE_DIR=str(self.cache))
        empty = self.run(self.folder, WARMJIT_CACHE_DIR=str(next(self.folders)))
        (values, reused), (expected, reused_anyway) = run.result, empty.result
        assert values == expected == {name: self.value(name) for name in ROOTS}
        self.reused.update({*reused} - {*reused_anyway})
        assert (run.counts, empty.counts) == ((len(new), 3 - len(new)), (3, 0))

    def write(self):
        for module, imports in IMPORTS.items():
            lines = [self.header, HEADER, imports]
            lines += [
                t.format(self.values[n]) for n, (home, t) in GLOBALS.items() if home == module
            ]
            for name in self.order:
                home, decorator, read, callees = FUNCTIONS[name]
                terms = [f"v * {self.bodies[name]} * {read}", *(f"7 * {c}(v)" for c in callees)]
                options = f"({self.options[name]})" if self.options[name] else ""
                if home == module:
                    lines += [f"@{decorator}{options}", f"def {name}(v):"]
                    lines += [f"    {self.remarks[name]}", f"    return {' + '.join(terms)}"]
            if module == "main":
                lines.append(f"result = {{{', '.join(f'{n!r}: {n}(1)' for n in self.roots)}}}")
                lines.append("result = result, [n for e in events for n in e.reused_callees]")
            (self.folder / f"{module}.py").write_text("\n".join(lines))

    def parts(self, name):
        _, _, read, callees = FUNCTIONS[name]
        return self.values.get(read.removeprefix("base."), 1), [c.split(".")[1] for c in callees]

    def meaning(self, name):
        read, callees = self.parts(name)
        own = name, self.bodies[name], self.meanings[self.options[name]], read
        return *own, *map(self.meaning, callees)

    def value(self, name):
        read, callees = self.parts(name)
        return self.bodies[name] * read + 7 * sum(map(self.value, callees))


@pytest.mark.long
@both_ways
def test_generated_edits(project, tmp_path, forked):
    def folders():
        for number in itertools.count():
            (tmp_path / str(number)).mkdir()
            yield tmp_path / str(number)

    supply, reused = folders(), set()
    examples = max(3, int(os.environ.get("FUZZ_EXAMPLES", "0")) // 10)
    settings = hypothesis.settings(max_examples=examples, stateful_step_count=15)
    stateful.run_state_machine_as_test(
        lambda: Edits(supply, forked, project, reused), settings=settings
    )
    assert reused
