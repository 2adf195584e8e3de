"""Times the hits of a CI job on a new machine, from an HTTP server that answers slowly."""

import contextlib
import http.server
import threading
import time

import machine
from processes import Program
from results import Row, Skipped

_LATENCY, _COUNT, _LIMIT = 0.05, 200, 2.0
_FUNCTION = "@jit\ndef add{0}(x):\n    return x + {0}\n"
# The time includes starting the helper process and reading the job's list.
_PROGRAM = """
import time
from warmjit import jit, stats

{functions}
start = time.perf_counter()
assert [globals()[f"add{{n}}"](1) for n in range({count})] == [*range(1, {count} + 1)]
print(time.perf_counter() - start, stats().remote_hits)
"""


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    latency = 0.0


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(self.server.latency)
        data = self.server.files.get(self.path)
        self._answer(404 if data is None else 200, data or b"")

    def do_PUT(self):
        self.server.files[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self._answer(201, b"")

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def _serving():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.files = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def remote_hits(rounds, folder):
    """Yield the time of many remote hits, once an earlier run of the job has left its list."""
    if not machine.has("urllib3"):
        yield Skipped("remote hits", "the `remote` extra is not installed")
        return
    with _serving() as server:
        program = Program(
            folder,
            "remote",
            _PROGRAM.format(functions="".join(map(_FUNCTION.format, range(_COUNT))), count=_COUNT),
            WARMJIT_REMOTE=f"http://127.0.0.1:{server.server_port}/cache",
            WARMJIT_RUN="benchmark",
            no_proxy="127.0.0.1",
        )
        program.output()
        server.latency, times = _LATENCY, []
        for number in range(rounds):
            program.env["WARMJIT_CACHE_DIR"] = str(folder / f"machine {number}")
            seconds, hits = program.output().split()
            assert int(hits) == _COUNT, hits
            times.append(float(seconds))
    label = f"{_COUNT} remote hits, {1000 * _LATENCY:.0f} ms away"
    yield Row(label, "s", times, "the limit", [_LIMIT] * rounds, 1.0)
