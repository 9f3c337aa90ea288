//! What each node and device declared at its birth, and whether that still holds.
//!
//! Invariant: an alias is read only while the birth that gave it is believed to be the latest. A
//! death ends that. A gap in `seq` is lost data or a missed birth, so after one, each alias must
//! first show a value that fits its metric.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::wire::{Metric, Payload};
use crate::SECOND_US;
use crate::batch::{Batch, check_name};
use crate::store::Store;

/// A birth is cut off at this many metrics, so that it fits one record of a topic.
const MAX_METRICS: usize = 15_000;
const MAX_UNITS: usize = 5000;
/// The last values of this many aliases are stored, so that they fit one record too.
const MAX_SAVED_VALUES: usize = 10_000;
const SAVE_VALUES_EVERY_US: i64 = 60 * SECOND_US;
/// A value fits a metric if it is within this share of the metric's last one.
const FIT: f64 = 0.25;

/// What one node or device last declared.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Birth {
    pub aliases: BTreeMap<u64, String>,
    pub datatypes: BTreeMap<String, u32>,
    #[serde(default)]
    pub units: BTreeMap<String, String>,
}

/// One node's place in its sequence.
#[derive(Default, Serialize, Deserialize)]
struct Session {
    bd_seq: Option<u64>,
    /// None unless its NBIRTH was seen, since a subscription to one device always has gaps.
    next_seq: Option<u64>,
    gaps: u64,
}

/// One node's or device's last value of each alias, with how many gaps its node had had by then.
#[derive(Default, Serialize, Deserialize)]
struct LastValues {
    by_alias: BTreeMap<u64, (f64, u64)>,
    saved_us: i64,
}

/// The births and sessions of one source. A node's key is `GROUP/NODE/`, and a device's is
/// `GROUP/NODE/DEVICE`.
#[derive(Default)]
pub(crate) struct Births {
    /// The source that changes are stored under. It is None if they are not to be stored.
    source: Option<String>,
    known: BTreeMap<String, Birth>,
    sessions: BTreeMap<String, Session>,
    last_values: BTreeMap<String, LastValues>,
    /// The command topics of nodes that may have sent a birth that was missed.
    pub missed: BTreeSet<String>,
}

fn save(source: Option<&str>, batch: &mut Batch, kind: &str, key: &str, value: &impl Serialize) {
    if let Some(source) = source {
        batch.set_metadata(format!("{kind}/{source}/{key}"), value);
    }
}

impl Birth {
    fn declare(&mut self, prefix: &str, metrics: &[Metric]) {
        for metric in metrics {
            let name = format!("{prefix}{}", metric.name.as_deref().unwrap_or(""));
            if check_name("signal", &name).is_ok() && self.datatypes.len() < MAX_METRICS {
                self.aliases
                    .extend(metric.alias.filter(|_| prefix.is_empty()).zip(Some(name.clone())));
                self.declare(&format!("{name}/"), metric.members());
                let unit = metric.unit().filter(|_| self.units.len() < MAX_UNITS);
                self.units.extend(unit.map(|unit| (name.clone(), format!("{unit:.40}"))));
                self.datatypes.insert(name, metric.datatype.unwrap_or(0));
            }
        }
    }

    fn value_of(&self, metric: &Metric) -> Option<(u64, f64)> {
        let alias = metric.alias?;
        let value = metric.value(*self.datatypes.get(self.aliases.get(&alias)?)?)?;
        value.is_finite().then_some((alias, value))
    }
}

impl Births {
    pub fn load(store: &Store, source: &str) -> anyhow::Result<Self> {
        Ok(Self {
            source: Some(source.to_owned()),
            known: store.metadata_under(&format!("births/{source}/"))?.into_iter().collect(),
            sessions: store.metadata_under(&format!("sessions/{source}/"))?.into_iter().collect(),
            last_values: store.metadata_under(&format!("aliases/{source}/"))?.into_iter().collect(),
            missed: BTreeSet::new(),
        })
    }

    /// Old messages are out of sequence, and must not change what is stored of the present.
    pub fn for_old_messages(mut self) -> Self {
        self.sessions.values_mut().for_each(|session| session.gaps += 1);
        Self { source: None, ..self }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Birth> {
        self.known.get(key)
    }

    /// Gives the births of a node and its devices, or that of one device.
    pub(super) fn within<'a>(
        &'a self,
        key: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Birth)> {
        let is_within =
            move |other: &str| other == key || (key.ends_with('/') && other.starts_with(key));
        self.known.range(key.to_owned()..).take_while(move |(other, _)| is_within(other))
    }

    /// Whether a node's death is the will of a connection that it has since replaced.
    pub(super) fn is_old_death(&self, node: &str, death: &Payload) -> bool {
        let Some(session) = self.sessions.get(node) else { return false };
        let Some((current, dead)) = session.bd_seq.zip(death.bd_seq()) else { return false };
        // After a gap, a later number may be that of a session whose birth was missed.
        let is_later = session.gaps > 0 && dead.wrapping_sub(current) % 256 < 128;
        current != dead && !is_later
    }

    pub(super) fn forget_aliases(&mut self, key: &str, batch: &mut Batch) {
        let keys: Vec<_> = self.within(key).map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.last_values.remove(&key);
            if let Some(birth) = self.known.get_mut(&key).filter(|it| !it.aliases.is_empty()) {
                birth.aliases.clear();
                save(self.source.as_deref(), batch, "births", &key, birth);
            }
        }
    }

    /// A node that is born again may give its devices' aliases and types other meanings.
    pub(super) fn declare(&mut self, key: &str, birth: &Payload, batch: &mut Batch) {
        self.known.entry(key.to_owned()).or_default();
        let keys: Vec<_> = self.within(key).map(|(key, _)| key.clone()).collect();
        for other in keys {
            let mut declared = Birth::default();
            declared.declare("", if other == key { &birth.metrics } else { &[] });
            save(self.source.as_deref(), batch, "births", &other, &declared);
            self.last_values.remove(&other);
            self.known.insert(other, declared);
        }
        if key.ends_with('/') {
            let session = Session { bd_seq: birth.bd_seq(), next_seq: birth.seq, gaps: 0 };
            save(self.source.as_deref(), batch, "sessions", key, &session);
            self.sessions.insert(key.to_owned(), session);
        }
    }

    /// Returns whether any of the node's messages were missed before this one.
    pub(super) fn advance(&mut self, node: &str, seq: Option<u64>, batch: &mut Batch) -> bool {
        let Some(session) = self.sessions.get_mut(node) else { return false };
        let Some((expected, seq)) = session.next_seq.zip(seq) else { return false };
        let is_gap = seq % 256 != expected % 256;
        session.gaps += u64::from(is_gap);
        session.next_seq = Some(seq % 256 + 1);
        save(self.source.as_deref(), batch, "sessions", node, session);
        is_gap
    }

    /// Forgets all of the node's aliases if one has changed its meaning across a gap: it is new, or
    /// its value is unlike its last and like another metric's.
    pub(super) fn check_aliases(
        &mut self,
        (node, key): (&str, &str),
        metrics: &[Metric],
        now_us: i64,
        batch: &mut Batch,
    ) {
        let Some(birth) = self.known.get(key).filter(|it| !it.aliases.is_empty()) else { return };
        let gaps = self.sessions.get(node).map_or(0, |session| session.gaps);
        let fits = |a: f64, b: f64| (a - b).abs() <= FIT * a.abs().max(b.abs());
        let has_moved = |metric: &Metric| {
            if metric.alias.is_some_and(|alias| !birth.aliases.contains_key(&alias)) {
                return true;
            }
            let Some((alias, value)) = birth.value_of(metric) else { return false };
            let own = self.last_values.get(key).and_then(|last| last.by_alias.get(&alias));
            let of_node = self.within(node).filter_map(|(other, _)| self.last_values.get(other));
            let mut others = of_node.flat_map(|last| last.by_alias.values());
            own.is_some_and(|(last, gaps_then)| *gaps_then != gaps && !fits(value, *last))
                && others.any(|(other, _)| fits(value, *other))
        };
        if gaps > 0 && metrics.iter().filter(|it| it.is_unnamed()).any(has_moved) {
            return self.forget_aliases(node, batch);
        }
        let last = self.last_values.entry(key.to_owned()).or_default();
        for (alias, value) in metrics.iter().filter_map(|metric| birth.value_of(metric)) {
            if last.by_alias.len() < MAX_SAVED_VALUES || last.by_alias.contains_key(&alias) {
                last.by_alias.insert(alias, (value, gaps));
            }
        }
        if now_us - last.saved_us >= SAVE_VALUES_EVERY_US {
            last.saved_us = now_us;
            save(self.source.as_deref(), batch, "aliases", key, last);
        }
    }
}
