"""A new project, driven only by the commands that a user would type."""

import csv
import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Line = dict[str, Any]
REFUSED = 2
SAFETY_MATTER = 110


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def is_stopped(line: Line) -> bool:
    return any(wait["error_code"] == SAFETY_MATTER for wait in line.get("waiting") or [])


@dataclass
class Measure:
    name: str
    figures: Mapping[str, object]
    # None for a figure that has no target.
    is_met: bool | None = None


@dataclass
class Plant:
    belay: Path
    folder: Path

    def command(self, *arguments: str | Path) -> list[Line]:
        words = [self.belay, "--json", *arguments]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode == REFUSED or done.returncode < 0:
            raise RuntimeError(f"belay {' '.join(map(str, arguments))}: {done.stderr}")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Path:
        with (path := self.folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return path

    def reports(self, texts: Sequence[str]) -> list[Line]:
        """A safety matter gets its report only once a person has answered, so this does."""
        tickets = self.table("tickets.csv", ["id", "text"], list(enumerate(texts)))
        lines = self.command("run", "maintenance", tickets)
        for at, line in enumerate(lines):
            if line["status"] == "waiting":
                answer = json.dumps({"action_taken": "None"})
                [lines[at]] = self.command("resolve", line["run_id"], "--output", answer)
        if len(lines) != len(texts) or any(line["status"] != "succeeded" for line in lines):
            raise RuntimeError("a ticket got no report")
        return [line["output"] for line in lines]


@contextmanager
def new_plant(belay: Path) -> Iterator[Plant]:
    with tempfile.TemporaryDirectory(prefix="belay-evaluate-") as folder:
        plant = Plant(belay, Path(folder))
        plant.command("init")
        yield plant
