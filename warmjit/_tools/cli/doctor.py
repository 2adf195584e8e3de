"""`warmjit doctor`, which checks the installation, the devices and the settings."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import warmjit
from warmjit._base import installing
from warmjit._base.errors import ConfigError, DeviceError, message
from warmjit._base.formatting import size_text
from warmjit._base.native import extension
from warmjit._base.settings import Settings, current, origins
from warmjit._base.settings_parsers import without_secrets
from warmjit._cache import stages, trust
from warmjit._driver import nvrtc_wheels
from warmjit._numba import processor, support
from warmjit._tools.cli import folder, remote_check
from warmjit._tools.cli.reports import Report, cell_text, table

_REQUIRED = ("numba", "llvmlite", "numpy", "xxhash", "diskcache", "rich")
#: The version of each package, or None if it is not installed.
_Versions = Mapping[str, str | None]


class _OptionalPackage(NamedTuple):
    """A package that only one feature needs."""

    feature: str
    #: The extra of warmjit's that installs it.
    extra: str
    #: The settings that turn the feature on.
    settings: tuple[str, ...]


_OPTIONAL = {
    "obstore": _OptionalPackage("a remote in an object store", "remote", ("remote",)),
    "wgpu": _OptionalPackage("a kernel on Vulkan", "vulkan", ()),
    "cryptography": _OptionalPackage("signatures", "signing", ("signing_key", "trusted_keys")),
}


class _BackendProbe(NamedTuple):
    """The devices that one GPU back end has on this machine."""

    backend: str
    #: The capability that is shown beside a device's name.
    detail: str
    #: The capabilities of each device.
    devices: list[Mapping[str, Any]]
    #: The row to show if there is no device: the back end's title, and the reason.
    absence: tuple[str, str]

    def as_json(self) -> list[dict[str, Any]]:
        """Return the number, the name and the detail of each device."""
        return [
            {"index": index, "name": device["name"], self.detail: device[self.detail]}
            for index, device in enumerate(self.devices)
        ]

    def rows(self) -> list[tuple[str, str]]:
        """Return this back end's rows in the table of devices."""
        found = [
            (f"{self.backend}:{index}", f"{device['name']}, {device[self.detail]}")
            for index, device in enumerate(self.devices)
        ]
        return found or [self.absence]


def doctor(options: Namespace, _: Settings | None) -> Report:
    """Report versions, devices, the settings and their sources, and what is missing.

    The status is 1 if something that this machine or its settings need is wrong.
    """
    versions: dict[str, str | None] = {
        "warmjit": warmjit.__version__,
        "Python": platform.python_version(),
        **{name: _version(name) for name in (*_REQUIRED, *_OPTIONAL)},
        "NVRTC": _nvrtc_version(),
    }
    cuda, vulkan = _probe("cuda", "CUDA", "arch"), _probe("vulkan", "Vulkan", "driver")
    versions["CUDA driver"] = cuda.devices[0]["driver"] if cuda.devices else None
    obstacles = dict(_cuda_obstacles(len(cuda.devices), bool(vulkan.devices)))
    faults, hints = [*_package_faults(versions)], [*_hints(versions, bool(obstacles))]
    chosen = None
    tried: dict[str, str] = {}
    described: dict[str, dict[str, Any]] = {}
    try:
        settings = current()
        described = _describe_settings(settings, options.cache_dir is not None)
        faults += _setting_faults(settings, versions)
        chosen = settings.gpu
        if options.remote:
            tried, remote_faults = remote_check.check(settings)
            faults += remote_faults
    except ConfigError as error:
        faults.append(str(error))
    for index, text in obstacles.items():
        # A machine with no NVRTC can be meant to run only stored entries.
        is_fault = versions["NVRTC"] and chosen in (None, ("cuda", index))
        (faults if is_fault else hints).append(text)
    machine, levels = platform.machine(), processor.levels()
    data = {
        "versions": versions,
        "python": sys.executable,
        "c_extension": bool(extension),
        "cpu": {"machine": machine, "levels": levels},
        "gpus": cuda.as_json(),
        "vulkan": vulkan.as_json(),
        "settings": described,
        "faults": faults,
        "hints": hints,
    }
    cpu = f"{machine}, up to {levels[0] if levels else 'no portable level'}"
    blocks = [
        table([(name, version or "missing") for name, version in versions.items()]),
        table([("CPU", cpu), *cuda.rows(), *vulkan.rows()]),
    ]
    if described:
        rows = [(n, _setting_text(n, each["value"]), each["from"]) for n, each in described.items()]
        blocks.append(table([("setting", "value", "from"), *rows]))
    if tried:
        data["remote"] = tried
        blocks.append(table([(f"remote {action}", result) for action, result in tried.items()]))
    blocks += [*hints, *(faults or ["No faults found."])]
    return Report("\n\n".join(blocks), data, status=1 if faults else 0)


def _version(name: str) -> str | None:
    if not importlib.util.find_spec(name):
        return None
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def _nvrtc_version() -> str | None:
    from warmjit._codegen.cuda.nvrtc import Nvrtc

    found = []
    for wheel in nvrtc_wheels.installed() or [None]:
        with contextlib.suppress(ConfigError):
            loaded = Nvrtc(wheel and wheel.library, "NVRTC")
            found.append(wheel.version if wheel else ".".join(map(str, loaded.version)))
    return ", ".join(found) or None


def _cuda_obstacles(count: int, has_vulkan: bool) -> Iterator[tuple[int, str]]:
    """Yield the index of each GPU that no kernel can be compiled for, with a message about it."""
    from warmjit._driver.cuda import obstacles
    from warmjit._driver.cuda.device import CudaDevice
    from warmjit._driver.runtime import devices

    for index in range(count):
        device = devices.at("cuda", index)
        assert isinstance(device, CudaDevice)
        if obstacle := obstacles.to_compiling(device.arch, device.cuda_version):
            other = "Or set WARMJIT_GPU=vulkan." if has_vulkan else obstacles.OR_VULKAN
            what = f"kernels run here only from the cache, because {obstacle.what}"
            if obstacles.of_hardware(device.arch, device.cuda_version):
                what = obstacle.what
            yield index, message(f"cuda:{index}", what, f"{obstacle.fix}\n{other}")


def _probe(backend: str, title: str, detail: str) -> _BackendProbe:
    from warmjit._driver.runtime import device, devices

    found: list[Mapping[str, Any]] = []
    why_none = ""
    try:
        count = devices.at(backend).count()
        found = [devices.at(backend, index).capabilities() for index in range(count)]
    except DeviceError as error:
        reason = str(error).partition("\n")[0].removeprefix(f"{device.TITLES[backend]}: ")
        why_none = f"none: {reason}"
    return _BackendProbe(backend, detail, found, (title, why_none))


def _package_faults(versions: _Versions) -> Iterator[str]:
    for name in _REQUIRED:
        if not versions[name]:
            yield message(
                name, "warmjit needs it, and it is not installed.", installing.package(name)
            )
    numba = versions["numba"]
    if numba and not support.is_supported(numba):
        fix = installing.package(f"numba=={support.SUPPORTED_VERSIONS[-1]}.*")
        yield message("numba", f"warmjit is not tested with {numba}.", fix)


def _hints(versions: _Versions, has_obstacle: bool) -> Iterator[str]:
    """Yield a message about each optional part that is missing. None of these is a fault."""
    if not extension:
        what = "it is not built, so calls and launches are slower."
        yield message("The C extension", what, f"add a C compiler, then: {installing.rebuild()}")
    if not versions["NVRTC"] and not has_obstacle:  # An obstacle has advice that suits the GPU.
        yield message("NVRTC", "without it, kernels do not compile.", installing.extra("cuda"))
    for name, package in _OPTIONAL.items():
        if not versions[name]:
            fix = installing.extra(package.extra)
            yield message(name, f"only {package.feature} would need it.", fix)
    if versions["NVRTC"] and not stages.find_program("nvdisasm"):
        what = "only `show --stage sass` would need it."
        yield message("nvdisasm", what, installing.package("nvidia-cuda-nvdisasm"))


def _setting_faults(settings: Settings, versions: _Versions) -> Iterator[str]:
    """Yield a message about each setting that cannot work on this machine."""
    for name, package in _OPTIONAL.items():
        for setting in package.settings:
            value = getattr(settings, setting)
            # A remote that is a plain folder needs no package.
            is_needed = value and (setting != "remote" or "://" in value)
            if is_needed and not versions[name]:
                what = f"it needs {name}, which is not installed."
                yield message(setting, what, installing.extra(package.extra))
    if versions["cryptography"]:
        yield from _key_faults(settings)
    if settings.cpu and settings.cpu not in processor.levels():
        what, fix = f"this CPU cannot run {settings.cpu}.", "choose a level that every machine has."
        yield message("cpu", what, fix)
    yield from _folder_faults(settings)


def _folder_faults(settings: Settings) -> Iterator[str]:
    for layer in settings.layers:
        if not os.path.isdir(layer):
            fix = "correct it, or take it out of `layers`."
            yield message(layer, "this layer is no folder.", fix)
    try:
        trust.require_trusted(folder.to_read(settings))
    except ConfigError as error:
        yield str(error)
    path = settings.cache_dir
    while not os.path.exists(path):
        path = os.path.dirname(path)
    if settings.may_write and not (os.path.isdir(path) and os.access(path, os.W_OK)):
        fix = "choose a folder that you can write to, or set WARMJIT_READONLY=1."
        yield message(settings.cache_dir, "the cache cannot be written.", fix)


def _key_faults(settings: Settings) -> Iterator[str]:
    from warmjit._cache import signing

    try:
        if settings.trusted_keys:
            signing.make_verifier(settings.trusted_keys)
        if settings.signing_key:
            signing.private_key(settings.signing_key)
    except ConfigError as error:
        yield str(error)


def _describe_settings(settings: Settings, has_folder_option: bool) -> dict[str, dict[str, Any]]:
    """Return the value and the source of each setting, for the JSON."""
    sources = origins()
    if has_folder_option:
        sources["cache_dir"] = "--cache-dir"
    return {
        name: {"value": _public_value(name, value), "from": sources.get(name, "default")}
        for name, value in settings._asdict().items()
    }


def _public_value(name: str, value: Any) -> Any:
    """Return a setting's value for the JSON, without any secret.

    The path of a key is hidden too, because a mistyped private key can pass for a path.
    """
    if name in ("signing_key", "remote_token") and value:
        return "(set)"
    if name == "gpu":
        return value and "{}:{}".format(*value)
    if name == "trusted_keys":
        return ["(set)"] * len(value)
    return without_secrets(value) if name == "remote" and value and "://" in value else value


def _setting_text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        value = "on" if value else "off"
    elif name == "gpu":
        value = value or "auto"
    elif name == "max_size":
        value = size_text(value) if value else "none"
    elif name.endswith("timeout"):
        value = f"{value:g} s"
    return cell_text(value or ("native" if name == "cpu" else "-"))
