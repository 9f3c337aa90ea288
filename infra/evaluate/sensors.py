"""The sensor judge, with its defaults, on SKAB, NAB's machine temperature and Tennessee Eastman.

Each verdict is a run of a workflow whose one step is `sensor_reader`.
"""

import csv
import io
import json
import tarfile
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import compress
from pathlib import Path

from plant import Line, Measure, Plant, new_plant

BASELINE_ROWS = 400
# SKAB labels each row, so each is asked about as a ticket would be, for the half minute up to it.
SKAB_WINDOW_S = 30
NAB_SERIES = "machine_temperature_system_failure.csv"
TE_START = datetime(2026, 1, 1)
TE_STEP = timedelta(minutes=3)
TE_WINDOW_ROWS = 80
# The judge was tuned on the three windows before these, in each file.
TE_UNSEEN_WINDOWS = (3, 4, 5)
# The normal run holds only six whole windows, so one starts at every quarter of an hour.
TE_NORMAL_STRIDE_ROWS = 5
TE_INVISIBLE_FAULTS = (3, 9, 15)
STEP = {"call": "sensor_reader", "input": "${input}"}
STATES = [
    {"name": "read", "on_enter": STEP, "transitions": [{"target": "done"}]},
    {"name": "done", "end": "succeeded", "output": {"abnormal": "${steps.read.abnormal}"}},
]


def stamp(time: datetime) -> str:
    return f"{time.isoformat()}Z"


def verdicts(plant: Plant, queries: Sequence[Line]) -> list[bool | None]:
    workflow = {"name": "judge", "version": 1, "initial_state": "read", "states": STATES}
    (plant.folder / "workflows/judge.yaml").write_text(json.dumps(workflow))
    lines = (json.dumps(query | {"id": at}) + "\n" for at, query in enumerate(queries))
    (plant.folder / "queries.jsonl").write_text("".join(lines))
    return [line["output"]["abnormal"] for line in plant.command("run", "judge", "queries.jsonl")]


def skab_runs(data: Path) -> Iterator[tuple[int, list[list[str]]]]:
    """Each labelled run's number in its folder, and its rows after their header."""
    with tarfile.open(data / "skab/skab-data.tar.gz") as archive:
        for member in archive:
            if member.name.endswith(".csv") and (file := archive.extractfile(member)):
                rows = list(csv.reader(io.TextIOWrapper(file), delimiter=";"))
                if rows[0][-2:] == ["anomaly", "changepoint"]:
                    yield int(Path(member.name).stem), rows


def skab(belay: Path, data: Path) -> Iterator[Measure]:
    queries: list[Line] = []
    labels: list[bool] = []
    is_unseen: list[bool] = []
    with new_plant(belay) as plant:
        for number, (stem, (header, *rows)) in enumerate(skab_runs(data)):
            table = plant.table("run.csv", header[:-2], [row[:-2] for row in rows])
            plant.command("maintenance", "import-sensors", table, "--device", f"run-{number}")
            times = [stamp(datetime.fromisoformat(row[0])) for row in rows]
            baseline = {"from": times[0], "to": times[BASELINE_ROWS]}
            run = {"device_id": f"run-{number}", "window_seconds": SKAB_WINDOW_S}
            queries += [
                run | {"baseline": baseline, "reported_at": it} for it in times[BASELINE_ROWS:]
            ]
            labels += [float(row[-2]) > 0 for row in rows[BASELINE_ROWS:]]
            is_unseen += [stem % 2 == 1] * len(rows[BASELINE_ROWS:])
        judged = list(zip(labels, verdicts(plant, queries), strict=True))
    figures = skab_figures(judged)
    yield Measure("SKAB", figures, figures["f1"] >= 0.78 and figures["false_alarms"] <= 0.15)
    yield Measure("SKAB, odd-numbered runs", skab_figures(list(compress(judged, is_unseen))))


def skab_figures(judged: Sequence[tuple[bool, bool | None]]) -> dict[str, float]:
    labels = [label for label, _ in judged]
    alarms = [label for label, verdict in judged if verdict]
    return {
        "rows": len(labels),
        "f1": 2 * sum(alarms) / (len(alarms) + sum(labels)),
        "false_alarms": alarms.count(False) / labels.count(False),
        "missed": 1 - sum(alarms) / sum(labels),
        "no_verdict": sum(verdict is None for _, verdict in judged),
    }


def nab(belay: Path, data: Path) -> Iterator[Measure]:
    """The other windows are as long as the labelled ones, and lie end to end between them."""
    windows = json.loads((data / "nab/combined_windows.json").read_text())
    labelled = [
        [*map(datetime.fromisoformat, it)] for it in windows[f"realKnownCause/{NAB_SERIES}"]
    ]
    times = [row[:19] for row in (data / "nab" / NAB_SERIES).read_text().splitlines()[1:]]
    first, last = datetime.fromisoformat(times[0]), datetime.fromisoformat(times[-1])
    length, step = labelled[0][1] - labelled[0][0], timedelta(minutes=5)

    ends, start = [end for _, end in labelled], first
    for next_start, next_end in [*labelled, [last + step, last]]:
        while start + length < next_start:
            ends.append(start + length)
            start += length + step
        start = next_end + step
    with new_plant(belay) as plant:
        plant.command("maintenance", "import-sensors", data / "nab" / NAB_SERIES, "--device", "M")
        query = {"device_id": "M", "window_seconds": int(length.total_seconds())}
        judged = verdicts(plant, [query | {"reported_at": stamp(end)} for end in ends])
    found, others = judged[: len(labelled)].count(True), judged[len(labelled) :]
    figures = {"labelled": len(labelled), "found": found, "others": len(others)}
    figures |= {"false_alarms": others.count(True), "no_verdict": judged.count(None)}
    yield Measure("NAB", figures, found >= 3 and others.count(True) <= 0.1 * len(others))


def te_runs(data: Path) -> Iterator[list[list[str]]]:
    """The normal run and then each fault's, with a row for each sample."""
    with tarfile.open(data / "tennessee-eastman/training.tar.gz") as archive:
        members = {Path(member.name).name: member for member in archive}
        for fault in range(22):
            if (file := archive.extractfile(members[f"d{fault:02}.dat"])) is None:
                raise RuntimeError(f"d{fault:02}.dat is not a file")
            rows = [line.split() for line in io.TextIOWrapper(file) if line.strip()]
            # Only the normal run has a line for each signal.
            yield rows if fault else [list(row) for row in zip(*rows, strict=True)]


def te_queries(
    plant: Plant, device: str, healthy: list[list[str]], later: list[list[str]]
) -> list[Line]:
    """Imports one run after the other, and returns a query for each window of the second."""
    times = [stamp(TE_START + TE_STEP * row) for row in range(len(healthy) + len(later))]
    header = ["time", *(f"x{column + 1}" for column in range(len(healthy[0])))]
    rows = [[time, *row] for time, row in zip(times, healthy + later, strict=True)]
    table = plant.table("run.csv", header, rows)
    plant.command("maintenance", "import-sensors", table, "--device", device)
    query: Line = {"device_id": device, "baseline": {"from": times[0], "to": times[len(healthy)]}}
    # A window includes both of its ends.
    query["window_seconds"] = int((TE_STEP * TE_WINDOW_ROWS).total_seconds()) - 1
    ends = times[len(healthy) + TE_WINDOW_ROWS - 1 :: TE_WINDOW_ROWS]
    return [query | {"reported_at": end} for end in ends]


def tennessee_eastman(belay: Path, data: Path) -> Iterator[Measure]:
    """Each fault follows the normal run. Each normal window follows the rest of that run.

    A fault's file has no normal hours of its own, since it begins where the fault does.
    """
    normal, *faults = te_runs(data)
    cases: list[tuple[int, Line]] = []
    starts = range(0, len(normal) - TE_WINDOW_ROWS + 1, TE_NORMAL_STRIDE_ROWS)
    with new_plant(belay) as plant:
        for fault, rows in enumerate(faults, 1):
            windows = te_queries(plant, f"fault-{fault}", normal, rows)
            cases += [(fault, windows[window]) for window in TE_UNSEEN_WINDOWS]
        for start in starts:
            end = start + TE_WINDOW_ROWS
            rest = normal[:start] + normal[end:]
            cases.append((0, te_queries(plant, f"normal-{start}", rest, normal[start:end])[0]))
        pinned = [query for _, query in cases]
        judged = verdicts(plant, pinned + [query | {"baseline": None} for query in pinned])
    for name, part in [("pinned", judged[: len(cases)]), ("default", judged[len(cases) :])]:
        alarms = [fault for (fault, _), verdict in zip(cases, part, strict=True) if verdict]
        faulty = len(faults) * len(TE_UNSEEN_WINDOWS)
        found = (len(alarms) - alarms.count(0)) / faulty
        false = list(compress(starts, part[faulty:]))
        first_unseen = TE_UNSEEN_WINDOWS[0] * TE_WINDOW_ROWS
        figures = {
            "faulty": faulty,
            "found": found,
            "normal_overlapping": len(starts),
            "false_alarms": len(false),
            "normal_unseen": sum(start >= first_unseen for start in starts),
            "false_alarms_unseen": sum(start >= first_unseen for start in false),
            "alarms_in_invisible_faults": sum(fault in TE_INVISIBLE_FAULTS for fault in alarms),
            "no_verdict": part.count(None),
        }
        is_met = found >= 0.8 and figures["false_alarms_unseen"] <= 0.02 * figures["normal_unseen"]
        yield Measure(f"Tennessee Eastman, {name} baseline", figures, is_met)


def judge(belay: Path, data: Path) -> Iterator[Measure]:
    yield from skab(belay, data)
    yield from nab(belay, data)
    yield from tennessee_eastman(belay, data)
