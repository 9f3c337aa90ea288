"""Replaying runs, previewing their redo, and finding them among a million."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator

from embedded import BATCH, run_batch
from rig import Figures, Rig, free_port, until

STORED = 1_000_000
TRIES = 5


def timed(rig: Rig, *arguments: str, status: int = 0) -> tuple[float, list[str]]:
    """The seconds that the whole command takes, and its lines."""
    began = time.monotonic()
    done = subprocess.run(
        [rig.belay, *arguments, "--json"], cwd=rig.folder, capture_output=True, check=False
    )
    seconds = time.monotonic() - began
    if done.returncode != status:
        raise RuntimeError(f"{arguments} went wrong: {done.stderr.decode()}")
    return seconds, done.stdout.decode().splitlines()


def replay(rig: Rig) -> Iterator[tuple[str, Figures]]:
    rig.define_chain(5)
    run_batch(rig, rig.folder / ".belay")
    workflow = rig.folder / "workflows/w.yaml"
    recorded = workflow.read_text()
    # Only the output changes, so each run is still decided to its end.
    changed = recorded.replace("${steps.s4}", "${steps.s3}")
    for _ in range(rig.rounds):
        figures = {}
        for name, text in ("unchanged", recorded), ("changed", changed):
            workflow.write_text(text)
            seconds, lines = timed(rig, "replay", "--all", status=int(text == changed))
            if [json.loads(line)["same"] for line in lines] != [text == recorded] * BATCH:
                raise RuntimeError("the replay came to the wrong answer")
            figures[f"{name}_runs_per_s"] = BATCH / seconds
        yield "replay --all", figures


def redo(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """A dry run beside `replay --all`, over the same runs and under the same files."""
    rig.define_chain(5)
    run_batch(rig, rig.folder / ".belay", rig.backlog)
    workflow = rig.folder / "workflows/w.yaml"
    recorded = workflow.read_text()
    cases = {
        # Every run is replayed to its end, and its redo is then decided too.
        "changed_output": (recorded.replace("${steps.s4}", "${steps.s3}"), [], 0),
        "agent": (recorded, ["--agent", "step"], 5),
    }
    for _ in range(rig.rounds):
        figures: Figures = {}
        for name, (text, options, calls) in cases.items():
            workflow.write_text(text)
            replay_s, _ = timed(rig, "replay", "--all", status=int(text != recorded))
            seconds, lines = timed(rig, "redo", "--workflow", "w", *options, "--dry-run")
            if [json.loads(line)["calls"] for line in lines] != [calls] * rig.backlog:
                raise RuntimeError("the dry run came to the wrong answer")
            figures |= {f"{name}_s": seconds, f"{name}_times_replay": seconds / replay_s}
        yield f"redo --dry-run, {rig.backlog} runs", figures


def look_ups(rig: Rig) -> Iterator[tuple[str, Figures]]:
    rig.define_chain(5)
    run_batch(rig, rig.folder / ".belay", STORED)
    with (rig.folder / "results.jsonl").open() as results:
        middle = next(json.loads(it)["run_id"] for n, it in enumerate(results) if n == STORED // 2)
    page = ["runs", "--limit", "100"]
    questions = {
        "show": (["show", middle], 1),
        "show_step": (["show", middle, "--step", "s3"], 1),
        "page": ([*page, "--status", "succeeded", "--since", "1d", "--after", middle], 100),
        "page_by_state": ([*page, "--workflow", "w", "--state", "s5", "--after", middle], 100),
        "page_of_none": ([*page, "--error", "102"], 0),
    }

    def ask() -> Figures:
        figures = {}
        for name, (arguments, count) in questions.items():
            tries = [timed(rig, *arguments) for _ in range(TRIES)]
            if any(len(lines) != count for _, lines in tries):
                raise RuntimeError(f"{arguments} did not give {count} lines")
            figures[f"{name}_ms"] = statistics.median(seconds for seconds, _ in tries) * 1000
        return figures

    for _ in range(rig.rounds):
        yield f"{STORED} runs, no server", ask()
    with rig.process(rig.belay, "serve", "--listen", f"127.0.0.1:{free_port()}", log="serve.log"):
        until(lambda: '"address"' in (rig.folder / "serve.log").read_text())
        for _ in range(rig.rounds):
            yield f"{STORED} runs, through serve", ask()
