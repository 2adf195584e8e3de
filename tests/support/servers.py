"""Servers on loopback: moto's S3 in a process of its own, and a plain HTTP store."""

import contextlib
import http.server
import re
import subprocess
import sys
import threading
import time
import uuid
from types import SimpleNamespace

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


@contextlib.contextmanager
def http_server():
    """Run an HTTP server that stores files. Yield its `url`, `files`, `requests` and `before`.

    A test may replace `before`, which is called with the method ahead of each answer. If it returns
    a status, the request fails with that status.
    """
    state = SimpleNamespace(files={}, requests=[], before=lambda method: None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            state.requests.append((self.command, self.path, self.headers["Authorization"]))
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if status := state.before(self.command):
                reply = f"{self.path} {self.headers}".encode()  # S3's errors quote these too.
            elif self.command == "PUT":
                state.files[self.path], status, reply = body, 201, b""
            else:
                reply = state.files.get(self.path, b"")
                status = 200 if self.path in state.files else 404
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

        do_GET = do_PUT = answer

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield state
        finally:
            server.shutdown()
            thread.join()
