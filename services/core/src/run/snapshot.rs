//! Snapshots: a run's state as the store and the `snapshots` topic keep it.

use belay_protocol::{Json, StepError};

use super::{Ending, ImpossibleHistory, Run};
use crate::{Event, Fact};

impl Run {
    /// Encodes the run as JSON. An ended run is cut to a summary, which is all that deciding and
    /// the indexes need. Its output and its error's message are in its last event.
    pub fn snapshot(&self) -> Vec<u8> {
        let summary = self.ending.clone().map(|ending| {
            let error = ending.error.map(|error| StepError { message: String::new(), ..error });
            Self { ending: Some(Ending { output: Json::null(), error, ..ending }), ..self.clone() }
        });
        serde_json::to_vec(summary.as_ref().unwrap_or(self)).expect("a run has only plain keys")
    }

    /// Restores the output and the error of a summary from the run's last event.
    pub fn with_result(mut self, last: &Event) -> Result<Self, ImpossibleHistory> {
        match (&mut self.ending, &last.fact) {
            (Some(ending), Fact::RunEnded { output, error, .. }) if last.seq == self.seq => {
                ending.output = output.clone();
                ending.error = error.clone();
                Ok(self)
            }
            _ => Err(ImpossibleHistory::at(last)),
        }
    }
}
