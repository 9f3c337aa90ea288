"""`belay run` on the embedded log."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig import Figures, Rig

BATCH = 100_000
LONG_RUN_STEPS = 10_500
STEPS_TIMED = 500


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def run_batch(rig: Rig, data: Path, count: int = BATCH) -> Figures:
    """Times the whole command, and then checks every result."""
    tickets, results = rig.tickets(count), rig.folder / "results.jsonl"
    os.sync()
    with results.open("w") as output:
        began = time.monotonic()
        command: list[str | Path] = [rig.belay, "run", "w", tickets, "--json", "--data", data]
        child = subprocess.Popen(command, cwd=rig.folder, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - began
    with tickets.open() as sent, results.open() as received:
        for given, line in zip(sent, received, strict=True):
            if status or json.loads(line)["output"] != json.loads(given)["doc"] | {"count": 5}:
                raise RuntimeError(f"a run went wrong: {line}")
    return {"runs_per_s": count / seconds, "peak_mib": usage.ru_maxrss / 1024}


def into_an_empty_store(rig: Rig) -> Figures:
    rig.define_chain(5)
    figures = run_batch(rig, data := rig.folder / "data")
    figures["stored_kb_per_run"] = size(data) / BATCH / 1000
    shutil.rmtree(data)
    return figures


def growth(rig: Rig) -> Iterator[tuple[str, Figures]]:
    rig.define_chain(5)
    counts = [BATCH, 10 * BATCH]
    for stored in counts:
        yield f"filling {stored}", run_batch(rig, rig.folder / str(stored), stored)
    for _ in range(rig.rounds):
        for stored in counts:
            shutil.copytree(rig.folder / str(stored), copy := rig.folder / "copy")
            yield f"with {stored} stored", run_batch(rig, copy)
            shutil.rmtree(copy)


def long_run(rig: Rig) -> Iterator[tuple[str, Figures]]:
    loop = {
        "name": "again",
        "on_enter": {"call": "step", "input": "${has(steps.again) ? steps.again : input.doc}"},
        "transitions": [
            {"target": "again", "cond": f"result.count < {LONG_RUN_STEPS}"},
            {"target": "done"},
        ],
    }
    states: list[dict[str, Any]] = [loop, {"name": "done", "end": "succeeded"}]
    rig.define(states, {"command": rig.step_agent(), "pool": 1}, max_steps=2 * LONG_RUN_STEPS)
    for _ in range(rig.rounds):
        command: list[str | Path] = [rig.belay, "--json", "--project", rig.folder]
        line = json.loads(subprocess.check_output([*command, "run", "w", rig.tickets(1)]))
        history = subprocess.check_output([*command, "events", line["run_id"]]).splitlines()
        ends = [it["at_ms"] for it in map(json.loads, history) if it["type"] == "StepSucceeded"]
        # The clock counts whole milliseconds, so each figure is the mean of the steps that follow.
        yield (
            "long run",
            {
                f"step_{step}_us": (ends[step + STEPS_TIMED - 1] - ends[step - 1])
                * 1000
                / STEPS_TIMED
                for step in (10, 10_000)
            },
        )
