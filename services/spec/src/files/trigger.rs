//! The format of a workflow's `triggers`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{even_null, is_default};

/// A topic or a schedule that starts runs, or a topic that signals or amends them. Give either
/// `topic` or `cron`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    pub name: String,
    /// The whole name of a Kafka topic. Expressions see a record's `value`, `key` and `headers`.
    #[serde(skip_serializing_if = "is_default")]
    pub topic: Option<String>,
    /// A condition in CEL, without ${…}. A record for which it is false is skipped.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("type" = ["string", "boolean"]))]
    pub when: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub from: Option<ReadFrom>,
    /// Minute, hour, day of the month, month and day of the week. Expressions see `scheduled_at`.
    #[serde(skip_serializing_if = "is_default")]
    pub cron: Option<String>,
    /// The zone of `cron`, such as Europe/Oslo. The default is UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub timezone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub missed: Option<Missed>,
    /// The new run's input. By default it is the record's value, or empty for a schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<Value>,
    /// The id of the run of this workflow to signal or amend.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Value>,
    /// The signal to send to `run`.
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<String>,
    /// The signal's value. By default it is the record's value.
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "is_default")]
    pub value: Option<Value>,
    /// A JSON merge patch for the input of `run`.
    #[serde(skip_serializing_if = "is_default")]
    pub amend: Option<Value>,
}

/// Where a workflow begins in a topic that it has never read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReadFrom {
    /// Only records that arrive from now on count.
    #[default]
    Now,
    /// All the records that the topic still has count.
    Beginning,
}

/// Which of the times that passed during an outage are run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Missed {
    #[default]
    Latest,
    All,
    None,
}

/// How `publish` writes a value or a key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RecordFormat {
    Json,
    /// The Schema Registry's wire format, with the topic's latest schema.
    Avro,
}
