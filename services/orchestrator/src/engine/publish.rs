//! Serves the tasks of `publish` steps, so that each record is committed with its step's result.

use anyhow::Result;
use belay_core::Run;
use belay_core::publish::{Publication, PublishError};
use belay_protocol::{Outcome, Report, Task};
use metrics::counter;

use super::{BATCH_BYTES, Engine};
use crate::{Log, Outgoing, OutgoingRecord};

/// Records may take a batch past its usual size, but a loop of them must not grow it without end.
const MAX_BYTES_WITH_RECORDS: usize = 4 * BATCH_BYTES;
const TRACEPARENT: &str = "traceparent";

impl Engine {
    /// Adds a task's record to the batch, and gives its step the outcome.
    pub(super) fn publish(&mut self, task: Task, log: &mut dyn Log) -> Result<()> {
        let run_id = &task.attempt.run_id;
        let run = self.buffer.take(run_id)?;
        // A later command of this batch may have stopped the step.
        let is_awaited = |run: &&Run| run.unleased_attempts().any(|it| it == task.attempt);
        let waiting = run.as_ref().filter(is_awaited);
        let publication = waiting.map(|run| Publication::of(&task, run));
        self.buffer.put(run_id, run, &[]);
        let Some(publication) = publication else { return Ok(()) };
        let outcome = match publication.and_then(|it| self.prepare(&it, log)) {
            Ok(record) => self.stage_record(record, task.traceparent),
            Err(error) => error.into(),
        };
        self.handle(Report::new(task.attempt, outcome).into())
    }

    fn prepare(
        &self,
        publication: &Publication,
        log: &mut dyn Log,
    ) -> Result<OutgoingRecord, PublishError> {
        if self.batch_bytes() > MAX_BYTES_WITH_RECORDS {
            return Err(PublishError::Delayed("the transaction is full".to_owned()));
        }
        log.prepare(publication)
    }

    fn stage_record(&mut self, mut record: OutgoingRecord, traceparent: String) -> Outcome {
        if !record.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(TRACEPARENT)) {
            record.headers.push((TRACEPARENT.to_owned(), traceparent));
        }
        self.telemetry.count(counter!("belay_published_total", "topic" => record.topic.clone()));
        self.task_bytes += record.bytes();
        self.outgoing.push(Outgoing::Record(record));
        Publication::written()
    }
}
