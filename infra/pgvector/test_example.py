"""The commands of examples/hybrid-search, against PostgreSQL on a socket of its own."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/hybrid-search"
# PostgreSQL refuses to run as root.
NOT_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


class HybridSearch(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.postgres("initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--username=belay")
        options = f"-c listen_addresses='' -k {self.folder}"
        self.postgres("pg_ctl", "start", "--log", self.folder / "log", "--options", options)
        self.addCleanup(self.stop)
        url = f"postgresql://belay@/postgres?host={self.folder}"
        self.environment = os.environ | {"DATABASE_URL": url}

    def postgres(self, program, *arguments):
        command = [Path(os.environ["POSTGRES"], program), "-D", self.folder / "data", *arguments]
        subprocess.run([*NOT_ROOT, *command], check=True, stdout=subprocess.DEVNULL)

    def stop(self):
        if (self.folder / "data/postmaster.pid").exists():
            self.postgres("pg_ctl", "stop", "--mode=fast")

    def shell(self, script, folder, input=""):
        command = ["bash", "-ec", script]
        options = {"cwd": folder, "env": self.environment, "input": input, "text": True}
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600, **options)
        return done.stdout

    def find(self, text):
        ticket = json.dumps({"text": text})
        line = self.shell("belay run find_cases - --json", self.folder / "search", ticket)
        return json.loads(line)["output"]

    def test_each_search_wins_where_it_is_better_and_one_is_enough(self):
        commands = (EXAMPLE / "README.md").read_text().split("```sh")[1].split("```")[0]
        printed = self.shell(commands.replace("~", str(self.folder)), EXAMPLE)
        self.shell("belay check", self.folder / "search")

        # No case has any of these words.
        found = json.loads(printed.splitlines()[-1])["output"]
        self.assertEqual(found["source"], "postgres", found)
        self.assertIn("leaking", found["cases"][0]["text"])

        # The embedding model knows no Chinese, and the built-in search does.
        found = self.find("泵振动大")
        self.assertEqual(found["source"], "built_in", found)
        self.assertIn("vibrat", found["cases"][0]["text"])
        self.assertEqual(found["scores"]["postgres"], 0)

        # The query's words count in PostgreSQL too, and stay text.
        query = json.dumps({"query": "contactor fan's & ! '); DROP TABLE cases; -- won't start\0"})
        found = json.loads(
            self.shell("belay call postgres_search -", self.folder / "search", query)
        )
        self.assertEqual(found["cases"][0]["id"], "WO-109")
        query = json.dumps({"query": "Fan won't start"})
        found = json.loads(
            self.shell("belay call postgres_search -", self.folder / "search", query)
        )
        self.assertAlmostEqual(found["relevance_score"], 1, places=3)

        self.stop()
        found = self.find("hydraulic hose leaking")
        self.assertEqual((found["source"], found["cases"][0]["id"]), ("built_in", "WO-105"))
