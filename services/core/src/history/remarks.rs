//! What an agent's model was told that is in no step: refusals, Belay's notes and people's steering.

use std::collections::HashMap;

use belay_protocol::text::shorten;
use schemars::JsonSchema;
use serde::Serialize;

use super::History;
use crate::run::CallState;
use crate::{Fact, Run, StepId};

const MAX_TEXT_BYTES: usize = 4096;

/// One thing that a model was told.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Remark {
    /// The turn that it followed, which is 0 before the first.
    pub turn: u32,
    pub kind: RemarkKind,
    /// The call that it answers, counting from 0.
    pub call: Option<u32>,
    /// Who steered.
    pub by: Option<String>,
    /// A long text is cut.
    pub text: String,
}

/// Why a model was told something.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RemarkKind {
    /// Belay did not make a call.
    Refusal,
    /// One of the loop's own tools answered a call.
    Answer,
    /// Belay commented on a turn.
    Note,
    /// A person sent the agent's `steer` signal.
    Steer,
}

impl History<'_> {
    /// Returns the masked remarks to each `agent` action, oldest first.
    pub(super) fn remarks(&self) -> HashMap<StepId, Vec<Remark>> {
        let mut remarks = HashMap::<_, Vec<_>>::new();
        let mut senders = HashMap::new();
        let mut run = None;
        for event in self.events {
            if let Fact::SignalReceived { name, value, by } = &event.fact {
                senders.insert((name.as_str(), event.at_ms, value.text()), by);
            }
            let found = run.as_ref().and_then(|run: &Run| {
                let (step, mut remark) = remark_in(run, &event.fact)?;
                if let Fact::SignalTaken { index, .. } = event.fact {
                    let signal = run.signals.get(index as usize)?;
                    let key = (signal.name.as_str(), signal.at_ms, signal.value.text());
                    remark.by = self.masked(senders.get(&key).map(|by| by.to_string()));
                    let value = self.masked(signal.value.clone());
                    remark.text = value.value().as_str().unwrap_or(value.text()).to_owned();
                }
                // The text is cut last, since half of a secret would not be found.
                remark.text = shorten(self.masked(remark.text), MAX_TEXT_BYTES);
                Some((step, remark))
            });
            if let Some((step, remark)) = found {
                remarks.entry(step).or_default().push(remark);
            }
            if Run::apply(&mut run, event).is_err() {
                break;
            }
        }
        remarks
    }
}

/// Reads a fact against the run as it stood before it. A steer's text is not in the fact.
fn remark_in(run: &Run, fact: &Fact) -> Option<(StepId, Remark)> {
    let (step, kind, call, text) = match fact {
        Fact::CallObserved { step, index, text, failed, .. } => {
            let kind = if *failed { RemarkKind::Refusal } else { RemarkKind::Answer };
            (step, kind, Some(*index), text.as_str())
        }
        Fact::TurnEnded { step, note, .. } => (step, RemarkKind::Note, None, note.as_deref()?),
        Fact::SignalTaken { step, .. } => (step, RemarkKind::Steer, None, ""),
        _ => return None,
    };
    let agent = run.steps.get(step)?.as_agent()?;
    let state = call.and_then(|index| agent.recent.back()?.calls.get(index as usize));
    let has_a_step = state.is_some_and(|state| *state != CallState::Asked);
    (!has_a_step)
        .then(|| (*step, Remark { turn: agent.turn, kind, call, by: None, text: text.to_owned() }))
}
