"""The other side of tests/schema_registry.rs: `schema_registry.py COMMAND ARGUMENT...`.

`serve` stands in for a Schema Registry with TLS and a login, which is away while the file `away`
exists. The other commands use it through Confluent's own serialisers.
"""

import base64
import json
import os
import ssl
import sys
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

LOGIN = "belay:belay-secret"
KEYS = Path(os.environ["KAFKA_KEYS"])
BROKERS = {"bootstrap.servers": os.environ["KAFKA"]}
SCHEMAS = []


class Registry(BaseHTTPRequestHandler):
    def find(self, path):
        match path:
            case ["schemas", "ids", number]:
                return [it for it in SCHEMAS if it["id"] == int(number)]
            case ["schemas", "guids", guid]:
                return [it for it in SCHEMAS if it["guid"] == guid]
            case ["subjects", subject, "versions", version]:
                versions = [it for it in SCHEMAS if it["subject"] == subject]
                return [it for it in versions if version in ("latest", str(it["version"]))]
        return []

    def register(self, subject):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        versions = [it for it in SCHEMAS if it["subject"] == subject]
        if same := [it for it in versions if it["schema"] == sent["schema"]]:
            return same
        names = {"id": len(SCHEMAS) + 1, "guid": str(uuid.uuid4()), "subject": subject}
        SCHEMAS.append(sent | names | {"version": len(versions) + 1})
        return SCHEMAS

    def answer(self):
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        found = self.register(path[1]) if self.command == "POST" else self.find(path)
        status, body = (200, found[-1]) if found else (404, {"error_code": 40403, "message": ""})
        if self.headers["Authorization"] != "Basic " + base64.b64encode(LOGIN.encode()).decode():
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        if Path("away").exists():
            status, body = 503, {}
        self.send_response(status)
        self.send_header("Content-Length", str(len(json.dumps(body))))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = answer


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=KEYS / "ca.pem")
    tls.load_cert_chain(KEYS / "server.pem", KEYS / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print(f'{{"address":"127.0.0.1:{server.server_port}"}}', flush=True)
    server.serve_forever()


def record(name, *fields):
    return json.dumps({"type": "record", "name": name, "namespace": "crm", "fields": fields})


def field(name, kind, **more):
    return {"name": name, "type": kind, **more}


PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
ADDRESS = record("Address", field("city", "string"))
FIRST = [field("id", "long"), field("price", PRICE)]
SECOND = [
    *FIRST,
    field("address", ["null", "crm.Address"], default=None),
    field("at", {"type": "long", "logicalType": "timestamp-millis"}, default=0),
    field("day", {"type": "int", "logicalType": "date"}, default=0),
    field(
        "kind",
        {"type": "enum", "name": "Kind", "symbols": ["NEW", "OLD"]},
        default="NEW",
    ),
]
FULL = {
    "price": Decimal("-0.05"),
    "address": {"city": "Tromsø"},
    "at": datetime(2027, 3, 1, 12, 0, 0, 250000, UTC),
    "day": date(2027, 3, 1),
    "kind": "OLD",
}


def connect(url):
    files = {"ca": "ca.pem", "certificate": "client.pem", "key": "client.key"}
    tls = {f"ssl.{kind}.location": str(KEYS / name) for kind, name in files.items()}
    return SchemaRegistryClient({"url": url, "basic.auth.user.info": LOGIN, **tls})


def second_schema(registry):
    registry.register_schema("address", Schema(ADDRESS, "AVRO"))
    return Schema(record("Order", *SECOND), "AVRO", [SchemaReference("crm.Address", "address", 1)])


def produce(url, orders, inputs, copies):
    registry = connect(url)
    producer = Producer(BROKERS)
    first = Schema(record("Order", *FIRST), "AVRO")
    second = second_schema(registry)
    registry.register_schema(f"{copies}-value", second)
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    for topic, schema, value, options in [
        (orders, first, {"id": 1, "price": Decimal("19.90")}, {}),
        (orders, second, {"id": 2, **FULL}, {}),
        (orders, second, {"id": 3, **FULL}, in_header),
        (inputs, first, {"id": 4, "price": Decimal(5)}, {}),
    ]:
        context = SerializationContext(topic, MessageField.VALUE, [])
        payload = AvroSerializer(registry, schema, conf=options)(value, context)
        producer.produce(topic, payload, headers=context.headers)
        if value["id"] == 1:
            producer.produce(topic, b"\0\0\0\0\x63unknown schema")
            producer.produce(topic, payload[:-1])
    assert producer.flush(120) == 0


def consume(url, topic):
    consumer = Consumer(BROKERS | {"group.id": topic, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    read = AvroDeserializer(connect(url))
    context = SerializationContext(topic, MessageField.VALUE)
    values = [read(it.value(), context) for it in consumer.consume(4, 120)]
    values.sort(key=lambda it: it["id"])
    assert values[1:3] == [{"id": 2, **FULL}, {"id": 3, **FULL}], values
    assert (values[0]["price"], values[0]["kind"]) == (Decimal("19.90"), "NEW"), values


{"serve": serve, "produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
