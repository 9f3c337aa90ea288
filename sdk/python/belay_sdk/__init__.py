"""Makes Python functions durable agents of Belay's. It needs only the standard library."""

from .agents import agent
from .calls import Call, current_call
from .client import ApiError, AsyncClient, Client, RunFailed
from .errors import Abandoned, Failure, StepFailed
from .serving import serve
from .steps import Step, current_step, step
from .telemetry import count, observe, span
from .transport import Transport

__all__ = [
    "Abandoned",
    "ApiError",
    "AsyncClient",
    "Call",
    "Client",
    "Failure",
    "RunFailed",
    "Step",
    "StepFailed",
    "Transport",
    "agent",
    "count",
    "current_call",
    "current_step",
    "observe",
    "serve",
    "span",
    "step",
]
