"""Arm's relocations and CPU identity, checked on any machine. `.ci/test-arm` runs the real code."""

import ctypes
import os
import struct
import sys
from types import SimpleNamespace

import llvmlite.binding as llvm
import pytest

from warmjit._numba import image, processor, runtime
from warmjit._numba.compiler import aarch64, elf, levels

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loader is for Linux")

#: Each function is on a page of its own, and returns an address or jumps to one.
PROGRAM = """
@numbers = dso_local constant [2 x i64] [i64 11, i64 22]
@counter = dso_local global i64 33
@pointer = dso_local constant ptr @counter
@shared = global i64 44
@outside = external global i64
declare ptr @far()
declare ptr @numba_unpickle()
define dso_local ptr @constant() align 4096 { ret ptr getelementptr (i8, ptr @numbers, i64 8) }
define dso_local ptr @variable() align 4096 { ret ptr @counter }
define dso_local ptr @exported() align 4096 { ret ptr @shared }
define dso_local ptr @imported() align 4096 { ret ptr @outside }
define dso_local ptr @calls_far() align 4096 { %r = tail call ptr @far() ret ptr %r }
define dso_local ptr @calls_back() align 4096 { %r = tail call ptr @numba_unpickle() ret ptr %r }
define dso_local ptr @calls_own() section ".text.b" { %r = tail call ptr @variable() ret ptr %r }
"""
SYMBOLS = "pointer constant variable exported imported calls_far calls_back calls_own".split()
FAR, OUTSIDE = 0xFEDC_BA98_7654_3210, 0x8123_4567_89AB_CDE8
CALLBACKS = SimpleNamespace(unpickle=object(), complete_exception=object())
B, ADRP, LDR = 0x14000000, 0x90000000, 0xF9400000


def emit(text, codemodel="jitdefault"):
    """Return the object that LLVM makes for Arm, by default with the options that numba gives."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(text)
    module.triple = "aarch64-unknown-linux-gnu"
    target = llvm.Target.from_triple(module.triple)
    return target.create_target_machine(codemodel=codemodel, jit=True).emit_object(module)


def read(address):
    return ctypes.c_uint64.from_address(address).value


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def run(pc):
    """Interpret Arm code until it returns or leaves the image. Return the registers and target."""
    x = dict(enumerate(["first", "second"]))
    while (word := ctypes.c_uint32.from_address(pc).value) != 0xD65F03C0:  # ret
        to, base, step = word & 31, word >> 5 & 31, 4
        if word >> 23 in (0x1A5, 0x1E5):  # movz, movk
            shift = 16 * (word >> 21 & 3)
            kept = x[to] & ~(0xFFFF << shift) if word >> 29 & 1 else 0
            x[to] = kept | (word >> 5 & 0xFFFF) << shift
        elif word & 0x9F000000 == ADRP:
            x[to] = pc // 4096 * 4096 + 4096 * signed(word >> 3 & ~3 | word >> 29 & 3, 21)
        elif word & 0xFFC00000 == LDR:
            x[to] = read(x[base] + 8 * (word >> 10 & 0xFFF))
        elif word >> 24 == 0x58:  # ldr of a literal
            x[to] = read(pc + 4 * signed(word >> 5, 19))
        elif word >> 22 == 0x244:  # add
            x[to] = x[base] + (word >> 10 & 0xFFF)
        elif word & 0xFFE0FFE0 == 0xAA0003E0:  # mov
            x[to] = x[word >> 16 & 31]
        elif word & 0xFC000000 == B:
            step = 4 * signed(word, 26)
        else:
            assert word & 0xFFFFFC1F == 0xD61F0000, hex(word)  # br
            if x[base] in (FAR, runtime.address_of("PyObject_CallFunction")):
                return x, x[base]
            step = x[base] - pc
        pc += step
    return x, None


@pytest.fixture
def flushed(monkeypatch):
    """Gives the imports their addresses, and records the start and the bytes of each flush."""
    found = []
    known = {"far": FAR, "outside": OUTSIDE, "numba_unpickle": 1}
    monkeypatch.setattr(runtime, "addresses_of", lambda names: {n: known[n] for n in names})

    def flush(start, end):
        found.append((start, ctypes.string_at(start, end - start)))

    monkeypatch.setattr(image, "_cache_flusher", lambda: flush)
    return found


def link():
    flat = elf.flatten(emit(PROGRAM), SYMBOLS)
    return flat, image.link(flat.artifacts, flat.layout, CALLBACKS)


def test_code_finds_its_constants_and_variables_and_imports_at_any_distance(flushed):
    _, (symbols, _kept) = link()
    result = {name: run(symbols[name])[0][0] for name in [*SYMBOLS[1:5], "calls_own"]}
    assert [read(result[name]) for name in ("constant", "variable", "exported")] == [22, 33, 44]
    assert read(symbols["pointer"]) == result["variable"] == result["calls_own"]
    assert result["imported"] == OUTSIDE
    assert run(symbols["calls_far"])[1] == FAR


def test_a_callback_reaches_python_with_its_two_arguments(flushed):
    _, (symbols, _kept) = link()
    x, target = run(symbols["calls_back"])
    assert target == runtime.address_of("PyObject_CallFunction")
    passed = [x[0], ctypes.string_at(x[1]), x[2], x[3]]
    assert passed == [id(CALLBACKS.unpickle), b"(ni)", "first", "second"]


def test_all_of_the_code_is_flushed_after_its_last_change(flushed):
    flat, (symbols, _kept) = link()
    start = symbols["constant"] - flat.layout["symbols"]["constant"]
    assert flushed == [(start, ctypes.string_at(start, flat.layout["code_size"]))]


def test_a_process_that_cannot_flush_leaves_the_code_to_llvm(flushed, monkeypatch):
    monkeypatch.setattr(image, "_cache_flusher", lambda: None)
    assert link()[1] is None


@pytest.mark.parametrize(
    ("variable", "codemodel"),
    [
        ("dso_local global i64 0", "small"),  # adrp could not reach the heap.
        ("dso_local thread_local(localexec) global i64 0", "jitdefault"),
        ("external thread_local(initialexec) global i64", "small"),
    ],
)
def test_an_unknown_relocation_leaves_the_code_to_llvm(variable, codemodel):
    function = "define ptr @f() { ret ptr @v }"
    assert elf.flatten(emit(f"@v = dso_local global i64 0\n{function}"), []) is not None
    assert elf.flatten(emit(f"@v = {variable}\n{function}", codemodel), []) is None


@pytest.mark.parametrize(
    ("kind", "instruction", "target", "expected"),
    [
        (282, B, 4092 + 2**27 - 4, 0x15FFFFFF),
        (283, 0x94000000, 4092 - 2**27, 0x96000000),
        (282, B, 4092 + 2**27, None),
        (283, 0x94000000, 4092 - 2**27 - 4, None),
        (282, B, 2, None),
        (311, ADRP | 8, 4096, 0xB0000008),  # The next byte but four is on the next page.
        (311, ADRP | 8, 2**32 - 1, 0xF07FFFE8),
        (311, ADRP | 8, -(2**32), 0x90800008),
        (311, ADRP | 8, 2**32, None),
        (311, ADRP | 8, -(2**32) - 1, None),
        (312, LDR | 0x108, 0x12FF8, 0xF947FD08),
        (312, LDR | 0x108, 0x12FFC, None),
        (999, B, 0, None),
    ],
)
def test_an_instruction_is_patched_only_within_its_range(kind, instruction, target, expected):
    code = bytearray(4092) + struct.pack("<I", instruction)
    assert aarch64.point(code, 4092, kind, target) is (expected is not None)
    assert code == bytes(4092) + struct.pack("<I", expected or instruction)


def test_a_move_must_be_empty_and_select_the_bits_of_its_relocation():
    moves = [0xD2800000, 0xF2A00000, 0xF2C00000, 0xF2E00000, 0xD2800020]
    code = bytearray(struct.pack("<5I", *moves))
    plain = [[aarch64.is_plain_move(code, 4 * i, kind) for i in range(5)] for kind in aarch64.MOVES]
    assert plain == [[i == row for i in range(5)] for row in range(4)]


@pytest.mark.parametrize(
    ("name", "is_beyond"),
    [
        ("llvm.sqrt.v2f64", False),
        ("llvm.aarch64.ldaxr.p0", False),
        ("llvm.aarch64.neon.ld2.v2f64.p0", False),
        ("llvm.aarch64.crc32b", True),
        ("llvm.aarch64.neon.sdot.v4i32.v16i8", True),
        ("llvm.aarch64.st64b", True),
        ("llvm.masked.load.nxv4f32.p0", True),
        ("llvm.vscale.i64", True),
    ],
)
def test_which_intrinsics_the_portable_level_may_lack(name, is_beyond):
    module = SimpleNamespace(functions=[SimpleNamespace(name=name)])
    found = levels.instruction_beyond(module, "armv8-a")
    assert found == (name if is_beyond else None)


def test_the_identity_is_the_kinds_of_core_and_the_usable_instructions(monkeypatch, tmp_path):
    def describe(parts, *hwcaps):
        core = "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: {}\nCPU revision\t: 1\n\n"
        (tmp_path / "cpuinfo").write_text("".join(map(core.format, parts)))
        vector = dict(zip((16, 26, 29), hwcaps, strict=True))
        with monkeypatch.context() as arm:
            arm.setattr(processor, "_CPUINFO", tmp_path / "cpuinfo")
            arm.setattr(os, "uname", lambda: SimpleNamespace(machine="aarch64"))
            arm.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(getauxval=lambda k: vector[k]))
            return processor._ask_processor()

    big_and_little = "aarch64 0x41:0xd05 0x41:0xd0b 0x1fb 0x2 0x1"
    assert describe(["0xd0b", "0xd05", "0xd05"], 0x1FB, 2, 1) == big_and_little
    assert describe(["0xd05", "0xd0b"], 0x9FF, 2, 1) == big_and_little  # On another kernel.
    assert describe([], 0xFB, 0, 0) == "aarch64 0xfb 0x0 0x0"
