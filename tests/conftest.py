import os
import signal

import hypothesis
import pytest
from support import caches, emulator, servers, spirv, zygote
from support.project import ADOPTED_HEADER, HEADER, Project

from warmjit import gpu
from warmjit._base import errors, settings
from warmjit._cache import journal, store
from warmjit._cache.remote import client, jobs
from warmjit._infer import ir
from warmjit._infer.ir import verifier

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
    for name in (*journal.RUN_VARIABLES, *jobs.JOB_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WARMJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(settings, "_from_code", {})
    monkeypatch.setattr(settings, "_known", None)
    monkeypatch.setattr(journal, "_journals", {})
    monkeypatch.setattr(errors, "_said", set())
    monkeypatch.setattr(store, "REJECTED", {})
    monkeypatch.setattr(errors, "_show", lambda warning: pytest.fail(str(warning)))
    return tmp_path / "cache"


@pytest.fixture(autouse=True, scope="session")
def verified_ir():
    """Every kernel that this process compiles is verified, after inference and after each pass."""

    def verify(stage, root):
        try:
            verifier.verify(root, is_rewritten=stage != ir.INFERENCE)
        except verifier.InvalidIr as problem:
            pytest.fail(f"invalid IR after {stage}, {problem}\n\n{root}")

    with ir.observing(verify):
        yield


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


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """No test sees the machine's own credentials or proxy, or another test's remote."""
    for name in os.environ:
        if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_")) or name.upper().endswith(
            "_PROXY"
        ):
            monkeypatch.delenv(name)
    yield
    while client._remotes:
        client._remotes.popitem()[1]._leave_parent()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3") / "log") as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in servers.s3_variables(s3.endpoint).items():
        monkeypatch.setenv(name, value)
    made = servers.Bucket(s3)
    monkeypatch.setenv("WARMJIT_REMOTE", made.url)
    monkeypatch.setenv("WARMJIT_REMOTE_TIMEOUT", "60")  # Only tests of outages may time out.
    monkeypatch.setenv("WARMJIT_UPLOAD_TIMEOUT", "60")
    return made


@pytest.fixture
def web(monkeypatch):
    with servers.http_server() as server:
        monkeypatch.setenv("WARMJIT_REMOTE", f"{server.url}/cache")
        monkeypatch.setenv("WARMJIT_REMOTE_TIMEOUT", "60")
        yield server
