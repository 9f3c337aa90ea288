"""Produces postings beside the tickets, for a workflow with a key, triggers and `publish`."""

import asyncio
import json
import random
import subprocess
from pathlib import Path

from load import FLUSH, TICK_S, Load
from nodes import NAMESPACE
from processes import ChaosError, Process, within

TICKETS_PER_POSTING = 10
ACCOUNTS = 20


class Postings:
    def __init__(self, folder: Path, brokers: str, seed: int) -> None:
        self.kcat = ["kcat", "-E", "-b", brokers]
        produce = ["-P", "-t", f"{NAMESPACE}.postings", "-K", " ", "-X", "acks=all"]
        self.producer = Process("postings", folder, self.kcat + produce)
        self.rng = random.Random(f"postings {seed}")
        self.sent = 0

    async def create_topics(self) -> None:
        def exists(topic: str) -> bool:
            command = [*self.kcat, "-L", "-t", topic, "-X", "allow.auto.create.topics=true"]
            listed = subprocess.run(command, capture_output=True, check=False, timeout=20)
            return b"with 3 partitions" in listed.stdout

        topics = [f"{NAMESPACE}.postings", f"{NAMESPACE}.journal"]
        if not await within(30, lambda: all(map(exists, topics))):
            raise ChaosError(f"the brokers did not make {topics}")

    async def produce(self, load: Load) -> None:
        pipe = self.producer.start(stdin=subprocess.PIPE).stdin
        assert pipe
        while self.sent < load.tickets // TICKETS_PER_POSTING:
            await asyncio.sleep(TICK_S)
            while self.sent < len(load.sent) // TICKETS_PER_POSTING:
                account = f"A{self.rng.randrange(ACCOUNTS)}"
                posting = json.dumps({"id": f"P{self.sent}", "account": account})
                pipe.write(f"{account} {posting}\n".encode() + FLUSH)
                pipe.flush()
                self.sent += 1
        self.producer.should_run = False
        pipe.close()
        await within(30, lambda: self.producer.status() is not None)
        if self.producer.status() != 0:
            raise ChaosError(f"not every posting was acknowledged; see {self.producer.log}")

    async def catch_up(self, limit_s: float) -> None:
        """Waits for the postings to end. The checker names those that do not."""
        command = [*self.kcat, "-C", "-t", f"{NAMESPACE}.posting.out", "-e", "-q", "-f", "%k\n"]
        command += ["-X", "isolation.level=read_committed"]

        def have_ended() -> bool:
            read = subprocess.run(command, capture_output=True, check=False, timeout=30)
            return len(set(read.stdout.split())) >= self.sent

        await within(limit_s, have_ended, every_s=1)
