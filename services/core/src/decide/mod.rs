//! All policy: which events follow from a command.
//!
//! A command records what has happened, and then each step that it touched is nudged until none
//! can move. A nudge looks only at the state, so it is harmless to repeat. Each file holds the
//! rules for one kind of step or command.
//!
//! Invariant: a command is refused before its first event, so a refusal changes nothing.

mod agent;
mod amend;
mod answers;
mod arbiter;
mod call;
mod clock;
mod doubt;
mod flow;
mod fork;
mod group;
mod idempotency;
mod memory_world;
mod open;
mod people;
mod place;
mod poison;
mod provenance;
mod replay;
mod report;
mod secrets;
mod signals;
mod suspended;
mod unwind;
mod wait;

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};

use belay_protocol::json::digest;
use belay_protocol::{Attempt, Code, Control, Json, Millis, StepError, Task};
use belay_spec::{CircuitBreaker, Contract, Plan};

use crate::run::{Kind, ROOT};
use crate::{Command, Event, Fact, Refusal, Request, Run, RunLine, Secrets, Start, StepId};

pub(crate) use answers::Choices;
pub use flow::way_out;
pub use fork::{Fork, ForkRequest};
pub use memory_world::MemoryWorld;
pub use replay::Divergence;
pub use secrets::mask_rejected;
pub use suspended::decide_without_plan;

/// States entered in one decision. A loop that calls nothing then lets other runs have a turn.
const STATES_PER_DECISION: u32 = 1000;

/// Of the inputs made in one decision. One commit must hold them all, so past this a `for_each`
/// opens its next items later.
const BYTES_PER_DECISION: usize = 7_000_000;

/// All that a decision may know beyond the run and its plan.
pub trait World {
    fn now_ms(&self) -> Millis;
    /// Goes into the keys of a new run. It differs from log to log, and a restore keeps it.
    fn key_seed(&self) -> String;
    /// The largest value that the log can carry.
    fn max_value_bytes(&self) -> usize;
    /// Up to `limit` of a run's earlier events, starting at `from_seq`.
    fn history(&mut self, run_id: &str, from_seq: i64, limit: usize) -> Vec<Event>;
    /// False while older events are still being fetched after a restore.
    fn has_history(&mut self) -> bool;
    /// The latest output filed under a `reuse_key`, and its time.
    fn last_good(&mut self, reuse_key: &str) -> Option<(Json, Millis)>;
    /// Whether calls should pass this agent by.
    fn circuit_is_open(&mut self, contract: &Contract) -> bool;
}

#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Event>,
    /// To be acted on only once the events are durable.
    pub effects: Vec<Effect>,
    /// The run's, for whoever logs any part of the events. Effects for readers are masked already.
    pub secrets: Secrets,
}

#[derive(Debug)]
pub enum Effect {
    Send(Task),
    Tell(Control),
    /// The attempt's worker has just shown that it is alive.
    RenewLease(Attempt),
    /// An attempt came back, with or without a transient failure.
    NoteHealth {
        agent: String,
        failed: bool,
        breaker: CircuitBreaker,
    },
    Escalate {
        run_id: String,
        request: Box<Request>,
    },
    Publish {
        workflow: String,
        line: RunLine,
    },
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
    let brought = secrets::brought_by(&command, plan);
    decide_openly(run_id, run, plan, command, world).map_err(|refusal| {
        refusal.masked(&run.iter().fold(brought, |secrets, run| secrets.with(&run.secrets)))
    })
}

fn decide_openly(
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
            let started =
                admit(run_id, start, content, token, plan, world).map_err(Refusal::Rejected)?;
            let run = absent.insert(Run::begin(&started).expect("it is a first event"));
            let mut decider = Decider::new(run, plan, world);
            decider.decision.events.push(started);
            if let Some(traceparent) = start.trace {
                decider.record(Fact::TraceJoined { traceparent });
            }
            decider.note_own_input();
            start.fork.iter().for_each(|fork| decider.inherit(fork));
            decider
        }
        (None, _) => return Err(Refusal::NoSuchRun(run_id.to_owned())),
    };
    decider.obey(command)?;
    Ok(decider.finish())
}

fn id_conflict(run: &Run, start: &Start) -> Refusal {
    let (what, fix) = match start.fork {
        Some(_) => ("input or options", "give the fork another id"),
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

/// What an agent's model is shown now.
pub(crate) fn prompt_of(run: &mut Run, plan: &Plan, agent: StepId) -> Json {
    Decider::new(run, plan, &mut MemoryWorld::default()).prompt(agent)
}

fn admit(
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
    };
    Ok(Event { run_id: run_id.to_owned(), seq: 1, at_ms: world.now_ms(), fact })
}

/// A workflow's input with its defaults, if it keeps to the limits and the schema.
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

struct Decider<'a> {
    run: &'a mut Run,
    plan: &'a Plan,
    world: &'a mut dyn World,
    now_ms: Millis,
    decision: Decision,
    /// Steps to nudge, parents first: a join that is already lost then starts no more branches.
    touched: BTreeSet<StepId>,
    states_left: u32,
    bytes_left: usize,
    /// To be recorded just before the next fact.
    preface: Option<Fact>,
    /// The step whose agent has just asked that its retry wait, and for how long.
    retry_after: Option<(StepId, Millis)>,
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
            preface: None,
            retry_after: None,
        }
    }

    fn obey(&mut self, command: Command) -> Result<(), Refusal> {
        match command {
            Command::Start(Start { deferred: true, .. }) | Command::Move(_) => {}
            Command::Start(_) | Command::Wake => self.touched.extend(self.run.steps.keys()),
            Command::Report(report) => self.hear(report),
            Command::Resolve { request, answer, by, reason } => {
                self.resolve(request.as_deref(), answer, by, reason)?;
            }
            Command::Signal { name, value, by } => self.signal(name, value, by)?,
            Command::Cancel { by, reason } => self.cancel(by, reason)?,
            Command::Amend { patch, by } => self.amend(&patch, by)?,
            Command::Keyed { key, command } => self.obey_once(&key, *command)?,
            Command::AbandonAttempts => {
                self.abandon_attempts();
                // The next command may be a cancel, so nothing is started again until a wake.
                self.touched.clear();
            }
        }
        self.nudge_touched();
        Ok(())
    }

    fn nudge_touched(&mut self) {
        while let Some(step) = self.touched.pop_first() {
            self.nudge(step);
        }
    }

    fn nudge(&mut self, id: StepId) {
        let Some(step) = self.run.steps.get(&id) else { return };
        if step.waits_for_person() || self.run.is_being_unwound(id) || self.run.is_suspended() {
            return;
        }
        match &step.kind {
            _ if step.unwinding.is_some() => self.nudge_unwinding(id),
            Kind::Flow(_) => self.nudge_flow(id),
            Kind::Call(_) => self.nudge_call(id),
            Kind::Group(_) => self.nudge_group(id),
            Kind::Agent(_) => self.nudge_agent(id),
            Kind::Sleep { .. } | Kind::Wait { .. } => self.nudge_wait(id),
            Kind::Blocked { error } => self.fail(id, error.clone()),
        }
    }

    /// Records a fact about a step, which with its ancestors may then have more to do.
    fn emit(&mut self, about: StepId, fact: Fact) {
        self.touched.extend(self.run.lineage(about));
        self.note_secrets_of(&fact);
        self.record(fact);
    }

    /// Records a fact that moves no step.
    fn record(&mut self, fact: Fact) {
        for fact in self.preface.take().into_iter().chain([fact]) {
            self.decision.events.push(self.run.record_next(fact, self.now_ms));
        }
    }

    fn succeed(&mut self, step: StepId, output: Json) {
        match within_limits("the result", &output, self.world) {
            Ok(()) => {
                self.emit(
                    step,
                    Fact::StepSucceeded { step, output, stale: false, reuse_key: None },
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

    /// Leaves out what this very decision went on to make pointless.
    fn finish(mut self) -> Decision {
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
        self.decision.effects.retain(|effect| match effect {
            Effect::Send(task) => !has_closed_a_call || open_keys.contains(&task.attempt.key),
            Effect::Escalate { request, .. } => {
                let mut open = run.steps.values().filter_map(|step| step.request.as_ref());
                open.any(|open| open.id() == request.request_id)
            }
            _ => true,
        });
        self.decision
    }
}
