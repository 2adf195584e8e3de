"""Serves the two places where PyTorch's Inductor goes around Triton's cache manager."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from warmjit._base.host import read_bytes


def reach_workers(startup: str) -> None:
    """Have Inductor's compile workers run the `sitecustomize` in the folder `startup`.

    Their PYTHONPATH is a copy of this process's `sys.path`. TRITON_CACHE_MANAGER would reach them
    too, but it would break Triton in any child process that cannot import warmjit.
    """
    if startup in os.environ.get("PYTHONPATH", "").split(os.pathsep) and startup not in sys.path:
        sys.path.insert(1, startup)  # It must precede any other `sitecustomize`.


def copy_kernel(own_class: Any, key: str, group: str, contents: Mapping[str, bytes]) -> None:
    """Put a kernel's files in Triton's own folder too, if Inductor is going to look there.

    Inductor loads binaries from that folder for its faster launcher, and copies them into its cache
    of graphs. It does without both if they are absent. `own_class` is Triton's own manager.
    """
    is_in_use = "torch._inductor.runtime.triton_heuristics" in sys.modules
    if not is_in_use or not os.environ.get("TRITON_CACHE_DIR"):
        return
    with contextlib.suppress(OSError):
        own, paths = own_class(key), {}
        for name, data in contents.items():
            path = own.get_file(name)
            paths[name] = path if path and read_bytes(path) == data else own.put(data, name)
        own.put_group(group, paths)
