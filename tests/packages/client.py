"""`client.py SERVER blocking|async` uses each method of a client, on the project of clients.rs."""

import asyncio
import inspect
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from belay_sdk import ApiError, AsyncClient, Client, RunFailed
from belay_sdk.client import AsyncRun, Delta, Event
from belay_sdk.client.streams import Cursor

SERVER, KIND = sys.argv[1:]
LOOP = asyncio.new_event_loop()


class Awaited:
    """Gives an async client or run the methods of a blocking one."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        found = getattr(self.inner, name)
        return (lambda *a, **k: settle(found(*a, **k))) if callable(found) else found


def settle(value):
    if inspect.isasyncgen(value):
        return iter(lambda: settle(anext(value, None)), None)
    if inspect.isawaitable(value):
        value = LOOP.run_until_complete(value)
    return Awaited(value) if isinstance(value, AsyncRun) else value


def connect(*arguments, **options):
    if KIND == "async":
        return Awaited(AsyncClient(*arguments, **options))
    return Client(*arguments, **options)


def raised(kind, work):
    try:
        work()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


@dataclass
class Order:
    pieces: list


client = connect(SERVER)

# The proxy drops the first answer to a start and to a signal, and breaks the stream once.
run = client.start("w", Order(["轴😀 ", "is ", None, "worn"]))
assert [request.kind for request in run.wait().waiting] == ["signal"]
raised(TimeoutError, lambda: run.result(timeout=0.05))
run.signal("go", {"by": "me"})
shown = ""
discarded = []
for text in run.stream_text(on_discard=discarded.append):
    shown += text
    if shown == "轴😀 is ":
        Path("released").touch()
assert len(discarded) == 1 and discarded[0].startswith("轴😀 is "), discarded
assert shown in (discarded[0], discarded[0] + "轴😀 is worn"), shown
assert run.result() == "轴😀 is worn"
events = list(run.stream())
assert [event.seq for event in events] == list(range(1, len(events) + 1))
assert [event.type for event in events].count("SignalReceived") == 1
assert list(run.stream(after=len(events) - 1)) == [events[-1]] and isinstance(events[0], Event)
assert [line.run_id for line in client.list(workflow="w")] == [run.id]

# A text that is sent again after a reconnection is given once.
cursor = Cursor(0)
for offset, text, new in [(0, "😀a", "😀a"), (0, "😀", None), (1, "abc", "bc")]:
    cursor.read(b"event: delta\n")
    fields = f'"step":1,"agent":"a","attempt":1,"offset":{offset},"text":"{text}"'
    delta = cursor.read(f"data: {{{fields}}}\n".encode())
    assert delta == (new and Delta(1, "a", 1, 0 if new == text else 2, new)), delta

# A reader that comes late still gets a model's text.
chat = client.start("chat", {"id": "late"})
chat.wait()
assert list(chat.stream_text()) == ["It is worn."]

odd = client.start("mend", {"do": "fail:102", "n": 2**63 - 1}, id="a/b ?#%&轴")
request = odd.wait().waiting[0]
assert (odd.id, request.error_name) == ("mend:a/b ?#%&轴", "BROKEN")
assert request.fields["original_input"]["n"] == 2**63 - 1
odd.resolve(output={"by": "hand"}, request=request.request_id)
assert client.run(odd.id).result() == {"by": "hand"}
assert raised(ApiError, lambda: odd.resolve("retry")).status == 409
assert raised(ApiError, lambda: client.start("mend", {}, id="a/b ?#%&轴")).status == 409

payment = client.start("pay", {"amount": 500})
payment.wait()
payment.resolve("approve", input={"amount": 50})
assert payment.result() == {"amount": 50}

doomed = client.start("mend", {"do": "fail:102"})
doomed.cancel("not needed")
assert raised(RunFailed, doomed.result).line.status == "cancelled"
assert len(list(client.list())) == 5 and len(list(client.list(limit=3))) == 3
assert [line.run_id for line in client.list(status="cancelled")] == [doomed.id]
assert "did you mean" in str(raised(ApiError, lambda: list(client.list(statu="failed")))).lower()

assert raised(ApiError, client.run("w:none").show).status == 404
assert raised(ApiError, lambda: list(client.run("w:none").stream())).status == 404
assert raised(ApiError, lambda: connect(SERVER, "a wrong one").start("w", {})).status == 401
with socket.socket() as unused:
    unused.bind(("127.0.0.1", 0))
    nobody = connect(f"127.0.0.1:{unused.getsockname()[1]}", retry_for=3600)
    assert "belay serve" in str(raised(ConnectionError, lambda: nobody.start("w", {})))
