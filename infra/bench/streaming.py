"""What Belay adds to a model's first token, with a scripted server that takes no time itself."""

import json
import os
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import SETTLING_S, Cluster, Node, broker
from rig import PATIENCE_S, Figures, Rig, free_port

WARM_UP_RUNS = 5
RUNS = 100


class Model(BaseHTTPRequestHandler):
    """Writes one token, and ends its reply only once the client has read that."""

    disable_nagle_algorithm = True
    written_at = 0.0
    was_read = threading.Semaphore(0)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        Model.written_at = time.perf_counter()
        self.send_choice({"delta": {"role": "assistant", "content": "Worn."}})
        self.was_read.acquire(timeout=PATIENCE_S)
        self.send_choice({"delta": {}, "finish_reason": "stop"})
        self.wfile.write(b"data: [DONE]\n\n")

    def send_choice(self, choice: dict[str, object]) -> None:
        chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0} | choice]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def project(rig: Rig) -> Iterator[None]:
    """Workflow `w` is one `agent` action on the scripted model."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings = f'[models.default]\nprovider = "openai"\nmodel = "m"\nbase_url = "{url}"\n'
        (rig.folder / "belay.toml").write_text(settings)
        action = {"agent": {"goal": "Judge the bearing."}}
        state = {"name": "judge", "on_enter": action, "end": "succeeded"}
        rig.define([state], {"command": rig.step_agent()})
        yield
        server.shutdown()


def time_one_run(port: int) -> tuple[float, float]:
    """Milliseconds to the first delta: from the request for a run, and from the model's token."""
    run = os.urandom(8).hex()
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        began = time.perf_counter()
        connection.request("POST", "/v1/workflows/w/runs", json.dumps({"id": run}).encode())
        connection.getresponse().read()
        connection.request("GET", f"/v1/runs/w:{run}/stream?deltas=true")
        stream = connection.getresponse()
        if b"event: delta\n" not in stream:
            raise RuntimeError(f"run w:{run} ended without a delta")
        read_at = time.perf_counter()
        Model.was_read.release()
        stream.read()
    return 1000 * (read_at - began), 1000 * (read_at - Model.written_at)


def measure(port: int) -> Figures:
    timings = [time_one_run(port) for _ in range(WARM_UP_RUNS + RUNS)][WARM_UP_RUNS:]
    figures = {}
    for name, times in zip(("from_request", "from_token"), zip(*timings)):
        figures[f"{name}_p50_ms"] = statistics.median(times)
        figures[f"{name}_p95_ms"] = statistics.quantiles(times, n=20)[-1]
    return figures


def first_token(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """`from_request` is all that Belay adds: starting the run, calling the model, and relaying."""
    with project(rig):
        port = free_port()
        with rig.process(
            rig.belay, "serve", "--listen", f"127.0.0.1:{port}", log="serve.log"
        ) as it:
            Node(it.pid, port, rig.folder / "serve.log").await_ready()
            for _ in range(rig.rounds):
                yield "embedded", measure(port)
        with broker(rig) as brokers, ExitStack() as nodes:
            cluster = Cluster(rig, brokers, "tokens")
            api = nodes.enter_context(cluster.node("orchestrator,api"))
            api.await_leading()
            nodes.enter_context(cluster.node("worker")).await_ready()
            time.sleep(SETTLING_S)
            for _ in range(rig.rounds):
                yield "Kafka, with a separate worker", measure(api.port)
