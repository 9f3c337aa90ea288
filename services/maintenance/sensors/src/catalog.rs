//! What is known of each signal besides its readings: its unit, and who sends it.
//!
//! Invariant: two senders, or two units, never share a name. The first to use a name keeps it, and
//! any other gets a longer one.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Origin, Reading, check_name};
use crate::store::Store;
use crate::units;

const SIGNALS: &str = "signals/";
const DEVICES: &str = "devices/";
/// More senders of one name than this show a label that changes with every message.
const MAX_SENDERS: usize = 64;

/// What is stored about a signal besides its readings.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SignalMetadata {
    pub unit: Option<String>,
    /// Whether its protocol sends a value only when it changes.
    pub is_on_change: bool,
    /// The name that it was sent under, if another sender had that already.
    pub sent_as: Option<String>,
    /// The names that its readings are stored under. It is filled when they are read.
    #[serde(skip)]
    pub stored_as: Vec<String>,
    /// Lists every sender that has used this name. The first keeps it.
    senders: Vec<String>,
}

/// How a source identifies a reading.
#[derive(Clone, Copy, Default)]
pub(crate) struct SignalId<'a> {
    pub device: &'a str,
    pub signal: &'a str,
    pub unit: Option<&'a str>,
    /// This tells the signal from another of the same name. It may be the topic, for example.
    pub sender: Option<&'a str>,
    pub is_on_change: bool,
}

/// Gives each sender's signals and devices names that no other sender has.
#[derive(Default)]
pub(crate) struct Catalog {
    signals: HashMap<String, SignalMetadata>,
    /// For each device name, lists the Sparkplug nodes that use it. The first keeps the name.
    nodes: HashMap<String, Vec<String>>,
}

fn signal_key(device: &str, signal: &str) -> String {
    format!("{device}\n{signal}")
}

pub(crate) fn details(store: &Store, device: &str, signal: &str) -> Result<SignalMetadata> {
    Ok(store.metadata(&format!("{SIGNALS}{}", signal_key(device, signal)))?.unwrap_or_default())
}

/// Returns the full path and the stored name of each Sparkplug device that has this name.
pub(crate) fn devices_named(store: &Store, device: &str) -> Result<Vec<(String, String)>> {
    let nodes: Vec<String> = store.metadata(&format!("{DEVICES}{device}"))?.unwrap_or_default();
    let named = nodes.iter().enumerate().map(|(index, node)| {
        let path = format!("{node}/{device}");
        (path.clone(), if index == 0 { device.to_owned() } else { path })
    });
    Ok(named.collect())
}

impl Catalog {
    pub fn load(store: &Store) -> Result<Self> {
        Ok(Self {
            signals: store.metadata_under(SIGNALS)?.into_iter().collect(),
            nodes: store.metadata_under(DEVICES)?.into_iter().collect(),
        })
    }

    /// Returns the name under which this node's device is stored.
    pub fn claim_device(&mut self, batch: &mut Batch, node: &str, device: &str) -> String {
        let nodes = self.nodes.entry(device.to_owned()).or_default();
        if !nodes.iter().any(|known| known == node) {
            nodes.push(node.to_owned());
            batch.set_metadata(format!("{DEVICES}{device}"), nodes);
        }
        if nodes[0] == node { device.to_owned() } else { format!("{node}/{device}") }
    }

    pub fn add(
        &mut self,
        batch: &mut Batch,
        origin: Origin,
        label: SignalId,
        reading: Reading,
    ) -> Result<(), String> {
        let device = label.device.trim();
        let signal = label.signal.trim();
        let unit =
            label.unit.map(str::trim).filter(|unit| !unit.is_empty()).map(units::usual_spelling);
        if unit.is_none() && label.sender.is_none() && !label.is_on_change {
            return batch.add(origin, (device, signal), reading);
        }
        check_name("device", device)?;
        unit.map_or(Ok(()), |unit| check_name("unit", unit))?;
        let mut name = signal.to_owned();
        let mut sent_as = None;
        if let Some(sender) = label.sender
            && !self.claim_signal(batch, device, signal, sender)?
        {
            let sender = sender.strip_suffix(&format!("/{signal}")).unwrap_or(sender);
            name = format!("{sender}/{signal}");
            sent_as = Some(signal);
        }
        if let Some(unit) = unit
            && let Some(known) = self.signals.get(&signal_key(device, &name))
            && known.unit.as_ref().is_some_and(|known| !units::is_same(known, unit))
        {
            name = format!("{name} [{unit}]");
            // A limit in one unit does not hold for another.
            sent_as = None;
        }
        batch.add(origin, (device, &name), reading)?;
        if unit.is_none() && sent_as.is_none() && !label.is_on_change {
            return Ok(());
        }
        let known = self.signals.entry(signal_key(device, &name)).or_default();
        let is_new = (unit.is_some() && known.unit.is_none())
            || (sent_as.is_some() && known.sent_as.is_none())
            || (label.is_on_change && !known.is_on_change);
        if is_new {
            known.unit = known.unit.take().or(unit.map(str::to_owned));
            known.sent_as = known.sent_as.take().or(sent_as.map(str::to_owned));
            known.is_on_change |= label.is_on_change;
            batch.set_metadata(format!("{SIGNALS}{}", signal_key(device, &name)), known);
        }
        Ok(())
    }

    /// Returns whether the name is this sender's.
    fn claim_signal(
        &mut self,
        batch: &mut Batch,
        device: &str,
        signal: &str,
        sender: &str,
    ) -> Result<bool, String> {
        check_name("signal", signal)?;
        let sender = &sender[..sender.floor_char_boundary(1000)];
        let senders = self.signals.entry(signal_key(device, signal)).or_default();
        if !senders.senders.iter().any(|known| known == sender) {
            if senders.senders.len() == MAX_SENDERS {
                return Err(format!(
                    "over {MAX_SENDERS} topics or sets of tags send `{signal}` for `{device}`; keep what changes with each message out of them"
                ));
            }
            senders.senders.push(sender.to_owned());
            batch.set_metadata(format!("{SIGNALS}{}", signal_key(device, signal)), senders);
        }
        Ok(senders.senders[0] == sender)
    }
}
