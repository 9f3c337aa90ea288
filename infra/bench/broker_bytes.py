"""The room that a large value takes on the brokers."""

import base64
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack

from cluster import Cluster, broker
from rig import ROOT, Figures, Rig

STEPS = 20
LAYOUTS = {
    "one node": ["orchestrator,api,worker"],
    "separate worker": ["orchestrator,api", "worker"],
}


def bytes_by_topic(cluster: Cluster) -> dict[str, int]:
    """The keys and values of every record, committed or not, before any compression of batches."""
    kcat = ["kcat", "-b", cluster.brokers]
    listing = json.loads(subprocess.check_output([*kcat, "-L", "-J"]))
    names = [topic["topic"] for topic in listing["topics"]]
    # kcat sees a topic's end only after an empty fetch, and the nodes keep writing to `peers`.
    settings = ["-X", "isolation.level=read_uncommitted", "-X", "fetch.wait.max.ms=10"]
    read = [*kcat, "-Ceq", *settings, "-f", "%K %S ", "-t"]
    return {
        name: sum(max(int(size), 0) for size in subprocess.check_output([*read, name]).split())
        for name in names
        if name.startswith(f"{cluster.namespace}.")
    }


def large_value(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """One round, since it is not a matter of speed. Each step changes the value a little."""
    value_bytes = int(os.environ.get("VALUE_BYTES", "20000000"))
    text = base64.b64encode(os.urandom(value_bytes // 4 * 3)).decode()
    record = json.dumps({"doc": {"count": 0, "items": [{"stock": 0, "text": text}]}}).encode()
    rig.define_chain(STEPS, {"command": [sys.executable, str(ROOT / "infra/bench/editor.py")]})
    with broker(rig) as brokers:
        for layout, roles in LAYOUTS.items():
            cluster = Cluster(rig, brokers, os.urandom(4).hex())
            with ExitStack() as stack:
                nodes = [stack.enter_context(cluster.node(role)) for role in roles]
                nodes[0].await_ready()
                server = f"http://127.0.0.1:{nodes[0].port}"
                command = [str(rig.belay), "run", "w", "-", "--json", "--server", server]
                subprocess.run(
                    command, input=record, stdout=subprocess.DEVNULL, cwd=rig.folder, check=True
                )
                total = sum(bytes_by_topic(cluster).values())
            yield f"{value_bytes / 1e6:g} MB, {STEPS} steps, {layout}", {"brokers_mb": total / 1e6}
