"""How Belay treats an inner step."""

import functools
from dataclasses import dataclass
from typing import Literal

from .connection import encode_members

Effect = Literal["repeatable", "irreversible"]

FRAMEWORK_EXCEPTIONS: list[type[Exception]] = []
"""Every step may raise these, since a framework expects them of a tool."""


@dataclass(frozen=True)
class StepOptions:
    """The options of one step. `step` describes each field."""

    effect: Effect = "repeatable"
    approval: bool = False
    uses_model: bool = False
    max_retries: int | None = None
    raises: tuple[type[Exception], ...] = ()

    def __post_init__(self) -> None:
        if self.effect not in ("repeatable", "irreversible"):
            raise ValueError(
                f"a step's effect is 'repeatable' or 'irreversible', not {self.effect!r}; "
                "for one that can be undone, invoke a reversible contract"
            )

    @functools.cached_property
    def needs_permission(self) -> bool:
        """Whether the step must wait for Belay to start it."""
        return self.effect == "irreversible" or self.approval or self.uses_model

    @functools.cached_property
    def fields(self) -> str:
        """The start of the step's line: its type, and the options that are not the default."""
        fields = {
            "type": "step",
            "effect": "irreversible" if self.effect == "irreversible" else None,
            "approval": True if self.approval else None,
            "uses_model": True if self.uses_model else None,
            "max_retries": self.max_retries,
        }
        return encode_members({name: value for name, value in fields.items() if value is not None})

    def expected_exceptions(self) -> tuple[type[Exception], ...]:
        """The exceptions that are the step's outcome, and no crash."""
        return (*self.raises, *FRAMEWORK_EXCEPTIONS)
