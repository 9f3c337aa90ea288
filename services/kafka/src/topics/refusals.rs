//! Remembers which topics the brokers have just refused a record for.
//!
//! Such a record fails its whole transaction, and the partition's next owner would write it again.
//! So for a while the steps that publish to that topic fail instead.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::lock;

/// This is longer than a partition takes to start over and to reach the same step.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Refusals(Mutex<HashMap<String, (RDKafkaErrorCode, Instant)>>);

impl Refusals {
    /// Notes a failed delivery, unless its cause is one that passes.
    pub fn record(&self, topic: &str, error: &KafkaError) {
        use RDKafkaErrorCode::*;
        if let Some(
            code @ (TopicAuthorizationFailed
            | MessageSizeTooLarge
            | MessageBatchTooLarge
            | InvalidMessage
            | InvalidRecord
            | InvalidTimestamp
            | InvalidTopic
            | PolicyViolation),
        ) = error.rdkafka_error_code()
        {
            lock(&self.0).insert(topic.to_owned(), (code, Instant::now()));
        }
    }

    pub fn of(&self, topic: &str) -> Option<RDKafkaErrorCode> {
        let (code, at) = *lock(&self.0).get(topic)?;
        (at.elapsed() < REMEMBERED_FOR).then_some(code)
    }
}
