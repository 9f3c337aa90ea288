//! Reads Sparkplug B. Data may name a metric by an alias and leave out its type, so births are
//! kept.

mod births;
mod wire;

use prost::Message;

use births::Birth;
pub(crate) use births::Births;
pub(crate) use wire::rebirth_request;
use wire::{BOOLEAN, Metric, Payload};

use super::{Decoding, Outcome, each, plausible};
use crate::batch::check_name;
use crate::catalog::SignalId;
use crate::now_us;

pub(super) const PREFIX: &str = "spBv1.0/";
/// Metrics with these prefixes belong to the protocol, and measure nothing.
const HOUSEKEEPING: [&str; 4] = ["bdSeq", "Node Control/", "Device Control/", "Properties/"];

fn is_measured(name: &str, datatype: u32) -> bool {
    (1..=BOOLEAN).contains(&datatype) && !HOUSEKEEPING.iter().any(|start| name.starts_with(start))
}

fn time_us(ms: u64) -> Outcome<i64> {
    plausible((ms as i64).saturating_mul(1000))
}

/// One message's sender.
struct Sender<'a> {
    /// It is `GROUP/NODE/DEVICE`, or `GROUP/NODE/` for the node itself.
    key: &'a str,
    birth: &'a Birth,
    /// The name that its readings are stored under, once it has had one.
    stored_as: Option<String>,
    lacks_birth: bool,
}

impl<'a> Sender<'a> {
    fn new(key: &'a str, birth: &'a Birth) -> Self {
        Self { key, birth, stored_as: None, lacks_birth: false }
    }
}

impl Decoding<'_> {
    /// `topic` is what follows the prefix.
    pub(super) fn sparkplug(&mut self, topic: &str, births: &mut Births) -> Outcome {
        let (group, kind, node, device) = match topic.split('/').collect::<Vec<_>>()[..] {
            ["STATE", ..] | [_, "NCMD" | "DCMD", ..] => return Ok(()),
            [group, kind @ ("NBIRTH" | "NDATA" | "NDEATH"), node] => (group, kind, node, ""),
            [group, kind @ ("DBIRTH" | "DDATA" | "DDEATH"), node, device] => {
                (group, kind, node, device)
            }
            _ => return Err("its topic is not spBv1.0/GROUP/KIND/NODE or …/NODE/DEVICE".into()),
        };
        let payload = Payload::decode(self.message.payload)
            .map_err(|error| format!("it is not Sparkplug B: {error}"))?;
        let command_topic = || format!("{PREFIX}{group}/NCMD/{node}");
        let node = format!("{group}/{node}/");
        let key = format!("{node}{device}");
        if kind.ends_with("BIRTH") {
            births.declare(&key, &payload, self.batch);
        }
        if kind == "NDEATH" {
            if births.is_old_death(&node, &payload) {
                return Ok(());
            }
        } else if births.advance(&node, payload.seq, self.batch) {
            births.missed.insert(command_topic());
        }
        if kind.ends_with("DEATH") {
            births.forget_aliases(&key, self.batch);
            // An NDEATH is a will, written when the node connected, so its arrival dates it.
            let sent_ms = payload.timestamp_ms.filter(|_| kind == "DDEATH");
            let at_us = sent_ms.and_then(|ms| time_us(ms).ok());
            return each(births.within(&key), |(key, birth)| {
                self.death(Sender::new(key, birth), at_us)
            });
        }
        births.check_aliases((&node, &key), &payload.metrics, now_us(), self.batch);
        let unborn = Birth::default();
        let mut sender = Sender::new(&key, births.get(&key).unwrap_or(&unborn));
        let outcome = self.metrics(&mut sender, "", &payload.metrics, payload.timestamp_ms);
        if sender.lacks_birth {
            births.missed.insert(command_topic());
        }
        outcome
    }

    /// Marks each of the sender's signals as bad from `at_us`, or else from the message's arrival.
    fn death(&mut self, mut sender: Sender, at_us: Option<i64>) -> Outcome {
        let signals = sender.birth.datatypes.iter().filter(|(name, it)| is_measured(name, **it));
        each(signals, |(signal, _)| self.metric(&mut sender, signal, None, at_us, f64::NAN))
    }

    fn metrics(
        &mut self,
        sender: &mut Sender,
        prefix: &str,
        all: &[Metric],
        sent_ms: Option<u64>,
    ) -> Outcome {
        each(all, |metric| {
            let birth = sender.birth;
            let at_ms = metric.timestamp_ms.or(sent_ms);
            let name = metric.name.as_ref().filter(|_| !metric.is_unnamed());
            let name = name.or_else(|| birth.aliases.get(&metric.alias?));
            let name = name.map(|name| format!("{prefix}{name}"));
            let declared = name.as_ref().and_then(|name| birth.datatypes.get(name)).copied();
            // Only a whole number needs its type, to tell its sign.
            let evident = (metric.whole().is_none())
                .then(|| if metric.value(0).is_some() { BOOLEAN } else { 0 });
            let Some((name, datatype)) = name.zip(metric.datatype.or(declared).or(evident)) else {
                sender.lacks_birth = true;
                return Err("it needs a birth that was not seen; restart the edge node, or set `request_rebirth = true`".into());
            };
            check_name("signal", &name)?;
            self.metrics(sender, &format!("{name}/"), metric.members(), at_ms)?;
            let Some(value) = metric.value(datatype).filter(|_| is_measured(&name, datatype))
            else {
                return Ok(());
            };
            let at_us = at_ms.map(time_us).transpose()?;
            self.metric(sender, &name, metric.unit(), at_us, value)
        })
    }

    fn metric(
        &mut self,
        sender: &mut Sender,
        signal: &str,
        unit: Option<&str>,
        at_us: Option<i64>,
        value: f64,
    ) -> Outcome {
        let (node, device) = sender.key.rsplit_once('/').unwrap_or_default();
        let own_name = if device.is_empty() { node.rsplit('/').next() } else { Some(device) };
        let name = self.message.topic_info.device.or(own_name).unwrap_or_default().trim();
        check_name("device", name)?;
        let device = sender
            .stored_as
            .get_or_insert_with(|| self.catalog.claim_device(self.batch, node, name));
        // Only a birth has the unit, and it holds for the data that follows.
        let declared = sender.birth.units.get(signal).map(String::as_str);
        let label =
            SignalId { device, signal, unit: unit.or(declared), sender: None, is_on_change: true };
        self.record(label, at_us, value)
    }
}
