"""`belay-worker`, which is also `python -m belay_sdk.remote`."""

from __future__ import annotations

import argparse
import logging
import signal
import sys

from .worker import Worker, WorkerError

EXAMPLE = "belay-worker --server https://belay.example --agent support -- python3 support.py"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="belay-worker",
        description="Runs an agent for a Belay server. BELAY_TOKEN holds a worker's token.",
        epilog=f"Example: {EXAMPLE}",
    )
    parser.add_argument("--server", required=True, help="the address of `belay serve`")
    parser.add_argument("--agent", required=True, help="a contract with `run: {remote: true}`")
    parser.add_argument("--pool", type=int, default=2, help="how many processes to run (2)")
    parser.add_argument("command", nargs="+", help="the agent's program and arguments, after --")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="belay-worker: %(message)s")
    try:
        worker = Worker(options.server, options.agent, options.command, pool=options.pool)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: worker.stop())
        worker.run()
    except (ValueError, WorkerError) as error:
        print(f"belay-worker: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
