//! Records in the Schema Registry's wire format, to and from Confluent's own serialisers.

use serde_json::json;

use crate::rig::{Project, assert_succeeds, python, repository, until};
use crate::triggers::sorted;

mod kafka {
    use super::*;

    #[test]
    fn avro_is_read_and_written_through_a_change_of_schema_and_an_outage() {
        let p = Project::on_kafka();
        let script = |arguments: &[&str]| {
            let mut script = python();
            script.arg(repository().join("tests/schema_registry.py")).args(arguments);
            script.current_dir(p.path(""));
            script
        };
        let registry = p.spawn(script(&["serve"]));
        let url = format!("https://{}", registry.address());
        std::os::unix::fs::symlink(std::env::var("KAFKA_KEYS").unwrap(), p.path("keys")).unwrap();
        p.kafka_settings(&format!(
            "[schema_registry]\nurl = '{url}'\nusername = 'belay'\npassword.env = 'BROKER_PASSWORD'\n\
             tls = {{ ca_file = 'keys/ca.pem', certificate_file = 'keys/client.pem', key_file = 'keys/client.key' }}"
        ));
        let [orders, inputs, copies] = ["orders", "w.in", "copies"].map(|it| p.topic(it));
        p.chain(&[
            json!({"publish": p.topic("plain"), "value": "${input}"}),
            json!({"publish": copies, "value": "${input}", "format": "avro"}),
        ]);
        p.workflow_keys(
            json!({"triggers": [{"name": "orders", "topic": orders, "from": "beginning"}]}),
        );
        for topic in ["orders", "w.in", "copies", "plain"] {
            p.create_topic(topic, 1, &[]);
        }
        assert_succeeds(script(&["produce", &url, &orders, &inputs, &copies]));

        p.write("away", "");
        let node = p.node(&[]);
        let trigger = || node.ask("GET /v1/triggers", "")[0].clone();
        until(|| trigger()["problem"].to_string().contains("503") && trigger()["lag"] == 5);
        assert!(p.consume("rejected", 0).is_empty());
        std::fs::remove_file(p.path("away")).unwrap();

        let mut read = p.consume("plain", 4);
        read.sort_by_key(|it| it["id"].as_i64());
        let full = |id| {
            json!({"id": id, "price": -0.05, "address": {"city": "Tromsø"},
                "at": "2027-03-01T12:00:00.250Z", "day": "2027-03-01", "kind": "OLD"})
        };
        assert_eq!(read[..3], [json!({"id": 1, "price": 19.9}), full(2), full(3)]);
        assert_eq!(read[3]["price"].as_f64(), Some(5.0));
        assert_succeeds(script(&["consume", &url, &copies]));
        let reasons = sorted(&p.consume("rejected", 2), "/reason");
        assert!(
            reasons.contains("does not have schema 99") && reasons.contains("not Avro of schema 3"),
            "{reasons}"
        );
    }
}
