"""Shows PyInstaller where warmjit is. Its own search cannot follow an editable install."""

import os
from typing import Any

import warmjit


def pre_find_module_path(api: Any) -> None:
    """Have the program get the copy of warmjit that the other hook describes."""
    api.search_dirs = [os.path.dirname(os.path.dirname(os.path.abspath(warmjit.__file__)))]
