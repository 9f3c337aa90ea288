"""Writes records as the registry's schema 1: `produce_avro.py SCHEMA_FILE TOPIC JSON_LIST`."""

import io
import json
import os
import sys
from pathlib import Path

import fastavro
from confluent_kafka import Producer

SCHEMA_1 = b"\0\0\0\0\1"

schema_file, topic, records = sys.argv[1:]
schema = json.loads(Path(schema_file).read_text())
producer = Producer({"bootstrap.servers": os.environ["KAFKA"]})
for record in json.loads(records):
    datum = io.BytesIO()
    fastavro.schemaless_writer(datum, schema, record)
    producer.produce(topic, SCHEMA_1 + datum.getvalue())
assert producer.flush(120) == 0
