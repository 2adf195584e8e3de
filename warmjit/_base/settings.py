"""Gathers the settings from code, the environment, the nearest pyproject.toml and the defaults.

The first of those sources that has a value wins. Every process loads this module, so it imports the
parsers only when there is a value to parse.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from warmjit._base import host
from warmjit._base.errors import ConfigError, caller, message, warn_nonfatal
from warmjit._base.settings_schema import NO_TRUSTED_KEY as NO_TRUSTED_KEY
from warmjit._base.settings_schema import TEMPORARY_VARIABLE, can_write
from warmjit._base.settings_schema import Settings as Settings
from warmjit._base.settings_schema import path_of as path_of

if TYPE_CHECKING:
    from typing import Unpack

    from warmjit._base.settings_keywords import SettingsKeywords

#: `warmjit profile` puts a scratch folder in this variable. That folder then replaces the cache
#: folder, the layers and the remote.
SCRATCH_VARIABLE = "_WARMJIT_SCRATCH"
#: The only settings that still apply while SCRATCH_VARIABLE is set.
_KEPT_WHILE_PROFILING = (
    "cpu",
    "gpu",
    "explain",
    "include",
    "exclude",
    "trusted_keys",
    "tune",
    "tune_budget",
)
#: The name of the setting that each environment variable gives.
VARIABLES = {f"WARMJIT_{name.upper()}": name for name in Settings._fields}
_USER_CACHE_VARIABLE = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
#: The variables that the settings depend on. They are read again when one of these changes.
_WATCHED = (*VARIABLES, SCRATCH_VARIABLE, _USER_CACHE_VARIABLE, TEMPORARY_VARIABLE, "HOME")
#: The values that `configure` was given.
_from_code: dict[str, Any] = {}
#: The environment as it was last seen, and the settings that followed from it.
_known: tuple[object, Settings] | None = None


def current() -> Settings:
    """Return the settings that are in force. Raise ConfigError if one of them is wrong."""
    global _known
    state, known = [*map(host.variables().get, _WATCHED)], _known
    if known is None or known[0] != state:
        known = _known = state, _read()
    return known[1]


def preview() -> Settings:
    """Return the settings as they are now, without remembering them. Raise ConfigError if wrong.

    This is for code that runs before the first lookup. The program may still change its working
    folder, and with it the pyproject.toml that applies.
    """
    if _known is not None:
        return current()
    try:
        return _read()
    finally:
        _from_project.cache_clear()
        _starting_folder.cache_clear()


def configure(**settings: Unpack[SettingsKeywords]) -> None:
    """Change settings for the later lookups of this process.

    A value given here overrides the environment and pyproject.toml. Each keyword is named like its
    variable: `max_size="10G"` for WARMJIT_MAX_SIZE. None takes back the value of an earlier call,
    and settings that are not named keep their values. Code that a function has already loaded stays
    in use. Spawned processes do not see these values, so use variables for them.

    Args:
        **settings: New values by name, such as `cache_dir`, `max_size`, `readonly`, `layers` or
            `remote`. The manual's page on settings lists them all, with the forms they take.

    Raises:
        ConfigError: A name or a value is wrong. No setting is changed then.
    """
    global _known
    from warmjit._base import settings_parsers

    parsed = settings_parsers.parse_all(settings, caller(), "")
    for name in settings:
        _from_code.pop(name, None)
    _from_code.update(parsed)
    _known = None


def origins() -> dict[str, str]:
    """Return the source of each setting that is given: a file, a variable or `configure()`.

    If the default cache folder is not the usual one, the result says why.
    """
    found = {}
    if home := read_only_home_cache(current()):
        found["cache_dir"] = f"default, as {home} cannot be written"
    found |= dict.fromkeys(_from_project(), _project_file() or "")
    found |= {name: f"WARMJIT_{name.upper()}" for name in _from_environment()}
    return found | dict.fromkeys(_from_code, "configure()")


def _read() -> Settings:
    given = _from_project() | _from_environment() | _from_code
    given |= _for_empty_variables(given)
    if scratch := os.environ.get(SCRATCH_VARIABLE):
        given = {k: v for k, v in given.items() if k in _KEPT_WHILE_PROFILING} | {
            "cache_dir": scratch
        }
    if "cache_dir" in given:
        return Settings(**given)
    settings = Settings("", **given)
    return settings._replace(cache_dir=_default_folder(create=settings.may_write))


def _from_environment() -> dict[str, Any]:
    """Return the settings that variables give, and warn of each unknown WARMJIT_* variable."""
    given = {}
    for variable in [name for name in os.environ if name.startswith("WARMJIT_")]:
        name, text = VARIABLES.get(variable), os.environ[variable]
        if name == "cache_dir" and text.startswith("/") and text == text.strip():
            given[name] = path_of(text)  # The usual case, which needs no parser.
            continue
        from warmjit._base import settings_parsers

        if name is None:
            what = "warmjit has no such setting, so it is ignored."
            fix = settings_parsers.suggest(variable, VARIABLES)
            warn_nonfatal(variable, message(variable, what, fix))
            continue
        value = settings_parsers.parse(name, text, variable, _starting_folder(variable, text))
        if value is not settings_parsers.UNSET:
            given[name] = value
    return given


def _for_empty_variables(given: dict[str, Any]) -> dict[str, Any]:
    """Return cautious values for the settings whose empty variable must not count as unset.

    CI services expand a variable or secret that is not defined to empty text.
    """
    cautious: dict[str, Any] = {}
    for name in ("signing_key", "run"):
        if name not in given and f"WARMJIT_{name.upper()}" in os.environ:
            cautious[name] = ""
    variable = "WARMJIT_REMOTE_READONLY"
    if "remote_readonly" not in given and given.get("remote") and variable in os.environ:
        cautious["remote_readonly"] = True
        what = "it is set but empty, so nothing is uploaded."
        warn_nonfatal(variable, message(variable, what, "set it to 0 to upload, or else to 1."))
    return cautious


@functools.cache
def _starting_folder(variable: str, text: str) -> str:
    """Return the working folder as it was when `variable` was first seen with the value `text`.

    A relative path in the variable starts from there, even after the program changes its folder.
    """
    return path_of(".")


@functools.cache
def _from_project() -> dict[str, Any]:
    """Return the settings in the nearest pyproject.toml.

    The file is read only once, so that a program which changes its working folder keeps its
    settings.
    """
    path = _project_file()
    if path is None:
        return {}
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        what = f"it cannot be read ({error.strerror}), so warmjit takes no settings from it."
        warn_nonfatal(path, message(path, what, "check its permissions."))
        return {}
    # Importing the TOML parser takes milliseconds, so skip a file that cannot name our table. A
    # misspelt name keeps one of its halves, and UTF-16 puts zeros between the letters.
    text = data.replace(b"\0", b"").lower()
    if b"warm" not in text and b"jit" not in text:
        return {}
    from warmjit._base import settings_file

    return settings_file.settings_in(path, data)


def _project_file() -> str | None:
    """Return the path of the nearest pyproject.toml, from the working folder upwards."""
    try:
        folder = os.getcwd()
    except OSError:
        return None
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        parent = os.path.dirname(folder)
        if parent == folder:
            return None
        folder = parent
    return path


def _home_cache() -> str | None:
    """Return the usual cache folder, or None if this user has no home, as in many containers."""
    folder = os.environ.get(_USER_CACHE_VARIABLE, "")
    if sys.platform == "darwin" or not os.path.isabs(folder):
        folder = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return None if folder.startswith("~") else os.path.join(folder, "warmjit")


def _default_folder(create: bool) -> str:
    """Return the home cache, or if that cannot be written, the private temporary folder."""
    home = _home_cache()
    if home and can_write(home):
        return home
    from warmjit._base import private_folder

    # If nothing can be written, the home cache can still be read, and the first write warns.
    return private_folder.find(create) or home or os.path.join(os.sep, ".cache", "warmjit")


def read_only_home_cache(settings: Settings) -> str | None:
    """Return the home cache if the private temporary folder stands in for it, and else None."""
    home = _home_cache()
    if home is None or settings.cache_dir == home:
        return None
    return home if settings.cache_dir == _default_folder(create=False) else None


def refuse_changes(settings: Settings, action: str) -> None:
    """Raise ConfigError if the cache may not be written. `action` says what was attempted."""
    if not settings.may_write:
        name = "disable" if settings.disable else "readonly"
        what = f"cannot {action}, because the setting `{name}` is on."
        raise ConfigError(message(settings.cache_dir, what, f"set WARMJIT_{name.upper()}=0."))


def simulates_cuda() -> bool:
    """Whether NUMBA_ENABLE_CUDASIM asks for numba's simulator. numba reads it as an integer."""
    text = os.environ.get("NUMBA_ENABLE_CUDASIM", "").strip()
    return text.isdecimal() and int(text) > 0
