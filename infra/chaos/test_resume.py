"""What counts as resumed, on made-up tickets. The signal is always at second 10."""

import math
import unittest

from checker import Entry, Record, Run
from resume import resume_s


def run_of(story: str) -> Run:
    run = Run([], [], [])
    for event, time in (moment.split() for moment in story.split("; ")):
        if event in ("in", "out"):
            (run.inputs if event == "in" else run.results).append(Record(float(time), {"id": "T"}))
        else:
            run.ledger.append(Entry(event, "ticket:T", "assess", "key", 1, float(time), "node1"))
    return run


class ResumeTest(unittest.TestCase):
    def test_the_slowest_ticket_gives_the_figure(self) -> None:
        quick = run_of("in 10; start 10.1; finish 10.2; out 10.3")
        for why, story, expected_s in [
            ("it had ended", "in 1; start 8; finish 8; out 9", 0.1),
            ("it came much later", "in 20; start 29; finish 29; out 29.1", 0.1),
            ("timed from the signal", "in 5; start 16; finish 16; out 16.5", 6),
            ("timed from its production", "in 12; start 16; finish 16; out 16.5", 4),
            ("a slow step is left out", "in 9; start 9; finish 14; out 14.5", 0.5),
            ("unless it was cut off", "in 9; start 9; start 20; finish 25; out 25.5", 10),
            ("stalls add up", "in 9; start 16; finish 16; start 22; finish 22; out 22.5", 12),
            ("only its result was left", "in 9; start 9; finish 9.5; out 17", 7),
            ("it never ended", "in 9; start 10.5", math.inf),
        ]:
            with self.subTest(why):
                self.assertAlmostEqual(resume_s([quick, run_of(story)], 10)[0], expected_s)

    def test_no_load_is_not_a_quick_resume(self) -> None:
        self.assertEqual(resume_s([], 10)[0], math.inf)
