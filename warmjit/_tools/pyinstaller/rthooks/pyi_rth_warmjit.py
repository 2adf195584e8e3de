"""Takes over the parts that a Python plays in a frozen program's child processes.

This script shares its globals with the program's own, so it leaves no name behind.
"""


def _start_warmjit() -> None:
    import os
    import sys

    # The program has started itself as the helper process of a remote cache.
    if os.environ.get("_WARMJIT_REMOTE_HELPER"):
        from warmjit._cache.remote import helper_process

        helper_process.serve()
    # `adopt` reaches children through a `sitecustomize` on PYTHONPATH, which is ignored here.
    startup = os.path.join(vars(sys)["_MEIPASS"], "warmjit", "_api", "adoption", "startup")
    if os.path.abspath(startup) in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        from warmjit._api import adoption

        adoption.start()


_start_warmjit()
del _start_warmjit
