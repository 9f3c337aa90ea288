//! One process of a pool, the calls that it holds, and which of them is to blame when it ends.

mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belay_protocol::{Attempt, Code, Outcome, Report, ReportMetadata, StepError, Task};
use belay_spec::units;
use tokio::time::Instant;

use super::agent_log::AgentLog;
use super::deltas::DeltaWriter;
use super::inner_steps::InnerSteps;
use super::pool_metrics::PoolMetrics;
use super::sessions::Session;
use super::{stopped, withdrawn};
use crate::config::WorkerConfig;
use crate::launch::LaunchSpec;
use crate::process::{Calls, Process};
use crate::protocol;

/// A claim or its grant can be lost, so the claim is sent again after this long.
const RECLAIM_AFTER: Duration = Duration::from_secs(2);
/// How long an agent has to exit once its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// Where a process is in its life.
#[derive(PartialEq)]
pub(super) enum ProcessState {
    Starting {
        since: Instant,
    },
    Ready,
    /// It takes no more calls, and is closed after its last.
    Draining,
    /// Its input is closed, and it is killed unless it exits in time.
    Closing {
        by: Instant,
    },
    /// It is being killed on purpose.
    Killed,
    /// It is being killed because it did not become ready.
    NeverReady(StepError),
}

/// An agent's process with the calls that the pool has given it.
pub(super) struct PooledProcess {
    /// Tells this process's events from those of the pool's others.
    pub serial: u64,
    pub state: ProcessState,
    /// It has printed something like an answer that could not be taken as one.
    pub has_stray_answer: bool,
    /// It is set once the process belongs to one run.
    pub session: Option<Session>,
    process: Process,
    config: Arc<WorkerConfig>,
    log: AgentLog,
    /// They are boxed, since the map moves its entries about as calls come and go.
    calls: BTreeMap<u64, Box<HeldCall>>,
    deadlines: BTreeSet<(Instant, u64)>,
    unwritten: Calls,
    drops_calls: bool,
    is_remote: bool,
    concurrency: u16,
    /// The hash of the agent's code as it was when the process started.
    code_hash: Option<u32>,
}

struct HeldCall {
    task: Task,
    metrics: Arc<PoolMetrics>,
    /// When the call times out, or before its delivery, when to send its claim again.
    deadline: Instant,
    /// It is false while the call waits for its claim to be granted.
    is_delivered: bool,
    /// What to report once the process is gone, if the process is being killed because of this call.
    outcome_on_exit: Option<Outcome>,
    deltas: DeltaWriter,
    delivered_at: Instant,
    /// It is set once the call has inner steps, on record or its own.
    steps: Option<Box<InnerSteps>>,
    /// The agent has been told to stop, so any answer ends the call with `outcome_on_exit`.
    is_abandoned: bool,
}

impl PooledProcess {
    pub fn new(
        serial: u64,
        process: Process,
        agent: &str,
        launch: &LaunchSpec,
        config: Arc<WorkerConfig>,
        code_hash: Option<u32>,
    ) -> Self {
        Self {
            serial,
            state: ProcessState::Starting { since: Instant::now() },
            has_stray_answer: false,
            session: None,
            process,
            config,
            log: AgentLog::new(agent),
            calls: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            unwritten: Calls::default(),
            drops_calls: launch.drops_calls(),
            is_remote: launch.runner.remote,
            concurrency: launch.runner.concurrency.get(),
            code_hash,
        }
    }

    /// How many calls it holds.
    pub fn load(&self) -> usize {
        self.calls.len()
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state, ProcessState::Starting { .. })
    }

    /// Whether it is ready, and belongs to no run.
    pub fn is_available(&self) -> bool {
        self.state == ProcessState::Ready && self.session.is_none()
    }

    /// Its session, unless the process is on its way out.
    pub fn live_session(&self) -> Option<&Session> {
        self.session.as_ref().filter(|_| self.state == ProcessState::Ready)
    }

    /// Whether it can take this task now.
    pub fn has_room(&self, task: &Task, concurrency: usize) -> bool {
        let must_be_alone = |task: &Task| task.alone || task.needs_claim;
        let can_share = |held: &HeldCall| !must_be_alone(&held.task) && !must_be_alone(task);
        self.state == ProcessState::Ready
            && self.calls.len() < concurrency
            && self.calls.values().next().is_none_or(|held| can_share(held))
    }

    pub fn holds(&self, attempt: &Attempt) -> bool {
        self.find(attempt).is_some()
    }

    /// The attempts that it holds which are suspected of crashing workers.
    pub fn suspects(&self) -> Vec<Attempt> {
        let tasks = self.calls.values().map(|call| &call.task);
        tasks.filter(|task| task.quarantine.is_some()).map(|task| task.attempt.clone()).collect()
    }

    fn find(&self, attempt: &Attempt) -> Option<(u64, &HeldCall)> {
        let mut calls = self.calls.iter().map(|(id, call)| (*id, &**call));
        calls.find(|(_, call)| call.task.attempt == *attempt)
    }

    pub fn on_ready(&mut self) {
        if self.is_starting() {
            self.state = ProcessState::Ready;
        }
    }

    /// Has the process exit once it has finished the calls that it holds.
    pub fn retire(&mut self) {
        match self.state {
            ProcessState::Starting { .. } => self.kill(ProcessState::Killed),
            ProcessState::Ready => self.state = ProcessState::Draining,
            _ => {}
        }
    }

    /// Takes one step towards the worker's shutdown. An irreversible call is always waited for,
    /// since cutting it off would leave it in doubt.
    pub fn drain(&mut self, is_overdue: bool) -> Option<Report> {
        self.retire();
        if let Some((&id, _)) = self.calls.iter().find(|(_, call)| !call.is_delivered) {
            return self.remove(id).map(|call| withdrawn(call.task, &self.config, None));
        }
        let must_finish = |call: &HeldCall| {
            call.task.needs_claim || call.steps.iter().any(|it| it.is_irreversible_running())
        };
        if is_overdue
            && !self.calls.values().any(|call| must_finish(call))
            && !self.calls.is_empty()
        {
            self.suspend_calls_on_exit();
            self.kill(ProcessState::Killed);
        }
        None
    }

    /// Kills a process that will not become ready.
    pub fn fail_start(&mut self, cause: StepError) {
        self.kill(ProcessState::NeverReady(cause));
    }

    fn kill(&mut self, state: ProcessState) {
        self.state = state;
        self.deadlines.clear();
        self.process.kill();
    }

    /// Delivers the task. For one that is irreversible or in quarantine, it returns the claim
    /// that must be granted first.
    pub fn accept(&mut self, id: u64, task: Task, metrics: Arc<PoolMetrics>) -> Option<Report> {
        let now = Instant::now();
        let call = Box::new(HeldCall {
            task,
            metrics,
            deadline: now,
            is_delivered: false,
            outcome_on_exit: None,
            deltas: DeltaWriter::default(),
            delivered_at: now,
            steps: None,
            is_abandoned: false,
        });
        if call.task.needs_claim || call.task.quarantine.is_some() {
            return Some(self.claim(id, call));
        }
        self.deliver(id, call, now);
        None
    }

    fn claim(&mut self, id: u64, mut call: Box<HeldCall>) -> Report {
        let outcome = Outcome::Claim { worker: self.config.worker_id.clone() };
        let claim = Report::new(call.task.attempt.clone(), outcome);
        call.deadline = Instant::now() + RECLAIM_AFTER;
        self.insert(id, call);
        claim
    }

    fn deliver(&mut self, id: u64, mut call: Box<HeldCall>, now: Instant) {
        protocol::write_call(&mut self.unwritten.lines, id, &call.task, self.concurrency);
        self.log.begin(id, &call.task);
        if self.config.start_deadlines.is_some() || self.is_remote {
            self.unwritten.attempts.push(call.task.attempt.clone());
        }
        let has_record = call.task.recorded_steps.as_ref().is_some_and(|it| !it.is_empty());
        call.steps = has_record.then(|| Box::new(InnerSteps::new(&call.task, now)));
        call.is_delivered = true;
        call.delivered_at = now;
        call.deadline = now + Duration::from_millis(call.task.timeout_ms as u64);
        self.insert(id, call);
    }

    fn insert(&mut self, id: u64, call: Box<HeldCall>) {
        self.deadlines.insert((call.deadline, id));
        self.calls.insert(id, call);
    }

    fn remove(&mut self, id: u64) -> Option<Box<HeldCall>> {
        let call = self.calls.remove(&id)?;
        self.deadlines.remove(&(call.deadline, id));
        if let Some(session) = &mut self.session {
            session.used_at = Instant::now();
        }
        Some(call)
    }

    /// Gives back a call that was never written to the agent.
    pub fn withdraw(&mut self, attempt: &Attempt) -> Option<Report> {
        let (id, _) = self.find(attempt)?;
        self.log.end(id, None);
        self.remove(id).map(|call| withdrawn(call.task, &self.config, None))
    }

    fn take_undelivered(&mut self, attempt: &Attempt) -> Option<(u64, Box<HeldCall>)> {
        let (id, _) = self.find(attempt).filter(|(_, call)| !call.is_delivered)?;
        Some((id, self.remove(id)?))
    }

    /// Delivers a call whose claim this worker has won, or gives it up if another worker has.
    pub fn on_grant(&mut self, attempt: &Attempt, winner: &str) -> Option<Report> {
        let (id, call) = self.take_undelivered(attempt)?;
        if winner != self.config.worker_id {
            return Some(Report::new(call.task.attempt, Outcome::Inherited));
        }
        if !self.config.may_start(attempt) {
            return Some(withdrawn(call.task, &self.config, None));
        }
        self.deliver(id, call, Instant::now());
        None
    }

    /// Stops a call on the orchestrator's order.
    pub fn stop(&mut self, attempt: &Attempt) -> Option<Report> {
        if let Some((_, call)) = self.take_undelivered(attempt) {
            return Some(stopped(call.task.attempt));
        }
        let (id, _) = self.find(attempt)?;
        self.abort(id, stopped(attempt.clone()).outcome)
    }

    /// Only an agent that can drop one call gives its report at once. Any other is killed first.
    fn abort(&mut self, id: u64, outcome: Outcome) -> Option<Report> {
        if self.drops_calls {
            protocol::write_drop(&mut self.unwritten.lines, id);
            return self.finish(id, outcome, None);
        }
        self.kill_because_of(id, outcome);
        None
    }

    fn kill_because_of(&mut self, id: u64, outcome: Outcome) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.outcome_on_exit.get_or_insert(outcome);
            self.kill(ProcessState::Killed);
        }
    }

    /// With several calls in flight, a line belongs to the one whose key it names, if any.
    pub fn on_log_line(&mut self, line: String) {
        let mut delivered = self.calls.iter().filter(|(_, call)| call.is_delivered);
        let call = delivered
            .find(|(_, call)| self.calls.len() == 1 || names_key(&line, &call.task.attempt.key));
        self.log.append(line, call.map(|(id, call)| (*id, &call.task)));
    }

    /// Adds the end of the agent's log to the cause of its exit.
    pub fn explain_exit(&mut self, mut cause: StepError, log_tail: &[String]) -> StepError {
        if self.is_starting() && cause.message.ends_with("status 0") {
            cause.message +=
                " before it printed {\"type\":\"ready\"} (a helper's `serve` does that)";
        }
        if log_tail.is_empty() {
            return cause;
        }
        let lines = self.log.masked(&log_tail.join("\n"));
        let message = format!("{}; its last words:\n{lines}", cause.message);
        StepError::new(cause.code, &cause.name, message)
    }

    /// Makes the final report on a call, with what the agent printed during it.
    fn finish(
        &mut self,
        id: u64,
        outcome: Outcome,
        mut metadata: Option<Box<ReportMetadata>>,
    ) -> Option<Report> {
        let HeldCall { task, metrics, delivered_at, mut deltas, .. } = *self.remove(id)?;
        let took = delivered_at.elapsed();
        metrics.call_ended(&task, took, &outcome, metadata.as_deref());
        let output = if let Outcome::Result { output } = &outcome { Some(output) } else { None };
        deltas.close(output.is_some(), &task, &self.config);
        let log = self.log.end(id, output);
        if !log.is_empty() {
            metadata.get_or_insert_default().log = log;
        }
        if output.is_some() && self.code_hash.is_some() {
            metadata.get_or_insert_default().code_hash = self.code_hash;
        }
        Some(Report { attempt: task.attempt, outcome, metadata })
    }

    /// The delivered call that a message is about. Without an id, that can only be a lone call.
    fn addressed(&self, id: Option<u64>) -> Option<u64> {
        let only_call = self.calls.keys().next().filter(|_| self.calls.len() == 1).copied();
        id.or(only_call).filter(|id| self.calls.get(id).is_some_and(|call| call.is_delivered))
    }

    /// Takes a result, an error or a checkpoint from the agent.
    pub fn on_answer(
        &mut self,
        id: Option<u64>,
        outcome: Outcome,
        metadata: Option<Box<ReportMetadata>>,
    ) -> Option<Report> {
        let id = self.addressed(id)?;
        let call = &self.calls[&id];
        let is_result = matches!(outcome, Outcome::Result { .. });
        let divergence =
            call.steps.as_ref().filter(|_| is_result).and_then(|it| it.check_result().err());
        let outcome = match call.outcome_on_exit.as_ref().filter(|_| call.is_abandoned) {
            Some(abandonment) if outcome.is_final() => abandonment.clone(),
            _ => divergence.unwrap_or(outcome),
        };
        match outcome {
            // The agent may still be at work, as after a checkpoint that was too large.
            _ if is_too_large(&outcome) => {
                self.kill_because_of(id, outcome);
                None
            }
            _ if call.outcome_on_exit.as_ref().is_some_and(is_too_large) => None,
            _ if outcome.is_final() => self.finish(id, outcome, metadata),
            _ => Some(Report::new(call.task.attempt.clone(), outcome)),
        }
    }

    /// Passes on a piece of a call's text.
    pub fn on_delta(&mut self, id: Option<u64>, text: Option<String>) {
        if let Some(call) = self.addressed(id).and_then(|id| self.calls.get_mut(&id)) {
            call.deltas.write(text, &call.task, &self.config);
        }
    }

    /// When [`Self::check_deadlines`] next has something to do.
    pub fn next_deadline(&self, start_timeout: Duration) -> Option<Instant> {
        match self.state {
            ProcessState::Starting { since } => Some(since + start_timeout),
            ProcessState::Closing { by } => Some(by),
            _ => self.deadlines.first().map(|(deadline, _)| *deadline),
        }
    }

    /// Acts on the earliest deadline, if it has passed.
    pub fn check_deadlines(&mut self, now: Instant, start_timeout: Duration) -> Option<Report> {
        self.next_deadline(start_timeout).filter(|deadline| *deadline <= now)?;
        match (&self.state, self.deadlines.first().copied()) {
            (ProcessState::Starting { .. }, _) => self.fail_start(Code::Timeout.error(format!(
                "the agent did not print {{\"type\":\"ready\"}} and flush it within {}s",
                start_timeout.as_secs()
            ))),
            (_, Some((_, id))) if self.calls[&id].steps.is_some() => {
                return self.on_steps_due(id, now);
            }
            (_, Some((_, id))) if self.calls[&id].is_delivered => return self.time_out(id),
            (_, Some((_, id))) => return self.remove(id).map(|call| self.claim(id, call)),
            (_, None) => self.kill(ProcessState::Killed),
        }
        None
    }

    fn time_out(&mut self, id: u64) -> Option<Report> {
        let hint = if self.has_stray_answer {
            "; a result must start its own line, and echo the call's `id` as it came"
        } else {
            ""
        };
        let limit = units::Duration { ms: self.calls[&id].task.timeout_ms };
        let timeout = Code::Timeout.error(format!("no answer within {limit}{hint}"));
        self.abort(id, Outcome::Fault(timeout))
    }

    /// Sends the new calls in one write, and closes a draining process that has none left.
    pub fn flush(&mut self, now: Instant) {
        if !self.unwritten.lines.is_empty() {
            self.process.write(std::mem::take(&mut self.unwritten));
        }
        if self.state == ProcessState::Draining && self.calls.is_empty() {
            self.process.close();
            self.state = ProcessState::Closing { by: now + EXIT_TIMEOUT };
        }
    }

    /// Makes a report for each call of a remote process that is out of reach. No call is to blame.
    pub fn into_reports_of_disconnect(self) -> Vec<Report> {
        let outcome = match self.state {
            ProcessState::Killed => ended_on_purpose(),
            _ => Outcome::LeaseExpired,
        };
        self.report_all(outcome, None)
    }

    /// Makes a report for each call that the process held when it exited.
    pub fn into_reports(self, cause: StepError) -> Vec<Report> {
        let otherwise = match (&self.state, self.calls.len()) {
            (ProcessState::Killed, _) => ended_on_purpose(),
            (_, 1) => Outcome::Fault(cause.clone()),
            // Any of them may have caused the crash, so each is tried again by itself.
            _ => Outcome::Lost { reason: cause.message.clone(), alone: true },
        };
        self.report_all(otherwise, Some(cause))
    }

    /// Reports each delivered call with its own outcome or `otherwise`, and withdraws the rest.
    fn report_all(mut self, otherwise: Outcome, fault: Option<StepError>) -> Vec<Report> {
        let ids: Vec<_> = self.calls.keys().copied().collect();
        let report = |id| match &**self.calls.get(&id)? {
            HeldCall { is_delivered: true, outcome_on_exit, .. } => {
                self.finish(id, outcome_on_exit.as_ref().unwrap_or(&otherwise).clone(), None)
            }
            _ => Some(withdrawn(self.remove(id)?.task, &self.config, fault.clone())),
        };
        ids.into_iter().filter_map(report).collect()
    }
}

fn ended_on_purpose() -> Outcome {
    Outcome::Lost { reason: "its process was ended".to_owned(), alone: false }
}

/// One key can be the start of another, so a key counts only if no digit follows it.
fn names_key(line: &str, key: &str) -> bool {
    let mut rests = line.match_indices(key).map(|(at, _)| &line[at + key.len()..]);
    rests.any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}

fn is_too_large(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Fault(error) if error.is(Code::TooLarge))
}
