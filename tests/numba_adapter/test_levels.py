"""The setting `cpu`."""

import re
import shutil
import subprocess

import numba
import numpy as np
import pytest
from llvmlite import ir
from support.compare import Counter

import warmjit
from warmjit import WarmjitWarning, jit
from warmjit._cache import entry_file
from warmjit._numba import processor

V2 = "GenuineIntel 0x106a0 cmov cx8 mmx sse sse2 cx16 sahf sse3 popcnt sse4.1 sse4.2 ssse3"
V3 = f"{V2} lzcnt avx avx2 bmi bmi2 f16c fma movbe xsave".replace("GenuineIntel", "AuthenticAMD")
V4 = f"{V3} avx512bw avx512cd avx512dq avx512f avx512vl"


def saxpy(x, y):
    out = np.empty_like(x)
    for i in range(x.size):
        out[i] = np.floor(x[i]) * 2 + y[i]
    return out


def look_up():
    counter, x = Counter(), np.arange(100) / 3
    function = jit(saxpy, fastmath=True)
    assert np.array_equal(function(x, x), np.floor(x) * 2 + x)
    return counter.compiles, function.entry(x, x)


def instructions(entry, tmp_path):
    assert shutil.which("objdump"), "it comes with the compiler that the tests need"
    (tmp_path / "code.o").write_bytes(entry.artifacts["object"])
    text = subprocess.check_output(["objdump", "-d", tmp_path / "code.o"], text=True)
    return set(re.findall(r"\t([a-z]\w+)|(%[yz]mm)", text))


@pytest.mark.parametrize(
    ("description", "best"),
    [
        (V2, "x86-64-v2"),
        (V3, "x86-64-v3"),
        (V3.replace(" movbe", ""), "x86-64-v2"),
        (V4, "x86-64-v4"),
        ("x86_64-apple-darwin penryn +cmov,+cx8,+mmx,+sse,+sse2,-avx,+sse3", "x86-64"),
        ("aarch64 0x41:0xd0c 0x101197fb 0x0 0x0", "armv8-a"),
        ("arm64-apple-darwin24.1.0 apple-m1 ", "armv8-a"),
        ("powerpc64le-unknown-linux-gnu pwr9 ", None),
    ],
)
def test_which_levels_a_cpu_has(description, best, monkeypatch):
    monkeypatch.setattr(processor, "describe", lambda: description)
    assert next(iter(processor.levels()), None) == best


def test_code_keeps_to_its_level_beside_native_code(tmp_path):
    numbas = numba.njit(lambda v: v + 1)
    assert numbas(1) == 2  # numba has chosen its machine by now.
    found = {}
    for level in ["native", *(each for each in processor.levels() if each != "x86-64-v4")]:
        warmjit.configure(cpu=level)
        compiles, entry = look_up()
        assert (compiles, look_up()[0]) == (1, 0)
        words = {word or register for word, register in instructions(entry, tmp_path)}
        has_avx = any(word.startswith("v") for word in words)
        found[level] = ("roundpd" in words or "vroundpd" in words, has_avx, "%ymm" in words)
        assert level == "native" or "%zmm" not in words
    expected = {
        "x86-64": (False, False, False),
        "x86-64-v2": (True, False, False),
        "x86-64-v3": (True, True, True),
    }
    assert found.pop("native")[1] == ("avx" in processor.describe().split())
    assert found == {level: expected[level] for level in found} and numbas(1.5) == 2.5


def test_a_mixed_fleet_shares_and_a_lesser_cpu_never_gets_the_code(monkeypatch):
    warmjit.configure(cpu="x86-64-v2")
    seen = []
    for description in (V4, V3, V2):
        monkeypatch.setattr(processor, "describe", lambda text=description: text)
        seen.append(look_up())
    assert [compiles for compiles, _ in seen] == [1, 0, 0]
    monkeypatch.setattr(processor, "describe", lambda: V2.replace(" popcnt", ""))
    with pytest.warns(WarmjitWarning, match="cannot run x86-64-v2, so code is for x86-64 instead"):
        compiles, entry = look_up()
    assert compiles == 1 and entry.key != seen[0][1].key


def test_threads_ufuncs_and_recursion_at_the_lowest_level(project, forked, cache, tmp_path):
    project.write(
        main="""
        from warmjit import vectorize

        @jit(parallel=True)
        def total(x):
            s = 0.0
            for i in prange(x.size):
                s += math.ceil(x[i])
            return s

        @jit
        def grow(n, x):  # It calls itself with other types, so its object is made a second time.
            if n == 0:
                return 1.0 * x
            return grow(n - 1, x * 1.5)

        halve = vectorize(["float64(float64)"])(lambda v: np.rint(v / 2))
        result = total(np.arange(4) + 0.5), grow(2, 4), halve(np.arange(4.0))
        """
    )
    cold = forked(project.folder, WARMJIT_CPU="x86-64")
    warm = project.run(WARMJIT_CPU="x86-64")
    assert cold.result == warm.result == [10, 9, [0, 0, 1, 2]]
    assert (cold.counts, warm.counts, warm.compilers) == ((3, 0), (0, 3), [])
    stored = [entry_file.decode(path.read_bytes()) for path in cache.rglob("*.entry")]
    words = {word for entry in stored for word, _ in instructions(entry, tmp_path)}
    assert "mulsd" in words and not [word for word in words if word.startswith(("v", "round"))]


def test_an_instruction_that_the_level_lacks_runs_uncached():
    @numba.extending.intrinsic
    def crc(context, value):
        def generate(context, builder, signature, args):
            kind = ir.FunctionType(args[0].type, [args[0].type] * 2)
            function = ir.Function(builder.module, kind, "llvm.x86.sse42.crc32.64.64")
            return builder.call(function, [args[0], args[0].type(0)])

        return value(value), generate

    warmjit.configure(cpu="x86-64-v2")
    expected = jit(lambda v: crc(v))(5)
    warmjit.configure(cpu="x86-64")
    with pytest.warns(WarmjitWarning, match="crc32.64.64, which x86-64 may lack"):
        assert jit(lambda v: crc(v))(5) == expected
