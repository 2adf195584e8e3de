"""The client of an HTTP server that answers GET and PUT. It runs in the helper process.

obstore's own client would send a token over a redirect, and needs a Content-Length in each reply.
"""

from __future__ import annotations

import base64
import contextlib
import ipaddress
import os
import random
import threading
import time
import urllib.request
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urljoin, urlsplit

import urllib3

from warmjit._cache.remote import MAX_NAMES, failures
from warmjit._cache.remote.backend import PARALLEL_REQUESTS, Backend
from warmjit._cache.remote.failures import TransportError

#: HTTP cannot list, so each lookup folder has a file that names its entries.
_NAMES_FILE = "names"
#: The least time that a rival is given to go from reading a file to having written it.
_SETTLING_SECONDS = 0.2
#: How long the checks of those files may go on after the program has ended.
_FINISHING_SECONDS = 3.0
_ATTEMPTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
#: The statuses with which servers answer for a list of names that they lack.
_ABSENT = (403, 404, 410)
#: The statuses with which servers refuse to replace a file.
_NO_OVERWRITE = (403, 405, 409, 412)
#: The statuses with which WebDAV and nginx say that the folder of an upload is missing.
_NO_PARENT = (409, 500)
_CAUSES = {401: failures.NOT_ACCEPTED, 403: failures.DENIED}
_UPLOAD_CAUSES = {
    **_CAUSES,
    **dict.fromkeys(_REDIRECTS, failures.UPLOAD_REDIRECTED),
    **dict.fromkeys(_NO_PARENT, failures.NO_FOLDERS),
    **dict.fromkeys((405, 501), failures.NO_UPLOADS),
    413: failures.TOO_LARGE,
}
_RETRIES = urllib3.Retry(
    2, backoff_factor=0.05, status_forcelist=(429, 502, 503, 504), raise_on_status=False
).new(respect_retry_after_header=False)


class _Reply(NamedTuple):
    """What the server answered to one request."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpStore(Backend):
    """The files under one URL."""

    def __init__(self, url: str, token: str | None, timeout: float, limit: int) -> None:
        super().__init__(limit)
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self._top = parts._replace(netloc=host, path=parts.path.rstrip("/"), fragment="")
        self._login: dict[str, str] = {}
        #: Whether the credentials follow a redirect that stays on the server.
        self._login_follows = not token
        if token:
            self._login["Authorization"] = f"Bearer {token}"
        elif login:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            self._login["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        if parts.scheme == "https" and (bundle := os.environ.get("SSL_CERT_FILE")):
            failures.read_certificates(bundle)  # OpenSSL reads it too, but ignores a wrong path.
        self._timeout = timeout
        self._managers: dict[str | None, urllib3.PoolManager] = {}
        self._folder_locks: dict[str, threading.Lock] = {}
        self._checks: list[threading.Thread] = []

    def download(self, name: str) -> bytes | None:
        """Return a file, or None if it is absent."""
        reply = self._fetch(name)
        if reply.status in (404, 410):
            return None
        _require_success(reply.status, _CAUSES)
        return reply.body

    def names(self, folder: str) -> list[str]:
        """Return the base names of the entries in a lookup folder."""
        reply = self._fetch(f"{folder}/{_NAMES_FILE}")
        if reply.status in _ABSENT:
            return []
        _require_success(reply.status, _CAUSES)
        return _lines(reply.body)

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Return no names, since HTTP cannot list."""
        return []

    def put(self, name: str, data: bytes) -> None:
        """Upload a file, and add an entry to its lookup folder's list of names."""
        self._store(name, data, {})

    def create(self, name: str, data: bytes) -> None:
        """Upload a file, unless there is one with that name."""
        start = time.monotonic()
        if self._fetch(name).status != 200:
            self._store(name, data, {"If-None-Match": "*"})
        # Many servers ignore the condition. A rival who has also found no file must have written
        # by the time that either reads it back.
        time.sleep(_settling_time(start))

    def finish(self) -> None:
        """Wait for the checks that no rival has overwritten our lines in the lists of names."""
        deadline = time.monotonic() + _FINISHING_SECONDS
        for thread in [*self._checks]:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _store(self, name: str, data: bytes, condition: Mapping[str, str]) -> None:
        status = self._upload(name, data, condition)
        if status != 412 and not (status in _NO_OVERWRITE and self._has(name)):
            _require_success(status, _UPLOAD_CAUSES)
        if name.endswith(".entry") and (pause := self._add_to_listing(name)):
            thread = threading.Thread(target=self._keep_listed, args=(name, pause), daemon=True)
            self._checks.append(thread)
            thread.start()

    def _upload(self, name: str, data: bytes, condition: Mapping[str, str]) -> int:
        """Send a PUT, and again after making its folders if those are missing. Give the status."""
        url, headers = self._url(name), {**self._login, **condition}
        status = self._send("PUT", url, headers, data).status
        if status in _NO_PARENT:
            folders = name.split("/")[:-1]
            for depth in range(len(folders) + 1):
                folder = "".join(f"{each}/" for each in folders[:depth])
                self._send("MKCOL", self._url(folder), self._login)
            status = self._send("PUT", url, headers, data).status
        return status

    def _add_to_listing(self, name: str) -> float | None:
        """Add an entry to its list of names. If that changed it, return when to check it again."""
        folder, _, base_name = name.rpartition("/")
        listing = f"{folder}/{_NAMES_FILE}"
        with self._folder_locks.setdefault(folder, threading.Lock()):
            for _attempt in range(_ATTEMPTS):
                start, reply = time.monotonic(), self._fetch(listing)
                known, condition = [], {"If-None-Match": "*"}
                if reply.status not in _ABSENT:
                    _require_success(reply.status, _CAUSES)
                    known, tag = _lines(reply.body), reply.headers.get("ETag", "")
                    condition = {"If-Match": tag} if tag.startswith('"') else {}  # If it is strong.
                if base_name in known:
                    return None
                status = self._upload(listing, "\n".join([*known, base_name]).encode(), condition)
                if status not in _NO_OVERWRITE:
                    _require_success(status, _UPLOAD_CAUSES)
                    return _settling_time(start)
                if status != 412:
                    break
        # The server keeps its list as it is. Most lookups find the entry without it.
        return None

    def _keep_listed(self, name: str, pause: float) -> None:
        """Put a name back if a rival overwrites it, as can happen where conditions are ignored."""
        with contextlib.suppress(Exception):  # The next upload reports a server that has failed.
            for _ in range(_ATTEMPTS):
                time.sleep(pause * random.uniform(1, 1.5))  # Rivals must not stay in step.
                if not self._add_to_listing(name):
                    break
        self._checks.remove(threading.current_thread())

    def _fetch(self, name: str) -> _Reply:
        """Send a GET, and follow its redirects. Only a password goes along, on the same server."""
        url = self._url(name)
        reply = self._send("GET", url, self._login)
        for _ in range(_ATTEMPTS):
            if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                break
            url = urljoin(url, reply.headers["Location"])
            if self._top.scheme == "https" and urlsplit(url).scheme != "https":
                raise TransportError("it redirected a request from HTTPS to plain HTTP")
            is_along = self._login_follows and _server_of(urlsplit(url)) == _server_of(self._top)
            reply = self._send("GET", url, self._login if is_along else {})
            if reply.status == 401 and self._login and not is_along:
                raise TransportError(failures.REDIRECTED)
        return reply

    def _url(self, name: str) -> str:
        return self._top._replace(path=f"{self._top.path}/{name}").geturl()

    def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> _Reply:
        reply = self._manager_for(url).urlopen(
            method,
            url,
            redirect=False,
            body=body,
            headers=headers,
            retries=_RETRIES,
            timeout=self._timeout,
            preload_content=False,
        )
        try:
            return _Reply(reply.status, reply.headers, self._joined(reply.stream(2**20)))
        finally:
            reply.close()  # A connection whose reply was read to its end is in the pool again.

    def _manager_for(self, url: str) -> urllib3.PoolManager:
        """Return the pool of connections for a URL, through the proxy that variables name."""
        parts, proxies = urlsplit(url), urllib.request.getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if proxy and _is_exempt(parts, proxies.get("no", "")):
            proxy = None
        return self._managers.get(proxy) or self._managers.setdefault(proxy, _new_manager(proxy))


def _server_of(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _is_exempt(url: SplitResult, no_proxy: str) -> bool:
    """Whether a URL needs no proxy. urllib reads no networks in `no_proxy`, nor `*` in a list."""
    for item in map(str.strip, no_proxy.split(",")):
        with contextlib.suppress(ValueError):
            if item == "*":
                return True
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(item, strict=False):
                return True
    return bool(urllib.request.proxy_bypass(url.netloc))


def _new_manager(proxy: str | None) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(maxsize=PARALLEL_REQUESTS)
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=(address.auth and unquote(address.auth)) or None)
    return urllib3.ProxyManager(address.url, proxy_headers=login, maxsize=PARALLEL_REQUESTS)


def _require_success(status: int, causes: Mapping[int, str]) -> None:
    if not 200 <= status < 300:
        raise TransportError(causes.get(status, f"it answered with status {status}"))


def _lines(listing: bytes) -> list[str]:
    return listing[:65536].decode(errors="replace").split()[-MAX_NAMES:]


def _settling_time(start: float) -> float:
    """Return how long a rival may need for the read and the write that we began at `start`."""
    return max(_SETTLING_SECONDS, 2 * (time.monotonic() - start))
