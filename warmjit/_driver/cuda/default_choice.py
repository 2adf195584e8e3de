"""Decides whether the default choice of device should pass a CUDA GPU over."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from warmjit._base import host
from warmjit._base.errors import Refusal
from warmjit._base.settings import Settings, current
from warmjit._cache import entry_file, inventory, tiers
from warmjit._cache.entry_file import StoredEntry, UnreadableEntry
from warmjit._cache.key import NAME_DIGITS, Key
from warmjit._cache.layers import shipped_with
from warmjit._cache.store import SUFFIX, Source, Store, lookup_folder, store_at
from warmjit._driver.cuda import compatibility, obstacles
from warmjit._driver.runtime.device import DefinedKernel
from warmjit._program.architectures import CudaArch, CudaVersion
from warmjit._program.kernel_manifests import CudaManifest


def why_unusable(
    arch: CudaArch, driver: CudaVersion, kernels: Sequence[DefinedKernel]
) -> Refusal | None:
    """Return why a GPU can run nothing: no kernel can be compiled for it, and none is stored.

    The entries that count are those of `kernels`, or all if the program has defined none yet.
    """
    if refusal := obstacles.of_hardware(arch, driver):
        return refusal
    settings = current()
    if not settings.disable:
        # A remote that cannot be listed may hold anything.
        if settings.remote and (not kernels or settings.remote.startswith(("http:", "https:"))):
            return None
        if any(_can_run(entry, arch, driver) for entry in _entries(settings, kernels)):
            return None
    return obstacles.to_compiling(arch, driver)


def _can_run(entry: StoredEntry, arch: CudaArch, driver: CudaVersion) -> bool:
    """Whether an entry is by this warmjit and this Python, and the GPU can run it."""
    own = {"python": host.python(), "warmjit": host.own_compiler("cuda")}
    digests = Key({"name": entry.name, **own}, "").parts
    is_ours = all(entry.parts.get(label, "").startswith(digests[label]) for label in own)
    if entry.target != "cuda" or not is_ours:
        return False
    manifest = CudaManifest(**entry.manifest.for_loader)
    return compatibility.runnable_artifact(manifest, arch, driver) is not None


def _entries(settings: Settings, kernels: Sequence[DefinedKernel]) -> Iterator[StoredEntry]:
    for source, name in _files(settings, kernels):
        with contextlib.suppress(UnreadableEntry):
            if data := source.read(name):
                yield entry_file.decode(data)


def _files(settings: Settings, kernels: Sequence[DefinedKernel]) -> Iterator[tuple[Source, str]]:
    """Yield the entry files of functions that are named like the kernels, the nearest first."""
    folder = store_at(settings.cache_dir, settings.group_shared, not settings.readonly)
    stores: list[Store] = [folder, *tiers.layers_of(settings)]
    if not kernels:
        yield from ((store, file.name) for store in stores for file in inventory.entries(store))
    for kernel in kernels:
        module = {"__package__": kernel.package, "__file__": kernel.file}
        for store in [*stores, *shipped_with(module, settings.cache_dir)]:
            yield from ((store, name) for name in _names(store, _prefix(kernel)))
    if settings.remote:
        from warmjit._cache.remote.client import remote_of

        remote = remote_of(settings)
        for kernel in kernels:
            yield from ((remote, name) for name in remote.names_with_prefix(_prefix(kernel)))


def _prefix(kernel: DefinedKernel) -> str:
    """Return the start of the names of all entry files of a kernel."""
    return lookup_folder(Key({"name": kernel.name}, "").lookup[:NAME_DIGITS])


def _names(store: Store, prefix: str) -> Iterator[str]:
    parent, _, digits = prefix.rpartition("/")
    for folder in (f"{parent}/{each}" for each in store.names(parent) if each.startswith(digits)):
        yield from (f"{folder}/{name}" for name in store.names(folder) if name.endswith(SUFFIX))
