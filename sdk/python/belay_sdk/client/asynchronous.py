"""The client for asyncio. Each method does what that of the blocking client does."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from . import async_http, operations
from .data import ApiError, RunFailed, RunLine
from .operations import NOT_GIVEN, Answer, Operation, Retries
from .server import DEFAULT_ADDRESS, NETWORK_ERRORS, Server, refusal
from .streams import Cursor, Message, Texts


class AsyncClient:
    """A `Client` whose methods are awaited."""

    def __init__(
        self, server: str = DEFAULT_ADDRESS, token: str | None = None, *, retry_for: float = 30
    ) -> None:
        self._server = Server(server, token)
        self._retries = Retries(self._server, retry_for)

    async def start(
        self, workflow: str, input: Any, *, id: str | None = None, key: str | None = None
    ) -> AsyncRun:
        """Starts a run, and returns once it is durable."""
        line = await self._send(operations.start(workflow, input, id, key))
        return AsyncRun(self, line["run_id"], is_new=True)

    def run(self, run_id: str) -> AsyncRun:
        """Returns the handle of a run that exists."""
        return AsyncRun(self, run_id, is_new=False)

    async def list(self, *, limit: int | None = None, **filters: Any) -> AsyncIterator[RunLine]:
        """Gives the runs that match the filters of `GET /v1/runs`."""
        after = None
        while limit is None or limit > 0:
            page = await self._send(operations.page({**filters, "limit": limit}, after))
            for line in page["lines"]:
                yield RunLine.of(line)
            limit = limit and limit - len(page["lines"])
            if (after := page["next"]) is None:
                return

    @asynccontextmanager
    async def _open(self, operation: Operation) -> AsyncIterator[async_http.Exchange]:
        async with async_http.connect(self._server) as exchange:
            self._retries.has_reached_server = True
            status = await exchange.request(self._server, operation)
            if status != 200:
                raise refusal(status, await exchange.read())
            yield exchange

    async def _send(self, operation: Operation, is_new_run: bool = False) -> Any:
        failing_since = None
        while True:
            try:
                async with self._open(operation) as exchange:
                    return json.loads(await exchange.read())
            except (ApiError, *NETWORK_ERRORS) as error:
                failing_since = failing_since or time.monotonic()
                await asyncio.sleep(self._retries.pause_after(error, failing_since, is_new_run))


class AsyncRun:
    """A `Run` whose methods are awaited."""

    def __init__(self, client: AsyncClient, run_id: str, is_new: bool) -> None:
        self.id = run_id
        self._client = client
        self._is_new = is_new

    async def show(self) -> RunLine:
        """Returns where the run stands now."""
        return await self._line(operations.show(self.id))

    async def wait(self, timeout: float | None = None) -> RunLine:
        """Returns once the run has ended, or waits for a person or a signal."""
        return await self._until(lambda line: line.is_at_rest, timeout)

    async def result(self, timeout: float | None = None) -> Any:
        """Waits until the run has ended, and returns its output or raises RunFailed."""
        line = await self._until(lambda line: line.has_ended, timeout)
        if line.status != "succeeded":
            raise RunFailed(line)
        return line.output

    async def stream(self, *, after: int = 0, deltas: bool = False) -> AsyncIterator[Message]:
        """Gives each event once and in order, until the run ends."""
        cursor = Cursor(after)
        failing_since = None
        while not cursor.has_ended:
            try:
                operation = operations.stream(self.id, cursor.after, deltas)
                async with self._client._open(operation) as lines:
                    failing_since = None
                    self._is_new = False
                    while not cursor.has_ended:
                        if message := cursor.read(await lines.readline()):
                            yield message
            except (ApiError, *NETWORK_ERRORS) as error:
                cursor.reconnect()
                failing_since = failing_since or time.monotonic()
                pause = self._client._retries.pause_after(error, failing_since, self._is_new)
                await asyncio.sleep(pause)

    async def stream_text(
        self, *, on_discard: Callable[[str], object] | None = None
    ) -> AsyncIterator[str]:
        """Gives the text of the run's models and agents as it is written, until the run ends."""
        texts = Texts(on_discard)
        async for message in self.stream(deltas=True):
            if text := texts.read(message):
                yield text

    async def signal(self, name: str, value: Any = None, *, key: str | None = None) -> RunLine:
        """Sends a signal."""
        return await self._line(operations.signal(self.id, name, value, key))

    async def resolve(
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
        return await self._line(
            operations.resolve(self.id, answer, output, input, request, reason, key)
        )

    async def cancel(self, reason: str | None = None, *, key: str | None = None) -> RunLine:
        """Stops the run, and has it undo what can be undone."""
        return await self._line(operations.cancel(self.id, reason, key))

    async def _line(self, operation: Operation) -> RunLine:
        line = RunLine.of(await self._client._send(operation, self._is_new))
        self._is_new = False
        return line

    async def _until(self, is_done: Callable[[RunLine], bool], timeout: float | None) -> RunLine:
        pauses = operations.pauses(timeout, TimeoutError(f"run {self.id} is still going"))
        while not is_done(line := await self.show()):
            await asyncio.sleep(next(pauses))
        return line
