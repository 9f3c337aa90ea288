"""An inner step beside a workflow's step, with the same Python function behind both."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig import ROOT, Figures, Rig

# Each case has its effect, its number of runs, the steps of each run, and the calls in a process.
CASES = {
    "in turn": ("repeatable", 1, 1000, 1),
    "irreversible, in turn": ("irreversible", 1, 1000, 1),
    "32 runs at once": ("repeatable", 32, 200, 32),
}

WIDTHS = (1000, 3000, 9000)


def define(rig: Rig, effect: str, steps: int, concurrency: int) -> None:
    """Workflow `w` has the steps as its states, and `inside` has them in one call."""
    command = [sys.executable, str(ROOT / "infra/bench/inner_agent.py")]
    run = {"command": command, "env": ["PYTHONPATH"], "pool": 1, "concurrency": concurrency}
    rig.define_chain(steps, run)
    contract = json.loads((rig.folder / "contracts/step.yaml").read_text())
    chain = json.loads((rig.folder / "workflows/w.yaml").read_text())
    call = {"call": "loop", "input": {"doc": "${input.doc}", "steps": steps, "effect": effect}}
    states = [{"name": "s0", "on_enter": call, "end": "succeeded", "output": "${result}"}]
    files: dict[str, Any] = {
        "contracts/step.yaml": contract | {"effect": effect},
        "contracts/loop.yaml": contract | {"name": "loop", "input_schema": {}},
        "workflows/w.yaml": chain | {"max_steps": 2 * steps},
        "workflows/inside.yaml": chain | {"name": "inside", "states": states},
    }
    for name, definition in files.items():
        (rig.folder / name).write_text(json.dumps(definition))


def run_belay(rig: Rig, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
    environment = os.environ | {"PYTHONPATH": str(ROOT / "sdk/python")}
    command = [rig.belay, "--json", "--project", rig.folder, *arguments]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)


def step_us(rig: Rig, workflow: str, runs: int, steps: int) -> float:
    """The time from the first step's end to the last one's, for each step between them."""
    finished = run_belay(rig, "run", workflow, rig.tickets(runs))
    finished.check_returncode()
    ends = []
    for line in map(json.loads, finished.stdout.splitlines()):
        if line["output"]["count"] != steps:
            raise RuntimeError(f"a run went wrong: {line}")
        history = run_belay(rig, "events", line["run_id"]).stdout.splitlines()
        ends += [it["at_ms"] for it in map(json.loads, history) if it["type"] == "StepSucceeded"]
    shutil.rmtree(rig.folder / ".belay")
    return float(max(ends) - min(ends)) * 1000 / (runs * steps - 1)


def beside_workflow_steps(rig: Rig) -> Iterator[tuple[str, Figures]]:
    for name, (effect, runs, steps, concurrency) in CASES.items():
        define(rig, effect, steps, concurrency)
        for _ in range(rig.rounds):
            outer = step_us(rig, "w", runs, steps)
            inner = step_us(rig, "inside", runs, steps)
            yield name, {"workflow_step_us": outer, "inner_step_us": inner, "ratio": inner / outer}


def side_by_side(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """One call asks for many steps at once. After an approval, a second attempt asks for them again."""
    define(rig, "repeatable", 1, 1)
    contract = json.loads((rig.folder / "contracts/loop.yaml").read_text())
    contract |= {"name": "fan_out", "output_schema": {}}
    (rig.folder / "contracts/fan_out.yaml").write_text(json.dumps(contract))
    for steps in WIDTHS * rig.rounds:
        call = {"call": "fan_out", "input": {"steps": steps}}
        states = [{"name": "s0", "on_enter": call, "end": "succeeded", "output": "${result}"}]
        workflow = {"name": "wide", "version": 1, "initial_state": "s0", "states": states}
        (rig.folder / "workflows/wide.yaml").write_text(json.dumps(workflow))
        began = time.monotonic()
        run_id = json.loads(run_belay(rig, "run", "wide", rig.tickets(1)).stdout)["run_id"]
        asked_at = time.monotonic()
        line = json.loads(run_belay(rig, "resolve", run_id, "--approve").stdout)
        ended_at = time.monotonic()
        if line["output"] != sum(range(steps)):
            raise RuntimeError(f"a run went wrong: {line}")
        shutil.rmtree(rig.folder / ".belay")
        yield f"{steps} at once", {"first_s": asked_at - began, "again_s": ended_at - asked_at}
