"""Counts words. Put your own work in its place, and describe that in the contract."""

from typing import Any

from belay_agent import Call, Failure, serve


class EmptyText(Failure):
    code = 101


def handle(request: dict[str, Any], call: Call) -> dict[str, Any]:
    progress = call.checkpoint or {"done": 0, "words": 0}
    for text in request["texts"][progress["done"] :]:
        if not text.strip():
            raise EmptyText(f"text {progress['done'] + 1} has no words")
        progress = {"done": progress["done"] + 1, "words": progress["words"] + len(text.split())}
        call.save(progress)
    print(f"read {progress['done']} texts")
    return {"words": progress["words"]}


serve(handle)
