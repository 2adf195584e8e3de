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
    "argument x": "cf563307736664f0",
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
    "warmjit": "549bb0983ff38101",
}
LOOKUPS = {
    (3, 11): "67188e74002582feb053ab3f51b52c47b368254c502f4cef06eeec6af726e534",
    (3, 12): "67188e740025e760867e8923a7ca1bd72b6df7bc5cfe822014c9a7ce8fb063bd",
    (3, 13): "67188e7400258a79ab7e00f46983844e8367c4a060103de0f388802b1253ecf4",
    (3, 14): "67188e7400258f7ac45b851a71a1b3ed4bf6805c296f86d37a1d45067fbcb415",
    (3, 15): "67188e74002583f8050c003c33e3a467103a5f6582cff183e7c86d388ba8f9ed",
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
