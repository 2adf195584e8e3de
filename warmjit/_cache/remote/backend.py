"""The requests that the helper process serves, as far as they are alike for all kinds of server."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

#: How many downloads, or uploads, are under way at once.
PARALLEL_REQUESTS = 32
#: The most bytes that are held ahead of their requests, counting the downloads under way.
_MAX_PREFETCHED = 64 * 2**20


class Backend:
    """A client of one server. A subclass speaks the server's protocol."""

    def __init__(self, limit: int) -> None:
        """`limit` is the largest size of an entry."""
        self._limit = limit
        self._pool = ThreadPoolExecutor(PARALLEL_REQUESTS)
        self._prefetched: dict[str, Future[bytes | None]] = {}
        self._prefetched_size, self._size_lock = 0, threading.Lock()
        #: In a thread that is prefetching, `size` is how many bytes it has read.
        self._ahead = threading.local()

    def download(self, name: str) -> bytes | None:
        """Return a file as the server has it now, or None if it is absent."""
        raise NotImplementedError

    def put(self, name: str, data: bytes) -> None:
        """Upload a file. It is no failure if the server refuses to replace one that it has."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete the work that may outlast the program, within a few seconds."""

    def get(self, name: str) -> bytes | None:
        """Return a file, or None if it is absent. One too large is cut one byte past the limit."""
        # A prefetched file is used once, and a prefetched failure never: either may be outdated.
        future = self._prefetched.pop(name, None)
        if future and not future.cancel() and (data := future.result()):
            self._count(-len(data))
            return data
        return self.download(name)

    def prefetch(self, names: list[str]) -> None:
        """Start to download files that `get` is likely to be asked for."""
        for name in names:
            if name not in self._prefetched:
                self._prefetched[name] = self._pool.submit(self._download_ahead, name)

    def put_all(self, files: list[tuple[str, bytes]]) -> None:
        """Upload files in parallel."""
        for future in [self._pool.submit(self.put, *file) for file in files]:
            future.result()

    def _download_ahead(self, name: str) -> bytes | None:
        data, self._ahead.size = None, 0
        if self._prefetched_size < _MAX_PREFETCHED:
            with contextlib.suppress(Exception):  # `get` tries again, and reports the failure.
                data = self.download(name)
        self._count(len(data or b"") - self._ahead.size)
        del self._ahead.size
        return data

    def _count(self, size: int) -> None:
        with self._size_lock:
            self._prefetched_size += size

    def _has(self, name: str) -> bool:
        """Whether the server shows that it has a file."""
        with contextlib.suppress(Exception):  # The caller reports the failure of its upload.
            return self.download(name) is not None
        return False

    def _joined(self, pieces: Iterable[bytes]) -> bytes:
        """Return the body of a reply, up to one byte past the limit. A prefetch may give up."""
        data = bytearray()
        for piece in pieces:
            if hasattr(self._ahead, "size"):
                self._ahead.size += len(piece)
                self._count(len(piece))
                if self._prefetched_size > _MAX_PREFETCHED:
                    raise MemoryError
            data += piece
            if len(data) > self._limit:
                break
        return bytes(data[: self._limit + 1])
