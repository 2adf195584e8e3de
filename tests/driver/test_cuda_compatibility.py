"""Which stored code a CUDA GPU runs, which NVRTC compiles for it, and when Vulkan takes over."""

import contextlib
import os
import re
import sys
import types

import numpy as np
import pytest
from support import emulator
from support.kernels import kernel_of

import warmjit
from warmjit import CompileForbidden, ConfigError, WarmjitWarning, gpu
from warmjit._base import host
from warmjit._cache.remote import client
from warmjit._codegen.cuda import clamps
from warmjit._driver import nvrtc_wheels
from warmjit._driver.cuda import compatibility, library, obstacles
from warmjit._driver.nvrtc_wheels import NvrtcWheel
from warmjit._driver.runtime import devices
from warmjit._program.architectures import CudaArch, parse
from warmjit._program.kernel_manifests import CudaManifest
from warmjit._tools.cli import doctor

X = np.arange(8, dtype=np.float32)
DOUBLE = "x[gpu.grid(1)] *= 2"
CLAMP = "x[1] = len(x[:3])\nx[2] = 5 if len(x[:3]) == 3 else 9"
OLD, NEW = NvrtcWheel("12.8.93", "old"), NvrtcWheel("13.0.88", "new")
#: The version of a driver that is newer than any NVRTC.
LATEST = 13990


def manifest(arch, nvrtc, depends_on_scheduling=False):
    built = parse(arch)
    return CudaManifest(
        **dict.fromkeys(["parameters", "layout", "written", "faults"], ()),
        symbol="",
        reserved_bytes=0,
        capability=built.capability,
        suffix=built.suffix,
        nvrtc=nvrtc,
        max_registers=None,
        depends_on_scheduling=depends_on_scheduling,
    )


@pytest.mark.parametrize(
    ("built", "runs"),
    [
        ("sm_80", "75:None 80:cubin 86:cubin 87:ptx 89:cubin 90:ptx 120:ptx"),
        ("sm_86", "80:None 86:cubin 89:cubin"),
        ("sm_87", "86:None 87:cubin 89:ptx"),
        ("sm_70", "72:ptx 75:cubin"),
        ("sm_90a", "89:None 90:cubin 100:None"),
        ("sm_100", "101:ptx 103:cubin 110:ptx"),
        ("sm_100a", "100:cubin 103:None"),
        ("sm_100f", "100:cubin 101:None 103:cubin 110:None 120:None"),
        ("sm_101", "101:cubin 103:None 110:None"),
        ("sm_103f", "100:None 103:cubin"),
        ("sm_120f", "121:cubin"),
    ],
)
def test_what_each_gpu_runs(built, runs):
    for capability, artifact in (each.split(":") for each in runs.split()):
        device = CudaArch(int(capability))
        found = compatibility.runnable_artifact(manifest(built, [12, 9]), device, (13, 0))
        assert str(found) == artifact, device
        assert (parse(built) in [device, *compatibility.substitutes(device)]) == bool(found)


@pytest.mark.parametrize(
    ("nvrtc", "driver", "on_sm_86", "on_sm_90"),
    [
        ([13, 0], (12, 9), None, None),
        ([13, 2], (13, 0), "cubin", None),
        ([12, 9], (12, 2), "cubin", None),
        ([12, 9], (13, 0), "cubin", "ptx"),
        ([13, 0], (13, 0), "cubin", "ptx"),
    ],
)
def test_what_each_driver_runs(nvrtc, driver, on_sm_86, on_sm_90):
    code = manifest("sm_80", nvrtc)
    found = [compatibility.runnable_artifact(code, CudaArch(n), driver) for n in (86, 90)]
    assert found == [on_sm_86, on_sm_90]


def test_threads_that_interact_never_get_another_kind_of_scheduling():
    code = manifest("sm_52", [12, 9], depends_on_scheduling=True)
    found = [compatibility.runnable_artifact(code, CudaArch(n), (13, 0)) for n in (61, 70, 90)]
    assert found == ["ptx", None, None]


def test_substitutes_come_in_order_of_merit():
    found = [*map(str, compatibility.substitutes(CudaArch(103)))]
    assert found[:7] == "sm_103a sm_103f sm_100 sm_100f sm_90 sm_89 sm_88".split()
    assert all(arch.is_indirect for arch in compatibility.substitutes(parse("sm_86-indirect")))


@pytest.fixture
def machine(monkeypatch):
    """Starts an emulated GPU, in a program that has defined no kernel so far."""
    monkeypatch.setattr(devices, "TARGETED", set())
    monkeypatch.setattr(devices, "_kernels", set())
    with contextlib.ExitStack() as stack:
        yield lambda capability, version=LATEST: stack.enter_context(
            emulator.installed(monkeypatch, capability=capability, version=version)
        )


def remove_nvrtc(monkeypatch):
    monkeypatch.setattr(nvrtc_wheels, "installed", tuple)
    monkeypatch.setattr(obstacles, "_loaded", lambda path: None)


def older_driver():
    """The version of a driver that is one major version too old for the installed NVRTC."""
    return nvrtc_wheels.installed()[0].release[0] * 1000 - 920


def build(*arches, body=DOUBLE, options=""):
    return {arch: kernel_of("x", body, options).entry(X, arch=arch) for arch in arches}


def launch(kernel=None):
    """Launch the kernel that doubles, and return how many compiles and hits that took."""
    x, before = X.copy(), warmjit.stats()
    (kernel or kernel_of("x", DOUBLE))[1, 8](x)
    assert (x == 2 * X).all()
    after = warmjit.stats()
    hits = after.disk_hits + after.remote_hits - before.disk_hits - before.remote_hits
    return after.compiles - before.compiles, hits


@pytest.mark.parametrize("reason", ["forbidden", "no NVRTC"])
@pytest.mark.parametrize(
    ("capability", "stored", "best", "artifact"),
    [
        (86, "sm_75 sm_80 sm_89", "sm_80", "cubin"),
        (89, "sm_80 sm_86 sm_87", "sm_86", "cubin"),
        (87, "sm_80", "sm_80", "ptx"),
        (120, "sm_75 sm_80 sm_90a", "sm_80", "ptx"),
    ],
)
def test_a_launch_that_cannot_compile_runs_the_best_stored_code(
    machine, monkeypatch, reason, capability, stored, best, artifact
):
    entries, driver = build(*stored.split()), machine(capability)
    if reason == "forbidden":
        warmjit.configure(forbid_compile=True)
    else:
        remove_nvrtc(monkeypatch)
    assert launch() == (0, 1)
    assert driver.images == [entries[best].artifacts[artifact]]


def test_a_launch_that_can_compile_takes_only_code_for_its_own_capability(machine):
    entries, driver = build("sm_80", "sm_90a"), machine(90)
    kernel = kernel_of("x", DOUBLE)
    assert launch(kernel) == (0, 1) and driver.images == [entries["sm_90a"].cubin]
    assert ".target sm_90\n" in kernel.entry(X, arch="sm_90").ptx
    machine(86)
    assert launch() == (1, 0)


def test_a_launch_takes_another_nvrtcs_code_only_as_a_last_resort(machine, monkeypatch):
    build("sm_90")
    machine(90)
    wheel = nvrtc_wheels.chosen(CudaArch(90))
    monkeypatch.setattr(nvrtc_wheels, "installed", lambda: [wheel._replace(version="13.99")])
    warmjit.configure(forbid_compile=True)
    assert launch() == (0, 1)
    warmjit.configure(forbid_compile=False)
    assert launch() == (1, 0)


def test_a_substitute_is_for_the_same_kind_of_launch_and_the_same_guards(machine):
    body, x = "out[0] = x[1]\nout[1] = x[0]", np.array([1.0, 2.0])
    kernel_of("out, x", body).entry(x.copy(), x, arch="sm_80")
    kernel_of("out, x", body).entry(x, x, arch="sm_80-indirect")
    machine(86)
    warmjit.configure(forbid_compile=True)
    kernel, counts = kernel_of("out, x", body), gpu.to_device(np.ones(3, np.uint32))
    with pytest.raises(CompileForbidden):
        kernel[1, 1](x, x)
    kernel.indirect(counts, block=1)(x, x)
    assert x.tolist() == [2, 2]


@pytest.mark.parametrize("place", ["layer", "folder", "web"])
def test_a_substitute_is_found_in_a_layer_or_a_remote(
    machine, cache, tmp_path, monkeypatch, request, place
):
    if place == "web":
        request.getfixturevalue("web")
    elif place == "folder":
        monkeypatch.setenv("WARMJIT_REMOTE", str(tmp_path / "shared"))
    build("sm_80")
    client.flush()
    layers = [cache] if place == "layer" else []
    warmjit.configure(cache_dir=tmp_path / "other", layers=layers, forbid_compile=True)
    machine(89)
    assert launch() == (0, 1)


@pytest.mark.parametrize(("capability", "stored"), [(80, "sm_86"), (100, "sm_90a")])
def test_code_that_a_gpu_cannot_run_is_a_miss(machine, capability, stored):
    build(stored)
    driver = machine(capability)
    warmjit.configure(forbid_compile=True)
    with pytest.raises(CompileForbidden):
        launch()
    assert driver.images == []


def test_code_that_the_driver_cannot_run_is_never_loaded(machine):
    driver, kernel = machine(90, older_driver()), kernel_of("x", DOUBLE, "target='cuda'")
    assert kernel.entry(X, arch="sm_90").cubin
    with pytest.raises(ConfigError, match=r"driver runs CUDA .*\nFix: update the driver"):
        launch(kernel)
    assert driver.images == []


def test_ptx_fixes_the_rounding_and_keeps_the_limit_on_registers(machine):
    body = "x[0] = np.float32(x[1] * x[2]) + math.erf(x[3]) - math.pow(x[4], 0.3)"
    build("sm_80", body=body, options="max_registers=40")
    driver = machine(120)
    warmjit.configure(forbid_compile=True)
    kernel_of("x", body, "max_registers=40")[1, 1](X.copy())
    (image,) = driver.images
    assert b")\n.maxnreg 40\n{" in image
    # An assembler may fuse only those products and sums that name no rounding.
    roundings = re.findall(rb"\t(?:add|sub|mul)(\S*)\.f(?:32|64)", image)
    assert roundings and all(each.startswith(b".r") for each in roundings)


def test_a_clamp_is_hidden_from_a_driver_that_would_get_it_wrong(machine, monkeypatch):
    plain = build("sm_80", body=CLAMP)["sm_80"].artifacts["ptx"]
    driver = machine(90)
    monkeypatch.setattr(
        clamps, "has_bug", lambda version, arch: (version, arch) == ((13, 99), "sm_90")
    )
    warmjit.configure(forbid_compile=True)
    kernel_of("x", CLAMP)[1, 1](X.copy())
    assert [bool(re.search(rb"max\.s32.* 0;", each)) for each in (plain, *driver.images)] == [1, 0]


@pytest.mark.parametrize(
    "body", [DOUBLE, CLAMP, "x[gpu.laneid] = gpu.shfl_xor_sync(255, x[gpu.laneid], 1)"]
)
def test_a_real_gpu_gives_the_same_results_from_older_ptx(real_gpu, body, tmp_path):
    device = devices.at("cuda")
    is_too_new = nvrtc_wheels.chosen(CudaArch(75)).release > device.cuda_version
    own, other = X.copy(), X.copy()
    kernel_of("x", body, "max_registers=32")[1, 8](own)
    warmjit.configure(cache_dir=tmp_path / "other")
    build("sm_75", body=body, options="max_registers=32")
    warmjit.configure(forbid_compile=True)
    kernel = kernel_of("x", body, "max_registers=32")
    if device.arch.capability < 75 or (is_too_new and device.arch.capability > 75):
        with pytest.raises(CompileForbidden):
            kernel[1, 8](other)
    else:
        kernel[1, 8](other)
        assert (own == other).all() and (own != X).any()


@pytest.mark.parametrize(
    ("arch", "driver", "wanted"),
    [
        ("sm_90", (13, 0), NEW),
        ("sm_90", (12, 4), OLD),
        ("sm_90", None, OLD),
        ("sm_70", (13, 0), OLD),
        ("sm_110", (13, 0), NEW),
        ("sm_100f", None, NEW),
        ("sm_150", None, NEW),
    ],
)
def test_of_two_wheels_the_one_that_suits_is_chosen(monkeypatch, arch, driver, wanted):
    monkeypatch.setattr(nvrtc_wheels, "installed", lambda: (OLD, NEW))
    monkeypatch.setattr(library, "installed_version", lambda: driver)
    assert nvrtc_wheels.chosen(parse(arch)) == wanted


def test_the_table_of_architectures_promises_nothing_that_nvrtc_lacks():
    for wheel in nvrtc_wheels.installed():
        known = [CudaArch(each) for each in nvrtc_wheels.FIRST_RELEASE]
        promised = {arch.sm for arch in known if nvrtc_wheels.supports(wheel.release, arch)}
        assert "sm_90" in promised and promised <= {*obstacles._loaded(wheel.library)[1]}


@pytest.mark.parametrize(
    ("platform", "libraries"),
    [
        ("linux", ["cuda_nvrtc/lib/libnvrtc.so.12", "cu13/lib/libnvrtc.so.13"]),
        ("win32", ["cuda_nvrtc/bin/nvrtc64_120_0.dll", "cu13/bin/x86_64/nvrtc64_130_0.dll"]),
    ],
)
def test_the_wheels_are_found_on_each_platform(tmp_path, monkeypatch, platform, libraries):
    paths = [tmp_path / "nvidia" / each for each in libraries]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    for name in ("_cu11-11.8.89", "_cu12-12.6.77", "-13.0.48"):
        (tmp_path / f"nvidia_cuda_nvrtc{name}.dist-info").mkdir()
    package = types.ModuleType("nvidia")
    package.__spec__ = types.SimpleNamespace(submodule_search_locations=[str(tmp_path / "nvidia")])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "nvidia", package)
        patch.setattr(sys, "platform", platform)
        found = nvrtc_wheels.installed.__wrapped__()
    assert found == (("12.6.77", str(paths[0])), ("13.0.48", str(paths[1])))


#: A GPU, its driver and the installed wheels; what is wrong with them; and the fix.
OBSTACLES = [
    (
        90,
        12040,
        [NEW],
        "runs CUDA 12.4, and not the code of NVRTC 13.0",
        "580 or later, or.*cuda12",
    ),
    (61, 13000, [NEW], "NVRTC 13.0 cannot compile for this GPU, sm_61", "install.*`cuda12`"),
    (121, 13000, [OLD], "NVRTC 12.8 cannot compile for this GPU, sm_121", "install.*`cuda`"),
    (121, 12090, [OLD], "NVRTC 12.8 cannot compile", "upgrade NVRTC.*nvidia-cuda-nvrtc-cu12"),
    (37, 11040, [OLD], "this GPU is sm_37", "use a newer GPU"),
    (70, 11080, [OLD], "kernels need CUDA 12", "update the driver to release 525"),
]


@pytest.fixture
def wheels(monkeypatch):
    """Pretends that some wheels are installed. They can be asked about, but cannot compile."""

    def loaded(path):
        if path:
            return {"old": ((12, 8), ["sm_61", "sm_90"]), "new": ((13, 0), ["sm_90"])}[path]

    monkeypatch.setattr(obstacles, "_loaded", loaded)
    return lambda found: monkeypatch.setattr(nvrtc_wheels, "installed", lambda: found)


@pytest.fixture
def beside_vulkan(machine):
    if not gpu.is_available("vulkan") and not os.environ.get("NEEDS_VULKAN"):
        pytest.skip("needs wgpu and a Vulkan driver")
    return machine


@pytest.mark.parametrize(("capability", "version", "found", "what", "fix"), OBSTACLES)
def test_a_gpu_that_can_run_nothing_gives_way_to_vulkan(
    beside_vulkan, wheels, capability, version, found, what, fix
):
    beside_vulkan(capability, version)
    wheels(found)
    with pytest.warns(WarmjitWarning, match=f"run on Vulkan .*{what}.*\nFix: .*For CUDA, .*{fix}"):
        assert launch() == (1, 0)
    assert gpu.capabilities().backend == "vulkan" and gpu.is_available("cuda")


@pytest.mark.parametrize(("capability", "version", "found", "what", "fix"), OBSTACLES)
def test_the_doctor_reports_a_gpu_that_nothing_can_be_compiled_for(
    machine, wheels, command, monkeypatch, capability, version, found, what, fix
):
    machine(capability, version)
    wheels(found)
    monkeypatch.setattr(doctor, "_nvrtc_version", lambda: found[0].version)
    first, _ = command("doctor", "--json", status=1)["faults"]
    assert re.match(f"cuda:0: .*{what}.*\nFix: .*{fix}.*\nOr .*WARMJIT_GPU=vulkan", first)
    warmjit.configure(gpu="vulkan")
    assert first in command("doctor", "--json")["hints"]


def test_without_nvrtc_the_doctor_names_the_extra_that_suits(machine, monkeypatch, command):
    machine(90, 12040)
    remove_nvrtc(monkeypatch)
    monkeypatch.setattr(doctor, "_nvrtc_version", lambda: None)
    text = command("doctor")
    assert "`cuda12`" in text and "[cuda]" not in text


@pytest.mark.parametrize("place", ["cache", "cache, before any kernel", "layer", "remote"])
def test_a_gpu_with_an_entry_that_it_can_run_is_kept(
    beside_vulkan, monkeypatch, cache, tmp_path, place
):
    if place == "remote":
        monkeypatch.setenv("WARMJIT_REMOTE", str(tmp_path / "shared"))
    build("sm_80")
    client.flush()
    if place in ("layer", "remote"):
        warmjit.configure(cache_dir=tmp_path / "other", layers=[cache] * (place == "layer"))
    elif place != "cache":
        devices._kernels.clear()
    beside_vulkan(86)
    remove_nvrtc(monkeypatch)
    assert gpu.capabilities().backend == "cuda" and launch() == (0, 1)


@pytest.mark.parametrize("stored", ["for a newer GPU", "for another kernel", "by another warmjit"])
def test_other_entries_do_not_keep_a_gpu(beside_vulkan, monkeypatch, stored):
    if stored == "for another kernel":
        gpu.jit(lambda x: None).entry(X, arch="sm_86")
        devices._kernels.clear()
    else:
        build("sm_89" if stored == "for a newer GPU" else "sm_86")
    if stored == "by another warmjit":
        monkeypatch.setattr(host, "own_compiler", lambda target: "9.9")
    beside_vulkan(86)
    remove_nvrtc(monkeypatch)
    with pytest.warns(WarmjitWarning, match="needs NVRTC, which is missing"):
        assert launch() == (1, 0)


@pytest.mark.parametrize("why", ["chosen", "targeted", "no Vulkan"])
def test_a_gpu_that_is_kept_says_why_it_cannot_compile(machine, wheels, monkeypatch, why):
    machine(61, 13000)
    wheels([NEW])
    if why == "chosen":
        gpu.use("cuda")
    elif why == "no Vulkan":
        monkeypatch.setitem(sys.modules, "wgpu", None)
    kernel = kernel_of("x", DOUBLE, "target='cuda'" if why == "targeted" else "")
    assert gpu.capabilities().backend == "cuda"
    with pytest.raises(ConfigError, match=r"for this GPU, sm_61\.\nFix: .*cuda12") as error:
        launch(kernel)
    assert ("Vulkan" in str(error.value)) == (why != "targeted")


def test_each_installed_wheel_compiles_for_a_driver_of_its_own_version(machine):
    for wheel in nvrtc_wheels.installed():
        machine(90, 1000 * wheel.release[0])
        warmjit.configure(disable=True)
        kernel = kernel_of("x", DOUBLE)
        assert launch(kernel) == (1, 0)
        assert f"V{wheel.version}" in kernel.entry(X).ptx
    assert gpu.capabilities().backend == "cuda"
