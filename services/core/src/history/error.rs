//! Why a history cannot answer a question.

/// A view was asked for a part of a run that does not exist, or the events do not form a run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum HistoryError {
    #[error("run `{run_id}` has not been in a state `{state}`; {suggestion}")]
    NoSuchState { run_id: String, state: String, suggestion: String },
    #[error("run `{run_id}` has had visits 1 to {last} to `{state}`")]
    NoSuchVisit { run_id: String, state: String, last: u32 },
    #[error("run `{run_id}` has events 1 to {last}")]
    NoSuchEvent { run_id: String, last: usize },
    #[error("the run's history cannot be read")]
    Unreadable,
}
