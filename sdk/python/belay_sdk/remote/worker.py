"""Keeps an agent's processes running and connected."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence

from ..client.server import Server, is_transient
from .connection import FAILURES, TICK_SECONDS, Connection
from .process import AgentProcess

RECONNECT_SECONDS = 0.5
# A process is started no more often than this, however quickly it ends.
RESTART_SECONDS = 0.25
START_SECONDS = 120
MAX_FAILED_STARTS = 3

log = logging.getLogger(__package__)


class WorkerError(Exception):
    """The worker cannot go on: the server refuses it, or the agent does not start."""


class Worker:
    """Runs `pool` processes of `command` as the agent `agent`. The token is BELAY_TOKEN by default."""

    def __init__(
        self,
        server: str,
        agent: str,
        command: Sequence[str],
        *,
        token: str | None = None,
        pool: int = 2,
    ) -> None:
        if pool < 1:
            raise ValueError("the pool needs at least one process")
        self._server = Server(server, token)
        self._agent = agent
        self._command = command
        self._pool = pool
        self._draining = threading.Event()
        self._aborting = threading.Event()
        self._failure: Exception | None = None

    def run(self) -> None:
        """Serves until `stop` is called. It waits for a server that is away, however long."""
        threads = [threading.Thread(target=self._keep_one, daemon=True) for _ in range(self._pool)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Takes no more calls, and finishes those in flight. A second call ends them at once."""
        (self._aborting if self._draining.is_set() else self._draining).set()

    def _keep_one(self) -> None:
        try:
            while not self._draining.is_set():
                began = time.monotonic()
                if process := self._start():
                    self._serve(process)
                self._draining.wait(began + RESTART_SECONDS - time.monotonic())
        except Exception as failure:  # noqa: BLE001 (`run` raises it)
            self._failure = self._failure or failure
            self._draining.set()

    def _start(self) -> AgentProcess | None:
        """Returns a process that is ready, or None if the worker is stopping."""
        for _ in range(MAX_FAILED_STARTS):
            try:
                process = AgentProcess(self._command)
            except OSError as error:
                raise WorkerError(f"the agent cannot be started: {error}") from error
            deadline = time.monotonic() + START_SECONDS
            while not process.has_started(TICK_SECONDS):
                if self._draining.is_set() or time.monotonic() > deadline:
                    break
            if process.is_ready:
                return process
            how = process.end()
            if self._draining.wait(RESTART_SECONDS):
                return None
        cause = f'the agent {how} before it printed {{"type":"ready"}}'
        raise WorkerError("\n".join([cause, *process.start_log]))

    def _serve(self, process: AgentProcess) -> None:
        try:
            if connection := self._connect(process):
                log.info("a process of `%s` is connected to %s", self._agent, self._server.address)
                connection.serve(self._draining, self._aborting)
        finally:
            process.end()

    def _connect(self, process: AgentProcess) -> Connection | None:
        has_warned = False
        while not self._draining.is_set() and not process.has_exited():
            try:
                return Connection(self._server, self._agent, process)
            except FAILURES as error:
                if not is_transient(error):
                    raise WorkerError(f"{self._server.address}: {error}") from error
                if not has_warned:
                    log.warning("waiting for %s: %s", self._server.address, error)
                has_warned = True
                self._draining.wait(RECONNECT_SECONDS)
        return None
