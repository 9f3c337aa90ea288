//! Measures the least that chain5 can cost on Kafka. Bare rdkafka loops move as many records, of
//! the same sizes, with no engine, store or agent. `make bench` runs it on the broker in `KAFKA`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const TOPICS: [&str; 5] = ["commands", "events", "tasks", "out", "snapshots"];
const STEPS: u8 = 5;
const TIMEOUT: Duration = Duration::from_secs(30);
/// The sizes of a step's events: its result, the next state, the next step and that step's attempt.
const EVENT_BYTES: [usize; 4] = [260, 65, 275, 65];

struct Floor {
    prefix: String,
    commands: BaseConsumer,
    tasks: BaseConsumer,
    owner: BaseProducer,
    plain: BaseProducer,
    /// Whether deliveries are awaited before a commit. Without that, rdkafka's own commit is
    /// measured.
    drains_first: bool,
    noise: u64,
}

fn main() -> Result<()> {
    let mut floor = Floor::new()?;
    floor.time(512, 40_000)?;
    let runs_per_s = 40_000.0 / floor.time(512, 40_000)?.as_secs_f64();
    let mut median_ms = |drains_first, runs: usize| -> Result<f64> {
        floor.drains_first = drains_first;
        let mut times = (0..runs).map(|_| floor.time(1, 1)).collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(times[runs / 2].as_secs_f64() * 1000.0)
    };
    let p50_ms = median_ms(true, 100)?;
    let undrained_p50_ms = median_ms(false, 3)?;
    println!(
        "{}",
        serde_json::json!({"runs_per_s": runs_per_s, "p50_ms": p50_ms, "undrained_p50_ms": undrained_p50_ms})
    );
    Ok(())
}

impl Floor {
    fn new() -> Result<Self> {
        let mut config = ClientConfig::new();
        let prefix = format!("floor{}.", std::process::id());
        config.set("bootstrap.servers", std::env::var("KAFKA").context("set KAFKA to a broker")?);
        config.set("socket.nagle.disable", "true");
        let admin = config.create::<AdminClient<_>>()?;
        let names = TOPICS.map(|topic| prefix.clone() + topic);
        let topics =
            names.each_ref().map(|name| NewTopic::new(name, 1, TopicReplication::Fixed(1)));
        tokio::runtime::Runtime::new()?
            .block_on(admin.create_topics(&topics, &AdminOptions::new()))?;

        let reader = |topic: &str| -> Result<BaseConsumer> {
            let reader: BaseConsumer = config
                .clone()
                .set("group.id", &prefix)
                .set("enable.auto.commit", "false")
                .create()?;
            let mut start = TopicPartitionList::new();
            start.add_partition_offset(&(prefix.clone() + topic), 0, Offset::Beginning)?;
            reader.assign(&start)?;
            Ok(reader)
        };
        let commands = reader("commands")?;
        let tasks = reader("tasks")?;
        config
            .set("enable.idempotence", "true")
            .set("compression.type", "lz4")
            .set("linger.ms", "0");
        let plain = config.create()?;
        let owner: BaseProducer = config.set("transactional.id", &prefix).create()?;
        owner.init_transactions(TIMEOUT)?;
        Ok(Self { prefix, commands, tasks, owner, plain, drains_first: true, noise: 1 })
    }

    /// Times a number of runs. The first byte of each record is the number of steps done.
    fn time(&mut self, in_flight: usize, runs: usize) -> Result<Duration> {
        let began = Instant::now();
        let mut started = 0;
        let mut ended = 0;
        while ended < runs {
            let starts = (ended + in_flight).min(runs) - started;
            (0..starts).try_for_each(|_| self.send(false, "commands", 0, 400))?;
            let commands = take(&self.commands, started + starts - ended)?;
            let mut tasks = 0;
            started += starts;
            self.owner.begin_transaction()?;
            for done in commands {
                EVENT_BYTES.iter().try_for_each(|bytes| self.send(true, "events", done, *bytes))?;
                if done == STEPS {
                    ["out", "snapshots"]
                        .iter()
                        .try_for_each(|topic| self.send(true, topic, done, 400))?;
                    ended += 1;
                } else {
                    self.send(true, "tasks", done, 580)?;
                    tasks += 1;
                }
            }
            while self.drains_first && self.owner.in_flight_count() > 0 {
                std::thread::sleep(Duration::from_micros(50));
                self.owner.poll(Duration::ZERO);
            }
            self.owner.commit_transaction(TIMEOUT)?;
            for done in take(&self.tasks, tasks)? {
                self.send(false, "commands", done + 1, 420)?;
            }
            (0..16).for_each(|_| self.plain.poll(Duration::ZERO));
        }
        Ok(began.elapsed())
    }

    /// Sends a record. A third of it is noise, so that it compresses about as well as a real one.
    fn send(&mut self, in_transaction: bool, topic: &str, done: u8, bytes: usize) -> Result<()> {
        let mut payload = vec![done; bytes];
        for word in payload[8..bytes / 3].chunks_exact_mut(8) {
            self.noise = self.noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            word.copy_from_slice(&self.noise.to_le_bytes());
        }
        let producer = if in_transaction { &self.owner } else { &self.plain };
        let topic = self.prefix.clone() + topic;
        Ok(producer
            .send(BaseRecord::<(), _>::to(&topic).payload(&payload))
            .map_err(|(error, _)| error)?)
    }
}

fn take(reader: &BaseConsumer, count: usize) -> Result<Vec<u8>> {
    let next = |_| {
        Ok(reader.poll(TIMEOUT).context("no record came")??.payload().context("it is empty")?[0])
    };
    (0..count).map(next).collect()
}
