"""Carries one process's pipes to the server and back, for as long as its lease lasts."""

from __future__ import annotations

import itertools
import json
import logging
import threading
import time
from contextlib import closing
from urllib.parse import quote

from ..client.data import ApiError
from ..client.server import NETWORK_ERRORS, Server, is_transient, refusal
from .process import AgentProcess

PIECE_BYTES = 256 << 10
# The worker gives a lease up this much sooner than the server does.
LEASE_MARGIN_SECONDS = 1.0
# The server answers within a second, so a request that takes this long is sent again.
INPUT_TIMEOUT_SECONDS = 2.5
REQUEST_TIMEOUT_SECONDS = 10.0
TICK_SECONDS = 0.05
# After this many requests have reached another node, the load balancer is taken to be at fault.
MISDIRECTED_REQUESTS = 20
FAILURES = (ApiError, *NETWORK_ERRORS)

log = logging.getLogger(__package__)


class Channel:
    """An HTTP connection that is kept open between requests."""

    def __init__(self, server: Server, path: str, timeout: float = REQUEST_TIMEOUT_SECONDS) -> None:
        self._server = server
        self._path = f"{server.prefix}/v1/workers{path}"
        self._connection = server.connection(timeout)

    def post(self, target: str, body: bytes = b"") -> bytes:
        headers = self._server.headers | {"Content-Type": "application/octet-stream"}
        try:
            self._connection.request("POST", self._path + target, body, headers)
            response = self._connection.getresponse()
            reply = response.read()
        except NETWORK_ERRORS:
            self.close()
            raise
        if response.status != 200:
            raise refusal(response.status, reply)
        return reply

    def close(self) -> None:
        self._connection.close()


class Lease:
    """The time in which the server surely has not given this process's calls to another.

    It is counted from when a request was sent, on two clocks: the steady one stands still while a
    laptop sleeps, and the other can be set back.
    """

    def __init__(self, seconds: float, since: tuple[float, float]) -> None:
        self._seconds = seconds
        self.since = since

    @staticmethod
    def now() -> tuple[float, float]:
        return (time.monotonic(), time.time())

    def holds(self) -> bool:
        return all(
            now - then < self._seconds for now, then in zip(self.now(), self.since, strict=True)
        )


class Connection:
    """Opens a connection for a process that is ready."""

    def __init__(self, server: Server, agent: str, process: AgentProcess) -> None:
        sent_at = Lease.now()
        with closing(Channel(server, "")) as channel:
            opened = json.loads(channel.post("", json.dumps({"agent": agent}).encode()))
        self._server = server
        self._agent = agent
        self._process = process
        self._path = "/" + quote(opened["id"], safe="")
        self._lease = Lease(opened["lease_ms"] / 1000 - LEASE_MARGIN_SECONDS, sent_at)
        self._over = threading.Event()
        self._has_exited = False
        self._misdirected = itertools.count(1)

    def serve(self, draining: threading.Event, aborting: threading.Event) -> None:
        """Returns once the process is gone, and the server has been told if it can be."""
        threading.Thread(target=self._fetch_input, args=[draining], daemon=True).start()
        threading.Thread(target=self._send_output, daemon=True).start()
        while not self._over.wait(TICK_SECONDS) and not aborting.is_set():
            if not self._lease.holds():
                log.warning("the lease of a process of `%s` has run out", self._agent)
                break
        has_crashed = self._has_exited
        self._over.set()
        how = self._process.end()
        if has_crashed:
            log.warning("a process of `%s` %s", self._agent, how)
        self._report_exit(how if has_crashed else None)

    def _is_live(self) -> bool:
        return not self._over.is_set() and self._lease.holds()

    def _post(self, channel: Channel, target: str, body: bytes = b"") -> bytes | None:
        """Returns None after a failure. One that will not pass ends the connection."""
        try:
            return channel.post(target, body)
        except FAILURES as error:
            if not is_transient(error):
                self._over.set()
            is_misdirected = isinstance(error, ApiError) and error.status == 421
            if is_misdirected and next(self._misdirected) == MISDIRECTED_REQUESTS:
                log.warning("%s: %s", self._server.address, error)
            self._over.wait(TICK_SECONDS)
            return None

    def _fetch_input(self, draining: threading.Event) -> None:
        offset = 0
        with closing(Channel(self._server, self._path, INPUT_TIMEOUT_SECONDS)) as channel:
            while self._is_live():
                sent_at = Lease.now()
                options = f"offset={offset}&draining={json.dumps(draining.is_set())}"
                piece = self._post(channel, f"/input?{options}")
                if piece is not None and self._is_live():
                    self._lease.since = sent_at
                    self._process.write(piece, self._is_live)
                    offset += len(piece)

    def _send_output(self) -> None:
        offset = 0
        waiting = bytearray()
        output = self._process.output
        has_ended = False
        with closing(Channel(self._server, self._path)) as channel:
            while self._is_live() and (waiting or not has_ended):
                while not has_ended and len(waiting) < PIECE_BYTES:
                    if waiting and output.empty():
                        break
                    lines = output.get()
                    has_ended = lines is None
                    waiting += lines or b""
                piece = bytes(waiting[:PIECE_BYTES])
                if piece and self._post(channel, f"/output?offset={offset}", piece) is not None:
                    offset += len(piece)
                    del waiting[: len(piece)]
        self._has_exited = has_ended and self._is_live()
        self._over.set()
        # The process's reader ends only once all that it has read is taken.
        while not has_ended:
            has_ended = output.get() is None

    def _report_exit(self, crash: str | None) -> None:
        """If this does not arrive, the server waits for the lease to expire."""
        body = json.dumps({"crash": crash}).encode()
        with closing(Channel(self._server, self._path, INPUT_TIMEOUT_SECONDS)) as channel:
            while True:
                try:
                    channel.post("/exit", body)
                    return
                except FAILURES as error:
                    if not (is_transient(error) and self._lease.holds()):
                        return
                    time.sleep(TICK_SECONDS)
