"""The stand-ins behave as what they stand in for."""

import json
import pickle
import typing

import pytest

from warmjit._base import lean


class Ours(lean.NamedTuple):
    a: int
    b: int = 2


class Theirs(typing.NamedTuple):
    a: int
    b: int = 2


@pytest.mark.parametrize("kind", [Ours, Theirs])
def test_named_tuples(kind):
    made = kind(1)
    assert made == kind(1, 2) == kind(b=2, a=1) == (made.a, made.b) == (1, 2)
    assert made._replace(b=3)._asdict() == {"a": 1, "b": 3}
    assert repr(pickle.loads(pickle.dumps(made))) == f"{kind.__name__}(a=1, b=2)"
    assert kind.__match_args__ == ("a", "b")
    for args, kwargs in [((), {}), ((1, 2, 3), {}), ((1,), {"a": 1}), ((1, 2), {"c": 1})]:
        with pytest.raises(TypeError):
            kind(*args, **kwargs)
    with pytest.raises((TypeError, ValueError)):
        made._replace(c=1)
    with pytest.raises(AttributeError):
        made.a = 3


def test_a_file_longer_than_one_read(tmp_path):
    data = bytes(range(256)) * 1000
    (tmp_path / "file").write_bytes(data)
    assert lean.read_file(str(tmp_path / "file")) == data


def test_json_is_written_as_by_the_standard_module(monkeypatch):
    value = {"é\n\ud800": [1, 2**64, -0.0, float("nan"), None, True, ("a",)], "": {}}
    expected = json.dumps(value, separators=(",", ":"))
    monkeypatch.delattr(json, "dumps")  # It must not need to fall back.
    assert lean.format_json(value) == expected
