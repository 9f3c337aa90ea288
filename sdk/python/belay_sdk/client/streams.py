"""Reads a run's server-sent events, and joins its deltas into text."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from .data import ApiError, Delta, Event, Missed, RunError

Message = Event | Delta | Missed
MODEL_AGENT = "belay-model"
ENDS_WITHOUT_RESULT = ("AttemptFailed", "AttemptLost", "StepFailed", "StepStopped")


class Cursor:
    """A reader's place in a run, which lasts through reconnections."""

    def __init__(self, after: int) -> None:
        self.after = after
        self.has_ended = False
        self._name = ""
        # The latest attempt of each step, and how many characters of its text were given.
        self._given: dict[int, tuple[tuple[str, int], int]] = {}

    def reconnect(self) -> None:
        self._name = ""

    def read(self, line: bytes) -> Message | None:
        """Takes the next line of the response. An empty or unfinished one means that it broke off."""
        if not line.endswith(b"\n"):
            raise EOFError("the stream broke off")
        field, _, value = line.partition(b":")
        if field == b"event":
            self._name = value.strip().decode()
        if field != b"data":
            return None
        name = self._name
        self._name = ""
        return self._message(name, json.loads(value))

    def _message(self, name: str, data: Any) -> Message | None:
        if name == "":
            self.after = data["seq"]
            if data["type"] in ("StepSucceeded", *ENDS_WITHOUT_RESULT):
                self._given.pop(data["step"], None)
            return Event(data["seq"], data["type"], data)
        if name == "delta":
            return self._new_part(data)
        if name == "missed":
            return Missed(data["step"], data["agent"], data["attempt"])
        if name == "failure":
            raise ApiError(500, RunError(500, "STREAM_FAILED", data))
        self.has_ended |= name == "end"
        return None

    def _new_part(self, data: dict[str, Any]) -> Delta | None:
        """After a reconnection, the server sends a text again from its start."""
        source = (data["agent"], data["attempt"])
        known, given = self._given.get(data["step"], (source, 0))
        offset = max(given if known == source else 0, data["offset"])
        text = data["text"][offset - data["offset"] :]
        self._given[data["step"]] = (source, offset + len(text))
        return Delta(data["step"], *source, offset, text) if text else None


class Texts:
    """Turns a stream into text. A step's result gives what its deltas did not."""

    def __init__(self, on_discard: Callable[[str], object] | None) -> None:
        self._on_discard = on_discard
        self._pieces: dict[int, list[str]] = {}
        self._model_steps: set[int] = set()

    def read(self, message: Message) -> str:
        """Returns the text that this message adds, which may be none."""
        if isinstance(message, Delta):
            self._pieces.setdefault(message.step, []).append(message.text)
            return message.text
        if not isinstance(message, Event):
            return ""
        step = message.fields.get("step", -1)
        if message.type == "StepOpened" and _agent_of(message) == MODEL_AGENT:
            self._model_steps.add(step)
        elif message.type == "StepSucceeded":
            return self._rest(step, message.fields["output"])
        elif message.type in ENDS_WITHOUT_RESULT and step in self._pieces:
            abandoned = "".join(self._pieces.pop(step))
            if self._on_discard:
                self._on_discard(abandoned)
        return ""

    def _rest(self, step: int, output: Any) -> str:
        given = "".join(self._pieces.pop(step, []))
        is_writer = bool(given) or step in self._model_steps
        self._model_steps.discard(step)
        whole = output.get("text") if isinstance(output, dict) else output
        if is_writer and isinstance(whole, str) and whole.startswith(given):
            return whole[len(given) :]
        return ""


def _agent_of(opened: Event) -> Any:
    return opened.fields["work"].get("Call", {}).get("agent")
