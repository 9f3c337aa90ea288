"""The world outside the agents of these tests: it notes what they do, and can hold them up."""

import os
import time
from pathlib import Path


def note(who, what, folder=Path()):
    with (folder / "ledger").open("a") as ledger:
        ledger.write(f"{who} {what}\n")


def pause(who, point, folder=Path()):
    """The first time that the agent of ticket `who` comes to the point of that name, it hangs."""
    mark = folder / f"at-{who}"
    if who.endswith(f"-{point}") and not mark.exists():
        # The test reads the mark as soon as it is there.
        draft = folder / f"draft-{who}"
        draft.write_text(str(os.getpid()))
        draft.replace(mark)
        while not (folder / f"go-{who}").exists() and folder.exists():
            time.sleep(0.05)
        return True
    return False


def look_up(order):
    pause(order, "before_lookup")
    note(order, "lookup")
    return {"order": order, "paid": 30}


def pay_back(order, amount):
    note(order, "refund")
    pause(order, "in_refund")
    return {"refunded": amount}
