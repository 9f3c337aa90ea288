"""Starts, follows and steers runs through the HTTP API of `belay serve`."""

from .asynchronous import AsyncClient, AsyncRun
from .blocking import Client, Run
from .data import ApiError, Delta, Event, Missed, Request, RunError, RunFailed, RunLine

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncRun",
    "Client",
    "Delta",
    "Event",
    "Missed",
    "Request",
    "Run",
    "RunError",
    "RunFailed",
    "RunLine",
]
