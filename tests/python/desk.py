"""Agents for test_steps.py."""

import asyncio
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import world
from belay_sdk import Call, StepFailed, agent, count, current_step, observe, span, step

logging.basicConfig(level=logging.INFO, format="%(message)s")


@dataclass
class Order:
    id: str
    placed: date


def crash_once(who):
    if not Path(f"crashed-{who}").exists():
        Path(f"crashed-{who}").touch()
        os._exit(1)


@step
def find(who: str) -> Order:
    world.note(who, "find")
    return Order(who, date(2030, 1, 2))


@step(effect="irreversible", approval=True)
def refund(order: Order) -> str:
    world.note(order.id, "refund")
    return current_step().key


@step
def settle(order: Order) -> str:
    return refund(order)


@step
def flaky(who: str) -> int:
    world.note(who, "flaky")
    if current_step().attempt == 1:
        raise ConnectionError("refused")
    return current_step().attempt


@step(raises=(LookupError,))
def missing(who: str) -> None:
    world.note(who, "missing")
    raise LookupError("no such customer")


@agent
def approved(ticket: dict, call: Call) -> dict:
    who = ticket["id"]
    order = find(who)
    try:
        missing(who)
    except LookupError as error:
        told = str(error)
    echoed = call.invoke("echo", {"text": "x" * ticket.get("size", 1)})
    tries = flaky(who)
    try:
        key = settle(order)
    except StepFailed as failure:
        key = failure.name
    facts = {"year": order.placed.year, "told": told, "tries": tries, "size": len(echoed["text"])}
    return facts | {"key": key.removeprefix(call.key)[:1] or key}


@agent
def echo(request: dict) -> dict:
    world.note("echo", "echo")
    return {"text": os.urandom(len(request["text"])).hex()[: len(request["text"])]}


@step(effect="irreversible")
def pay(who: str, amount: int) -> int:
    world.note(who, f"pay{amount}")
    return amount


@agent
def fickle(ticket: dict, call: Call) -> int:
    """Its second attempt goes another way."""
    who = ticket["id"]
    if call.attempt == 2 and who == "skips":
        return 0
    paid = pay(who, 31 if call.attempt == 2 else 30)
    crash_once(who)
    return paid


together = threading.Barrier(3)


@step
def part(who: str, number: int) -> int:
    together.wait(60)
    world.note(who, f"part{number}")
    return number


@agent
def threads(ticket: dict, call: Call) -> list[int]:
    numbers = [1, 2, 3] if call.attempt == 1 else [3, 2, 1]
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda number: part(ticket["id"], number), numbers))
    crash_once(ticket["id"])
    return parts


@step
def measure(text: str) -> int:
    return len(text)


@agent
def racing(ticket: dict) -> int:
    # Hashing a long input lets other threads run, in the middle of asking for its step.
    def ask(letter):
        together.wait(60)
        return measure(letter * 200_000)

    with ThreadPoolExecutor(3) as pool:
        return sum(sum(pool.map(ask, "abc")) for _ in range(10))


@step
async def meet(who: str, barrier: asyncio.Barrier) -> str:
    await barrier.wait()
    world.note(who, "meet")
    return who


@agent
async def tasks(ticket: dict, call: Call) -> list:
    who = ticket["id"]
    print("printed by", who)
    logging.getLogger("desk").info("logged by %s", who)
    barrier = asyncio.Barrier(8)
    with span("gathering", size=8):
        met = await asyncio.gather(*(meet(who, barrier) for _ in range(8)))
    count("meetings", 8)
    observe("gathering", 0.25)
    return [*met, await call.invoke_async("echo", {"text": ""})]
