"""A remote worker: runs an agent's program here, for a `belay serve` elsewhere.

The agent runs in child processes, as it would under Belay. So a call can be cancelled or time out,
a crash fails only its own calls, and a busy agent cannot delay its lease.
"""

from .worker import Worker, WorkerError

__all__ = ["Worker", "WorkerError"]
