//! Records one MQTT source. In a cluster one node does, and the readings reach the rest by a topic.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use belay_protocol::feed::LeaderLease;

use super::connection::{Delivery, Event, MqttConnection};
use super::follow::has_caught_up;
use super::login::Login;
use super::source_decoder::SourceDecoder;
use super::status::{HEARTBEAT, Status};
use super::{BATCH_TIME, Backoff, LINGER, POLL, Stop};
use crate::batch::{Batch, Origin};
use crate::context::{SensorContext, Sink};
use crate::now_us;
use crate::payload::{Message, rebirth_request};
use crate::settings::{MqttSource, Protocol};
use crate::store::Store;

/// A node that cannot reach the broker for this long lets another try.
const KEEP_LEASE_FOR: Duration = Duration::from_secs(30);
const CHECK_LEASE_EVERY: Duration = Duration::from_secs(1);
const REBIRTH_EVERY: Duration = Duration::from_secs(60);

struct Recorder<'a> {
    context: &'a SensorContext,
    name: &'a str,
    source: &'a MqttSource,
    login: &'a Login,
    stop: &'a Stop,
    store: Store,
    sink: Sink,
    /// Elects the node that records this source. It is None with the embedded log.
    lease: Option<Box<dyn LeaderLease>>,
    /// When this node was last elected, or last connected to the broker.
    useful_at: Instant,
}

pub(super) fn record(
    context: &SensorContext,
    name: &str,
    login: &Login,
    stop: &Stop,
) -> Result<()> {
    let relay_topic = context.relay_topic(Origin::Mqtt);
    let lease =
        relay_topic.map(|topic| topic.feed()?.leader_lease(&format!("mqtt.{name}"))).transpose()?;
    let store = context.store()?;
    let sink = context.sink(Origin::Mqtt)?;
    let source = &context.settings.sensors.mqtt[name];
    let useful_at = Instant::now();
    let mut recorder =
        Recorder { context, name, source, login, stop, store, sink, lease, useful_at };
    let mut backoff = Backoff::new(format!("mqtt-{name}"));
    while !stop.is_requested() {
        if !recorder.is_leader()? || !recorder.has_caught_up()? {
            recorder.useful_at = Instant::now();
            stop.pause(POLL);
            continue;
        }
        let began = Instant::now();
        let Err(error) = recorder.session() else { continue };
        recorder.has_caught_up()?;
        let mut batch = Batch::default();
        Status::load(&recorder.store, Origin::Mqtt, name)?.save_in(&mut batch, Some(&error));
        recorder.sink.commit(&batch)?;
        if recorder.useful_at > began {
            backoff.pause = POLL;
        }
        if recorder.lease.is_some() && recorder.useful_at.elapsed() > KEEP_LEASE_FOR {
            drop(recorder);
            stop.pause(2 * CHECK_LEASE_EVERY);
            break;
        }
        backoff.wait(&error, began, stop);
    }
    Ok(())
}

impl Recorder<'_> {
    fn is_leader(&mut self) -> Result<bool> {
        self.lease.as_mut().map_or(Ok(true), |lease| lease.is_held())
    }

    /// The last session may have been on another node, and its births and counts come by the topic.
    fn has_caught_up(&self) -> Result<bool> {
        has_caught_up(self.context, &self.store)
    }

    /// Every node of a cluster uses the same client id, and so resumes the same MQTT session.
    fn client_id(&self) -> Result<String> {
        let owner = match self.context.relay_topic(Origin::Mqtt) {
            Some(topic) => topic.name.split('.').next().unwrap_or_default().to_owned(),
            None => self.store.metadata("identity")?.context("the store has no identity")?,
        };
        let chosen = self.source.client_id.clone().filter(|id| !id.is_empty());
        Ok(chosen.unwrap_or_else(|| format!("belay-{owner}-{}", self.name)))
    }

    /// Records until the connection fails, the ingest stops, or another node is elected.
    fn session(&mut self) -> Result<()> {
        let mut source_decoder =
            SourceDecoder::resume(self.context, &self.store, Origin::Mqtt, self.name)?;
        let connection = MqttConnection::open(self.source, self.login, &self.client_id()?)?;
        let mut saved_at = None::<Instant>;
        let mut checked = Instant::now();
        let mut is_subscribed = false;
        let mut last_us = 0;
        let mut asked = HashMap::new();
        while !self.stop.is_requested() {
            let mut batch = Batch::default();
            let mut ids = Vec::new();
            let mut began = None;
            // What came before a failure is still committed, as QoS 0 is not sent again.
            let outcome = loop {
                match connection.next(if began.is_none() { POLL } else { LINGER }) {
                    Ok(Some(Event::Message(delivery))) => {
                        last_us = delivery.arrived_us.max(last_us + 1);
                        self.take(&mut source_decoder, &delivery, last_us, &mut batch);
                        ids.extend(delivery.id);
                    }
                    Ok(Some(Event::Subscribed(granted))) => {
                        is_subscribed = true;
                        self.check_grants(&granted, &mut source_decoder.status)?;
                    }
                    Ok(None) => break Ok(()),
                    Err(error) => break Err(self.explain(&error, is_subscribed)),
                }
                if began.get_or_insert_with(Instant::now).elapsed() > BATCH_TIME {
                    break Ok(());
                }
            };
            if began.is_some() || saved_at.is_some_and(|at| at.elapsed() > HEARTBEAT) {
                source_decoder.status.save_in(&mut batch, None);
                self.sink.commit(&batch)?;
                ids.into_iter().for_each(|id| connection.acknowledge(id));
                self.useful_at = *saved_at.insert(Instant::now());
            }
            outcome?;
            for node in std::mem::take(&mut source_decoder.decoder.births.missed) {
                let is_due =
                    asked.get(&node).is_none_or(|at: &Instant| at.elapsed() > REBIRTH_EVERY);
                if self.source.request_rebirth && is_due {
                    asked.insert(node.clone(), Instant::now());
                    connection.publish(node, rebirth_request(now_us()));
                }
            }
            if checked.elapsed() > CHECK_LEASE_EVERY {
                checked = Instant::now();
                if !self.is_leader()? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The session may still hold subscriptions that the settings no longer have.
    fn take(
        &self,
        source_decoder: &mut SourceDecoder,
        delivery: &Delivery,
        arrived_us: i64,
        batch: &mut Batch,
    ) {
        if let Some(topic_info) =
            self.source.topics.iter().find_map(|it| it.locate(&delivery.topic))
        {
            let arrived_us = (!delivery.is_retained).then_some(arrived_us);
            source_decoder
                .take(&Message { topic_info, payload: &delivery.payload, arrived_us }, batch);
        }
    }

    /// One topic that is refused does not stop the others.
    fn check_grants(&self, granted: &[bool], status: &mut Status) -> Result<()> {
        ensure!(
            granted.contains(&true),
            "the broker refuses every topic; allow this login to read them"
        );
        for (topic, _) in self.source.topics.iter().zip(granted).filter(|(_, granted)| !**granted) {
            let refusal =
                format!("the broker refuses `{}`; allow this login to read it", topic.filter());
            tracing::warn!(source = status.source, "{refusal}");
            status.last_rejection = Some(refusal);
        }
        tracing::info!(source = status.source, "recording");
        Ok(())
    }

    fn explain(&self, error: &anyhow::Error, was_subscribed: bool) -> anyhow::Error {
        let fix = match (was_subscribed, self.source.protocol) {
            (true, _) => "",
            (_, Protocol::V311) => "; check its address, certificates and login",
            _ => {
                r#"; check its address, certificates and login, and for an old broker set protocol = "3.1.1""#
            }
        };
        anyhow!("MQTT at {}:{}: {error}{fix}", self.source.url.host, self.source.url.port)
    }
}
