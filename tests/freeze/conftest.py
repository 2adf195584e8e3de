import sys

import pytest

if sys.platform != "linux":
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="module")
def freezer(tmp_path_factory):
    """Freezes and installs packages, with one cache for all tests of a module."""
    pytest.importorskip("auditwheel")
    from support.frozen import Freezer

    return Freezer(tmp_path_factory.mktemp("frozen"))
