"""Splits a slow test between `make test` and `make test-long`."""

import pytest
from hypothesis import given, settings


def mostly_long(values, every):
    """Return `values` as test parameters, of which all but one in `every` are marked as long."""
    return [
        pytest.param(value, marks=() if index % every == 0 else pytest.mark.long)
        for index, value in enumerate(values)
    ]


def short_and_long(name, short, long):
    """Parametrize `name` with `short` for `make test`, and with `long` for `make test-long`."""
    return pytest.mark.parametrize(name, mostly_long([short, long], 2))


def search(check, share, *strategies):
    """Run `check` under Hypothesis, with this share of the usual number of examples."""
    count = max(int(settings().max_examples * share), 1)
    settings(max_examples=count)(given(*strategies)(check))()
