//! Decides whether a new inner step may still start, after it was held back behind the recorded ones.
//!
//! A timeout around a held step can pass only because of the hold, and most callers cannot say that
//! they have stopped waiting. So a long hold must be judged by what the agent did meanwhile.

use std::time::Duration;

use belay_protocol::inner::InnerStep;
use belay_protocol::{Code, StepError};
use tokio::time::Instant;

/// A shorter hold is no worse than a slow commit, which any timeout around a step must allow for.
const LONG_FROM: Duration = Duration::from_millis(250);
const ADVICE: &str = "if a timeout led from one to the other, give the call's output, and otherwise \
                      retry, which lets the held steps start";

/// What is known against a new step.
pub(super) struct Hold {
    since: Instant,
    /// Whether a hasty attempt asked for it ahead of the record, so that a timeout may first have prevented it.
    may_be_stray: bool,
    /// A step that may have a side effect, and that the agent may have asked for in this one's place.
    fallback: Option<String>,
}

/// Why a held step does not start, though every recorded step has been asked for.
pub(super) enum Objection {
    /// A paced attempt will show whether the step is on the first path.
    Stray,
    Fallback(StepError),
}

impl Hold {
    /// A step inside one that was held takes over its fallback.
    pub fn new(since: Instant, may_be_stray: bool, around: Option<&Self>) -> Self {
        Self { since, may_be_stray, fallback: around.and_then(|it| it.fallback.clone()) }
    }

    /// Notes that the agent asks for another step, which may have a side effect.
    pub fn note_other(&mut self, name: &str, now: Instant) {
        if now >= self.since + LONG_FROM {
            self.fallback.get_or_insert_with(|| name.to_owned());
        }
    }

    /// Returns why the step may not start. A person's retry may have overruled a fallback.
    pub fn objection(&self, asked: &InnerStep, is_overruled: bool) -> Option<Objection> {
        if self.may_be_stray {
            return Some(Objection::Stray);
        }
        let fallback =
            self.fallback.as_ref().filter(|_| may_have_effect(asked) && !is_overruled)?;
        let name = &asked.name;
        Some(Objection::Fallback(Code::Diverged.error(format!(
            "`{name}` was held back behind the recorded steps, and meanwhile the agent asked for \
             `{fallback}`, so `{name}` has not started; {ADVICE}"
        ))))
    }
}

/// Whether this is the error of an [`Objection::Fallback`], which only a person can retry.
pub(super) fn is_objection(error: &StepError) -> bool {
    error.is(Code::Diverged) && error.message.ends_with(ADVICE)
}

/// Only the orchestrator knows the effect of a contract that is invoked.
pub(super) fn may_have_effect(asked: &InnerStep) -> bool {
    asked.local.is_none_or(|local| local.irreversible)
}
