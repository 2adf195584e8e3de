"""Reads `[tool.warmjit]` from a pyproject.toml.

The file belongs to the whole project, so a fault outside our table never fails a program.
"""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from warmjit._base.errors import ConfigError, message, warn_nonfatal

_STRING_OR_COMMENT = "|".join(
    [r'"""[\s\S]*?"""', r"'''[\s\S]*?'''", r'"(?:\\.|[^"\\\n])*"', r"'.*?'", r"#.*"]
)


def settings_in(path: str, data: bytes) -> dict[str, Any]:
    """Parse the settings in a file's bytes. Raise ConfigError if our own table is at fault."""
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        what = f"it cannot be read ({getattr(error, 'reason', error)})"
        fix = "make it valid TOML 1.0, in UTF-8."
        if _declares_our_table(data) and _has_trusted_owner(path):
            raise ConfigError(message(path, f"{what}.", fix)) from None
        warn_nonfatal(path, message(path, f"{what}, so warmjit takes no settings from it.", fix))
        return {}
    for name in _misspelt_tables(document):
        what = f"the table [{name}] is ignored, because warmjit reads only [tool.warmjit]."
        warn_nonfatal((path, name), message(path, what, "rename it to [tool.warmjit]."))
    tools = document.get("tool")
    has_table = "warmjit" in tools if isinstance(tools, dict) else _declares_our_table(data)
    if not has_table or not _has_trusted_owner(path):
        return {}
    if not isinstance(tools, dict) or not isinstance(tools["warmjit"], dict):
        raise ConfigError(message(path, "tool.warmjit is not a table.", "write [tool.warmjit]."))
    # Most files that mention warmjit only list it as a dependency, and need no parser.
    from warmjit._base import settings_parsers

    where = f"{path}: [tool.warmjit]"
    return settings_parsers.parse_all(tools["warmjit"], where, os.path.dirname(path))


def _has_trusted_owner(path: str) -> bool:
    """Whether the file belongs to this user, to root or to the working folder's owner.

    Otherwise this warns. Settings choose what code runs, and anyone can leave a file in a parent
    folder such as /tmp.
    """
    if not hasattr(os, "geteuid") or os.stat(path).st_uid in (0, os.geteuid(), os.stat(".").st_uid):
        return True
    what = "its settings are ignored, because it belongs to another user."
    warn_nonfatal(path, message(path, what, "copy [tool.warmjit] to a file of your own."))
    return False


def _declares_our_table(data: bytes) -> bool:
    """Whether a line of a file that may not be valid TOML starts our table or sets a key in it."""
    # Only ASCII matters here, and every usual encoding keeps that, with zeros between in UTF-16.
    text = "\n".join(data.replace(b"\0", b"").decode("ascii", "ignore").splitlines())
    # A quoted word may be a key. Other strings, and comments, say nothing about tables.
    text = re.sub(_STRING_OR_COMMENT, _quoted_word, text)
    table = ""
    for line in re.sub(r"[ \t]", "", text).splitlines():
        if header := re.fullmatch(r"\[+([\w.-]+)(\].*)?", line):
            table, line = f"{header[1]}.", ""
        if re.match(r"tool(\.|=\{)warmjit[.=]", table + line):
            return True
    return False


def _quoted_word(token: re.Match[str]) -> str:
    """Return the word inside a quoted key, and nothing for any other string or a comment."""
    return token[0][1:-1] if re.fullmatch(r"""["']\w+["']""", token[0]) else ""


def _misspelt_tables(document: Mapping[str, Any]) -> Iterator[str]:
    """Yield the names of the tables that were probably meant to be ours."""
    for outer, content in document.items():
        if not isinstance(content, dict):
            continue
        if _resembles(outer, "warmjit") or _resembles(outer, "toolwarmjit"):
            yield f'"{outer}"' if "." in outer else outer
        elif _resembles(outer, "tool"):
            for inner, table in content.items():
                is_ours = (outer, inner) == ("tool", "warmjit")
                if not is_ours and isinstance(table, dict) and _resembles(inner, "warmjit"):
                    yield f"{outer}.{inner}"


def _resembles(name: str, word: str) -> bool:
    """Whether `name` is `word` but for case, punctuation and a slip of one letter."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return not _without_one_letter(letters).isdisjoint(_without_one_letter(word))


def _without_one_letter(word: str) -> set[str]:
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}
