"""Parses the value of each setting, in the forms that people type."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from warmjit._base.errors import ConfigError, Refusal, message
from warmjit._base.settings_schema import NO_TRUSTED_KEY, Settings, path_of

#: The result of parsing an empty value. The next source of settings then decides.
UNSET: Any = object()
CPU_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a")
_ON, _OFF = ("1", "true", "yes", "on", "y"), ("0", "false", "no", "off", "n")
_WORDS_FOR_NONE = ("none", "off", "no", "false", "0")
_SCHEMES = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss", "adl", "http", "https", "file")
_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in {
        "ms": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 604800,
    }.items()
    for name in names.split()
}
_BYTES_PER_UNIT = {"": 1, "b": 1, "bytes": 1} | {
    f"{prefix}{binary}{suffix}": (1024 if binary else 1000) ** power
    for power, prefix in enumerate("kmgt", 1)
    for binary in ("", "i")
    for suffix in ("", "b")
}


def parse_all(given: Mapping[str, Any], where: str, base: str) -> dict[str, Any]:
    """Parse several settings by name, and leave out those whose value is empty.

    A wrong name or value raises ConfigError, whose message starts with `where`. Relative paths
    start from `base`.
    """
    parsed = {}
    for key, value in given.items():
        name = key.replace("-", "_")
        if name not in Settings._fields:
            what = f"warmjit has no setting {key!r}."
            raise ConfigError(message(where, what, suggest(name, Settings._fields)))
        parsed[name] = parse(name, value, f"{where}: {key}", base)
    return {name: value for name, value in parsed.items() if value is not UNSET}


def parse(name: str, value: Any, where: str, base: str) -> Any:
    """Parse the value of one setting as `parse_all` does, and return UNSET if it is empty."""
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif isinstance(value, str):
        value = _unquoted(value)
    if value is None or (isinstance(value, str) and not value and name != "trusted_keys"):
        return UNSET
    try:
        return _PARSERS[name](value, base) if name in _PARSERS else _flag(value)
    except Refusal as refusal:
        raise ConfigError(message(where, refusal.what, refusal.fix)) from None


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the fix for an unknown name: the closest known name, or else a list of them all."""
    import difflib

    close = difflib.get_close_matches(name, known, 1, 0.8)
    return f"did you mean {close[0]}?" if close else f"choose among: {', '.join(known)}."


def size(value: Any) -> int:
    """Parse a size such as "1.5 GiB" into bytes. Raise Refusal if it is not a size."""
    amount = _amount(value, _BYTES_PER_UNIT)
    if amount is None or 0 < amount < 1:
        raise Refusal(f"{value!r} is not a size.", "write it like 500M, 10 GB or 1.5GiB.")
    return round(amount)


def duration(value: Any, default_unit: int | None = None) -> float:
    """Parse a length of time such as "12h" into seconds. Raise Refusal if it is not one.

    A number without a unit is accepted only if `default_unit` gives its unit, in seconds.
    """
    amount = _amount(value, _SECONDS_PER_UNIT | ({"": default_unit} if default_unit else {}))
    if amount is None:
        raise Refusal(f"{value!r} is not a length of time.", "write it like 5s, 12h or 30 days.")
    return amount


def without_secrets(url: str) -> str:
    """Return a URL without its user, password and query, however badly it is formed."""
    scheme, mark, rest = url.partition("://")
    if not mark:
        return url.rpartition("@")[2] if re.search(r":.*@", url) else url.partition("?")[0]
    if re.search(r"[?#].*@", rest):  # Either side of the @ could be secret.
        return f"{scheme}://..."
    return f"{scheme}://{re.split('[?#]', rest.rpartition('@')[2])[0]}"


def _unquoted(text: str) -> str:
    """Strip spaces and one pair of quotes, which env files and Windows' `set` leave in place."""
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted and text[0] not in text[1:-1] else text


def _amount(value: Any, units: Mapping[str, float]) -> float | None:
    """Return a number multiplied by its unit, or None if either cannot be read."""
    number = r"\d{1,18}(?:_\d{3}){0,5}(?:\.\d*)?|\.\d+"
    match = re.fullmatch(rf"\s*((?:{number})(?:e[+-]?\d\d?)?)\s*([a-z]*)\s*", str(value).lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def _flag(value: Any) -> bool:
    word = str(value).lower()
    if word not in _ON + _OFF:
        raise Refusal(f"{value!r} is neither on nor off.", "set it to 1 or 0.")
    return word in _ON


def _max_size(value: Any, base: str) -> int:
    return 0 if str(value).lower() in (*_WORDS_FOR_NONE, "unlimited") else size(value)


def _timeout(value: Any, base: str) -> float:
    seconds = duration(value, 1)
    if not 0 < seconds <= 86400:
        raise Refusal(f"a timeout cannot be {value!r}.", "give more than 0 and up to a day, as 5s.")
    return seconds


def _text(value: Any, base: str) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise Refusal(f"it takes text, and this {type(value).__name__} is none.", "quote it.")
    return value


def _path(value: Any, base: str) -> str:
    text = _text(os.fsdecode(value) if isinstance(value, os.PathLike) else value, base)
    if "://" in text:
        what = f"{without_secrets(text)!r} is not the path of a folder."
        raise Refusal(what, "a URL belongs in the setting `remote`.")
    return path_of(text, base)


def _items(value: Any, separators: str) -> list[Any]:
    """Return the non-empty items of a list, or of text that is split at a regular expression."""
    if isinstance(value, str):
        value = [] if value.lower() in _WORDS_FOR_NONE else re.split(separators, value)
    if not isinstance(value, (list, tuple)):
        raise Refusal(f"it takes a list, not this {type(value).__name__}.", 'write ["a", "b"].')
    items = [_unquoted(item) if isinstance(item, str) else item for item in value]
    return [item for item in items if item != ""]


def _layers(value: Any, base: str) -> tuple[str, ...]:
    return tuple(_path(item, base) for item in _items(value, rf"{os.pathsep}(?!//)|\n"))


def _remote(value: Any, base: str) -> str | None:
    """Return the URL of a store, the absolute path of a folder, or None for no remote."""
    text = _text(value, base)
    scheme, mark, rest = text.partition("://")
    scheme = {"gcs": "gs"}.get(scheme.lower(), scheme.lower())
    if text.lower() in _WORDS_FOR_NONE:
        return None
    if not mark and not re.match(rf"({'|'.join(_SCHEMES)}):|[^/]*:.*@", text, re.IGNORECASE):
        return path_of(text, base)
    if scheme not in _SCHEMES or not rest.strip("/"):
        fix = "write s3://bucket/prefix, gs://, az://, https://, or the path of a folder."
        raise Refusal(f"{without_secrets(text)!r} is not the URL of a store.", fix)
    if scheme == "file":
        from urllib.request import url2pathname

        return path_of(url2pathname(rest.removeprefix("localhost")), base)
    return f"{scheme}://{rest}"


def _key(value: Any, base: str) -> str:
    """Return the key itself, or else the absolute path of the file that holds it."""
    text = _text(os.fsdecode(value) if isinstance(value, os.PathLike) else value, base)
    is_key = re.fullmatch(r"[A-Za-z0-9+/]{43}=", text) or text.startswith(("-----", "ssh-"))
    return text if is_key else path_of(text, base)


def _token(value: Any, base: str) -> str | None:
    """Return a bearer token, or None for no token. A refusal never shows the value."""
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]+", value):
        what = "a token is one word of printable ASCII, and this is not."
        raise Refusal(what, "give only the token, without `Bearer`.")
    return None if value.lower() == "none" else value


def _signing_key(value: Any, base: str) -> str | None:
    return None if str(value).lower() in _WORDS_FOR_NONE else _key(value, base)


def _trusted_keys(value: Any, base: str) -> tuple[str, ...]:
    """Return the keys, or NO_TRUSTED_KEY if the value names none.

    Only the word `none` turns signatures off, because an expression in a CI file can give "" or
    "false" by accident.
    """
    if isinstance(value, str):
        if value.lower() == "none":
            return ()
        value = _split_keys(value)
    keys = [item for item in _items(value, "") if not re.fullmatch(r"""[\s"',]*""", str(item))]
    return tuple(_key(item, base) for item in keys) or NO_TRUSTED_KEY


def _split_keys(text: str) -> list[str]:
    """Split text into keys and paths, keeping each PEM block whole."""
    # Commas and line breaks separate items. So do spaces, but only between two keys in base64.
    separators = r"[,\n]|(?<==) +(?=\S{43}=)"
    items: list[str] = []
    pieces = re.split(r"(-----BEGIN.*?-----END[^-]*-----)", text, flags=re.DOTALL)
    for index, piece in enumerate(pieces):
        is_pem_block = index % 2 == 1
        items += [piece] if is_pem_block else _items(piece, separators)
    return items


def _cpu(value: Any, base: str) -> str | None:
    word = str(value).lower().replace("_", "-").removesuffix("-v1")
    if word not in (*CPU_LEVELS, "native", "host"):
        fix = f"choose among: native, {', '.join(CPU_LEVELS)}."
        raise Refusal(f"there is no CPU level {value!r}.", fix)
    return word if word in CPU_LEVELS else None


def _gpu(value: Any, base: str) -> tuple[str, int] | None:
    found = re.fullmatch(r"auto|(cuda|vulkan)(?::([0-9]{1,4}))?", str(value).lower())
    if not found:
        raise Refusal(f"there is no GPU {value!r}.", "write cuda, vulkan or auto, or as in cuda:1.")
    return (found[1], int(found[2] or 0)) if found[1] else None


def _packages(value: Any, base: str) -> tuple[str, ...]:
    names = _items([*value] if isinstance(value, (set, frozenset)) else value, r"[,\s]")
    for name in names:
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("."))):
            fix = "write it as `import` does, such as stumpy or quantecon.optimize."
            raise Refusal(f"{name!r} is not the name of a package, module or function.", fix)
    return tuple(names)


#: The parser of each setting that is not a flag. Each takes a value, and the folder that relative
#: paths start from, and raises Refusal if the value is wrong.
_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "cache_dir": _path,
    "max_size": _max_size,
    "layers": _layers,
    "remote": _remote,
    "remote_token": _token,
    "remote_timeout": _timeout,
    "upload_timeout": _timeout,
    "tune_budget": _timeout,
    "signing_key": _signing_key,
    "trusted_keys": _trusted_keys,
    "cpu": _cpu,
    "gpu": _gpu,
    "include": _packages,
    "exclude": _packages,
    "run": lambda value, base: str(value),
}
