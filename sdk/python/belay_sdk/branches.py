"""Tells whether two moments of a call come in the same order on every attempt."""

import itertools
import math
import threading
from contextvars import ContextVar

_clock = itertools.count()


class Branch:
    """A task, or a job of a thread pool. The code that starts it is taken to wait for it."""

    def __init__(self) -> None:
        self.parent = _current_branch()
        self.began: float = next(_clock)
        self.ended = math.inf

    def end(self, _future: object = None) -> None:
        """Notes that the branch has ended."""
        self.ended = next(_clock)


class _Thread(threading.local):
    job: Branch | None = None


Moment = tuple[Branch | None, int, float]
"""A branch, the thread that was running it, and a time."""

running_branch: ContextVar[Branch | None] = ContextVar("belay_branch", default=None)
this_thread = _Thread()


def _current_branch() -> Branch | None:
    branch = running_branch.get()
    job = this_thread.job
    # A job may run in a copy of its parent's context, which names an older branch.
    return job if job is not None and (branch is None or branch.began < job.began) else branch


def now() -> Moment:
    """Returns the moment of the code that is running."""
    return _current_branch(), threading.get_ident(), next(_clock)


def is_before(earlier: Moment, later: Moment) -> bool:
    """Whether one moment had to come before the other."""
    branch, thread, time = earlier
    own, own_thread, own_time = later
    if branch is own:
        # A thread that the agent starts itself has its parent's branch.
        return thread == own_thread
    left_at = {own: own_time}
    while own is not None:
        left_at[own.parent] = own.began
        own = own.parent
    while branch is not None and branch not in left_at:
        time = branch.ended
        branch = branch.parent
    return time < left_at[branch]
