"""Logins to a remote. Each chain of credentials can reach only files and mocks on loopback."""

import hashlib
import json
import os
import sys
import threading

import pytest
from support import servers
from support.caches import end_process, fetch, made, store

import warmjit
from warmjit import ConfigError, WarmjitWarning
from warmjit._cache.remote import helper_process

ENTRY = made(0)


@pytest.fixture(autouse=True)
def sealed(no_cloud, web, tmp_path, monkeypatch):
    """An empty home, no metadata service, and a proxy that stops a request to any other host."""
    with servers.http_server() as proxy:
        proxy.before = lambda method: 403
        variables = {
            "HOME": tmp_path,
            **dict.fromkeys(("http_proxy", "https_proxy"), proxy.url),
            "no_proxy": "127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": proxy.url,
            "AWS_ENDPOINT_URL": web.url,
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), proxy.url[len("http://") :]),
            "GOOGLE_BASE_URL": web.url,
            "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
            "AZURE_MSI_ENDPOINT": proxy.url,
            "AZURE_STORAGE_ENDPOINT": web.url,
            "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        web.instead = lambda request: request.path.endswith("entry") and (200, {}, ENTRY.data)
        yield
        assert proxy.requests == []


def answer_logins(web, answers):
    """Have the mock answer each path that starts with a key of `answers` with that JSON."""
    serve_entry = web.instead

    def instead(request):
        for path, answer in answers.items():
            if request.path.startswith(path):
                return 200, {"Content-Type": "application/json"}, json.dumps(answer).encode()
        return serve_entry(request)

    web.instead = instead


def aws_profile(home, monkeypatch, text):
    (home / ".aws").mkdir(exist_ok=True)
    (home / ".aws/config").write_text(f"[profile team]\nregion = eu-west-1\n{text}")
    monkeypatch.setenv("AWS_PROFILE", "team")
    warmjit.configure(remote="s3://bucket")


def test_an_aws_profile_gives_its_key_and_region(web, tmp_path, monkeypatch):
    aws_profile(tmp_path, monkeypatch, "aws_access_key_id = DUMMYID\naws_secret_access_key = DUMMY")
    assert fetch(ENTRY)
    assert "Credential=DUMMYID/" in web.requests[0][2] and "/eu-west-1/" in web.requests[0][2]


def test_aws_sso_is_used_and_a_missing_login_is_named(web, tmp_path, monkeypatch):
    start = f"{web.url}/start"
    text = f"sso_start_url = {start}\nsso_region = eu-west-1\nsso_account_id = 1\nsso_role_name = r"
    aws_profile(tmp_path, monkeypatch, text)
    with pytest.warns(WarmjitWarning, match="aws sso login"):
        assert not fetch(ENTRY)
    end_process()
    login = tmp_path / f".aws/sso/cache/{hashlib.sha1(start.encode()).hexdigest()}.json"
    login.parent.mkdir(parents=True)
    login.write_text(json.dumps({"accessToken": "DUMMY", "expiresAt": "2100-01-01T00:00:00Z"}))
    role = {"accessKeyId": "DUMMYSSO", "secretAccessKey": "DUMMY", "sessionToken": "DUMMY"}
    answer_logins(web, {"/federation": {"roleCredentials": role | {"expiration": 4 * 10**12}}})
    assert fetch(ENTRY)
    assert "Credential=DUMMYSSO/" in web.requests[-1][2]


def test_a_profile_without_boto3_gives_the_command(tmp_path, monkeypatch):
    import obstore

    (tmp_path / "packages").mkdir()
    (tmp_path / "packages/obstore").symlink_to(os.path.dirname(obstore.__file__))
    others = [folder for folder in sys.path if not os.path.exists(f"{folder}/boto3")]
    monkeypatch.setattr("sys.path", [*others, str(tmp_path / "packages")])
    aws_profile(tmp_path, monkeypatch, "")
    with pytest.warns(WarmjitWarning, match="(?s)boto3 is not installed.*Fix: .*install"):
        assert not fetch(ENTRY)


@pytest.fixture
def https(web, tmp_path, monkeypatch):
    """The URL of the mock behind TLS, without which Google's library impersonates nobody."""
    directives = f"{servers.private_authority(tmp_path)} location / {{ proxy_pass {web.url}; }}"
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with servers.nginx(tmp_path / "nginx", directives) as server:
        yield server.url


def test_googles_workload_identity_as_github_actions_sets_it_up(web, https, tmp_path, monkeypatch):
    account = "/v1/projects/-/serviceAccounts/ci@dummy.invalid:generateAccessToken"
    description = {
        "type": "external_account",
        "audience": "//iam.invalid/projects/1/locations/global/workloadIdentityPools/p/providers/g",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{web.url}/sts",
        "service_account_impersonation_url": f"{https}{account}",
        "credential_source": {
            "url": f"{web.url}/oidc",
            "headers": {"Authorization": "Bearer DUMMYRUNNER"},
            "format": {"type": "json", "subject_token_field_name": "value"},
        },
    }
    (tmp_path / "google.json").write_text(json.dumps(description))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
    answers = {
        "/oidc": {"value": "DUMMYOIDC"},
        "/sts": {"access_token": "DUMMYSTS", "expires_in": 3600},
        account: {"accessToken": "DUMMYGOOGLE", "expireTime": "2100-01-01T00:00:00Z"},
    }
    answer_logins(web, answers)
    warmjit.configure(remote="gs://bucket")
    assert fetch(ENTRY)
    assert [path for _, path, _ in web.requests[:-1]] == [*answers]
    assert web.requests[-1][2] == "Bearer DUMMYGOOGLE"


@pytest.mark.skipif(os.name == "nt", reason="the mock of `az` is a shell script")
def test_azures_default_chain_finds_the_login_of_its_command(web, tmp_path, monkeypatch):
    login = json.dumps({"accessToken": "DUMMYAZURE", "expires_on": 4 * 10**9})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho '{login}'\n")
    (tmp_path / "az").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    warmjit.configure(remote="az://container")
    assert fetch(ENTRY)
    assert [login for _, _, login in web.requests] == ["Bearer DUMMYAZURE"]


def test_a_token_reaches_the_server_and_no_output(web, cache, command, monkeypatch):
    monkeypatch.setenv("WARMJIT_REMOTE_TOKEN", "DUMMYTOKEN")
    store(cache, 1), end_process()
    web.before = lambda method: 401
    with pytest.warns(WarmjitWarning, match="not accept the credentials") as said:
        assert not fetch(ENTRY)
    outputs = [str(said[0].message), command("stats"), command("push", status=2)]
    outputs += [str(command("doctor", "--remote", "--json", status=1))]
    outputs += [path.read_text("latin-1") for path in cache.rglob("*") if path.is_file()]
    assert {login for _, _, login in web.requests} == {"Bearer DUMMYTOKEN"}
    assert not any("DUMMY" in text for text in outputs + [path for _, path, _ in web.requests])


@pytest.mark.parametrize("is_same_server", [True, False])
def test_a_token_follows_no_redirect(web, cache, is_same_server):
    warmjit.configure(remote_token="DUMMYTOKEN")
    with servers.http_server() as other:
        target = web if is_same_server else other
        target.files["/moved"] = ENTRY.data
        moved = (307, {"Location": f"{target.url}/moved"}, b"")
        web.instead = lambda request: request.path != "/moved" and moved
        assert fetch(ENTRY)
        with pytest.warns(WarmjitWarning, match="redirected an upload"):
            store(cache, 1), end_process()
    assert [each for each in target.requests if each[1] == "/moved"] == [("GET", "/moved", None)]


def test_a_malformed_token_is_refused_and_not_shown():
    with pytest.raises(ConfigError, match="without `Bearer`") as refusal:
        warmjit.configure(remote_token="Bearer DUMMYTOKEN")
    assert "DUMMY" not in str(refusal.value)


def test_a_switch_that_is_off_does_not_hide_a_profile(web, tmp_path, monkeypatch):
    aws_profile(tmp_path, monkeypatch, "aws_access_key_id = DUMMYID\naws_secret_access_key = DUMMY")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "false")
    assert fetch(ENTRY)
    assert "Credential=DUMMYID/" in web.requests[0][2]


def test_boto3_without_credentials_is_named(web):
    warmjit.configure(remote="s3://bucket")
    with pytest.warns(WarmjitWarning, match="no credentials were found"):
        assert not fetch(ENTRY)
    assert web.requests == []


def opened(url):
    """Return the helper's client for a URL. Making it sends no request."""
    server = helper_process._Server(-1)
    server.open(url, None, 1.0, 1000, [])
    return server.backend


@pytest.mark.parametrize(
    ("url", "region"),
    [
        ("s3://bucket", "eu-west-1"),
        ("https://s3.us-west-2.amazonaws.com/bucket", "us-west-2"),
        ("https://bucket.s3.us-west-2.amazonaws.com/cache", "us-west-2"),
        ("https://dummy.r2.cloudflarestorage.com/bucket", "auto"),
    ],
)
def test_a_region_in_the_url_wins_over_the_profiles(tmp_path, monkeypatch, url, region):
    aws_profile(tmp_path, monkeypatch, "aws_access_key_id = DUMMYID\naws_secret_access_key = DUMMY")
    assert opened(url)._store.config["region"] == region


@pytest.mark.parametrize("host", ["dummy.z6.web.core.windows.net", "dummy.elb.amazonaws.com"])
def test_a_web_server_in_a_clouds_domain_is_no_object_store(host, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert type(opened(f"https://{host}/cache")).__name__ == "HttpStore"


def test_a_login_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(helper_process, "START_TIMEOUT", 0.05)
    (replies, end), done = os.pipe(), threading.Event()
    monkeypatch.setattr(helper_process._Server, "open", lambda self: done.wait(5))
    try:
        helper_process._Server(end).answer("open")
        assert helper_process.receive(replies) == (False, "the login took too long")
    finally:
        done.set(), os.close(replies), os.close(end)
