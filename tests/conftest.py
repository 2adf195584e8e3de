import os
import signal

import hypothesis
import pytest
from support import caches, emulator, spirv, zygote
from support.project import ADOPTED_HEADER, HEADER, Project

from warmjit import _errors, _settings, gpu
from warmjit._cache import journal, store

# Folders that tests make must be trusted, and the shell's own settings must not reach a test.
os.umask(0o022)
for name in [name for name in os.environ if name.startswith("WARMJIT_")]:
    del os.environ[name]
# A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Seeded and quick. For a longer search: FUZZ_EXAMPLES=2000 pytest -k generated --hypothesis-seed=1
hypothesis.settings.register_profile(
    "warmjit",
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "30")),
    derandomize="FUZZ_EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("warmjit")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Every test starts on an empty cache of its own."""
    for name in journal.RUN_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WARMJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_settings, "_from_code", {})
    monkeypatch.setattr(_settings, "_known", None)
    monkeypatch.setattr(journal, "_journals", {})
    monkeypatch.setattr(_errors, "_said", set())
    monkeypatch.setattr(store, "REJECTED", {})
    monkeypatch.setattr(_errors, "_show", lambda warning: pytest.fail(str(warning)))
    return tmp_path / "cache"


@pytest.fixture
def project(tmp_path, request):
    """A test that is marked `both_ways` runs again on numba's decorator, adopted."""
    is_adopted = getattr(request, "param", None) == "adopted"
    return Project(tmp_path / "project", ADOPTED_HEADER if is_adopted else HEADER)


@pytest.fixture
def command(capfd):
    return lambda *args, status=0: caches.command(capfd, args, status)


@pytest.fixture
def real_gpu(monkeypatch):
    if not gpu.is_available("cuda"):
        pytest.skip("needs an NVIDIA GPU")
    emulator.keep_sources(monkeypatch)


@pytest.fixture
def emulated_gpu(monkeypatch):
    with emulator.installed(monkeypatch) as driver:
        yield driver


@pytest.fixture
def vulkan_gpu(monkeypatch, tmp_path):
    """The best Vulkan device, or lavapipe where there is no GPU. Child processes get it too."""
    if not gpu.is_available("vulkan") and not os.environ.get("NEEDS_VULKAN"):
        pytest.skip("needs wgpu and a Vulkan driver")
    monkeypatch.setenv("WARMJIT_GPU", "vulkan")
    with spirv.validating(monkeypatch, tmp_path), gpu.use("vulkan"):
        yield


@pytest.fixture(params=["emulated_gpu", "real_gpu"])
def cuda_gpu(request):
    request.getfixturevalue(request.param)


@pytest.fixture(params=["emulated_gpu", "real_gpu", "vulkan_gpu"])
def any_gpu(request):
    """Gives the back end's name."""
    request.getfixturevalue(request.param)
    return "vulkan" if request.param == "vulkan_gpu" else "cuda"


@pytest.fixture(scope="session")
def forked():
    with zygote.started() as run:
        yield run
