"""Kernels that call the user's own CUDA C or PTX."""

import runpy
import sys

import numpy as np
import pytest
from support.kernels import kernel_of
from support.project import ROOT

import warmjit
from warmjit import gpu
from warmjit._codegen.cuda import nvrtc
from warmjit._driver import nvrtc_wheels
from warmjit._driver.cuda import compatibility
from warmjit._program.architectures import CudaArch
from warmjit._program.kernel_manifests import CudaManifest

TRIPLE = 'extern "C" __device__ float triple(float x) { return 3 * x; }'
TRIPLE_PTX = """
.version 7.0
.target sm_50
.address_size 64
.visible .func (.param .b32 result) triple(.param .b32 x) {
    .reg .f32 %f<2>;
    ld.param.f32 %f0, [x];
    mul.rn.f32 %f1, %f0, 0f40400000;
    st.param.f32 [result], %f1;
    ret;
}
"""
OUT = np.zeros(1, np.float32)
EXAMPLE = ROOT / "examples" / "tensor_cores.py"


def tripler(link, options=""):
    triple = gpu.declare_device("triple", "float32(float32)", link, abi="c")
    return kernel_of("out", "out[0] = triple(out[0])", options, triple=triple)


def result_of(kernel):
    out = np.array([5], np.float32)
    kernel[1, 1](out)
    return out[0]


def test_a_function_in_cuda_c_is_called_and_inlined(cuda_gpu):
    kernel = tripler(gpu.CUSource(TRIPLE))
    assert result_of(kernel) == 15
    assert "call" not in kernel.entry(OUT).ptx


def test_the_code_can_be_an_option_of_the_kernel(cuda_gpu):
    assert result_of(tripler(None, f"link=[gpu.CUSource({TRIPLE!r})]")) == 15


def test_numbas_abi_passes_results_arrays_and_a_status(cuda_gpu):
    code = gpu.CUSource("""extern "C" __device__ int ends(int* result, int* items, long long n) {
        if (n == 0) return 1;
        result[0] = items[0];
        result[1] = items[n - 1];
        items[0] = -1;
        return 0;
    }""")
    ends = gpu.declare_device("ends", "UniTuple(int32, 2)(CPointer(int32), int64)", code)
    body = "out[0], out[1] = ends(items, len(items))"
    out, items = np.zeros(2), np.array([4, 5, 6], np.int32)
    kernel_of("out, items", body, ends=ends)[1, 1](out, items)
    assert (out.tolist(), items.tolist()) == ([4, 6], [-1, 5, 6])
    with pytest.raises(RuntimeError, match="`ends` returned a status other than 0"):
        kernel_of("out, items", body, "debug=True", ends=ends)[1, 1](out, items[:0])


def test_a_function_in_ptx_is_called(real_gpu):
    assert result_of(tripler(gpu.PTXSource(TRIPLE_PTX))) == 15


@pytest.mark.parametrize("kind", ["ltoir", "cubin"])
def test_compiled_code_is_called(real_gpu, tmp_path, kind):
    arch = gpu.capabilities().arch
    wheel = nvrtc_wheels.chosen(CudaArch(int(arch[3:])))
    library = nvrtc.Nvrtc(wheel and wheel.library, "here")
    if kind == "ltoir":
        contents = library.compile_for_linker(TRIPLE, arch, [])
    else:
        contents = library.compile(TRIPLE, arch, ["--relocatable-device-code=true"]).cubin
    (path := tmp_path / f"triple.{kind}").write_bytes(contents)
    assert result_of(tripler(path)) == 15


@pytest.mark.parametrize(
    "code, artifact", [(gpu.CUSource(TRIPLE), "ptx"), (gpu.PTXSource(TRIPLE_PTX), None)]
)
def test_a_newer_gpu_gets_the_ptx_only_if_that_has_all_the_code(code, artifact):
    kernel = tripler(code)
    kernel.entry(OUT, arch="sm_80")
    manifest = CudaManifest(**kernel._table.all()[0].stored.manifest.for_loader)
    assert compatibility.runnable_artifact(manifest, CudaArch(90), (13, 9)) == artifact


@pytest.mark.parametrize("options, mark", [("fastmath=True", ".ftz"), ("lineinfo=True", ".loc")])
def test_options_reach_the_linker(options, mark):
    kernels = (tripler(gpu.CUSource(TRIPLE), each) for each in ("", options))
    assert [mark in each.entry(OUT, arch="sm_90").ptx for each in kernels] == [False, True]


def test_the_limit_on_registers_reaches_the_linker():
    code = gpu.CUSource("""extern "C" __device__ float triple(float x) {
        float v[40];
        #pragma unroll
        for (int i = 0; i < 40; ++i) v[i] = x + i;
        for (int n = 0; n < x; ++n)
            #pragma unroll
            for (int i = 0; i < 40; ++i) v[i] *= v[(i + 1) % 40];
        return v[0];
    }""")
    free, limited = (tripler(code, x).entry(OUT, arch="sm_90") for x in ("", "max_registers=24"))
    assert limited.report["registers"] == 24 < free.report["registers"]


@pytest.mark.parametrize("where", ["declaration", "option"])
def test_the_text_and_the_headers_are_in_the_key_but_the_path_is_not(project, where):
    declared, option = ("'triple.cu'", "") if where == "declaration" else ("None", "'triple.cu'")
    project.write(
        main=f"""
        triple = gpu.declare_device("triple", "float32(float32)", {declared}, abi="c")
        @gpu.jit(link=[{option}])
        def kernel(out):
            out[0] = triple(out[0])
        result = kernel.entry(np.zeros(1, np.float32), arch="sm_90").ptx
        """
    )
    source, header = project.folder / "triple.cu", project.folder / "factor.h"
    source.write_text('#include "factor.h"\n' + TRIPLE.replace("3", "FACTOR"))
    header.write_text("#define FACTOR 3\n")
    assert project.run().counts == (1, 0)
    source.rename(project.folder / "other.cu")
    project.edit("main", "triple.cu", "other.cu")
    header.write_bytes(b"\xef\xbb\xbf#define FACTOR 3\r\n")
    warm = project.run()
    assert (warm.counts, warm.compilers) == ((0, 1), [])
    header.write_text("#define FACTOR 5\n")
    edited = project.run()
    assert edited.counts == (1, 0) and "0f40A00000" in edited.result
    (project.folder / "other.cu").write_text(TRIPLE.replace("3", "7"))
    assert "0f40E00000" in project.run().result


@pytest.mark.parametrize(
    "lines", ['#include "{}"', "/* A note. */ #include <{}>", '#define NAME "{}"\n#include NAME']
)
def test_a_header_that_is_named_by_its_whole_path_is_in_the_key(tmp_path, lines):
    header = tmp_path / "factor.h"
    text = f"{lines.format(header.as_posix())}\n{TRIPLE.replace('3', 'FACTOR')}"
    for factor, bits in ((3, "0f40400000"), (5, "0f40A00000")):
        header.write_text(f"#define FACTOR {factor}\n")
        assert bits in tripler(gpu.CUSource(text)).entry(OUT, arch="sm_90").ptx


@pytest.mark.parametrize("first", ["factor.h", "outer.h"])
def test_a_header_that_the_key_would_miss_is_not_found(tmp_path, monkeypatch, first):
    (tmp_path / "factor.h").write_text("#define FACTOR 3\n")
    monkeypatch.chdir(tmp_path)
    (code := tmp_path / "source" / "triple.cu").parent.mkdir()
    code.with_name("outer.h").write_text('#include "factor.h"\n')
    code.write_text(f'#include "{first}"\n' + TRIPLE.replace("3", "FACTOR"))
    with pytest.raises(warmjit.CompileError, match=r"(?s)factor\.h.*EXTRA_SEARCH_PATHS"):
        tripler(code).entry(OUT, arch="sm_90")


@pytest.mark.parametrize(
    "link, words",
    [
        (None, "cannot be linked:\n.*triple"),
        ([gpu.CUSource(TRIPLE), gpu.CUSource(TRIPLE + " ")], "cannot be linked:\n.*triple"),
        (gpu.CUSource("\n\nnonsense", "mine.cu"), r"mine\.cu\(3\): error"),
        (gpu.PTXSource("nonsense"), "cannot be linked"),
        (gpu.Cubin(b"nonsense"), "cannot be linked"),
    ],
)
def test_wrong_code_is_refused_with_the_tools_own_words(link, words):
    with pytest.raises(warmjit.CompileError, match=f"(?s){words}.*Fix: "):
        tripler(link).entry(OUT, arch="sm_90")


@pytest.mark.parametrize(
    "arguments, words",
    [
        (("f(); g", "void()"), "not a name in C"),
        (("f", "(float32,)"), "has no result"),
        (("f", "void(float32[:])"), "CPointer"),
        (("f", "void()", "missing.cu"), "missing.cu cannot be read"),
        (("f", "void()", "notes.txt"), "a path that ends in .cu"),
    ],
)
def test_a_wrong_declaration_is_refused_where_it_is_made(arguments, words):
    with pytest.raises(warmjit.ConfigError, match=f"(?s)test_linking.py:.*{words}"):
        gpu.declare_device(*arguments)


def test_vulkan_refuses_cuda_code():
    with pytest.raises(warmjit.CompileError, match="CUDA code, which Vulkan cannot run"):
        tripler(gpu.CUSource(TRIPLE)).entry(OUT, arch="vulkan")


def test_a_missing_linker_is_named_with_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(warmjit.ConfigError, match=r"(?s)needs cuda-python.*nvidia-nvjitlink"):
        tripler(gpu.CUSource(TRIPLE)).entry(OUT, arch="sm_90")


def test_the_example_compiles_to_instructions_for_tensor_cores():
    kernel = runpy.run_path(str(EXAMPLE))["relu_of_product"]
    halves = np.zeros((16, 16), np.float16)
    entry = kernel.entry(halves.astype(np.float32), halves, halves, arch="sm_80")
    assert "wmma.mma.sync" in entry.ptx


def test_the_example_multiplies_rightly(real_gpu, capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out == "equal to NumPy: True\n"
