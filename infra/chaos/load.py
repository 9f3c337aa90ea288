"""Produces seeded tickets for as long as there are faults to come, and sees which have ended."""

import asyncio
import json
import os
import random
import subprocess
import time
from pathlib import Path

from nodes import NAMESPACE
from processes import ChaosError, Process, within

TICK_S = 0.05
# kcat waits for a whole block of input, and skips empty lines.
FLUSH = b"\n" * 1024


def make_ticket(rng: random.Random, number: int) -> bytes:
    ticket = {
        "id": f"T{number}",
        "number": rng.randrange(10**9),
        "assess_ms": rng.randint(2000, 5000) if rng.random() < 0.01 else 0,
        # Charging them all would take more agent processes than a small machine has room for.
        "billed": rng.random() < 0.25,
        # Long enough for some faults to land inside the irreversible step.
        "charge_ms": rng.choice([0, 200]),
        "flaky": rng.choice(["parse", "notify"]) if rng.random() < 0.02 else "",
    }
    return f"{json.dumps(ticket)}\n".encode()


class Load:
    def __init__(self, folder: Path, brokers: str, seed: int, tickets: int) -> None:
        kcat = ["kcat", "-E", "-b", brokers]
        produce = ["-P", "-t", f"{NAMESPACE}.ticket.in", "-X", "acks=all"]
        # Not idempotent: such a kcat can die over a broker's restart, and Belay must take repeats.
        produce += ["-X", "sticky.partitioning.linger.ms=0"]
        follow = ["-C", "-t", f"{NAMESPACE}.ticket.out", "-o", "beginning", "-q", "-u"]
        follow += ["-X", "isolation.level=read_committed", "-f", "%k\n"]
        self.producer = Process("producer", folder, kcat + produce)
        self.follower = Process("follower", folder, kcat + follow)
        self.rng = random.Random(f"tickets {seed}")
        self.tickets = tickets
        self.sent: list[bytes] = []
        self.open: set[int] = set()
        self.slow: set[int] = set()
        self.end_at = self.reserve_s = 0.0

    def last_for(self, expected_s: float, reserve_s: float) -> None:
        """Spreads the remaining tickets, but always keeps some for `reserve_s` more."""
        self.end_at = time.monotonic() + expected_s + reserve_s
        self.reserve_s = reserve_s

    def next_lines(self) -> bytes:
        number = len(self.sent)
        line = make_ticket(self.rng, number)
        self.sent.append(line)
        self.open.add(number)
        if json.loads(line)["assess_ms"]:
            self.slow.add(number)
        if self.rng.random() < 0.02:
            # A repeat of a ticket that is new, in flight, or long ended.
            return line + self.sent[max(0, number - self.rng.choice([0, 5, 1000]))]
        return line

    async def produce(self) -> None:
        pipe = self.producer.start(stdin=subprocess.PIPE).stdin
        assert pipe
        due, before = 0.0, time.monotonic()
        while len(self.sent) < self.tickets:
            await asyncio.sleep(TICK_S)
            now = time.monotonic()
            left_s = max(self.end_at - now, self.reserve_s, now - before)
            due += (self.tickets - due) * (now - before) / left_s
            before = now
            if lines := b"".join(self.next_lines() for _ in range(round(due) - len(self.sent))):
                pipe.write(lines + FLUSH)
                pipe.flush()
        self.producer.should_run = False
        pipe.close()
        await within(30, lambda: self.producer.status() is not None)
        if self.producer.status() != 0:
            raise ChaosError(f"not every ticket was acknowledged; see {self.producer.log}")

    async def follow(self) -> None:
        pipe = self.follower.start(stdout=subprocess.PIPE).stdout
        assert pipe
        os.set_blocking(pipe.fileno(), False)
        rest = b""
        while True:
            await asyncio.sleep(TICK_S)
            *keys, rest = (rest + (pipe.read() or b"")).split(b"\n")
            self.open -= {int(key.removeprefix(b"ticket:T")) for key in keys}

    async def catch_up(self, limit_s: float, slow_too: bool) -> bool:
        """Waits for the tickets sent so far. Those that miss the limit are not waited for again."""
        awaited = self.open - (set() if slow_too else self.slow)
        caught_up = await within(limit_s, lambda: awaited.isdisjoint(self.open))
        self.open -= awaited
        return caught_up
