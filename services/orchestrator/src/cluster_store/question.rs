//! How a query and its answer travel between nodes.

use belay_protocol::Json;
use belay_store::{Store, StoreError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::query::{Query, Scope};
use super::{Result, archive, lists, prefetch, runs};

/// A [`Query`] on its way to another node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    name: String,
    body: Json,
}

/// The errors of a store that callers tell apart.
#[derive(Serialize, Deserialize)]
enum Failure {
    HistoryPending(String),
    OnlySummary(String),
    Other(String),
}

impl Question {
    pub(super) fn of<Q: Query>(query: &Q) -> Self {
        Self { name: Q::NAME.to_owned(), body: Json::of(query) }
    }

    /// Reads the answer from a store, and encodes it or the failure.
    pub fn answer(&self, store: &Store, scope: &Scope) -> Vec<u8> {
        let answers = [
            Self::answer_as::<archive::HasArchived>,
            Self::answer_as::<archive::PackedHistories>,
            Self::answer_as::<archive::Summaries>,
            Self::answer_as::<lists::LiveRuns>,
            Self::answer_as::<lists::OpenRequests>,
            Self::answer_as::<lists::QueuedRuns>,
            Self::answer_as::<lists::Rows>,
            Self::answer_as::<lists::Schedules>,
            Self::answer_as::<lists::Search>,
            Self::answer_as::<lists::ThreadTimes>,
            Self::answer_as::<lists::WaitingRuns>,
            Self::answer_as::<prefetch::Histories>,
            Self::answer_as::<runs::Definition>,
            Self::answer_as::<runs::Events>,
            Self::answer_as::<runs::LastGood>,
            Self::answer_as::<runs::OneRun>,
            Self::answer_as::<runs::Positions>,
            Self::answer_as::<runs::Lines>,
            Self::answer_as::<runs::Threads>,
        ];
        answers.iter().find_map(|answer| answer(self, store, scope)).unwrap_or_else(|| {
            let cause = format!("it does not know `{}`; give every node the same Belay", self.name);
            encode::<()>(Err(Failure::Other(cause)))
        })
    }

    fn answer_as<Q: Query>(&self, store: &Store, scope: &Scope) -> Option<Vec<u8>> {
        let query: Q =
            (self.name == Q::NAME).then(|| serde_json::from_str(self.body.text()))?.ok()?;
        Some(encode(query.answer(store, scope).map_err(|error| match error {
            StoreError::HistoryPending(run_id) => Failure::HistoryPending(run_id),
            StoreError::OnlySummary(run_id) => Failure::OnlySummary(run_id),
            other => Failure::Other(other.to_string()),
        })))
    }
}

fn encode<T: Serialize>(answer: std::result::Result<T, Failure>) -> Vec<u8> {
    serde_json::to_vec(&answer).expect("answers have only string and number keys")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let answer = serde_json::from_slice(bytes);
    answer.unwrap_or_else(|cause| Err(Failure::Other(cause.to_string()))).map_err(|failure| {
        match failure {
            Failure::HistoryPending(run_id) => StoreError::HistoryPending(run_id),
            Failure::OnlySummary(run_id) => StoreError::OnlySummary(run_id),
            Failure::Other(cause) => {
                StoreError::Unavailable(format!("another node could not answer: {cause}"))
            }
        }
    })
}
