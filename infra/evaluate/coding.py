"""`site_code` and `is_failure`, against the labels that the data's makers gave."""

import csv
import json
import random
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from statistics import mean

from plant import Measure, new_plant

FOLDS = 5
SHUFFLES = 3
MAINTIE_DEV = slice(860, 968)
Case = tuple[str, str]
# The confidence of an answer, and whether it was right.
Trial = tuple[float, bool]


def labelled(path: Path) -> list[Case]:
    with path.open(newline="") as file:
        return [(text, label) for text, label in csv.reader(file)]


def trials(
    belay: Path, history: list[Case], tickets: list[Case], settings: str = ""
) -> list[Trial]:
    with new_plant(belay) as plant:
        (plant.folder / "maintenance.toml").write_text(settings)
        file = plant.table("history.csv", ["text", "site_code"], history)
        plant.command("maintenance", "import-history", file)
        reports = plant.reports([text for text, _ in tickets])
    pairs = zip(reports, tickets, strict=True)
    return [(report["confidence"], report["site_code"] == label) for report, (_, label) in pairs]


def scores(tried: list[Trial]) -> dict[str, float]:
    answered = right = most = 0
    # A threshold cannot part answers of equal confidence.
    for _, equals in groupby(sorted(tried, reverse=True), key=lambda trial: trial[0]):
        outcomes = [is_right for _, is_right in equals]
        answered, right = answered + len(outcomes), right + sum(outcomes)
        most = answered if right >= 0.9 * answered else most
    tenths = groupby(sorted(tried), key=lambda trial: int(trial[0] * 10))
    gaps = (abs(sum(sure - is_right for sure, is_right in tenth)) for _, tenth in tenths)
    return {
        "accuracy": right / answered,
        "answered_at_90": most / answered,
        "calibration_error": sum(gaps) / answered,
    }


def site_code(belay: Path, data: Path) -> Iterator[Measure]:
    cases, rounds = labelled(data / "fmc-mwo2kg/train.txt"), []
    for seed in range(SHUFFLES):
        shuffled, tried = random.Random(seed).sample(cases, len(cases)), []
        for fold in range(FOLDS):
            others = [case for at, case in enumerate(shuffled) if at % FOLDS != fold]
            tried += trials(belay, others, shuffled[fold::FOLDS])
        rounds.append(scores(tried))
    means = {name: mean(each[name] for each in rounds) for name in rounds[0]}
    is_met = means["accuracy"] >= 0.75 and means["answered_at_90"] >= 0.65
    yield Measure(f"site_code, five folds, mean of {SHUFFLES} shuffles", means, is_met)


def site_code_unseen(belay: Path, data: Path) -> Iterator[Measure]:
    history, tickets = (labelled(data / f"fmc-mwo2kg/{part}.txt") for part in ("train", "dev"))
    yield Measure("site_code, dev.txt after train.txt", scores(trials(belay, history, tickets)))


def is_failure(belay: Path, data: Path) -> Iterator[Measure]:
    texts = json.loads((data / "maintie/gold_train_dev.json").read_text())[MAINTIE_DEV]
    marked = [any("/Undesirable" in it["type"] for it in text["entities"]) for text in texts]
    with new_plant(belay) as plant:
        reports = plant.reports([it["text"] for it in texts])
    said = [report["is_failure"] is True for report in reports]
    both = sum(ours and theirs for ours, theirs in zip(said, marked, strict=True))
    f1 = 2 * both / (sum(said) + sum(marked))
    figures = {"f1": f1, "precision": both / max(sum(said), 1), "recall": both / sum(marked)}
    yield Measure("is_failure, MaintIE texts 860 to 967", figures, f1 >= 0.9)
