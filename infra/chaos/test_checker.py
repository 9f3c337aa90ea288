"""Shows each check firing, and staying silent on what Belay is allowed to do."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import checker
from checker import Entry, Evidence, Record

TICKET = {"id": "T1", "number": 7, "billed": True}
RESULTS = {
    "done": ("succeeded", {"id": "T1", "value": "notify(charge(assess(parse(7))))"}),
    "gratis": ("succeeded", {"id": "T1", "value": "notify(assess(parse(7)))"}),
    "doubt": ("failed", {"id": "T1", "value": "assess(parse(7))", "code": 906}),
    "garbled": ("succeeded", {"id": "T1", "value": "notify(charge(assess(parse(8))))"}),
    "cancelled": ("cancelled", None),
}


def evidence_of(story: str) -> Evidence:
    """Each word is a second. `parse` starts and finishes, `parse!` only starts, and `parse*` has
    another key."""
    evidence = Evidence([], [], [], [], [])
    topics = {"in": evidence.inputs, "reject": evidence.rejected, "ask": evidence.escalations}
    for time, word in enumerate(story.split()):
        if word in topics:
            topics[word].append(Record(time, TICKET))
        elif word == "unbilled":
            evidence.inputs.append(Record(time, TICKET | {"billed": False}))
        elif word in RESULTS:
            status, output = RESULTS[word]
            line = {"run_id": "ticket:T1", "status": status, "output": output}
            evidence.results.append(Record(time, line))
        else:
            step, key = word.rstrip("!*"), word.rstrip("!")
            for event in ["start"] if word.endswith("!") else ["start", "finish"]:
                evidence.ledger.append(Entry(event, "ticket:T1", step, key, 1, time, "node1"))
    return evidence


class CheckerTest(unittest.TestCase):
    def test_each_story_breaks_only_its_own_promise(self) -> None:
        for story, expected in [
            ("in parse assess charge notify done", ""),
            ("in in parse assess charge notify done in", ""),
            ("in parse! parse assess assess charge notify notify done", ""),
            ("in parse assess charge! doubt", ""),
            ("in parse assess doubt charge", ""),
            ("unbilled parse assess notify gratis", ""),
            ("in", "lost"),
            ("in parse assess charge notify", "lost"),
            ("in parse assess charge notify done done", "published_twice"),
            ("in parse assess charge notify garbled", "wrong_outputs"),
            ("in parse assess cancelled", "wrong_outputs"),
            ("in parse assess charge! notify done", "wrong_outputs"),
            ("in parse assess notify gratis", "wrong_outputs"),
            ("unbilled parse assess doubt", "wrong_outputs"),
            ("unbilled parse assess charge notify gratis", "wrong_outputs"),
            ("in parse doubt", "wrong_outputs"),
            ("parse assess charge notify done", "wrong_outputs"),
            ("in parse assess! parse! assess charge notify done", "finished_steps_run_again"),
            ("in parse parse* assess charge notify done", "finished_steps_run_again"),
            ("in parse assess charge notify done notify!", "finished_steps_run_again"),
            ("in parse assess charge! charge notify done", "irreversible_started_twice"),
            ("in parse assess charge notify done reject", "rejected"),
            ("in parse ask assess charge notify done", "escalated"),
        ]:
            with self.subTest(story):
                breaches = checker.judge(evidence_of(story))
                self.assertEqual(" ".join(kind for kind in breaches if breaches[kind]), expected)

    def test_each_journal_breaks_only_its_own_promise(self) -> None:
        """Postings a and b of one account are sent, a twice. `a` opens, and `A` closes."""
        postings = [{"id": name, "account": "one"} for name in "aba"]
        for story, expected in [
            ("aAbB", ""),
            ("aAb", "records_not_published"),
            ("aaAbB", "records_published_twice"),
            ("aAbBcC", "records_not_asked_for"),
            ("abAB", "keys_held_twice"),
            ("bBaA", "keys_out_of_order"),
        ]:
            with self.subTest(story):
                stages = [(it.lower(), "opened" if it.islower() else "closed") for it in story]
                journal = [{"id": name, "account": "one", "stage": stage} for name, stage in stages]
                breaches = checker.judge_postings(postings, journal)
                self.assertEqual(" ".join(kind for kind in breaches if breaches[kind]), expected)

    def test_a_breach_in_the_files_sets_the_exit_status(self) -> None:
        for inputs, status in [("", 0), (f"1000 {json.dumps(TICKET)}\n", 1)]:
            with self.subTest(inputs), tempfile.TemporaryDirectory() as folder:
                for name in ["ledger", *(f"{topic}.topic" for topic in checker.TOPICS)]:
                    Path(folder, name).touch()
                Path(folder, "ticket.in.topic").write_text(inputs)
                command = [sys.executable, checker.__file__, folder]
                checked = subprocess.run(command, capture_output=True, check=False)
                self.assertEqual(checked.returncode, status)
                self.assertEqual(json.loads(checked.stdout)["lost"], status)
