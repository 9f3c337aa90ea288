"""Measures the maintenance workflow on public data sets, and prints a line of JSON for each figure.

Exits with 1 if one falls short of its target.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import coding
import excavators
import files
import open_repair
import reliability
import safety
import sensors
from plant import Measure

PARTS: dict[str, Callable[[Path, Path], Iterator[Measure]]] = {
    "site-code": coding.site_code,
    "site-code-unseen": coding.site_code_unseen,
    "open-repair": open_repair.site_code,
    "injuries": safety.injuries,
    "hazards": safety.hazards,
    "excavators": excavators.triage,
    "summary": reliability.summary,
    "is-failure": coding.is_failure,
    "files": files.every_row,
    "sensors": sensors.judge,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="infra/evaluate/run", description=__doc__)
    parser.add_argument("belay", type=Path, help="the binary")
    parser.add_argument("data", type=Path, help="the data sets that docs/performance.md lists")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")

    falls_short = False
    for part in options.parts or PARTS:
        for measure in PARTS[part](options.belay.resolve(), options.data.resolve()):
            figures = {
                name: round(figure, 3) if isinstance(figure, float) else figure
                for name, figure in measure.figures.items()
            }
            line = {"measure": measure.name, **figures, "target_met": measure.is_met}
            print(json.dumps(line), flush=True)
            falls_short |= measure.is_met is False
    return int(falls_short)


sys.exit(main())
