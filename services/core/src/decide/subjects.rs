//! Records whose data a run holds: its own subject, and those of what it takes over from others.

use belay_protocol::Json;
use belay_spec::Plan;
use belay_spec::expr::Scope;

use super::{Decider, Effect};
use crate::erasure::{NO_SUBJECT_YET, Subjects, subject_hash};
use crate::thread::{Thread, ThreadCommand, TurnLink, is_turn};
use crate::{Command, Delivery, Fact, StepId};

/// Evaluates the subject of one of a plan's workflows, and returns its hash.
pub(super) fn hash_in(plan: &Plan, workflow: &str, input: &Json) -> Result<Option<String>, String> {
    let Some(subject) = &plan.workflows[workflow].subject else { return Ok(None) };
    let value = subject.text_unless_null(&Scope::of("", &[("input", input.clone())]));
    let value = value.map_err(|cause| format!("the input has no `subject`: {cause}"))?;
    Ok(value.as_deref().filter(|it| !it.is_empty()).map(subject_hash))
}

impl Decider<'_> {
    /// A run that may get a subject later is marked now, so that its first events can be erased too.
    pub(super) fn note_first_subject(&mut self, hash: Option<String>) {
        let may_get_one = || self.plan.workflows.values().any(|it| it.subject.is_some());
        let hash = hash.or_else(|| may_get_one().then(|| NO_SUBJECT_YET.to_owned()));
        self.note_subject(hash);
    }

    /// Records the subject of a child workflow. Its input has been checked, and may have none.
    pub(super) fn note_subject_of_child(&mut self, step: StepId) {
        let flow = self.run.flow_of(step).1;
        let hash = hash_in(self.plan, &flow.workflow, &flow.input).ok().flatten();
        // The threads of the children beside it hold other subjects' data.
        let around: Vec<_> = self.run.lineage(step).collect();
        self.add_subject(hash, |flow| around.contains(&flow));
    }

    pub(super) fn note_subject(&mut self, hash: Option<String>) {
        self.add_subject(hash, |_| true);
    }

    /// What the chosen workflows have told their threads turns out to be this subject's data too.
    fn add_subject(&mut self, hash: Option<String>, is_chosen: impl Fn(StepId) -> bool) {
        let Some(hash) = hash else { return };
        // A run that has the subject from one thread has yet to tell those that it had before.
        let since_ms = self.run.subjects.get(&hash).copied().unwrap_or(self.now_ms);
        let subjects = Subjects::from([(hash, since_ms)]);
        self.inherit_subjects(&subjects);
        for (thread, _) in self.run.threads.iter().filter(|(_, flow)| is_chosen(**flow)) {
            let run_id = self.run.id.clone();
            let mut turns = self.run.first_turns.clone();
            turns.retain(|conversation, _| Thread::id_with(conversation) == thread);
            let subjects = subjects.clone();
            let command = Command::Thread(ThreadCommand::AddSubjects { run_id, subjects, turns });
            self.decision.effects.push(Effect::Deliver(Delivery { to: thread.clone(), command }));
        }
    }

    pub(super) fn inherit_subjects(&mut self, subjects: &Subjects) {
        // No erasure can reach a conversation in which no run has a subject, or may get one.
        if self.run.subjects.is_empty() && subjects.keys().all(|it| is_turn(it)) {
            return;
        }
        let before = self.run.subjects.clone();
        for (hash, since_ms) in subjects {
            if self.run.subjects.get(hash).is_none_or(|known| since_ms < known) {
                self.record(Fact::SubjectAdded { hash: hash.clone(), since_ms: *since_ms });
            }
        }
        let links = TurnLink::into_run(&self.run.id, &before, &self.run.subjects);
        self.decision.effects.extend(links.into_iter().map(Effect::Link));
    }
}
