//! Topics that lose records, or are deleted and made again, while nodes run or are down.

use std::fs;

use nix::sys::signal::Signal;
use rdkafka::admin::ResourceSpecifier;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::cluster::tickets;
use crate::listener::Listener;
use crate::rig::{PATIENCE, Process, Project, each, until};
use crate::runs::pass_on;
use crate::topics::{administer, client_config};

const FOR_EVER: (&str, &str) = ("retention.ms", "-1");
const FIRST_PARTITION: &[&str] = &["-p", "0"];

fn echoing(contract: Value) -> Project {
    let p = Project::on_kafka();
    p.agent("a", "echo", contract);
    p.chain(&[pass_on("a")]);
    p
}

fn stop(mut node: Process) {
    node.signal(Signal::SIGTERM);
    assert_eq!(node.wait(), Some(0));
}

fn readiness(node: &Process) -> (u16, String) {
    node.http("GET /readyz", "", "")
}

fn has_alert_for(node: &Process, topic: &str) -> bool {
    let series = format!("belay_last_loss_timestamp_seconds{{topic=\"{topic}\"}}");
    node.http("GET /metrics", "", "").1.contains(&series)
}

impl Project {
    fn has_topic(&self, name: &str) -> bool {
        let client: BaseConsumer = client_config().create().unwrap();
        let metadata = client.fetch_metadata(None, PATIENCE).unwrap();
        metadata.topics().iter().any(|topic| topic.name() == self.topic(name))
    }

    pub fn delete_topic(&self, name: &str) {
        let topic = self.topic(name);
        let deleted =
            administer(async |admin, options| admin.delete_topics(&[&topic], options).await);
        assert!(deleted.unwrap()[0].is_ok());
        until(|| !self.has_topic(name));
    }

    pub fn remake_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        self.delete_topic(name);
        self.create_topic(name, partitions, settings);
        until(|| self.has_topic(name));
    }

    pub fn delete_records(&self, name: &str, partitions: &[i32]) {
        let mut ends = TopicPartitionList::new();
        for partition in partitions {
            ends.add_partition_offset(&self.topic(name), *partition, Offset::End).unwrap();
        }
        let deleted = administer(async |admin, options| admin.delete_records(&ends, options).await);
        assert!(deleted.unwrap().elements().iter().all(|place| place.error().is_ok()));
    }

    fn until_intake_reaches(&self, partition: i32, offset: i64) {
        let group: BaseConsumer =
            client_config().set("group.id", self.topic("intake")).create().unwrap();
        until(|| {
            let mut input = TopicPartitionList::new();
            input.add_partition(&self.topic("w.in"), partition);
            let committed = group.committed_offsets(input, PATIENCE).unwrap();
            committed.elements()[0].offset() == Offset::Offset(offset)
        });
    }

    fn retention_of(&self, name: &str) -> String {
        let topic = self.topic(name);
        let described = administer(async |admin, options| {
            admin.describe_configs(&[ResourceSpecifier::Topic(&topic)], options).await
        });
        let settings = described.unwrap().remove(0).unwrap();
        settings.get("retention.ms").unwrap().value.clone().unwrap()
    }

    /// The runs in a node's store, read as the manual says to read a last copy.
    fn runs_kept_in(&self, data: &str) -> usize {
        let reader = Project::new();
        fs::create_dir(reader.path(".belay")).unwrap();
        let mut copy = std::process::Command::new("cp");
        copy.arg("-r").arg(self.kafka_store(data)).arg(reader.path(".belay/embedded"));
        crate::rig::assert_succeeds(copy);
        reader.belay(&["runs"]).lines().len()
    }
}

#[test]
fn input_topics_expire_nothing_unless_their_owner_made_them_so() {
    let p = echoing(json!({}));
    let workflow = fs::read_to_string(p.path("workflows/w.yaml")).unwrap();
    for name in ["theirs", "short"] {
        let renamed = workflow.replace(r#""name": "w""#, &format!(r#""name": "{name}""#));
        p.write(&format!("workflows/{name}.yaml"), renamed);
    }
    p.create_topic("theirs.in", 2, &[]);
    p.create_topic("short.in", 2, &[("retention.ms", "1000")]);
    let node = p.node(&[]);
    let retentions = || ["w.in", "theirs.in", "short.in"].map(|topic| p.retention_of(topic));
    assert_eq!(retentions(), ["-1", "604800000", "1000"]);
    assert!(node.log().contains("short.in can drop inputs"));
    stop(node);

    // As the first release left a namespace, with a topic that cannot be of its making.
    p.delete_topic("registry");
    p.remake_topic("w.in", 2, &[]);
    p.remake_topic("theirs.in", 3, &[]);
    p.serve();
    until(|| retentions() == ["-1", "604800000", "1000"]);
}

#[test]
fn a_retention_policy_deletes_read_inputs_only_from_a_topic_that_belay_made() {
    for (is_theirs, left) in [(false, 0), (true, 3)] {
        let p = echoing(json!({}));
        p.storage_settings("summary_after = '0s'");
        if is_theirs {
            p.create_topic("w.in", 2, &[FOR_EVER]);
        }
        p.serve();
        p.produce("w.in", FIRST_PARTITION, &tickets(0..3));
        p.consume("w.out", 3);
        p.stop();
        p.produce("w.in", FIRST_PARTITION, &tickets(3..5));
        // With no workflow it has no intake, so those two stay unread.
        fs::remove_file(p.path("workflows/w.yaml")).unwrap();
        assert_eq!(p.belay(&["archive"]).code, 0);
        assert_eq!(p.consume("w.in", 0).len(), left + 2);
    }
}

#[test]
fn inputs_that_were_deleted_unread_are_reported_once_and_nothing_else_is() {
    let p = echoing(json!({}));
    let node = p.node(&[]);
    let transactional = format!("transactional.id={}", p.topic("sender"));
    for id in 0..2 {
        p.produce("w.in", &["-p", "1", "-X", &transactional], &tickets(id..id + 1));
    }
    p.consume("w.out", 2);
    // Past the marker that ends the last transaction.
    p.until_intake_reaches(1, 4);
    stop(node);

    p.produce("w.in", FIRST_PARTITION, &tickets(2..7));
    p.delete_records("w.in", &[0, 1]);
    let node = p.node(&[]);
    p.consume("rejected", 1);
    until(|| has_alert_for(&node, &p.topic("w.in")));
    assert!(node.log().contains("offsets 0 to 4"));
    stop(node);

    p.produce("w.in", FIRST_PARTITION, &tickets(7..10));
    p.delete_records("w.in", &[0]);
    p.produce("w.in", FIRST_PARTITION, &tickets(10..11));
    p.serve();
    p.consume("w.out", 3);
    let sources = ["w.in[0]@0", "w.in[0]@5"].map(|place| p.topic(place));
    assert_eq!(each(&p.consume("rejected", 2), "/source"), json!(sources));
}

#[test]
fn an_input_topic_that_is_made_again_is_read_whole_and_its_inputs_are_new_runs() {
    let p = echoing(json!({}));
    let without_ids = |count| "{}\n".repeat(count).into_bytes();
    let node = p.node(&[]);
    p.produce("w.in", FIRST_PARTITION, &without_ids(5));
    p.consume("w.out", 5);

    // Frozen, it meets a new topic that already reaches past its offset.
    node.signal(Signal::SIGSTOP);
    p.remake_topic("w.in", 2, &[FOR_EVER]);
    p.produce("w.in", FIRST_PARTITION, &without_ids(20));
    node.signal(Signal::SIGCONT);
    p.consume("w.out", 25);
    stop(node);

    p.delete_topic("w.in");
    let node = p.node(&[]);
    p.produce("w.in", FIRST_PARTITION, &without_ids(3));
    assert_eq!(p.consume("w.out", 28).len(), 28);
    assert_eq!(each(&p.consume("rejected", 2), "/source"), json!(vec![p.topic("w.in"); 2]));
    assert!(has_alert_for(&node, &p.topic("w.in")));
}

#[test]
fn tasks_that_are_gone_are_sent_again_and_those_that_wait_or_work_are_not() {
    let contract = |pool| json!({"effect": "irreversible", "timeout": "5m", "run": {"pool": pool}});
    let p = echoing(contract(1));
    let _worker = p.node(&["--roles", "worker"]);
    // The orchestrator takes the pool to be larger, so that every task waits in the topic.
    p.agent("a", "echo", contract(32));
    let mut orchestrator = p.node(&["--roles", "orchestrator"]);
    p.produce("w.in", &[], br#"{"id": "held", "do": "hold"}"#);
    until(|| p.calls().len() == 1);
    p.produce("w.in", &[], &tickets(0..30));
    p.consume("tasks.a", 31);

    p.remake_topic("tasks.a", 2, &[FOR_EVER]);
    p.consume("tasks.a", 30);
    stop(orchestrator);
    p.delete_records("tasks.a", &[0, 1]);
    orchestrator = p.node(&["--roles", "orchestrator"]);
    until(|| orchestrator.log().contains("are sent again"));
    p.release();
    let lines = p.consume("w.out", 31);
    assert!(lines.iter().all(|line| line["status"] == "succeeded"));
    assert_eq!(p.calls().len(), 31);
    assert!(!p.plain(&["events", "w:held", "--json"]).out.contains("AttemptLost"));
}

#[test]
fn a_node_is_not_ready_while_a_topic_is_missing_and_makes_it_again() {
    let p = echoing(json!({"effect": "irreversible"}));
    let node = p.node(&[]);
    p.produce("w.in", &[], br#"{"id": "first"}"#);
    p.consume("w.out", 1);
    let topics = ["w.out", "w.in", "tasks.a", "parts", "rejected", "escalations", "controls"];
    for topic in topics.into_iter().chain(["snapshots", "registry"]) {
        p.delete_topic(topic);
    }
    until(|| matches!(readiness(&node), (503, cause) if cause.contains(p.namespace())));
    until(|| topics.iter().all(|topic| has_alert_for(&node, &p.topic(topic))));
    until(|| readiness(&node).0 == 200);
    p.produce("w.in", &[], &tickets(0..6));
    assert_eq!((p.consume("w.out", 6).len(), p.calls().len()), (6, 7));
}

#[test]
fn a_run_outlives_the_removal_of_its_workflow_and_output_topic() {
    let p = echoing(json!({}));
    p.chain(&[json!({"wait": "go"})]);
    p.run([json!({"id": 1})]);
    p.stop();
    fs::remove_file(p.path("workflows/w.yaml")).unwrap();
    p.delete_topic("w.out");
    assert_eq!(p.belay(&["signal", "w:1", "go"]).one()["status"], "succeeded");
    assert_eq!(each(&p.consume("w.out", 1), "/run_id"), json!(["w:1"]));
}

#[test]
fn alerts_and_grants_go_on_through_topics_that_were_made_again_wider() {
    let p = echoing(json!({"effect": "irreversible"}));
    let listener = Listener::new(&[("204 No Content", "")]);
    p.kafka_settings(&format!("[alerts.hook]\nkind = 'webhook'\nurl = '{}'", listener.url));
    let failing = |ids: std::ops::Range<usize>| ids.map(|id| json!({"id": id, "do": "fail:102"}));
    p.run(failing(0..3));
    until(|| listener.heard().len() == 3);
    p.remake_topic("escalations", 1, &[]);
    p.remake_topic("controls", 8, &[]);
    p.run(failing(3..9));
    until(|| listener.heard().len() >= 9);
    assert_eq!(p.calls().len(), 9);
}

#[test]
fn after_the_loss_of_commands_a_node_stops_and_then_goes_on_with_every_ticket() {
    let p = echoing(json!({"run": {"concurrency": 4}}));
    let mut node = p.node(&["--roles", "orchestrator"]);
    p.produce("w.in", &[], &tickets(0..6));
    p.consume("tasks.a", 6);
    p.remake_topic("commands", 2, &[FOR_EVER]);
    assert_eq!(node.wait(), Some(2));
    assert!(node.log().contains(&format!("error: topic {} ", p.topic("commands"))));

    // The answers to those tasks wait among the commands, and are lost with them.
    let worker = p.node(&["--roles", "worker"]);
    until(|| p.calls().len() == 6);
    stop(worker);
    p.delete_topic("commands");
    p.produce("w.in", &[], &tickets(6..12));
    p.serve();
    assert_eq!(p.consume("w.out", 12).len(), 12);
    assert_eq!(p.belay(&["verify"]).code, 0);
}

#[test]
fn inputs_are_read_again_when_the_commands_or_parts_that_held_them_are_lost() {
    for topic in ["commands", "parts"] {
        let p = echoing(json!({}));
        p.run([json!({"id": "first"})]);
        p.stop();
        // An open transaction hides what intake forwards from the owners.
        let producer: BaseProducer =
            client_config().set("transactional.id", p.topic("test")).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        let commands = p.topic("commands");
        for partition in 0..2 {
            producer
                .send(BaseRecord::<(), _>::to(&commands).partition(partition).payload(""))
                .unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        let node = p.node(&[]);
        p.produce("w.in", FIRST_PARTITION, &tickets(0..4));
        p.until_intake_reaches(0, 4);
        stop(node);
        p.delete_topic(topic);
        producer.abort_transaction(PATIENCE).unwrap();
        let node = p.node(&[]);
        until(|| node.log().contains("the inputs are read from the beginning"));
        assert_eq!((p.consume("w.out", 5).len(), p.calls().len()), (5, 5), "{topic}");
    }
}

#[test]
fn without_its_events_a_node_stops_and_keeps_the_last_copy() {
    let p = echoing(json!({}));
    let mut node = p.node(&[]);
    p.produce("w.in", &[], &tickets(0..4));
    p.consume("w.out", 4);
    until(|| p.plain(&["runs", "--json", "--status", "succeeded"]).lines().len() == 4);
    let events = p.topic("events");
    let refuses = |flags: &[&str]| p.plain(&[&["serve"], flags].concat()).assert_refused(&events);
    let all_refuse = || {
        for flags in [&[][..], &["--data", "empty"], &["--roles", "worker"]] {
            refuses(flags);
        }
    };

    p.delete_topic("events");
    assert_eq!(node.wait(), Some(2));
    assert!(node.log().contains(&format!("topic {events} was deleted")));
    all_refuse();
    assert!(!p.has_topic("events"));
    p.create_topic("events", 2, &[FOR_EVER]);
    all_refuse();
    p.delete_topic("registry");
    all_refuse();
    // With every trace gone, only the data folder knows better.
    p.delete_topic("snapshots");
    p.delete_topic("tasks.a");
    refuses(&[]);
    assert_eq!((p.runs_kept_in(".belay"), p.calls().len()), (4, 4));
}

#[test]
fn a_store_is_kept_when_the_events_that_it_has_were_deleted() {
    let p = echoing(json!({}));
    p.run((0..4).map(|id| json!({"id": id})));
    p.stop();
    p.delete_records("events", &[0, 1]);
    p.plain(&["serve"]).assert_refused("may be the last copy");
    assert_eq!(p.runs_kept_in(".belay"), 4);
}

#[test]
fn snapshots_that_are_lost_after_a_trim_are_filled_again() {
    let p = echoing(json!({}));
    p.storage_settings("summary_after = '0s'");
    let inputs = || (0..12).map(|id| json!({"id": id}));
    inputs().for_each(|input| drop(p.run([input])));
    p.belay(&["archive"]);
    p.stop();
    p.delete_topic("snapshots");
    p.plain(&["verify"]).assert_refused("snapshots does not exist; start `belay serve`");
    p.plain(&["runs", "--data", "new"]).assert_refused("a node that still has its data folder");

    p.serve();
    // Each partition's refill ends with this record.
    until(|| {
        let keys = ["-Ceq", "-X", "isolation.level=read_committed", "-f", "%p %k\n"];
        let keys = p.kcat("snapshots").args(keys).output().unwrap().stdout;
        let keys = String::from_utf8_lossy(&keys);
        ["0 origin", "1 origin"].iter().all(|origin| keys.lines().any(|key| key == *origin))
    });
    p.stop();
    assert_eq!(p.plain(&["runs", "--json", "--data", "new"]).lines().len(), 12);
    fs::remove_dir_all(p.path(".belay")).unwrap();
    assert_eq!((p.run(inputs()).code, p.calls().len()), (0, 12));
}
