"""The client for code that may block."""

from __future__ import annotations

import http.client
import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from . import operations
from .data import ApiError, RunFailed, RunLine
from .operations import NOT_GIVEN, SILENCE_SECONDS, Answer, Operation, Retries
from .server import DEFAULT_ADDRESS, NETWORK_ERRORS, Server, refusal
from .streams import Cursor, Message, Texts


class Client:
    """A client of `belay serve`, which threads may share. The token is BELAY_TOKEN by default.

    While the server is away, a request is sent again for `retry_for` seconds, and still takes
    effect once.
    """

    def __init__(
        self, server: str = DEFAULT_ADDRESS, token: str | None = None, *, retry_for: float = 30
    ) -> None:
        self._server = Server(server, token)
        self._retries = Retries(self._server, retry_for)

    def start(
        self, workflow: str, input: Any, *, id: str | None = None, key: str | None = None
    ) -> Run:
        """Starts a run, and returns once it is durable. The same id and input give the same run."""
        line = self._send(operations.start(workflow, input, id, key))
        return Run(self, line["run_id"], is_new=True)

    def run(self, run_id: str) -> Run:
        """Returns the handle of a run that exists."""
        return Run(self, run_id, is_new=False)

    def list(self, *, limit: int | None = None, **filters: Any) -> Iterator[RunLine]:
        """Gives the runs that match the filters of `GET /v1/runs`, such as `status="waiting"`."""
        after = None
        while limit is None or limit > 0:
            page = self._send(operations.page({**filters, "limit": limit}, after))
            yield from map(RunLine.of, page["lines"])
            limit = limit and limit - len(page["lines"])
            if (after := page["next"]) is None:
                return

    @contextmanager
    def _open(self, operation: Operation) -> Iterator[http.client.HTTPResponse]:
        with closing(self._server.connection(SILENCE_SECONDS)) as connection:
            connection.connect()
            self._retries.has_reached_server = True
            headers = self._server.headers | operation.headers
            target = self._server.prefix + operation.target
            connection.request(operation.method, target, operation.body, headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise refusal(response.status, response.read())
                yield response

    def _send(self, operation: Operation, is_new_run: bool = False) -> Any:
        failing_since = None
        while True:
            try:
                with self._open(operation) as response:
                    return json.loads(response.read())
            except (ApiError, *NETWORK_ERRORS) as error:
                failing_since = failing_since or time.monotonic()
                time.sleep(self._retries.pause_after(error, failing_since, is_new_run))


class Run:
    """The handle of one run. A command with a `key` counts once, however often it is sent."""

    def __init__(self, client: Client, run_id: str, is_new: bool) -> None:
        self.id = run_id
        self._client = client
        self._is_new = is_new

    def show(self) -> RunLine:
        """Returns where the run stands now."""
        return self._line(operations.show(self.id))

    def wait(self, timeout: float | None = None) -> RunLine:
        """Returns once the run has ended, or waits for a person or a signal."""
        return self._until(lambda line: line.is_at_rest, timeout)

    def result(self, timeout: float | None = None) -> Any:
        """Waits until the run has ended, and returns its output or raises RunFailed."""
        line = self._until(lambda line: line.has_ended, timeout)
        if line.status != "succeeded":
            raise RunFailed(line)
        return line.output

    def stream(self, *, after: int = 0, deltas: bool = False) -> Iterator[Message]:
        """Gives each event once and in order, until the run ends. It reconnects by itself."""
        cursor = Cursor(after)
        failing_since = None
        while not cursor.has_ended:
            try:
                with self._client._open(operations.stream(self.id, cursor.after, deltas)) as lines:
                    failing_since = None
                    self._is_new = False
                    while not cursor.has_ended:
                        if message := cursor.read(lines.readline()):
                            yield message
            except (ApiError, *NETWORK_ERRORS) as error:
                cursor.reconnect()
                failing_since = failing_since or time.monotonic()
                time.sleep(self._client._retries.pause_after(error, failing_since, self._is_new))

    def stream_text(self, *, on_discard: Callable[[str], object] | None = None) -> Iterator[str]:
        """Gives the text of the run's models and agents as it is written, until the run ends.

        If an attempt fails after some of its text was given, `on_discard` is called with that text.
        """
        return filter(None, map(Texts(on_discard).read, self.stream(deltas=True)))

    def signal(self, name: str, value: Any = None, *, key: str | None = None) -> RunLine:
        """Sends a signal. One that is sent early is kept."""
        return self._line(operations.signal(self.id, name, value, key))

    def resolve(
        self,
        answer: Answer = None,
        *,
        output: Any = NOT_GIVEN,
        input: Any = NOT_GIVEN,
        request: str | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> RunLine:
        """Answers what the run waits for, or gives the step's `output`. `input` changes an approved call."""
        return self._line(operations.resolve(self.id, answer, output, input, request, reason, key))

    def cancel(self, reason: str | None = None, *, key: str | None = None) -> RunLine:
        """Stops the run, and has it undo what can be undone."""
        return self._line(operations.cancel(self.id, reason, key))

    def _line(self, operation: Operation) -> RunLine:
        line = RunLine.of(self._client._send(operation, self._is_new))
        self._is_new = False
        return line

    def _until(self, is_done: Callable[[RunLine], bool], timeout: float | None) -> RunLine:
        pauses = operations.pauses(timeout, TimeoutError(f"run {self.id} is still going"))
        while not is_done(line := self.show()):
            time.sleep(next(pauses))
        return line
