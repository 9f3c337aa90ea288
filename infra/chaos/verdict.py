"""Gathers the checker's findings and the resume times into a run's summary."""

import json
import math
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import checker
from faults import Faults
from resume import resume_s

LIMITS_S = {"timed_kill": 10.0, "timed_stop": 3.0}


def run_checker(folder: Path, brokers: str, problems: list[str]) -> dict[str, Any]:
    """Its counts, or nothing if it could not read the topics."""
    command = [sys.executable, "-B", checker.__file__, str(folder), "--brokers", brokers]
    checked = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if checked.returncode != 0:
        problems.append("the checker " + ("found breaches" if checked.stdout else "could not run"))
    return dict(json.loads(checked.stdout or "{}"))


def time_resumes(folder: Path, faults: Faults) -> dict[str, Any]:
    runs = checker.load(folder).runs().values()
    summary: dict[str, Any] = {}
    if faults.calm_at:
        summary["no_fault_s"] = shown(resume_s(runs, faults.calm_at)[0])
        print(f"the same measure with no fault: {summary['no_fault_s']} s")
    for kind, limit_s in LIMITS_S.items():
        timed = [resume_s(runs, blow.time) for blow in faults.blows if blow.kind == kind]
        if not timed:
            continue
        median_s, (max_s, ticket) = statistics.median(s for s, _ in timed), max(timed)
        each = ", ".join(f"{seconds:.1f}" for seconds, _ in timed)
        print(f"resume after {kind}: median {median_s:.1f} s, maximum {max_s:.1f} s ({each})")
        summary[kind] = {"count": len(timed), "median_s": shown(median_s), "max_s": shown(max_s)}
        if max_s > limit_s:
            faults.problems.append(f"{kind} held up {ticket} for {max_s:.1f} s, over {limit_s}")
    return summary


def shown(seconds: float) -> float | None:
    """JSON has no infinity."""
    return round(seconds, 2) if math.isfinite(seconds) else None
