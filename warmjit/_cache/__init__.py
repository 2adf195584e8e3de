"""Keys, entries and the places that store them. This package knows no compiler and no device.

- Entries: `key` names one, `entry_file` is its format, and `entry` is the user's view of it.
  `bundle` puts many in one file, and `signing` signs them. `records` keeps the code of single
  callees in the same format and the same places, for compiles to link. `stages` shows an
  entry's code as text.
- Places: `store` searches a folder, by the rules in `trust`. After a miss, `tiers` searches the
  `layers` and the `remote`, `locks` lets one process compile, and `writing` stores the result.
- Usage: `journal` records what this process uses, and `outcome` and `exit_watcher` tell whether it
  succeeds. `usage` reads those records to evict entries, from the files that `inventory` lists.

A warm hit needs only `key`, `entry_file`, `store`, `journal` and `outcome`. The other modules are
imported when a lookup misses or a command runs.

The exit handler is here because it joins `outcome` and `journal`, and because it must be registered
by `import warmjit`: a program can fail before its first lookup, and that failure counts too.
"""

import atexit
import contextlib
import warnings
from types import FrameType

from warmjit._cache import outcome


def handle_exit(program_frame: FrameType | None = None) -> None:
    """Write the pending uses to the journal, and then keep or remove this process's markers.

    Only the first call does anything. `program_frame` is for a program that never imported warmjit.
    """
    if outcome.has_ended:
        return
    has_returned = outcome.begin_exit(program_frame)
    if outcome.has_something_to_record(has_returned):
        # A wrong setting must not add noise to the end of a program that never needed it.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            from warmjit._cache import journal

            journal.flush()
            if outcome.has_failed or not has_returned:
                journal.mark_unfinished()
    outcome.finish_exit(has_returned)


atexit.register(handle_exit)
