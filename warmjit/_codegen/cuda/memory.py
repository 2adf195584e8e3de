"""Declares a kernel's shared, local and constant memory in CUDA C."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from warmjit._codegen.cuda.operations import c_type
from warmjit._infer import ir
from warmjit._infer.buffers import lay_out
from warmjit._program.assumptions import ALIGNMENT

#: CUDA's limit for shared arrays that are declared with a size.
_MAX_STATIC_BYTES = 48 * 1024
_DYNAMIC = "dynamic_memory"


class CudaMemory:
    """Places and declares the buffers of one kernel.

    Shared arrays that could pass CUDA's limit for static ones move to the start of the dynamic
    shared memory. Each launch must then ask for `reserved` more bytes of that.
    """

    def __init__(self, root: ir.Function, name: Callable[[ir.Buffer, str], str]) -> None:
        self._name = name
        shared, dynamic = ir.buffers(root, "shared"), ir.buffers(root, "dynamic")
        offsets, self.shared_bytes = lay_out(shared)
        self._alignment = max((buffer.alignment for buffer in shared + dynamic), default=ALIGNMENT)
        # Allow for any order that the assembler chooses, and for the state of the grid's barrier.
        worst = sum(buffer.size for buffer in shared) + (len(shared) + 1) * self._alignment
        #: The offset of each shared array in the dynamic memory. It is empty if they are static.
        self._offsets = offsets if worst > _MAX_STATIC_BYTES else {}
        padded = self.shared_bytes + -self.shared_bytes % self._alignment
        self.reserved = padded if self._offsets else 0
        self._declarations: dict[str, str] = {}

    def address(self, buffer: ir.Buffer) -> str:
        """Return the C expression for a buffer's address, and record any declaration it needs."""
        if buffer.space == "dynamic" or buffer in self._offsets:
            declaration = f"extern __shared__ __align__({self._alignment}) char {_DYNAMIC}[];"
            self._declarations[_DYNAMIC] = declaration
            return f"({_DYNAMIC} + {self._offsets.get(buffer, self.reserved)})"
        name = self._name(buffer, buffer.space)
        if buffer.space != "local" and name not in self._declarations:
            self._declarations[name] = self.declaration(buffer)
        return name

    def declaration(self, buffer: ir.Buffer) -> str:
        """Return the C declaration of a buffer, with its contents if it is constant."""
        name, aligned = self._name(buffer, buffer.space), f"__align__({buffer.alignment})"
        if not isinstance(buffer.key, bytes):
            space = "__shared__ " if buffer.space == "shared" else ""
            return f"{space}{aligned} {_storage(buffer, name)};"
        # The contents are written as 64-bit words, which keep every bit of any dtype.
        words = np.frombuffer(buffer.key.ljust(max(buffer.size + -buffer.size % 8, 8), b"\0"), "u8")
        space = "__constant__" if buffer.space == "constant" else "__device__"
        return f"{space} const {aligned} u64 {name}[] = {{{','.join(map(hex, words.tolist()))}}};"

    def declarations(self) -> list[str]:
        """Return the file-level declarations of the buffers whose `address` has been taken."""
        return list(self._declarations.values())


def _storage(buffer: ir.Buffer, name: str) -> str:
    item = buffer.type.item
    return f"{c_type(item)} {name}[{buffer.size // item.size}]"
