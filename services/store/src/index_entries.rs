//! A run's entries in the indexes, all of which are derived from its state.

use belay_core::Run;
use belay_protocol::Millis;
use rocksdb::WriteBatch;
use serde::{Deserialize, Serialize};

use crate::class::class_key;
use crate::store::encode;
use crate::{LabelSelector, QueuePlace, keys};

/// Whether a live run has attempts in flight, which a new owner must recover.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Idle,
    InFlight,
    /// The run has attempts in flight, and a known worker holds one of them.
    Leased,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct IndexEntries {
    /// This is `None` once the run has ended.
    pub activity: Option<Activity>,
    pub due_ms: Option<Millis>,
    /// The key under which searches find the run.
    pub class: Option<Vec<u8>>,
    /// The keys under which searches by label or subject find the run.
    pub labels: Vec<Vec<u8>>,
    pub places: Vec<QueuePlace>,
}

impl IndexEntries {
    pub fn of(run: &Run) -> Self {
        let activity = match run.has_attempts_in_flight() {
            true if run.leased_attempts().next().is_some() => Activity::Leased,
            true => Activity::InFlight,
            false => Activity::Idle,
        };
        let activity = (!run.has_ended()).then_some(activity);
        let labels = run.labels.iter().map(|(name, value)| (name.as_str(), value));
        let subjects = run.subjects.keys().map(|hash| (LabelSelector::SUBJECT, hash));
        let labels = labels.chain(subjects).map(|(name, value)| {
            [keys::label(name, value), keys::run(run.started_at_ms, &run.id)].concat()
        });
        Self {
            activity,
            due_ms: run.next_due_ms(),
            class: class_key(run),
            labels: labels.collect(),
            places: QueuePlace::all_of(run),
        }
    }

    pub fn has_attempts_in_flight(&self) -> bool {
        self.activity.is_some_and(|activity| activity != Activity::Idle)
    }

    /// Changes the indexes from these entries to those of the run as it is now.
    pub fn update(&mut self, run: &Run, partition: u16, batch: &mut WriteBatch) {
        let before = std::mem::replace(self, Self::of(run));
        let live = || keys::live(partition, run.started_at_ms, &run.id);
        match self.activity {
            unchanged if unchanged == before.activity => {}
            Some(activity) => batch.put(live(), encode(&activity)),
            None => batch.delete(live()),
        }
        if self.class != before.class {
            before.class.iter().for_each(|key| batch.delete(key));
            self.class.iter().for_each(|key| batch.put(key, []));
        }
        replace_keys(&before.labels, &self.labels, batch);
        if self.places != before.places {
            let keys = |it: &Self| Vec::from_iter(it.places.iter().map(|it| it.key(partition)));
            replace_keys(&keys(&before), &keys(self), batch);
        }
        if self.due_ms != before.due_ms {
            let timer = |due_ms| keys::timer(partition, due_ms, &run.id);
            before.due_ms.into_iter().for_each(|due_ms| batch.delete(timer(due_ms)));
            self.due_ms.into_iter().for_each(|due_ms| batch.put(timer(due_ms), []));
        }
    }
}

fn replace_keys(before: &[Vec<u8>], after: &[Vec<u8>], batch: &mut WriteBatch) {
    before.iter().filter(|key| !after.contains(key)).for_each(|key| batch.delete(key));
    after.iter().filter(|key| !before.contains(key)).for_each(|key| batch.put(key, []));
}
