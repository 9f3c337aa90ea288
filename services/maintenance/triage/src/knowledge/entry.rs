//! What the log of knowledge holds: a line of JSON for each entry.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use belay_encryption::{Keys, OpenError};
use belay_records::time::Moment;
use serde::{Deserialize, Serialize};

use crate::plant::PlantSettings;

const VERSION: u32 = 1;
/// An entry of this version has only `sealed`, which holds a whole entry, encrypted and in base64.
const SEALED_VERSION: u32 = 2;
pub(crate) const DAY_SECONDS: i64 = 86_400;

/// One change to the plant's history.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Entry {
    /// Replaces the imported case with the same key.
    Case(Case),
    /// Overrides the case with the same key, whether that was imported before it or after.
    Correction(Case),
    /// Adds a passage. A manual's first passage removes all of its earlier edition.
    Passage(Passage),
}

#[derive(Serialize, Deserialize)]
struct Versioned<E> {
    version: u32,
    #[serde(flatten)]
    entry: E,
}

impl Entry {
    pub fn key(&self) -> String {
        match self {
            Self::Case(case) | Self::Correction(case) => case.key.clone(),
            Self::Passage(passage) => passage.key(),
        }
    }

    pub fn encode(&self, keys: &Keys) -> Result<Vec<u8>> {
        let plain = serde_json::to_vec(&Versioned { version: VERSION, entry: self })?;
        if keys.is_empty() {
            return Ok(plain);
        }
        let sealed = BASE64_STANDARD.encode(keys.seal(plain));
        Ok(serde_json::to_vec(&serde_json::json!({"version": SEALED_VERSION, "sealed": sealed}))?)
    }

    /// Returns None for a damaged entry. One from a newer Belay, or under a missing key, is an
    /// error, so that it is not lost.
    pub fn decode(bytes: &[u8], keys: &Keys) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Envelope {
            version: u32,
            #[serde(default)]
            sealed: String,
        }
        let Ok(Envelope { version, sealed }) = serde_json::from_slice(bytes) else {
            return Ok(None);
        };
        if version == SEALED_VERSION {
            return match keys.open_sealed(&BASE64_STANDARD.decode(sealed).unwrap_or_default()) {
                Err(OpenError::Damaged) => Ok(None),
                opened => Self::decode(&opened?, keys),
            };
        }
        ensure!(version == VERSION, "the history has an entry of version {version}; upgrade Belay");
        Ok(serde_json::from_slice(bytes).ok())
    }
}

/// A past work order, imported or corrected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Case {
    pub key: String,
    /// The order's own id, or else its file and line, so that it can always be looked up.
    pub id: String,
    pub has_own_id: bool,
    pub date: Option<String>,
    /// The last second at which it may have been written: the end of its day, if it has no time.
    pub known_at: Option<i64>,
    pub device_id: Option<String>,
    pub text: String,
    pub action: Option<String>,
    pub labels: Labels,
    /// The number of its latest correction among all entries. The index fills it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrected: Option<u64>,
    /// It is kept as it was written, so that the plant's spellings apply even if they are set later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The time from the report to the end of the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// Only a correction has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    /// What the report said when a person accepted it. Nothing is learnt from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Accepted>,
}

/// How long an order was open.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repair {
    pub seconds: i64,
    /// Whether one of its two ends had a date and no time.
    pub is_in_whole_days: bool,
}

/// Who made a correction, when, and in which run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Signature {
    pub by: Option<String>,
    pub at_ms: i64,
    pub run_id: String,
}

/// The parts of an accepted report that the summary counts by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Accepted {
    pub is_failure: Option<bool>,
    pub failure_mode: Option<String>,
    pub duplicate_of: Option<String>,
}

/// The codes that people gave a case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Labels {
    pub site_code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_failure: Option<bool>,
    /// The ISO 14224 codes, by the report's names for them, such as `failure_mode`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub codes: BTreeMap<String, String>,
    /// The fields that are to have no code, whatever an import or a draft says.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub cleared: BTreeSet<String>,
}

impl Labels {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the site code that holds once these labels are put over another.
    pub fn site_code_over(&self, under: Option<String>) -> Option<String> {
        self.site_code.clone().or(under.filter(|_| !self.cleared.contains("site_code")))
    }

    fn over(self, mut under: Self) -> Self {
        under.codes.retain(|field, _| !self.cleared.contains(field));
        let site_code = self.site_code_over(under.site_code);
        let mut codes = under.codes;
        codes.extend(self.codes);
        let mut cleared = under.cleared;
        cleared.extend(self.cleared);
        cleared.retain(|field| match field.as_str() {
            "site_code" => site_code.is_none(),
            field => !codes.contains_key(field),
        });
        Self { site_code, is_failure: self.is_failure.or(under.is_failure), codes, cleared }
    }
}

impl Case {
    pub fn dated(self, moment: Option<Moment>, plant: &PlantSettings) -> Self {
        let rest_of_day = |moment: Moment| if moment.is_whole_day { DAY_SECONDS - 1 } else { 0 };
        Self {
            date: moment.map(|moment| plant.timezone.to_datetime(moment.at).date().to_string()),
            known_at: moment.map(|moment| moment.at.as_second() + rest_of_day(moment)),
            ..self
        }
    }

    /// Returns a key that is the same at every import. Equal rows are separate cases, told apart by
    /// `repeat`.
    pub fn key_of(&self, repeat: u32) -> String {
        let identity = match self.has_own_id {
            true => serde_json::json!(self.id),
            false => serde_json::json!([self.text, self.device_id, self.known_at]),
        };
        format!("{:.32}-{repeat}", blake3::hash(identity.to_string().as_bytes()).to_hex())
    }

    /// Merges two versions of a case. What this one leaves out is taken from `under`.
    pub fn over(self, under: Self) -> Self {
        Self {
            id: under.id,
            date: self.date.or(under.date),
            known_at: self.known_at.or(under.known_at),
            device_id: self.device_id.or(under.device_id),
            action: self.action.or(under.action),
            labels: self.labels.over(under.labels),
            corrected: self.corrected.or(under.corrected),
            order_type: self.order_type.or(under.order_type),
            cost: self.cost.or(under.cost),
            repair: self.repair.or(under.repair),
            accepted: self.accepted.or(under.accepted),
            ..self
        }
    }
}

/// A few paragraphs of a manual.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Passage {
    /// The manual's path, from the project if it is in there.
    pub manual: String,
    /// Its position in the manual, from 0. `of` is how many passages the manual has.
    pub number: usize,
    pub of: usize,
    /// Where to open it: `pump.md:12`, or `pump.pdf#page=3`.
    pub id: String,
    pub heading: String,
    pub text: String,
}

impl Passage {
    pub fn key(&self) -> String {
        format!("{}#{}", self.manual, self.number)
    }
}
