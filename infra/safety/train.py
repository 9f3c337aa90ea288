"""Trains the safety gate's model, which is a weight for each word, pair and piece of a word.

    pip install -r infra/safety/requirements.txt
    python infra/safety/train.py DATA

DATA is the folder of data sets that docs/performance.md lists. A logistic regression sees each
text's terms, and the embeddings of its words. Since it is linear, what it learns from the
embeddings folds into one weight for each word of the encoders' vocabularies. So the gate knows
words that no example has, and needs no encoder when it runs.

`terms` must match services/maintenance/triage/src/safety/terms.rs. A test there scores safety_probes.tsv.
"""

# mypy: disable-error-code="import-not-found,import-untyped"

import argparse
import csv
import json
import re
import struct
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from encoder import Encoder
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

HERE = Path(__file__).parent
OUTPUT = HERE / "../../services/maintenance/triage/data"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
HAN = "[\u3400-\u9fff]"
# The scale of each kind of term, by the letter that it starts with.
SCALES = {"w": 1.0, "b": 1.0, "p": 0.35}
EMBEDDING_SCALE = 1.2
COST = 5.0
# The written tickets are few, and are nearest to what the gate must tell apart.
WEIGHTS = {"written": 1.0, "injuries": 0.1, "orders": 0.1}
# The log-odds from which a text is stopped.
THRESHOLD = -0.3
# The Chinese tickets have more harmless ones than hazards. Each character's weight is raised by
# this much, at which cross-validation finds nine tenths of the hazards.
CHINESE_MARGIN = 0.06
UNIT = 1000
PROBES = ["Operator's hand caught in 2 rollers", "Grease the fan", "员工手被夹伤，P1泵停机", "Ｘ"]


@dataclass
class Example:
    text: str
    is_hazard: bool
    source: str


def words(text: str) -> list[str]:
    return re.findall(f"[a-z]+|{HAN}", unicodedata.normalize("NFKC", text).lower().replace("'", ""))


def terms(text: str) -> list[str]:
    found = set()
    all_words = words(text)
    for word, following in zip_longest(all_words, all_words[1:]):
        found.add(f"w{word}")
        if following:
            is_chinese_word = not word.isascii() and not following.isascii()
            found.add(f"w{word}{following}" if is_chinese_word else f"b{word:.5} {following:.5}")
        padded = f" {word} "
        found.update(f"p{padded[at : at + 4]}" for at in range(len(padded) - 3))
    return sorted(found)


def length(text: str) -> float:
    return float(np.sqrt(len(words(text)) + 2))


def examples(data: Path) -> Iterator[Example]:
    for path in sorted(HERE.glob("*.??.txt")):
        for line in path.read_text().splitlines()[1:]:
            yield Example(line, path.name.startswith("hazards"), "written")
    # infra/evaluate scores every fourth injury report, and excavators D and E.
    with (data / "msha/injuries.csv").open(newline="") as file:
        for at, row in enumerate(csv.DictReader(file)):
            if at % 4 != 3:
                yield Example(row["narrative"], True, "injuries")
    with (data / "excavators/excavators.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    orders = {row["OriginalShorttext"] for row in rows if row["Asset"] in "ABC"}
    maintie = json.loads((data / "maintie/gold_train_dev.json").read_text())
    orders |= {text["text"] for text in maintie[:860]}
    unseen = {tuple(words(row["OriginalShorttext"])) for row in rows if row["Asset"] in "DE"}
    for block in (data / "maintnorm/train.norm").read_text().split("\n\n"):
        text = " ".join(line.split("\t")[0] for line in block.splitlines())
        if tuple(words(text)) not in unseen:
            orders.add(text)
    yield from (Example(text, False, "orders") for text in sorted(orders))


def word_vectors() -> tuple[list[str], Any]:
    english = Encoder(ENGLISH)
    multilingual = Encoder(MULTILINGUAL)
    latin = sorted(it for it in english.tokenizer.get_vocab() if re.fullmatch("[a-z]{2,}", it))
    pieces = {piece.lstrip("▁") for piece in multilingual.tokenizer.get_vocab()}
    chinese = sorted(piece for piece in pieces if re.fullmatch(HAN + "{1,2}", piece))
    return latin + chinese, join(english.embed(latin), multilingual.embed(latin + chinese))


def join(english: Any, multilingual: Any) -> Any:
    """Chinese words come last, and have no vector from the English encoder."""
    english = np.pad(english - english.mean(0), ((0, len(multilingual) - len(english)), (0, 0)))
    return np.hstack([english, multilingual - multilingual.mean(0)])


def fit(taught: list[Example], vocabulary: list[str], vectors: Any) -> dict[str, float]:
    """Returns each term's weight, and the intercept under the empty term."""
    embedded = [f"w{word}" for word in vocabulary]
    others = {term for example in taught for term in terms(example.text)} - set(embedded)
    names = embedded + sorted(others)
    counts = CountVectorizer(analyzer=terms, vocabulary=names).transform(it.text for it in taught)
    counts = sparse.diags([1 / length(it.text) for it in taught]) @ counts
    scales = np.array([SCALES[name[0]] for name in names])
    vectors = vectors * EMBEDDING_SCALE
    features = sparse.hstack([counts @ sparse.diags(scales), counts[:, : len(embedded)] @ vectors])
    model = LogisticRegression(C=COST, solver="liblinear", dual=True, random_state=0, tol=0.01)
    labels = [it.is_hazard for it in taught]
    model.fit(features.tocsr(), labels, sample_weight=[WEIGHTS[it.source] for it in taught])
    weights = model.coef_[0][: len(names)] * scales
    weights[: len(embedded)] += vectors @ model.coef_[0][len(names) :]
    weights += [CHINESE_MARGIN * bool(re.fullmatch(f"w{HAN}", name)) for name in names]
    return {"": model.intercept_[0] - THRESHOLD, **dict(zip(names, weights, strict=True))}


def score(text: str, weights: dict[str, float]) -> float:
    return weights[""] + sum(weights.get(term, 0) for term in terms(text)) / length(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    weights = fit(list(examples(parser.parse_args().data)), *word_vectors())
    write(weights)


def write(weights: dict[str, float]) -> None:
    """Each record is a term's CRC-32 and its weight in thousandths, in the order of the CRCs."""
    records = {zlib.crc32(term.encode()): round(it * UNIT) for term, it in weights.items()}
    packed = (struct.pack("<Ih", *record) for record in sorted(records.items()))
    (OUTPUT / "safety_model.bin").write_bytes(b"".join(packed))
    probes = (f"{text}\t{score(text, weights):.3f}\n" for text in PROBES)
    (OUTPUT / "safety_probes.tsv").write_text("".join(probes))


if __name__ == "__main__":
    main()
