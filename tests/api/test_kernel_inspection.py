"""numba.cuda's members of a kernel, and its functions that compile for other code."""

import ctypes

import numba
import numpy as np
import pytest
from numba import float32, int32, int64
from support.kernels import kernel_of

import warmjit
from warmjit import gpu

VECTOR = np.zeros(4, np.float32)


def test_each_launch_adds_a_signature_with_its_code(cuda_gpu, capsys):
    kernel = kernel_of("out, n", "out[0] = n")
    assert (kernel.signatures, kernel.inspect_asm()) == ([], {})
    kernel[1, 1](VECTOR, 1)
    kernel[1, 1](gpu.device_array(4, np.int32)[::2], np.float32(1))
    assert kernel.signatures == [(float32[::1], int64), (int32[:], float32)]
    first, second = kernel.inspect_asm().values()
    assert "st.global.f32" in first and "st.global.f32" not in second
    assert kernel.inspect_asm("void(float32[::1], int64)") == first
    assert "STG" in kernel.inspect_sass((float32[::1], int64))
    assert kernel.overloads[kernel.signatures[0]].signature == numba.void(float32[::1], int64)
    kernel.inspect_types()
    assert capsys.readouterr().out.count("out[0] = n") == 2


def test_a_declared_signature_has_code_before_any_launch(cuda_gpu):
    kernel = kernel_of("out", "gpu.cg.this_grid().sync()\nout[0] = 1", '"void(float32[:])"')
    assert kernel.specialized and kernel.signatures == [(float32[:],)]
    overload = kernel.overloads[(float32[:],)]
    blocks = overload.max_cooperative_grid_blocks(1024)
    assert overload.cooperative
    with pytest.raises(warmjit.DeviceError, match=f"launch at most {blocks},"):
        kernel[blocks + 1, 1024](VECTOR)


def test_compile_builds_what_a_launch_needs(cuda_gpu):
    kernel = kernel_of("out", "out[0] = 3")
    kernel.compile("void(float32[::1])")
    before, out = warmjit.stats().compiles, VECTOR.copy()
    kernel[1, 1](out)
    assert (out[0], warmjit.stats().compiles) == (3, before)
    with pytest.raises(warmjit.ConfigError, match="has 2 parameters, not 1"):
        kernel.compile("void(float32[:], int64)")


def test_a_specialized_kernel_is_kept_and_can_be_launched(cuda_gpu):
    kernel, out = kernel_of("out, n", "out[0] = n", "launch_bounds=64"), VECTOR.copy()
    special = kernel.specialize(out, 1)
    assert special is kernel.specialize(out, 2) is not kernel.specialize(out, 2.0)
    assert special.specialized and not kernel.specialized
    assert special.get_max_threads_per_block() == 64
    assert [*kernel.get_max_threads_per_block().values()] == [64, 64]
    special[1, 1](out, 7)
    assert out[0] == 7


def test_the_driver_reports_the_resources(real_gpu):
    body = """
        tile, own = gpu.shared.array(100, np.float32), gpu.local.array(1000, np.float32)
        for i in range(n):
            tile[i] = own[i] = i
        gpu.syncthreads()
        out[0] = tile[n // 2] + own[n // 3]
        """
    kernel = kernel_of("out, n", body).specialize(VECTOR, 9)
    assert kernel.get_shared_mem_per_block() == 400
    assert kernel.get_local_mem_per_thread() >= 4000
    assert kernel.get_regs_per_thread() == kernel.entry(VECTOR, 9).report["registers"]
    assert kernel.get_const_mem_size() == 0


def test_vulkan_has_signatures_but_no_resources(vulkan_gpu):
    kernel = kernel_of("out", "out[0] = 1").specialize(VECTOR)
    assert kernel.signatures == [(float32[::1],)]
    with pytest.raises(warmjit.DeviceError, match="only CUDA reports"):
        kernel.get_regs_per_thread()


def test_a_jitted_function_can_be_jitted_again(any_gpu):
    double = gpu.jit(device=True)(gpu.jit(func_or_sig=numba.njit(lambda x: 2 * x)))
    out = VECTOR.copy()
    kernel_of("out", "out[0] = double(4)", double=double)[1, 1](out)
    assert out[0] == 8


def scale(x, by):
    return x * by


def test_a_function_is_exported_in_either_abi():
    ptx, result = gpu.compile(scale, (float32, int32), cc=(8, 0))
    assert result == numba.float64 and ".target sm_80" in ptx
    assert ".visible .func  (.param .b64 func_retval0) scale(" in ptx
    ptx, result = gpu.compile_ptx(scale, "float32(float32, int32)", device=True)
    assert result == float32 and "scale_param_2" in ptx
    (code,), _ = gpu.compile_all(scale, (int32, int32), abi_info={"abi_name": "renamed"})
    assert isinstance(code, bytes) and code[:4] == bytes.fromhex("ed434e7f")


@pytest.mark.parametrize("abi", ["c", "numba"])
@pytest.mark.parametrize("output", ["ptx", "ltoir"])
def test_an_exported_function_can_be_linked_and_called(real_gpu, abi, output):
    signature = "float32(float32, int32)"
    code, _ = gpu.compile_for_current_device(scale, signature, abi=abi, output=output)
    link = gpu.PTXSource(code) if output == "ptx" else gpu.LTOIR(code)
    linked, out = gpu.declare_device("scale", signature, link, abi=abi), VECTOR.copy()
    kernel_of("out", "out[0] = linked(1.5, 3)", linked=linked)[1, 1](out)
    assert out[0] == 4.5


def positive(x):
    assert x > 0
    return x


def test_a_failed_assertion_is_an_exported_functions_status(real_gpu):
    code, _ = gpu.compile_for_current_device(positive, "int32(int32)", abi="numba")
    linked, out = gpu.declare_device("positive", "int32(int32)", gpu.PTXSource(code)), VECTOR.copy()
    kernel = kernel_of("out, x", "out[0] = linked(x)", "debug=True", linked=linked)
    kernel[1, 1](out, 4)
    assert out[0] == 4
    with pytest.raises(RuntimeError, match="status other than 0"):
        kernel[1, 1](out, -4)


def test_only_code_with_an_assertion_can_return_a_status():
    plain, asserting = (
        gpu.compile(each, "int32(int32)", abi="numba")[0] for each in (lambda x: x, positive)
    )
    assert "setp" in asserting and "setp" not in plain


def test_an_exported_kernel_takes_arrays_as_numba_lays_them_out(real_gpu):
    def fill(out, value):
        out[1, 2] = value.imag + out.shape[0]

    ptx, _ = gpu.compile_ptx_for_current_device(fill, "void(float32[:, :], complex64)")
    array = gpu.to_device(np.zeros((3, 8), np.float32))
    address = array.__cuda_array_interface__["data"][0]
    words = [*map(ctypes.c_int64, (0, 0, 12, 4, address, 3, 4, 32, 8))]
    words += [ctypes.c_float(1), ctypes.c_float(5)]
    pointers = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    driver, module, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert not driver.cuModuleLoadData(ctypes.byref(module), ptx.encode())
    assert not driver.cuModuleGetFunction(ctypes.byref(function), module, b"fill")
    assert not driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, pointers, None)
    result = array.copy_to_host()
    assert result[1, 4] == result.sum() == 8


def raises(x):
    raise ValueError("no")


@pytest.mark.parametrize(
    "function, options, words",
    [
        (lambda x: (x, x), {}, "only one number"),
        (raises, {}, "no way to report an exception"),
        (lambda x: None, {"device": False}, "the ABI cannot be 'c'"),
        (lambda x: x, {"output": "cubin"}, "the output cannot be"),
        (lambda x: x, {"abi_info": {"abi_name": "f(){}"}}, "not a name in C"),
        (lambda x: x, {"cc": "new"}, "`cc` cannot be"),
    ],
)
def test_what_cannot_be_exported_is_refused(function, options, words):
    with pytest.raises(warmjit.WarmjitError, match=f"(?s){words}.*Fix: "):
        gpu.compile(function, (int32,), **options)
