//! The engine, which decides and commits for the runs of one partition.

mod carry;
mod coalesce;
mod erasure;
mod keys;
mod order;
#[cfg(test)]
mod order_tests;
mod publish;
mod sweep;
#[cfg(test)]
mod tests;
mod threads;
mod triggers;
mod world;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_core::{
    Command, Decision, Effect, Event, Refusal, Run, RunLine, Start, decide, decide_without_plan,
};
use belay_protocol::text::MASK;
use belay_protocol::{Code, Json, Millis, Task};
use belay_spec::Plan;
use belay_spec::plan::PUBLISH_AGENT;
use belay_store::{Activity, StoreError, WriteBuffer};

use crate::circuits::Circuits;
use crate::dispatch::Dispatcher;
use crate::leases::Leases;
use crate::plans::Plans;
use crate::telemetry::{SpanStart, Telemetry};
use crate::timers::Timers;
use crate::{
    ClusterStore, Envelope, Escalation, Log, Message, Outgoing, Reply, SharedLimits, Waiters,
    now_ms,
};
use world::EngineWorld;

/// The most messages that one commit handles, and separately the most timers.
const BATCH_LIMIT: usize = 512;
/// The most bytes of events and tasks in one commit. A commit that took too long would fail again
/// each time that it was retried.
const BATCH_BYTES: usize = 8 << 20;
/// The largest input that an alert or the `escalations` topic carries. `belay show` has inputs that
/// are larger.
const MAX_ANNOUNCED_BYTES: usize = 900_000;
/// The longest wait for messages, which bounds how late a timer fires after the clock jumps.
const MAX_WAIT_MS: Millis = 100;

/// What a partition's new owner does about the attempts that were in flight.
#[derive(Clone, Copy, PartialEq)]
pub enum Recovery {
    /// The workers stopped with the previous owner, so all their attempts are made again.
    RedoAll,
    /// The attempts are made again as for `RedoAll`, but a run continues only once a command names
    /// it.
    RedoOnDemand,
    /// The workers may still be alive, and have until their leases expire to send a heartbeat.
    AwaitWorkers,
}

/// Turns one partition's messages and timers into committed events, a batch at a time.
pub struct Engine {
    buffer: WriteBuffer,
    waiters: Arc<Waiters>,
    recovery: Recovery,
    plans: Plans,
    timers: Timers,
    /// How many more runs are in flight than when this owner took over.
    runs_in_flight: isize,
    leases: Leases,
    circuits: Circuits,
    dispatcher: Dispatcher,
    sweeps: sweep::Sweeps,
    /// How many starts have come in the present millisecond.
    arrivals: u32,
    /// How often a key has passed on within this batch. Runs that end at once could otherwise
    /// bring a whole queue into one commit.
    grants_in_batch: usize,
    telemetry: Telemetry,
    /// Messages that were received but did not fit the batch, and are left for the next one.
    unhandled: VecDeque<Message>,
    /// Commands between runs and threads of this partition, which join the present batch.
    local_commands: VecDeque<Envelope>,
    /// The tasks of `publish` steps, which the engine serves before it commits the batch.
    unpublished: VecDeque<Task>,
    outgoing: Vec<Outgoing>,
    task_bytes: usize,
    now_ms: Millis,
    max_value_bytes: usize,
    /// The identity of an embedded store. It is `None` on a shared log, whose stores are only
    /// copies.
    store_identity: Option<String>,
    /// On a shared log, the outputs for `stale_ok` are looked for here, since any partition may
    /// have made one.
    pub(crate) cluster_store: Option<ClusterStore>,
}

impl Engine {
    /// Creates the engine, and recovers the work that the partition's previous owner left.
    pub fn start(
        buffer: WriteBuffer,
        waiters: Arc<Waiters>,
        limits: SharedLimits,
        recovery: Recovery,
        log: &mut dyn Log,
        clock: &dyn Fn() -> Millis,
    ) -> Result<Self> {
        let is_embedded = recovery != Recovery::AwaitWorkers;
        let mut engine = Self {
            store_identity: is_embedded.then(|| buffer.store().identity()).transpose()?,
            dispatcher: Dispatcher::new(limits, recovery, &buffer, clock())?,
            cluster_store: None,
            sweeps: sweep::Sweeps::resume(&buffer)?,
            arrivals: 0,
            grants_in_batch: 0,
            buffer,
            waiters,
            recovery,
            plans: Plans::default(),
            timers: match recovery {
                Recovery::RedoOnDemand => Timers::in_memory_only(),
                _ => Timers::from_store(),
            },
            runs_in_flight: 0,
            leases: Leases::default(),
            circuits: Circuits::default(),
            telemetry: Telemetry::new(),
            unhandled: VecDeque::new(),
            local_commands: VecDeque::new(),
            unpublished: VecDeque::new(),
            outgoing: Vec::new(),
            task_bytes: 0,
            now_ms: clock(),
            max_value_bytes: log.max_value_bytes(),
        };
        let partition = engine.buffer.partition();
        let mut after = None;
        let began = Instant::now();
        loop {
            let page = engine.buffer.store().live_runs(partition, after.as_ref(), BATCH_LIMIT)?;
            let Some((last, _)) = page.last() else {
                metrics::gauge!("belay_restore_seconds", "stage" => "take_over")
                    .set(began.elapsed());
                return Ok(engine);
            };
            after = Some(last.clone());
            for ((_, run_id), activity) in page {
                engine.recover(&run_id, activity)?;
            }
            if !engine.buffer.is_empty() {
                engine.commit(log)?;
            }
        }
    }

    fn recover(&mut self, run_id: &str, activity: Activity) -> Result<()> {
        match (self.recovery, activity) {
            (_, Activity::Idle) => {}
            (Recovery::AwaitWorkers, _) => {
                let run = self.buffer.store().run(run_id)?;
                self.dispatcher.update(Default::default(), run.as_ref());
                run.iter().flat_map(Run::leased_attempts).for_each(|held| self.leases.renew(held));
            }
            _ => {
                let mut run = self.buffer.take(run_id)?;
                let mut events = Vec::new();
                let abandon = Command::AbandonAttempts;
                match self.plan_for(run.as_ref(), None)? {
                    Ok(plan) => self.decide(run_id, &mut run, &plan, abandon, &mut events)??,
                    Err(cause) => self.suspend(run_id, &mut run, &cause, abandon, &mut events)?,
                }
                self.buffer.put(run_id, run, &events);
            }
        }
        Ok(())
    }

    /// Counts the leases that were recovered from the time when the owner before was last heard.
    /// Each later heartbeat is still among the commands, and renews its lease.
    pub(crate) fn backdate_leases(&mut self, heard_at_ms: Millis) {
        self.leases.backdate(heard_at_ms);
    }

    /// Handles batches until the log says to stop. After an error, only the log knows what was
    /// committed.
    pub fn drive(mut self, log: &mut dyn Log) -> Result<()> {
        while self.tick(log, &now_ms)? {}
        Ok(())
    }

    /// Handles one batch: the waiting messages, then the deadlines that are due, then one commit
    /// for all of it. Returns false if the log says to stop.
    pub fn tick(&mut self, log: &mut dyn Log, clock: &dyn Fn() -> Millis) -> Result<bool> {
        self.timers.refill(&self.buffer)?;
        self.dispatcher.refill(&self.buffer)?;
        if self.unhandled.is_empty() {
            let timeout = self.next_due_ms().saturating_sub(clock());
            let timeout = Duration::from_millis(timeout.clamp(0, MAX_WAIT_MS) as u64);
            let Some(messages) = log.receive(timeout, BATCH_LIMIT)? else { return Ok(false) };
            self.unhandled = messages.into();
        }
        let now_ms = clock();
        if std::mem::replace(&mut self.now_ms, now_ms) != now_ms {
            self.arrivals = 0;
        }
        self.dispatcher.begin_batch(now_ms);
        self.sweep(log)?;
        while self.batch_bytes() < BATCH_BYTES
            && let Some(mut message) = self.unhandled.pop_front()
        {
            if let Message::Run(envelope) = &mut message {
                coalesce::join_step_reports(envelope, &mut self.unhandled);
            }
            self.leases.sent_by_ms = log.sent_by_ms(self.unhandled.len());
            match message {
                Message::Define(definition) => Plans::define(definition, &mut self.buffer)?,
                Message::Run(envelope) => self.handle(*envelope)?,
                Message::Unreadable { source, cause, original } => {
                    self.reject_unreadable(&source, &cause, original)?
                }
            }
        }
        self.leases.sent_by_ms = None;
        // Deadlines wait, since the remaining messages may hold the heartbeat or the result.
        if self.unhandled.is_empty() {
            self.handle_deadlines(log)?;
        }
        if log.has_caught_up() {
            self.release_queued()?;
        }
        let committing_at_ms = (!self.buffer.is_empty()).then(clock);
        self.commit(log)?;
        committing_at_ms.into_iter().for_each(|at_ms| self.dispatcher.note_commit(clock() - at_ms));
        let is_due = self.next_due_ms() <= now_ms || !self.unhandled.is_empty();
        self.waiters.set_idle(self.runs_in_flight == 0 && !is_due);
        Ok(true)
    }

    fn next_due_ms(&self) -> Millis {
        self.timers.next_due_ms().min(self.dispatcher.next_due_ms()).min(self.sweeps.next_due_ms())
    }

    /// Expires the leases and fires the timers that are due.
    fn handle_deadlines(&mut self, log: &mut dyn Log) -> Result<()> {
        if self.leases.any_overdue(self.now_ms)
            && let Some(received_until_ms) = log.received_until(self.now_ms)?
        {
            for lost in self.leases.expire(received_until_ms) {
                self.handle(lost.into())?;
            }
        }
        let budget = self.batch_bytes() + BATCH_BYTES;
        for _ in 0..BATCH_LIMIT {
            let has_room = log.has_caught_up() && self.batch_bytes() < budget;
            let Some(run_id) = has_room.then(|| self.timers.take_due(self.now_ms)).flatten() else {
                break;
            };
            self.handle(Envelope::new(run_id, Command::Wake))?;
        }
        Ok(())
    }

    /// Measures the batch so far. Tasks count too, since a retry has small events but sends its
    /// whole input again.
    fn batch_bytes(&self) -> usize {
        self.buffer.staged_bytes() + self.task_bytes
    }

    fn commit(&mut self, log: &mut dyn Log) -> Result<()> {
        loop {
            if let Some(envelope) = self.local_commands.pop_front() {
                self.handle(envelope)?;
            } else if let Some(task) = self.unpublished.pop_front() {
                self.publish(task, log)?;
            } else {
                break;
            }
        }
        self.dispatcher.end_batch(&mut self.buffer).into_iter().for_each(|it| self.deliver(it));
        self.grants_in_batch = 0;
        let outgoing = std::mem::take(&mut self.outgoing);
        let began = Instant::now();
        self.task_bytes = 0;
        if let Some(durability) = log.commit(&mut self.buffer, &outgoing, self.unhandled.len())? {
            // This comes first, so that whoever gets a reply sees the work that the command began.
            self.waiters.set_idle(false);
            let replies = outgoing.iter().filter_map(Outgoing::as_reply);
            let events = self.waiters.write_and_notify(&mut self.buffer, durability, replies)?;
            self.telemetry.committed(events, began.elapsed());
            log.release(outgoing);
        }
        Ok(())
    }

    /// Rejects a record that is not a command. Its run is unknown, so any `sensitive` pointer might
    /// apply to it, and to a cause that quotes it.
    fn reject_unreadable(&mut self, source: &str, cause: &str, original: Vec<u8>) -> Result<()> {
        let (cause, original) = match self.plans.have_secrets(&self.buffer)? {
            true => ("it may hold sensitive values, so read it at its source", MASK.into()),
            false => (cause, original),
        };
        let error = Code::InvalidInput.error(format!("the command cannot be used: {cause}"));
        tracing::error!(source, "{}", error.message);
        self.telemetry.rejected(source.to_owned(), None, &error);
        let line = RunLine::rejected(None, source, error);
        self.outgoing.push(Outgoing::Rejected { line, original });
        Ok(())
    }

    fn handle(&mut self, envelope: Envelope) -> Result<()> {
        self.waiters.stand_in_for_caller(&envelope);
        let Some(envelope) = self.handle_order(envelope)? else { return Ok(()) };
        let Envelope { run_id, mut command, original, source, reply_to } = envelope;
        if let Err(refusal) = self.screen(&mut command)? {
            let refusal = Some(refusal);
            self.outgoing.extend(reply_to.map(|token| Outgoing::Reply(Reply { token, refusal })));
            return Ok(());
        }
        let leaving = threads::leaving(&run_id, &command);
        let start = match &command {
            Command::Thread(command) => {
                return self.handle_thread(run_id, command.clone(), reply_to);
            }
            Command::Schedule(update) => {
                return self.update_schedules(run_id, (**update).clone(), reply_to);
            }
            Command::Erasure(command) => {
                return self.handle_erasure(run_id, (**command).clone(), reply_to);
            }
            Command::Carry { from_seq, before } => {
                return self.carry(run_id, (*from_seq, *before), reply_to);
            }
            Command::Move(tier) => {
                self.note_move(&run_id, tier)?;
                let exists = self.buffer.move_to(&run_id, tier.clone())?;
                self.confirm(run_id, exists, reply_to);
                return Ok(());
            }
            Command::Supersede { by } => {
                let exists = self.buffer.supersede(&run_id, by.clone())?;
                self.confirm(run_id, exists, reply_to);
                return Ok(());
            }
            Command::Start(start) => {
                self.arrivals = self.arrivals.saturating_add(1);
                Some(start.clone())
            }
            Command::Report(report) if report.outcome.is_final() => {
                self.leases.end(report);
                self.dispatcher.note_answer(&report.attempt.agent);
                None
            }
            _ => None,
        };
        let mut run = self.buffer.take(&run_id)?;
        let mut events = Vec::new();
        let before = self.dispatcher.share_of(run.as_ref());
        let outcome = match self.plan_for(run.as_ref(), start.as_ref())? {
            Ok(plan) if start.as_ref().is_some_and(|start| start.deferred) => {
                self.decide(&run_id, &mut run, &plan, command, &mut events)?
            }
            // An amend needs the run's history, and waiting for that would hold up the whole
            // partition.
            Ok(_)
                if matches!(command.without_key(), Command::Amend { .. })
                    && self.lacks_history()? =>
            {
                Err(Refusal::NotAllowed(StoreError::HistoryPending(run_id.clone()).to_string()))
            }
            Ok(plan) => self.execute(&run_id, &mut run, &plan, command, &mut events)?,
            Err(cause) => self.suspend(&run_id, &mut run, &cause, command, &mut events),
        };
        // A repeat of a deferred start must not set its run going.
        if !(events.is_empty() && start.as_ref().is_some_and(|start| start.deferred)) {
            self.dispatcher.update(before, run.as_ref());
        }
        self.buffer.put(&run_id, run, &events);
        leaving.filter(|_| outcome.is_err()).into_iter().for_each(|it| self.deliver(it));

        if let (Err(refusal), Some(source), None) = (&outcome, source, &start) {
            self.reject_refused(&run_id, source, refusal, original.clone());
        }
        if let (
            Err(Refusal::Rejected(error)),
            Some(Start { definition, input, source, fork: None, trace, .. }),
        ) = (&outcome, start)
        {
            self.telemetry.rejected(source.clone(), trace, error);
            let line = RunLine::rejected(Some(run_id), &source, error.clone());
            let original = original.unwrap_or_else(|| input.text().to_owned()).into_bytes();
            let original = match self.plans.get(&definition, &self.buffer)? {
                Ok(plan) => belay_core::mask_rejected(&plan, original),
                // Without a plan the `sensitive` pointers are unknown, so all of the input is
                // masked.
                Err(_) => MASK.into(),
            };
            self.outgoing.push(Outgoing::Rejected { line, original });
        }
        self.outgoing.extend(reply_to.map(|token| {
            Outgoing::Reply(Reply { token, refusal: outcome.err().map(Refusal::bounded) })
        }));
        Ok(())
    }

    /// Answers a command that changes an ended run without an event.
    fn confirm(&mut self, run_id: String, exists: bool, reply_to: Option<String>) {
        let refusal = (!exists).then_some(Refusal::NoSuchRun(run_id).bounded());
        self.outgoing.extend(reply_to.map(|token| Outgoing::Reply(Reply { token, refusal })));
    }

    fn lacks_history(&self) -> Result<bool> {
        Ok(self.buffer.store().gap(self.buffer.partition())?.is_some())
    }

    /// Decides a command, and updates the run's timer and the count of runs in flight.
    fn execute(
        &mut self,
        run_id: &str,
        run: &mut Option<Run>,
        plan: &Plan,
        command: Command,
        events: &mut Vec<Event>,
    ) -> Result<Result<(), Refusal>> {
        let in_flight =
            |run: &Option<Run>| isize::from(run.as_ref().is_some_and(Run::has_attempts_in_flight));
        if let Some(due_ms) = run.as_ref().and_then(Run::next_due_ms) {
            self.timers.clear(due_ms, run_id);
        }
        self.runs_in_flight -= in_flight(run);
        let outcome = self.decide(run_id, run, plan, command, events)?;
        self.runs_in_flight += in_flight(run);
        if let Some(due_ms) = run.as_ref().and_then(Run::next_due_ms) {
            self.timers.set(due_ms, run_id);
        }
        Ok(outcome)
    }

    fn decide(
        &mut self,
        run_id: &str,
        run: &mut Option<Run>,
        plan: &Plan,
        command: Command,
        events: &mut Vec<Event>,
    ) -> Result<Result<(), Refusal>> {
        let span_start = SpanStart::of(&command);
        let mut world = EngineWorld { engine: self, failure: None };
        let decided = decide(run_id, run, plan, command, &mut world);
        if let Some(failure) = world.failure {
            return Err(failure.into());
        }
        Ok(decided.map(|mut decision| {
            if let Some(run) = run {
                self.telemetry.decided(plan, run, &mut decision, span_start);
            }
            *events = self.stage_all(decision);
        }))
    }

    /// Answers a command for a run whose definition cannot be used. Other runs are not affected.
    fn suspend(
        &mut self,
        run_id: &str,
        run: &mut Option<Run>,
        cause: &str,
        command: Command,
        events: &mut Vec<Event>,
    ) -> Result<(), Refusal> {
        let Some(run) = run else {
            let error = Code::InvalidInput.error(format!("its definition cannot be used: {cause}"));
            return Err(match command {
                Command::Start(_) => Refusal::Rejected(error),
                _ => Refusal::NoSuchRun(run_id.to_owned()),
            });
        };
        let decision = decide_without_plan(run, cause, command, self.now_ms)?;
        if !decision.events.is_empty() {
            tracing::error!(run_id, cause, "the definition of a run no longer compiles");
        }
        *events = self.stage_all(decision);
        Ok(())
    }

    fn stage_all(&mut self, decision: Decision) -> Vec<Event> {
        decision.effects.into_iter().for_each(|effect| self.stage(effect));
        decision.events
    }

    fn stage(&mut self, effect: Effect) {
        self.outgoing.push(match effect {
            Effect::Send(task) if task.attempt.agent == PUBLISH_AGENT => {
                return self.unpublished.push_back(task);
            }
            Effect::Send(task) => {
                self.task_bytes += task.bytes();
                Outgoing::Task(task)
            }
            Effect::Tell(control) => Outgoing::Control(control),
            Effect::Publish { workflow, line } => Outgoing::Ended { workflow, line },
            Effect::Escalate { run_id, mut request } => {
                if request.original_input.text().len() > MAX_ANNOUNCED_BYTES {
                    request.original_input = Json::null();
                }
                Outgoing::Escalation(Box::new(Escalation {
                    run_id,
                    at_ms: self.now_ms,
                    request: *request,
                }))
            }
            Effect::RenewLease(attempt) if self.recovery == Recovery::AwaitWorkers => {
                return self.leases.renew(attempt);
            }
            Effect::Deliver(delivery) => return self.deliver(delivery),
            Effect::Link(link) => return self.buffer.put_row(&link.row_key(), &link),
            Effect::RenewLease(_) | Effect::AgentEnded(_) => return,
            Effect::NoteHealth { agent, failed, breaker } => {
                return self.circuits.record_outcome(agent, failed, &breaker, self.now_ms);
            }
        });
    }

    /// Finds the plan that a run is pinned to, or else the one that its start names. The inner
    /// error says why there is none.
    fn plan_for(
        &mut self,
        run: Option<&Run>,
        start: Option<&Start>,
    ) -> Result<Result<Arc<Plan>, String>> {
        match run.map(|run| &run.definition).or(start.map(|start| &start.definition)) {
            Some(hash) => Ok(self.plans.get(hash, &self.buffer)?),
            None => Ok(Err("there is no such run".to_owned())),
        }
    }
}
