"""Every agent of the chaos run: wraps a value in its step's name, and writes down that it did."""

import json
import os
import sys
import threading
import time
from typing import Any

STEP = sys.argv[1]
NODE = os.environ["CHAOS_NODE"]
LEDGER = os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND)
SENDING = threading.Lock()


def send(**message: object) -> None:
    with SENDING:
        print(json.dumps(message), flush=True)


def record(event: str, call: dict[str, Any]) -> None:
    entry = {name: call[name] for name in ("run_id", "key", "attempt")}
    entry.update(event=event, step=STEP, node=NODE, time=time.time())
    # One write, so that the lines of different processes cannot mix.
    os.write(LEDGER, f"{json.dumps(entry)}\n".encode())


def answer(call: dict[str, Any]) -> None:
    given = call["input"]
    time.sleep(given.get("ms", 0) / 1000)
    if given.get("flaky") and call["attempt"] == 1:
        record("error", call)
        send(type="error", id=call["id"], code=101, message="busy at first")
    else:
        record("finish", call)
        send(type="result", id=call["id"], output={"value": f"{STEP}({given['value']})"})


send(type="ready")
for line in sys.stdin:
    message = json.loads(line)
    if message["type"] == "call":
        # Before the thread, whose wait for a core could put the start out of order.
        record("start", message)
        threading.Thread(target=answer, args=[message], daemon=True).start()
