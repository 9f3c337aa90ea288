"""Nodes on Kafka, with one broker on the same machine."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import ROOT, Figures, Rig, free_port, peak_mib, until

SLEEPER = {"command": [sys.executable, str(Path(__file__).with_name("sleeper.py"))], "pool": 4}
SETTLING_S = 4
BACKLOG = 1_000_000
HISTORY = 120_000
PARTITIONS = 4


@dataclass
class Node:
    pid: int
    port: int
    log: Path

    def get(self, path: str) -> str:
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as reply:
                return str(reply.read().decode())
        except OSError:
            return ""

    def count(self, metric: str) -> int:
        lines = re.findall(rf"^belay_{metric}_total\S* (\d+)", self.get("/metrics"), re.MULTILINE)
        return sum(map(int, lines))

    def await_count(self, metric: str, least: int) -> float:
        return until(lambda: self.count(metric) >= least, every_s=0.25)

    def await_leading(self) -> float:
        return until(lambda: self.log.read_text().count('"leading"') >= PARTITIONS)

    def await_ready(self) -> float:
        return until(lambda: self.get("/readyz"))


@dataclass
class Cluster:
    rig: Rig
    brokers: str
    namespace: str

    @contextmanager
    def node(self, roles: str) -> Iterator[Node]:
        """With an empty data folder."""
        port, name = free_port(), os.urandom(4).hex()
        flags = ["--kafka", self.brokers, "--namespace", self.namespace, "--data", name]
        flags += ["--roles", roles, "--listen", f"127.0.0.1:{port}"]
        with self.rig.process(self.rig.belay, "serve", *flags, log=f"{name}.log") as child:
            yield Node(child.pid, port, self.rig.folder / f"{name}.log")

    def produce(self, count: int) -> None:
        topic, tickets = f"{self.namespace}.w.in", str(self.rig.tickets(count))
        subprocess.run(["kcat", "-P", "-b", self.brokers, "-t", topic, "-l", tickets], check=True)


@contextmanager
def broker(rig: Rig) -> Iterator[str]:
    port = free_port()
    log = rig.folder / "broker.log"
    with rig.process(ROOT / "infra/kafka/broker", "serve", port, log=log.name) as server:
        until(lambda: server.poll() is not None or "listening" in log.read_text())
        if server.poll() is not None:
            raise RuntimeError(f"the broker did not start:\n{log.read_text()}")
        yield f"127.0.0.1:{port}"


def floors(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """Each beside `belay bench`, whose load comes from inside and whose agent is Belay's own."""

    def bench(*flags: str) -> Figures:
        command = [str(rig.belay), "bench", "--json", *flags]
        figures = json.loads(subprocess.check_output(command, cwd=rig.folder))
        return {key: figures[key] for key in ("runs_per_s", "p50_ms", "floor_ms") if figures[key]}

    with broker(rig) as brokers:
        bare, environment = rig.belay.parent / "examples/floor", os.environ | {"KAFKA": brokers}
        for _ in range(rig.rounds):
            yield "bare rdkafka", json.loads(subprocess.check_output([bare], env=environment))
            yield "belay bench --kafka", bench("--kafka", brokers)
    for _ in range(rig.rounds):
        yield "belay bench", bench()


def scale_out(rig: Rig) -> Iterator[tuple[str, Figures]]:
    rig.define_chain(5, SLEEPER)
    with broker(rig) as brokers:
        for number in range(rig.rounds):
            for workers in 1, 4:
                cluster = Cluster(rig, brokers, f"scale{number}-{workers}")
                yield f"{workers} workers", {"runs_per_s": runs_per_s(cluster, workers)}


def runs_per_s(cluster: Cluster, workers: int) -> float:
    """From the first ticket to the last result, so that an uneven share would show."""
    with ExitStack() as nodes:
        owner = nodes.enter_context(cluster.node("orchestrator"))
        owner.await_leading()
        for _ in range(workers):
            nodes.enter_context(cluster.node("worker")).await_ready()
        time.sleep(SETTLING_S)
        began, count = time.monotonic(), 200 * workers
        cluster.produce(count)
        until(lambda: owner.count("runs_ended") >= count)
        return count / (time.monotonic() - began)


def backlog(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """Memory while tickets wait for a slow agent. One round, since it is not a matter of speed."""
    rig.define_chain(5, SLEEPER)
    with broker(rig) as brokers, ExitStack() as nodes:
        cluster = Cluster(rig, brokers, "backlog")
        owner = nodes.enter_context(cluster.node("orchestrator"))
        owner.await_leading()
        worker, sent = nodes.enter_context(cluster.node("worker")), 0
        for total in BACKLOG // 10, BACKLOG:
            cluster.produce(total - sent)
            owner.await_count("runs_started", sent := total)
            peaks = {"orchestrator_mib": peak_mib(owner.pid), "worker_mib": peak_mib(worker.pid)}
            yield f"{total} waiting", peaks


def restore(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """How long the only node takes to work again, and to have all history, with its disk lost."""
    rig.define_chain(5)
    with broker(rig) as brokers:
        cluster, sent = Cluster(rig, brokers, "restore"), 0
        for total in HISTORY // 10, HISTORY:
            with cluster.node("orchestrator,worker") as node:
                node.await_leading()
                node.await_ready()
                before = sent
                while sent < total:
                    cluster.produce(4000)
                    sent += 4000
                    node.await_count("runs_ended", sent - before - 2000)
                node.await_count("runs_ended", sent - before)
            for _ in range(rig.rounds):
                with cluster.node("orchestrator") as node:
                    working_s = node.await_leading()
                    figures = {"working_s": working_s, "ready_s": working_s + node.await_ready()}
                yield f"restoring after {total} runs", figures
