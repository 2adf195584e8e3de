"""What a frozen package gets in place of numba."""

import pytest

from warmjit._freeze import numba_names, numba_uses


def test_the_stand_in_has_each_name_that_freezing_accepts():
    assert {*numba_names.__all__, "__version__"} == {*numba_uses.SUPPORTED}


@pytest.mark.long
def test_a_package_can_catch_typing_error_and_try_another_way(freezer):
    package = """
        import numba

        @numba.njit
        def _lowest_bit(x):
            return x & 1

        _lowest_bits = numba.vectorize(lambda x: x & 1)

        def parity(x, as_ufunc):
            try:
                return _lowest_bits(x) if as_ufunc else _lowest_bit(x)
            except numba.TypingError:
                return x % 2
        """
    calls = "from careful import parity\nfor way in 0, 1: print(parity(3, way), parity(3.0, way))"
    output, _ = freezer.freeze("careful", package, calls)
    assert "1 1.0" in output.splitlines()
    assert freezer.run(calls) == ["1 1.0"] * 2
    assert freezer.run(calls, hidden=()) == ["1 1.0"] * 2
