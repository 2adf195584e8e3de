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

        def parity(x):
            try:
                return _lowest_bit(x)
            except numba.TypingError:
                return x % 2
        """
    calls = "from careful import parity\nprint(parity(3), parity(3.0))"
    output, _ = freezer.freeze("careful", package, calls)
    assert "1 1.0" in output.splitlines()
    assert freezer.run(calls) == ["1 1.0"]
