"""`warmjit doctor`."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any

import warmjit
from warmjit._api import adoption
from warmjit._base import host
from warmjit._base.errors import ConfigError, DeviceError, message
from warmjit._base.formatting import size_text
from warmjit._base.native import extension
from warmjit._base.settings import Settings, current, origins
from warmjit._base.settings_parsers import without_secrets
from warmjit._cache import trust
from warmjit._engine import gpu_targets
from warmjit._tools.cli import folder, listing, showing
from warmjit._tools.cli.reports import Report, table

_NEEDED = ("numba", "llvmlite", "numpy", "xxhash", "diskcache", "rich")
# For each optional package: what needs it, the extra that has it, and the settings that ask for it.
_OPTIONAL = {
    "obstore": ("a remote in an object store", "remote", ("remote",)),
    "wgpu": ("a kernel on Vulkan", "vulkan", ()),
    "cryptography": ("signatures", "signing", ("signing_key", "trusted_keys")),
}


def doctor(options: Namespace, _: Settings | None) -> Report:
    """Report versions, devices, the settings and their sources, and what is missing.

    The status is 1 if something that this machine or its settings need is wrong.
    """
    versions = {"warmjit": warmjit.__version__, "Python": platform.python_version()}
    found = {name: _version(name) for name in (*_NEEDED, *_OPTIONAL)}
    nvrtc = _nvrtc()
    (of_cuda, no_gpu), (of_vulkan, no_vulkan) = _devices("cuda"), _devices("vulkan")
    gpus, vulkan = _listed(of_cuda, "arch"), _listed(of_vulkan, "driver")
    driver = of_cuda[0]["driver"] if of_cuda else None
    faults, hints = [*_package_faults(found)], [*_tool_hints(found, nvrtc, bool(gpus))]
    chosen: dict[str, Any] = {}
    try:
        settings, given = current(), origins()
        if options.cache_dir is not None:
            given["cache_dir"] = "--cache-dir"
        for name, value in settings._asdict().items():
            chosen[name] = {"value": _shown(name, value), "from": given.get(name, "default")}
        faults += _setting_faults(settings, found)
    except ConfigError as error:
        faults.append(str(error))
    known = {**versions, **found, "NVRTC": nvrtc, "CUDA driver": driver}
    facts = {
        "versions": known,
        "python": sys.executable,
        "c_extension": bool(extension),
        "cpu": {"machine": platform.machine(), "levels": host.levels()},
        "gpus": gpus,
        "vulkan": vulkan,
        "settings": chosen,
        "faults": faults,
        "hints": hints,
    }
    devices = [("CPU", f"{platform.machine()}, up to {(*host.levels(), 'no portable level')[0]}")]
    on_cuda = [(f"cuda:{g['index']}", f"{g['name']}, {g['arch']}") for g in gpus]
    on_vulkan = [(f"vulkan:{g['index']}", f"{g['name']}, {g['driver']}") for g in vulkan]
    devices += [*(on_cuda or [("CUDA", no_gpu)]), *(on_vulkan or [("Vulkan", no_vulkan)])]
    blocks = [
        table([(name, text or "missing") for name, text in known.items()]),
        table(devices),
        *(
            [table([("setting", "value", "from"), *map(_setting_row, chosen.items())])]
            * bool(chosen)
        ),
        *hints,
        *(faults or ["No faults found."]),
    ]
    return Report("\n\n".join(blocks), facts, int(bool(faults)))


def _version(name: str) -> str | None:
    if not importlib.util.find_spec(name):
        return None
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def _nvrtc() -> str | None:
    from warmjit._codegen.cuda.nvrtc import Nvrtc

    wheel = gpu_targets.nvrtc_wheel()
    try:
        loaded = Nvrtc(wheel.library if wheel else None, "NVRTC")
    except ConfigError:
        return None
    return wheel.version if wheel else ".".join(map(str, loaded.version))


def _devices(backend: str) -> tuple[list[Mapping[str, Any]], str]:
    """The capabilities of each, or why there is none."""
    from warmjit._driver.runtime import device, devices

    try:
        count = devices.at(backend).count()
        return [devices.at(backend, n).capabilities() for n in range(count)], ""
    except DeviceError as error:
        reason = str(error).partition("\n")[0].removeprefix(f"{device.TITLES[backend]}: ")
        return [], f"none: {reason}"


def _listed(found: list[Mapping[str, Any]], detail: str) -> list[dict[str, Any]]:
    return [{"index": n, "name": f["name"], detail: f[detail]} for n, f in enumerate(found)]


def _package_faults(found: dict[str, str | None]) -> Iterator[str]:
    for name in (name for name in _NEEDED if not found[name]):
        yield message(name, "warmjit needs it, and it is not installed.", f"pip install {name}")
    if found["numba"] and ".".join(found["numba"].split(".")[:2]) not in adoption.KNOWN_VERSIONS:
        fix = f"pip install 'numba=={adoption.KNOWN_VERSIONS[-1]}.*'"
        yield message("numba", f"warmjit is not tested with {found['numba']}.", fix)


def _tool_hints(found: dict[str, str | None], nvrtc: str | None, has_gpu: bool) -> Iterator[str]:
    if not extension:
        what = "it is not built, so calls and launches are slower."
        yield message("The C extension", what, "install a C compiler, and then warmjit again.")
    if not nvrtc:
        what = "without it, kernels " + (
            "run only from the cache." if has_gpu else "do not compile."
        )
        yield message("NVRTC", what, "pip install 'warmjit[cuda]'")
    for name, (use, extra, _) in _OPTIONAL.items():
        if not found[name]:
            yield message(name, f"only {use} would need it.", f"pip install 'warmjit[{extra}]'")
    if nvrtc and not showing.tool("nvdisasm"):
        what = "only `show --stage sass` would need it."
        yield message("nvdisasm", what, "pip install nvidia-cuda-nvdisasm")


def _setting_faults(settings: Settings, found: dict[str, str | None]) -> Iterator[str]:
    is_url = "://" in (settings.remote or "")
    for package, (_, extra, names) in _OPTIONAL.items():
        for name in (n for n in names if getattr(settings, n) and (n != "remote" or is_url)):
            if not found[package]:
                what = f"it needs {package}, which is not installed."
                yield message(name, what, f"pip install 'warmjit[{extra}]'")
    if found["cryptography"]:
        yield from _key_faults(settings)
    if settings.cpu and settings.cpu not in host.levels():
        what, fix = f"this CPU cannot run {settings.cpu}.", "choose a level that every machine has."
        yield message("cpu", what, fix)
    for layer in (layer for layer in settings.layers if not os.path.isdir(layer)):
        yield message(layer, "this layer is no folder.", "correct it, or take it out of `layers`.")
    try:
        trust.insist(folder.to_read(settings))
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
            signing.checker(settings.trusted_keys)
        if settings.signing_key:
            signing.private_key(settings.signing_key)
    except ConfigError as error:
        yield str(error)


def _shown(name: str, value: Any) -> Any:
    """A mistyped private key can pass for a path, so that is never shown either."""
    if name == "signing_key" and value:
        return "(set)"
    if name == "gpu":
        return value and "{}:{}".format(*value)
    if name == "trusted_keys":
        return ["(set)"] * len(value)
    return without_secrets(value) if name == "remote" and value and "://" in value else value


def _setting_row(item: tuple[str, dict[str, Any]]) -> tuple[str, str, str]:
    name, value = item[0], item[1]["value"]
    if isinstance(value, bool):
        value = "on" if value else "off"
    elif name == "gpu":
        value = value or "auto"
    elif name == "max_size":
        value = size_text(value) if value else "none"
    elif name.endswith("timeout"):
        value = f"{value:g} s"
    return name, listing.flat(value or ("native" if name == "cpu" else "-")), item[1]["from"]
