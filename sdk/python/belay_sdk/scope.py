"""Gives each inner step the id by which a later attempt finds its record."""

import hashlib
import threading
from contextvars import ContextVar

from .branches import Moment, is_before, now
from .errors import Abandoned

Unrecorded = tuple[object, ...]
"""What a step works with besides its recorded input, such as `self`."""

tool_call_id: ContextVar[str] = ContextVar("belay_tool_call_id", default="")
"""The id that a recorded model call has given to the tool call that this code works for."""


def digest_of(name: str, canonical_input: str, is_irreversible: bool) -> str:
    """An id follows from what is asked, so steps side by side may come in any order."""
    # In a redo the model gives its calls new ids, and a side effect must be found all the same.
    tag = "" if is_irreversible else tool_call_id.get()
    return hashlib.sha256(f"{name!a}{canonical_input}{tag}".encode()).hexdigest()[:16]


class Scope:
    """The steps of a call, or those inside one attempt of another step."""

    def __init__(self, prefix: str = "", outer: "Scope | None" = None) -> None:
        self.prefix = prefix
        self.refusals: list[RuntimeError] = outer.refusals if outer else []
        """Why steps of the call were refused."""
        self.asking: threading.Lock = outer.asking if outer else threading.Lock()
        """All the scopes of a call share it, and a thread holds it while it asks for a step."""
        self._latest: dict[str, tuple[int, Unrecorded, Moment]] = {}
        self._is_closed = False

    def next_id(self, name: str, digest: str, unrecorded: Unrecorded) -> str:
        """Numbers equal steps in the order that they come. The caller must hold `asking`."""
        count = 1
        moment = now()
        if (latest := self._latest.get(digest)) is not None:
            count += latest[0]
            if not is_before(latest[2], moment) and _differ(latest[1], unrecorded):
                refusal = RuntimeError(
                    f"two calls of the step `{name}` run side by side with the same input, and "
                    "may work with different objects, so a later attempt could swap their results; "
                    "give the step an argument that tells them apart, or run each inside a step "
                    "that has one"
                )
                self.refusals.append(refusal)
                raise refusal
        # This comes first, so that `close` sees every step that is let through.
        self._latest[digest] = (count, unrecorded, moment)
        if self._is_closed:
            raise Abandoned
        return f"{self.prefix}{digest}-{count}"

    def close(self) -> bool:
        """Refuses the steps that a thread or a task asks for later, and says if it had any."""
        self._is_closed = True
        if not self._latest:
            return False
        with self.asking:
            return True


def _differ(one: Unrecorded, other: Unrecorded) -> bool:
    try:
        return one != other
    except Exception:  # noqa: BLE001 (an array, for one, has no plain answer)
        return True
