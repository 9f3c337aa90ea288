"""Agents for test_side_by_side.py. crowd.mjs has those that apply to JavaScript."""

import asyncio
import contextvars
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import world
from belay_sdk import Failure, agent, current_step, step

POOL = ThreadPoolExecutor(2)


@step(effect="irreversible", approval=True)
def refund(order: str) -> str:
    world.note("refund", order)
    return order


@agent
def pooled(_ticket: dict) -> list:
    """Its pool outlives the attempt, with jobs that have yet to begin."""

    def job(order):
        try:
            return refund(order)
        finally:
            world.note("job", order)

    return [it.result() for it in [POOL.submit(job, order) for order in "ABCD"]]


@step(effect="irreversible")
def mail(to: str) -> None:
    world.note("mail", to)


@step
def mail_all() -> None:
    list(POOL.map(mail, ["ada", "bo"]))
    if current_step().attempt == 1:
        raise ConnectionError("refused")


@agent
def retried(_ticket: dict) -> None:
    mail_all()


def refusal_of_mail():
    try:
        return mail("nobody")
    except RuntimeError as error:
        return str(error)


@agent
def strays(_ticket: dict) -> list:
    refusals = []
    for method in "fork", "spawn":
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            refusals.append(pool.submit(refusal_of_mail).result())
    return refusals


@agent
def stray_thread(_ticket: dict) -> None:
    thread = threading.Thread(target=mail, args=["nobody"])
    thread.start()
    thread.join()


@step
async def wait_for_file(name: str) -> None:
    while not Path(name).exists():
        await asyncio.sleep(0.01)


class Account:
    def __init__(self, owner):
        self.owner = owner

    @step(effect="irreversible")
    async def pay(self, amount: int) -> str:
        world.note("pay", self.owner)
        return self.owner

    @step
    def balance(self) -> str:
        return self.owner


@agent
def twin_jobs(_ticket: dict) -> list:
    """Each job has a context of its own, as in LangGraph."""
    together = threading.Barrier(2)

    def job(owner):
        together.wait(60)
        return Account(owner).balance()

    jobs = [POOL.submit(contextvars.copy_context().run, job, owner) for owner in ("ada", "bo")]
    return [it.result() for it in jobs]


@agent
def twin_threads(_ticket: dict) -> None:
    Account("ada").balance()
    thread = threading.Thread(target=contextvars.copy_context().run, args=[Account("bo").balance])
    thread.start()
    thread.join()


@agent
async def twins(_ticket: dict) -> None:
    async def first():
        await wait_for_file(".")
        await Account("ada").pay(5)
        Path("paid").touch()

    async def second():
        await wait_for_file("paid")
        await Account("bo").pay(5)

    tasks = (
        asyncio.create_task(it(), context=contextvars.copy_context()) for it in (first, second)
    )
    await asyncio.gather(*tasks)


@agent
async def in_turn(_ticket: dict) -> list:
    paid = []
    for account in Account("ada"), Account("bo"):
        paid += await asyncio.gather(account.pay(5), account.pay(5))
    return [*paid, await Account("cy").pay(5)]


@step(effect="irreversible")
async def pay_slowly() -> str:
    await asyncio.sleep(0.3)
    world.note("pay", "slowly")
    return "paid"


@step
async def check_stock() -> None:
    if not Path("stocked").exists():
        raise Failure(102, "sold out")


@agent
async def hasty(_ticket: dict) -> str:
    return (await asyncio.gather(check_stock(), pay_slowly()))[1]


@agent
def stalled(ticket: dict) -> str:
    """Like a framework's `run_sync`, it leaves its loop stopped when it raises."""
    return asyncio.new_event_loop().run_until_complete(hasty(ticket))


@step
async def dawdle(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "ada"


@step
async def order() -> str:
    paid = await pay_slowly()
    await check_stock()
    return paid


@agent
async def ordering(_ticket: dict) -> str:
    return await order()


@agent
async def thorough(_ticket: dict) -> str:
    """The step that is made again comes long before the last recorded one."""

    async def pay_later():
        await dawdle(1)
        return await pay_slowly()

    await dawdle(0.5)
    failure, paid = await asyncio.gather(check_stock(), pay_later(), return_exceptions=True)
    if failure:
        raise failure
    return paid


@step
async def checkout() -> str:
    async def fail_once():
        if current_step().attempt == 1:
            raise ConnectionError("refused")

    return (await asyncio.gather(pay_slowly(), fail_once()))[0]


@agent
async def nested(_ticket: dict) -> str:
    return await checkout()


@step
def now() -> float:
    return time.time()


@agent
def careless(_ticket: dict) -> float:
    """`asyncio.run` cancels the step that is still open when it returns."""

    async def leave():
        task = asyncio.create_task(wait_for_file("never"))
        await asyncio.wait([task], timeout=0.01)

    asyncio.run(leave())
    return now()
