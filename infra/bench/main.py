"""Runs each benchmark for some rounds, and prints the median of each figure as a line of JSON."""

import argparse
import json
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import broker_bytes
import broker_costs
import cluster
import division
import embedded
import history
import inner_steps
import peers
import sensors
import streaming
import tickets
import urgent
import values
from rig import Figures, Rig

PARTS: dict[str, Callable[[Rig], Iterator[tuple[str, Figures]]]] = {
    "side-by-side": peers.side_by_side,
    "growth": embedded.growth,
    "long-run": embedded.long_run,
    "inner-steps": inner_steps.beside_workflow_steps,
    "wide-steps": inner_steps.side_by_side,
    "values": values.large_values,
    "values-on-kafka": broker_bytes.large_value,
    "replay": history.replay,
    "redo": history.redo,
    "look-ups": history.look_ups,
    "floors": cluster.floors,
    "round-trips": broker_costs.round_trips,
    "threads": broker_costs.threads,
    "scale-out": cluster.scale_out,
    "division": division.four_against_one,
    "failover": division.failover,
    "backlog": cluster.backlog,
    "urgent": urgent.urgent,
    "restore": cluster.restore,
    "first-token": streaming.first_token,
    "mqtt-ingest": sensors.mqtt_ingest,
    "whole-ticket": tickets.lexical,
    "whole-ticket-hybrid": tickets.hybrid,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="infra/bench/run", description=__doc__)
    parser.add_argument("belay", type=Path, help="a release build")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--peers", type=Path, help="the peers' harness; it reads PEERS_DIR too")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--backlog", type=int, default=100_000, help="the runs of `urgent` and `redo`"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

    for part in options.parts or PARTS:
        rounds: dict[str, list[Figures]] = {}
        with tempfile.TemporaryDirectory(prefix="belay-bench-") as folder:
            harness = options.peers and options.peers.resolve()
            rig = Rig(
                options.belay.resolve(), Path(folder), harness, options.rounds, options.backlog
            )
            for name, figures in PARTS[part](rig):
                print(f"  {name}: {json.dumps(figures)}", file=sys.stderr, flush=True)
                rounds.setdefault(name, []).append(figures)
        for name, each in rounds.items():
            medians = {key: round(statistics.median(it[key] for it in each), 2) for key in each[0]}
            print(json.dumps({"benchmark": name, "rounds": len(each)} | medians), flush=True)


main()
