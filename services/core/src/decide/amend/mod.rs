//! Changing a live run's input, like an incremental build.
//!
//! The history is replayed, and each expression evaluated again with the new input. If none gives
//! another value, the run carries on as it is. Otherwise what was started from the first step that
//! differs is stopped and undone, and the run decides that state again, keeping what still holds.

mod difference;
mod rewind;

use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_spec::plan::ActionKind;

use super::place::Place;
use super::{Decider, checked_input, within_limits};
use crate::event::PendingOutcome;
use crate::history::HistoryError;
use crate::run::{CallStep, ROOT};
use crate::{Fact, Refusal, Run, Status, StepId};
use difference::DifferenceSearch;
use rewind::RewindBuilder;

impl Decider<'_> {
    pub(super) fn amend(&mut self, patch: &Json, by: String) -> Result<(), Refusal> {
        self.require_live("amend it")?;
        self.amend_to(self.patched_input(patch).map_err(Refusal::NotAllowed)?, by)
    }

    pub(super) fn amend_to(&mut self, input: Json, by: String) -> Result<(), Refusal> {
        self.require_live("amend it")?;
        let input = checked_input(self.plan, &self.run.workflow, input, self.world)
            .map_err(|error| Refusal::NotAllowed(error.message))?;
        if input == self.run.flow_of(ROOT).1.input {
            return Ok(());
        }
        self.check_amendment(&input).map_err(Refusal::NotAllowed)?;
        let subject = super::subjects::hash_in(self.plan, &self.run.workflow, &input);
        let subject = subject.map_err(Refusal::NotAllowed)?;
        let rewind = self.review(&input).map_err(Refusal::NotAllowed)?;
        if let Some((fact, _)) = &rewind {
            let fits = within_limits("what the run would keep", &Json::of(fact), self.world);
            fits.map_err(|error| Refusal::NotAllowed(error.message))?;
        }

        self.emit(ROOT, Fact::InputAmended { input, by });
        if let Some((rewound, undo_from)) = rewind {
            let then = PendingOutcome { undo_from, ..PendingOutcome::new(Status::Running) };
            self.emit(ROOT, Fact::UnwindStarted { step: ROOT, then });
            self.emit(ROOT, rewound);
        }
        self.note_subject(subject);
        Ok(())
    }

    /// Returns the event that rewinds the run and the first step to undo, if anything differs.
    fn review(&mut self, input: &Json) -> Result<Option<(Fact, StepId)>, String> {
        let unreadable = || HistoryError::Unreadable.to_string();
        // Until the run reaches the reusable side effects again, its steps cannot be compared.
        if self.run.reusable.values().any(|reusable| reusable.has_effect) {
            return Err(
                "the last amendment is still undoing steps; try again once it has".to_owned()
            );
        }
        let history = self.world.history(&self.run.id, 1, usize::MAX);
        let mut past = history.first().and_then(Run::begin).ok_or_else(unreadable)?;
        let mut search = DifferenceSearch::new(self.plan, input.clone());
        let mut builder = RewindBuilder::default();
        for event in &history[1..] {
            search.observe(&past, event);
            builder.observe(self.plan, &past, event);
            past.apply_next(event).ok_or_else(unreadable)?;
        }
        search.finish(&past).map(|difference| builder.build(difference)).transpose()
    }

    fn patched_input(&self, patch: &Json) -> Result<Json, String> {
        if !patch.value().is_object() {
            return Err("the patch must be an object, such as {\"field\": value}".to_owned());
        }
        let current = &self.run.flow_of(ROOT).1.input;
        self.plan.check_patch(current, patch).map_err(|error| error.to_string())?;
        let mut patched = current.value().clone();
        json_patch::merge(&mut patched, patch.value());
        if patched.get("id") != current.value().get("id") {
            return Err("a run's `id` cannot be amended; leave it out of the patch".to_owned());
        }
        Ok(patched.into())
    }
}

pub(super) fn result_address(place: Place, agent: &str, input: &Json) -> String {
    digest(&["result", &place.address(), agent, &input.digest()])
}

pub(super) fn approval_address(place: Place, call: &CallStep) -> String {
    digest(&["approval", &place.address(), call.name(), &call.as_proposed().digest()])
}

pub(super) fn deadline_address(place: Place, action: &ActionKind) -> Option<String> {
    let (ActionKind::Sleep { duration: span } | ActionKind::Wait { timeout: span, .. }) = action
    else {
        return None;
    };
    Some(digest(&["deadline", &place.address(), &span.render(&place.scope()).ok()?.to_string()]))
}
