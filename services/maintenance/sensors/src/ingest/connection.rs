//! One connection to an MQTT broker, in either version of the protocol.
//!
//! A connection is never reopened, so an acknowledgement cannot reach a later one, where its packet
//! id would mean another message.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rumqttc::v5::mqttbytes::{self as v5_bytes, v5 as v5_packets};
use rumqttc::{self as v311, NetworkOptions, Outgoing, v5};

use super::login::Login;
use crate::payload::Pattern;
use crate::settings::{MqttSource, Protocol};

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How long the broker should hold messages for an ingest that is away.
const SESSION_SECONDS: u32 = 7 * 86_400;
/// The broker may send this many messages ahead of their acknowledgements.
const IN_FLIGHT: u16 = 20_000;
/// The client's queue is longer than `IN_FLIGHT`, so that acknowledging never blocks.
const REQUESTS: usize = 100_000;
/// This is MQTT's own limit. With a lower one, a large message would end every connection that it
/// was sent on.
const MAX_PACKET_BYTES: u32 = 268_435_455;
/// While this many bytes are queued the socket is not read, which slows the broker down.
const MAX_QUEUED_BYTES: usize = 32 << 20;

pub(super) enum Event {
    /// The broker has answered the subscription, and says whether it granted each topic.
    Subscribed(Vec<bool>),
    Message(Delivery),
}

/// A message from the broker.
pub(super) struct Delivery {
    pub topic: String,
    pub payload: Vec<u8>,
    pub is_retained: bool,
    pub arrived_us: i64,
    /// The packet id to acknowledge. A message at QoS 0 has none.
    pub id: Option<u16>,
}

enum Client {
    V5(v5::Client),
    V311(v311::Client),
}

/// A connection whose socket is read on a thread of its own.
pub(super) struct MqttConnection {
    client: Client,
    events: Receiver<Result<Event>>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Delivery {
    fn event(topic: String, payload: &[u8], is_retained: bool, id: u16) -> Option<Event> {
        let payload = payload.to_vec();
        let arrived_us = crate::now_us();
        let id = (id != 0).then_some(id);
        Some(Event::Message(Self { topic, payload, is_retained, arrived_us, id }))
    }
}

impl Event {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + if let Self::Message(it) = self { it.topic.len() + it.payload.len() } else { 0 }
    }
}

/// Reads a packet, and returns the event that it is, if any. An error ends the connection.
type Network = Box<dyn FnMut() -> Result<Option<Event>> + Send>;

impl MqttConnection {
    /// Connects and subscribes. The broker keeps the session under `id`.
    pub fn open(source: &MqttSource, login: &Login, id: &str) -> Result<Self> {
        let (client, mut network) = match source.protocol {
            Protocol::V5 => open_v5(source, login, id)?,
            Protocol::V311 => open_v311(source, login, id)?,
        };
        let (sender, events) = channel();
        let queued_bytes = Arc::<AtomicUsize>::default();
        let queued = queued_bytes.clone();
        std::thread::Builder::new().name("mqtt".into()).spawn(move || {
            loop {
                let Some(event) = network().transpose() else { continue };
                let has_failed = event.is_err();
                queued.fetch_add(event.as_ref().map_or(0, Event::bytes), Relaxed);
                if sender.send(event).is_err() || has_failed {
                    return;
                }
                while queued.load(Relaxed) > MAX_QUEUED_BYTES && Arc::strong_count(&queued) > 1 {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
        })?;
        Ok(Self { client, events, queued_bytes })
    }

    pub fn next(&self, timeout: Duration) -> Result<Option<Event>> {
        let event = match self.events.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            event => event??,
        };
        self.queued_bytes.fetch_sub(event.bytes(), Relaxed);
        Ok(Some(event))
    }

    /// Acknowledges a message. A failure is left for `next` to report.
    pub fn acknowledge(&self, pkid: u16) {
        match &self.client {
            Client::V5(client) => {
                let qos = v5_bytes::QoS::AtLeastOnce;
                drop(client.try_ack(&v5_packets::Publish { pkid, qos, ..Default::default() }));
            }
            Client::V311(client) => {
                let message = v311::Publish::new("", v311::QoS::AtLeastOnce, []);
                drop(client.try_ack(&v311::Publish { pkid, ..message }));
            }
        }
    }

    pub fn publish(&self, topic: String, payload: Vec<u8>) {
        match &self.client {
            Client::V5(it) => {
                drop(it.try_publish(topic, v5_bytes::QoS::AtMostOnce, false, payload))
            }
            Client::V311(it) => drop(it.try_publish(topic, v311::QoS::AtMostOnce, false, payload)),
        }
    }
}

/// Waits for the queued acknowledgements to be sent before it disconnects.
impl Drop for MqttConnection {
    fn drop(&mut self) {
        match &self.client {
            Client::V5(client) => drop(client.try_disconnect()),
            Client::V311(client) => drop(client.try_disconnect()),
        }
        while let Ok(Some(_)) = self.next(Duration::from_secs(1)) {}
    }
}

fn network_options() -> NetworkOptions {
    let mut options = NetworkOptions::new();
    options.set_tcp_nodelay(true);
    options
}

/// rumqttc's errors repeat their causes in their own text.
fn failure(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}

fn open_v5(source: &MqttSource, login: &Login, id: &str) -> Result<(Client, Network)> {
    use v5_packets::{Filter, Packet, SubscribeReasonCode::Success};
    let mut options = v5::MqttOptions::new(id, &source.url.host, source.url.port);
    options.set_transport(login.transport.clone()).set_keep_alive(KEEP_ALIVE).set_manual_acks(true);
    options.set_clean_start(false).set_session_expiry_interval(Some(SESSION_SECONDS));
    options.set_receive_maximum(Some(IN_FLIGHT)).set_max_packet_size(Some(MAX_PACKET_BYTES));
    options.set_network_options(network_options());
    login
        .credentials
        .iter()
        .for_each(|(name, password)| _ = options.set_credentials(name, password));
    let (client, mut connection) = v5::Client::new(options, REQUESTS);
    let filter = |it: &Pattern| Filter::new(it.filter(), v5_bytes::QoS::AtLeastOnce);
    client.subscribe_many(source.topics.iter().map(filter))?;
    let network = move || {
        Ok(match connection.recv().map_err(|_| failure("closed"))?.map_err(failure)? {
            v5::Event::Incoming(Packet::SubAck(ack)) => Some(Event::Subscribed(
                ack.return_codes.iter().map(|it| matches!(it, Success(_))).collect(),
            )),
            v5::Event::Incoming(Packet::Publish(it)) => Delivery::event(
                String::from_utf8_lossy(&it.topic).into(),
                &it.payload,
                it.retain,
                it.pkid,
            ),
            v5::Event::Outgoing(Outgoing::Disconnect) => bail!("closed"),
            _ => None,
        })
    };
    Ok((Client::V5(client), Box::new(network)))
}

fn open_v311(source: &MqttSource, login: &Login, id: &str) -> Result<(Client, Network)> {
    use v311::{Packet, SubscribeFilter, SubscribeReasonCode::Failure};
    let mut options = v311::MqttOptions::new(id, &source.url.host, source.url.port);
    options.set_clean_session(false).set_manual_acks(true).set_keep_alive(KEEP_ALIVE);
    options.set_max_packet_size(MAX_PACKET_BYTES as usize, MAX_PACKET_BYTES as usize);
    options.set_transport(login.transport.clone());
    login
        .credentials
        .iter()
        .for_each(|(name, password)| _ = options.set_credentials(name, password));
    let (client, mut connection) = v311::Client::new(options, REQUESTS);
    connection.eventloop.set_network_options(network_options());
    client.subscribe_many(
        source.topics.iter().map(|it| SubscribeFilter::new(it.filter(), v311::QoS::AtLeastOnce)),
    )?;
    let network = move || {
        Ok(match connection.recv().map_err(|_| failure("closed"))?.map_err(failure)? {
            v311::Event::Incoming(Packet::Publish(it)) => {
                Delivery::event(it.topic, &it.payload, it.retain, it.pkid)
            }
            v311::Event::Incoming(Packet::SubAck(ack)) => {
                Some(Event::Subscribed(ack.return_codes.iter().map(|it| *it != Failure).collect()))
            }
            v311::Event::Outgoing(Outgoing::Disconnect) => bail!("closed"),
            _ => None,
        })
    };
    Ok((Client::V311(client), Box::new(network)))
}
