"""chain5 on Belay and on the peers, taking turns, so that all meet the same machine."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import embedded
from rig import ROOT, Figures, Rig

IN_TURN = "restate belay belay-kafka temporal langgraph dbos"


def side_by_side(rig: Rig) -> Iterator[tuple[str, Figures]]:
    if rig.peers is None:
        print("  without --peers, only `belay run` is measured", file=sys.stderr)
    for _ in range(rig.rounds):
        yield "belay run", embedded.into_an_empty_store(rig)
        if rig.peers is not None:
            for name in os.environ.get("BENCH_PEERS", IN_TURN).split():
                yield name, measure(rig.belay, rig.peers, name)


def measure(belay: Path, harness: Path, name: str) -> Figures:
    # The harness gives its servers another HOME, and no network to fetch Kafka from.
    broker = str(ROOT / "infra/kafka/broker")
    cache = Path(subprocess.check_output([broker, "jars"], text=True).strip()).parent
    kafka = shlex.join(["env", f"BELAY_CACHE={cache}", broker, "serve"])
    environment = os.environ | {"BELAY": str(belay), "KAFKA_COMMAND": kafka}
    figures = json.loads(subprocess.check_output([harness / "run", name], env=environment))
    return {key: figures[key] for key in ("runs_per_s", "p50_ms", "p99_ms", "rss_mb")}
