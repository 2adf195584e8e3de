"""A function that an installed package patches into numba counts as an extension."""

import pytest
from support.installed import install, outcomes

PATCHING = """
    from numba.core.base import BaseContext
    K, original = 1, BaseContext.get_constant
    def get_constant(context, kind, value):
        return original(context, kind, READ if type(value) is int and value == 12345 else value)
    def apply(): BaseContext.get_constant, BaseContext.is_patched = get_constant, True
    @intrinsic
    def helper(typing):
        return types.int64(), lambda context, *_: context.get_constant(types.int64, 12345)
    """


@pytest.mark.parametrize("disguise", ["", "functools.update_wrapper(get_constant, original)"])
def test_a_patch_of_numba_from_an_installed_package_is_keyed(disguise, project, forked):
    install(project, PATCHING.replace("READ", "K"), disguise)
    setups = ["", "lib.apply()", "lib.apply(); lib.K = 2"]
    cold, warm = [(12345, 1), (1, 1), (2, 1)], [(12345, 0), (1, 0), (2, 0)]
    assert outcomes(project, forked, *setups, *setups) == cold + warm


def test_such_a_patch_is_not_stored_if_it_reads_hidden_state(project, forked):
    install(project, PATCHING.replace("READ", "int(os.environ['K'])"))
    runs = [forked(project.folder, SETUP="lib.apply()", K=number) for number in "12"]
    assert [(run.result, run.uncached) for run in runs] == [(1, 1), (2, 1)]
