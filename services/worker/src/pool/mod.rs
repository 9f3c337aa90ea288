//! A pool: the processes of one agent, and the tasks that wait for them.

mod agent_log;
mod agent_telemetry;
mod backoff;
mod code_watch;
mod deltas;
mod dispatch;
mod hold;
mod inner_steps;
mod isolation;
mod open_steps;
mod pool_metrics;
mod pooled_process;
mod remote;
mod replay_order;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use belay_protocol::{
    Attempt, Code, Control, Directive, Outcome, Quarantine, Report, StepError, Task,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::backlog::Backlog;
use crate::config::WorkerConfig;
use crate::launch::LaunchSpec;
use crate::process::ProcessEvent;
use crate::protocol::AgentMessage;
use crate::remote::Connection;
use backoff::RestartBackoff;
use code_watch::CodeWatch;
use isolation::IsolationQueue;
use pool_metrics::PoolMetrics;
use pooled_process::{PooledProcess, ProcessState};

/// An agent has this long to get ready, or its contract's timeout if that is longer.
pub(crate) const MIN_START_TIMEOUT: Duration = Duration::from_secs(10);
/// At shutdown, calls that are safe to repeat get this long to finish.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(1500);
const BATCH: usize = 1024;
/// Deadlines are checked after this many batches in a row, even if more events are waiting.
const MAX_BUSY_TURNS: u64 = 64;

/// What a pool is asked to do.
#[expect(clippy::large_enum_variant, reason = "Nearly every input is a task.")]
pub(crate) enum PoolInput {
    Task(Task),
    Control(Control),
    /// It is None if the agent no longer has a contract that says how to run it.
    Configure(Option<Box<LaunchSpec>>),
    Inspect(oneshot::Sender<PoolStatus>),
    /// A remote process joins, under the token of this name.
    Connect(Option<String>, oneshot::Sender<Option<Arc<Connection>>>),
}

/// How busy and how healthy a pool is.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct PoolStatus {
    ready_processes: usize,
    calls_in_flight: usize,
    tasks_waiting: usize,
    fails_to_start: bool,
}

pub(crate) struct Pool {
    /// The agent that it serves, or the first of an MCP server's tools.
    name: String,
    config: Arc<WorkerConfig>,
    launch: Option<LaunchSpec>,
    backlog: Backlog,
    isolation: IsolationQueue,
    processes: Vec<PooledProcess>,
    /// The gauges and the counts of crashes are labelled with the pool's name.
    metrics: PoolMetrics,
    /// Each call is counted for its own agent.
    call_metrics: HashMap<String, Arc<PoolMetrics>>,
    backoff: RestartBackoff,
    code: CodeWatch,
    start_timeout: Duration,
    /// The last number that was given to a process or a call.
    serial: u64,
    /// It is set once the worker is shutting down.
    drain_by: Option<Instant>,
    /// When the call that a rate limit holds back may start.
    postponed_until: Option<Instant>,
    events: mpsc::Sender<(u64, ProcessEvent)>,
    /// The reports to send at the end of this turn of the loop.
    reports: Vec<Report>,
    has_warned_of_no_worker: bool,
}

impl Pool {
    /// Serves until `inputs` is closed, then drains and ends every process.
    pub async fn serve(
        name: String,
        config: Arc<WorkerConfig>,
        mut inputs: mpsc::UnboundedReceiver<PoolInput>,
        reports: mpsc::Sender<impl From<Report>>,
    ) {
        let (sender, mut events) = mpsc::channel(BATCH);
        let mut pool = Self {
            backlog: Backlog::new(config.data.clone(), config.encryption.keys.clone()),
            metrics: PoolMetrics::of(&name),
            call_metrics: HashMap::default(),
            name,
            config,
            launch: None,
            isolation: IsolationQueue::default(),
            processes: Vec::new(),
            backoff: RestartBackoff::default(),
            code: CodeWatch::default(),
            start_timeout: MIN_START_TIMEOUT,
            serial: 0,
            drain_by: None,
            postponed_until: None,
            events: sender,
            reports: Vec::new(),
            has_warned_of_no_worker: false,
        };
        let mut new_inputs = Vec::new();
        let mut new_events = Vec::new();
        let mut busy_turns = 0_u64;
        while pool.drain_by.is_none() || !pool.processes.is_empty() {
            let deadline = pool.next_deadline();
            tokio::select! {
                count = inputs.recv_many(&mut new_inputs, BATCH), if pool.drain_by.is_none() => {
                    pool.drain_by = (count == 0).then(|| Instant::now() + DRAIN_TIMEOUT);
                }
                _ = events.recv_many(&mut new_events, BATCH) => {}
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
            new_inputs.drain(..).for_each(|input| pool.on_input(input));
            new_events.drain(..).for_each(|(serial, event)| pool.on_event(serial, event));
            // An answer that is already here must not be taken for a timeout. But an agent must not
            // escape its timeout by sending deltas without a pause.
            busy_turns = if events.is_empty() { 0 } else { busy_turns + 1 };
            pool.advance(busy_turns.is_multiple_of(MAX_BUSY_TURNS));
            pool.update_gauges();
            for report in pool.reports.drain(..) {
                if report.outcome.is_final() {
                    pool.isolation.note_end(&report.attempt);
                }
                let _ = reports.send(report.into()).await;
            }
        }
    }

    fn status(&self) -> PoolStatus {
        let ready = self.processes.iter().filter(|it| it.state == ProcessState::Ready);
        let ready_processes = ready.count();
        let sessions = self.processes.iter().filter_map(|it| it.session.as_ref());
        let in_sessions: usize = sessions.map(|session| session.waiting.len()).sum();
        PoolStatus {
            ready_processes,
            calls_in_flight: self.processes.iter().map(PooledProcess::load).sum(),
            tasks_waiting: self.backlog.len() + self.isolation.waiting() + in_sessions,
            fails_to_start: ready_processes == 0 && self.backoff.has_not_worked_since(),
        }
    }

    fn update_gauges(&self) {
        let status = self.status();
        let slots = self.launch.as_ref().map_or(0, |LaunchSpec { runner, .. }| {
            let processes = runner.max_sessions().unwrap_or(runner.pool.get().into());
            let processes = if runner.remote { status.ready_processes } else { processes };
            processes * usize::from(runner.concurrency.get())
        });
        self.metrics.slots.set(slots as f64);
        self.metrics.busy.set(status.calls_in_flight as f64);
        self.metrics.processes.set(self.processes.len() as f64);
        self.metrics.waiting.set(status.tasks_waiting as f64);
    }

    fn on_input(&mut self, input: PoolInput) {
        match input {
            PoolInput::Task(task) => self.on_task(task),
            PoolInput::Inspect(sender) => drop(sender.send(self.status())),
            PoolInput::Connect(owner, sender) => drop(sender.send(self.connect(owner))),
            PoolInput::Control(Control { attempt, directive }) => {
                self.on_directive(attempt, directive)
            }
            PoolInput::Configure(launch) if self.launch.as_ref() == launch.as_deref() => {}
            PoolInput::Configure(launch) => {
                self.launch = launch.map(|launch| *launch);
                self.backoff = RestartBackoff::default();
                self.processes.iter_mut().for_each(PooledProcess::retire);
            }
        }
    }

    fn on_task(&mut self, task: Task) {
        self.start_timeout = MIN_START_TIMEOUT.max(Duration::from_millis(task.timeout_ms as u64));
        // Only its owner can give a remote worker new code.
        if task.fresh && !self.is_remote() {
            self.backoff = RestartBackoff::default();
            // Other runs keep their sessions.
            let could_get_it = |process: &&mut PooledProcess| {
                process.session.as_ref().is_none_or(|it| it.run_id == task.attempt.run_id)
            };
            self.processes.iter_mut().filter(could_get_it).for_each(PooledProcess::retire);
        }
        if (self.config.watches_code || task.checks_code) && self.code.take_change() {
            tracing::info!(agent = self.name, "the agent's code has changed, so it starts anew");
            self.backoff = RestartBackoff::default();
            self.processes.iter_mut().for_each(PooledProcess::retire);
        }
        if task.quarantine == Some(Quarantine::Isolated) {
            self.isolation.hold(task);
        } else if let Some(task) = self.queue_in_session(task) {
            self.backlog.push(task);
        }
    }

    fn on_directive(&mut self, attempt: Attempt, directive: Directive) {
        let holder = self.processes.iter_mut().find(|process| process.holds(&attempt));
        match (holder, directive) {
            (Some(process), Directive::Grant { worker }) => {
                self.reports.extend(process.on_grant(&attempt, &worker));
            }
            (Some(process), Directive::Step(reply)) => {
                self.reports.extend(process.on_step_reply(&attempt, *reply));
            }
            (None, Directive::Grant { .. } | Directive::Step(_)) => {}
            (Some(process), Directive::Stop) => self.reports.extend(process.stop(&attempt)),
            (None, Directive::Stop) => {
                let task = self.isolation.remove(&attempt);
                let task = task.or_else(|| self.remove_from_session(&attempt));
                let task = task.or_else(|| self.backlog.stop(&attempt));
                self.reports.extend(task.map(|task| stopped(task.attempt)));
            }
            (_, Directive::RunWaits) => {
                let session = self.process_of(&attempt.run_id).and_then(|it| it.session.as_mut());
                session.into_iter().for_each(|session| session.is_run_waiting = true);
            }
            (_, Directive::RunEnded) => {
                self.process_of(&attempt.run_id).into_iter().for_each(PooledProcess::retire);
            }
        }
    }

    fn on_event(&mut self, serial: u64, event: ProcessEvent) {
        let Some(index) = self.processes.iter().position(|it| it.serial == serial) else { return };
        let process = &mut self.processes[index];
        match event {
            ProcessEvent::Message(message) => match message {
                AgentMessage::Ready(said) => {
                    let is_local = self.launch.iter().any(|it| it.runner.command.is_some());
                    if is_local {
                        self.code.add(said.files.iter().map(|it| self.config.project.join(it)));
                    }
                    process.on_ready();
                    self.backoff.started();
                }
                AgentMessage::Incompatible(cause) => process.fail_start(Code::Crashed.error(cause)),
                AgentMessage::Answer { id, outcome, metadata } => {
                    self.backoff.answered();
                    self.reports.extend(process.on_answer(id, outcome, metadata));
                }
                AgentMessage::NotStarted { id, fault, metadata } => {
                    let worker = self.config.worker_id.clone();
                    let outcome = Outcome::Withdrawn { worker, fault: Some(fault) };
                    self.reports.extend(process.on_answer(Some(id), outcome, metadata));
                }
                AgentMessage::Delta { id, text } => process.on_delta(id, text),
                AgentMessage::Step { id, line } => {
                    self.backoff.answered();
                    self.reports.extend(process.on_step_line(id, line));
                }
                AgentMessage::BadStep { id, error } => {
                    self.reports.extend(process.on_bad_step_line(id, error));
                }
                AgentMessage::Telemetry { id, line } => process.on_telemetry(id, line),
                AgentMessage::Stray => process.has_stray_answer = true,
                AgentMessage::Log | AgentMessage::Exited(_) => {}
            },
            ProcessEvent::Printed(line) => process.on_log_line(line),
            ProcessEvent::Unsent(attempts) => {
                self.reports
                    .extend(attempts.iter().filter_map(|attempt| process.withdraw(attempt)));
            }
            ProcessEvent::Exited { cause, log_tail } => {
                let cause = process.explain_exit(cause, &log_tail);
                let process = self.processes.swap_remove(index);
                self.on_exit(process, cause);
            }
            ProcessEvent::Leaving => process.retire(),
            ProcessEvent::Disconnected => {
                let process = self.processes.swap_remove(index);
                self.on_disconnect(process);
            }
        }
    }

    fn on_exit(&mut self, mut process: PooledProcess, cause: StepError) {
        let agent = &self.name;
        let now = Instant::now();
        let failed_start = match &process.state {
            ProcessState::Starting { .. } => {
                Some((cause.clone(), self.backoff.failed_to_start(now)))
            }
            ProcessState::NeverReady(cause) => {
                Some((cause.clone(), self.backoff.gave_up_on_start(now)))
            }
            ProcessState::Ready | ProcessState::Draining => {
                tracing::info!(agent, %cause, "an agent's process crashed");
                self.metrics.crashes.increment(1);
                self.backoff.crashed(now);
                None
            }
            ProcessState::Closing { .. } | ProcessState::Killed => None,
        };
        let orphans = process.session.take().into_iter().flat_map(|session| session.waiting);
        orphans.rev().for_each(|task| self.backlog.put_back(task));
        let suspects = process.suspects();
        let reports = process.into_reports(cause);
        // Calls that a shutdown cuts off are left unreported, and whoever takes over makes them
        // again. A suspect is reported, since silence about it would count as one more crash.
        let is_cut_by_drain = |report: &Report| {
            self.drain_by.is_some()
                && matches!(report.outcome, Outcome::Lost { .. })
                && !suspects.contains(&report.attempt)
        };
        self.reports.extend(reports.into_iter().filter(|report| !is_cut_by_drain(report)));

        if let Some((cause, fails_to_start)) = failed_start {
            tracing::info!(agent, %cause, "an agent did not start");
            self.metrics.start_failures.increment(1);
            let another_may_serve = self.processes.iter().any(PooledProcess::is_available);
            if fails_to_start && !another_may_serve && self.drain_by.is_none() && !self.is_remote()
            {
                self.fail_backlog(&cause);
            }
        }
    }

    fn fail_backlog(&mut self, cause: &StepError) {
        while let Some(Task { attempt, .. }) = self.backlog.pop() {
            self.reports.push(Report::new(attempt, Outcome::Fault(cause.clone())));
        }
    }

    /// Does all that is due after the latest inputs and events.
    fn advance(&mut self, check_deadlines: bool) {
        let now = Instant::now();
        for process in &mut self.processes {
            if let Some(drain_by) = self.drain_by {
                self.reports.extend(process.drain(drain_by <= now));
            }
            if check_deadlines {
                self.reports.extend(process.check_deadlines(now, self.start_timeout));
            }
        }
        self.postponed_until = None;
        if self.drain_by.is_none() {
            self.isolation.release().into_iter().for_each(|task| self.backlog.put_back(task));
            self.dispatch(now);
            self.start_processes(now);
            self.review_unserved_tasks();
        }
        self.processes.iter_mut().for_each(|process| process.flush(now));
    }

    fn next_deadline(&self) -> Option<Instant> {
        let processes = self.processes.iter().filter_map(|it| it.next_deadline(self.start_timeout));
        let restart = self.backoff.not_before().filter(|_| self.wants_another_process());
        let isolation =
            (self.isolation.waiting() > 0).then(|| Instant::now() + isolation::POLL_INTERVAL);
        processes
            .chain(restart)
            .chain(self.postponed_until)
            .chain(isolation)
            .chain(self.next_session_to_expire().map(|(time, _)| time))
            .chain(self.drain_by.filter(|by| *by > Instant::now()))
            .min()
    }
}

/// Reports an attempt that the orchestrator has stopped.
fn stopped(attempt: Attempt) -> Report {
    Report::new(attempt, Outcome::Lost { reason: "it was stopped".to_owned(), alone: false })
}

/// Reports a task that this worker never gave to its agent.
fn withdrawn(task: Task, config: &WorkerConfig, fault: Option<StepError>) -> Report {
    Report::new(task.attempt, Outcome::Withdrawn { worker: config.worker_id.clone(), fault })
}
