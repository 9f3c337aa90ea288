//! What stays on the brokers: consumed queues go, a waiting run pins nothing, a large value is there once.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::Message;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::forensics::records;
use crate::large_values::noise;
use crate::rig::{PATIENCE, Project, each, until};
use crate::topics::client_config;

#[test]
fn queues_are_trimmed_once_consumed_with_no_policy() {
    let p = &Project::on_kafka();
    p.agent("a", "echo", json!({}));
    p.agent("outside", "", json!({"run": null}));
    p.chain(&["a", "outside"].map(|agent| json!({"call": agent, "input": "${input}"})));
    let _nodes = [p.node(&["--roles", "orchestrator"]), p.node(&["--roles", "worker"])];
    p.produce("w.in", &[], &crate::cluster::tickets(0..4));
    p.consume("tasks.outside", 4);
    until(|| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        let left = records(p);
        !left.contains_key("tasks.a") && !left.contains_key("commands")
    });
    let left = records(p);
    assert_eq!((left["tasks.outside"].len(), left["w.in"].len()), (4, 4));
    assert!(left["events"].iter().any(|record| record.offset() == 0));
}

#[test]
fn a_waiting_run_pins_only_itself_and_keeps_its_whole_history() {
    let p = &Project::on_kafka();
    p.agent("a", "echo", json!({}));
    let call = json!({"call": "a", "input": "${input}"});
    // Trimming stops at the latest snapshot, and nine live runs put the next one 144 records away.
    // The steps after the signal write more than that.
    p.chain(&[vec![call.clone(), json!({"wait": "go"})], vec![call; 5]].concat());
    p.workflow_keys(json!({"subject": "${input.id}"}));
    p.write(
        "belay.toml",
        "[kafka]\npartitions = 1\nsnapshot_every = 10\n[storage]\nsummary_after = '0s'",
    );
    p.serve();
    let producer: BaseProducer = client_config().create().unwrap();
    let values = p.topic("values");
    let three_days_ago = belay_orchestrator::now_ms() - 3 * 86_400_000;
    producer
        .send(BaseRecord::<(), _>::to(&values).payload("unused").timestamp(three_days_ago))
        .unwrap();
    producer.flush(PATIENCE).unwrap();
    // Its history takes more than one commit to carry.
    let input = json!({"id": "old", "text": noise(2_200_000)});
    p.run([input.clone()]);

    let mut ids = 0..;
    for round in 0..2 {
        p.belay(&["signal", "w:old", "other"]);
        let others: Vec<_> = ids.by_ref().take(8).collect();
        p.run(others.iter().map(|id| json!({"id": id})));
        let end = records(p)["events"].last().unwrap().offset();
        others.iter().for_each(|id| drop(p.belay(&["signal", &format!("w:{id}"), "go"])));
        assert_eq!(p.belay(&["archive"]).code, 0);
        let ended = p.belay(&["runs", "--status", "succeeded"]).lines();
        assert_eq!(each(&ended, "/tier"), json!(vec!["summary"; 8 * (round + 1)]));
        assert!(records(p)["events"][0].offset() > end, "round {round}");

        let events = p.belay(&["events", "w:old"]).out;
        p.stop();
        fs::remove_dir_all(p.path(".belay")).unwrap();
        assert!(p.belay(&["events", "w:old"]).out == events);
        assert_eq!(p.belay(&["replay", "w:old"]).one()["same"], true);
        assert_eq!(p.belay(&["verify"]).one()["problems"], json!([]));
    }
    assert_eq!(records(p)["values"][0].offset(), 1);
    assert!(p.belay(&["signal", "w:old", "go"]).one()["output"] == input);
}

#[test]
fn a_value_that_changes_a_little_in_each_of_twenty_steps_is_on_the_brokers_once() {
    const BYTES: usize = 2_000_000;
    let mut random = vec![0; BYTES / 4 * 3];
    blake3::Hasher::new().finalize_xof().fill(&mut random);
    let text = BASE64_STANDARD.encode(random);
    for roles in [&["orchestrator,api,worker"][..], &["api", "orchestrator", "worker"]] {
        let p = &Project::on_kafka();
        p.kafka_settings("snapshot_every = 10");
        p.agent("a", "edit", json!({}));
        let from =
            |n| if n == 0 { "${input}".to_owned() } else { format!("${{steps.s{}}}", n - 1) };
        p.chain(&Vec::from_iter((0..20).map(|n| json!({"call": "a", "input": from(n)}))));
        let nodes: Vec<_> = roles.iter().map(|it| p.node(&["--roles", it, "--data", it])).collect();
        p.inputs([json!({"id": 1, "text": text})]);
        let lines =
            p.plain(&["run", "w", "in.jsonl", "--json", "--server", &nodes[0].address()]).lines();
        assert!(each(&lines, "/output/text")[0] == text.clone() + &"!".repeat(20));

        let all = records(p);
        let sizes = all.iter().map(|(topic, records)| {
            (
                topic,
                records
                    .iter()
                    .flat_map(|it| [it.key(), it.payload()])
                    .flatten()
                    .map(<[u8]>::len)
                    .sum::<usize>(),
            )
        });
        let sizes: Vec<_> = sizes.collect();
        // Each of the 80 records that hold the value has a chunk of its own at either end.
        let total: usize = sizes.iter().map(|(_, bytes)| bytes).sum();
        assert!(total < 2 * BYTES, "{roles:?}: {sizes:?}");
        let packs = all["values"].iter().map(|pack| pack.payload().unwrap().len());
        let beyond_the_ends: usize = packs.filter(|bytes| *bytes > 128 << 10).sum();
        assert!(beyond_the_ends < BYTES, "{roles:?}: {beyond_the_ends} bytes are a second copy");
    }
}
