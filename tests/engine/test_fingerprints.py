"""The C extension may repeat a call only for arguments that Python cannot tell apart."""

import collections
import dataclasses
import enum
import itertools
import struct

import numba
import numpy as np
import pytest

from warmjit import jit
from warmjit._base.errors import Refusal
from warmjit._base.native import extension
from warmjit._engine import fast_path

Pair = collections.namedtuple("Pair", "a b")
Twin = collections.namedtuple("Pair", "a b")
Shaped = collections.namedtuple("Shaped", "shape")
Mode = enum.IntEnum("Mode", "ONE TWO")
Color = enum.Enum("Color", "ONE TWO")
Frozen = dataclasses.make_dataclass("Frozen", ["a"], frozen=True)


class Subclass(np.ndarray):
    pass


class Whole(int):
    pass


def arrays():
    plain = np.zeros((4, 6))
    locked = plain.copy()
    locked.flags.writeable = False
    unaligned = np.zeros(8 * 24 + 1, np.uint8)[1:].view(np.float64).reshape(4, 6)
    yield from (plain, plain.T, plain[:, ::2], plain[:2], plain[:, :1], plain[0], plain[0, 0, ...])
    yield from (
        locked,
        unaligned,
        plain.view(Subclass),
        plain.view(np.recarray),
        np.ma.array(plain),
    )
    kinds = ["f4", "i8", "u8", ">f8", "c8", "?", "M8[s]", "M8[ms]", "m8[s]", "S8", "U2", "f4,f4"]
    yield from (np.zeros((4, 6), kind) for kind in [*kinds, [("f1", "f4"), ("f0", "f4")]])


def values():
    nans = [struct.unpack("d", struct.pack("Q", 0x7FF8 << 48 | n))[0] for n in (0, 1)]
    small_nans = [np.uint32(bits).view(np.float32) for bits in (0x7F800001, 0x7FC00001)]
    numbers = [0, 1, 2, -1, -2, True, False, 0.0, -0.0, 1.0, 1j, 1 + 0j, *nans, *small_nans]
    numbers += [2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, Whole(1)]
    numbers += [np.dtype(code).type(n) for code in "?bBhHiIlLqQefdgFD" for n in (0, 1)]
    numbers += [np.complex64(1j), np.complex128(1j), np.datetime64(1, "s"), np.datetime64(1, "D")]
    texts = [None, "", "a", "b", b"", b"a", np.str_("a"), slice(1), slice(1, 2, 2)]
    static = [Mode.ONE, Mode.TWO, Color.ONE, float, np.float64, np.dtype("f8"), np.dtype(">f8")]
    static += [jit(lambda: 1), jit(lambda: 1), Frozen(1), Frozen(True), Shaped((1,)), Shaped((2,))]
    groups = [(), (1,), (True,), (1.0,), (1, 2), ((1,), 2), ((1, 2),), (1, (2,)), [1, 2], [1.0, 2]]
    groups += [Pair(1, 2), Twin(1, 2), Pair(1, 2.0), (Frozen(1), 1), (Frozen(1), 1.0), (1,) * 999]
    groups += [numba.typed.List.empty_list(kind) for kind in (numba.int64, numba.float64)]
    return [*numbers, *texts, *static, *groups, *arrays(), *((each, 1) for each in arrays())]


def test_the_extension_is_built():
    assert extension, "build it with: pip install --editable ."


@pytest.mark.parametrize("specialize", [[], ["a"], ["a.shape"], ["a.shape[0]"], ["a.shape[-1]"]])
def test_equal_fingerprints_mean_equal_tokens(specialize):
    function = jit(lambda a: None, specialize=specialize)
    (reader,) = function._table.binder.readers

    def token(value):
        try:
            return reader(value)
        except Refusal:
            return Refusal

    found = [(extension.fingerprint(function, (v,), 0, 0), token(v), v) for v in values()]
    found = [each for each in found if each[0]]
    assert len(found) > 70
    for first, second in itertools.combinations(found, 2):
        assert first[0] != second[0] or first[1] == second[1], (first[2], second[2])


def test_values_of_one_type_share_a_fingerprint():
    function = jit(lambda a: None)
    for first, second in [
        (1, -5),
        (np.ones(3), np.zeros(7)),
        (np.zeros(2, "f4,i1"), np.zeros(3, "f4,i1")),
        (Pair("a", np.float32(1)), Pair("bc", np.float32(2))),
    ]:
        prints = [extension.fingerprint(function, (each,), 0, 0) for each in (first, second)]
        assert prints[0] == prints[1] is not None


def test_no_record_is_left_for_an_argument_that_changed_meanwhile():
    function, x = jit(lambda a: None), np.zeros(4)
    for change, records in [(lambda: x.setflags(write=False), 0), (lambda: None, 1)]:
        note = fast_path.PendingEntry(function, (x,))
        change()
        note.keep((0,), len)
        assert sum(map(len, function._memo[-1])) == records


def test_an_interrupt_in_a_reader_is_passed_on():
    interrupts = [KeyboardInterrupt]

    def reader(_):
        if interrupts:
            raise interrupts.pop()

    function = jit(lambda a: None)
    function._memo = fast_path.memo(function._function, [reader], fast_path.Kinds(lambda _: None))
    with pytest.raises(KeyboardInterrupt):
        function(slice(1))


def test_a_table_that_was_busy_at_a_fork_holds_up_no_call():
    function = jit(lambda a: a + 1)
    with function._memo[-1]._lock:
        assert [function(1), function(2)] == [2, 3]


def test_the_table_holds_each_record_once_and_is_bounded():
    table = fast_path.Table()
    for n in [*range(100), *range(100)]:
        table.add((n * 7, b"", (), (), None))
    assert sorted(each[0] for bucket in table for each in bucket) == [n * 7 for n in range(100)]
    assert all(each[0] % len(table) == at for at, bucket in enumerate(table) for each in bucket)
    for n in range(10_000):
        table.add((n, b"other", (), (), None))
    assert sum(map(len, table)) <= 4096
