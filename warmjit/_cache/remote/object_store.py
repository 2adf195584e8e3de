"""The client of S3, Google Cloud Storage and Azure Blob Storage. It runs in the helper process."""

from __future__ import annotations

import contextlib
import os
from datetime import timedelta
from typing import Any

from obstore import store
from obstore.exceptions import AlreadyExistsError, PermissionDeniedError, PreconditionError

from warmjit._cache.remote import MAX_NAMES, credentials, failures
from warmjit._cache.remote.backend import Backend


class ObjectStore(Backend):
    """A bucket or a container, reached through obstore."""

    def __init__(self, url: str, cloud: str | None, timeout: float, limit: int) -> None:
        super().__init__(limit)
        seconds = timedelta(seconds=timeout)
        # This permits plain HTTP only to a URL or an endpoint that asks for it.
        client: Any = {"allow_http": True, "timeout": seconds, "connect_timeout": seconds}
        own_bundle = os.environ.get("AWS_CA_BUNDLE") if cloud == "aws" else None
        if bundle := own_bundle or os.environ.get("SSL_CERT_FILE"):
            client["root_certificate"] = failures.read_certificates(bundle)
        retries: Any = {"max_retries": 2, "retry_timeout": seconds}
        options = credentials.options_for(cloud) if cloud else {}
        if options and cloud == "aws" and url.lower().startswith("https:"):
            # Such a URL can give a region and an endpoint, and obstore refuses a second of either.
            given = store.S3Store.from_url(url).config
            options = {name: value for name, value in options.items() if name not in given}
        self._store: Any = store.from_url(
            url, client_options=client, retry_config=retries, **options
        )

    def download(self, name: str) -> bytes | None:
        """Return an object, or None if it is absent."""
        try:
            return self._joined(self._store.get(name).stream(2**20))
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        """Return the base names of the files in a lookup folder."""
        first: list[Any] = next(iter(self._store.list(folder, chunk_size=MAX_NAMES)), [])
        return [item["path"].rpartition("/")[2] for item in first]

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Return some names that start with a prefix, the latest first."""
        listing = self._store.list(prefix.rpartition("/")[0], offset=prefix, chunk_size=MAX_NAMES)
        first: list[Any] = next(iter(listing), [])
        first.sort(key=lambda item: item["last_modified"], reverse=True)
        return [item["path"] for item in first if item["path"].startswith(prefix)]

    def put(self, name: str, data: bytes) -> None:
        """Upload an object. It is no failure if the store refuses to replace one that it has."""
        try:
            self._store.put(name, data, use_multipart=False)
        except (AlreadyExistsError, PreconditionError):
            pass
        except PermissionDeniedError:
            if self._has(name):
                return
            # A bucket's policy can allow only those uploads that promise to replace nothing.
            self.create(name, data)

    def create(self, name: str, data: bytes) -> None:
        """Upload an object, unless there is one with that name."""
        try:
            with contextlib.suppress(AlreadyExistsError, PreconditionError):
                self._store.put(name, data, mode="create", use_multipart=False)
        except PermissionDeniedError:
            if not self._has(name):
                raise
