"""The table of numba's private parts holds, is complete, and is checked before a compile."""

import importlib
import re
import sys
import textwrap

import numba
import pytest
from support import source
from support.project import python

from warmjit._numba import blas, internals, support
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
    sets = [*install.HOOK_SETS, hooks.HOOKS, hooks.ADDRESS_HOOKS, blas.HOOKS]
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
    assert re.search(text, support.fault_after_import())


@pytest.mark.parametrize(
    ("name", "parameters", "holds", "is_imported"),
    [
        ("Child.generic", "self, args, kws", True, False),
        ("generic", "value", True, False),
        ("Child.inherited", "self", True, True),
        ("Child.generic", "self, other", False, True),
    ],
)
def test_a_module_is_imported_only_if_its_text_does_not_confirm_a_row(
    unchecked, monkeypatch, tmp_path, name, parameters, holds, is_imported
):
    text = """\
        class Base:
            def generic(self, other): ...
            def inherited(self): ...
        class Child(Base):
            def generic(self, args,
                        kws): ...
        def generic(value): ...
        """
    (tmp_path / "later.py").write_text(textwrap.dedent(text))
    monkeypatch.setattr(numba, "__path__", [str(tmp_path)])
    monkeypatch.setattr(
        internals, "HOOKED", [internals.Hooked(f"numba.later:{name}", parameters, "")]
    )
    monkeypatch.setattr(internals, "USED", [])
    found = internals.mismatches()
    vars(numba).pop("later", None)
    assert (not found, bool(sys.modules.pop("numba.later", None))) == (holds, is_imported)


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
