"""Makes a program that PyInstaller freezes work as it does under Python, with no extra flags.

PyInstaller finds this folder through the entry point `pyinstaller40`. If the program imports
warmjit, it runs `hook-warmjit.py`, and adds the script in `rthooks` to the program's start.
"""

import os


def hook_folders() -> list[str]:
    """Return the folders in which PyInstaller looks for our hooks."""
    return [os.path.dirname(os.path.abspath(__file__))]
