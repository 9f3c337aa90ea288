//! The processes of one agent, and the calls that they hold.

mod isolation;
mod journal;
mod member;
mod meters;
mod restarts;

use std::sync::Arc;
use std::time::Duration;

use belay_protocol::{
    Attempt, Code, Control, Directive, Outcome, Quarantine, Report, StepError, Task,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::Site;
use crate::backlog::Backlog;
use crate::launch::Launch;
use crate::process::{News, Process, Reporter};
use crate::protocol::Said;
use isolation::Isolation;
use journal::Journal;
use member::{Member, Stage, withdrawn};
use meters::Meters;
use restarts::Restarts;

/// An agent has this long to get ready, or its contract's timeout if that is longer.
pub(crate) const LEAST_START_TIME: Duration = Duration::from_secs(10);
/// At shutdown, calls that are safe to repeat get this long to finish.
const DRAIN_TIME: Duration = Duration::from_millis(1500);
const BATCH: usize = 1024;

pub(crate) enum Input {
    Task(Task),
    Control(Control),
    /// None if the agent no longer has a contract that says how to run it.
    Configure(Option<Box<Launch>>),
    Inspect(oneshot::Sender<PoolStatus>),
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct PoolStatus {
    ready_processes: usize,
    calls_in_flight: usize,
    tasks_waiting: usize,
    fails_to_start: bool,
}

pub(crate) struct Pool {
    agent: String,
    site: Arc<Site>,
    launch: Option<Launch>,
    backlog: Backlog,
    isolation: Isolation,
    members: Vec<Member>,
    meters: Arc<Meters>,
    restarts: Restarts,
    start_time: Duration,
    /// Numbers both processes and calls.
    serial: u64,
    drain_by: Option<Instant>,
    news: mpsc::Sender<(u64, News)>,
    reports: Vec<Report>,
}

impl Pool {
    /// Serves until `inputs` is closed, then drains and ends every process.
    pub async fn serve(
        agent: String,
        site: Arc<Site>,
        mut inputs: mpsc::UnboundedReceiver<Input>,
        reports: mpsc::Sender<impl From<Report>>,
    ) {
        let (sender, mut news) = mpsc::channel(BATCH);
        let mut pool = Self {
            backlog: Backlog::new(site.data.clone(), site.encryption.keys.clone()),
            meters: Arc::new(Meters::of(&agent)),
            agent,
            site,
            launch: None,
            isolation: Isolation::default(),
            members: Vec::new(),
            restarts: Restarts::default(),
            start_time: LEAST_START_TIME,
            serial: 0,
            drain_by: None,
            news: sender,
            reports: Vec::new(),
        };
        let mut new_inputs = Vec::new();
        let mut new_news = Vec::new();
        while pool.drain_by.is_none() || !pool.members.is_empty() {
            let deadline = pool.next_deadline();
            tokio::select! {
                count = inputs.recv_many(&mut new_inputs, BATCH), if pool.drain_by.is_none() => {
                    pool.drain_by = (count == 0).then(|| Instant::now() + DRAIN_TIME);
                }
                _ = news.recv_many(&mut new_news, BATCH) => {}
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
            new_inputs.drain(..).for_each(|input| pool.take(input));
            new_news.drain(..).for_each(|(serial, news)| pool.hear(serial, news));
            // An answer that is already here must not be taken for a timeout.
            pool.advance(news.is_empty());
            pool.measure();
            for report in pool.reports.drain(..) {
                if report.outcome.is_final() {
                    pool.isolation.note_end(&report.attempt);
                }
                let _ = reports.send(report.into()).await;
            }
        }
    }

    fn measure(&self) {
        let Meters { waiting, processes, slots, busy, .. } = &*self.meters;
        let runner = self.launch.as_ref().map(|launch| &launch.runner);
        slots.set(
            runner.map_or(0.0, |it| f64::from(it.pool.get()) * f64::from(it.concurrency.get())),
        );
        busy.set(self.members.iter().map(Member::load).sum::<usize>() as f64);
        processes.set(self.members.len() as f64);
        waiting.set((self.backlog.len() + self.isolation.waiting()) as f64);
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Task(task) => {
                self.start_time =
                    LEAST_START_TIME.max(Duration::from_millis(task.timeout_ms as u64));
                if task.fresh {
                    self.restarts = Restarts::default();
                    self.members.iter_mut().for_each(Member::retire);
                }
                match task.quarantine {
                    Some(Quarantine::Isolated) => self.isolation.hold(task),
                    _ => self.backlog.push(task),
                }
            }
            Input::Inspect(asker) => drop(asker.send(PoolStatus {
                ready_processes: self.members.iter().filter(|it| it.stage == Stage::Ready).count(),
                calls_in_flight: self.members.iter().map(Member::load).sum(),
                tasks_waiting: self.backlog.len() + self.isolation.waiting(),
                fails_to_start: self.restarts.is_hopeless(),
            })),
            Input::Control(Control { attempt, directive }) => self.obey(attempt, directive),
            Input::Configure(launch) if self.launch.as_ref() == launch.as_deref() => {}
            Input::Configure(launch) => {
                self.launch = launch.map(|launch| *launch);
                self.restarts = Restarts::default();
                self.members.iter_mut().for_each(Member::retire);
            }
        }
    }

    fn obey(&mut self, attempt: Attempt, directive: Directive) {
        let holder = self.members.iter_mut().find(|member| member.holds(&attempt));
        match (holder, directive) {
            (Some(member), Directive::Grant { worker }) if worker == self.site.worker_id => {
                self.reports.extend(member.grant(&attempt, &self.site))
            }
            (Some(member), Directive::Grant { .. }) => {
                self.reports.extend(member.concede(&attempt))
            }
            (Some(member), Directive::Stop) => self.reports.extend(member.stop(&attempt)),
            (None, Directive::Stop) => {
                let task = self.isolation.remove(&attempt).or_else(|| self.backlog.stop(&attempt));
                self.reports.extend(task.map(stopped));
            }
            (None, Directive::Grant { .. }) => {}
        }
    }

    fn hear(&mut self, serial: u64, news: News) {
        let Some(index) = self.members.iter().position(|member| member.serial == serial) else {
            return;
        };
        let member = &mut self.members[index];
        match news {
            News::Said(Said::Ready) => {
                member.ready();
                self.restarts.started();
            }
            News::Said(Said::Incompatible(cause)) => member.fail_start(Code::Crashed.error(cause)),
            News::Said(Said::About { id, outcome, metadata }) => {
                self.restarts.answered();
                self.reports.extend(member.answer(id, outcome, metadata));
            }
            News::Printed(line) => member.hear(line),
            News::Said(Said::Stray) => member.has_strayed = true,
            News::Said(Said::Log | Said::Delta | Said::Exited(_)) => {}
            News::Unsent(attempts) => {
                let unsent = attempts.iter().filter_map(|attempt| member.give_up(attempt));
                self.reports.extend(unsent.map(|task| withdrawn(task, &self.site.worker_id, None)));
            }
            News::Gone { cause, last_words } => {
                let cause = member.with_last_words(cause, &last_words);
                let member = self.members.swap_remove(index);
                self.bury(member, cause);
            }
        }
    }

    fn bury(&mut self, member: Member, cause: StepError) {
        let agent = &self.agent;
        let now = Instant::now();
        let failed_start = match &member.stage {
            Stage::Starting { .. } => Some((cause.clone(), self.restarts.failed_to_start(now))),
            Stage::NeverReady(cause) => Some((cause.clone(), self.restarts.gave_up_on_start(now))),
            Stage::Ready | Stage::Retiring => {
                tracing::info!(agent, %cause, "an agent's process crashed");
                self.meters.crashes.increment(1);
                self.restarts.crashed(now);
                None
            }
            Stage::Closing { .. } | Stage::Ending => None,
        };
        let suspects = member.suspects();
        let reports = member.settle(cause, &self.site.worker_id);
        // At shutdown they are left unreported, and whoever takes over makes them again. Silence
        // about a suspect would count as one more crash.
        let is_cut_by_drain = |report: &Report| {
            self.drain_by.is_some()
                && matches!(report.outcome, Outcome::Lost { .. })
                && !suspects.contains(&report.attempt)
        };
        self.reports.extend(reports.into_iter().filter(|report| !is_cut_by_drain(report)));

        if let Some((cause, is_hopeless)) = failed_start {
            tracing::info!(agent, %cause, "an agent did not start");
            self.meters.start_failures.increment(1);
            let another_may_serve = self.members.iter().any(|member| member.stage == Stage::Ready);
            if is_hopeless && !another_may_serve && self.drain_by.is_none() {
                self.fail_backlog(&cause);
            }
        }
    }

    fn fail_backlog(&mut self, cause: &StepError) {
        while let Some(Task { attempt, .. }) = self.backlog.pop() {
            self.reports.push(Report::new(attempt, Outcome::Fault(cause.clone())));
        }
    }

    fn advance(&mut self, check_deadlines: bool) {
        let now = Instant::now();
        for member in &mut self.members {
            if let Some(drain_by) = self.drain_by {
                self.reports.extend(member.drain(drain_by <= now, &self.site.worker_id));
            }
            if check_deadlines {
                self.reports.extend(member.check_deadlines(
                    now,
                    self.start_time,
                    &self.site.worker_id,
                ));
            }
        }
        if self.drain_by.is_none() {
            self.isolation.release().into_iter().for_each(|task| self.backlog.put_back(task));
            self.assign(now);
            self.grow(now);
        }
        self.members.iter_mut().for_each(|member| member.flush(now));
    }

    fn assign(&mut self, now: Instant) {
        let Some(launch) = &self.launch else {
            let cause = format!("`{}` has no contract with `run` in today's project", self.agent);
            return self.fail_backlog(&Code::Crashed.error(cause));
        };
        let concurrency = launch.runner.concurrency.get().into();
        while let Some(task) = self.backlog.pop() {
            if self.backlog.was_stopped(&task.attempt) {
                self.reports.push(stopped(task));
                continue;
            }
            if !self.site.may_start(&task.attempt) {
                self.reports.push(withdrawn(task, &self.site.worker_id, None));
                continue;
            }
            let with_room =
                self.members.iter_mut().filter(|member| member.has_room(&task, concurrency));
            let Some(member) = with_room.min_by_key(|member| member.load()) else {
                return self.backlog.put_back(task);
            };
            self.serial += 1;
            self.reports.extend(member.accept(self.serial, task, now, &self.site.worker_id));
        }
    }

    fn grow(&mut self, now: Instant) {
        while self.wants_another() && self.restarts.not_before().is_none_or(|then| then <= now) {
            let Some(launch) = &self.launch else { return };
            self.serial += 1;
            let reporter = Reporter {
                serial: self.serial,
                max_value_bytes: self.site.max_value_bytes,
                permits: self.site.permits.clone(),
                news: self.news.clone(),
            };
            let process = Process::start(launch.command(&self.site), reporter);
            let records = (Journal::new(&self.agent), self.meters.clone());
            self.members.push(Member::new(self.serial, process, records, launch, &self.site, now));
        }
    }

    fn wants_another(&self) -> bool {
        let Some(launch) = self.launch.as_ref().filter(|_| self.drain_by.is_none()) else {
            return false;
        };
        let starting =
            self.members.iter().filter(|m| matches!(m.stage, Stage::Starting { .. })).count();
        let serving = self.members.iter().filter(|member| member.stage == Stage::Ready).count();
        let is_needed =
            self.backlog.len() > starting * usize::from(launch.runner.concurrency.get());
        let is_wanted_warm =
            self.site.keep_warm && launch.is_worth_warming && !self.restarts.is_hopeless();
        starting + serving < launch.runner.pool.get().into() && (is_needed || is_wanted_warm)
    }

    fn next_deadline(&self) -> Option<Instant> {
        let members =
            self.members.iter().filter_map(|member| member.next_deadline(self.start_time));
        let restart = self.restarts.not_before().filter(|_| self.wants_another());
        let turn = (self.isolation.waiting() > 0).then(|| Instant::now() + isolation::LOOK_EVERY);
        members
            .chain(restart)
            .chain(turn)
            .chain(self.drain_by.filter(|by| *by > Instant::now()))
            .min()
    }
}

fn stopped(Task { attempt, .. }: Task) -> Report {
    Report::new(attempt, Outcome::Lost { reason: "it was stopped".to_owned(), alone: false })
}
