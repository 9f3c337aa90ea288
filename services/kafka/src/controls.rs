//! The records of the topic `controls`.
//!
//! A reply about an inner step may hold its result, so it is encrypted and offloaded like a task.
//! Workers outside Belay read the topic too, so each record stays JSON that names its attempt.

use std::borrow::Cow;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_orchestrator::replica::records::{read_versioned, versioned};
use belay_protocol::{Attempt, Control, Directive};
use serde::{Deserialize, Serialize};

use crate::{Cluster, wire};

/// Base64 makes four bytes of three.
const MAX_PACKED_BYTES: usize = wire::MAX_BYTES / 4 * 3 - 4096;
const PACKED_START: &[u8] = br#"{"version":1,"packed":"#;

#[derive(Serialize, Deserialize)]
struct Packed {
    packed: String,
    attempt: Attempt,
    order: String,
}

impl Cluster {
    /// Returns the record for a control. It blocks if parts must be written first.
    pub(crate) fn control_record(&self, control: &Control) -> Result<Vec<u8>> {
        let plain = versioned(control);
        if !matches!(control.directive, Directive::Step(_)) {
            return Ok(plain);
        }
        let is_own = !self.external_agents.contains(&control.attempt.agent);
        let shared = is_own.then(|| self.share_values(&control.attempt.run_id, &plain));
        let shared = shared.transpose()?.flatten();
        let bytes = shared.as_ref().unwrap_or(&plain);
        let packed = self.offload_beyond(MAX_PACKED_BYTES, bytes, &self.keys)?;
        if shared.is_none() && matches!(packed, Cow::Borrowed(_)) {
            return Ok(plain);
        }
        let packed = STANDARD.encode(packed);
        Ok(versioned(&Packed { packed, attempt: control.attempt.clone(), order: "packed".into() }))
    }

    /// Reads a control. A packed one is opened only if its attempt `is_held`.
    pub(crate) fn read_control(
        &self,
        record: &[u8],
        is_held: impl Fn(&Attempt) -> bool,
        location: impl Fn() -> String,
    ) -> Result<Option<Control>> {
        if !record.starts_with(PACKED_START) {
            return Ok(read_versioned(record, location)?);
        }
        let packed = read_versioned::<Packed>(record, &location)?;
        let Some(packed) = packed.filter(|it| is_held(&it.attempt)) else { return Ok(None) };
        Ok(read_versioned(&self.unpack_control(&packed.packed)?, location)?)
    }

    /// Makes text of any content, which fits a record. It blocks if parts must be written first.
    pub(crate) fn pack_control(&self, plain: &[u8]) -> Result<String> {
        Ok(STANDARD.encode(self.offload_beyond(MAX_PACKED_BYTES, plain, &self.keys)?))
    }

    /// Reverses [`Self::pack_control`]. Content that is damaged or gone comes back empty.
    pub(crate) fn unpack_control(&self, packed: &str) -> Result<Vec<u8>> {
        let whole = self.resolve_offloaded(&STANDARD.decode(packed).unwrap_or_default())?;
        Ok(whole.unwrap_or_default())
    }
}
