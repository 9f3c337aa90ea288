"""Turns a seed into faults: some timed and alone, then a storm, then the other timed ones."""

import random
from dataclasses import dataclass

# How long the victim stays away, from and to, in seconds. A lease lasts 6.
NODE_FAULTS = {
    "kill": (0.0, 8.0),
    "kill_and_wipe": (0.0, 4.0),
    "stop": (0.0, 4.0),
    "short_freeze": (1.0, 3.0),
    "long_freeze": (11.0, 15.0),
    "cut_off": (4.0, 15.0),
    "cut_out": (4.0, 15.0),
    "cut_in": (4.0, 15.0),
}
# The directions in which each of these cuts a node off from the brokers.
CUTS = {"cut_off": "in out", "cut_out": "out", "cut_in": "in"}
BROKER_FAULTS = {"broker_stop": (0.0, 3.0), "broker_kill": (0.0, 3.0)}
# What a timed fault usually takes, with the return of its victim.
TIMED_FAULTS = {"timed_kill": 23.0, "timed_stop": 14.0}
FEWEST_FAULTS = len(NODE_FAULTS) + len(BROKER_FAULTS) + len(TIMED_FAULTS)
STORM_S_PER_NODE_FAULT = 4.5
AFTERMATH_S = 25.0


@dataclass(frozen=True)
class Fault:
    kind: str
    victim: int
    at_s: float = 0.0
    away_s: float = 0.0


@dataclass(frozen=True)
class Phase:
    """Faults that may overlap. The cluster is at ease before and after."""

    faults: list[Fault]
    expected_s: float


def spread(
    rng: random.Random, kinds: dict[str, tuple[float, float]], count: int, span_s: float
) -> list[Fault]:
    chosen = (list(kinds) * count)[:count]
    rng.shuffle(chosen)
    # Victims take turns: one that has only just come back holds nothing worth disturbing.
    first = rng.randrange(3)
    return [
        Fault(
            kind,
            victim=(first + index) % 3,
            at_s=(index + rng.random()) * span_s / count,
            away_s=rng.uniform(*kinds[kind]),
        )
        for index, kind in enumerate(chosen)
    ]


def make_plan(seed: int, faults: int) -> list[Phase]:
    rng = random.Random(f"faults {seed}")
    timed = [
        Phase([Fault(kind, rng.randrange(3))], expected_s)
        for kind, expected_s in TIMED_FAULTS.items()
        for _ in range(max(1, faults // 12))
    ]
    rng.shuffle(timed)
    on_brokers = max(2, faults // 8)
    on_nodes = faults - len(timed) - on_brokers
    span_s = on_nodes * STORM_S_PER_NODE_FAULT
    storm = spread(rng, NODE_FAULTS, on_nodes, span_s)
    storm += spread(rng, BROKER_FAULTS, on_brokers, span_s * 0.9)
    half = len(timed) // 2
    return [*timed[:half], Phase(storm, span_s + AFTERMATH_S), *timed[half:]]
