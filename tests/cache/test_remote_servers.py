"""What real servers do: refusals, races, redirects, and the faults of their configuration."""

import gzip
import threading
import time
import tracemalloc

import pytest
from support import servers
from support.caches import end_process, fetch, made, store, with_conditions
from support.compare import Counter

import warmjit
from warmjit import WarmjitWarning
from warmjit._base import settings
from warmjit._cache.remote.transports import make_transport


@pytest.fixture(params=["http", "s3"])
def mock(request, web, monkeypatch):
    """The mock as an HTTP server and as S3. A file has the same path in both."""
    if request.param == "s3":
        for name, value in servers.s3_variables(web.url).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("WARMJIT_REMOTE", "s3://cache")
    return web


def deny_missing_files(server):
    server.instead = lambda r: r.command == "GET" and r.path not in server.files and (403, {}, b"")


def entries_in(server):
    return {path.removeprefix("/cache/") for path in server.files if path.endswith(".entry")}


def test_a_denied_file_is_a_miss(mock, cache):
    deny_missing_files(mock)
    stored = store(cache, 1, 2)
    end_process()
    assert [fetch(each) for each in (made(0), *stored)] == [False, True, True]
    end_process()


def test_a_remote_that_denies_everything_is_reported_once(mock):
    mock.before = lambda method: 403
    assert not fetch(made(0)) and not fetch(made(1))
    with pytest.warns(WarmjitWarning, match="(?s)denied every request.*doctor --remote") as said:
        end_process()
    assert len(said) == 1


@pytest.mark.parametrize("status", [403, 409, 412])
def test_a_refused_overwrite_is_a_success(mock, cache, status):
    store(cache, 0), end_process()
    mock.instead = lambda r: r.command == "PUT" and r.path in mock.files and (status, {}, b"")
    counter = Counter()
    stored = store(cache, 0, 1)
    end_process()
    assert (entries_in(mock), counter.store_errors) == ({each.name for each in stored}, 0)


def test_a_bucket_may_insist_on_conditional_uploads(web, cache, monkeypatch):
    for name, value in servers.s3_variables(web.url).items():
        monkeypatch.setenv(name, value)
    warmjit.configure(remote="s3://cache")
    web.instead = lambda r: r.headers["If-None-Match"] != "*" and (403, {}, b"")
    (entry,) = store(cache, 0)
    end_process()
    assert entries_in(web) == {entry.name}


@pytest.mark.parametrize("honours_conditions", [True, False])
def test_two_jobs_keep_each_others_names(web, honours_conditions):
    both_have_read, lock, waits = threading.Barrier(2), threading.Lock(), [True, True]

    def put_names(request):
        if request.command != "PUT" or not request.path.endswith("/names"):
            return None
        if waits and waits.pop():
            both_have_read.wait(60)
        with lock:
            old, headers = web.files.get(request.path), request.headers
            is_stale = old and (
                headers["If-None-Match"] or headers["If-Match"] != servers.etag(old)
            )
            if honours_conditions and is_stale:
                return 412, {}, b""
            web.files[request.path] = request.body
        return 201, {}, b""

    web.instead = put_names
    entries = [with_conditions(0, {"job": name}) for name in "ab"]

    def job(entry):
        transport = make_transport(settings.current(), 60)
        transport.open(), transport.put(entry.name, entry.data), transport.close()

    threads = [threading.Thread(target=job, args=(entry,)) for entry in entries]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    # Without conditions, the loser's helper puts its line back after the job has ended.
    deadline = time.monotonic() + (0 if honours_conditions else 30)
    while not all(map(fetch, entries)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_reply_needs_no_length(web, cache):
    (entry,) = store(cache, 0)
    end_process()
    web.instead = lambda request: (200, {"Content-Length": None}, web.files[request.path])
    assert fetch(entry)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((301, {}, b"<Code>PermanentRedirect</Code>"), "another region.*set AWS_REGION"),
        ((400, {}, b"the region 'us-east-1' is wrong; expecting 'eu-west-1'"), "set AWS_REGION"),
        ((403, {}, b"<Code>ExpiredToken</Code>"), "not accept the credentials.*renew"),
        ((200, {"Content-Length": None}, b"data"), "no Content-Length.*proxy"),
    ],
)
def test_a_fault_of_s3_is_named(web, monkeypatch, answer, said):
    for name, value in servers.s3_variables(web.url).items():
        monkeypatch.setenv(name, value)
    warmjit.configure(remote="s3://cache")
    web.instead = lambda request: answer
    with pytest.warns(WarmjitWarning, match=f"(?s){said}"):
        assert not fetch(made(0))


@pytest.mark.parametrize("directives", [servers.NGINX_DAV, "dav_methods PUT MKCOL;"])
def test_nginx_gets_its_folders_either_way(tmp_path, cache, command, directives):
    with servers.nginx(tmp_path / "nginx", directives) as server:
        warmjit.configure(remote=f"{server.url}/cache", remote_timeout=60)
        (entry,) = store(cache, 0)
        end_process()
        assert (server.root / "cache" / entry.name).read_bytes() == entry.data


@pytest.mark.parametrize(
    ("directives", "fix"),
    [
        ("dav_methods PUT;", "create_full_put_path on"),
        ("", "dav_methods PUT"),
        ("dav_methods PUT; client_max_body_size 100;", "client_max_body_size"),
    ],
)
def test_a_fault_of_nginx_is_named(tmp_path, cache, directives, fix):
    with servers.nginx(tmp_path / "nginx", directives) as server:
        warmjit.configure(remote=f"{server.url}/cache", remote_timeout=60)
        with pytest.warns(WarmjitWarning, match=fix):
            store(cache, 0), end_process()


@pytest.mark.parametrize(
    ("kind", "variable"),
    [("http", "SSL_CERT_FILE"), ("s3", "SSL_CERT_FILE"), ("s3", "AWS_CA_BUNDLE")],
)
def test_a_private_authority_is_named_and_can_be_trusted(tmp_path, monkeypatch, kind, variable):
    entry = made(0)
    with servers.nginx(tmp_path / "nginx", servers.private_authority(tmp_path)) as server:
        (server.root / "cache" / entry.name).parent.mkdir(parents=True)
        (server.root / "cache" / entry.name).write_bytes(entry.data)
        for name, value in servers.s3_variables(server.url).items():
            monkeypatch.setenv(name, value)
        remote = "s3://cache" if kind == "s3" else f"{server.url}/cache"
        warmjit.configure(remote=remote, remote_timeout=60)
        with pytest.warns(WarmjitWarning, match="(?s)certificate is not trusted.*SSL_CERT_FILE"):
            assert not fetch(entry)
        end_process()
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        assert fetch(entry)


def test_an_http_remote_is_reached_through_the_proxy(web, monkeypatch):
    with servers.http_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        proxy.files[f"{web.url}/cache/{made(0).name}"] = made(0).data
        assert fetch(made(0)) and web.requests == []


def test_a_server_that_trickles_cannot_hold_a_request(web):
    done = threading.Event()

    def trickle(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while not done.wait(0.02):
            request.wfile.write(b".")

    web.instead = trickle
    transport = make_transport(settings.current(), 0.3)
    try:
        with pytest.raises(Exception, match="took too long"):
            transport.open(), transport.get("file")
    finally:
        done.set(), transport.close()


@pytest.mark.parametrize("is_same_server", [True, False])
def test_a_password_follows_redirects_within_its_server(web, is_same_server):
    warmjit.configure(remote=web.url.replace("//", "//user:DUMMY@") + "/old")
    entry = made(0)
    with servers.http_server() as other:
        target = web if is_same_server else other

        def instead(request):
            moved = f"{target.url}{request.path.replace('/old', '/cache')}"
            return request.path.startswith("/old") and (308, {"Location": moved}, b"")

        web.instead = instead
        target.files[f"/cache/{entry.name}"] = entry.data
        assert fetch(entry)
    logins = {login for _, path, login in target.requests if path.startswith("/cache")}
    assert logins == {"Basic dXNlcjpEVU1NWQ==" if is_same_server else None}


def test_a_query_goes_with_every_request(web, cache):
    warmjit.configure(remote=f"{web.url}/cache?sv=1&sig=a%2Bb%3D")
    (entry,) = store(cache, 0)
    end_process()
    assert fetch(entry)
    assert {path.partition("?")[2] for _, path, _ in web.requests} == {"sv=1&sig=a%2Bb%3D"}


@pytest.mark.parametrize("exempt", ["127.0.0.1", "name.invalid, 127.0.0.0/8", "name.invalid,*"])
def test_no_proxy_takes_addresses_and_networks(web, monkeypatch, exempt):
    with servers.http_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", exempt)
        web.files[f"/cache/{made(0).name}"] = made(0).data
        assert fetch(made(0)) and proxy.requests == []


def test_a_compressed_reply_is_unpacked_only_up_to_the_limit(web):
    from warmjit._cache.remote.http_store import HttpStore

    packed = gzip.compress(bytes(64 * 2**20), 1)
    web.instead = lambda request: (200, {"Content-Encoding": "gzip"}, packed)
    client = HttpStore(web.url, None, 60, 1000)
    tracemalloc.start()
    try:
        assert len(client.get("file")) == 1001
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()
