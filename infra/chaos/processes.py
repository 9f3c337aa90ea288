"""Child processes that cannot outlive the run, and waiting that always ends."""

import asyncio
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class ChaosError(Exception):
    """The run cannot go on."""


async def within(limit_s: float, holds: Callable[[], bool], every_s: float = 0.1) -> bool:
    deadline = time.monotonic() + limit_s
    # In a thread, so that a probe which blocks does not hold up the load.
    while not await asyncio.to_thread(holds):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(every_s)
    return True


def free_ports(count: int) -> list[int]:
    """Below the range of outgoing connections, which could take a port during a restart."""
    ports: list[int] = []
    for port in range(random.randrange(21000, 31000), 32768):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise ChaosError(f"there are not {count} free ports on loopback")


class Process:
    """One command, which may be started again and again with the same log."""

    def __init__(self, name: str, folder: Path, command: list[str]) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self.command = command
        self.child: subprocess.Popen[bytes] | None = None
        self.should_run = False

    def start(self, **options: Any) -> subprocess.Popen[bytes]:
        # Its own session keeps Ctrl-C from it, and the death signal covers a kill -9 of the run.
        command = ["setpriv", "--pdeathsig", "KILL", *self.command]
        with self.log.open("ab") as log:
            options.setdefault("stdin", subprocess.DEVNULL)
            options.setdefault("stdout", log)
            self.child = subprocess.Popen(command, stderr=log, start_new_session=True, **options)
        self.should_run = True
        return self.child

    def status(self) -> int | None:
        return self.child.poll() if self.child else None

    def verify(self) -> None:
        if self.should_run and self.status() is not None:
            raise ChaosError(f"{self.name} exited by itself with {self.status()}; see {self.log}")

    def send(self, number: signal.Signals) -> None:
        if self.child:
            self.child.send_signal(number)

    async def end(self, number: signal.Signals, limit_s: float = 45) -> None:
        self.verify()
        self.should_run = False
        self.send(number)
        if not await within(limit_s, lambda: self.status() is not None):
            raise ChaosError(f"{self.name} was still there {limit_s} s after {number.name}")

    def destroy(self) -> None:
        self.should_run = False
        if self.child:
            self.child.kill()
            self.child.wait()
