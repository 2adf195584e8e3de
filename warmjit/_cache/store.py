"""A folder of immutable files. It sees only bytes; a read takes no lock and writes nothing."""

from __future__ import annotations

import os

from warmjit._lean import read_file

_SUFFIX = ".entry"


class Store:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._entries = os.path.join(folder, "entries")

    def path(self, lookup: str, key: str) -> str:
        return f"{self._shelf(lookup)}{os.sep}{key[:32]}{_SUFFIX}"

    def candidates(self, lookup: str) -> list[str]:
        """The path of every entry under `lookup`."""
        shelf = self._shelf(lookup)
        try:
            names = os.listdir(shelf)
        except OSError:
            return []
        return [os.path.join(shelf, name) for name in sorted(names) if name.endswith(_SUFFIX)]

    def read(self, path: str) -> bytes | None:
        try:
            return read_file(path)
        except OSError:
            return None

    def write(self, path: str, data: bytes) -> None:
        """Readers see the whole file or none. Raises OSError, and then leaves nothing behind."""
        make_private_folder(os.path.dirname(os.path.abspath(path)))
        temporary = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            with open(temporary, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(data)
            # No fsync: a crash can expose a partial file, but readers verify the checksum.
            os.replace(temporary, path)
        finally:
            if os.path.lexists(temporary):
                os.unlink(temporary)

    def _shelf(self, lookup: str) -> str:
        return os.sep.join((self._entries, lookup[:2], lookup[2:32]))


def make_private_folder(folder: str) -> None:
    # Entries are executable code, and os.makedirs would apply the mode to the last level only.
    parent = os.path.dirname(folder)
    if parent != folder and not os.path.isdir(parent):
        make_private_folder(parent)
    os.makedirs(folder, 0o700, exist_ok=True)
