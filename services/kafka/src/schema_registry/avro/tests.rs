use serde_json::{Value, json};

use super::AvroSchema;

fn schema(written: Value) -> AvroSchema {
    AvroSchema::parse(&written.to_string(), &[]).unwrap()
}

fn logical(kind: &str, name: &str) -> Value {
    json!({"type": kind, "logicalType": name})
}

fn money(precision: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2})
}

#[test]
fn each_type_comes_back_as_it_was_written() {
    let fixed = json!({"type": "fixed", "name": "F", "size": 4, "logicalType": "decimal", "precision": 6, "scale": 2});
    let span = json!({"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"});
    for (written, value) in [
        (json!("long"), json!(i64::MAX)),
        (json!("float"), json!(0.1)),
        (json!("bytes"), json!("AP8=")),
        (json!(["null", "int", "string"]), json!("7")),
        (
            json!({"type": "map", "values": {"type": "array", "items": "int"}}),
            json!({"a": [1], "b": []}),
        ),
        (money(9), json!(-19.99)),
        (money(38), json!("123456789012345678901234.56")),
        (fixed, json!(-0.01)),
        (span, json!({"months": 1, "days": 2, "milliseconds": 3})),
        (logical("int", "date"), json!("1969-12-31")),
        (logical("long", "time-micros"), json!("23:59:59.000001")),
        (logical("long", "timestamp-millis"), json!("9999-12-31T23:59:59.999Z")),
        (logical("long", "timestamp-micros"), json!(i64::MAX)),
        (logical("long", "local-timestamp-millis"), json!("1960-03-28T02:30:00.250")),
        (logical("string", "uuid"), json!("550e8400-e29b-41d4-a716-446655440000")),
    ] {
        let schema = schema(written);
        assert_eq!(schema.decode(&schema.encode(&value).unwrap()).unwrap(), value);
    }
}

#[test]
fn a_value_that_would_change_is_refused_by_its_place() {
    let line =
        json!({"type": "record", "name": "Line", "fields": [{"name": "price", "type": money(4)}]});
    let order = schema(json!({"type": "record", "name": "Order", "namespace": "shop", "fields": [
        {"name": "n", "type": "int"},
        {"name": "first", "type": ["null", line]},
        {"name": "more", "type": {"type": "array", "items": "Line"}, "default": []},
        {"name": "tag", "type": "bytes", "default": "\u{ff}"},
    ]}));
    let filled = order.decode(&order.encode(&json!({"n": 2.0})).unwrap()).unwrap();
    assert_eq!(filled, json!({"n": 2, "first": null, "more": [], "tag": "/w=="}));
    for (value, words) in [
        (json!({}), "`$.n` is missing"),
        (json!({"n": 1.5}), "`$.n` must be"),
        (json!({"n": 1_i64 << 31}), "`$.n` must be"),
        (json!({"n": 1, "m": 1}), "`$.m` is not in the schema"),
        (json!({"n": 1, "first": {"price": 1.005}}), "`$.first.price` must be a decimal"),
        (json!({"n": 1, "more": [{"price": 100}]}), "`$.more[0].price` must be a decimal"),
    ] {
        let error = order.encode(&value).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn damaged_bytes_are_an_error() {
    let list = schema(json!({"type": "array", "items": "string"}));
    for bytes in [&b""[..], b"\x02\x08ab", b"\x00\x00", b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"] {
        assert!(list.decode(bytes).is_err(), "{bytes:?}");
    }
}
