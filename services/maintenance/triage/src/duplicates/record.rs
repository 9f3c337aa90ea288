//! What the log of reported faults holds: a line of JSON for each ticket.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use belay_encryption::{Keys, OpenError};
use serde::{Deserialize, Serialize};

use crate::text::ItemName;

const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ReportedFault {
    /// A ticket that is recorded again has the same key, and replaces its earlier record.
    pub key: String,
    /// This is the ticket's id, or else that of its run.
    pub id: String,
    pub device_id: String,
    /// In seconds since 1970.
    pub at: i64,
    pub fault: String,
    pub item: ItemName,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    ticket: Option<serde_json::Value>,
    /// With a key, the ticket is here instead, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<String>,
}

impl ReportedFault {
    pub fn encode(&self, keys: &Keys) -> Result<Vec<u8>> {
        let ticket = serde_json::to_value(self)?;
        let seal = || BASE64_STANDARD.encode(keys.seal(ticket.to_string().into_bytes()));
        let sealed = (!keys.is_empty()).then(seal);
        let ticket = sealed.is_none().then_some(ticket);
        Ok(serde_json::to_vec(&Envelope { version: VERSION, ticket, sealed })?)
    }

    /// Returns None for a damaged record. A newer version or a missing key is an error.
    pub fn decode(bytes: &[u8], keys: &Keys) -> Result<Option<Self>> {
        let Ok(Envelope { version, ticket, sealed }) = serde_json::from_slice(bytes) else {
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
}
