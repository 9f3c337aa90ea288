//! Whether a recorded run is to be redone, and what that would call.
//!
//! The redo is decided in memory, and each call that it makes gets the answer of the last time.

use std::collections::{BTreeMap, HashSet, VecDeque};

use belay_protocol::{Json, Outcome, Report, Task};
use belay_spec::{Plan, SideEffect};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fork::{Inheritance, Reuse};
use super::place::Place;
use super::{Divergence, Effect, MemoryWorld, decide};
use crate::event::IrreversibleStep;
use crate::history::History;
use crate::history::entry::Entry;
use crate::history::timeline::Timeline;
use crate::order::KeyNotice;
use crate::redo::{CodeHashes, Estimate, Redo, RedoTarget, successor_ids};
use crate::{
    Answer, Command, Fact, Fork, ForkError, ForkRequest, ROOT, Refusal, RequestKind, Run, Start,
    Status, StepId, Work,
};

/// A workflow may sleep in a loop without calling anything, so a trial ends after this many timers.
const MAX_WAKES: usize = 1000;

/// What a redo of one run would do.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RedoPreview {
    pub run_id: String,
    /// Where today's files would change the run. It is null if an agent or a state chose it.
    pub first_difference: Option<Divergence>,
    /// The work to be done again if each call answers as it did the last time.
    #[serde(flatten)]
    pub work: Estimate,
    /// How many of those calls go to each agent or inner step.
    pub agents: BTreeMap<String, u32>,
    /// The run's later work. Each call of it is made again only if its input changes.
    pub downstream: Estimate,
    /// The agents whose code has changed since a result that the redo keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code_changed: Vec<String>,
}

/// Why a run that a redo is meant for cannot have one.
#[derive(Debug, thiserror::Error)]
pub enum RedoError {
    #[error("the workflow that it started with is no longer stored")]
    NoDefinition,
    #[error("it is a redo for `{0}`, whose code has not changed since; to insist, use --from")]
    UpToDate(String),
    #[error("its input would now be rejected: {0}")]
    Rejected(Refusal),
    #[error(transparent)]
    Fork(#[from] ForkError),
}

/// A redo that is being decided in memory.
struct Trial<'a> {
    history: &'a History<'a>,
    plan: &'a Plan,
    run_id: String,
    run: Option<Run>,
    world: MemoryWorld,
    tasks: VecDeque<Task>,
    /// The source's steps whose results the redo may reuse.
    inherited: HashSet<StepId>,
    /// The source's timeline and each entry's children. Most trials with no call never need them.
    recorded: Option<(Timeline, Vec<Vec<usize>>)>,
    /// The source's steps that are made again, each with the number of its first event.
    repeated: BTreeMap<StepId, i64>,
    work: Estimate,
    agents: BTreeMap<String, u32>,
}

impl History<'_> {
    /// Makes the start of this run's redo.
    pub fn redo(
        &self,
        today: &Plan,
        target: &RedoTarget,
        job: &str,
        by: String,
    ) -> Result<Start, RedoError> {
        let Inheritance { fork, input, .. } = self.inheritance(today, target, job, by)?;
        Ok(start_of(today, fork, input))
    }

    /// Says what a redo of this run would do, or returns `None` if the target does not choose it.
    pub fn preview_redo(
        &self,
        today: &Plan,
        target: &RedoTarget,
        code: &CodeHashes,
    ) -> Result<Option<RedoPreview>, RedoError> {
        let mut first_difference = None;
        // What came before this event is as it was.
        let changes_at = match (&target.agent, &target.from) {
            (Some(_), _) => Some(0),
            (None, Some(from)) => {
                self.first_visit(from).filter(|_| today.root().states.contains_key(from))
            }
            (None, None) => {
                first_difference = self.replay(Some(today));
                first_difference.as_ref().map(|it| it.seq)
            }
        };
        let Some(changes_at) = changes_at else { return Ok(None) };
        let Inheritance { fork, input, inherited, has_called } =
            self.inheritance(today, target, "", String::new())?;
        if let Some(agent) = &target.agent {
            if !has_called {
                return Ok(None);
            }
            if self.own_redo().is_some_and(|it| it.agent == target.agent)
                && self.is_by_code(agent, code)
            {
                return Err(RedoError::UpToDate(agent.clone()));
            }
        }
        let mut trial = Trial {
            history: self,
            plan: today,
            run_id: successor_ids(self.run_id(), self.own_redo().is_some())
                .next()
                .unwrap_or_default(),
            run: None,
            world: MemoryWorld::starting_at(self.events.last().map_or(0, |it| it.at_ms)),
            tasks: VecDeque::new(),
            inherited,
            recorded: None,
            repeated: BTreeMap::new(),
            work: Estimate::default(),
            agents: BTreeMap::new(),
        };
        trial.send(Command::Start(start_of(today, fork, input))).map_err(RedoError::Rejected)?;
        trial.play();
        Ok(Some(RedoPreview {
            run_id: self.run_id().to_owned(),
            first_difference,
            downstream: trial.downstream(changes_at),
            code_changed: History::new(&trial.world.history, None).code_used().changed_in(code),
            work: trial.work,
            agents: trial.agents,
        }))
    }

    fn inheritance(
        &self,
        today: &Plan,
        target: &RedoTarget,
        job: &str,
        by: String,
    ) -> Result<Inheritance, RedoError> {
        let then = self.plan.ok_or(RedoError::NoDefinition)?;
        let started_at_ms = self.events.first().map_or(0, |first| first.at_ms);
        let redo = Redo {
            job: job.to_owned(),
            agent: target.agent.clone(),
            first_started_at_ms: self.own_redo().map_or(started_at_ms, |it| it.first_started_at_ms),
        };
        let request = ForkRequest { from: target.from.clone(), ..ForkRequest::default() };
        let reuse = Reuse { then, today, redo: Some(redo) };
        let mut inheritance = Fork::gather(self.events, reuse, &request, by)?;
        // A fork may have finished the work that this run did not come to.
        inheritance.fork.irreversible.extend(self.is_forked.then(IrreversibleStep::default));
        Ok(inheritance)
    }

    /// Returns what made this run a redo, which is recorded before its first state.
    fn own_redo(&self) -> Option<&Redo> {
        let mut opening =
            self.events.iter().take_while(|it| !matches!(it.fact, Fact::StateEntered { .. }));
        opening.find_map(|event| match &event.fact {
            Fact::RunForked { redo, .. } => redo.as_ref(),
            _ => None,
        })
    }

    fn first_visit(&self, wanted: &str) -> Option<i64> {
        let is_it = |fact: &Fact| matches!(fact, Fact::StateEntered { step: ROOT, state, .. } if state == wanted);
        self.events.iter().find(|event| is_it(&event.fact)).map(|event| event.seq)
    }

    /// Whether today's code of an agent is known to have made its results.
    fn is_by_code(&self, agent: &str, code: &CodeHashes) -> bool {
        let used = self.code_used();
        let hashes = used.0.get(agent).zip(code.get(agent));
        hashes.is_some_and(|(used, today)| used.iter().eq([today]))
    }
}

fn start_of(today: &Plan, fork: Fork, input: Json) -> Start {
    let start = Start::new(today.hash().to_owned(), input, format!("a redo of {}", fork.source));
    Start { fork: Some(fork.into()), ..start }
}

impl Trial<'_> {
    fn send(&mut self, command: Command) -> Result<(), Refusal> {
        let decision = decide(&self.run_id, &mut self.run, self.plan, command, &mut self.world)?;
        self.world.history.extend(decision.events);
        self.tasks.extend(decision.effects.into_iter().filter_map(|effect| match effect {
            Effect::Send(task) => Some(task),
            _ => None,
        }));
        Ok(())
    }

    /// Goes on until the run ends, or needs something that its source cannot give.
    fn play(&mut self) {
        let mut wakes = 0..MAX_WAKES;
        loop {
            let command = match self.tasks.pop_front() {
                Some(task) => self.answer(task),
                None => match self.next_command(&mut wakes) {
                    None => return,
                    command => command,
                },
            };
            if command.is_some_and(|command| self.send(command).is_err()) {
                return;
            }
        }
    }

    /// Gives the key, an approval or the next timer, if the run waits for one.
    fn next_command(&mut self, wakes: &mut impl Iterator) -> Option<Command> {
        let run = self.run.as_ref()?;
        if let Some(key) = run.key_id().filter(|_| run.awaits_key()) {
            let notice = KeyNotice::Granted { is_deferred: false };
            return Some(Command::FromKey { key: key.to_owned(), notice });
        }
        let approval = run.steps.values().find_map(|step| {
            let open =
                step.request.as_ref().filter(|it| it.details.kind == RequestKind::Approval)?;
            Some((open.id(), step.as_call()?))
        });
        if let Some((request, call)) = approval {
            self.work.approvals += u64::from(is_irreversible(self.plan, &call.agent));
            let request = Some(request);
            let by = String::new();
            return Some(Command::Resolve {
                request,
                answer: Answer::Approve,
                by,
                reason: None,
                groups: None,
            });
        }
        let only_sleeps = run.status() == Status::Running && !run.has_attempts_in_flight();
        let due_ms = run.next_due_ms().filter(|_| only_sleeps && wakes.next().is_some())?;
        self.world.now_ms = self.world.now_ms.max(due_ms);
        Some(Command::Wake)
    }

    /// Counts a call, and gives the result that the source had in its place.
    fn answer(&mut self, task: Task) -> Option<Command> {
        let run = self.run.as_ref()?;
        let address = Place::of(run, run.step_of_key(&task.attempt.key)?)?.address();
        let reuses_inner_steps = run.fork.as_ref().is_some_and(|fork| !fork.has_reached_from);
        let (timeline, children) = self.recorded.get_or_insert_with(|| timeline_of(self.history));
        let agent = task.attempt.agent.as_str();
        let entry = timeline.index_at(&address).filter(|index| {
            let entry = &timeline.entries[*index];
            entry.first_agent() == Some(agent) && !self.repeated.contains_key(&step_of(entry))
        });
        self.work.calls += 1;
        *self.agents.entry(agent.to_owned()).or_default() += 1;

        let output = timeline.entries[entry?].output().cloned();
        let mut made_again = Vec::from_iter(entry);
        while let Some(index) = made_again.pop() {
            let made = &timeline.entries[index];
            self.repeated.insert(step_of(made), made.opened_seq);
            let estimate = estimate_of(made, self.plan);
            if Some(index) == entry {
                self.work += Estimate { cost: estimate.cost, ..Estimate::default() };
            } else {
                self.work += estimate;
                *self.agents.entry(made.first_agent()?.to_owned()).or_default() += 1;
            }
            made_again.extend(children[index].iter().filter(|inner| {
                let inner = &timeline.entries[**inner];
                matches!(inner.work(), Some(Work::Inner { .. }))
                    && !(reuses_inner_steps && self.inherited.contains(&step_of(inner)))
            }));
        }
        Some(Command::Report(Report::new(task.attempt, Outcome::Result { output: output? })))
    }

    /// Sums the source's calls that come after the first new one, and were not made in the trial.
    fn downstream(&mut self, changes_at: i64) -> Estimate {
        let mut sum = Estimate::default();
        if self.work.calls == 0 && self.run.as_ref().is_some_and(Run::has_ended) {
            return sum;
        }
        let first = self.repeated.values().copied().min().unwrap_or(changes_at);
        let (timeline, _) = self.recorded.get_or_insert_with(|| timeline_of(self.history));
        let later = timeline.entries.iter().filter(|entry| {
            matches!(entry.work(), Some(Work::Call { .. } | Work::Inner { .. }))
                && !entry.is_superseded
                && entry.opened_seq >= first
                && !self.repeated.contains_key(&step_of(entry))
        });
        later.for_each(|entry| sum += estimate_of(entry, self.plan));
        sum
    }
}

fn timeline_of(history: &History) -> (Timeline, Vec<Vec<usize>>) {
    let timeline = Timeline::of(history.events);
    let children = timeline.children();
    (timeline, children)
}

fn step_of(entry: &Entry) -> StepId {
    entry.step.as_ref().map_or(ROOT, |(step, _)| *step)
}

fn is_irreversible(plan: &Plan, agent: &str) -> bool {
    plan.agents.get(agent).is_some_and(|it| it.contract.effect == SideEffect::Irreversible)
}

/// Measures one recorded call, without the steps inside it.
fn estimate_of(entry: &Entry, plan: &Plan) -> Estimate {
    let local = match entry.work() {
        Some(Work::Inner { asked }) => asked.local,
        _ => None,
    };
    let needs_approval =
        local.map_or_else(|| is_irreversible(plan, &entry.agent), |it| it.irreversible);
    let cost = entry.usage.map_or(0.0, |usage| usage.cost);
    Estimate { calls: 1, cost, approvals: needs_approval.into() }
}
