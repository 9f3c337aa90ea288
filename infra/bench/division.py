"""How orchestrators divide the work, and how soon a standby takes it up."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from cluster import PARTITIONS, SETTLING_S, SLEEPER, Cluster, Node, broker
from rig import PATIENCE_S, Figures, Rig, until

RUNS = int(os.environ.get("DIVISION_RUNS", "3000"))
SLOW_CALL_S = 4


def gauge(node: Node, name: str) -> int:
    found = re.search(rf"^belay_{name} (\d+)", node.get("/metrics"), re.MULTILINE)
    return int(found[1]) if found else 0


def await_layout(nodes: list[Node]) -> None:
    """Until each partition has its owner and its standby, and the inputs are shared out too."""

    def is_even(name: str, total: int) -> bool:
        shares = [gauge(node, name) for node in nodes]
        return sum(shares) == total and max(shares) - min(shares) <= 1

    copies = PARTITIONS * min(2, len(nodes))
    until(lambda: is_even("partitions_owned", PARTITIONS) and is_even("partitions_kept", copies))
    time.sleep(SETTLING_S)


def await_results(cluster: Cluster, count: int) -> None:
    """It asks the broker, since a scrape would add to the nodes' work."""
    command = ["kcat", "-C", "-q", "-b", cluster.brokers, "-t", f"{cluster.namespace}.w.out"]
    command += ["-c", str(count), "-X", "isolation.level=read_committed"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=PATIENCE_S)


def cpu_s(node: Node) -> float:
    fields = Path(f"/proc/{node.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def received(node: Node) -> dict[str, int]:
    """The bytes that each of its connections has received, by its own address."""
    listing = subprocess.check_output(["ss", "-tinpHO"], text=True).splitlines()
    own = [line for line in listing if f"pid={node.pid}," in line]
    found = [(line.split()[3], re.search(r"bytes_received:(\d+)", line)) for line in own]
    return {address: int(count[1]) for address, count in found if count}


def stored_bytes(cluster: Cluster, node: Node) -> int:
    """A stopped node's tables. A copy is opened first, which moves its latest writes into them."""
    store = node.log.with_suffix("") / f"kafka-{cluster.namespace}"
    copy = node.log.with_suffix(".copy")
    shutil.copytree(store, copy / "embedded")
    command = [str(cluster.rig.belay), "archive", "--data", str(copy)]
    subprocess.run(command, cwd=cluster.rig.folder, stdout=subprocess.DEVNULL, check=True)
    return sum(table.stat().st_size for table in copy.glob("embedded/*.sst"))


def work_of(cluster: Cluster, orchestrators: int) -> Figures:
    """The CPU of all orchestrators, and the most that one of them fetches and stores."""
    with ExitStack() as running:
        nodes = [running.enter_context(cluster.node("orchestrator")) for _ in range(orchestrators)]
        running.enter_context(cluster.node("worker")).await_ready()
        await_layout(nodes)
        before = [received(node) for node in nodes]
        cpu_before_s = sum(map(cpu_s, nodes))
        cluster.produce(RUNS)
        await_results(cluster, RUNS)
        # The standbys are a moment behind.
        time.sleep(0.5)
        used_s = sum(map(cpu_s, nodes)) - cpu_before_s
        fetched = [
            sum(count - earlier.get(address, 0) for address, count in received(node).items())
            for node, earlier in zip(nodes, before, strict=True)
        ]
        # Stopped one by one, the last nodes would begin to copy the others' partitions.
        for node in nodes:
            os.kill(node.pid, signal.SIGKILL)
    stored = max(stored_bytes(cluster, node) for node in nodes)
    return {"cpu_s": used_s, "fetched_mib": max(fetched) / 2**20, "stored_mib": stored / 2**20}


def four_against_one(rig: Rig) -> Iterator[tuple[str, Figures]]:
    rig.define_chain(5)
    with broker(rig) as brokers:
        for number in range(rig.rounds):
            one, four = (work_of(Cluster(rig, brokers, f"share{number}-{n}"), n) for n in (1, 4))
            yield "1 orchestrator", one
            yield "4 orchestrators", four
            yield "4 against 1", {key.rsplit("_", 1)[0]: four[key] / one[key] for key in one}


def failover(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """From kill -9 of one of three nodes until the last ticket's call begins for the last time.

    Slow calls are under way on every node, so one that is a worker too dies with leases. More
    tickets come at once, so that every partition and each node's inputs have work.
    """
    rig.define_chain(1, SLEEPER | {"pool": 16})
    with broker(rig) as brokers:
        for number in range(rig.rounds):
            for roles in "orchestrator", "orchestrator,worker":
                cluster = Cluster(rig, brokers, f"failover{number}-{len(roles)}")
                yield f"kill -9 of {roles}", {"resume_s": resume_s(cluster, roles)}


def resume_s(cluster: Cluster, roles: str) -> float:
    marks = cluster.rig.folder / cluster.namespace
    marks.mkdir()

    def produce(numbers: range, seconds: float) -> None:
        documents = (
            {"count": 0, "seconds": seconds, "touch": str(marks / str(n))} for n in numbers
        )
        lines = "".join(json.dumps({"doc": document}) + "\n" for document in documents)
        command = ["kcat", "-P", "-b", cluster.brokers, "-t", f"{cluster.namespace}.w.in"]
        command += ["-X", "sticky.partitioning.linger.ms=0"]
        subprocess.run(command, input=lines, text=True, check=True)

    with ExitStack() as running:
        nodes = [running.enter_context(cluster.node(roles)) for _ in range(3)]
        if "worker" not in roles:
            running.enter_context(cluster.node("worker")).await_ready()
        await_layout(nodes)
        produce(range(12), SLOW_CALL_S)
        time.sleep(SLOW_CALL_S / 2)
        # It is the one that has the most calls, or else the most partitions.
        victim = max(nodes, key=lambda it: (busy_slots(it), gauge(it, "partitions_owned")))
        os.kill(victim.pid, signal.SIGKILL)
        killed_at = time.time()
        produce(range(12, 52), 0)
        await_results(cluster, 52)
    return max(mark.stat().st_mtime for mark in marks.iterdir()) - killed_at


def busy_slots(node: Node) -> int:
    return gauge(node, r"agent_slots_busy\S*")
