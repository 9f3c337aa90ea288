"""What a node costs in requests, threads and partitions, none of which depends on the machine."""

import itertools
import json
import queue
import socket
import socketserver
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from cluster import SETTLING_S, Cluster, Node, broker
from rig import Figures, Rig

# This is well under the 100 ms that a fetch waits, as a real round trip is.
ROUND_TRIP_S = 0.02
STEPS = 40
AGENTS = 100
WORKFLOWS = 50


class DelayingProxy(socketserver.ThreadingTCPServer):
    """Holds each of Kafka's messages for `delay_s`, and puts its own address in the broker's."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, broker_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.broker_port = broker_port
        self.port = self.server_address[1]
        self.delay_s = 0.0

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.broker_port)) as server:
            threading.Thread(target=self.carry, args=[server, request], daemon=True).start()
            self.carry(request, server)

    def carry(self, source: socket.socket, target: socket.socket) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        held: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        threading.Thread(target=release, args=[held, target], daemon=True).start()
        theirs, ours = (
            b"127.0.0.1" + it.to_bytes(4, "big") for it in (self.broker_port, self.port)
        )
        with suppress(OSError), source.makefile("rb") as messages:
            while size := messages.read(4):
                message = messages.read(int.from_bytes(size, "big")).replace(theirs, ours)
                held.put((time.monotonic() + self.delay_s, size + message))
        held.put((0, b""))


def release(held: "queue.SimpleQueue[tuple[float, bytes]]", target: socket.socket) -> None:
    with suppress(OSError):
        for due, message in iter(held.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            target.sendall(message)
        target.shutdown(socket.SHUT_RDWR)


@contextmanager
def delaying_proxy(brokers: str) -> Iterator[DelayingProxy]:
    with DelayingProxy(int(brokers.rpartition(":")[2])) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def step_s(rig: Rig, node: Node) -> float:
    """The mean time from one step's result to the next one's, in a run that is alone."""

    def ask(*words: str) -> str:
        command = [str(rig.belay), *words, "--json", "--server", f"127.0.0.1:{node.port}"]
        return subprocess.check_output(command, cwd=rig.folder, text=True)

    run_id = json.loads(ask("run", "w", str(rig.tickets(1))))["run_id"]
    events = map(json.loads, ask("events", run_id).splitlines())
    times = [event["at_ms"] for event in events if event["type"] == "StepSucceeded"]
    return float(statistics.mean(b - a for a, b in itertools.pairwise(times))) / 1000


def round_trips(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """How much longer a step takes when the broker is further away, in round trips."""
    rig.define_chain(STEPS)
    layouts = {
        "one node": ["orchestrator,worker,api"],
        "a separate worker": ["orchestrator,api", "worker"],
    }
    with broker(rig) as brokers, delaying_proxy(brokers) as proxy:
        for number, (layout, roles) in enumerate(layouts.items()):
            cluster = Cluster(rig, f"127.0.0.1:{proxy.port}", f"trips{number}")
            with ExitStack() as stack:
                nodes = [stack.enter_context(cluster.node(each)) for each in roles]
                nodes[0].await_leading()
                time.sleep(SETTLING_S)
                step_s(rig, nodes[0])
                for _ in range(rig.rounds):
                    near_s = step_s(rig, nodes[0])
                    proxy.delay_s = ROUND_TRIP_S / 2
                    far_s = step_s(rig, nodes[0])
                    proxy.delay_s = 0
                    yield layout, {"round_trips": (far_s - near_s) / ROUND_TRIP_S}


def define_many(rig: Rig, agents: int, workflows: int) -> None:
    """Copies of `step` and `w`. Only `step` is called, and the others start no process."""
    rig.define_chain(1)
    idle = {"run": {"builtin": "read_file"}, "workspace": True}
    for path, count, more in ("contracts/step", agents, idle), ("workflows/w", workflows, {}):
        first = json.loads((rig.folder / f"{path}.yaml").read_text())
        for number in range(1, count):
            copy = first | more | {"name": f"{first['name']}{number}"}
            (rig.folder / f"{path}{number}.yaml").write_text(json.dumps(copy))


def threads(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """One round, since it is not a matter of speed."""
    with broker(rig) as brokers:
        for agents, workflows in (1, 1), (AGENTS, WORKFLOWS):
            project = replace(rig, folder=rig.folder / str(agents))
            project.folder.mkdir()
            define_many(project, agents, workflows)
            cluster = Cluster(project, brokers, f"threads{agents}")
            with cluster.node("orchestrator,worker,api") as node:
                node.await_leading()
                node.await_ready()
                cluster.produce(100)
                node.await_count("runs_ended", 100)
                time.sleep(SETTLING_S)
                process = Path(f"/proc/{node.pid}")
                files = [str(file.resolve()) for file in (process / "fd").iterdir()]
                listing = json.loads(subprocess.check_output(["kcat", "-LJ", "-b", brokers]))
                own = [
                    it for it in listing["topics"] if it["topic"].startswith(f"threads{agents}.")
                ]
                figures: Figures = {
                    "threads": len(list((process / "task").iterdir())),
                    "sockets": sum("socket:" in file for file in files),
                    "partitions": sum(len(topic["partitions"]) for topic in own),
                }
                yield f"{agents} agents and {workflows} workflows", figures
