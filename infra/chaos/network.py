"""The way from each node to the brokers."""

import subprocess
import sys
from pathlib import Path

from processes import Process


class Link(Process):
    """One node's relay. `ports` has its own for each broker, and then the brokers' behind them."""

    def __init__(self, folder: Path, number: int, ports: list[int]) -> None:
        self.listener = f"NODE{number + 1}"
        self.own_ports = ports[:3]
        self.broker_ports = ports[3:]
        self.hosts = ",".join(f"127.0.0.1:{port}" for port in self.own_ports)
        pairs = [f"{own}:{its}" for own, its in zip(self.own_ports, self.broker_ports, strict=True)]
        relay = str(Path(__file__).with_name("relay.py"))
        super().__init__(f"relay{number + 1}", folder, [sys.executable, "-B", relay, *pairs])

    def come_up(self) -> None:
        self.start(stdin=subprocess.PIPE)

    def cut(self, directions: str) -> None:
        """With no directions, it mends the link."""
        assert self.child and self.child.stdin
        self.child.stdin.write(f"{directions}\n".encode())
        self.child.stdin.flush()
