"""Chooses where the credentials for an object store come from. This runs in the helper process.

obstore itself reads keys from variables. Without such a key, the cloud's own library searches its
usual places, if it is installed. Otherwise obstore asks the cloud's metadata service.
"""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from warmjit._cache.remote import failures

#: The variables with which obstore needs no library, for each cloud.
_AWS_KEYS = r"AWS_(ACCESS_KEY_ID|SKIP_SIGNATURE)"
_GOOGLE_KEYS = r"(GOOGLE_)?SERVICE_ACCOUNT(_PATH|_KEY)?|GOOGLE_(BEARER_TOKEN|SKIP_SIGNATURE)"
_AZURE_KEYS = (
    r"AZURE_STORAGE_((ACCOUNT|ACCESS|MASTER|SAS)_KEY|(SAS_)?TOKEN|CLIENT_ID|USE_EMULATOR)"
    r"|AZURE_(SKIP_SIGNATURE|USE_AZURE_CLI|CREDENTIAL_TYPE)"
)
#: An empty value, and obstore's words for a switch that is off.
_OFF = ("", "0", "false", "off", "no", "n")
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
#: botocore renews credentials that have less than this left, so they last at least as long.
_AWS_LIFETIME = timedelta(minutes=10)


def options_for(cloud: str) -> dict[str, Any]:
    """Return the keywords for obstore's store of a cloud, which is "aws", "gcp" or "azure"."""
    return {"aws": _for_aws, "gcp": _for_google, "azure": _for_azure}[cloud]()


def _for_aws() -> dict[str, Any]:
    if _is_any_set(_AWS_KEYS):
        return {}
    if not _is_installed("boto3", "obstore.auth", "obstore.auth.boto3"):
        if os.environ.get("AWS_PROFILE"):
            raise failures.not_installed("boto3")
        return {}
    import boto3
    import botocore.session
    from obstore.auth.boto3 import Boto3CredentialProvider

    core = botocore.session.Session()
    session = boto3.Session(botocore_session=core, region_name=os.environ.get("AWS_REGION") or None)
    provider = Boto3CredentialProvider(session, ttl=_AWS_LIFETIME)
    options: dict[str, Any] = {**provider.config, **_fetched_now(provider)}
    endpoint = core.get_scoped_config().get("endpoint_url")
    if endpoint and not _is_any_set(r"AWS_ENDPOINT(_URL(_S3)?)?"):
        options["endpoint"] = endpoint
    return options


def _for_google() -> dict[str, Any]:
    modules = ("google", "google.auth", "requests", "obstore.auth", "obstore.auth.google")
    if _is_any_set(_GOOGLE_KEYS) or not _is_installed(*modules):
        return {}
    import google.auth.credentials
    from obstore.auth.google import GoogleCredentialProvider

    # If `default` is given the scopes, it also asks a further service for the project's name.
    found, _ = google.auth.default()
    scoped = google.auth.credentials.with_scopes_if_required(found, [_GOOGLE_SCOPE])
    return _fetched_now(GoogleCredentialProvider(scoped))


def _for_azure() -> dict[str, Any]:
    modules = ("azure", "azure.identity", "obstore.auth", "obstore.auth.azure")
    if _is_any_set(_AZURE_KEYS) or not _is_installed(*modules):
        return {}
    from obstore.auth.azure import AzureCredentialProvider

    return _fetched_now(AzureCredentialProvider())


def _fetched_now(provider: Callable[[], Any]) -> dict[str, Any]:
    """Return the keyword for a provider, whose first login then counts against no lookup."""
    first = [provider()]
    return {"credential_provider": lambda: first.pop() if first else provider()}


def _is_any_set(pattern: str) -> bool:
    """Whether a variable whose name matches has a value, other than one for "off"."""
    values = (value for name, value in os.environ.items() if re.fullmatch(pattern, name))
    return any(value.lower() not in _OFF for value in values)


def _is_installed(*modules: str) -> bool:
    """Whether all the modules can be imported. A package must come before its modules.

    A frozen program has obstore's provider for a cloud only if its builder has asked for it.
    """
    return all(importlib.util.find_spec(module) for module in modules)
