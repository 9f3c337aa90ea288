//! The state of an `agent` action, and how its events are recorded.
//!
//! Invariant: it holds what the model is shown and no more, so it is bounded by the context window
//! however many turns there have been. The rest is in the history.

use std::collections::VecDeque;

use belay_protocol::{Json, Millis, StepError, Usage};
use belay_spec::chat::{End, Reply};
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use crate::event::{AgentInput, Allowance};
use crate::{Fact, StepId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    #[serde(rename = "brief")]
    pub input: AgentInput,
    pub opened_seq: i64,
    pub stage: Stage,
    /// Model calls that this agent itself has started.
    pub turn: u32,
    /// Oldest first. While the stage is `Acting`, the last is not over.
    pub recent: VecDeque<Turn>,
    /// A line for each turn before those, as far back as there is room.
    pub summary: VecDeque<String>,
    /// What people have said before the recent turns. It is never summarised.
    pub guidance: Vec<String>,
    pub plan: Json,
    /// The turn in which the plan was last revised.
    pub plan_turn: u32,
    /// Whether the model has not been shown something whole.
    pub has_omissions: bool,
    /// Of the latest turns, to notice when they repeat.
    pub signatures: VecDeque<String>,
    pub prompt_tokens_max: Option<u32>,
    /// Of the last prompt that the server refused as too long.
    pub refused_bytes: Option<u32>,
    pub usage: Usage,
    /// `usage` when the present allowance began.
    pub usage_before: Usage,
    pub clock: Clock,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    #[default]
    Ready,
    Thinking,
    /// The tools' steps are numbered from `first_step`.
    Acting {
        first_step: StepId,
    },
    Overflowed,
    Failed(StepError),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub number: u32,
    pub reply: Reply,
    /// One for each call in the reply.
    pub calls: Vec<CallState>,
    /// Belay's word to the model afterwards.
    pub note: Option<String>,
    /// People's.
    pub steering: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CallState {
    Asked,
    Running,
    Finished(Result<Json, StepError>),
    Observed { text: String, failed: bool, digest: String },
}

/// Twice the longest cycle that counts as going in circles, and more.
const SIGNATURES_KEPT: usize = 32;

/// Names a tool call, to the model and as its step's branch. Both numbers count from 1.
pub(crate) fn call_label(turn: u32, index: usize) -> String {
    format!("{turn}.{}", index + 1)
}

/// None for the branch of a model call, which is its turn alone.
fn call_index(branch: &str) -> Option<usize> {
    branch.split_once('.')?.1.parse::<usize>().ok()?.checked_sub(1)
}

impl Conversation {
    pub(super) fn new(input: &AgentInput, seq: i64, at_ms: Millis) -> Self {
        let mut new = Self { input: input.clone(), opened_seq: seq, ..Self::default() };
        new.renew(at_ms);
        new
    }

    pub fn allowance(&self) -> &Allowance {
        &self.input.allowance
    }

    fn renew(&mut self, at_ms: Millis) {
        self.usage_before = self.usage;
        self.clock.wind(self.allowance().time_ms, at_ms);
    }

    /// It goes on where it was, and is given another chance to get out of its circles.
    pub(super) fn resume(&mut self) {
        self.signatures.clear();
        self.stage = Stage::Ready;
        self.refused_bytes = None;
    }

    pub(super) fn child_opened(&mut self, branch: &str) -> Option<()> {
        match call_index(branch) {
            Some(index) => *self.call_mut(index)? = CallState::Running,
            None => (self.stage, self.turn) = (Stage::Thinking, self.turn + 1),
        }
        Some(())
    }

    pub(super) fn child_finished(
        &mut self,
        branch: &str,
        outcome: Result<Json, StepError>,
        next_step: StepId,
    ) -> Option<()> {
        match (call_index(branch), outcome) {
            (Some(index), outcome) => *self.call_mut(index)? = CallState::Finished(outcome),
            (None, Err(error)) => self.stage = Stage::Failed(error),
            (None, Ok(output)) => {
                let reply = Reply::deserialize(output.value()).unwrap_or_default();
                self.prompt_tokens_max = reply.prompt_tokens_max.or(self.prompt_tokens_max);
                if reply.end == End::Overflow {
                    self.stage = Stage::Overflowed;
                } else {
                    let calls = vec![CallState::Asked; reply.calls.len()];
                    self.recent.push_back(Turn {
                        number: self.turn,
                        reply,
                        calls,
                        ..Turn::default()
                    });
                    self.stage = Stage::Acting { first_step: next_step };
                }
            }
        }
        Some(())
    }

    pub(super) fn is_of_this_turn(&self, step: StepId) -> bool {
        matches!(self.stage, Stage::Acting { first_step } if step >= first_step)
    }

    fn call_mut(&mut self, index: usize) -> Option<&mut CallState> {
        self.recent.back_mut()?.calls.get_mut(index)
    }

    /// None for a fact that does not follow, or is not about a conversation.
    pub(super) fn record(&mut self, fact: &Fact, at_ms: Millis) -> Option<()> {
        match fact.clone() {
            Fact::CallObserved { index, text, failed, cut, digest, .. } => {
                *self.call_mut(index as usize)? = CallState::Observed { text, failed, digest };
                self.has_omissions |= cut;
            }
            Fact::TurnEnded { signature, note, .. } => {
                self.recent.back_mut()?.note = note;
                self.stage = Stage::Ready;
                self.signatures.push_back(signature);
                self.signatures.drain(..self.signatures.len().saturating_sub(SIGNATURES_KEPT));
            }
            Fact::TurnsSummarised { lines, lines_dropped, .. } => {
                for line in lines {
                    self.guidance.extend(self.recent.pop_front()?.steering);
                    self.summary.push_back(line);
                }
                self.summary.drain(..self.summary.len().min(lines_dropped as usize));
                self.has_omissions = true;
            }
            Fact::WindowNarrowed { bytes, .. } => {
                (self.refused_bytes, self.stage) = (Some(bytes), Stage::Ready)
            }
            Fact::PlanRevised { plan, .. } => (self.plan, self.plan_turn) = (plan, self.turn),
            Fact::DeadlinePassed { .. } => self.clock.has_run_out = true,
            Fact::AllowanceRenewed { .. } => self.renew(at_ms),
            _ => return None,
        }
        Some(())
    }

    pub(super) fn steer(&mut self, value: &Json) {
        let text = value.value().as_str().unwrap_or(value.text()).to_owned();
        self.recent.back_mut().map_or(&mut self.guidance, |turn| &mut turn.steering).push(text);
        self.signatures.clear();
    }
}
