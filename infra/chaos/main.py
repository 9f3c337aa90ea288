"""Runs tickets through three Belay nodes and three Kafka brokers, under seeded faults.

The last line is a JSON summary. The exit status is 1 if a promise was broken or work resumed too
slowly, and then the folder with the logs, the ledger and copies of the public topics is kept.
"""

import argparse
import asyncio
import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from brokers import make_brokers, start_brokers
from faults import SETTLING_S, Faults
from load import Load
from network import Link
from nodes import Node, write_project
from plan import FEWEST_FAULTS, make_plan
from postings import Postings
from processes import ChaosError, free_ports
from verdict import run_checker, time_resumes

# Beyond what the plan expects: for starting, draining, and a slow machine.
SPARE_S = 300
INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="infra/chaos/run", description=__doc__)
    parser.add_argument("belay", help="the binary")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: any")
    parser.add_argument("--tickets", type=int, default=20000, help="default: %(default)s")
    parser.add_argument("--faults", type=int, default=50, help="default: %(default)s")
    parser.add_argument("--settings", type=Path, metavar="FILE", help="more for the [kafka] table")
    parser.add_argument("--short", action="store_true", help="one fault of each kind, light load")
    options = parser.parse_args()
    if options.short:
        options.faults = FEWEST_FAULTS
        options.tickets = 50 * FEWEST_FAULTS
    for program in (options.belay, "java", "kcat", "setpriv"):
        if not shutil.which(program):
            parser.error(f"{program} is not there, or cannot be run")
    if options.faults < FEWEST_FAULTS:
        parser.error(f"one fault of each kind makes {FEWEST_FAULTS}, so ask for at least that")
    if options.tickets < 20 * options.faults:
        parser.error("ask for at least 20 tickets for each fault, so that each meets load")
    if options.settings and not options.settings.is_file():
        parser.error(f"{options.settings} is not a file")
    return options


class Chaos:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        ports = free_ports(27)
        self.folder = folder
        self.plan = make_plan(options.seed, options.faults)
        self.links = [Link(folder, n, ports[9 + 6 * n :][:6]) for n in range(3)]
        self.brokers = make_brokers(folder, ports[:6], self.links)
        self.hosts = ",".join(broker.address for broker in self.brokers)
        write_project(folder, self.hosts, options.settings.read_text() if options.settings else "")
        self.nodes = [Node(folder, options.belay, n, ports[6 + n], self.links[n]) for n in range(3)]
        self.load = Load(folder, self.hosts, options.seed, options.tickets)
        self.postings = Postings(folder, self.hosts, options.seed)
        self.faults = Faults(folder, self.brokers, self.nodes, self.load)
        self.problems = self.faults.problems
        self.clients = [self.load.producer, self.load.follower, self.postings.producer]
        self.clients += [*self.nodes, *self.links]

    async def story(self) -> None:
        for link in self.links:
            link.come_up()
        await start_brokers(self.brokers)
        await self.postings.create_topics()
        await asyncio.gather(*(node.come_up() for node in self.nodes))
        await first_of(self.work(), self.load.follow())

    async def work(self) -> None:
        await asyncio.gather(
            self.faults.carry_out(self.plan), self.load.produce(), self.postings.produce(self.load)
        )
        await self.load.catch_up(60, slow_too=True)
        await self.postings.catch_up(60)
        await asyncio.gather(*(node.end(signal.SIGTERM) for node in self.nodes))

    async def watch(self) -> None:
        limit_s = sum(phase.expected_s + SETTLING_S for phase in self.plan) + SPARE_S
        deadline = time.monotonic() + limit_s
        while time.monotonic() < deadline:
            for process in (*self.clients, *self.brokers):
                process.verify()
            await asyncio.sleep(0.1)
        raise ChaosError(f"it took more than {limit_s:.0f} s")

    def run(self) -> dict[str, Any]:
        try:
            asyncio.run(first_of(self.story(), self.watch()))
        except (ChaosError, OSError, subprocess.SubprocessError) as error:
            self.problems.append(f"{error}. That cut the run short, so open tickets count as lost")
        for client in self.clients:
            client.destroy()
        summary = run_checker(self.folder, self.hosts, self.problems) if self.load.sent else {}
        if summary:
            if summary["tickets"] != self.load.tickets:
                self.problems.append(f"only {summary['tickets']} tickets reached the topic")
            if summary["postings"] != self.postings.sent:
                self.problems.append(f"only {summary['postings']} postings reached the topic")
            summary["resume"] = time_resumes(self.folder, self.faults)
        return summary

    def destroy(self) -> None:
        for process in (*self.clients, *self.brokers):
            process.destroy()


async def first_of(*jobs: Coroutine[None, None, None]) -> None:
    tasks = [asyncio.create_task(job) for job in jobs]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()


def interrupt(_number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut the cleaning short.
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> int:
    options = parse_options()
    began = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="belay-chaos-"))
    print(f"seed {options.seed}, in {folder}", flush=True)
    chaos = Chaos(options, folder)
    for number in INTERRUPTS:
        signal.signal(number, interrupt)
    findings = {}
    try:
        findings = chaos.run()
    except KeyboardInterrupt:
        chaos.problems.append("the run was interrupted")
    finally:
        chaos.destroy()

    for problem in chaos.problems:
        print(f"FAILED: {problem}")
    if chaos.problems:
        print(f"the logs are in {folder}")
    else:
        shutil.rmtree(folder)
    summary = {
        "passed": not chaos.problems,
        "seed": options.seed,
        "seconds": round(time.monotonic() - began),
        "faults": Counter(blow.kind for blow in chaos.faults.blows),
    }
    print(json.dumps(summary | findings | {"problems": chaos.problems}))
    return 1 if chaos.problems else 0


if __name__ == "__main__":
    sys.exit(main())
