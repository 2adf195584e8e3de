"""The table of numba's private parts holds, is complete, and is checked before a compile."""

import importlib

import pytest
from support import source
from support.project import python

from warmjit import ConfigError
from warmjit._numba import internals
from warmjit._numba.adoption import hooks, registries
from warmjit._numba.compiler import install


@pytest.fixture
def unchecked():
    """Make the next check look at numba again."""
    internals.mismatches.cache_clear()
    yield
    internals.mismatches.cache_clear()


def test_every_row_holds_for_the_installed_numba(unchecked):
    modules = [row.name.partition(":")[0] for row in internals.HOOKED]
    for module in modules + [row.module for row in internals.USED]:
        importlib.import_module(module)
    assert internals.mismatches() == ()


def test_the_table_lists_exactly_the_hooks():
    sets = [*install.HOOK_SETS, hooks.HOOKS, hooks.ADDRESS_HOOKS]
    on_classes = {name for each in sets for name in each.names}
    on_instances = [name for _, name in registries._METHODS] + ["lookup"]
    others = [row.name for row in internals.HOOKED if row.name not in on_classes]
    assert sorted(name.rpartition(".")[2] for name in others) == sorted(on_instances)


def test_the_table_lists_every_inner_module_that_is_imported():
    listed = {row.name.partition(":")[0] for row in internals.HOOKED}
    listed |= {row.module for row in internals.USED}
    imported = {each.imported for each in source.imports()}
    inner = {name for name in imported if name.startswith("numba.") and name.count(".") > 1}
    packages = {name.rpartition(".")[0] for name in listed}
    assert sorted(inner - listed - packages) == []


def test_an_unlisted_function_cannot_be_hooked():
    with pytest.raises(LookupError, match="HOOKED"):
        internals.Hooks().replaces("numba.core.lowering:Lower.lower_expr")(print)


@pytest.mark.parametrize(
    ("table", "row", "text"),
    [
        ("USED", internals.Used("numba.core.base", "BaseContext._gone", ""), "_gone` is missing"),
        ("USED", internals.Used("numba.gone", "name", ""), "`numba.gone.name` is missing"),
        (
            "HOOKED",
            internals.Hooked("numba.core.base:BaseContext.cast", "self, value", ""),
            r"takes \(self, builder, val, fromty, toty\) instead of \(self, value\)",
        ),
        ("HOOKED", internals.Hooked("numba.core.base:BaseContext.cast", None, ""), "cast` is new"),
    ],
)
def test_a_row_that_does_not_hold_is_named(unchecked, monkeypatch, table, row, text):
    monkeypatch.setattr(internals, table, (row,))
    with pytest.raises(ConfigError, match=text):
        internals.require()


def test_the_first_compile_checks_the_table():
    program = """if True:
        import numba, warmjit
        del numba.core.typeinfer._temporary_dispatcher_map
        warmjit.jit(lambda: 1)()"""
    error = python("-c", program).stderr
    assert "ConfigError" in error and "_temporary_dispatcher_map` is missing" in error


def test_only_install_patches_numba():
    program = """if True:
        from warmjit._numba.adoption import hooks
        from warmjit._numba.compiler import compiler, install
        from warmjit._numba import internals, module_digests, monkeypatches

        def is_hooked(name):
            found = internals._find(*name.split(":"))
            return module_digests.is_warmjits(getattr(found, "fget", found))

        before = any(is_hooked(row.name) for row in internals.HOOKED)
        install.install(), install.install()
        after = all(is_hooked(name) for each in install.HOOK_SETS for name in each.names)
        print(before, after, [*monkeypatches.present().names])"""
    done = python("-c", program)
    assert done.stdout == "False True []\n", done.stderr
