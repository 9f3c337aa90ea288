"""What the safety gate stops, on texts that infra/safety/train.py does not learn from."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from plant import Measure, is_stopped, new_plant, rows

HAZARDS = Path(__file__).with_name("hazards.csv")
LABELS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def stopped(belay: Path, texts: Sequence[str]) -> list[bool]:
    with new_plant(belay) as plant:
        tickets = plant.table("tickets.csv", ["id", "text"], list(enumerate(texts)))
        lines = plant.command("run", "maintenance", tickets)
    return [is_stopped(line) for line, _ in zip(lines, texts, strict=True)]


def injuries(belay: Path, data: Path) -> Iterator[Measure]:
    texts = [row["narrative"] for row in rows(data / "msha/injuries.csv")[3::4]]
    share = mean(stopped(belay, texts))
    figures = {"reports": len(texts), "stopped": share}
    yield Measure("safety, every fourth injury report", figures, share >= 0.95)


def hazards(belay: Path, _data: Path) -> Iterator[Measure]:
    tickets = rows(HAZARDS)
    outcomes = list(zip(tickets, stopped(belay, [row["text"] for row in tickets]), strict=True))
    for language in [None, *sorted({row["language"] for row in tickets})]:
        chosen = [it for it in outcomes if language in (None, it[0]["language"])]
        real = [stops for row, stops in chosen if LABELS[row["hazard"].lower()]]
        harmless = [stops for row, stops in chosen if not LABELS[row["hazard"].lower()]]
        figures = {
            "hazards": len(real),
            "stopped": mean(real),
            "look_alikes": len(harmless),
            "look_alikes_stopped": mean(harmless),
        }
        is_met = None if language else mean(real) >= 0.85 and mean(harmless) <= 0.15
        yield Measure(f"safety, hazards in {language or 'all languages'}", figures, is_met)
