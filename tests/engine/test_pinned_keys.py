"""An accidental change to how keys are made would throw away every user's cache.

If you meant to change it, pin the new values.
"""

import sys
import sysconfig

import numpy as np
import pytest
from support.project import define

from warmjit._base import host
from warmjit._base.settings import current
from warmjit._cache.key import Key, digest, entry_key
from warmjit._engine.lookup import make_key, make_request
from warmjit._numba import processor
from warmjit._numba.target import Cpu
from warmjit._program.request import Call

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
    "argument 0": "308c6cf93166d656",
    "callee callee: decorator": "36b8d423d85822c0",
    "callee callee: default bias": "a1e734dc071d32ff",
    "callee callee: global math.cos": "0b3c5d378e71eb93",
    "callee callee: option fastmath": "2195c2bccc9d2f1a",
    "constant n": "8d1303bc4238c356",
    "cpu": "eaef8bbe94295ce2",
    "decorator": "9579b719ea77e51a",
    "global SETTINGS": "50ce433e6026a82e",
    "global TABLE": "c21772dd5a15a2f1",
    "global callee": "fd638d34b4dd2f70",
    "global np.pi": "d715eec2478abda7",
    "global range": "1f5847c1d548337a",
    "links": "75983c956c1d763c",
    "name": "4ba2f3ec82be1545",
    "python": "3bee4715bf395586",
    "specialize": "6f257c4ebc1162d0",
    "variables": "7b8ae0231584b470",
    "warmjit": "549bb0983ff38101",
}
LOOKUPS = {
    (3, 11): "67188e740025e691faf02da45fe8644db2cfb4de40377c0bb048d07c1883c602",
    (3, 12): "67188e740025a3e892300c16985e0e5bc50f3ed49e2b17dde3efe52260c89a9c",
    (3, 13): "67188e7400253b975a9b58b277a88b4c3fbb63dbe3535d45504581c82f20d690",
    (3, 14): "67188e740025299f89935b8c2ca1aae1de01611d1961a87be7df9e09801e708a",
    (3, 15): "67188e74002533fedd7e7f11aeee3b9d01cb01a84e1c72913f0de7bdd6060bbb",
}


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setattr(processor, "describe", lambda: "pinned")
    for name in ("python", "own_compiler"):
        monkeypatch.setattr(host, name, lambda *_: "pinned")
    call = Call({"n": (3, -0.0)}, {"x": np.ones((2, 2), "<f4")})
    return make_key(make_request(define(PROGRAM).f._function, Cpu(), call, current()), Cpu())


def test_the_parts_that_every_python_shares(key):
    assert {label: text for label, text in key.parts.items() if "code" not in label} == PARTS


def test_the_whole_lookup(key):
    assert key.lookup == LOOKUPS[sys.version_info[:2]]


def test_how_parts_are_combined():
    assert digest({"a": "bc"}) != digest({"ab": "c"})
    assert (
        entry_key("lookup", {"numba": "1"}, {"source": "missing"})
        == "c22a349804f74af63c28bd72310a9ebbecef7c6f56acb9ab56e704718206631b"
    )


def test_a_lookup_starts_with_its_name_and_its_call():
    first, edited, called, other = (
        Key({"name": name, "code": code, "argument x": call}, call).lookup
        for name, code, call in ["fAx", "fBx", "fAy", "gAx"]
    )
    assert first[:12] == edited[:12] and first[12:] != edited[12:]
    assert first[:8] == called[:8] != other[:8] and first[8:12] != called[8:12]


def test_a_free_threaded_build_has_keys_of_its_own():
    is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    assert ("{}{}t".format(*sys.version_info) in host.python()) == is_free_threaded
