"""Tells whether two moments of a call come in the same order on every attempt."""

import itertools
import math
from contextvars import ContextVar

clock = itertools.count()


class Branch:
    """A task, or a job of a thread pool. The code that starts it is taken to wait for it."""

    def __init__(self) -> None:
        self.parent = running_branch.get()
        self.began: float = next(clock)
        self.ended = math.inf

    def end(self, _future: object = None) -> None:
        """Notes that the branch has ended."""
        self.ended = next(clock)


running_branch: ContextVar[Branch | None] = ContextVar("belay_branch", default=None)


def is_in_the_past(branch: Branch | None, time: float) -> bool:
    """Whether a moment of a branch had to come before the code that is running."""
    own = running_branch.get()
    left_at: dict[Branch | None, float] = {own: math.inf}
    while own is not None:
        left_at[own.parent] = own.began
        own = own.parent
    while branch is not None and branch not in left_at:
        time = max(time, branch.ended)
        branch = branch.parent
    return time < left_at[branch]
