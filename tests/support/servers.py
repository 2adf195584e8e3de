"""Servers on loopback: moto's S3, nginx and Azurite in processes of their own, and a mock."""

import base64
import contextlib
import datetime
import http.server
import ipaddress
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
import zlib
from types import SimpleNamespace

import pytest

_LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"
SECRETS = {
    "AWS_ACCESS_KEY_ID": "DUMMYKEYID",
    "AWS_SECRET_ACCESS_KEY": "DUMMYSECRET",
    "AWS_SESSION_TOKEN": "DUMMYTOKEN",
}


def s3_variables(endpoint):
    """Return variables with which an S3 client looks for no credentials and for no other host."""
    return SECRETS | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextlib.contextmanager
def s3_server(log):
    """Run moto's S3 server, with its output in the file `log`. Yield its process and endpoint."""
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]
    with open(log, "w") as file, subprocess.Popen(command, stderr=file, stdout=file) as process:
        try:
            deadline = time.monotonic() + 120
            while not (found := re.search(r"http://127.0.0.1:\d+\b(?=\s)", log.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield SimpleNamespace(process=process, endpoint=found[0], log=log)
        finally:
            process.kill()


class Bucket:
    """A new S3 bucket. It is read and changed through boto3, not the client under test."""

    def __init__(self, server):
        import boto3

        self.server, self.name = server, uuid.uuid4().hex
        self.url = f"s3://{self.name}/team/cache"
        secrets = {name.lower(): value for name, value in SECRETS.items()}
        self._client = boto3.client("s3", "us-east-1", endpoint_url=server.endpoint, **secrets)
        self._client.create_bucket(Bucket=self.name)

    def objects(self):
        """Return the bytes of every object, by its key."""
        listed = self._client.list_objects_v2(Bucket=self.name).get("Contents", [])
        keys = [each["Key"] for each in listed]
        return {k: self._client.get_object(Bucket=self.name, Key=k)["Body"].read() for k in keys}

    def put(self, key, data):
        """Store an object, in place of any other with that key."""
        self._client.put_object(Bucket=self.name, Key=key, Body=data)


def _program(name):
    """Return the path of a server's program, or skip the test unless servers are required."""
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not path and not os.environ.get("NEEDS_SERVERS"):
        pytest.skip(f"needs {name}")
    assert path, f"{name} is not installed"
    return path


@contextlib.contextmanager
def _running(command, log, is_ready):
    """Run a server for the time of a block, which starts once `is_ready()` is true."""
    with open(log, "w") as file, subprocess.Popen(command, stderr=file, stdout=file) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            yield
        finally:
            process.kill()


_NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    server {{ listen 127.0.0.1:{port} {ssl}; root {folder}/root; {directives} }}
}}
"""
NGINX_DAV = "dav_methods PUT; create_full_put_path on; client_max_body_size 256m;"


@contextlib.contextmanager
def nginx(folder, directives=NGINX_DAV):
    """Run nginx with these directives for its one server. Yield its `url` and its `root`."""
    program = _program("nginx")
    (folder / "root").mkdir(parents=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    ssl = "ssl" if "ssl_certificate" in directives else ""
    (folder / "conf").write_text(
        _NGINX.format(
            folder=folder, port=port, temporary_paths=paths, ssl=ssl, directives=directives
        )
    )
    command = [program, "-p", folder, "-e", "stderr", "-c", folder / "conf"]
    with _running(command, folder / "log", (folder / "pid").exists):  # It listens by then.
        scheme = "https" if ssl else "http"
        yield SimpleNamespace(url=f"{scheme}://127.0.0.1:{port}", root=folder / "root")


def private_authority(folder):
    """Write `ca.pem`, and a certificate for loopback that it has signed. Return the directives."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in keys}
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    own = {
        "ca": [x509.BasicConstraints(True, None), x509.KeyUsage(*[n == 5 for n in range(9)])],
        "server": [x509.SubjectAlternativeName([loopback])],
    }
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["ca"].public_key())
    for name, key in keys.items():
        builder = x509.CertificateBuilder(
            names["ca"], names[name], key.public_key(), len(name), now - day, now + day
        )
        for each in [
            *own[name],
            issuer,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        ]:
            builder = builder.add_extension(each, isinstance(each, x509.BasicConstraints))
        certificate = builder.sign(keys["ca"], hashes.SHA256())
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    (folder / "key").write_bytes(keys["server"].private_bytes(*form, serialization.NoEncryption()))
    return f"ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/key;"


@contextlib.contextmanager
def azurite(folder):
    """Run Azurite with one container. Yield the variables that make it the remote."""
    from azure.storage.blob import BlobServiceClient

    account, key = "dummy", base64.b64encode(b"DUMMYKEY").decode()
    command = ["env", f"AZURITE_ACCOUNTS={account}:{key}", _program("azurite-blob")]
    command += ["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    log = folder / "azurite.log"

    def address():
        return re.search(r"listens on (http://127.0.0.1:\d+)\s", log.read_text())

    with _running(command, log, address):
        endpoint = f"{address()[1]}/{account}"
        login = {"account_name": account, "account_key": key}
        BlobServiceClient(endpoint, login).create_container("team")
        yield {
            "WARMJIT_REMOTE": "az://team/cache",
            "AZURE_STORAGE_ENDPOINT": endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": account,
            "AZURE_STORAGE_ACCOUNT_KEY": key,
        }


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128  # A prefetch opens many connections at once.


@contextlib.contextmanager
def http_server():
    """Run an HTTP server that stores files. Yield its `url`, `files`, `requests` and hooks.

    A test may replace `before`, which is called with the method ahead of each answer. If it returns
    a status, the request fails with that status. It may also replace `instead`, which is called
    with the request. That may return the status, headers and body of another answer, in which a
    header of None is left out.
    """
    state = SimpleNamespace(
        files={}, requests=[], before=lambda method: None, instead=lambda request: None
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            state.requests.append((self.command, self.path, self.headers["Authorization"]))
            self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            headers = {}
            if status := state.before(self.command):
                reply = f"{self.path} {self.headers}".encode()  # S3's errors quote these too.
            elif other := state.instead(self):
                status, headers, reply = other
            elif self.command == "PUT":
                state.files[self.path], status, reply = self.body, 201, b""
            else:
                reply = state.files.get(self.path, b"")
                status = 200 if self.path in state.files else 404
            usual = {"Content-Length": len(reply), "ETag": etag(state.files.get(self.path, b""))}
            with contextlib.suppress(OSError):
                self.send_response(status)
                for name, value in (usual | {"Last-Modified": _LONG_AGO} | headers).items():
                    if value is not None:
                        self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(reply)

        do_GET = do_PUT = do_POST = do_MKCOL = do_CONNECT = answer

        def log_message(self, *args):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield state
        finally:
            server.shutdown()
            thread.join()


def etag(data):
    """Return the tag that the mock gives to a file with these bytes."""
    return f'"{zlib.crc32(data)}"'
