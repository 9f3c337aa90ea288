"""Counts words. Put your own work in its place, and then run `belay check --fix`."""

from dataclasses import dataclass

from belay_sdk import Call, Failure, agent, serve


@dataclass
class Texts:
    texts: list[str]


@dataclass
class Count:
    words: int


class EmptyText(Failure):
    code = 101


@agent
def count_words(request: Texts, call: Call) -> Count:
    progress = call.checkpoint or {"done": 0, "words": 0}
    for text in request.texts[progress["done"] :]:
        if not text.strip():
            raise EmptyText(f"text {progress['done'] + 1} has no words")
        progress = {"done": progress["done"] + 1, "words": progress["words"] + len(text.split())}
        call.save(progress)
    print(f"read {progress['done']} texts")
    return Count(words=progress["words"])


if __name__ == "__main__":
    serve()
