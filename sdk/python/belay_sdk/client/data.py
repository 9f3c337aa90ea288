"""What a client gives back, and what it raises."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class RunError:
    """Why a run failed, or why a request was refused."""

    code: int
    name: str
    message: str

    @classmethod
    def of(cls, fields: dict[str, Any]) -> RunError:
        return cls(fields["code"], fields["name"], fields["message"])


@dataclass(frozen=True)
class Request:
    """Something that a run waits for. `kind` is escalation, approval or signal."""

    request_id: str
    kind: str
    state: str
    error_name: str | None
    message: str | None
    fields: dict[str, Any] = field(repr=False)
    """All that the server said of it."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Request:
        names = ("request_id", "kind", "state", "error_name", "message")
        return cls(**{name: fields[name] for name in names}, fields=fields)


@dataclass(frozen=True)
class RunLine:
    """Where a run stands."""

    run_id: str
    status: str
    output: Any
    error: RunError | None
    waiting: list[Request]
    fields: dict[str, Any] = field(repr=False)
    """All that the server said of it, such as `usage` and `not_undone`."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> RunLine:
        error = fields["error"] and RunError.of(fields["error"])
        waiting = [Request.of(request) for request in fields["waiting"]]
        return cls(fields["run_id"], fields["status"], fields["output"], error, waiting, fields)

    @property
    def supersedes(self) -> str | None:
        """The id of the run that this one is a redo of."""
        return self.fields.get("supersedes")

    @property
    def superseded_by(self) -> str | None:
        """The id of this run's redo."""
        return self.fields.get("superseded_by")

    @property
    def has_ended(self) -> bool:
        return self.status in ("succeeded", "failed", "cancelled")

    @property
    def is_at_rest(self) -> bool:
        """Whether the run has ended, or waits for a person or a signal."""
        return self.has_ended or self.status == "waiting"


@dataclass(frozen=True)
class Event:
    """One event of a run's history."""

    seq: int
    type: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Delta:
    """The next piece of an attempt's text. `offset` counts the characters before it."""

    step: int
    agent: str
    attempt: int
    offset: int
    text: str


@dataclass(frozen=True)
class Missed:
    """The rest of this attempt's text is left out of the stream."""

    step: int
    agent: str
    attempt: int


class ApiError(Exception):
    """The server refused a request, or rejected an input. `status` is that of HTTP."""

    def __init__(self, status: int, error: RunError) -> None:
        super().__init__(status, error)
        self.status = status
        self.error = error

    def __str__(self) -> str:
        return f"{self.error.name}: {self.error.message}"


class RunFailed(Exception):
    """The run has failed or was cancelled, so it has no result."""

    def __init__(self, line: RunLine) -> None:
        super().__init__(line)
        self.line = line

    def __str__(self) -> str:
        error = self.line.error
        cause = f": {error.name}: {error.message}" if error else ""
        return f"run {self.line.run_id} has the status {self.line.status}{cause}"
