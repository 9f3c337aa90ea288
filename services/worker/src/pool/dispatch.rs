//! Which process gets which task, and when another process is started.

use std::sync::Arc;

use belay_protocol::{Attempt, Code, Task};
use tokio::time::Instant;

use super::pool_metrics::PoolMetrics;
use super::pooled_process::PooledProcess;
use super::sessions::Session;
use super::{Pool, stopped, withdrawn};
use crate::code::AgentCode;
use crate::process::{Process, ProcessContext};

impl Pool {
    /// Gives the waiting tasks to processes, for as long as there is room.
    pub(super) fn dispatch(&mut self, now: Instant) {
        let Some(launch) = &self.launch else {
            let cause = format!("`{}` has no contract with `run` in today's project", self.name);
            return self.fail_backlog(&Code::Crashed.error(cause));
        };
        let concurrency = launch.runner.concurrency.get().into();
        if launch.runner.max_sessions().is_some() {
            return self.dispatch_to_sessions(concurrency, now);
        }
        while let Some(task) = self.backlog.pop() {
            let Some(task) = self.unless_obsolete(task) else { continue };
            let with_room = (0..self.processes.len())
                .filter(|index| self.processes[*index].has_room(&task, concurrency));
            let freest = with_room.min_by_key(|index| self.processes[*index].load());
            match freest.filter(|_| self.is_due(&task.attempt.agent, now)) {
                Some(index) => self.assign(index, task),
                None => return self.backlog.put_back(task),
            }
        }
    }

    fn dispatch_to_sessions(&mut self, concurrency: usize, now: Instant) {
        if let Some((_, index)) = self.next_session_to_expire().filter(|(time, _)| *time <= now) {
            let run_id = self.processes[index].live_session().map(|it| it.run_id.as_str());
            tracing::info!(agent = self.name, run_id, "a run's idle MCP session is closed");
            self.processes[index].retire();
        }
        while let Some(task) = self.backlog.pop() {
            let task = self.unless_obsolete(task);
            let Some(task) = task.and_then(|task| self.queue_in_session(task)) else { continue };
            let available = self.processes.iter().position(PooledProcess::is_available);
            let Some(index) = available.filter(|_| !self.are_all_sessions_taken()) else {
                self.backlog.put_back(task);
                break;
            };
            let run_id = task.attempt.run_id.clone();
            let mut waiting = self.backlog.take_run(&run_id);
            waiting.push_front(task);
            self.processes[index].session = Some(Session::new(run_id, waiting, now));
        }
        for index in 0..self.processes.len() {
            while let Some(task) = self.next_in_session(index, concurrency, now) {
                self.unless_obsolete(task).into_iter().for_each(|task| self.assign(index, task));
            }
        }
    }

    /// Takes the next task of a process's run, if it can start now.
    fn next_in_session(&mut self, index: usize, concurrency: usize, now: Instant) -> Option<Task> {
        let process = &self.processes[index];
        let next = process.session.as_ref()?.waiting.front()?;
        let agent = process.has_room(next, concurrency).then(|| next.attempt.agent.clone())?;
        self.is_due(&agent, now)
            .then(|| self.processes[index].session.as_mut()?.waiting.pop_front())?
    }

    /// Whether the agent's rate limit lets a call start now. If so, the call is counted.
    fn is_due(&mut self, agent: &str, now: Instant) -> bool {
        let until = self.config.spacing.postpones(agent, now);
        self.postponed_until = self.postponed_until.into_iter().chain(until).min();
        until.is_none()
    }

    /// Reports a task that must not be started any more, and gives back any other.
    fn unless_obsolete(&mut self, task: Task) -> Option<Task> {
        if self.backlog.was_stopped(&task.attempt) {
            self.reports.push(stopped(task.attempt));
        } else if !self.config.may_start(&task.attempt) {
            self.reports.push(withdrawn(task, &self.config, None));
        } else {
            return Some(task);
        }
        None
    }

    fn assign(&mut self, index: usize, task: Task) {
        let agent = &task.attempt.agent;
        if !self.call_metrics.contains_key(agent) {
            self.call_metrics.insert(agent.clone(), Arc::new(PoolMetrics::of(agent)));
        }
        let metrics = self.call_metrics[agent].clone();
        self.serial += 1;
        self.reports.extend(self.processes[index].accept(self.serial, task, metrics));
    }

    /// The process that holds a run's session.
    pub(super) fn process_of(&mut self, run_id: &str) -> Option<&mut PooledProcess> {
        let mut processes = self.processes.iter_mut();
        processes.find(|process| process.live_session().is_some_and(|it| it.run_id == run_id))
    }

    /// Queues a task in its run's session, or gives it back if the run has none.
    pub(super) fn queue_in_session(&mut self, task: Task) -> Option<Task> {
        let process = self.process_of(&task.attempt.run_id);
        let Some(session) = process.and_then(|process| process.session.as_mut()) else {
            return Some(task);
        };
        session.is_run_waiting = false;
        session.waiting.push_back(task);
        None
    }

    pub(super) fn remove_from_session(&mut self, attempt: &Attempt) -> Option<Task> {
        let mut sessions = self.processes.iter_mut().filter_map(|it| it.session.as_mut());
        sessions.find_map(|Session { waiting, .. }| {
            waiting.remove(waiting.iter().position(|task| task.attempt == *attempt)?)
        })
    }

    fn are_all_sessions_taken(&self) -> bool {
        let max = self.launch.as_ref().and_then(|launch| launch.runner.max_sessions());
        let sessions = self.processes.iter().filter_map(PooledProcess::live_session);
        max.is_some_and(|max| sessions.count() >= max)
    }

    /// When the next idle session is to be closed, and the index of its process.
    pub(super) fn next_session_to_expire(&self) -> Option<(Instant, usize)> {
        let is_contended = self.backlog.len() > 0 && self.are_all_sessions_taken();
        let expiries = self.processes.iter().enumerate().filter_map(|(index, process)| {
            let session = process.live_session()?;
            let is_idle = process.load() == 0 && session.waiting.is_empty();
            is_idle.then(|| (session.expires_at(is_contended), index))
        });
        expiries.min()
    }

    /// Starts the processes that are wanted, unless a recent failure asks for a pause.
    pub(super) fn start_processes(&mut self, now: Instant) {
        while self.wants_another_process()
            && self.backoff.not_before().is_none_or(|then| then <= now)
        {
            let Some(launch) = &self.launch else { return };
            self.serial += 1;
            let context = ProcessContext {
                serial: self.serial,
                max_value_bytes: self.config.max_value_bytes,
                start_deadlines: self.config.start_deadlines.clone(),
                events: self.events.clone(),
            };
            let code = AgentCode::of(&self.name, &launch.runner, &self.config.project);
            let code_hash = code.hash();
            self.code.add(code.files.into_iter());
            self.code.add_command(launch, &self.config.project);
            let process = Process::start(launch.command(&self.config), context);
            let config = self.config.clone();
            let pooled =
                PooledProcess::new(self.serial, process, &self.name, launch, config, code_hash);
            self.processes.push(pooled);
        }
    }

    /// A process that has become a run's session no longer counts towards the size of the pool.
    pub(super) fn wants_another_process(&self) -> bool {
        let Some(launch) = self.launch.as_ref().filter(|_| self.drain_by.is_none()) else {
            return false;
        };
        if launch.runner.remote {
            return false;
        }
        let starting = self.processes.iter().filter(|it| it.is_starting()).count();
        let available = self.processes.iter().filter(|it| it.is_available()).count();
        let is_needed =
            self.backlog.len() > starting * usize::from(launch.runner.concurrency.get());
        let is_wanted_warm =
            self.config.keep_warm && launch.is_worth_warming && !self.backoff.fails_to_start();
        starting + available < launch.runner.pool.get().into() && (is_needed || is_wanted_warm)
    }
}
