"""The order and the delivery of lines that share a write."""

import threading
from queue import SimpleQueue

import pytest
from belay_sdk.outbox import Outbox

PATIENCE = 120


class Wire:
    def __init__(self):
        self.lines = SimpleQueue()

    def send(self, lines):
        for line in lines.decode().splitlines():
            self.lines.put(line)

    def take(self, count):
        return [self.lines.get(timeout=PATIENCE) for _ in range(count)]


def test_a_line_that_waits_for_another_arrives_without_one_and_is_never_overtaken():
    wire = Wire()
    outbox = Outbox(wire)
    for line in "alone", "alone again":
        outbox.post_soon(line)
        assert wire.take(1) == [line]
    outbox.post_soon("first")
    outbox.send("second")
    assert [wire.lines.get_nowait() for _ in range(2)] == ["first", "second"]
    outbox.close()


@pytest.mark.parametrize("is_concurrent", [False, True])
def test_each_threads_lines_arrive_once_and_in_order(is_concurrent):
    wire = Wire()
    outbox = Outbox(wire)
    outbox.is_concurrent = is_concurrent

    def write(name):
        for n in range(300):
            (outbox.send, outbox.post, outbox.post_soon)[n % 3](f"{name} {n}")

    threads = [threading.Thread(target=write, args=(name,)) for name in "abcdefgh"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    outbox.close()
    lines = wire.take(8 * 300)
    for name in "abcdefgh":
        assert [it for it in lines if it[0] == name] == [f"{name} {n}" for n in range(300)]
