//! Removes past cases for good, with their corrections and the faults that their tickets reported.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::knowledge::Entry;
use crate::{PlantSettings, Storage, duplicates};

/// Names cases by hashes, so that it can be kept when they are gone.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Removal(BTreeSet<String>);

fn hash(id: &str) -> String {
    format!("{:.32}", blake3::hash(id.as_bytes()).to_hex())
}

impl Removal {
    /// Chooses the cases and tickets with these ids, and the corrections that runs of these ids made.
    pub fn of<'a>(ids: impl Iterator<Item = &'a str>) -> Self {
        Self(ids.map(hash).collect())
    }

    fn has(&self, id: &str) -> bool {
        self.0.contains(&hash(id))
    }

    /// Carries the removal out, and returns how many records it found.
    pub fn apply(&self, storage: &Storage, plant: &PlantSettings) -> Result<usize> {
        let keys = &storage.keys;
        let cases = storage.log().remove(&|record| {
            let Some(Entry::Case(case) | Entry::Correction(case)) = Entry::decode(record, keys)?
            else {
                return Ok(false);
            };
            Ok(self.has(&case.id) || case.signature.is_some_and(|it| self.has(&it.run_id)))
        })?;
        storage.purge_derived()?;
        let faults = duplicates::remove(storage, plant, &|id| self.has(id))?;
        Ok(cases + faults)
    }
}
