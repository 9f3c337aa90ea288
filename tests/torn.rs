//! Transactions that Kafka has committed in some partitions and aborted in the others.
//!
//! No broker tears one on request. Two transactions with the same stamps leave the same records.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::http::project;
use crate::rig::{PATIENCE, Project, each, until};
use crate::topics::client_config;

fn write(p: &Project, (topic, payload): (&str, &[u8]), headers: &[(&str, String)], commits: bool) {
    let producer: BaseProducer =
        client_config().set("transactional.id", p.topic("test")).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    let headers = (headers.iter()).fold(OwnedHeaders::new(), |all, (key, value)| {
        all.insert(Header { key, value: Some(value) })
    });
    let topic = p.topic(topic);
    producer
        .send(BaseRecord::<(), _>::to(&topic).partition(0).payload(payload).headers(headers))
        .unwrap();
    producer.flush(PATIENCE).unwrap();
    match commits {
        true => producer.commit_transaction(PATIENCE).unwrap(),
        false => producer.abort_transaction(PATIENCE).unwrap(),
    }
}

fn started() -> Project {
    let p = Project::on_kafka();
    p.write("belay.toml", "[kafka]\npartitions = 1\n");
    project(&p);
    p.run([json!({"id": "first"})]);
    p.stop();
    p
}

#[test]
fn a_new_owner_completes_a_transaction_that_is_committed_anywhere_and_only_once() {
    let p = started();
    for (case, commits) in
        [[true, false, true], [false, true, false], [false; 3]].iter().enumerate()
    {
        // The commit record that the log ends with, which may come again without harm.
        let last = p.kcat("events").args(["-Ceq", "-o", "-2", "-c", "1", "-f", "%s"]).output();
        let last = last.unwrap().stdout;
        let line = json!({"case": case}).to_string();
        let topics = ["events", "w.out", "escalations"];
        let manifest = json!({"began_ms": belay_orchestrator::now_ms(), "topics": topics});
        for (number, (topic, commits)) in topics.into_iter().zip(commits).enumerate() {
            let mut headers = vec![("belay-txn-1", format!("producer{case}.1.{number}"))];
            headers.extend((number == 0).then(|| ("belay-end-1", manifest.to_string())));
            let payload = if number == 0 { &last } else { line.as_bytes() };
            write(&p, (topic, payload), &headers, *commits);
        }
        // The abort reaches the partitions that have committed, too.
        write(&p, ("events", b""), &[], false);
        assert_eq!(p.run([json!({"id": case})]).code, 0);
        p.stop();
    }
    for (topic, count) in [("w.out", 6), ("escalations", 2)] {
        let mut records = p.consume(topic, count);
        records.retain(|record| record["case"].is_number());
        assert_eq!(each(&records, "/case"), json!([0, 1]), "{topic}");
    }
    assert_eq!(p.belay(&["verify"]).code, 0);
}

#[test]
fn a_ticket_is_read_again_if_its_offset_was_committed_and_its_start_aborted() {
    let p = started();
    let group: BaseConsumer = client_config().set("group.id", p.topic("intake")).create().unwrap();
    for (from, (id, start_commits)) in [("passed", true), ("torn", false)].into_iter().enumerate() {
        p.produce("w.in", &["-p", "0"], json!({"id": id}).to_string().as_bytes());
        let (_, at) = group.fetch_watermarks(&p.topic("rejected"), 0, PATIENCE).unwrap();
        write(&p, ("rejected", b"{}"), &[], start_commits);
        let mut offsets = TopicPartitionList::new();
        let mut input = offsets.add_partition(&p.topic("w.in"), 0);
        input.set_offset(Offset::Offset(from as i64 + 1)).unwrap();
        input.set_metadata(
            json!({"v": 1, "from": from, "wrote": [["rejected", 0, at]]}).to_string(),
        );
        // The group refuses this for as long as it counts the stopped node as a member.
        until(|| group.commit(&offsets, CommitMode::Sync).is_ok());
    }
    p.serve();
    let ended: Vec<Value> = p.consume("w.out", 2);
    assert_eq!(each(&ended, "/run_id"), json!(["w:first", "w:torn"]));
}

#[test]
fn only_a_node_that_leaves_in_order_vouches_for_its_offsets() {
    let p = started();
    let group: BaseConsumer = client_config().set("group.id", p.topic("intake")).create().unwrap();
    let has_receipt = || {
        let mut input = TopicPartitionList::new();
        input.add_partition(&p.topic("w.in"), 0);
        let committed = group.committed_offsets(input, PATIENCE).unwrap();
        serde_json::from_str::<Value>(committed.elements()[0].metadata()).unwrap()["wrote"]
            != json!([])
    };
    for (id, in_order) in [(1, true), (2, false)] {
        p.serve();
        p.produce("w.in", &["-p", "0"], json!({"id": id}).to_string().as_bytes());
        p.consume("w.out", id + 1);
        assert!(has_receipt());
        if in_order {
            p.stop()
        } else {
            p.crash()
        }
        assert_eq!(has_receipt(), !in_order);
    }
}
