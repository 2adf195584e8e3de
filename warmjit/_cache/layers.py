"""Read-only folders of entries, which are searched when the cache folder has no match."""

from __future__ import annotations

import os
from collections.abc import Mapping

from warmjit._cache.store import Store

#: A package ships entries in a folder of this name.
SHIPPED = "__warmjit__"


class Layer(Store):
    """A read-only folder of entries. Its owner is trusted, since the user chose to name it."""

    def __init__(self, folder: str, is_group_shared: bool, ignores_permissions: bool) -> None:
        super().__init__(folder, is_group_shared, is_writable=False)
        #: Whether its entries are trusted for another reason, such as their signatures.
        self.ignores_permissions = ignores_permissions

    def owners(self) -> tuple[int, ...]:
        """Return the ids of the users that any cache folder trusts, and of this one's owner."""
        try:
            return *super().owners(), os.stat(self.folder).st_uid
        except OSError:
            return super().owners()

    def _trusts_path(self, path: str, status: os.stat_result) -> bool:
        return self.ignores_permissions or super()._trusts_path(path, status)


class ReadOnlyHome(Store):
    """The cache folder in a home that cannot be written, where an image may have baked entries.

    Nobody named it as a layer, so it is trusted just as a cache folder is: by its permissions, and
    only if it belongs to this user or to root.
    """

    needs_signatures = False

    def __init__(self, folder: str, is_group_shared: bool) -> None:
        super().__init__(folder, is_group_shared, is_writable=False)


def shipped_with(module: Mapping[str, object], cache_dir: str) -> list[Layer]:
    """Return the layers that the packages around a module ship, given the module's globals.

    One that is also the cache folder is being built, and is left out. Their permissions do not
    matter: whoever can change them can change the package's code too.
    """
    package, path = module.get("__package__"), module.get("__file__")
    if not package or not isinstance(package, str) or not isinstance(path, str):
        return []
    layers = []
    for _ in package.split("."):
        path = os.path.dirname(path)
        folder = os.path.join(path, SHIPPED)
        if os.path.isdir(folder) and os.path.realpath(folder) != os.path.realpath(cache_dir):
            layers.append(Layer(folder, is_group_shared=False, ignores_permissions=True))
    return layers
