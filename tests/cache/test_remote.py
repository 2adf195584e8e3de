"""The remote: S3, HTTP and a folder, with outages and tampering."""

import base64
import os
import shutil
import signal
import socket
import stat
import sys
import threading
import time

import pytest
from support import servers
from support.caches import COMPILED, FETCHED, HIT, kernel
from support.compare import Counter
from support.project import python

import warmjit
from warmjit import WarmjitWarning
from warmjit._base import errors
from warmjit._cache import entry_file, journal, signing
from warmjit._cache.remote import client
from warmjit._driver import nvrtc_wheels


def another_machine(cache):
    """Finish the uploads, and go on as a machine whose cache folder is empty."""
    client.flush()
    shutil.rmtree(cache)
    errors._said.clear()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir(0o755)
    monkeypatch.setenv("WARMJIT_REMOTE", str(tmp_path / "shared"))
    monkeypatch.setenv("WARMJIT_REMOTE_TIMEOUT", "60")
    return tmp_path / "shared"


@pytest.mark.parametrize("kind", ["bucket", "web", "folder"])
def test_a_hit_fills_the_local_cache_and_needs_no_nvrtc(kind, request, cache, monkeypatch):
    request.getfixturevalue(kind)
    assert [kernel(0), kernel(1)] == [COMPILED] * 2
    another_machine(cache)
    assert [kernel(0), kernel(0)] == [FETCHED, HIT]
    # Without NVRTC's version the entry's name cannot be guessed, so the remote must be listed.
    monkeypatch.setattr(nvrtc_wheels, "installed", tuple)
    warmjit.configure(forbid_compile=True)
    assert [kernel(1), kernel(1)] == [FETCHED, HIT]


def test_the_bucket_is_laid_out_like_a_folder(bucket, cache):
    kernel()
    client.flush()
    (path,) = cache.rglob("*.entry")
    assert bucket.objects() == {f"team/cache/{path.relative_to(cache)}": path.read_bytes()}


@pytest.mark.parametrize(("setting", "again"), [("remote_readonly", HIT), ("readonly", FETCHED)])
def test_a_pull_request_uploads_nothing(bucket, cache, setting, again):
    kernel(0)
    another_machine(cache)
    before = bucket.objects()
    warmjit.configure(**{setting: True})
    assert [kernel(0), kernel(0), kernel(1)] == [FETCHED, again, COMPILED]
    client.flush()
    assert bucket.objects() == before


def test_a_damaged_object_is_replaced(bucket, cache):
    kernel()
    another_machine(cache)
    ((key, data),) = bucket.objects().items()
    bucket.put(key, data[:-5])
    with pytest.warns(WarmjitWarning, match=f"{bucket.url}/entries/.*checksum"):
        assert kernel() == COMPILED
    another_machine(cache)
    assert kernel() == FETCHED


def test_an_entry_that_was_tampered_with_is_refused(bucket, cache, tmp_path):
    public = signing.generate(tmp_path / "ours")
    signing.generate(tmp_path / "theirs")
    warmjit.configure(signing_key=tmp_path / "ours", trusted_keys=public)
    kernel(1), client.flush()
    (other,) = bucket.objects().values()
    kernel(0)
    another_machine(cache)
    ((key, good),) = [(key, data) for key, data in bucket.objects().items() if data != other]
    warmjit.configure(signing_key=None)
    assert kernel(0) == FETCHED
    unsigned = entry_file.encode(entry_file.decode(good))
    for forged, said in [
        (entry_file.with_checksum(good[:-16].replace(b"\x7fELF", b"\x7fELG")), "altered"),
        (unsigned, "no trusted key"),
        (signing.sign(unsigned, str(tmp_path / "theirs")), "no trusted key"),
        (other, "another key"),
    ]:
        another_machine(cache)
        bucket.put(key, forged)
        with pytest.warns(WarmjitWarning, match=said):
            assert kernel(0) == COMPILED
        client.flush()
        assert bucket.objects()[key] == forged  # A process that cannot sign uploads nothing.


def test_a_server_that_stops_costs_one_timeout(bucket, monkeypatch):
    waits, within = [], client._call_with_timeout
    monkeypatch.setattr(
        client, "_call_with_timeout", lambda s, work: waits.append(s) or within(s, work)
    )
    warmjit.configure(remote_timeout=0.3)
    bucket.server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.warns(WarmjitWarning, match="took too long") as said:
            assert [kernel(n) for n in (0, 1, 2, 0)] == [COMPILED] * 3 + [HIT]
            client.flush()
    finally:
        bucket.server.process.send_signal(signal.SIGCONT)
    assert (len(said), waits) == (1, [client._START_TIMEOUT, 0.3])


def test_a_missing_bucket_or_server_costs_one_warning(bucket, monkeypatch):
    warmjit.configure(remote="s3://absent")
    with pytest.warns(WarmjitWarning, match="s3://absent: .*no such bucket"):
        assert kernel(0) == COMPILED
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        warmjit.configure(remote=None)
        with pytest.warns(WarmjitWarning, match="refused") as said:
            assert [kernel(1), kernel(2)] == [COMPILED] * 2
    assert len(said) == 1


def test_slow_answers_use_up_the_one_timeout(web):
    warmjit.configure(remote_timeout=0.5, remote_readonly=True)
    web.before = lambda method: time.sleep(0.2)
    with pytest.warns(WarmjitWarning, match="took too long"):
        assert [kernel(n) for n in range(5)] == [COMPILED] * 5
    assert len(web.requests) <= 3


def test_a_workers_slow_uploads_use_up_one_timeout(web, monkeypatch):
    monkeypatch.setattr(journal, "may_end_abruptly", lambda: True)
    warmjit.configure(remote_timeout=3, upload_timeout=1)
    web.before = lambda method: method == "PUT" and time.sleep(0.3)
    with pytest.warns(WarmjitWarning, match="took too long"):
        assert [kernel(n) for n in range(5)] == [COMPILED] * 5
    assert sum(path.endswith(".entry") for path in web.files) <= 2


def test_uploads_do_not_hold_the_program_up_and_a_flush_is_bounded(web):
    go, counter = threading.Event(), Counter()
    web.before = lambda method: method == "PUT" and go.wait() and None
    warmjit.configure(upload_timeout=0.2)
    try:
        assert [kernel(0), kernel(1)] == [COMPILED] * 2
        with pytest.warns(WarmjitWarning, match="took too long. So new entries are not uploaded"):
            client.flush()
    finally:
        go.set()
    assert counter.store_errors == 2


def test_refused_uploads_leave_hits_working(web, cache):
    kernel(0)
    another_machine(cache)
    web.before = lambda method: method == "PUT" and 403
    with pytest.warns(WarmjitWarning, match="WARMJIT_REMOTE_READONLY") as said:
        assert kernel(1) == COMPILED
        client.flush()
        assert [kernel(2), kernel(0)] == [COMPILED, FETCHED]
    assert len(said) == 1


@pytest.mark.parametrize("status", [400, 401, 500])
@pytest.mark.parametrize("kind", ["http", "s3"])
def test_credentials_reach_the_server_and_no_message(
    web, cache, command, monkeypatch, kind, status
):
    for name, value in servers.s3_variables(web.url).items():
        monkeypatch.setenv(name, value)
    url = f"{web.url.replace('//', '//me:DUMMY%2FPASSWORD@')}/a?sig=DUMMYQUERY"
    warmjit.configure(remote=url if kind == "http" else "s3://bucket")
    web.before = lambda method: status
    with pytest.warns(WarmjitWarning, match="the remote cache failed") as said:
        assert kernel() == COMPILED
    sent, login = web.requests[0][2], base64.b64encode(b"me:DUMMY/PASSWORD").decode()
    assert sent == f"Basic {login}" if kind == "http" else "DUMMYKEYID" in sent
    outputs = [str(said[0].message), command("stats"), str(command("stats", "--json"))]
    outputs += [path.read_text("latin-1") for path in cache.rglob("*") if path.is_file()]
    assert not any(secret in text for text in outputs for secret in ("DUMMY", login))


def test_a_shared_folder_is_as_readable_as_its_top_and_must_be_trusted(folder, cache):
    kernel()
    another_machine(cache)
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")} == {0o755, 0o644}
    folder.chmod(0o777)
    with pytest.warns(WarmjitWarning, match="chmod -R go-w"):
        assert kernel() == COMPILED


def test_a_folder_that_is_not_mounted_is_not_created(folder):
    warmjit.configure(remote=folder / "not" / "mounted")
    with pytest.warns(WarmjitWarning, match="no such folder"):
        assert kernel() == COMPILED
    client.flush()
    assert not [*folder.iterdir()]


def test_a_folder_that_hangs_times_out(folder, monkeypatch):
    go, real = threading.Event(), os.open

    def hang(path, *args, **options):
        if str(folder) in str(path):
            go.wait()
        return real(path, *args, **options)

    monkeypatch.setattr(os, "open", hang)
    warmjit.configure(remote_timeout=0.1)
    try:
        with pytest.warns(WarmjitWarning, match="took too long"):
            assert [kernel(0), kernel(1)] == [COMPILED] * 2
    finally:
        go.set()


def test_a_program_frozen_without_our_hook_is_not_started_as_the_helper(web, monkeypatch):
    monkeypatch.setattr("sys.frozen", True, raising=False)
    with pytest.warns(WarmjitWarning, match=r"(?s)has no Python.*name a folder"):
        assert client.remote_of(warmjit._base.settings.current()).read("entries/a") is None


def test_without_obstore_the_warning_gives_the_command(web, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sys.path", [folder for folder in sys.path if not os.path.exists(f"{folder}/obstore")]
    )
    with pytest.warns(WarmjitWarning, match=r"install .*'obstore>="):
        assert client.remote_of(warmjit._base.settings.current()).read("entries/a") is None
    assert web.requests == []


FORKS = """
    import multiprocessing, os, warmjit
    from obstore import store

    @gpu.jit(specialize=["n"])
    def fill(n):
        pass

    def work(n):
        before = warmjit.stats()
        fill.entry(n, arch="sm_90")
        after = warmjit.stats()
        return after.compiles - before.compiles, after.remote_hits - before.remote_hits

    # The program's own use of obstore would make it hang in every child.
    list(store.from_url(os.environ["WARMJIT_REMOTE"], client_options={"allow_http": True}).list())
    result = [work(0)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        result += pool.map(work, [1, 2])
    result.append(work(3))
    try:
        os.wait()
    except ChildProcessError:
        result.append("no child")
    """


def test_forked_workers_and_the_exit_all_flush(bucket, project, cache):
    project.write(main=FORKS)
    assert project.run().result == [[1, 0]] * 4 + ["no child"]
    assert len(bucket.objects()) == 4
    shutil.rmtree(cache)
    report = project.run()
    assert (report.result, report.compilers) == ([[0, 1]] * 4 + ["no child"], [])


def test_uploads_survive_forks_closed_descriptors_and_the_exit(web, project):
    project.write(
        main="""
        import atexit, os, warnings
        from warmjit._cache.remote import client

        warnings.simplefilter("ignore", DeprecationWarning)
        build = lambda n: gpu.jit(lambda n: None, specialize=["n"]).entry(n, arch="sm_90")
        build(0)
        alive, parent = os.pipe()
        for _ in range(20):  # Some of these come while the uploads' helper starts.
            if not os.fork():
                os.close(parent), os.read(alive, 1), os._exit(0)
        client.flush()
        os.closerange(3, 256)
        files = [open(f"{n}.txt", "w") for n in range(20)]
        build(1), client.flush()
        for file in files:
            file.write("mine"), file.close()
        atexit.register(build, 2)
        """
    )
    done = python("main.py", cwd=project.folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert {path.read_text() for path in project.folder.glob("*.txt")} == {"mine"}
    assert sum(path.endswith(".entry") for path in web.files) == 3


def test_an_exit_is_not_held_by_a_server_that_hangs(web, project):
    go = threading.Event()
    web.before = lambda method: method == "PUT" and go.wait() and None
    project.write(main="gpu.jit(lambda: None).entry(arch='sm_90'); print('done')")
    try:
        done = python("main.py", cwd=project.folder, WARMJIT_UPLOAD_TIMEOUT="0.5")
    finally:
        go.set()
    assert (done.returncode, done.stdout) == (0, "done\n") and "not uploaded" in done.stderr


@pytest.mark.parametrize(
    ("kind", "cause"), [("bucket", "GPU sm_80 -> sm_90"), ("web", "first time seen")]
)
def test_a_miss_is_compared_with_what_a_store_can_list(kind, cause, request, cache, command):
    request.getfixturevalue(kind)
    kernel(1), kernel(2, "sm_80")
    another_machine(cache)
    warmjit.configure(run="second")
    assert kernel(2) == COMPILED
    client.flush()
    assert command("explain", "--json")["misses"][0]["causes"] == [cause]


def test_an_entry_that_no_trusted_key_signed_is_a_cause(folder, cache, command, tmp_path):
    kernel()
    another_machine(cache)
    public = command("keygen", tmp_path / "key", "--json")["public_key"]
    warmjit.configure(trusted_keys=public, run="second")
    with pytest.warns(WarmjitWarning):
        assert kernel() == COMPILED
    assert "entry was refused: no trusted key has signed it" in command("explain")
