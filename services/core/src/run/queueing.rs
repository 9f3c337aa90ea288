//! What a run waits in a queue for: its key, its beginning, or room for its calls.

use belay_protocol::{Millis, is_default};
use belay_spec::SideEffect;
use serde::{Deserialize, Serialize};

use super::{CallProgress, Run, Step, StepId};
use crate::Fact;
use crate::order::{DEFAULT_PRIORITY, Hold, Lane, PRIORITIES, QueueCause};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Queueing {
    #[serde(skip_serializing_if = "is_default")]
    priority: Option<u32>,
    /// The id of its key.
    #[serde(skip_serializing_if = "is_default")]
    key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_key: bool,
    /// Why it has not begun, beside its key.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
    /// Whether any of its calls has ever been queued. Most runs need no search for one.
    #[serde(skip_serializing_if = "is_default")]
    pub has_queued_calls: bool,
}

impl Step {
    /// Returns the agent that the step's next attempt is queued for, and why.
    pub(crate) fn queued(&self) -> Option<(&str, Hold)> {
        let call = self.as_call().filter(|_| self.request.is_none())?;
        match call.progress {
            CallProgress::Queued(hold) => Some((&call.agent, hold)),
            _ => None,
        }
    }
}

impl Run {
    /// Returns the priority of its calls. A redo has the last, so that live work goes first.
    pub fn priority(&self) -> u32 {
        let default = if self.supersedes.is_some() { *PRIORITIES.end() } else { DEFAULT_PRIORITY };
        self.queueing.priority.unwrap_or(default)
    }

    /// Returns the id of the key that the run holds or waits for.
    pub fn key_id(&self) -> Option<&str> {
        self.queueing.key.as_deref()
    }

    /// Whether an earlier run with its key may not have ended.
    pub fn awaits_key(&self) -> bool {
        self.queueing.awaits_key
    }

    /// Whether the run has ended, or goes on only once someone acts.
    pub fn is_at_rest(&self) -> bool {
        self.status().is_at_rest(self.queue_cause())
    }

    /// Lists the queues that the run stands in.
    pub fn lanes(&self) -> Vec<Lane> {
        let mut lanes = match self.queueing {
            Queueing { awaits_key: true, .. } => vec![Lane::Key],
            Queueing { hold: Some(_), .. } => vec![Lane::Start],
            _ => Vec::new(),
        };
        for (_, agent, _) in self.queued_calls() {
            if !lanes.iter().any(|lane| matches!(lane, Lane::Agent(it) if it == agent)) {
                lanes.push(Lane::Agent(agent.to_owned()));
            }
        }
        lanes.retain(|_| !self.is_suspended());
        lanes
    }

    /// Lists the agent of each attempt in flight, and whether a known worker holds it. A call that
    /// another call has made is left out, since that one has its place already.
    pub fn calls_in_flight(&self) -> impl Iterator<Item = (&str, bool)> {
        self.steps.values().filter_map(|step| {
            let flight = step.flight().filter(|_| !self.is_inside_a_call(step))?;
            Some((step.as_call()?.agent.as_str(), flight.worker.is_some()))
        })
    }

    pub(crate) fn is_inside_a_call(&self, step: &Step) -> bool {
        step.parent.is_some_and(|parent| self.steps[&parent].as_call().is_some())
    }

    /// Lists the calls that are queued, oldest first.
    pub(crate) fn queued_calls(&self) -> impl Iterator<Item = (StepId, &str, Hold)> {
        let steps = self.steps.iter().take_while(|_| self.queueing.has_queued_calls);
        steps.filter_map(|(id, step)| step.queued().map(|(agent, hold)| (*id, agent, hold)))
    }

    /// Whether the run has not begun, and waits to be let in.
    pub(super) fn is_held(&self) -> bool {
        self.queueing.awaits_key || self.queueing.hold.is_some()
    }

    /// Says what makes the run `queued`, if nothing else in it moves.
    pub(super) fn queue_cause(&self) -> Option<QueueCause> {
        let cause = match self.queueing {
            Queueing { awaits_key: true, .. } => QueueCause::Key,
            Queueing { hold: Some(Hold::Paused), .. } => QueueCause::PausedWorkflow,
            _ if self.queued_calls().any(|(.., hold)| hold == Hold::Paused) => {
                QueueCause::PausedAgent
            }
            _ => return None,
        };
        self.open_requests().next().is_none().then_some(cause)
    }

    pub(super) fn record_queueing(&mut self, fact: &Fact, at_ms: Millis) -> Option<()> {
        match fact {
            Fact::PrioritySet { priority } => self.queueing.priority = Some(*priority),
            Fact::KeyRequested { key } => {
                self.queueing.key = Some(key.clone());
                self.queueing.awaits_key = true;
            }
            Fact::KeyGranted {} => self.queueing.awaits_key = false,
            Fact::RunQueued { hold } => self.queueing.hold = Some(*hold),
            Fact::CallQueued { step, hold, .. } => {
                self.call_mut(*step)?.progress = CallProgress::Queued(*hold);
                self.queueing.has_queued_calls = true;
                self.fork
                    .iter_mut()
                    .for_each(|fork| fork.note_attempt(*step, SideEffect::Repeatable));
                self.set_clocks(*step, at_ms);
            }
            _ => return None,
        }
        Some(())
    }
}
