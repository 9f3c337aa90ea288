"""A project of agents that use the package, on the embedded log or on the brokers in BROKERS."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

SDK = Path(__file__).parents[2] / "sdk/python"
sys.path.insert(0, str(SDK))
os.environ["PYTHONPATH"] = f"{SDK}:{Path(__file__).parent}"
os.environ["STORAGE_KEY"] = "0a" * 32

from belay_sdk.testing import LocalServer

PATIENCE_S = 120


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return value


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.server = None

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text if isinstance(text, str) else json.dumps(text))

    def agent(self, name, script, run=None, **keys):
        """A contract, and a workflow of the same name that calls it."""
        command = [sys.executable, "-m", "belay_sdk", str(script)]
        run = {"command": command, "env": ["PYTHONPATH"], "pool": 1, **(run or {})}
        contract = {"name": name, "version": 1, "input_schema": {}, "output_schema": {}}
        contract |= {"run": run, "retry_backoff": "5ms", "timeout": f"{PATIENCE_S}s"}
        self.write(f"contracts/{name}.yaml", contract | keys)
        state = {"name": "work", "on_enter": {"call": name, "input": "${input}"}}
        state |= {"end": "succeeded", "output": "${result}"}
        workflow = {"name": name, "version": 1, "initial_state": "work", "states": [state]}
        self.write(f"workflows/{name}.yaml", workflow)

    def serve(self):
        brokers = os.environ.get("BROKERS")
        options = ["--kafka", brokers, "--namespace", f"t{uuid.uuid4().hex}"] if brokers else []
        settings = "[kafka]\npartitions = 2\ntask_partitions = 2\n"
        self.write("belay.toml", settings + '[storage]\nkey_env = "STORAGE_KEY"\n')
        self.server = LocalServer(self.folder, self.folder, options)
        return self.server.client

    def start(self, script, name, language="python", ticket=None):
        """Starts a run of an agent of the script, or of its twin in JavaScript."""
        run = {"command": ["node", str(script.with_suffix(".mjs"))]} if language != "python" else {}
        sold_out = {"code": 102, "name": "SOLD_OUT"}
        self.agent(name, script, run, max_retries=0, error_codes=[sold_out])
        return self.serve().start(name, ticket or {})

    def belay(self, *arguments):
        server = ["--server", f"http://{self.server.address}"] if self.server else []
        command = [os.environ["BELAY"], *server, *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def steps(self, run):
        """The inner steps of a run that has replayed without a difference."""
        replay = self.belay("replay", run.id)
        assert replay.returncode == 0, replay
        return json.loads(self.belay("show", run.id, "--step", "work", "--json").stdout)["inside"]

    def noted(self, who=None):
        """What the agents have really done."""
        path = self.folder / "ledger"
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [what for whose, what in lines if who in (None, whose)]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    if project.server:
        project.server.kill()
        print(project.server.log.read_text()[-6000:])
