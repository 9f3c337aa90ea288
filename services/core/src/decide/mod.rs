//! All policy: which events follow from a command.
//!
//! A command records what has happened, and then each step that it touched is driven until none
//! can move. Driving a step looks only at the state, so it is harmless to repeat. Each file holds
//! the rules for one kind of step or command.
//!
//! Invariant: a command is refused before its first event, so a refusal changes nothing.

mod agent;
mod amend;
mod answers;
mod approval;
mod arbiter;
mod call;
mod doubt;
mod escalation;
mod flow;
mod fork;
mod group;
mod idempotency;
mod inner;
mod labels;
mod memory_world;
mod now;
mod open;
mod order;
mod place;
mod poison;
mod provenance;
mod redo;
mod replay;
mod report;
mod secrets;
mod sessions;
mod signals;
mod streaming;
mod subjects;
mod suspended;
mod unwind;
mod wait;

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};

use belay_protocol::json::digest;
use belay_protocol::{Attempt, Code, Control, Json, Millis, StepError, Task};
use belay_spec::{CircuitBreaker, Contract, Plan};

use crate::order::Hold;
use crate::run::{ROOT, StepKind};
use crate::thread::TurnLink;
use crate::{
    Command, Delivery, Event, Fact, Refusal, Request, Run, RunLine, Secrets, Start, StepId,
};

pub use agent::AgentSummary;
pub use answers::Choices;
pub use flow::route_index;
pub use fork::{ForkError, ForkRequest};
pub use memory_world::MemoryWorld;
pub use order::key_of;
pub use redo::{RedoError, RedoPreview};
pub use replay::{Divergence, DivergenceKind};
pub use secrets::mask_rejected;
pub use suspended::decide_without_plan;

/// How many states one decision may enter, so that a loop without calls cannot starve other runs.
const STATES_PER_DECISION: u32 = 1000;

/// How many bytes of inputs one decision may make. One commit must hold them all, so beyond this a
/// `for_each` opens its next items later.
const BYTES_PER_DECISION: usize = 7_000_000;

/// All that a decision may know beyond the run and its plan.
pub trait World {
    /// Returns the time that the events of this decision get.
    fn now_ms(&self) -> Millis;
    /// Returns a seed for the keys of a new run. It differs from log to log, and a restore keeps
    /// it.
    fn key_seed(&self) -> String;
    /// Returns the size of the largest value that the log can carry.
    fn max_value_bytes(&self) -> usize;
    /// Returns up to `limit` of a run's earlier events, starting at `from_seq`.
    fn history(&mut self, run_id: &str, from_seq: i64, limit: usize) -> Vec<Event>;
    /// Returns false while older events are still being fetched after a restore.
    fn has_history(&mut self) -> bool;
    /// Returns the latest output filed under a `reuse_key`, and its time.
    fn last_good(&mut self, reuse_key: &str) -> Option<(Json, Millis)>;
    /// Whether calls should skip this agent and go to its fallback.
    fn circuit_is_open(&mut self, contract: &Contract) -> bool;
    /// Returns the place of a new run among those that start in this millisecond.
    fn arrival(&self) -> u32;
    /// Says why a run of this workflow may not begin now, if there is a reason.
    fn hold_of_run(&self, workflow: &str) -> Option<Hold>;
    /// Says why a step may not call this agent now, if there is a reason. Without `needs_room`,
    /// only a pause or a rate limit is one.
    fn hold_of_call(&self, step: StepId, agent: &str, needs_room: bool) -> Option<Hold>;
    /// Counts an attempt that has just started, against its agent's room and rate.
    fn note_attempt(&mut self, agent: &str);
}

/// The events that follow from one command, and what the runtime must do about them.
#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Event>,
    /// The runtime acts on these only once the events are durable.
    pub effects: Vec<Effect>,
    /// The run's secrets, for masking any part of the events that is logged. The effects that users
    /// read are masked already.
    pub secrets: Secrets,
}

/// Something that the runtime does after it has committed a decision.
#[derive(Debug)]
pub enum Effect {
    /// Sends a task to a worker.
    Send(Task),
    /// Tells the worker of an attempt to stop it, or that it may start.
    Tell(Control),
    /// The attempt's worker has just shown that it is alive.
    RenewLease(Attempt),
    /// An attempt came back, with or without a transient failure.
    NoteHealth { agent: String, failed: bool, breaker: CircuitBreaker },
    /// Announces a request that waits for a person, or for a signal that has a prompt.
    Escalate { run_id: String, request: Box<Request> },
    /// Publishes the line of a run that has ended.
    Publish { workflow: String, line: RunLine },
    /// A command for a thread, which must be committed with the decision's events.
    Deliver(Delivery),
    /// A link for erasures to follow, which must be committed with the decision's events.
    Link(TurnLink),
    /// An `agent` action has ended, and so has its span.
    AgentEnded(Box<AgentSummary>),
}

/// Decides a command, and applies the events to `run`. `plan` is the run's own, or for a new run
/// the one that its start names.
pub fn decide(
    run_id: &str,
    run: &mut Option<Run>,
    plan: &Plan,
    command: Command,
    world: &mut dyn World,
) -> Result<Decision, Refusal> {
    let in_command = secrets::in_command(&command, plan);
    decide_unmasked(run_id, run, plan, command, world).map_err(|refusal| {
        refusal.masked(&run.iter().fold(in_command, |secrets, run| secrets.with(&run.secrets)))
    })
}

fn decide_unmasked(
    run_id: &str,
    run: &mut Option<Run>,
    plan: &Plan,
    command: Command,
    world: &mut dyn World,
) -> Result<Decision, Refusal> {
    let mut decider = match (run, &command) {
        (Some(run), Command::Start(start)) if run.input_digest != start.digest() => {
            return Err(id_conflict(run, start));
        }
        (Some(run), _) => Decider::new(run, plan, world),
        (absent, Command::Start(start)) => {
            let content = start.digest();
            let token = Some(digest(&[&world.key_seed(), run_id, &content]));
            let started = first_event(run_id, start, content, token, plan, world)
                .map_err(Refusal::Rejected)?;
            let run = Run::begin(&started).expect("it is a first event");
            let key = order::check_input(plan, &run.flow_of(ROOT).1.input);
            let key = key.map_err(|cause| Refusal::Rejected(Code::InvalidInput.error(cause)))?;
            let subject = subjects::hash_in(plan, plan.workflow(), &run.flow_of(ROOT).1.input)
                .map_err(|cause| Refusal::Rejected(Code::InvalidInput.error(cause)))?;
            let run = absent.insert(run);
            let mut decider = Decider::new(run, plan, world);
            decider.decision.events.push(started);
            if let Some(traceparent) = start.trace {
                decider.record(Fact::TraceJoined { traceparent });
            }
            decider.note_own_input();
            start.fork.iter().for_each(|fork| decider.inherit(fork));
            decider.note_first_subject(subject);
            decider.admit(key, start.deferred);
            decider
        }
        (None, _) => return Err(Refusal::NoSuchRun(run_id.to_owned())),
    };
    decider.handle(command)?;
    Ok(decider.finish())
}

fn id_conflict(run: &Run, start: &Start) -> Refusal {
    let (what, fix) = match start.fork {
        Some(_) => ("input or options", "give the fork another id"),
        None if run.has_ended() => ("input", "give this record an id of its own"),
        None => {
            ("input", "give this record an id of its own, or change the run with `belay amend`")
        }
    };
    Refusal::Rejected(
        Code::IdConflict.error(format!(
            "run `{}` exists with other {what}, from {}; {fix}",
            run.id, run.source
        )),
    )
}

/// Like [`decide`], for a run that exists and a command that holds no secret.
pub(crate) fn decide_on(
    run: &mut Run,
    plan: &Plan,
    command: Command,
    world: &mut dyn World,
) -> Result<Decision, Refusal> {
    let secrets = run.secrets.clone();
    let mut decider = Decider::new(run, plan, world);
    decider.handle(command).map_err(|refusal| refusal.masked(&secrets))?;
    Ok(decider.finish())
}

/// Returns the prompt that an `agent` step's model is shown now.
pub(crate) fn prompt_of(run: &mut Run, plan: &Plan, agent: StepId) -> Json {
    Decider::new(run, plan, &mut MemoryWorld::default()).prompt(agent)
}

fn first_event(
    run_id: &str,
    start: &Start,
    digest: String,
    token: Option<String>,
    plan: &Plan,
    world: &dyn World,
) -> Result<Event, StepError> {
    let fact = Fact::RunStarted {
        workflow: plan.workflow().to_owned(),
        definition: plan.hash().to_owned(),
        input: checked_input(plan, plan.workflow(), start.input.clone(), world)?,
        digest,
        source: start.source.clone(),
        token,
        arrival: world.arrival(),
    };
    Ok(Event { run_id: run_id.to_owned(), seq: 1, at_ms: world.now_ms(), fact })
}

/// Returns a workflow's input with its defaults, if it keeps to the limits and the schema.
fn checked_input(
    plan: &Plan,
    workflow: &str,
    input: Json,
    world: &dyn World,
) -> Result<Json, StepError> {
    let schema = plan.workflows[workflow].input.as_ref();
    let input = schema.map_or(input.clone(), |schema| schema.with_defaults(input));
    within_limits("the input", &input, world)?;
    schema.map_or(Ok(()), |schema| schema.validate(&input)).map_err(|cause| {
        Code::InvalidInput.error(format!("the input does not fit workflow `{workflow}`: {cause}"))
    })?;
    Ok(input)
}

fn within_limits(what: &str, value: &Json, world: &dyn World) -> Result<(), StepError> {
    let fits = value.within(world.max_value_bytes());
    fits.map_err(|cause| Code::TooLarge.error(format!("{what} {cause}")))
}

/// One decision in progress. Each file of this module adds the methods for its own rules.
struct Decider<'a> {
    run: &'a mut Run,
    plan: &'a Plan,
    world: &'a mut dyn World,
    now_ms: Millis,
    decision: Decision,
    /// The steps left to drive. Parents go first, so that a failed join starts no more branches.
    touched: BTreeSet<StepId>,
    states_left: u32,
    bytes_left: usize,
    /// A command's idempotency key, which is recorded just before the command's first fact.
    pending_key: Option<Fact>,
    /// The step whose agent has just asked that its retry wait, and for how long.
    retry_after: Option<(StepId, Millis)>,
    step_index: inner::StepIndex,
}

impl<'a> Decider<'a> {
    fn new(run: &'a mut Run, plan: &'a Plan, world: &'a mut dyn World) -> Self {
        Self {
            run,
            plan,
            now_ms: world.now_ms(),
            world,
            decision: Decision::default(),
            touched: BTreeSet::new(),
            states_left: STATES_PER_DECISION,
            bytes_left: BYTES_PER_DECISION,
            pending_key: None,
            retry_after: None,
            step_index: inner::StepIndex::default(),
        }
    }

    fn handle(&mut self, command: Command) -> Result<(), Refusal> {
        match command {
            Command::Start(Start { deferred: true, .. })
            | Command::Move(_)
            | Command::Carry { .. }
            | Command::Erasure(_)
            | Command::Supersede { .. }
            | Command::Order(_)
            | Command::Schedule(_)
            | Command::Thread(_) => {}
            Command::FromThread { thread, step, notice } => self.hear_thread(thread, step, notice),
            Command::FromKey { key, notice } => self.hear_key(&key, notice),
            Command::Release { agent } => self.release_oldest(&agent),
            Command::Start(_) | Command::Wake => self.wake(),
            Command::Report(report) => self.handle_report(report),
            Command::Resolve { request, answer, by, reason, groups } => {
                self.resolve(request.as_deref(), answer, by, reason, groups.as_deref())?;
            }
            Command::ResolveEach { requests, answer, by, reason, groups } => {
                let outcomes = requests.iter().map(|id| {
                    let groups = groups.as_deref();
                    self.resolve(Some(id), answer.clone(), by.clone(), reason.clone(), groups)
                        .map(|()| self.drive_touched())
                });
                outcomes.reduce(Result::or).transpose()?;
            }
            Command::Signal { name, value, by } => self.signal(name, value, by)?,
            Command::Cancel { by, reason } => self.cancel(by, reason)?,
            Command::Amend { patch, by } => self.amend(&patch, by)?,
            Command::Keyed { key, command } => self.handle_once(&key, *command)?,
            Command::AbandonAttempts => {
                self.abandon_attempts();
                // The next command may be a cancel, so nothing is started again until a wake.
                self.touched.clear();
            }
        }
        self.drive_touched();
        Ok(())
    }

    fn drive_touched(&mut self) {
        while let Some(step) = self.touched.pop_first() {
            self.drive(step);
        }
    }

    fn drive(&mut self, id: StepId) {
        let Some(step) = self.run.steps.get(&id) else { return };
        if self.run.is_being_unwound(id) || self.run.is_suspended() {
            return;
        }
        match &step.kind {
            _ if step.waits_for_person() => self.drive_approval(id),
            _ if step.unwinding.is_some() => self.drive_unwinding(id),
            StepKind::Flow(_) => self.drive_flow(id),
            StepKind::Call(_) => self.drive_call(id),
            StepKind::Group(_) => self.drive_group(id),
            StepKind::Agent(_) => self.drive_agent(id),
            StepKind::Sleep { .. } | StepKind::Wait { .. } => self.drive_wait(id),
            StepKind::Blocked { error } => self.fail(id, error.clone()),
        }
    }

    /// Records a fact about a step, and marks the step and its ancestors to be driven.
    fn emit(&mut self, about: StepId, fact: Fact) {
        self.touched.extend(self.run.lineage(about));
        self.note_secrets_of(&fact);
        self.before_agent_ends(&fact);
        self.before_inner_steps_change(&fact);
        self.record(fact);
    }

    /// Records a fact that moves no step.
    fn record(&mut self, fact: Fact) {
        for fact in self.pending_key.take().into_iter().chain([fact]) {
            self.decision.events.push(self.run.record_next(fact, self.now_ms));
        }
    }

    fn succeed(&mut self, step: StepId, output: Json) {
        self.succeed_by_code(step, output, None);
    }

    fn succeed_by_code(&mut self, step: StepId, output: Json, code_hash: Option<u32>) {
        match within_limits("the result", &output, self.world) {
            Ok(()) => {
                self.emit(
                    step,
                    Fact::StepSucceeded { step, output, stale: false, reuse_key: None, code_hash },
                );
            }
            Err(error) => self.fail(step, error),
        }
    }

    fn require_live(&self, to_do: &str) -> Result<(), Refusal> {
        let ending = self.run.steps.get(&ROOT).and_then(|root| root.unwinding.as_ref());
        let state = match (&self.run.ending, ending) {
            (Some(ended), _) => format!("has ended ({})", ended.status.name()),
            (_, Some(then)) if then.status != crate::Status::Running => {
                "is being undone".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Refusal::NotAllowed(format!(
            "run `{}` {state}, so it is too late to {to_do}",
            self.run.id
        )))
    }

    /// Ends the decision, and drops the tasks and escalations of steps that it has since closed.
    fn finish(mut self) -> Decision {
        self.update_priority();
        self.update_labels();
        self.block_threads();
        self.release_sessions();
        let run = &*self.run;
        if !run.has_ended() {
            self.decision.secrets = run.secrets.clone();
        }
        let has_closed_a_call = self.decision.events.iter().any(|event| {
            matches!(
                event.fact,
                Fact::StepStopped { .. } | Fact::StepFailed { .. } | Fact::RunEnded { .. }
            )
        });
        let open_keys =
            LazyCell::new(|| run.steps.keys().map(|step| run.key(*step)).collect::<HashSet<_>>());
        let open_requests = LazyCell::new(|| {
            run.steps
                .values()
                .filter_map(|it| Some(it.request.as_ref()?.id()))
                .collect::<HashSet<_>>()
        });
        self.decision.effects.retain(|effect| match effect {
            Effect::Send(task) => !has_closed_a_call || open_keys.contains(&task.attempt.key),
            Effect::Escalate { request, .. } => open_requests.contains(&request.request_id),
            _ => true,
        });
        self.decision
    }
}
