"""An accidental change to how keys are made would throw away every user's cache.

If you meant to change it, pin the new values.
"""

import sys

import numpy as np
import pytest
from support.project import define

from warmjit._cache.key import digest, entry_key
from warmjit._pipeline import Call, Lookup
from warmjit._targets import host
from warmjit._targets.cpu import Cpu

PROGRAM = """
    class Mode(enum.IntEnum):
        FAST = 1

    Pair = collections.namedtuple("Pair", "a b")
    TABLE, SETTINGS = np.arange(3, dtype="<i4"), (1.5, "a", Pair(None, Mode.FAST))

    @jit(fastmath=True)
    def callee(v, bias=2):
        return math.cos(v) + bias

    @jit(specialize=["n"])
    def f(x, n):
        for i in range(n):
            x[i] += callee(TABLE[i]) if SETTINGS[0] else np.pi
    """

PARTS = {
    "argument x": "3a5d1faffbb9bc9a",
    "callee callee: default bias": "5038f5125d7e7a71",
    "callee callee: global math.cos": "6ff1f75846368b43",
    "callee callee: options": "b2465e5972f244ab",
    "constant n": "b24d2dcc6a3c92ba",
    "cpu": "766d159cf38a938d",
    "global SETTINGS": "13b503750743e9d5",
    "global TABLE": "6e8bed16999a253d",
    "global callee": "fce9738bccd3a017",
    "global np.pi": "265327a4043d05fd",
    "global range": "9d5c355dce3b98de",
    "links": "47d46f3f0f52d2f1",
    "name": "0e6edfa7799f8473",
    "options": "1b2e877761fb32d4",
    "python": "e0f685e7f57e3206",
    "warmjit": "b4ef36eeaf726a5b",
}
LOOKUPS = {
    (3, 11): "47d64383805f577463ca56c9c23240b45fd217c64564eb289c40855b0d0ce4ad",
    (3, 12): "b3b877ba7236cfb1cf9ca739d17f6ed350ec6521c185f7da54b095cf0fbf8c3a",
    (3, 13): "e0f522834c81ffcce048ccf17d634c2fb55df121ee22e21117ef1037ef0023d3",
}


@pytest.fixture
def key(monkeypatch):
    for name in ("processor", "python", "own_compiler"):
        monkeypatch.setattr(host, name, lambda *_: "pinned")
    call = Call({"n": (3, -0.0)}, {"x": np.ones((2, 2), "<f4")})
    return Lookup(define(PROGRAM).f._function, Cpu(), call).key


def test_the_parts_that_every_python_shares(key):
    assert {label: text for label, text in key.parts.items() if "code" not in label} == PARTS


def test_the_whole_lookup(key):
    assert key.lookup == LOOKUPS[sys.version_info[:2]]


def test_how_parts_are_combined():
    assert digest({"a": "bc"}) != digest({"ab": "c"})
    assert (
        entry_key("lookup", {"numba": "1"}, {"source": "missing"})
        == "d7d1babb4ab303331701456ed02038fbf15bd8458df6bb8f168ed7da0875b242"
    )
