//! One process of a pool, and whose fault it is when that process ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belay_protocol::{Attempt, Code, Outcome, Report, ReportMetadata, StepError, Task};
use belay_spec::units;
use tokio::time::Instant;

use super::journal::Journal;
use super::meters::Meters;
use super::stopped;
use crate::launch::Launch;
use crate::process::{Calls, Process};
use crate::{Site, protocol};

/// A claim or its grant can be lost, so it is asked for again.
const RECLAIM_AFTER: Duration = Duration::from_secs(2);
/// How long an agent has to exit once its input is closed.
const EXIT_TIME: Duration = Duration::from_millis(500);

#[derive(PartialEq)]
pub(super) enum Stage {
    Starting {
        since: Instant,
    },
    Ready,
    /// Takes no more calls, and is closed after its last.
    Retiring,
    Closing {
        by: Instant,
    },
    /// Ended on purpose.
    Ending,
    NeverReady(StepError),
}

pub(super) struct Member {
    pub serial: u64,
    pub stage: Stage,
    /// It has printed something like an answer that could not be taken as one.
    pub has_strayed: bool,
    process: Process,
    journal: Journal,
    meters: Arc<Meters>,
    calls: BTreeMap<u64, Call>,
    deadlines: BTreeSet<(Instant, u64)>,
    unwritten: Calls,
    needs_permits: bool,
    drops_calls: bool,
}

struct Call {
    task: Task,
    deadline: Instant,
    /// False while its claim is out.
    is_delivered: bool,
    /// What to report once the process is gone, if the process is being ended over this call.
    verdict: Option<Outcome>,
}

impl Member {
    pub fn new(
        serial: u64,
        process: Process,
        (journal, meters): (Journal, Arc<Meters>),
        launch: &Launch,
        site: &Site,
        now: Instant,
    ) -> Self {
        let (calls, deadlines, unwritten) = Default::default();
        Self {
            serial,
            stage: Stage::Starting { since: now },
            has_strayed: false,
            process,
            journal,
            meters,
            calls,
            deadlines,
            unwritten,
            needs_permits: site.permits.is_some(),
            drops_calls: launch.drops_calls(),
        }
    }

    pub fn load(&self) -> usize {
        self.calls.len()
    }

    pub fn has_room(&self, task: &Task, concurrency: usize) -> bool {
        let must_be_alone = |task: &Task| task.alone || task.needs_claim;
        let can_share = |held: &Call| !must_be_alone(&held.task) && !must_be_alone(task);
        self.stage == Stage::Ready
            && self.calls.len() < concurrency
            && self.calls.values().next().is_none_or(can_share)
    }

    pub fn holds(&self, attempt: &Attempt) -> bool {
        self.find(attempt).is_some()
    }

    pub fn suspects(&self) -> Vec<Attempt> {
        let tasks = self.calls.values().map(|call| &call.task);
        tasks.filter(|task| task.quarantine.is_some()).map(|task| task.attempt.clone()).collect()
    }

    fn find(&self, attempt: &Attempt) -> Option<(u64, &Call)> {
        self.calls
            .iter()
            .find(|(_, call)| call.task.attempt == *attempt)
            .map(|(id, call)| (*id, call))
    }

    pub fn ready(&mut self) {
        if matches!(self.stage, Stage::Starting { .. }) {
            self.stage = Stage::Ready;
        }
    }

    pub fn retire(&mut self) {
        match self.stage {
            Stage::Starting { .. } => self.end(Stage::Ending),
            Stage::Ready => self.stage = Stage::Retiring,
            _ => {}
        }
    }

    /// An irreversible call is always waited for, since cutting it off would leave it in doubt.
    pub fn drain(&mut self, is_overdue: bool, worker: &str) -> Option<Report> {
        self.retire();
        if let Some((&id, _)) = self.calls.iter().find(|(_, call)| !call.is_delivered) {
            return self.remove(id).map(|task| withdrawn(task, worker, None));
        }
        if is_overdue
            && !self.calls.values().any(|call| call.task.needs_claim)
            && !self.calls.is_empty()
        {
            self.end(Stage::Ending);
        }
        None
    }

    pub fn fail_start(&mut self, cause: StepError) {
        self.end(Stage::NeverReady(cause));
    }

    fn end(&mut self, stage: Stage) {
        self.stage = stage;
        self.deadlines.clear();
        self.process.end();
    }

    /// Delivers the task, or for one that is irreversible or in quarantine returns the claim to make first.
    pub fn accept(&mut self, id: u64, task: Task, now: Instant, worker: &str) -> Option<Report> {
        if !task.needs_claim && task.quarantine.is_none() {
            self.deliver(id, task, now);
            return None;
        }
        let outcome = Outcome::Claim { worker: worker.to_owned() };
        let claim = Report::new(task.attempt.clone(), outcome);
        self.insert(
            id,
            Call { task, deadline: now + RECLAIM_AFTER, is_delivered: false, verdict: None },
        );
        Some(claim)
    }

    fn deliver(&mut self, id: u64, task: Task, now: Instant) {
        protocol::write_call(&mut self.unwritten.lines, id, &task);
        self.journal.begin(id, &task);
        if self.needs_permits {
            self.unwritten.attempts.push(task.attempt.clone());
        }
        let deadline = now + Duration::from_millis(task.timeout_ms as u64);
        self.insert(id, Call { task, deadline, is_delivered: true, verdict: None });
    }

    fn insert(&mut self, id: u64, call: Call) {
        self.deadlines.insert((call.deadline, id));
        self.calls.insert(id, call);
    }

    fn remove(&mut self, id: u64) -> Option<Task> {
        let call = self.calls.remove(&id)?;
        self.deadlines.remove(&(call.deadline, id));
        Some(call.task)
    }

    pub fn give_up(&mut self, attempt: &Attempt) -> Option<Task> {
        let (id, _) = self.find(attempt)?;
        self.journal.end(id, None);
        self.remove(id)
    }

    fn take_undelivered(&mut self, attempt: &Attempt) -> Option<(u64, Task)> {
        let (id, _) = self.find(attempt).filter(|(_, call)| !call.is_delivered)?;
        Some((id, self.remove(id)?))
    }

    pub fn grant(&mut self, attempt: &Attempt, site: &Site) -> Option<Report> {
        let (id, task) = self.take_undelivered(attempt)?;
        if !site.may_start(attempt) {
            return Some(withdrawn(task, &site.worker_id, None));
        }
        self.deliver(id, task, Instant::now());
        None
    }

    /// Another worker won the claim.
    pub fn concede(&mut self, attempt: &Attempt) -> Option<Report> {
        let (_, task) = self.take_undelivered(attempt)?;
        Some(Report::new(task.attempt, Outcome::Inherited))
    }

    pub fn stop(&mut self, attempt: &Attempt) -> Option<Report> {
        if let Some((_, task)) = self.take_undelivered(attempt) {
            return Some(stopped(task));
        }
        let (id, call) = self.find(attempt)?;
        self.cut_off(id, stopped(call.task.clone()).outcome)
    }

    /// The report comes at once only from an agent that can drop one call.
    fn cut_off(&mut self, id: u64, verdict: Outcome) -> Option<Report> {
        if self.drops_calls {
            protocol::write_drop(&mut self.unwritten.lines, id);
            return self.conclude(id, verdict, None);
        }
        self.end_over(id, verdict);
        None
    }

    fn end_over(&mut self, id: u64, verdict: Outcome) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.verdict.get_or_insert(verdict);
            self.end(Stage::Ending);
        }
    }

    /// With several calls in flight, a line belongs to the one whose key it names, if any.
    pub fn hear(&mut self, line: String) {
        let mut delivered = self.calls.iter().filter(|(_, call)| call.is_delivered);
        let call = delivered
            .find(|(_, call)| self.calls.len() == 1 || names(&line, &call.task.attempt.key));
        self.journal.hear(line, call.map(|(id, call)| (*id, &call.task)));
    }

    pub fn with_last_words(&mut self, mut cause: StepError, lines: &[String]) -> StepError {
        if matches!(self.stage, Stage::Starting { .. }) && cause.message.ends_with("status 0") {
            cause.message +=
                " before it printed {\"type\":\"ready\"} (a helper's `serve` does that)";
        }
        if lines.is_empty() {
            return cause;
        }
        let words = self.journal.masked(&lines.join("\n"));
        StepError::new(
            cause.code,
            &cause.name,
            format!("{}; its last words:\n{words}", cause.message),
        )
    }

    /// The last report on a call, with what the agent printed during it.
    fn conclude(
        &mut self,
        id: u64,
        outcome: Outcome,
        mut metadata: Option<Box<ReportMetadata>>,
    ) -> Option<Report> {
        let deadline = self.calls.get(&id)?.deadline;
        let task = self.remove(id)?;
        let took = (deadline - Duration::from_millis(task.timeout_ms as u64)).elapsed();
        self.meters.call_ended(&task, took, &outcome, metadata.as_deref());
        let output = if let Outcome::Result { output } = &outcome { Some(output) } else { None };
        let log = self.journal.end(id, output);
        if !log.is_empty() {
            metadata.get_or_insert_default().log = log;
        }
        Some(Report { attempt: task.attempt, outcome, metadata })
    }

    pub fn answer(
        &mut self,
        id: Option<u64>,
        outcome: Outcome,
        metadata: Option<Box<ReportMetadata>>,
    ) -> Option<Report> {
        let only_call = self.calls.keys().next().filter(|_| self.calls.len() == 1).copied();
        let id = id.or(only_call)?;
        let call = self.calls.get(&id).filter(|call| call.is_delivered)?;
        match outcome {
            // The agent may still be at work, as after a checkpoint that was too large.
            Outcome::Fault(ref error) if error.is(Code::TooLarge) => {
                self.end_over(id, outcome);
                None
            }
            _ if call.verdict.as_ref().is_some_and(is_too_large) => None,
            _ if outcome.is_final() => self.conclude(id, outcome, metadata),
            _ => Some(Report::new(call.task.attempt.clone(), outcome)),
        }
    }

    pub fn next_deadline(&self, start_time: Duration) -> Option<Instant> {
        match self.stage {
            Stage::Starting { since } => Some(since + start_time),
            Stage::Closing { by } => Some(by),
            _ => self.deadlines.first().map(|(deadline, _)| *deadline),
        }
    }

    pub fn check_deadlines(
        &mut self,
        now: Instant,
        start_time: Duration,
        worker: &str,
    ) -> Option<Report> {
        self.next_deadline(start_time).filter(|deadline| *deadline <= now)?;
        match (&self.stage, self.deadlines.first().copied()) {
            (Stage::Starting { .. }, _) => self.fail_start(Code::Timeout.error(format!(
                "the agent did not print {{\"type\":\"ready\"}} and flush it within {}s",
                start_time.as_secs()
            ))),
            (_, Some((_, id))) if self.calls[&id].is_delivered => {
                let hint = if self.has_strayed {
                    "; a result must start its own line, and echo the call's `id` as it came"
                } else {
                    ""
                };
                let limit = units::Duration { ms: self.calls[&id].task.timeout_ms };
                let timeout = Code::Timeout.error(format!("no answer within {limit}{hint}"));
                return self.cut_off(id, Outcome::Fault(timeout));
            }
            (_, Some((_, id))) => {
                return self.remove(id).and_then(|task| self.accept(id, task, now, worker));
            }
            (_, None) => self.end(Stage::Ending),
        }
        None
    }

    /// Sends the new calls in one write.
    pub fn flush(&mut self, now: Instant) {
        if !self.unwritten.lines.is_empty() {
            self.process.write(std::mem::take(&mut self.unwritten));
        }
        if self.stage == Stage::Retiring && self.calls.is_empty() {
            self.process.close();
            self.stage = Stage::Closing { by: now + EXIT_TIME };
        }
    }

    /// The process is gone: a report for each call that it had.
    pub fn settle(mut self, cause: StepError, worker: &str) -> Vec<Report> {
        let otherwise = match (&self.stage, self.calls.len()) {
            (Stage::Ending, _) => {
                Outcome::Lost { reason: "its process was ended".to_owned(), alone: false }
            }
            (_, 1) => Outcome::Fault(cause.clone()),
            // Any of them may have done it, so each is tried again by itself.
            _ => Outcome::Lost { reason: cause.message.clone(), alone: true },
        };
        let ids: Vec<_> = self.calls.keys().copied().collect();
        let report = |id| match self.calls.get(&id)? {
            Call { is_delivered: true, verdict, .. } => {
                self.conclude(id, verdict.as_ref().unwrap_or(&otherwise).clone(), None)
            }
            _ => Some(withdrawn(self.remove(id)?, worker, Some(cause.clone()))),
        };
        ids.into_iter().filter_map(report).collect()
    }
}

pub(super) fn withdrawn(task: Task, worker: &str, fault: Option<StepError>) -> Report {
    Report::new(task.attempt, Outcome::Withdrawn { worker: worker.to_owned(), fault })
}

/// One key can be the start of another.
fn names(line: &str, key: &str) -> bool {
    let mut rests = line.match_indices(key).map(|(at, _)| &line[at + key.len()..]);
    rests.any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}

fn is_too_large(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Fault(error) if error.is(Code::TooLarge))
}
