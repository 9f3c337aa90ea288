"""How long work took to resume after a node was signalled, by the ledger and the public topics.

A ticket's moments are its production, its ledger entries and its result. Each ticket that was in
flight at the signal, or was produced within SOON_S of it, is timed from the later of the two. Its
clock stops at its next moment or, if it stalls after that, at the end of its last stall: one more
step on a survivor does not show that the victim's share has moved. An attempt that ran to its end
is not counted, but the wait for one that was cut off is. The slowest ticket gives the figure.
"""

import math
from collections.abc import Iterable

from checker import Run

SOON_S = 3.0
# Above the ordinary wait for a claim on a busy machine, and below every limit.
STALL_S = 2.0


def delay_s(run: Run, since: float) -> float:
    if not run.results:
        return math.inf
    ended = run.results[0].time
    # Each moment, and whether an agent's own work led up to it.
    moments = [(entry.time, entry.event != "start") for entry in run.ledger] + [(ended, False)]
    waits = []
    for time, is_work in sorted(moments):
        if since < time <= ended:
            if not is_work:
                waits.append(time - since)
            since = time
    last = max((index for index, wait in enumerate(waits) if wait > STALL_S), default=0)
    return sum(waits[: last + 1])


def resume_s(runs: Iterable[Run], signalled: float) -> tuple[float, str]:
    """The longest delay, and its ticket. With no ticket to time, nothing was seen to resume."""
    delays = [
        (delay_s(run, max(signalled, run.inputs[0].time)), run.inputs[0].value["id"])
        for run in runs
        if run.inputs
        and run.inputs[0].time <= signalled + SOON_S
        and not (run.results and run.results[0].time <= signalled)
    ]
    return max(delays, default=(math.inf, "none"))
