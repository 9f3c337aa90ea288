//! Gives a replay the reports that were recorded.

use belay_protocol::{Code, StepError};

use crate::decide::Decider;
use crate::decide::report::BELAY_STOPPED;
use crate::{Fact, StepId};

impl Decider<'_> {
    /// Checks a recorded output against today's contract, and looks up an error code in it.
    pub(super) fn replay_report(&mut self, step: StepId, recorded: &Fact) {
        match recorded.clone() {
            Fact::StepSucceeded { output, .. } => self.take_result(step, output, None, None),
            Fact::AttemptFailed { output, .. } if !output.is_null() => {
                self.take_result(step, output, None, None)
            }
            Fact::AttemptFailed { error, output, .. } => {
                let agent = self.agent(&self.call(step).agent);
                // A call with inner steps may have failed with the error of another contract.
                let own = own_code(&error).filter(|_| self.call(step).inner.is_none());
                let own = own.filter(|_| self.call(step).local().is_none());
                let error = own.map_or(error.clone(), |(code, text)| agent.error(code, text));
                let is_cut_off = error.message.ends_with(BELAY_STOPPED);
                self.emit(step, Fact::AttemptFailed { step, error, output });
                self.touched.retain(|_| !is_cut_off);
            }
            // As in the recorded run, nothing is started again until a wake.
            Fact::AttemptLost { reason, alone, how, .. } if reason == BELAY_STOPPED => {
                self.record(Fact::AttemptLost { step, reason, alone, how })
            }
            Fact::AttemptLost { reason, alone, how, .. } => {
                self.emit(step, Fact::AttemptLost { step, reason, alone, how })
            }
            Fact::AttemptLeased { worker, claim, .. } => {
                self.emit(step, Fact::AttemptLeased { step, worker, claim })
            }
            Fact::WorkerLost { had_started, .. } => {
                self.record(Fact::WorkerLost { step, had_started })
            }
            Fact::ReportArrivedLate { .. } => self.record(Fact::ReportArrivedLate { step }),
            Fact::TokensSpent { spend, .. } => self.record(Fact::TokensSpent { step, spend }),
            Fact::WorkspaceChanged { changes, .. } => {
                self.record(Fact::WorkspaceChanged { step, changes })
            }
            Fact::CheckpointSaved { .. } => self.touched.extend(self.run.lineage(step)),
            _ => {}
        }
    }
}

/// Recovers the code and the message that the agent itself gave. The event keeps an undeclared code
/// only inside its message.
fn own_code(error: &StepError) -> Option<(i64, &str)> {
    if error.code < Code::FIRST {
        return Some((error.code, &error.message));
    }
    let undeclared =
        error.message.strip_prefix("undeclared code ").filter(|_| error.is(Code::Unknown));
    let (code, message) = undeclared?.split_once(": ")?;
    Some((code.parse().ok()?, message))
}
