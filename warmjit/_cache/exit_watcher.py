"""Judges the exit of a program that `warmjit run` started, even if it never imports warmjit.

The command writes a marker and then replaces itself with Python, so the program's own process has
to remove that marker when it succeeds. Adoption's `sitecustomize` runs this file by its path,
before the program's `sys.path` is complete. So nothing of warmjit is imported until the exit.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False  # Importing `typing` for this would slow down Python's start.
if TYPE_CHECKING:
    from types import FrameType


def watch() -> None:
    """Arrange for warmjit's exit handler to run in this process. Call this during start-up."""
    pid = os.getpid()
    program_frames: list[FrameType] = []

    def catch_program_frame(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_back is None and frame.f_globals.get("__name__") in ("__main__", "runpy"):
            sys.setprofile(None)
            program_frames.append(frame)

    def at_exit() -> None:
        if os.getpid() != pid:  # A forked child does not decide its parent's outcome.
            return
        try:
            from warmjit._cache import handle_exit
        except Exception:  # The marker stays, which is the safe side.
            return
        handle_exit(program_frames.pop() if program_frames else None)

    # Where the exit status cannot be seen, only the program's frame shows that it ran to its end.
    # That frame does not exist yet, so a profile function waits for it and then removes itself.
    if sys.getprofile() is None:
        sys.setprofile(catch_program_frame)
    atexit.register(at_exit)
