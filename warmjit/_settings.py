"""Settings, read from the environment at each lookup."""

from __future__ import annotations

import os
import sys

from warmjit._errors import ConfigError, message

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("", "0", "false", "no", "off")


def cache_dir() -> str:
    folder = os.environ.get("WARMJIT_CACHE_DIR", "")
    if not folder.strip():
        folder = os.path.join(_user_cache_dir(), "warmjit")
    return os.path.expanduser(folder)


def forbid_compile() -> bool:
    return _flag("WARMJIT_FORBID_COMPILE")


def verify() -> bool:
    return _flag("WARMJIT_VERIFY")


def _user_cache_dir() -> str:
    if sys.platform == "darwin":
        return "~/Library/Caches"
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    folder = os.environ.get(variable, "")
    return folder if os.path.isabs(folder) else "~/.cache"


def _flag(name: str) -> bool:
    text = os.environ.get(name, "")
    word = text.strip().lower()
    if word not in _TRUE + _FALSE:
        raise ConfigError(message(name, f"{text!r} is neither on nor off.", "set it to 1 or 0."))
    return word in _TRUE
