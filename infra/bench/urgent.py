"""How soon a backlog gives results, how soon an urgent ticket passes it, and what it weighs."""

import json
import os
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, run

from cluster import SLEEPER, Cluster, Node, broker
from rig import Figures, Rig, free_port, peak_mib, ticket, until

URGENT_TICKETS = 5
GROWTH = 10

Send = Callable[[int], None]


@contextmanager
def embedded(rig: Rig) -> Iterator[tuple[Node, Send]]:
    port, data = free_port(), os.urandom(4).hex()

    def submit(count: int) -> None:
        command = [str(rig.belay), "submit", "w", str(rig.tickets(count)), "--data", data]
        run(command, cwd=rig.folder, stdout=DEVNULL, stderr=DEVNULL, check=True)

    flags = ["--data", data, "--listen", f"127.0.0.1:{port}"]
    with rig.process(rig.belay, "serve", *flags, log=f"{data}.log") as child:
        node = Node(child.pid, port, rig.folder / f"{data}.log")
        node.await_ready()
        yield node, submit


@contextmanager
def on_kafka(rig: Rig, brokers: str) -> Iterator[tuple[Node, Send]]:
    cluster = Cluster(rig, brokers, f"urgent{os.urandom(4).hex()}")
    with cluster.node("orchestrator,worker,api") as node:
        node.await_leading()
        node.await_ready()
        yield node, cluster.produce


def seconds_to_pass(node: Node, marker: Path) -> float:
    """From sending an urgent ticket until its agent has the first call."""
    urgent = ticket()
    urgent["priority"] = 1
    urgent["doc"]["touch"] = str(marker)
    url = f"http://127.0.0.1:{node.port}/v1/workflows/w/runs"
    began = time.monotonic()
    with urllib.request.urlopen(url, json.dumps(urgent).encode(), timeout=60):
        until(marker.exists, every_s=0.005)
    return time.monotonic() - began


def measure(
    rig: Rig, log: str, node: Node, send: Send, is_last: bool
) -> Iterator[tuple[str, Figures]]:
    def results() -> int:
        return len(json.loads(node.get("/v1/runs?status=succeeded&limit=2"))["lines"])

    # One ticket goes through first, so that the workers have joined their group.
    send(1)
    until(results)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send, rig.backlog)
        first_result_s = until(lambda: results() > 1)
        sending.result()
    node.await_count("runs_started", 1 + rig.backlog)
    markers = (rig.folder / os.urandom(8).hex() for _ in range(URGENT_TICKETS))
    urgent_s = max(seconds_to_pass(node, marker) for marker in markers)
    waiting = sum(queue["runs"] for queue in json.loads(node.get("/v1/pace"))["queues"])
    figures = {"waiting": waiting, "first_result_s": first_result_s, "urgent_s": urgent_s}
    yield f"urgent, {log}", figures
    if is_last:
        yield f"{rig.backlog} waiting, {log}", {"peak_mib": peak_mib(node.pid)}
        send((GROWTH - 1) * rig.backlog)
        until(lambda: node.count("runs_started") > GROWTH * rig.backlog, every_s=2)
        yield f"{GROWTH * rig.backlog} waiting, {log}", {"peak_mib": peak_mib(node.pid)}


def urgent(rig: Rig) -> Iterator[tuple[str, Figures]]:
    rig.define_chain(3, SLEEPER, priority="${has(input.priority) ? input.priority : 5}")
    for number in range(1, rig.rounds + 1):
        with embedded(rig) as (node, send):
            yield from measure(rig, "embedded", node, send, number == rig.rounds)
    with broker(rig) as brokers:
        for number in range(1, rig.rounds + 1):
            with on_kafka(rig, brokers) as (node, send):
                yield from measure(rig, "Kafka", node, send, number == rig.rounds)
