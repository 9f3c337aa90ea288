"""Runs a project with its real agents for the length of a test."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .client import Client

START_SECONDS = 120


class LocalServer:
    """`belay serve` on a free port of loopback, with its data and its log in `folder`."""

    def __init__(self, project: Path, folder: Path, options: Sequence[str] = ()) -> None:
        # Agents get the interpreter, and so the packages, that the tests run with.
        search_path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        program = os.environ.get("BELAY") or shutil.which("belay", path=search_path)
        if program is None:
            raise FileNotFoundError("there is no `belay` on PATH; install it, or name it in BELAY")
        self.command = [
            program,
            "--project",
            str(project),
            "--data",
            str(folder / "data"),
            *options,
        ]
        self.address = "127.0.0.1:0"
        self.log = folder / "belay.log"
        self._environment = {**os.environ, "PATH": search_path}
        self.start()

    def start(self) -> None:
        """Starts the server. After a stop, it has the same address and the same runs."""
        with self.log.open("wb") as log:
            command = [*self.command, "serve", "--listen", self.address]
            self.process = subprocess.Popen(
                command, env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + START_SECONDS
        while not (found := re.search(rb'"address":"([^"]+)"', self.log.read_bytes())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Belay did not start:\n{self.log.read_text(errors='replace')}")
            time.sleep(0.01)
        self.address = found[1].decode()
        self.client = Client(f"http://{self.address}")

    def kill(self) -> None:
        """Ends the server and its agents at once, as a crash would."""
        self.process.kill()
        self.process.wait()
