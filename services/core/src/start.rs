//! The start of a run, and the rule that gives the run its id.

use std::sync::Arc;

use belay_protocol::json::digest;
use belay_protocol::{Code, Json, StepError, TraceParent};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Fork;

const MAX_ID_BYTES: usize = 200;

/// The command that creates a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The hash of the definition to run.
    pub definition: String,
    pub input: Json,
    /// Where the input came from, such as `in.jsonl:3`.
    pub source: String,
    /// Whether only to record the run, because nothing is there to execute it yet.
    #[serde(default)]
    pub deferred: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Arc<Fork>>,
    /// The span under which the run is to be traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceParent>,
}

impl Start {
    /// Makes a start that runs at once, is not a fork and joins no trace.
    pub fn new(definition: String, input: Json, source: String) -> Self {
        Self { definition, input, source, deferred: false, fork: None, trace: None }
    }

    /// Returns a hash that tells a repeat of this start from a conflicting one.
    pub(crate) fn digest(&self) -> String {
        let input = self.input.digest();
        match &self.fork {
            // A run has one redo, whatever the options of a second start are.
            Some(fork) if fork.redo.is_some() => digest(&["redo", &fork.source]),
            Some(fork) => digest(&[&input, &fork.source, fork.from.as_deref().unwrap_or("")]),
            None => input,
        }
    }

    /// Checks that the log can carry an input, and returns the id of its run.
    ///
    /// The id is `chosen_id`, or else the input's `id`, or else a hash. For that hash, `origin`
    /// gets the input's digest and must return a text that tells this input from equal ones, and is
    /// the same each time that the input is read.
    pub fn admit(
        workflow: &str,
        input: &Json,
        chosen_id: Option<&str>,
        max_value_bytes: usize,
        origin: impl FnOnce(&str) -> String,
    ) -> Result<String, StepError> {
        if !input.is_object() {
            let cause = "the record is not a JSON object; write it as {\"field\": value}";
            return Err(Code::InvalidInput.error(cause));
        }
        input
            .within(max_value_bytes)
            .map_err(|cause| Code::TooLarge.error(format!("the input {cause}")))?;
        let chosen_id = chosen_id.map(Value::from);
        let id = match chosen_id.as_ref().or_else(|| input.field("id").map(Json::value)) {
            None | Some(Value::Null) => {
                let content = input.digest();
                digest(&[&origin(&content), &content])[..20].to_owned()
            }
            Some(Value::String(id)) => id.clone(),
            Some(Value::Number(id)) if !id.is_f64() => id.to_string(),
            Some(_) => String::new(),
        };
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return Err(Code::InvalidInput.error(format!(
                "`id` must be an integer or text of 1 to {MAX_ID_BYTES} bytes; \
                 correct it, or leave it out to have one made"
            )));
        }
        Ok(format!("{workflow}:{id}"))
    }
}
