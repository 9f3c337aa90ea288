//! The record that a `publish` step writes.
//!
//! Invariant: the orchestrator commits the record together with the step's result, so the step is
//! never in doubt and the record is never written twice.

use std::collections::BTreeMap;

use belay_protocol::{Json, Outcome, Task};
use belay_spec::RecordFormat;
use belay_spec::expr::as_text;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Run;

/// A record to write, before it is encoded.
#[derive(Debug, Serialize, Deserialize)]
pub struct Publication {
    pub topic: String,
    #[serde(default)]
    pub key: Value,
    /// Null stands for a tombstone.
    #[serde(default)]
    pub value: Value,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
    pub format: Option<RecordFormat>,
    pub key_format: Option<RecordFormat>,
    #[serde(default)]
    reveal: bool,
}

/// Why a record was not written. Each has a code in the built-in contract.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PublishError {
    /// Trying again would not help until someone has changed something.
    #[error("{0}")]
    Refused(String),
    /// Something that the record needs is away for now.
    #[error("{0}")]
    Delayed(String),
}

impl Publication {
    /// Reads the task of a `publish` step, and masks the run's secrets unless the step reveals them.
    pub fn of(task: &Task, run: &Run) -> Result<Self, PublishError> {
        let mut record: Self = serde_json::from_str(task.input.text())
            .map_err(|cause| PublishError::Refused(format!("this is not a record: {cause}")))?;
        if !record.reveal {
            run.secrets.mask_value("key", &mut record.key);
            run.secrets.mask_value("value", &mut record.value);
            record.headers.iter_mut().for_each(|(name, value)| run.secrets.mask_value(name, value));
        }
        Ok(record)
    }

    /// Lists the headers as text, without those that are null.
    pub fn headers(&self) -> impl Iterator<Item = (String, String)> {
        let given = self.headers.iter().filter(|(_, value)| !value.is_null());
        given.map(|(name, value)| (name.clone(), as_text(&Json::of(value))))
    }

    /// Returns the step's outcome for a record that is written.
    pub fn written() -> Outcome {
        Outcome::Result { output: json!({}).into() }
    }
}

impl From<PublishError> for Outcome {
    fn from(error: PublishError) -> Self {
        match error {
            PublishError::Refused(message) => Self::Error { code: 891, message },
            PublishError::Delayed(message) => Self::Error { code: 892, message },
        }
    }
}
