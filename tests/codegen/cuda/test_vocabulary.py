import re

import pytest
from support.project import ROOT

from warmjit import gpu
from warmjit._program.intrinsic_table import ABSENT, ROWS


def column(number):
    """The words in code style in one column of the tables, and in the first."""
    rows = [
        line.strip("|").split("|")
        for line in (ROOT / "docs/vocabulary.md").read_text().splitlines()
    ]
    text = " ".join(f"{row[0]} {row[number]}" for row in rows if len(row) == 3)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def test_the_docs_list_every_name():
    members = {name.rpartition(".")[2] for name, row in ROWS.items() if row.parameters is not None}
    assert {*gpu.__all__, *gpu.random.__all__, *members} - column(1) == set()
    assert ABSENT.keys() - column(-1) == set()


def test_a_name_that_is_missing_says_what_to_use():
    with pytest.raises(AttributeError, match=r"no attribute 'fp8'\nFix: compute with"):
        gpu.fp8  # noqa: B018
