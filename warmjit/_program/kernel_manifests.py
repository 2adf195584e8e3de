"""What a kernel's compiler tells the driver that will load and launch its code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

#: The fault number that Vulkan code reports when the driver has ended a loop early. It outranks
#: every other fault, because a loop that was cut short can cause any of them.
CUT_LOOP = 2**32 - 1

#: A piece of a printed line: text, or a number's printf specification and its `struct` format.
FormatPart = str | Sequence[str]


class PrintLogLayout:
    """The layout of the buffer that Vulkan kernels print to. All figures count 32-bit words.

    A line is the number of its format, followed by the numbers that it shows. The lines follow each
    other without gaps.
    """

    #: The places of the count of words that lines have reserved, of the 64-bit count of dropped
    #: lines, and of the first line.
    USED, DROPPED, LINES = 0, 1, 3
    #: A line is kept if the lines before it take less than this.
    CAPACITY = 2**20
    #: The size of a line of 32 wide numbers. The buffer has this much room past its capacity.
    MAX_LINE_WORDS = 65


@dataclass(frozen=True, kw_only=True)
class KernelManifest:
    """The part of a kernel's manifest that all back ends share. Every field is valid JSON."""

    #: The names of the Python parameters that a launch passes.
    parameters: Sequence[str]
    #: The `struct` format of each of the compiled code's parameters.
    layout: Sequence[str]
    #: The arrays that the kernel may write, by names such as `x` or `pair[0]`.
    written: Sequence[str]
    #: For each fault that the kernel can report: its function, line, exception and message.
    faults: Sequence[Sequence[Any]]
    #: Whether it has a barrier for the whole grid, so that all its blocks must run at once.
    is_cooperative: bool = False
    prints: bool = False


@dataclass(frozen=True, kw_only=True)
class CudaManifest(KernelManifest):
    """The manifest of a cubin and its PTX."""

    symbol: str
    #: The bytes of dynamic shared memory that the code itself uses, ahead of the caller's.
    reserved_bytes: int
    #: The capability and the suffix of the architecture that the code is built for.
    capability: int
    suffix: str
    #: The major and minor version of the NVRTC that built it.
    nvrtc: Sequence[int]
    #: The limit on each thread's registers that the assembler was given, if any.
    max_registers: int | None
    #: Whether its threads interact by other means than the barriers of their block.
    depends_on_scheduling: bool
    #: Whether the PTX includes all the linked code, so that a driver can compile it.
    has_whole_ptx: bool = True


@dataclass(frozen=True, kw_only=True)
class VulkanManifest(KernelManifest):
    """The manifest of a SPIR-V module. `_codegen/vulkan/emitter.py` describes the bindings."""

    block: Sequence[int]
    shared_bytes: int
    #: The wgpu features that the device must have.
    features: Sequence[str]
    #: The ordinals of the pointer parameters that have a binding of their own.
    bindings: Sequence[int]
    #: The binding and the size in bytes of the buffer of locks, if the code takes any.
    locks: Sequence[int] | None
    #: The binding of the buffer that holds the artifact "tables", if there is one.
    tables: int | None
    has_loops: bool
    #: The binding of the print log, if the kernel prints.
    print_log: int | None = None
    #: The format of each line that the kernel can print.
    print_formats: Sequence[Sequence[FormatPart]] = ()
