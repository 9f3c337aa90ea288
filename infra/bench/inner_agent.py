"""One function as a workflow's step, and as an inner step."""

import asyncio
from typing import Any

from belay_sdk import agent, serve, step


@agent(name="step")
def count(document: dict[str, Any]) -> dict[str, Any]:
    return document | {"count": document["count"] + 1}


STEPS = {"repeatable": step(count), "irreversible": step(effect="irreversible")(count)}


@agent
def loop(request: dict[str, Any]) -> Any:
    document = request["doc"]
    for _ in range(request["steps"]):
        document = STEPS[request["effect"]](document)
    return document


@step
async def echo(number: int) -> int:
    return number


@step(approval=True)
async def approved() -> None:
    pass


@agent
async def fan_out(request: dict[str, int]) -> int:
    """The approval makes a second attempt ask for every step again."""
    numbers = await asyncio.gather(*map(echo, range(request["steps"])))
    await approved()
    return sum(numbers)


serve()
