//! What the log of reported faults holds: a line of JSON for each step of `duplicate_finder`.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use belay_encryption::{Keys, OpenError};
use serde::{Deserialize, Serialize};

use crate::text::ItemName;

const VERSION: u32 = 2;

/// One line of the log.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Record {
    Reported(ReportedFault),
    /// The ticket with this key was compared with all that comes before this line.
    Compared {
        compared: String,
    },
}

/// What is kept of a ticket, to recognise another for the same fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ReportedFault {
    /// A ticket that is recorded again has the same key, and replaces its earlier record.
    pub key: String,
    /// This is the ticket's id, or else that of its run.
    pub id: String,
    pub device_id: String,
    /// When the fault was reported, in seconds since 1970.
    pub at: i64,
    pub fault: String,
    pub item: ItemName,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    /// When the line was written, in seconds since 1970. The log is trimmed by it.
    #[serde(default)]
    written_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ticket: Option<serde_json::Value>,
    /// With a key, the record is here instead, encrypted and in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<String>,
}

impl Record {
    pub fn encode(&self, written_at: i64, keys: &Keys) -> Result<Vec<u8>> {
        let ticket = serde_json::to_value(self)?;
        let seal = || BASE64_STANDARD.encode(keys.seal(ticket.to_string().into_bytes()));
        let sealed = (!keys.is_empty()).then(seal);
        let ticket = sealed.is_none().then_some(ticket);
        Ok(serde_json::to_vec(&Envelope { version: VERSION, written_at, ticket, sealed })?)
    }

    /// Returns None for a damaged record. A newer version or a missing key is an error.
    pub fn decode(bytes: &[u8], keys: &Keys) -> Result<Option<Self>> {
        let Ok(Envelope { version, ticket, sealed, .. }) = serde_json::from_slice(bytes) else {
            return Ok(None);
        };
        ensure!(version == VERSION, "a reported fault has version {version}; upgrade Belay");
        let Some(sealed) = sealed else {
            return Ok(ticket.and_then(|ticket| serde_json::from_value(ticket).ok()));
        };
        match keys.open_sealed(&BASE64_STANDARD.decode(sealed).unwrap_or_default()) {
            Err(OpenError::Damaged) => Ok(None),
            opened => Ok(serde_json::from_slice(&opened?).ok()),
        }
    }

    /// Whether the line was written before this second, or is too damaged to be of use.
    pub fn has_expired(bytes: &[u8], cutoff: i64) -> bool {
        serde_json::from_slice::<Envelope>(bytes)
            .map_or(true, |line| line.version == VERSION && line.written_at < cutoff)
    }
}
