//! A project's topics, as a Kafka client sees them.

use std::io::Write;
use std::process::{Command, Stdio};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseProducer, Producer};
use serde_json::Value;

use crate::rig::{PATIENCE, Project, json_lines, until};

pub fn client_config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", std::env::var("KAFKA").unwrap());
    config
}

pub fn administer<T>(
    request: impl AsyncFnOnce(&AdminClient<DefaultClientContext>, &AdminOptions) -> T,
) -> T {
    let admin = client_config().create().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(request(&admin, &AdminOptions::new()))
}

/// The controller answers before the broker knows of new partitions.
fn until_the_broker_has(topic: &str, partitions: usize) {
    let client: BaseProducer = client_config().create().unwrap();
    until(|| {
        let known = client.client().fetch_metadata(Some(topic), PATIENCE).unwrap();
        known.topics()[0].partitions().len() == partitions
    });
}

impl Project {
    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let name = self.topic(name);
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        let topic = settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
        assert!(
            administer(async |admin, options| admin.create_topics([&topic], options).await)
                .unwrap()[0]
                .is_ok()
        );
        until_the_broker_has(&name, partitions as usize);
    }

    pub fn raise_partitions(&self, name: &str, partitions: usize) {
        let name = self.topic(name);
        let more = [NewPartitions::new(&name, partitions)];
        let raised =
            administer(async |admin, options| admin.create_partitions(&more, options).await);
        assert!(raised.unwrap()[0].is_ok());
        until_the_broker_has(&name, partitions);
    }

    pub fn delete_all_topics(&self) {
        administer(async |admin, options| {
            let known = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
            let names = known.topics().iter().map(|topic| topic.name());
            let own: Vec<_> = names.filter(|name| name.starts_with(&self.topic(""))).collect();
            if !own.is_empty() {
                admin.delete_topics(&own, options).await.unwrap();
            }
        });
    }

    pub fn kcat(&self, topic: &str) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &std::env::var("KAFKA").unwrap(), "-t", &self.topic(topic)]);
        kcat
    }

    /// One record for each line.
    pub fn produce(&self, topic: &str, flags: &[&str], lines: &[u8]) {
        let mut kcat =
            self.kcat(topic).arg("-P").args(flags).stdin(Stdio::piped()).spawn().unwrap();
        kcat.stdin.take().unwrap().write_all(lines).unwrap();
        assert!(kcat.wait().unwrap().success());
    }

    /// All that is committed to the topic, once that is at least `count` records.
    pub fn consume(&self, topic: &str, count: usize) -> Vec<Value> {
        let mut records = Vec::new();
        until(|| {
            let read = self
                .kcat(topic)
                .args([
                    "-Ceq",
                    "-X",
                    "isolation.level=read_committed",
                    "-X",
                    "fetch.wait.max.ms=20",
                ])
                .output();
            records = json_lines(&String::from_utf8(read.unwrap().stdout).unwrap());
            records.len() >= count
        });
        records
    }
}
