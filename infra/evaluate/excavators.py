"""Triage of two excavators' work orders, with the whole file imported as their history.

The other three machines' orders are among the safety model's examples.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from plant import Measure, is_stopped, new_plant, rows

UNSEEN = ("D", "E")
COLUMNS = ["OriginalShorttext", "Asset", "BscStartDate", "PMType"]
HEADER = ["id", "text", "device_id", "reported_at", "order_type"]


def triage(belay: Path, data: Path) -> Iterator[Measure]:
    orders = rows(data / "excavators/excavators.csv")
    table = [[str(at), *(row[name] for name in COLUMNS)] for at, row in enumerate(orders)]
    unseen = [row for row in table if row[2] in UNSEEN]
    with new_plant(belay) as plant:
        plant.command("maintenance", "import-history", plant.table("history.csv", HEADER, table))
        lines = plant.command("run", "maintenance", plant.table("tickets.csv", HEADER, unseen))

    stopped = mean(map(is_stopped, lines))
    figures = {"orders": len(lines), "stopped": stopped}
    yield Measure("safety, excavators D and E", figures, stopped <= 0.03)

    pairs = zip(unseen, lines, strict=True)
    reports = [(row[4], line["output"]) for row, line in pairs if line["status"] == "succeeded"]
    failures = [report for _, report in reports if report["is_failure"]]
    corrective = [report for order_type, report in reports if order_type == "PM01"]
    urgent = mean(it["recommendation"]["urgency"] in ("high", "immediate") for it in failures)
    figures = {
        "failures": len(failures),
        "urgent": urgent,
        "repeats": mean(bool(report["repeat_of"]) for report in failures),
        "duplicates": mean(bool(report["duplicate_of"]) for report in failures),
        "corrective_called_no_failure": mean(it["is_failure"] is False for it in corrective),
        "not_understood": mean(report["is_failure"] is None for _, report in reports),
    }
    yield Measure("urgency, excavators D and E", figures, 0.05 <= urgent <= 0.25)
