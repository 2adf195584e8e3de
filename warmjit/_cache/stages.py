"""The stages of an entry's code as text, from specialized source to disassembled machine code."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import tempfile
from typing import NamedTuple

from warmjit._base import installing
from warmjit._base.errors import ConfigError, message
from warmjit._cache.entry_file import StoredEntry

#: Every stage, with the language that it is highlighted as.
LANGUAGES = {
    "source": "python",
    "cuda": "cuda",
    "ptx": "ptx",
    "sass": "nasm",
    "spirv": "llvm",
    "asm": "objdump",
}


class _Disassembler(NamedTuple):
    """An external program that turns one of an entry's artifacts into a stage."""

    artifact: str
    program: str
    flags: tuple[str, ...]
    #: The package that has the program, and whether it is Python's or the system's.
    package: str
    is_wheel: bool = False


_DISASSEMBLERS = {
    "asm": _Disassembler("object", "objdump", ("-dr", "--no-show-raw-insn"), "binutils"),
    "sass": _Disassembler("cubin", "nvdisasm", ("--print-code",), "nvidia-cuda-nvdisasm", True),
    "spirv": _Disassembler("spirv", "spirv-dis", ("--no-color",), "spirv-tools"),
}


def available(entry: StoredEntry) -> list[str]:
    """Return the stages that an entry has the source or the artifact for."""
    found = ["source"] if entry.source else []
    for stage in LANGUAGES:
        artifact = _DISASSEMBLERS[stage].artifact if stage in _DISASSEMBLERS else stage
        if artifact in entry.artifacts:
            found.append(stage)
    return found


def text(entry: StoredEntry, stage: str) -> str:
    """Return one stage of an entry. Raise ConfigError if it cannot be shown."""
    known = available(entry)
    if stage not in known:
        fix = f"choose among: {', '.join(known)}." if known else "choose another entry."
        raise ConfigError(message(entry.key[:12], f"it has no stage {stage!r}.", fix))
    if stage in _DISASSEMBLERS:
        code = _disassemble(entry, stage)
    elif stage == "source":
        code = entry.source or ""
    else:
        code = entry.artifacts[stage].decode(errors="replace")
    return code.expandtabs().strip("\n")


def _disassemble(entry: StoredEntry, stage: str) -> str:
    artifact, name, flags, package, is_wheel = _DISASSEMBLERS[stage]
    program = find_program(name)
    if not program:
        fix = installing.package(package) if is_wheel else f"install {package}."
        raise ConfigError(
            message(entry.key[:12], f"its {stage} needs {name}, which is missing.", fix)
        )
    with tempfile.TemporaryDirectory(prefix="warmjit-") as scratch:
        with open(os.path.join(scratch, artifact), "wb") as file:
            file.write(entry.artifacts[artifact])
        done = subprocess.run([program, *flags, artifact], cwd=scratch, capture_output=True)
    if done.returncode:
        what = f"{name} cannot read it: {done.stderr.decode(errors='replace').strip()}"
        raise ConfigError(message(entry.key[:12], what, f"save it with --artifact {artifact}."))
    return done.stdout.decode(errors="replace")


def find_program(name: str) -> str | None:
    """Return the absolute path of a program in one of NVIDIA's wheels, or else on the PATH."""
    spec = importlib.util.find_spec("nvidia")
    packages = (spec and spec.submodule_search_locations) or ()
    folders = [os.path.join(package, "cu13", "bin") for package in packages]
    found = shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()]))
    return found and os.path.abspath(found)
