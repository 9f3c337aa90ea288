"""The requests of the API and when to repeat them, apart from any way to send them."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote, urlencode

from ..values import to_json
from .data import ApiError
from .server import Server, advice_for, is_transient

Answer = Literal["retry", "fail", "approve", "reject"] | None
# An output may be None, so this stands for one that was left out.
NOT_GIVEN: Any = object()
# A server sends something at least every 15 s on a stream.
SILENCE_SECONDS = 60.0
LONGEST_PAUSE_SECONDS = 1.0


@dataclass(frozen=True)
class Operation:
    """One request. Every command has an idempotency key, so any request may be sent again."""

    method: str
    target: str
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def _target(segments: list[str], options: Mapping[str, Any]) -> str:
    pairs = [
        (name, str(value).lower() if isinstance(value, bool) else value)
        for name, value in options.items()
        if value is not None
    ]
    path = "/".join(quote(segment, safe="") for segment in segments)
    return f"/v1/{path}?{urlencode(pairs, doseq=True)}".rstrip("?")


def _command(segments: list[str], body: Any, key: str | None, **options: Any) -> Operation:
    target = _target(segments, {**options, "key": key or uuid.uuid4().hex})
    text = json.dumps(to_json(body), allow_nan=False)
    return Operation("POST", target, text.encode(), {"Content-Type": "application/json"})


def start(workflow: str, input: Any, id: str | None, key: str | None) -> Operation:
    return _command(["workflows", workflow, "runs"], input, key, id=id)


def show(run_id: str) -> Operation:
    return Operation("GET", _target(["runs", run_id], {}))


def page(filters: Mapping[str, Any], after: str | None) -> Operation:
    return Operation("GET", _target(["runs"], {**filters, "after": after}))


def stream(run_id: str, after: int, deltas: bool) -> Operation:
    return Operation("GET", _target(["runs", run_id, "stream"], {"after": after, "deltas": deltas}))


def signal(run_id: str, name: str, value: Any, key: str | None) -> Operation:
    return _command(["runs", run_id, "signals", name], value, key)


def cancel(run_id: str, reason: str | None, key: str | None) -> Operation:
    return _command(["runs", run_id, "cancel"], {"reason": reason}, key)


def resolve(
    run_id: str,
    answer: Answer,
    output: Any,
    input: Any,
    request: str | None,
    reason: str | None,
    key: str | None,
) -> Operation:
    if (answer is None) == (output is NOT_GIVEN):
        raise TypeError('give either an answer, such as "retry", or output=…')
    if input is not NOT_GIVEN and answer != "approve":
        raise TypeError('a changed input goes only with the answer "approve"')
    chosen = (answer or {"output": output}) if input is NOT_GIVEN else {"approve_with": input}
    body = {"answer": chosen, "request": request, "reason": reason}
    return _command(["runs", run_id, "resolve"], body, key)


def pauses(timeout: float | None, timed_out: Exception) -> Iterator[float]:
    """Gives pauses that grow, and raises `timed_out` once `timeout` seconds have passed."""
    began = time.monotonic()
    pause = 0.005
    while True:
        left = pause if timeout is None else began + timeout - time.monotonic()
        if left <= 0:
            raise timed_out
        yield min(pause, left)
        pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)


class Retries:
    """Decides whether a client sends a request again."""

    def __init__(self, server: Server, seconds: float) -> None:
        self.server = server
        self.seconds = seconds
        self.has_reached_server = False

    def pause_after(self, error: Exception, failing_since: float, is_new_run: bool) -> float:
        """Returns how long to wait, or raises the error.

        On Kafka, another node may not know of a new run yet.
        """
        waited = time.monotonic() - failing_since
        is_refusal = isinstance(error, ApiError)
        is_lag = is_new_run and isinstance(error, ApiError) and error.status == 404
        # A wrong address fails at once, but a server that restarts is waited for.
        is_wrong_address = not self.has_reached_server and not is_refusal
        if waited < self.seconds and not is_wrong_address and (is_lag or is_transient(error)):
            return min(0.05 + waited / 2, LONGEST_PAUSE_SECONDS)
        if is_refusal:
            raise error
        advice = advice_for(error)
        raise ConnectionError(
            f"{self.server.address} does not answer ({error}); {advice}"
        ) from error
