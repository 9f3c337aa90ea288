"""Carries out a plan on a cluster under load."""

import asyncio
import json
import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from brokers import Broker
from load import Load
from nodes import Node
from plan import BROKER_FAULTS, CUTS, TIMED_FAULTS, Fault, Phase
from processes import ChaosError, Process, within
from resume import SOON_S

WARM_UP_S = 25.0
LOAD_AFTER_FAULTS_S = 5.0
# At ease, the tickets in flight end within this.
AT_EASE_S = 3.0
# A slow machine is never at ease, so after this the next phase begins anyway.
SETTLING_S = 30.0


@dataclass(frozen=True)
class Blow:
    kind: str
    victim: str
    time: float


class Faults:
    def __init__(self, folder: Path, brokers: list[Broker], nodes: list[Node], load: Load) -> None:
        self.brokers, self.nodes, self.load = brokers, nodes, load
        self.journal = folder / "faults.jsonl"
        self.began = time.time()
        self.calm_at: float | None = None
        self.blows: list[Blow] = []
        self.problems: list[str] = []
        self.one_broker = asyncio.Lock()
        self.two_nodes = asyncio.Semaphore(2)
        self.node_turns = [asyncio.Lock() for _ in nodes]

    async def carry_out(self, plan: list[Phase]) -> None:
        left_s = sum(phase.expected_s for phase in plan) + LOAD_AFTER_FAULTS_S
        self.load.last_for(WARM_UP_S, left_s)
        await self.settle()
        # Timed like a fault, to show how much of each figure is the machine's own.
        self.calm_at = time.time()
        await self.await_timed_tickets()
        for phase in plan:
            left_s -= phase.expected_s
            self.load.last_for(phase.expected_s, left_s)
            await asyncio.gather(*map(self.inflict, phase.faults))
            await self.settle()
        self.load.last_for(LOAD_AFTER_FAULTS_S, 0)

    async def settle(self) -> None:
        """Waits out what came before, so that the next fault overlaps with nothing."""
        if not await within(60, lambda: all(node.is_working() for node in self.nodes), 0.3):
            idle = [node.name for node in self.nodes if not node.is_working()]
            raise ChaosError(f"{idle} took no share of the work for 60 s")
        # A rebalance takes more than one round.
        await asyncio.sleep(1)
        give_up_at = time.monotonic() + SETTLING_S
        while (began := time.monotonic()) < give_up_at:
            if not await self.load.catch_up(60, slow_too=False):
                self.problems.append(f"tickets were stuck for 60 s after {len(self.blows)} faults")
            if time.monotonic() - began < AT_EASE_S:
                return
        print("the backlog has not cleared, so it counts towards the next figure", flush=True)

    async def inflict(self, fault: Fault) -> None:
        await asyncio.sleep(fault.at_s)
        if fault.kind in BROKER_FAULTS:
            async with self.one_broker:
                await self.restart(fault, self.brokers[fault.victim])
            return
        node = self.nodes[fault.victim]
        async with self.node_turns[fault.victim], self.two_nodes:
            if fault.kind in CUTS:
                await self.cut(fault, node)
            else:
                await (self.freeze if "freeze" in fault.kind else self.restart)(fault, node)

    async def cut(self, fault: Fault, node: Node) -> None:
        self.record(fault, node)
        node.link.cut(CUTS[fault.kind])
        await asyncio.sleep(fault.away_s)
        node.link.cut("")

    async def freeze(self, fault: Fault, node: Node) -> None:
        self.record(fault, node)
        node.send(SIGSTOP)
        await asyncio.sleep(fault.away_s)
        node.send(SIGCONT)

    async def restart(self, fault: Fault, victim: Node | Broker) -> None:
        self.record(fault, victim)
        ending = victim.end(SIGKILL if "kill" in fault.kind else SIGTERM)
        if fault.kind in TIMED_FAULTS:
            await asyncio.gather(ending, self.await_timed_tickets())
        else:
            await ending
            await asyncio.sleep(fault.away_s)
        if fault.kind.endswith("stop") and isinstance(victim, Node) and victim.status() != 0:
            self.problems.append(f"{victim.name} answered SIGTERM with status {victim.status()}")
        if fault.kind == "kill_and_wipe":
            await asyncio.to_thread(shutil.rmtree, victim.data)
        await victim.come_up()

    async def await_timed_tickets(self) -> None:
        await asyncio.sleep(SOON_S)
        if not await self.load.catch_up(30, slow_too=True):
            self.problems.append(f"tickets were left for 30 s after {len(self.blows)} faults")

    def record(self, fault: Fault, victim: Process) -> None:
        blow = Blow(fault.kind, victim.name, time.time())
        self.blows.append(blow)
        with self.journal.open("a") as journal:
            print(json.dumps(asdict(blow)), file=journal)
        load = f"{len(self.load.sent)} tickets sent, {len(self.load.open)} open"
        print(f"{blow.time - self.began:5.0f} s  {blow.kind} {blow.victim}  ({load})", flush=True)
        if len(self.load.sent) == self.load.tickets:
            self.problems.append(f"fault {len(self.blows)} met no load; ask for more tickets")
