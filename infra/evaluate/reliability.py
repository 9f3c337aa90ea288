"""Checks `belay maintenance summary` on the excavators' orders against lifelines.

The times between failures are worked out here from the file, and not taken from Belay.
"""

# mypy: disable-error-code="import-not-found,import-untyped"

from collections.abc import Iterator
from datetime import date
from itertools import pairwise
from math import log, sqrt
from pathlib import Path
from statistics import NormalDist

from lifelines import WeibullFitter
from plant import Measure, new_plant, rows

HEADER = ["text", "device_id", "reported_at", "order_type", "cost"]
COLUMNS = ["OriginalShorttext", "Asset", "BscStartDate", "PMType", "Cost"]
CORRECTIVE = "PM01"
# Orders of the other types are counted by their words, which this check cannot read.
KNOWN_TYPES = (CORRECTIVE, "PM02")
# Each excavator was still in service on this day, so its last life is a suspension.
LAST_DAYS = {"A": "2008-06-30", "B": "2004-11-30", "C": "2011-06-30", "D": "2011-06-30"}
LAST_DAYS["E"] = LAST_DAYS["D"]
Z = NormalDist().inv_cdf(0.975)
TOLERANCE = 1e-3


def hours(day: str) -> float:
    return 24.0 * date.fromisoformat(day).toordinal()


def expected(orders: list[dict[str, str]], last_day: str) -> dict[str, float]:
    orders = [order for order in orders if order["BscStartDate"] <= last_day]
    start = min(hours(order["BscStartDate"]) for order in orders)
    end = hours(last_day) + 24 - 1 / 3600
    failures = sorted({hours(it["BscStartDate"]) for it in orders if it["PMType"] == CORRECTIVE})
    lives = [later - earlier for earlier, later in pairwise([*failures, end])]
    fit = WeibullFitter().fit(lives, [True] * (len(lives) - 1) + [False])
    errors = fit.summary["se(coef)"]
    timed = [at - start for at in failures if at > start]
    length = end - start
    return {
        "failures": len(failures),
        "cost": sum(float(order["Cost"]) for order in orders),
        "mtbf_hours": length / len(timed),
        "laplace": (sum(timed) / len(timed) - length / 2) / (length / sqrt(12 * len(timed))),
        "shape": fit.rho_,
        "shape_error": errors["rho_"],
        "scale_hours": fit.lambda_,
        "scale_error": errors["lambda_"],
        "b10_hours": fit.percentile(0.9),
    }


def standard_error(estimate: dict[str, float]) -> float:
    """Belay's bounds are symmetric in the logarithm, and those of lifelines in the value."""
    return estimate["value"] * log(estimate["upper"] / estimate["value"]) / Z


def summary(belay: Path, data: Path) -> Iterator[Measure]:
    orders = [it for it in rows(data / "excavators/excavators.csv") if it["PMType"] in KNOWN_TYPES]
    with new_plant(belay) as plant:
        table = [[order[name] for name in COLUMNS] for order in orders]
        plant.command("maintenance", "import-history", plant.table("orders.csv", HEADER, table))
        for asset, last_day in LAST_DAYS.items():
            [line] = plant.command("maintenance", "summary", "--asset", asset, "--to", last_day)
            total = line["total"]
            fit = line["weibull"]
            found = {name: total[name] for name in ("failures", "cost", "mtbf_hours")} | {
                "laplace": total["trend"]["statistic"],
                "shape": fit["shape"]["value"],
                "shape_error": standard_error(fit["shape"]),
                "scale_hours": fit["scale_hours"]["value"],
                "scale_error": standard_error(fit["scale_hours"]),
                "b10_hours": fit["b10_hours"]["value"],
            }
            wanted = expected([order for order in orders if order["Asset"] == asset], last_day)
            worst = max(abs(found[name] / wanted[name] - 1) for name in wanted)
            figures = found | {"largest_difference": f"{worst:.1e}"}
            yield Measure(f"summary, excavator {asset}", figures, bool(worst < TOLERANCE))
