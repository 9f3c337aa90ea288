"""Judges a chaos run by the public topics and the agents' ledger alone.

It imports nothing from the driver or the agents, so that it cannot share their mistakes.
"""

import argparse
import json
import math
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TICKET_TOPICS = ("ticket.in", "ticket.out", "rejected", "escalations")
POSTING_TOPICS = ("postings", "journal")
TOPICS = TICKET_TOPICS + POSTING_TOPICS
STEPS = ("parse", "assess", "charge", "notify")
IRREVERSIBLE = "charge"


@dataclass(frozen=True)
class Record:
    time: float
    value: dict[str, Any]


@dataclass(frozen=True)
class Entry:
    event: str
    run_id: str
    step: str
    key: str
    attempt: int
    time: float
    node: str


@dataclass
class Run:
    """All that was seen of one run id, oldest first."""

    inputs: list[Record]
    results: list[Record]
    ledger: list[Entry]

    def steps(self, event: str) -> list[str]:
        return [entry.step for entry in self.ledger if entry.event == event]


@dataclass
class Evidence:
    inputs: list[Record]
    results: list[Record]
    rejected: list[Record]
    escalations: list[Record]
    ledger: list[Entry]

    def runs(self) -> dict[str, Run]:
        runs: dict[str, Run] = defaultdict(lambda: Run([], [], []))
        for record in self.inputs:
            runs[f"ticket:{record.value['id']}"].inputs.append(record)
        for record in self.results:
            runs[record.value["run_id"]].results.append(record)
        for entry in self.ledger:
            runs[entry.run_id].ledger.append(entry)
        return dict(runs)


def copy_topics(brokers: str, namespace: str, folder: Path) -> None:
    """Keeps them as files, so that a run can be judged again once its brokers are gone."""
    for topic in TOPICS:
        command = ["kcat", "-C", "-b", brokers, "-t", f"{namespace}.{topic}", "-o", "beginning"]
        command += ["-X", "isolation.level=read_committed", "-e", "-q", "-f", "%T %s\n"]
        with (folder / f"{topic}.topic").open("w") as copy:
            subprocess.run(command, stdout=copy, check=True, timeout=30)


def load(folder: Path) -> Evidence:
    def records(topic: str) -> list[Record]:
        lines = (folder / f"{topic}.topic").read_text().splitlines()
        pairs = (line.split(" ", 1) for line in lines)
        found = [Record(int(ms) / 1000, json.loads(value)) for ms, value in pairs]
        # Partitions are read in any order, and a ticket dates from its first copy.
        return sorted(found, key=lambda record: record.time)

    inputs, results, rejected, escalations = map(records, TICKET_TOPICS)
    ledger = [Entry(**json.loads(line)) for line in (folder / "ledger").read_text().splitlines()]
    return Evidence(inputs, results, rejected, escalations, ledger)


def wrong_output(run: Run) -> str | None:
    if not run.inputs:
        return "no ticket asked for this run"
    ticket = run.inputs[0].value
    assessed = f"assess(parse({ticket['number']}))"
    charged = f"charge({assessed})" if ticket["billed"] else assessed
    path = [step for step in STEPS if ticket["billed"] or step != IRREVERSIBLE]
    if any(step not in path for step in run.steps("start")):
        return "it was charged, though it is not billed"
    # Each ending that is allowed, with the steps that must have finished for it.
    endings = [(("succeeded", {"id": ticket["id"], "value": f"notify({charged})"}), path)]
    if ticket["billed"]:
        in_doubt = {"id": ticket["id"], "value": assessed, "code": 906}
        endings.append((("failed", in_doubt), path[: path.index(IRREVERSIBLE)]))
    for result in run.results:
        ending = (result.value["status"], result.value["output"])
        needed = next((steps for allowed, steps in endings if allowed == ending), None)
        if needed is None:
            return f"it ended as {ending}"
        if missing := [step for step in needed if step not in run.steps("finish")]:
            return f"it has a result, but no agent finished {missing}"
    return None


def repeated_step(run: Run) -> str | None:
    keys: dict[str, str] = {}
    furthest = 0
    for entry in run.ledger:
        if entry.event != "start":
            continue
        what = f"{entry.step} attempt {entry.attempt} started on {entry.node} at {entry.time:.3f}"
        if STEPS.index(entry.step) < furthest:
            return f"{what}, after {STEPS[furthest]}"
        # The last step has no later one to give it away.
        if entry.step in keys and any(result.time + 0.001 < entry.time for result in run.results):
            return f"{what}, after the result"
        if keys.setdefault(entry.step, entry.key) != entry.key:
            return f"{what}, under a second key"
        furthest = STEPS.index(entry.step)
    return None


def judge(evidence: Evidence) -> dict[str, list[str]]:
    """The breaches of each promise. Every ticket is valid and can end without a person."""
    runs = evidence.runs().items()
    return {
        "lost": [name for name, run in runs if run.inputs and not run.results],
        "published_twice": [name for name, run in runs if len(run.results) > 1],
        "wrong_outputs": [f"{name}: {why}" for name, run in runs if (why := wrong_output(run))],
        "finished_steps_run_again": [
            f"{name}: {why}" for name, run in runs if (why := repeated_step(run))
        ],
        "irreversible_started_twice": [
            name for name, run in runs if run.steps("start").count(IRREVERSIBLE) > 1
        ],
        "rejected": [json.dumps(record.value) for record in evidence.rejected],
        "escalated": [json.dumps(record.value) for record in evidence.escalations],
    }


def load_postings(folder: Path) -> list[list[dict[str, Any]]]:
    """The postings and the journal. An account is in one partition of each, and so is in order."""
    topics = [(folder / f"{topic}.topic").read_text().splitlines() for topic in POSTING_TOPICS]
    return [[json.loads(line.split(" ", 1)[1]) for line in lines] for lines in topics]


def judge_postings(
    postings: list[dict[str, Any]], journal: list[dict[str, Any]]
) -> dict[str, list[str]]:
    """The breaches of the promises on keys, triggers and `publish`.

    A trigger's record that is lost leaves a posting open. A signal that is sent twice is refused by
    the run that has ended, and so is among the rejected.
    """
    place = {name: n for n, name in enumerate(dict.fromkeys(it["id"] for it in postings))}
    written = Counter((entry["id"], entry["stage"]) for entry in journal)
    expected = [(name, stage) for name in place for stage in ("opened", "closed")]
    overlaps, overtakers = [], []
    holders: dict[str, str] = {}
    latest: dict[str, int] = {}
    for name, account, stage in dict.fromkeys(
        (it["id"], it["account"], it["stage"]) for it in journal
    ):
        if stage == "closed":
            holders.pop(account, None)
            continue
        if account in holders:
            overlaps.append(f"{name} opened beside {holders[account]}")
        if place.get(name, math.inf) < latest.get(account, -1):
            overtakers.append(f"{name} opened after a later posting of {account}")
        holders[account] = name
        latest[account] = place.get(name, -1)
    return {
        "records_not_published": [" ".join(it) for it in expected if it not in written],
        "records_published_twice": [" ".join(it) for it, count in written.items() if count > 1],
        "records_not_asked_for": [name for name, _ in written if name not in place],
        "keys_held_twice": overlaps,
        "keys_out_of_order": overtakers,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds `ledger` and the copies of the topics")
    parser.add_argument("--brokers", help="copy the topics from these first")
    parser.add_argument("--namespace", default="chaos")
    options = parser.parse_args()
    if options.brokers:
        copy_topics(options.brokers, options.namespace, options.folder)
    evidence = load(options.folder)
    postings, journal = load_postings(options.folder)
    breaches = judge(evidence) | judge_postings(postings, journal)
    for kind, cases in breaches.items():
        for case in cases[:5]:
            print(f"{kind}: {case}", file=sys.stderr)
    counts = {
        "tickets": len({record.value["id"] for record in evidence.inputs}),
        "postings": len({posting["id"] for posting in postings}),
        "input_records": len(evidence.inputs),
        "in_doubt": sum(record.value["status"] == "failed" for record in evidence.results),
    }
    print(json.dumps(counts | {kind: len(cases) for kind, cases in breaches.items()}))
    return 1 if any(breaches.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
