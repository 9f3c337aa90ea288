"""Agents for test_later_attempts.py. clocked.mjs has those that apply to JavaScript."""

import asyncio
import contextlib
import os
from pathlib import Path

import world
from belay_sdk import Failure, agent, current_step, step
from crowd import dawdle, refund, wait_for_file


@step
async def quote(seller: str) -> str:
    return seller


@step(effect="irreversible", approval=True)
async def confirm(choice: str) -> str:
    return choice


@step
async def quote_late() -> str:
    """It outlasts the steps beside it by more than a busy machine delays them."""
    await asyncio.gather(asyncio.sleep(3), wait_for_file.__wrapped__("chosen"))
    return "ada"


@agent
async def race(_ticket: dict) -> str:
    tasks = [asyncio.create_task(it) for it in (quote_late(), quote("cy"))]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    choice = await quote("ada" if tasks[0] in done else "bo")
    Path("chosen").touch()
    await asyncio.gather(*tasks)
    return await confirm(choice)


@agent
async def impatient(_ticket: dict) -> str:
    try:
        choice = await asyncio.wait_for(quote_late(), 0.5)
    except TimeoutError:
        choice = await quote("bo")
    Path("chosen").touch()
    await quote_late()
    return await confirm(choice)


@agent
async def overdue(_ticket: dict) -> str:
    """Its timeout is around several steps, and it asks for the next only once they have ended."""

    async def both():
        await dawdle(1)
        return await dawdle(2)

    try:
        choice = await asyncio.wait_for(both(), 2)
    except TimeoutError:
        await asyncio.sleep(2)
        choice = await quote("bo")
    return await confirm(choice)


@step(effect="irreversible")
async def pay_by(means: str) -> str:
    world.note("pay", means)
    return means


async def pay_in_time():
    """Without a pace, it reaches the card, and its timeout then leads to all the recorded steps."""

    async def by_card():
        await dawdle(2)
        await dawdle(1.5)
        return await pay_by("card")

    try:
        return await asyncio.wait_for(by_card(), 3)
    except TimeoutError:
        return await pay_by("invoice")


@agent
async def invoiced(_ticket: dict) -> str:
    return await confirm(await pay_in_time())


@agent
async def invoiced_at_first(_ticket: dict) -> str:
    """Only its first attempt is slow, which no pace can repeat."""

    async def by_card():
        await asyncio.sleep(0 if Path("chosen").exists() else 60)
        return await pay_by("card")

    try:
        means = await asyncio.wait_for(by_card(), 0.5)
    except TimeoutError:
        Path("chosen").touch()
        means = await pay_by("invoice")
    return await confirm(means)


@step(effect="irreversible")
def pay_in_thread(means: str) -> str:
    world.note("pay", means)
    return means


@step(effect="irreversible")
def charge_in_thread(what: str) -> None:
    world.note("pay", what)


@step
def check_out(means: str) -> str:
    return pay_in_thread(means)


@agent
async def invoiced_beyond_a_thread(_ticket: dict) -> str:
    """Its stray step is a plain one with a payment inside, and a thread cannot cancel it."""

    async def by_card():
        await dawdle(2)
        await dawdle(1.5)
        return await asyncio.to_thread(check_out, "card")

    try:
        means = await asyncio.wait_for(by_card(), 3)
    except TimeoutError:
        means = await pay_by("invoice")
    return await confirm(means)


@agent
async def invoiced_on_cancel(_ticket: dict) -> str:
    """It asks for its last recorded step before the cancelled task has run again."""

    async def by_card():
        await asyncio.sleep(0 if Path("chosen").exists() else 60)
        return await pay_by("card")

    task = asyncio.create_task(by_card())
    await asyncio.wait([task], timeout=0.05)
    Path("chosen").touch()
    task.cancel()
    return await approved_invoice()


@step(effect="irreversible", approval=True)
async def approved_invoice() -> str:
    world.note("pay", "invoice")
    return "invoice"


@agent
async def stubborn(ticket: dict) -> str:
    """Only its first attempt is slow, and its thread waits for the card after the timeout."""

    async def by_card():
        await asyncio.sleep(0 if Path("chosen").exists() else 60)
        pay = check_out if ticket["inside"] else pay_in_thread
        return await asyncio.gather(
            asyncio.to_thread(pay, "card"), asyncio.to_thread(charge_in_thread, "fee")
        )

    try:
        means = await asyncio.wait_for(by_card(), 1)
    except TimeoutError:
        Path("chosen").touch()
        means = await pay_by("invoice")
    return await confirm(means)


@step(effect="irreversible")
def pay_if_stocked() -> str:
    if not Path("stocked").exists():
        raise Failure(102, "sold out")
    world.note("pay", "slowly")
    return "paid"


@agent
async def timed_retry(_ticket: dict) -> str:
    """Its payment is made again under a timeout, which is shorter than the branch beside it."""

    async def buy():
        try:
            return await asyncio.wait_for(asyncio.to_thread(pay_if_stocked), 2)
        except TimeoutError:
            return await pay_by("invoice")

    async def research():
        for _ in range(3):
            await dawdle(1.2)

    await dawdle(0.5)
    paid, _ = await asyncio.gather(buy(), research(), return_exceptions=True)
    if isinstance(paid, Exception):
        raise paid
    return paid


@step(effect="irreversible", approval=True)
async def book() -> str:
    return await pay_by("invoice")


@agent
async def booked_beside(_ticket: dict) -> str:
    """After the approval, its payment comes ahead of another branch's recorded steps."""

    async def research():
        await dawdle(0.5)
        await asyncio.sleep(0.03)
        await dawdle(0.6)

    return (await asyncio.gather(book(), research()))[0]


@agent
async def booked_while_astray(_ticket: dict) -> str:
    """Its booking is under way when another branch makes the attempt end."""

    async def stray():
        await dawdle(2)
        await dawdle(1.5)
        await asyncio.to_thread(pay_in_thread, "card")

    async def hurry():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stray(), 3)
        await quote("bo")

    async def later():
        await dawdle(3.2)
        return await book()

    return (await asyncio.gather(later(), hurry()))[0]


@agent
async def invoiced_beside(_ticket: dict) -> str:
    """Its timeout leads to no step, and the branch beside it completes the record at once."""

    async def by_card():
        await dawdle(1)
        await dawdle(1.1)
        await pay_by("card")

    async def hurry():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(by_card(), 1.5)

    async def later():
        await dawdle(2.6)
        return await approved_invoice()

    return (await asyncio.gather(hurry(), later()))[1]


@step(approval=True)
async def pay_both() -> None:
    await asyncio.gather(pay_by("card"), pay_by("cash"))


@agent
async def approved_beside_a_sleep(_ticket: dict) -> None:
    async def later():
        await asyncio.sleep(0.4)
        await pay_by("invoice")

    await asyncio.gather(pay_both(), later(), dawdle(0.8))


@step
async def reconnect() -> None:
    await asyncio.sleep(0.8)
    await dawdle(0.2)
    if current_step().attempt == 1:
        raise ConnectionError("refused")


@agent
async def beside_a_retry(_ticket: dict) -> None:
    """It asks for new steps while a step beside them has yet to repeat the one inside it."""
    world.note("attempt", "begun")

    async def pay_after(seconds, means):
        await dawdle(seconds)
        await pay_by(means)

    await asyncio.gather(reconnect(), pay_after(1.2, "card"), pay_after(1.6, "cash"))


@step
async def pay_and_fail_once() -> str:
    means = await pay_in_time()
    if current_step().attempt == 1:
        raise ConnectionError
    return means


@agent
async def invoiced_inside(_ticket: dict) -> str:
    return await confirm(await pay_and_fail_once())


@agent
async def blocking(_ticket: dict) -> str:
    """Its plain step holds up the loop, which the other branch needs to ask for its second step."""

    async def slow():
        await quote_late()
        return refund("bo")

    async def quick():
        await quote("ada")
        await quote("cy")
        Path("chosen").touch()

    return (await asyncio.gather(slow(), quick()))[0]


@agent
async def reordered(_ticket: dict) -> str:
    if Path("chosen").exists():
        await quote_late()
        await quote("ada")
    else:
        slow = asyncio.create_task(quote_late())
        await asyncio.create_task(quote("ada"))
        Path("chosen").touch()
        await slow
    return await confirm("bo")


@step
async def pay_and_crash() -> str:
    means = await pay_by("card")
    if not Path("mended").exists():
        os._exit(1)
    return means


@agent
async def crashing_inside(_ticket: dict) -> str:
    return await pay_and_crash()
