"""The types of the keywords of `configure`. Only type checkers load this module."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypedDict

_Path = str | os.PathLike[str]


class SettingsKeywords(TypedDict, total=False):
    """The values that `configure` accepts for each field of `Settings`.

    Every setting also takes the text that its variable would hold, and None to take a value back.
    """

    cache_dir: _Path | None
    max_size: float | str | None
    readonly: bool | str | None
    disable: bool | str | None
    group_shared: bool | str | None
    layers: _Path | Sequence[_Path] | None
    remote: _Path | None
    remote_token: str | None
    remote_readonly: bool | str | None
    remote_timeout: float | str | None
    upload_timeout: float | str | None
    signing_key: _Path | None
    trusted_keys: _Path | Sequence[_Path] | None
    cpu: str | None
    gpu: str | None
    run: str | int | None
    forbid_compile: bool | str | None
    explain: bool | str | None
    verify: bool | str | None
    tune: bool | str | None
    tune_budget: float | str | None
    include: str | Sequence[str] | set[str] | frozenset[str] | None
    exclude: str | Sequence[str] | set[str] | frozenset[str] | None
