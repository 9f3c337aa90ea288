"""A scratch project with workflows to measure, and the processes that work on it."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Figures = dict[str, float]
ROOT = Path(__file__).resolve().parents[2]
# These are below the ports of outgoing connections, which could take one before its server does.
PORTS = iter(range(16000, 19000, 2))
DOCUMENT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
PATIENCE_S = 900


def ticket() -> dict[str, Any]:
    """Its document is about 200 bytes, and random enough not to compress."""
    user, text = os.urandom(8).hex(), os.urandom(60).hex()
    document = {"count": 0, "user": user, "tags": ["alpha", "beta"], "text": text}
    return {"id": os.urandom(16).hex(), "doc": document}


def until(condition: Callable[[], object], every_s: float = 0.05) -> float:
    """Returns how many seconds it took."""
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > PATIENCE_S:
            raise TimeoutError("the benchmark has stalled")
        time.sleep(every_s)
    return time.monotonic() - began


def free_port() -> int:
    """Returns a port whose successor is free too, which a broker takes for its controller."""
    for port in PORTS:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port
    raise RuntimeError("no port on loopback is free")


def peak_mib(pid: int) -> float:
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


@dataclass
class Rig:
    belay: Path
    folder: Path
    peers: Path | None
    rounds: int
    backlog: int

    def step_agent(self) -> list[str]:
        """The peers' own Node.js agent, so that the work is the same. Without them, Belay's."""
        if self.peers is None:
            return [str(self.belay), "agent", "bench_step"]
        return [f"{os.environ['PEERS_DIR']}/node/bin/node", str(self.peers / "peer_belay.mjs")]

    def define(self, states: list[dict[str, Any]], run: dict[str, Any], **more: object) -> None:
        """Workflow `w`, which begins at its first state, and its agent `step`."""
        contract = {"input_schema": DOCUMENT, "output_schema": DOCUMENT, "run": run}
        workflow = {"initial_state": states[0]["name"], "states": states} | more
        for kind, name, keys in ("contracts", "step", contract), ("workflows", "w", workflow):
            (self.folder / kind).mkdir(exist_ok=True)
            definition = {"name": name, "version": 1, **keys}
            (self.folder / kind / f"{name}.yaml").write_text(json.dumps(definition))

    def define_chain(self, steps: int, run: dict[str, Any] | None = None, **more: object) -> None:
        passed = ["${input.doc}"] + [f"${{steps.s{n}}}" for n in range(steps)]
        states: list[dict[str, Any]] = [
            {
                "name": f"s{n}",
                "on_enter": {"call": "step", "input": passed[n]},
                "transitions": [{"target": f"s{n + 1}"}],
            }
            for n in range(steps)
        ]
        states.append({"name": f"s{steps}", "end": "succeeded", "output": passed[steps]})
        run = run or {"command": self.step_agent(), "pool": 1, "concurrency": 512}
        self.define(states, run, **more)

    def tickets(self, count: int) -> Path:
        with (path := self.folder / "tickets.jsonl").open("w") as file:
            file.writelines(json.dumps(ticket()) + "\n" for _ in range(count))
        return path

    @contextmanager
    def process(self, *command: object, log: str) -> Iterator["subprocess.Popen[bytes]"]:
        with (self.folder / log).open("wb") as output:
            arguments = [str(word) for word in command]
            child = subprocess.Popen(arguments, cwd=self.folder, stdout=output, stderr=output)
        try:
            yield child
        finally:
            child.terminate()
            child.wait()
