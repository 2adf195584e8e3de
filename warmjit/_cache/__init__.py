"""Keys, entries and the places that store them. This package knows no compiler and no device.

A warm hit needs only `key`, `entry_file`, `store`, `journal` and `outcome`. The other modules are
imported when a lookup misses or a command runs.

The exit handler is here because it joins `outcome` and `journal`, and because it must be registered
by `import warmjit`: a program can fail before its first lookup, and that failure counts too.
"""

import atexit
import contextlib
import warnings

from warmjit._cache import outcome


def _at_exit() -> None:
    """Write the pending uses to the journal, and then keep or remove this process's markers."""
    has_returned = outcome.begin_exit()
    if outcome.has_something_to_record(has_returned):
        # A wrong setting must not add noise to the end of a program that never needed it.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            from warmjit._cache import journal

            journal.flush()
            if outcome.has_failed or not has_returned:
                journal.mark_unfinished()
    outcome.finish_exit(has_returned)


atexit.register(_at_exit)
