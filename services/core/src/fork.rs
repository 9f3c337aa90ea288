//! What a fork's start carries over from its source.

use std::collections::BTreeMap;

use belay_protocol::Json;
use serde::{Deserialize, Serialize};

use crate::Secrets;
use crate::erasure::Subjects;
use crate::event::IrreversibleStep;
use crate::flow::BufferedSignal;
use crate::redo::Redo;

/// All that a fork takes from its source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub(crate) source: String,
    pub(crate) from: Option<String>,
    pub(crate) by: String,
    #[serde(rename = "kept")]
    pub(crate) reusable: BTreeMap<String, InheritedResult>,
    pub(crate) signals: Vec<BufferedSignal>,
    pub(crate) irreversible: Vec<IrreversibleStep>,
    pub(crate) secrets: Secrets,
    /// The source was restored from a backup, so it may have done more than it knows.
    #[serde(default)]
    pub(crate) is_restored: bool,
    /// Whose data the source holds.
    #[serde(default, skip_serializing_if = "Subjects::is_empty")]
    pub subjects: Subjects,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) redo: Option<Redo>,
}

/// Something that a fork can reuse from its source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InheritedResult {
    /// A result, a deadline, a time, a changed input, or null for an approval.
    pub(crate) value: Json,
    pub(crate) has_effect: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) code_hash: Option<u32>,
}
