//! Records and requests that are too large or too slow, none of which may hold up the others.

use std::io::{Read, Write};
use std::net::TcpStream;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::rig::{PATIENCE, Process, Project, each};
use crate::runs::pass_on;
use crate::topics::client_config;

/// Parsing a value past the limit would take several times this.
const MAX_PEAK_BYTES: usize = 1 << 30;

fn zeros(bytes: usize) -> String {
    format!("[{}0]", "0,".repeat(bytes / 2))
}

fn past_the_limit() -> String {
    format!(r#"{{"s": {}}}"#, zeros(belay_protocol::MAX_VALUE_BYTES))
}

/// Each record is a batch of its own, in the first partition.
fn send_compressed(p: &Project, topic: &str, records: &[&str]) {
    let mut config = client_config();
    config.set("compression.type", "zstd").set("message.max.bytes", "200000000");
    let producer: BaseProducer = config.create().unwrap();
    let topic = p.topic(topic);
    for record in records {
        producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload(*record)).unwrap();
        producer.flush(PATIENCE).unwrap();
    }
}

fn serving(p: &Project, contract: Value) -> Process {
    p.agent("a", "echo", contract);
    p.chain(&[pass_on("a")]);
    p.node(&[])
}

/// A request whose body has come only in part.
fn begin_upload(node: &Process, sent_bytes: usize) -> TcpStream {
    let mut stream = TcpStream::connect(node.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = sent_bytes + 2;
    write!(stream, "POST /v1/workflows/w/runs HTTP/1.0\r\nContent-Length: {length}\r\n\r\n")
        .unwrap();
    stream.write_all(" ".repeat(sent_bytes).as_bytes()).unwrap();
    stream
}

fn answer(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_huge_ticket_or_answer_on_kafka_fails_alone_and_is_never_parsed() {
    let p = Project::on_kafka();
    p.write("belay.toml", "[kafka]\npartitions = 1\n");
    let node = serving(&p, json!({"run": null, "sensitive": ["/pin"]}));
    let huge = past_the_limit();
    send_compressed(&p, "w.in", &[&huge, r#"{"id": 1}"#]);
    let rejected = p.consume("rejected", 1).remove(0);
    assert_eq!((&rejected["error"]["code"], &rejected["original"]), (&json!(913), &json!("***")));

    let attempt = p.consume("tasks.a", 1).remove(0)["attempt"].take();
    let report = json!({"attempt": attempt, "outcome": {"result": {"output": "HUGE"}}});
    let signal = json!({"name": "go", "value": "HUGE", "by": "me"});
    let [report, signal] = [json!({"report": report}), json!({"signal": signal})].map(|command| {
        let record = json!({"version": 1, "run": {"run_id": "w:1", "command": command}});
        record.to_string().replace(r#""HUGE""#, &huge)
    });
    send_compressed(&p, "commands", &[&signal, &report]);
    assert_eq!(each(&p.consume("escalations", 1), "/error_code"), json!([913]));
    assert!(p.consume("rejected", 2)[1]["source"].as_str().unwrap().contains("commands"));
    assert!(node.peak_bytes() < MAX_PEAK_BYTES);
}

#[test]
fn a_batch_that_cannot_be_unpacked_is_rejected_and_blocks_no_partition() {
    let p = Project::on_kafka();
    let limits = "fetch.max.bytes = 1000000\nreceive.message.max.bytes = 9000000";
    p.write("belay.toml", format!("[kafka]\npartitions = 1\n[kafka.properties]\n{limits}"));
    let _node = serving(&p, json!({}));
    let bomb = zeros(10_000_000);
    send_compressed(&p, "commands", &[&bomb]);
    p.consume("rejected", 1);
    send_compressed(&p, "w.in", &[r#"{"id": 0}"#, &bomb, &bomb, r#"{"id": 3}"#]);
    assert_eq!(p.consume("w.out", 2).len(), 2);
    let places = ["w.in[0]@1", "w.in[0]@2"].map(|place| p.topic(place));
    assert_eq!(each(&p.consume("rejected", 3)[1..], "/source"), json!(places));
}

#[test]
fn a_body_is_measured_in_its_compact_form_before_it_is_parsed() {
    let p = Project::new();
    let node = serving(&p, json!({}));
    let huge = past_the_limit();
    let (status, line) = node.http("POST /v1/workflows/w/runs", "", &huge);
    assert!(status == 422 && line.contains("TOO_LARGE"), "{line}");
    assert_eq!(node.http("POST /v1/runs/w:1/signals/go", "", &huge).0, 409);
    let spaced = " ".repeat(belay_protocol::MAX_VALUE_BYTES) + "{}";
    assert_eq!(node.http("POST /v1/workflows/w/runs", "", &spaced).0, 200);
    assert!(node.peak_bytes() < MAX_PEAK_BYTES);
}

#[test]
fn slow_uploads_are_left_alone_until_they_hold_room_that_others_need() {
    let p = Project::new();
    let node = serving(&p, json!({}));
    let large = " ".repeat(3 << 20) + "{}";
    let slow: Vec<_> = (0..8).map(|_| begin_upload(&node, 2 << 20)).collect();
    assert_eq!(node.http("POST /v1/workflows/w/runs", "", &large).0, 200);
    for mut stream in slow {
        stream.write_all(b"{}").unwrap();
        assert!(answer(stream).contains("200 OK"));
    }

    // The second is past the budget, so nothing is left for the next body.
    let hoarders = [(); 2].map(|()| begin_upload(&node, 160 << 20));
    assert_eq!(node.http("POST /v1/workflows/w/runs", "", &large).0, 200);
    assert!(hoarders.into_iter().any(|stream| answer(stream).contains("while others wait")));
}

#[test]
fn a_header_that_never_ends_is_cut_off() {
    let p = Project::new();
    let node = serving(&p, json!({}));
    let mut stream = TcpStream::connect(node.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\nX: ").unwrap();
    assert_eq!(answer(stream), "");
}
