"""Serves the contract word_counter with a plain Kafka client: worker.py BROKERS NAMESPACE"""

import json
import signal
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

Json = dict[str, Any]

NAME = f"word-counter-{uuid.uuid4()}"
HEARTBEAT_S = 1


def count_words(given: Json) -> Json:
    time.sleep(given["seconds"])
    if words := given["text"].split():
        return {"result": {"output": {"words": len(words)}}}
    return {"error": {"code": 101, "message": "the text has no words"}}


def report(producer: Producer, topic: str, task: Json, outcome: Json) -> None:
    """Returns only once Kafka has the report."""
    run_id = task["attempt"]["run_id"]
    command = {"report": {"attempt": task["attempt"], "outcome": outcome}}
    record = json.dumps({"version": 1, "run": {"run_id": run_id, "command": command}})
    errors: list[KafkaError | None] = []
    producer.produce(topic, record, key=run_id, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if errors[0]:
        raise KafkaException(errors[0])


def perform(producer: Producer, topic: str, task: Json) -> Json:
    """Works in a thread, so that this one can keep the lease and enforce the timeout."""
    deadline = time.monotonic() + task["timeout_ms"] / 1000
    thread = ThreadPoolExecutor(1)
    work = thread.submit(count_words, task["input"])
    thread.shutdown(wait=False)
    while not wait([work], HEARTBEAT_S).done:
        if time.monotonic() > deadline:
            return {"fault": {"code": 903, "name": "TIMEOUT", "message": "no count in time"}}
        report(producer, topic, task, {"heartbeat": {"worker": NAME}})
    return work.result()


def serve(brokers: str, namespace: str) -> None:
    commands, tasks = f"{namespace}.commands", f"{namespace}.tasks.word_counter"
    producer = Producer(
        {"bootstrap.servers": brokers, "enable.idempotence": True, "partitioner": "murmur2_random"}
    )
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": f"{namespace}.word-counters",
            # A task of an aborted transaction was never asked for.
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            # Only offsets that the loop below has stored are committed.
            "enable.auto.offset.store": False,
            # Longer than the contract's timeout, so that no task costs us our place in the group.
            "max.poll.interval.ms": 300_000,
            "session.timeout.ms": 10_000,
            # Belay may create the topic after we start.
            "topic.metadata.refresh.interval.ms": 5_000,
        }
    )
    consumer.subscribe([tasks])
    try:
        while True:
            message = consumer.poll(1)
            if message is None:
                continue
            if message.error():
                print(message.error(), file=sys.stderr)
                continue
            task = json.loads(message.value() or b"")
            if task["version"] != 1:
                sys.exit(f"a task has version {task['version']}, and this worker knows only 1")
            report(producer, commands, task, perform(producer, commands, task))
            # After the answer, so that a crash repeats the task and cannot lose it.
            consumer.store_offsets(message)
    finally:
        consumer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    # Leaving the group in good order hands our partitions over at once.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit())
    serve(sys.argv[1], sys.argv[2])
