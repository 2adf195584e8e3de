"""Words the commands with which a user installs what is missing, to suit this installation.

No command asks a package index for warmjit itself: warmjit is installed from a clone, a URL or a
wheel, and a package of that name on an index may be a stranger's. So an extra is spelt out as the
packages that it requires.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from warmjit._base.host import is_frozen

if TYPE_CHECKING:
    from importlib.metadata import Distribution

#: The folder that holds the package. In a clone, pyproject.toml is there too.
_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
#: The last clause of a requirement's marker, if the requirement belongs to an extra.
_EXTRA_CLAUSE = r"""\s*(?:;|\band)\s*extra\s*==\s*["']([\w.-]+)["']\s*$"""
_IN_A_FROZEN_PROGRAM = "install {} where this program is built, and build it again."


def package(requirement: str) -> str:
    """Return how to install a package. If warmjit requires it, its range of versions applies."""
    if is_frozen():
        return _IN_A_FROZEN_PROGRAM.format(requirement)
    ranges = (each for each in _requirements(None) if _name_of(each) == requirement)
    return _command(next(ranges, requirement))


def upgrade(requirement: str) -> str:
    """Return how to replace a package with its newest release that meets a requirement."""
    if is_frozen():
        return _IN_A_FROZEN_PROGRAM.format(f"the newest {requirement}")
    return _command("--upgrade", requirement)


def reinstall(requirement: str) -> str:
    """Return how to replace a package with a fresh copy that meets a requirement."""
    if is_frozen():
        return _IN_A_FROZEN_PROGRAM.format(requirement)
    return _command("--force-reinstall", requirement)


def extra(name: str) -> str:
    """Return how to install the packages of one of warmjit's extras."""
    what = f"warmjit's `{name}` extra"
    if is_frozen():
        return _IN_A_FROZEN_PROGRAM.format(what)
    requirements = dict.fromkeys(_requirements(name))
    return _command(*requirements) if requirements else f"install {what}."


def rebuild() -> str:
    """Return how to build and install warmjit again, from the source that it came from."""
    if is_frozen():
        return _IN_A_FROZEN_PROGRAM.format("warmjit again")
    if source := _source():
        return _command("--force-reinstall", "--no-deps", "--no-cache-dir", *source)
    return "install warmjit again, from a clone."


def _command(*arguments: str) -> str:
    """Return a command that installs into this Python's environment, whichever one is active."""
    import importlib.util
    import subprocess

    distribution = _distribution()
    installer = (distribution and distribution.read_text("INSTALLER")) or ""
    if importlib.util.find_spec("pip"):
        words = [sys.executable, "-m", "pip", "install", *arguments]
    elif installer.strip() == "uv":
        words = ["uv", "pip", "install", "--python", sys.executable, *arguments]
    else:
        words = ["pip", "--python", sys.executable, "install", *arguments]
    if sys.platform == "win32":  # Its shells know only double quotes, and redirect at `<` and `>`.
        quoted = (subprocess.list2cmdline([word.replace('"', "'")]) for word in words)
        return " ".join(f'"{w}"' if re.match('[^"]*[<>,]', w) else w for w in quoted)
    return shlex.join(words)


def _requirements(extra: str | None) -> Iterator[str]:
    """Yield the requirements of an extra, or with None those that warmjit always has."""
    for requirement in _declared().get(extra, ()):
        if _name_of(requirement) == "warmjit":  # One extra includes others.
            for included in re.findall(r"[\w.-]+", requirement.partition("[")[2].partition("]")[0]):
                yield from _requirements(included)
        else:
            yield requirement


def _declared() -> dict[str | None, list[str]]:
    """Return the requirements by extra. A clone's own file is newer than any installed metadata."""
    if project := _clone():
        return {None: project["dependencies"], **project["optional-dependencies"]}
    distribution = _distribution()
    found: dict[str | None, list[str]] = {}
    for line in (distribution and distribution.requires) or ():
        clause = re.search(_EXTRA_CLAUSE, line)
        extra, requirement = (clause[1], line[: clause.start()]) if clause else (None, line)
        found.setdefault(extra, []).append(requirement)
    return found


def _source() -> list[str]:
    """Return the installer's arguments for the source of this copy, if it has a known one."""
    if _clone():
        return ["--editable", _ROOT]
    distribution = _distribution()
    text = distribution and distribution.read_text("direct_url.json")
    origin = json.loads(text or "{}")
    url = _without_credentials(origin.get("url", ""))
    if not url or url.endswith(".whl"):
        return []
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return [f"warmjit @ {url}"]


def _without_credentials(url: str) -> str:
    """Return a URL without its query and its login. SSH keeps its user, who is no secret."""
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    if login and parts.scheme == "ssh":
        host = f"{login.partition(':')[0]}@{host}"
    return parts._replace(netloc=host, query="", fragment="").geturl()


def _clone() -> dict[str, Any] | None:
    """Return the table `project` of pyproject.toml, if this copy runs from a clone."""
    import tomllib

    try:
        with open(os.path.join(_ROOT, "pyproject.toml"), "rb") as file:
            project: dict[str, Any] = tomllib.load(file).get("project", {})
    except (OSError, ValueError):
        return None
    return project if project.get("name") == "warmjit" else None


def _distribution() -> Distribution | None:
    import importlib.metadata

    return next(iter(importlib.metadata.distributions(name="warmjit")), None)


def _name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]
