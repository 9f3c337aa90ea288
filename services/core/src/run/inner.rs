//! The state of inner steps: the children that a call opens while it runs.
//!
//! An inner step is a call step. One that invokes a contract is like any other. A local one has its
//! parent's agent, and its attempts run inside the parent's.
//!
//! Invariant: a finished step leaves only a pointer to its event, so a call's state does not grow
//! with the size of its results.

use std::collections::{BTreeMap, BTreeSet};

use belay_protocol::inner::{
    InnerStep, LocalStep, Pace, Timing, ids_around, ids_inside, is_nested,
};
use belay_protocol::json::digest;
use belay_protocol::{Code, Json, Millis, ModelUsage, StepError, Usage, is_default};
use belay_spec::SideEffect;
use serde::{Deserialize, Serialize};

use super::{CallStep, Run, Step, StepId, StepKind};

/// What a call knows of the inner steps of all its attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InnerRecord {
    /// How many steps the call has opened.
    pub opened: u32,
    /// The steps that have finished, by the agent's id for each.
    pub finished: BTreeMap<String, FinishedStep>,
    /// The contracts that the call has invoked.
    pub invoked: BTreeSet<String>,
    /// Whether a step with a side effect has succeeded, at any depth.
    pub has_effect: bool,
    /// What the steps have spent since the call began, or since a person renewed its budget.
    pub usage: Usage,
    /// When a step last opened or finished.
    pub moved_at_ms: Millis,
    /// The latest attempt of the call that has gone past all the recorded steps, and opened another.
    pub opened_in: u32,
    /// The failed steps that a person's retry has forgotten, until they or a new step beside them open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retried: BTreeSet<String>,
}

/// An inner step that has its outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FinishedStep {
    pub name: String,
    /// A hash of what was asked.
    pub fingerprint: String,
    pub timing: Timing,
    /// The number of the event that holds the outcome.
    pub seq: i64,
    /// The attempt of the call in which it finished.
    pub attempt: u32,
    /// Whether later attempts wait for it as long as that one did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_paced: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_effect: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_code: Option<i64>,
    /// Whether it failed while a step beside it was open, so that later ones may be that branch's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_failed_beside: bool,
}

/// What makes a call step an inner step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InnerLink {
    pub id: String,
    pub name: String,
    pub local: Option<LocalStep>,
    pub traceparent: Option<String>,
    pub timing: Timing,
    /// Whether the parent's attempt in flight has asked for the step.
    pub is_asked: bool,
    pub asked_at_ms: Millis,
}

impl InnerLink {
    /// Returns the timing, if the attempt in flight has waited for the step until this time.
    fn timing_until(&self, at_ms: Millis) -> Timing {
        let waited_ms = if self.is_asked { at_ms - self.asked_at_ms } else { 0 };
        Timing { open_for_ms: self.timing.open_for_ms.max(waited_ms), ..self.timing }
    }
}

/// Hashes what a step asks for, so that a later attempt can be compared with it.
pub(crate) fn fingerprint(name: &str, is_local: bool, input: &Json) -> String {
    digest(&[name, if is_local { "local" } else { "invoke" }, &input.digest()])
}

impl CallStep {
    pub(super) fn of_inner_step(asked: &InnerStep, opened_seq: i64, asked_at_ms: Millis) -> Self {
        let timing = Timing { opened_seq, ..Timing::default() };
        let InnerStep { id, name, local, traceparent, .. } = asked.clone();
        let link = InnerLink { id, name, local, traceparent, timing, is_asked: true, asked_at_ms };
        Self { link: Some(Box::new(link)), ..Self::new(&asked.name, &asked.input) }
    }

    /// Returns the options of a step that runs in the process of its parent.
    pub fn local(&self) -> Option<LocalStep> {
        self.link.as_ref()?.local
    }

    /// Returns the side effect that a local step declares.
    pub fn local_effect(&self) -> Option<SideEffect> {
        let is_irreversible = self.local()?.irreversible;
        Some(if is_irreversible { SideEffect::Irreversible } else { SideEffect::Repeatable })
    }

    /// Returns what users know the call by: a local step's name, or else the current agent.
    pub fn name(&self) -> &String {
        self.link.as_ref().filter(|link| link.local.is_some()).map_or(&self.agent, |it| &it.name)
    }

    /// Returns the name that the call's result is filed under, for an amendment or a fork.
    pub fn first_name(&self) -> &String {
        self.link.as_ref().map_or(&self.first_agent, |link| &link.name)
    }

    /// Whether this is a local step that cannot move until its parent asks for it again.
    pub fn is_idle(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.local.is_some() && !link.is_asked)
    }

    /// Whether an inner step of this call has had a side effect, which another agent would repeat.
    pub fn has_inner_effect(&self) -> bool {
        self.inner.as_ref().is_some_and(|record| record.has_effect)
    }

    /// Forgets the step whose error the call failed with, so that a retry makes it again. Where steps
    /// come in turn, a later one has answered that error, and so the error must stay.
    pub(super) fn forget_last_failure(&mut self) {
        let (Some(record), Some(error)) = (&mut self.inner, &self.previous_error) else { return };
        let latest = |has_it: bool| {
            let steps = record.finished.values();
            let chosen = steps.filter(|step| (step.error_code == Some(error.code)) == has_it);
            chosen.map(|step| step.seq).max()
        };
        // The steps around the one that failed have failed with it.
        let last_other = latest(false);
        if latest(true) > last_other {
            let failed = record.finished.extract_if(.., |_, step| Some(step.seq) > last_other);
            record.retried.extend(failed.map(|(id, _)| id));
        } else {
            record.forget_latest_with(error.code);
        }
    }
}

impl InnerRecord {
    pub fn pace_of(&self, step: &FinishedStep) -> Pace {
        match step.is_paced {
            true => Pace::Kept,
            false if step.attempt >= self.opened_in => Pace::Hurried,
            false => Pace::Quick,
        }
    }

    /// Returns whether the step is new, and not known to be on the first path.
    fn note_opening(&mut self, id: &str, attempt: u32) -> bool {
        if self.retried.remove(id) || self.finished.range(ids_inside(id)).next().is_some() {
            return false;
        }
        // The path has changed, so the new step may have taken the place of a retried one.
        match ids_around(id).next() {
            Some(outer) => self.retried.retain(|other| !is_nested(other, outer)),
            None => {
                self.retried.clear();
                self.opened_in = attempt;
            }
        }
        true
    }

    /// Has later attempts wait for the steps that a hasty one has hurried through.
    pub(super) fn keep_pace(&mut self) {
        self.finished.values_mut().for_each(|it| it.is_paced |= it.attempt >= self.opened_in);
    }

    /// Forgets the latest step with this error if it failed beside others, and the steps inside it
    /// that the error came from.
    fn forget_latest_with(&mut self, code: i64) {
        let mut prefix = String::new();
        loop {
            let inside = self.finished.iter().filter(|(id, _)| id.starts_with(&prefix));
            let failed = inside.filter(|(_, step)| step.error_code == Some(code));
            let latest = failed.max_by_key(|(_, step)| step.seq);
            let latest = latest.filter(|(_, step)| step.has_failed_beside || !prefix.is_empty());
            let Some(id) = latest.map(|(id, _)| id.clone()) else { return };
            self.finished.remove(&id);
            prefix = format!("{id}/");
            self.retried.insert(id);
        }
    }
}

impl Step {
    /// Whether the step runs in the process of its parent.
    pub(crate) fn is_local(&self) -> bool {
        self.as_call().is_some_and(|call| call.local().is_some())
    }

    pub(crate) fn link(&self) -> Option<&InnerLink> {
        self.as_call()?.link.as_deref()
    }
}

impl Run {
    /// Returns the open inner steps of a call.
    pub(crate) fn inner_steps(&self, call: StepId) -> impl Iterator<Item = (StepId, &CallStep)> {
        let later = self.steps.range(call + 1..).filter(move |(_, it)| it.parent == Some(call));
        later.filter_map(|(id, step)| Some((*id, step.as_call().filter(|it| it.link.is_some())?)))
    }

    /// Notes in the parent that an inner step opens, and gives a local one its parent's agent.
    pub(super) fn open_inner(&mut self, step: &mut Step) -> Option<()> {
        let parent = self.call_mut(step.parent?)?;
        let StepKind::Call(call) = &mut step.kind else { return None };
        let attempt = parent.attempt();
        let record = parent.inner.get_or_insert_default();
        let is_new = record.note_opening(&call.link.as_ref()?.id, attempt);
        // A person's retry of this error lets the held steps start, but none of a later attempt.
        parent.previous_error.take_if(|error| is_new && error.is(Code::Diverged));
        record.opened += 1;
        record.moved_at_ms = call.link.as_ref()?.asked_at_ms;
        if call.link.as_ref()?.local.is_some() {
            call.agent.clone_from(&parent.agent);
            call.first_agent.clone_from(&parent.agent);
        } else {
            record.invoked.insert(call.agent.clone());
        }
        Some(())
    }

    /// Files the outcome of an inner step. That happens even while the call is being stopped, since
    /// a person may still have it try again.
    pub(super) fn finish_inner(
        &mut self,
        step: &Step,
        outcome: &Result<Json, StepError>,
        at_ms: Millis,
    ) -> Option<()> {
        let call = step.as_call()?;
        let link = call.link.as_ref()?;
        let has_own_effect = outcome.is_ok() && call.effect != SideEffect::Repeatable;
        let has_effect = has_own_effect || call.has_inner_effect();
        let is_beside = |other: &CallStep| other.link.iter().any(|it| !is_nested(&link.id, &it.id));
        let has_failed_beside =
            outcome.is_err() && self.inner_steps(step.parent?).any(|(_, other)| is_beside(other));
        let finished = FinishedStep {
            name: link.name.clone(),
            fingerprint: fingerprint(&link.name, link.local.is_some(), call.as_proposed()),
            timing: Timing { ended_at_ms: Some(at_ms), ..link.timing_until(at_ms) },
            seq: self.seq + 1,
            attempt: self.steps.get(&step.parent?)?.as_call()?.attempt(),
            is_paced: false,
            has_effect,
            error_code: outcome.as_ref().err().map(|error| error.code),
            has_failed_beside,
        };
        let parent = self.call_mut(step.parent?)?;
        // A call that makes progress is not what takes its workers down.
        parent.worker_losses = 0;
        parent.worker_crashes = 0;
        let record = parent.inner.as_mut()?;
        record.has_effect |= has_effect;
        record.moved_at_ms = at_ms;
        record.finished.insert(link.id.clone(), finished);
        Some(())
    }

    /// Notes that an attempt is over, so that its local steps wait to be asked for again.
    pub(super) fn release_inner_steps(&mut self, call: StepId) {
        let open: Vec<_> = self.inner_steps(call).map(|(id, _)| id).collect();
        for step in open {
            self.release_inner_step(step);
        }
    }

    /// An attempt's end may be recorded long after a crash, so the time counts only until a step moved.
    pub(super) fn release_inner_step(&mut self, step: StepId) -> Option<()> {
        let call = self.steps.get(&step)?.parent?;
        let moved_at_ms = self.call_mut(call)?.inner.as_ref()?.moved_at_ms;
        let link = self.call_mut(step)?.link.as_mut()?;
        link.timing = link.timing_until(moved_at_ms);
        link.is_asked = false;
        Some(())
    }

    pub(super) fn resume_inner_step(&mut self, step: StepId, at_ms: Millis) -> Option<()> {
        let link = self.call_mut(step)?.link.as_mut()?;
        link.is_asked = true;
        link.asked_at_ms = at_ms;
        Some(())
    }

    /// Charges a model call to each call around it.
    pub(super) fn charge_calls_around(&mut self, step: StepId, spend: &ModelUsage) {
        for id in self.lineage(step).skip(1).collect::<Vec<_>>() {
            if let Some(record) = self.call_mut(id).and_then(|call| call.inner.as_mut()) {
                record.usage.steps += 1;
                record.usage.add_tokens(spend);
            }
        }
    }
}
