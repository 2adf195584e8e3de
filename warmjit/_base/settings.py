"""Settings: from code, then the environment, then the nearest pyproject.toml, then the defaults."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, NamedTuple

from warmjit._base.errors import ConfigError, caller, message, warn_nonfatal

#: `warmjit profile` names a folder here, and then nothing else is read or written.
SCRATCH_VARIABLE = "_WARMJIT_SCRATCH"
_PROFILED = ("cpu", "gpu", "explain", "include", "exclude", "trusted_keys")
#: The value of `trusted_keys` when it is set but names no key. Signatures are then required, and
#: none can pass.
NO_TRUSTED_KEY = ("",)


class Settings(NamedTuple):
    """docs/settings.md describes each."""

    cache_dir: str
    #: In bytes. 0 is no cap.
    max_size: int = 5 * 10**9
    readonly: bool = False
    disable: bool = False
    group_shared: bool = False
    layers: tuple[str, ...] = ()
    remote: str | None = None
    remote_readonly: bool = False
    remote_timeout: float = 3.0
    upload_timeout: float = 10.0
    #: Empty if its variable is set but empty.
    signing_key: str | None = None
    trusted_keys: tuple[str, ...] = ()
    cpu: str | None = None
    #: A back end, and the number of a device.
    gpu: tuple[str, int] | None = None
    #: Empty if its variable is set but empty.
    run: str | None = None
    forbid_compile: bool = False
    explain: bool = False
    verify: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @property
    def may_write(self) -> bool:
        return not self.readonly and not self.disable

    def __repr__(self) -> str:
        return f"<settings for {self.cache_dir}>"  # Others can hold secrets.


VARIABLES = {f"WARMJIT_{name.upper()}": name for name in Settings._fields}
_USER_CACHE = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
_WATCHED = (*VARIABLES, SCRATCH_VARIABLE, _USER_CACHE, "HOME")
_from_code: dict[str, Any] = {}
#: The environment as it was last seen, and the settings that followed from it.
_known: tuple[object, Settings] | None = None


def current() -> Settings:
    """Raises ConfigError."""
    global _known
    state, known = [*map(os.environ.get, _WATCHED)], _known
    if known is None or known[0] != state:
        known = _known = state, _read()
    return known[1]


def preview() -> Settings:
    """Returns the settings as they are now, without fixing them. Raises ConfigError.

    It serves code that runs before the first lookup. The program may still change its working
    folder, and with it the pyproject.toml that counts.
    """
    if _known is not None:
        return current()
    try:
        return _read()
    finally:
        _from_project.cache_clear()
        _base.cache_clear()


def configure(**settings: Any) -> None:
    """Change settings for later lookups in this process, ahead of variables and pyproject.toml.

    Each is named like its variable: `max_size="10G"` for WARMJIT_MAX_SIZE. None takes back an
    earlier call's value. If any is wrong, ConfigError is raised and nothing changes.
    """
    global _known
    from warmjit._base import settings_parsers

    parsed = settings_parsers.parse_all(settings, caller(), "")
    for name in settings:
        _from_code.pop(name, None)
    _from_code.update(parsed)
    _known = None


def origins() -> dict[str, str]:
    """Where each setting that is given comes from."""
    found = dict.fromkeys(_from_project(), _project_file() or "")
    found |= {name: f"WARMJIT_{name.upper()}" for name in _from_environment()}
    return found | dict.fromkeys(_from_code, "configure()")


def path_of(text: str, base: str = "") -> str:
    try:
        os.fsencode(text)
    except UnicodeError:  # The locale lacks some letter, so take the name that UTF-8 gives it.
        text = os.fsdecode(text.encode(errors="backslashreplace"))
    path = os.path.join(base, os.path.expanduser(text))
    try:
        return os.path.abspath(path)
    except OSError:  # The working folder has been deleted.
        return path


def _read() -> Settings:
    given = _from_project() | _from_environment() | _from_code
    given |= _for_empty_variables(given)
    if scratch := os.environ.get(SCRATCH_VARIABLE):
        given = {k: v for k, v in given.items() if k in _PROFILED} | {"cache_dir": scratch}
    return Settings(**given) if "cache_dir" in given else Settings(_default_folder(), **given)


def _from_environment() -> dict[str, Any]:
    given = {}
    for variable in [name for name in os.environ if name.startswith("WARMJIT_")]:
        name, text = VARIABLES.get(variable), os.environ[variable]
        if name == "cache_dir" and text.startswith("/") and text == text.strip():
            given[name] = path_of(text)  # The usual case, which needs no parser.
            continue
        from warmjit._base import settings_parsers

        if name is None:
            what = "warmjit has no such setting, so it is ignored."
            warn_nonfatal(
                variable, message(variable, what, settings_parsers.suggest(variable, VARIABLES))
            )
        elif (
            value := settings_parsers.parse(name, text, variable, _base(variable, text))
        ) is not settings_parsers.UNSET:
            given[name] = value
    return given


def _for_empty_variables(given: dict[str, Any]) -> dict[str, Any]:
    """Returns cautious values for the settings that must not take an empty variable for unset.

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
def _base(variable: str, text: str) -> str:
    """A relative path starts from where the program was when the variable first had this value."""
    return path_of(".")


@functools.cache
def _from_project() -> dict[str, Any]:
    """Read once, so that a program which changes its working folder keeps its settings."""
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
    from warmjit._base import settings_file

    return settings_file.settings_in(path, data)


def _project_file() -> str | None:
    try:
        folder = os.getcwd()
    except OSError:
        return None
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return path


def _default_folder() -> str:
    folder = os.environ.get(_USER_CACHE, "")
    if sys.platform == "darwin" or not os.path.isabs(folder):
        folder = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    if folder.startswith("~"):  # A container's user may have no home.
        return f"/tmp/warmjit-{os.getuid()}"
    return os.path.join(folder, "warmjit")


def refuse_changes(settings: Settings, action: str) -> None:
    """For what exists only to change the cache."""
    if not settings.may_write:
        name = "disable" if settings.disable else "readonly"
        what = f"cannot {action}, because the setting `{name}` is on."
        raise ConfigError(message(settings.cache_dir, what, f"set WARMJIT_{name.upper()}=0."))
