"""Khronos's validator, for every SPIR-V module that a test compiles."""

import contextlib
import os
import shutil
import struct
import subprocess

import pytest

from warmjit._cache import entry_file
from warmjit._codegen.vulkan.spirv import OPCODES, SpirvModule


def instructions(module):
    """The words of each one."""
    words, at = struct.unpack(f"<{len(module) // 4}I", module), 5
    while at < len(words):
        yield words[at : at + (words[at] >> 16)]
        at += words[at] >> 16


def count(module, name):
    return sum(each[0] & 0xFFFF == OPCODES[name] for each in instructions(module))


def loops(module):
    """Without the one by which the entry point for CPUs tries whether loops are cut short."""
    return max(count(module, "LoopMerge") - 1, 0)


def library_calls(module):
    """The numbers of the functions of GLSL.std.450 that it uses."""
    return {each[4] for each in instructions(module) if each[0] & 0xFFFF == OPCODES["ExtInst"]}


def _validate(module):
    command = ["spirv-val", "--target-env", "vulkan1.1", "-"]
    done = subprocess.run(command, input=module, capture_output=True)
    if done.returncode:
        pytest.fail(f"spirv-val: {(done.stdout + done.stderr).decode()}")


def _stored(folder):
    for path in folder.rglob("*.entry"):
        with contextlib.suppress(OSError, entry_file.UnreadableEntry):
            if module := entry_file.decode(path.read_bytes()).artifacts.get("spirv"):
                yield module


@contextlib.contextmanager
def validating(monkeypatch, folder):
    """Checks each module before a device sees it, since wgpu can abort the process on a bad one.

    Those that other processes have compiled are found at the end, in the caches under `folder`.
    """
    if not shutil.which("spirv-val"):
        if os.environ.get("NEEDS_VULKAN"):
            pytest.fail("spirv-val is missing: install spirv-tools.")
        yield
        return
    assemble, seen = SpirvModule.assemble, set()

    def validated(*args):
        seen.add(module := assemble(*args))
        _validate(module)
        return module

    monkeypatch.setattr(SpirvModule, "assemble", validated)
    yield
    for module in set(_stored(folder)) - seen:
        _validate(module)
