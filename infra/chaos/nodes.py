"""The project, and the `belay serve` nodes that run it."""

import http.client
import os
import re
import shutil
from pathlib import Path

from network import Link
from processes import ChaosError, Process, within

NAMESPACE = "chaos"


def write_project(folder: Path, brokers: str, settings: str) -> None:
    shutil.copytree(Path(__file__).with_name("project"), folder / "project")
    table = f'[kafka]\nbrokers = "{brokers}"\nnamespace = "{NAMESPACE}"\nreplication_factor = 3\n'
    (folder / "project/belay.toml").write_text(table + settings)
    (folder / "ledger").touch()


class Node(Process):
    def __init__(self, folder: Path, belay: str, number: int, port: int, link: Link) -> None:
        name = f"node{number + 1}"
        self.port = port
        self.link = link
        self.data = folder / name
        self.ledger = folder / "ledger"
        self.ledger_bytes_at_start = 0
        command = [belay, "serve", "--project", str(folder / "project"), "--data", str(self.data)]
        command += ["--kafka", link.hosts]
        super().__init__(name, folder, [*command, "--listen", f"127.0.0.1:{port}"])

    def get(self, path: str) -> bytes | None:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=2)
        try:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.read() if reply.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    def is_working(self) -> bool:
        """Whether it has both decided and run something; if not, its loss would test nothing."""
        if not re.search(rb"belay_runs_started_total\S* [1-9]", self.get("/metrics") or b""):
            return False
        with self.ledger.open("rb") as ledger:
            ledger.seek(self.ledger_bytes_at_start)
            return f'"{self.name}"'.encode() in ledger.read()

    async def come_up(self) -> None:
        self.ledger_bytes_at_start = self.ledger.stat().st_size
        self.start(env=os.environ | {"CHAOS_LEDGER": str(self.ledger), "CHAOS_NODE": self.name})
        if not await within(90, lambda: self.get("/readyz") is not None, every_s=0.2):
            raise ChaosError(f"{self.name} did not get ready; see {self.log}")
