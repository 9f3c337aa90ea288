//! The Kafka clients that a node's agents and workflows share.

use std::fs;

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::cluster::tickets;
use crate::rig::{PATIENCE, Process, Project, each, until};
use crate::runs::pass_on;
use crate::topics::{administer, client_config};
use crate::triggers::sorted;

/// A workflow of one state, which ends with its input.
fn workflow(p: &Project, name: &str, action: Value, triggers: Value) {
    let first = json!({"name": "a", "on_enter": action, "transitions": [{"target": "b"}]});
    let states = json!([first, {"name": "b", "end": "succeeded", "output": "${input}"}]);
    let workflow = json!({"name": name, "version": 1, "initial_state": "a", "states": states, "triggers": triggers});
    p.write(&format!("workflows/{name}.yaml"), workflow.to_string());
}

fn group(p: &Project, name: &str) -> BaseConsumer {
    client_config().set("group.id", p.topic(name)).create().unwrap()
}

/// A group's offset in a topic's first partition, as a tool that watches lag reads it.
fn offset_of(p: &Project, name: &str, topic: &str) -> Offset {
    let mut first = TopicPartitionList::new();
    first.add_partition(&p.topic(topic), 0);
    group(p, name).committed_offsets(first, PATIENCE).unwrap().elements()[0].offset()
}

fn threads(node: &Process) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", node.id())).unwrap().flatten();
    tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok()).collect()
}

mod kafka {
    use super::*;

    #[test]
    fn a_node_with_100_agents_and_50_workflows_has_at_most_100_threads() {
        let p = Project::on_kafka();
        p.write("belay.toml", "[kafka]\npartitions = 4\ntask_partitions = 1\n");
        p.agent("a", "echo", json!({}));
        // These start no process until they are called.
        for number in 1..100 {
            let run = json!({"command": null, "builtin": "read_file"});
            p.agent(&format!("idle{number}"), "", json!({"run": run, "workspace": true}));
        }
        for number in 0..50 {
            let triggers = json!([{"name": "all", "topic": p.topic("news")}]);
            workflow(&p, &format!("w{number}"), pass_on("a"), triggers);
        }
        // One partition for each of these spares the broker that the tests share.
        let names = (0..50).flat_map(|n| ["in", "out"].map(|end| format!("w{n}.{end}")));
        let names: Vec<_> = names.chain(["news".to_owned()]).map(|name| p.topic(&name)).collect();
        let topics = names.iter().map(|name| NewTopic::new(name, 1, TopicReplication::Fixed(1)));
        let topics = Vec::from_iter(topics);
        administer(async |admin, options| admin.create_topics(&topics, options).await).unwrap();
        let mut serve = p.command(&["serve", "--listen", "127.0.0.1:0"]);
        serve.env("TOKIO_WORKER_THREADS", "2");
        let node = p.spawn(serve);
        until(|| node.http("GET /readyz", "", "").0 == 200);
        p.produce("news", &[], br#"{"n": 1}"#);
        p.consume("w49.out", 1);
        until(|| p.calls().len() == 50);
        until(|| node.http("GET /metrics", "", "").1.contains(r#"name="idle99""#));

        // Clients that served one request close in the background.
        until(|| !threads(&node).iter().any(|name| name.starts_with("closing")));
        let mut names = threads(&node);
        names.sort();
        println!("{} threads: {}", names.len(), names.concat().replace('\n', ", "));
        assert!(names.len() <= 100);
        assert_eq!(
            (offset_of(&p, "triggers.w17", "news"), p.calls().len()),
            (Offset::Offset(1), 50)
        );
    }

    #[test]
    fn offsets_in_an_agents_own_group_are_taken_up_and_kept_current() {
        let p = Project::on_kafka();
        p.write("belay.toml", "[kafka]\npartitions = 1\ntask_partitions = 1\n");
        p.agent("a", "echo", json!({"run": {"concurrency": 8}}));
        p.chain(&[pass_on("a")]);
        let _orchestrator = p.node(&["--roles", "orchestrator"]);
        p.produce("w.in", &[], &tickets(0..6));
        p.consume("tasks.a", 6);
        let listed = p.kcat("tasks.a").args(["-Ceq", "-f", "%o "]).output().unwrap().stdout;
        let listed = String::from_utf8(listed).unwrap();
        let offsets: Vec<i64> = listed.split_whitespace().map(|it| it.parse().unwrap()).collect();

        // As a worker of the first release leaves them: past two tasks, and two more reserved.
        let mut left = TopicPartitionList::new();
        let mut mark = left.add_partition(&p.topic("tasks.a"), 0);
        mark.set_offset(Offset::Offset(offsets[2])).unwrap();
        mark.set_metadata(offsets[4].to_string());
        group(&p, "workers.a").commit(&left, CommitMode::Sync).unwrap();
        let _worker = p.node(&["--roles", "worker"]);
        p.consume("w.out", 6);
        assert_eq!(sorted(&p.calls(), "/attempt"), "1 1 2 2 2 2");

        let last = p.kcat("tasks.a").args(["-Ceq", "-f", "%o\n"]).output().unwrap().stdout;
        let last: i64 = String::from_utf8(last).unwrap().lines().last().unwrap().parse().unwrap();
        until(|| offset_of(&p, "workers.a", "tasks.a") == Offset::Offset(last + 1));
    }

    #[test]
    fn an_agent_that_is_full_or_has_lost_its_topic_holds_up_no_other() {
        let p = Project::on_kafka();
        for (agent, habit) in [("full", "hold"), ("lost", "echo"), ("quick", "echo")] {
            p.agent(agent, habit, json!({"timeout": "5m", "run": {"pool": 1}}));
            workflow(&p, agent, pass_on(agent), json!([]));
        }
        let first = p.node(&["--agents", "full,lost,quick"]);
        let _second = p.node(&["--roles", "worker", "--agents", "quick"]);
        p.produce("full.in", &[], &tickets(0..4));
        until(|| p.calls().len() == 1);
        p.delete_topic("tasks.lost");
        until(|| first.http("GET /readyz", "", "").1.contains("tasks.lost"));
        p.produce("lost.in", &[], &tickets(0..2));
        p.produce("quick.in", &[], &tickets(0..30));
        p.consume("quick.out", 30);
        p.release();
        assert_eq!((p.consume("full.out", 4).len(), p.consume("lost.out", 2).len()), (4, 2));
        assert_eq!(p.calls().len(), 36);
    }

    #[test]
    fn workflows_keep_their_own_places_in_a_topic_even_when_it_is_made_again() {
        let p = Project::on_kafka();
        let define = |name, from| {
            let triggers = json!([{"name": "t", "topic": p.topic("news"), "from": from}]);
            workflow(&p, name, json!({"sleep": "1ms"}), triggers);
        };
        let send = |names: &str| {
            let records = names.split(' ').map(|n| format!("{}\n", json!({"n": n})));
            p.produce("news", &[], records.collect::<String>().as_bytes());
        };
        let read =
            |name: &str, count| sorted(&p.consume(&format!("{name}.out"), count), "/output/n");
        define("early", "now");
        p.create_topic("news", 1, &[]);
        send("a");
        p.serve();
        send("b c");
        assert_eq!(read("early", 2), "b c");
        p.stop();

        define("whole", "beginning");
        define("late", "now");
        send("d");
        p.serve();
        send("e");
        assert_eq!(
            [read("early", 4), read("whole", 5), read("late", 1)],
            ["b c d e", "a b c d e", "e"]
        );

        // The new topic reaches past the old offsets, while the node is up and then while it is down.
        p.remake_topic("news", 1, &[]);
        send("f g h i j k");
        assert_eq!(read("late", 7), "e f g h i j k");
        assert_eq!((p.consume("early.out", 10).len(), p.consume("whole.out", 11).len()), (10, 11));
        p.stop();
        p.remake_topic("news", 1, &[]);
        send("l m n o p q r");
        p.serve();
        assert_eq!(read("late", 14), "e f g h i j k l m n o p q r");
        assert_eq!((p.consume("early.out", 17).len(), p.consume("whole.out", 18).len()), (17, 18));
        assert_eq!(each(&p.consume("rejected", 6), "/source"), json!(vec![p.topic("news"); 6]));
    }
}
