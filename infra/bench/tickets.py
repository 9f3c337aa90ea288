"""Whole maintenance tickets, on a plant with 100,000 past cases and 10 million readings."""

import csv
import http.client
import json
import os
import random
import statistics
import time
from collections.abc import Iterator

from rig import Figures, Rig, free_port, until
from sensors import START_S, STORED_DEVICES, STORED_SECONDS, belay, store_readings

CASES, DISTINCT_TEXTS, DEVICES, TICKETS = 100_000, 20_000, 200, 300
SAFETY_MATTER = 110
TEN_YEARS_S = 3650 * 86_400
MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PLACES = ["L/H", "R/H", "north", "south", "upper", "lower", "feed", "standby", "main", "rear"]
MACHINES = ["pump", "motor", "fan", "compressor", "conveyor", "gearbox", "valve", "crusher"]
PARTS = ["bearing", "seal", "coupling", "shaft", "hose", "filter", "bracket", "belt", "casing"]
FAULTS = [
    *["leaking", "noisy", "vibrating", "cracked", "worn", "loose", "seized", "blocked", "u/s"],
    *["tripping", "corroded", "bent", "running hot", "won't start", "low flow", "not working"],
]
WORK = ["", "", "", "repair", "check", "c/o", "investigate", "please fix"]
CHINESE = [
    ["给水泵", "电机", "风机", "压缩机"],
    ["轴承", "密封", "联轴器"],
    ["异响", "漏油", "温度过高"],
]


def case(rng: random.Random) -> tuple[str, str]:
    """A text and its code. A tenth of the codes are wrong, as in a real export."""
    fault = rng.choice(FAULTS)
    words = [*map(rng.choice, [WORK, PLACES, MACHINES, PARTS]), fault]
    if rng.random() < 0.05:
        words = [*map(rng.choice, CHINESE)]
        return "".join(words), words[-1]
    code = rng.choice(FAULTS) if rng.random() < 0.1 else fault
    return " ".join(words).strip(), f"{code}-{PARTS.index(words[3]) % 3}"


def store_cases(rig: Rig, rng: random.Random) -> None:
    texts: dict[str, str] = {}
    while len(texts) < DISTINCT_TEXTS:
        texts.update([case(rng)])
    each = list(texts.items())
    with (rig.folder / "cases.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "device_id", "reported_at", "text", "site_code", "action"])
        for at in range(CASES):
            device, second = f"D{rng.randrange(DEVICES)}", START_S - rng.randrange(TEN_YEARS_S)
            table.writerow([at, device, second, *each[at % len(each)], "Replaced and test run"])


def timed(rig: Rig, *words: str) -> float:
    began = time.monotonic()
    if not belay(rig, "maintenance", *words):
        raise RuntimeError(f"{words[0]} has failed")
    return time.monotonic() - began


def latencies(rig: Rig, rng: random.Random, search: str) -> Iterator[tuple[str, Figures]]:
    """Over HTTP, one at a time, each with a full window and baseline of eight signals."""
    port = free_port()
    with rig.process(rig.belay, "serve", "--listen", f"127.0.0.1:{port}", log="serve.log"):
        until(lambda: "serving" in (rig.folder / "serve.log").read_text())
        server = http.client.HTTPConnection("127.0.0.1", port)

        def ticket_ms() -> float | None:
            """None for a ticket that the safety gate stops, since it has no report to time."""
            ticket = {
                "id": os.urandom(8).hex(),
                "text": case(rng)[0],
                "device_id": f"D{rng.randrange(STORED_DEVICES)}",
                "reported_at": START_S + STORED_SECONDS - 1 - rng.randrange(5000),
            }
            began = time.monotonic()
            server.request("POST", "/v1/workflows/maintenance/runs?wait=true", json.dumps(ticket))
            run = json.load(server.getresponse())
            took_ms = 1000 * (time.monotonic() - began)
            if any(request["error_code"] == SAFETY_MATTER for request in run["waiting"]):
                return None
            report = run["output"]
            found = [report["similar_cases"], report["site_code"], report["search"] == search]
            if not all(found) or report["sensors"]["abnormal"] is None:
                raise RuntimeError(f"a report is not whole: {report}")
            return took_ms

        if (first_ms := ticket_ms()) is None:
            raise RuntimeError("the safety gate has stopped the first ticket")
        for _ in range(rig.rounds):
            times = [took for _ in range(TICKETS) if (took := ticket_ms()) is not None]
            shares = statistics.quantiles(times, n=100)
            figures = {"p50_ms": shares[49], "p95_ms": shares[94], "first_ms": first_ms}
            yield f"whole ticket, {search}", figures | {"stopped": TICKETS - len(times)}


def stock(rig: Rig, rng: random.Random) -> Figures:
    belay(rig, "init")
    store_readings(rig)
    store_cases(rig, rng)
    return {name: timed(rig, "import-history", "cases.csv") for name in ("first_s", "again_s")}


def lexical(rig: Rig) -> Iterator[tuple[str, Figures]]:
    yield f"importing {CASES} cases", stock(rig, rng := random.Random(1))
    yield from latencies(rig, rng, "lexical")


def hybrid(rig: Rig) -> Iterator[tuple[str, Figures]]:
    """Downloads the model, if the hub's cache lacks it."""
    stock(rig, rng := random.Random(1))
    (rig.folder / "maintenance.toml").write_text(f'embedding_model = "{MODEL}"')
    timed(rig, "index", "--data", "empty")
    yield f"embedding {DISTINCT_TEXTS} texts", {"seconds": timed(rig, "index")}
    yield from latencies(rig, rng, "hybrid")
