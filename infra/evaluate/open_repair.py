"""`site_code` on repairers' notes, against a character SVM on the same five folds."""

# mypy: disable-error-code="import-not-found,import-untyped"

from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from coding import FOLDS, Case, trials
from plant import Measure, rows
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

EMBEDDINGS = 'embedding_model = "sentence-transformers/all-MiniLM-L6-v2"'


def baseline(history: list[Case], tickets: list[Case]) -> list[bool]:
    pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(pieces, LinearSVC(random_state=0)).fit(*zip(*history, strict=True))
    guesses = model.predict([text for text, _ in tickets])
    return [bool(guess == label) for guess, (_, label) in zip(guesses, tickets, strict=True)]


def site_code(belay: Path, data: Path) -> Iterator[Measure]:
    """Each file is a plant of its own. The classifier was tuned without the last fold."""
    outcomes: dict[str, list[tuple[int, bool]]] = {"svm": [], "lexical": [], "embeddings": []}
    for path in sorted((data / "open-repair").glob("*.csv")):
        cases = [(row["text"], row["site_code"]) for row in rows(path)]
        for fold in range(FOLDS):
            history = [case for at, case in enumerate(cases) if at % FOLDS != fold]
            tickets = cases[fold::FOLDS]
            outcomes["svm"] += [(fold, is_right) for is_right in baseline(history, tickets)]
            for name, settings in [("lexical", ""), ("embeddings", EMBEDDINGS)]:
                tried = trials(belay, history, tickets, settings)
                outcomes[name] += [(fold, is_right) for _, is_right in tried]
    for part, first in [("five folds", 0), ("the last fold", FOLDS - 1)]:
        right = {name: mean(ok for at, ok in it if at >= first) for name, it in outcomes.items()}
        is_met = right["lexical"] >= right["svm"] and right["embeddings"] >= right["svm"] + 0.03
        yield Measure(f"site_code, Open Repair, {part}", right, None if first else is_met)
