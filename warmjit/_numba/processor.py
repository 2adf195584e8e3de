"""Describes the CPU as LLVM would, by asking it which instructions this process can execute.

/proc/cpuinfo describes the machine, which is a different thing under an emulator or valgrind. It is
read only on Arm, where LLVM takes the model from it.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import sys

from warmjit._base.imports import import_whole

# void query(uint32_t registers[4]), in the System V convention. It runs CPUID on the leaf in
# registers[0] and the subleaf in registers[2], or XGETBV if that leaf is -1.
_QUERY = bytes.fromhex(
    "53"  # push rbx
    "8b07 8b4f08"  # mov eax, [rdi]; mov ecx, [rdi + 8]
    "83f8ff 7505"  # cmp eax, -1; jne cpuid
    "0f01d0 eb02"  # xgetbv; jmp store
    "0fa2"  # cpuid: cpuid
    "8907 895f04 894f08 89570c"  # store: the four registers go to [rdi]
    "5b c3"  # pop rbx; ret
)
_XGETBV, _EXTENDED = 0xFFFFFFFF, 0x80000000
_EAX, _EBX, _ECX, _EDX = range(4)
# For each leaf, subleaf and register: the bit of each instruction set, under LLVM's name for it.
# The other bits vary with the core, the kernel and the hypervisor, and change no compiled code.
_FEATURES = {
    (1, 0, _EDX): "8:cx8 15:cmov 23:mmx 24:fxsr 25:sse 26:sse2",
    (1, 0, _ECX): """0:sse3 1:pclmul 9:ssse3 12:fma 13:cx16 19:sse4.1 20:sse4.2 22:movbe 23:popcnt
        25:aes 27:xsave 28:avx 29:f16c""",
    (7, 0, _EBX): """3:bmi 5:avx2 8:bmi2 16:avx512f 17:avx512dq 19:adx 21:avx512ifma 23:clflushopt
        24:clwb 28:avx512cd 29:sha 30:avx512bw 31:avx512vl""",
    (7, 0, _ECX): """1:avx512vbmi 6:avx512vbmi2 8:gfni 9:vaes 10:vpclmulqdq 11:avx512vnni
        12:avx512bitalg 14:avx512vpopcntdq 27:movdiri 28:movdir64b""",
    (7, 0, _EDX): "8:avx512vp2intersect 22:amx-bf16 23:avx512fp16 24:amx-tile 25:amx-int8",
    (7, 1, _EAX): """0:sha512 1:sm3 2:sm4 3:raoint 4:avxvnni 5:avx512bf16 7:cmpccxadd 21:amx-fp16
        23:avxifma 31:movrs""",
    (7, 1, _EDX): "4:avxvnniint8 5:avxneconvert 10:avxvnniint16 14:prefetchi 19:avx10 21:apxf",
    (_EXTENDED + 1, 0, _ECX): "0:sahf 5:lzcnt 6:sse4a 8:prfchw 11:xop 16:fma4 21:tbm",
}
# The instruction sets whose registers the operating system must save, and their bits in XCR0.
_SAVED_STATE = {
    ("avx", "f16c", "fma", "vaes", "vpclmulqdq", "xop"): 0x6,
    ("avx512", "avx10"): 0xE6,
    ("amx",): 0x60000,
    ("apx",): 0x80000,
}
_AVX10_LEAF = 0x24
_READ_WRITE, _READ_EXECUTE, _PRIVATE_ANONYMOUS = 0x3, 0x5, 0x22
# AT_HWCAP to AT_HWCAP3: the keys of the auxiliary vector that give Arm's usable instruction sets.
_HWCAPS = (16, 26, 29)
# EVTSTRM and CPUID, in the first of those, are services of the kernel and change no compiled code.
_KERNEL_SERVICES = 1 << 2 | 1 << 11
_CPUINFO = "/proc/cpuinfo"
#: The level that every 64-bit Arm processor has.
ARM_LEVEL = "armv8-a"
# What each level of x86-64 adds to the one before, under LLVM's names.
_LEVELS = {
    "x86-64": "cmov cx8 mmx sse sse2",
    "x86-64-v2": "cx16 sahf sse3 popcnt sse4.1 sse4.2 ssse3",
    "x86-64-v3": "lzcnt avx avx2 bmi bmi2 f16c fma movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}


@functools.cache
def describe() -> str:
    """Return the CPU's model, and the instruction sets that this process can execute."""
    if description := _ask_processor():
        return description
    llvm = import_whole("llvmlite.binding")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # numba then compiles for the model alone.
        features = ""
    return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {features}"


def levels() -> list[str]:
    """Return the portable levels that this processor can run, the highest first."""
    return _levels(describe())


@functools.cache
def _levels(description: str) -> list[str]:
    if description.startswith(("aarch64 ", "aarch64-", "arm64-")):
        return [ARM_LEVEL]
    flags = {word.removeprefix("+") for word in description.replace(",", " ").split()}
    found: list[str] = []
    for level, needs in _LEVELS.items() if sys.maxsize > 2**32 else ():
        if not flags.issuperset(needs.split()):
            break
        found.insert(0, level)
    return found


def _ask_processor() -> str | None:
    """Return the processor's model and instruction sets, or None where only LLVM can tell."""
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return None
    machine = os.uname().machine  # An emulator gives the machine that it emulates.
    if machine == "x86_64":
        return _run_queries()
    return _describe_arm() if machine == "aarch64" else None


def _run_queries() -> str | None:
    """Describe an x86-64 processor, or return None if the system forbids new machine code.

    The page of code is first writable and then executable, and never both.
    """
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(len(_QUERY))
    libc.mmap.restype = ctypes.c_ssize_t
    address = libc.mmap(None, size, _READ_WRITE, _PRIVATE_ANONYMOUS, -1, ctypes.c_long(0))
    if address == -1:
        return None
    page = ctypes.c_void_p(address)
    try:
        ctypes.memmove(page, _QUERY, len(_QUERY))
        if libc.mprotect(page, size, _READ_EXECUTE):
            return None
        return _describe_x86(_Processor(address))
    finally:
        libc.munmap(page, size)


class _Processor(dict[tuple[int, int], tuple[int, ...]]):
    """The registers for each leaf and subleaf. Each is read once: a hypervisor makes CPUID slow."""

    def __init__(self, code: int) -> None:
        self._query = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code)

    def __missing__(self, leaves: tuple[int, int]) -> tuple[int, ...]:
        leaf, subleaf = leaves
        first = leaf & _EXTENDED  # The first leaf of each range gives the number of its last.
        is_there = leaf in (first, _XGETBV) or leaf <= self[first, 0][_EAX]
        registers = (ctypes.c_uint32 * 4)()
        if is_there and (not subleaf or subleaf <= self[leaf, 0][_EAX]):
            registers[_EAX], registers[_ECX] = leaves
            self._query(registers)
        self[leaves] = tuple(registers)
        return self[leaves]


def _describe_x86(processor: _Processor) -> str:
    """Return the vendor, the model and the usable instruction sets."""
    features = []
    for (leaf, subleaf, register), items in _FEATURES.items():
        bits = processor[leaf, subleaf][register]
        for item in items.split():
            bit, _, name = item.partition(":")
            if bits >> int(bit) & 1:
                features.append(name)
    saved = processor[_XGETBV, 0][_EAX] if "xsave" in features else 0
    for prefixes, needed in _SAVED_STATE.items():
        if saved & needed != needed:
            features = [name for name in features if not name.startswith(prefixes)]
    if "avx10" in features:
        features.append(f"avx10.{processor[_AVX10_LEAF, 0][_EBX] & 0xFF}")
    _, first, last, middle = processor[0, 0]
    vendor = struct.pack("<3I", first, middle, last).decode(errors="replace").strip()
    model = processor[1, 0][_EAX] & 0x0FFF0FF0  # The family and model, without the stepping.
    return " ".join([vendor, hex(model), *sorted(features)])


def _describe_arm() -> str:
    """Return the models of the cores, and the kernel's bits for the usable instruction sets."""
    libc = ctypes.CDLL(None)
    libc.getauxval.argtypes, libc.getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    hwcaps = [libc.getauxval(key) for key in _HWCAPS]
    hwcaps[0] &= ~_KERNEL_SERVICES
    return " ".join(["aarch64", *_arm_models(), *map(hex, hwcaps)])


def _arm_models() -> list[str]:
    """Return the implementer and part number of each kind of core, such as "0x41:0xd0c".

    LLVM chooses its model from these lines, and then uses all of that model's instructions, even
    those for which an old kernel has no bit.
    """
    try:
        with open(_CPUINFO, "rb") as file:
            text = file.read().decode(errors="replace")
    except OSError:
        return []
    models, implementer = set(), ""
    for line in text.splitlines():
        if line.startswith("CPU implementer"):
            implementer = line.split()[-1]
        elif line.startswith("CPU part"):
            models.add(f"{implementer}:{line.split()[-1]}")
    return sorted(models)
