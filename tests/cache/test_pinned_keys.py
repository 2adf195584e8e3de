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
    "argument x": "1baa987c0e47f8ff",
    "callee callee: default bias": "5038f5125d7e7a71",
    "callee callee: global math.cos": "6ff1f75846368b43",
    "callee callee: options": "d810a13e870a2a09",
    "constant n": "b24d2dcc6a3c92ba",
    "cpu": "766d159cf38a938d",
    "global SETTINGS": "13b503750743e9d5",
    "global TABLE": "6e8bed16999a253d",
    "global callee": "fce9738bccd3a017",
    "global np.pi": "265327a4043d05fd",
    "global range": "9d5c355dce3b98de",
    "links": "47d46f3f0f52d2f1",
    "name": "0e6edfa7799f8473",
    "options": "a04eb965f1e0b0cb",
    "python": "e0f685e7f57e3206",
    "warmjit": "b4ef36eeaf726a5b",
}
LOOKUPS = {
    (3, 11): "1cfe7d98a298c244cf1bc63166da0efb62685c3456599bcc70e838a4a6daacfc",
    (3, 12): "f0a1b132602d5b0f207cee61f914de6a4a11852f32d770bd65aa2fd6df042d0a",
    (3, 13): "827712962ed16e94f59a468a7db034d1183615759a982b51400ba3ef9bec2652",
}


@pytest.fixture
def key(monkeypatch):
    for name in ("processor", "python", "own_compiler"):
        monkeypatch.setattr(host, name, lambda: "pinned")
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
