//! Numbers the deltas of one call, and hands them to the worker's sink.

use belay_protocol::Task;
use belay_protocol::delta::{Delta, TextStatus};

use crate::config::WorkerConfig;

/// How much text one call has sent.
#[derive(Default)]
pub(super) struct DeltaWriter {
    /// It is None until the first delta.
    sent_bytes: Option<usize>,
    is_closed: bool,
}

impl DeltaWriter {
    /// Sends a piece of text. None stands for one that could not be read, which ends the text.
    pub fn write(&mut self, text: Option<String>, task: &Task, config: &WorkerConfig) {
        let status = if text.is_some() { TextStatus::Open } else { TextStatus::Truncated };
        self.send(text.unwrap_or_default(), status, task, config);
    }

    /// Tells readers that the call has ended, if it has sent any text.
    pub fn close(&mut self, has_result: bool, task: &Task, config: &WorkerConfig) {
        if self.sent_bytes.is_some() {
            let status = if has_result { TextStatus::Complete } else { TextStatus::Abandoned };
            self.send(String::new(), status, task, config);
        }
    }

    fn send(&mut self, text: String, status: TextStatus, task: &Task, config: &WorkerConfig) {
        let (Some(position), Some(sink), false) = (task.stream, &config.deltas, self.is_closed)
        else {
            return;
        };
        let offset = self.sent_bytes.unwrap_or(0);
        self.sent_bytes = Some(offset + text.len());
        self.is_closed = status != TextStatus::Open;
        sink.publish(Delta {
            run_id: task.attempt.run_id.clone(),
            position,
            agent: task.attempt.agent.clone(),
            attempt: task.attempt.number,
            offset,
            text,
            status,
        });
    }
}
