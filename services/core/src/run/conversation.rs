//! The state of an `agent` action, and how its events are recorded.
//!
//! Invariant: it holds what the model is shown and no more, so it is bounded by the context window
//! however many turns there have been. The rest is in the history.

use std::collections::{BTreeMap, VecDeque};

use belay_protocol::{Json, Millis, StepError, Usage, is_default};
use belay_spec::chat::{Attachment, End, Reply};
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use crate::event::{AgentInput, Allowance};
use crate::thread::Thread;
use crate::{Fact, StepId};

/// This is more than loop detection needs to see its longest cycle repeat.
const TURN_HASHES_KEPT: usize = 32;

/// An `agent` action in progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    #[serde(rename = "brief")]
    pub input: AgentInput,
    /// The event that opened the step, from which `recall` reads.
    pub opened_seq: i64,
    pub stage: Stage,
    /// The number of the latest turn. In a thread, it counts on from the earlier runs' turns.
    pub turn: u32,
    /// These turns are shown whole, oldest first. While the stage is `Acting`, the last is not over.
    pub recent: VecDeque<Turn>,
    /// Each earlier turn has a line here, as far back as there is room.
    pub summary: VecDeque<String>,
    /// What people said before the recent turns. It is never summarised.
    pub guidance: Vec<String>,
    /// The goal of the first recent turn, if a thread has had more than this step's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_goal: Option<Goal>,
    pub plan: Json,
    /// The turn in which the plan was last revised.
    pub plan_turn: u32,
    /// A plan stays in the first message until the next summary, even once it is revised.
    #[serde(default, skip_serializing_if = "is_default")]
    superseded_plan: Option<Json>,
    /// Whether anything has been cut or summarised.
    pub has_omissions: bool,
    /// Turns that did the same with the same result have the same hash.
    #[serde(rename = "signatures")]
    pub turn_hashes: VecDeque<String>,
    pub prompt_tokens_max: Option<u32>,
    /// The size of the last prompt that the server refused as too long.
    pub refused_bytes: Option<u32>,
    pub usage: Usage,
    /// What `usage` was when the budget was last renewed.
    pub usage_before: Usage,
    pub clock: Clock,
    /// This means nothing for an agent without a thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub thread_state: ThreadState,
}

/// Where an agent stands with its thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum ThreadState {
    #[default]
    Queued,
    /// It is queued behind a run that waits for a person or a signal.
    Blocked,
    Held,
    /// It belongs to a fork, which continues a copy of the conversation.
    Copied,
}

/// The part of a conversation that the next run of its thread continues.
#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    pub goal: Goal,
    pub guidance: Vec<String>,
    pub summary: VecDeque<String>,
    pub recent: VecDeque<Turn>,
    turn: u32,
    has_omissions: bool,
    prompt_tokens_max: Option<u32>,
}

/// Where an agent is in its loop.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    #[default]
    Ready,
    /// A model call is open.
    Thinking,
    /// The reply's calls are being made, and their steps are numbered from `first_step`.
    Acting {
        first_step: StepId,
    },
    /// The server has refused the prompt as too long.
    Overflowed,
    Failed(StepError),
}

/// A reply, and all that the model was told before its next one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub number: u32,
    pub reply: Reply,
    /// Each call in the reply has its state here.
    pub calls: Vec<CallState>,
    /// The files in the calls' results, by the index of the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attachments: BTreeMap<u32, Vec<Attachment>>,
    /// The inputs that people have changed and the model is yet to hear of, by the index of the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed_inputs: BTreeMap<u32, Json>,
    /// What Belay told the model afterwards.
    pub note: Option<String>,
    /// What people told the model afterwards.
    pub steering: Vec<String>,
    /// The goal with which the next run of the thread went on from here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_goal: Option<Goal>,
}

/// What a model is asked to do, and the files that come with that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Goal {
    pub text: String,
    pub attachments: Vec<Attachment>,
}

/// How far one tool call has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CallState {
    Asked,
    Running,
    Finished(Result<Json, StepError>),
    Observed { text: String, failed: bool, digest: String },
}

/// Names a tool call, to the model and as its step's branch. Both numbers count from 1.
pub(crate) fn call_label(turn: u32, index: usize) -> String {
    format!("{turn}.{}", index + 1)
}

/// Gives None for the branch of a model call, which is only its turn's number.
fn call_index(branch: &str) -> Option<usize> {
    branch.split_once('.')?.1.parse::<usize>().ok()?.checked_sub(1)
}

impl Goal {
    fn add(&mut self, steering: &str) {
        self.text += "\n\n";
        self.text += steering;
    }
}

impl Conversation {
    /// Gives the id of the thread in whose queue the step has a place.
    pub(crate) fn thread_id(&self) -> Option<String> {
        let name = self.input.thread.as_ref().filter(|_| self.thread_state != ThreadState::Copied);
        name.map(|name| Thread::id_of(name))
    }

    pub(super) fn new(input: &AgentInput, seq: i64, at_ms: Millis) -> Self {
        let mut new = Self { input: input.clone(), opened_seq: seq, ..Self::default() };
        new.renew(at_ms);
        new
    }

    pub fn allowance(&self) -> &Allowance {
        &self.input.allowance
    }

    /// Gives the goal that the first message states.
    pub fn opening_goal(&self) -> Goal {
        self.first_goal.clone().unwrap_or_else(|| self.own_goal())
    }

    fn own_goal(&self) -> Goal {
        let attachments = Vec::deserialize(self.input.attachments.value()).unwrap_or_default();
        Goal { text: self.input.goal.clone(), attachments }
    }

    /// Gives the plan that the first message states. Until the turn that made a plan is summarised,
    /// the model sees it in its own call.
    pub fn opening_plan(&self) -> Option<&Json> {
        let is_summarised = self.recent.front().is_none_or(|turn| turn.number > self.plan_turn);
        let current = Some(&self.plan).filter(|plan| is_summarised && !plan.is_null());
        current.or(self.superseded_plan.as_ref())
    }

    /// Tells whether it has a thread, and its turn there has yet to come.
    pub fn awaits_thread(&self) -> bool {
        self.input.thread.is_some()
            && matches!(self.thread_state, ThreadState::Queued | ThreadState::Blocked)
    }

    /// Gives what the next run of the thread continues.
    pub fn to_thread(&self) -> Json {
        let mut recent = self.recent.clone();
        // A short secret could be guessed from the hash of a result.
        for state in recent.iter_mut().flat_map(|turn| &mut turn.calls) {
            if let CallState::Observed { digest, .. } = state {
                digest.clear();
            }
        }
        Json::of(&Saved {
            goal: self.opening_goal(),
            guidance: self.guidance.clone(),
            summary: self.summary.clone(),
            recent,
            turn: self.turn,
            has_omissions: self.has_omissions,
            prompt_tokens_max: self.prompt_tokens_max,
        })
    }

    /// The step's own goal follows the saved turns, so that the prompt only grows.
    fn continue_from(&mut self, mut saved: Saved) {
        let mut goal = self.own_goal();
        if let Some(last) = saved.recent.back_mut() {
            let steering = std::mem::replace(&mut self.guidance, saved.guidance);
            steering.iter().for_each(|text| goal.add(text));
            last.next_goal = Some(goal);
            self.first_goal = Some(saved.goal);
        }
        self.summary = saved.summary;
        self.recent = saved.recent;
        self.turn = saved.turn;
        self.plan_turn = saved.turn;
        self.has_omissions = saved.has_omissions;
        self.prompt_tokens_max = saved.prompt_tokens_max;
    }

    fn renew(&mut self, at_ms: Millis) {
        self.usage_before = self.usage;
        self.clock.wind(self.allowance().time_ms, at_ms);
    }

    /// After a person's retry the agent goes on where it was, and loop detection starts afresh.
    pub(super) fn resume(&mut self) {
        self.turn_hashes.clear();
        self.stage = Stage::Ready;
        self.refused_bytes = None;
    }

    pub(super) fn child_opened(&mut self, branch: &str) -> Option<()> {
        match call_index(branch) {
            Some(index) => *self.call_mut(index)? = CallState::Running,
            None => {
                self.stage = Stage::Thinking;
                self.turn += 1;
            }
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
                    let number = self.turn;
                    self.recent.push_back(Turn { number, reply, calls, ..Turn::default() });
                    self.stage = Stage::Acting { first_step: next_step };
                }
            }
        }
        Some(())
    }

    pub(super) fn child_changed(&mut self, branch: &str, input: &Json) {
        if let Some((index, turn)) = call_index(branch).zip(self.recent.back_mut()) {
            turn.changed_inputs.insert(index as u32, input.clone());
        }
    }

    pub(super) fn is_of_this_turn(&self, step: StepId) -> bool {
        matches!(self.stage, Stage::Acting { first_step } if step >= first_step)
    }

    fn call_mut(&mut self, index: usize) -> Option<&mut CallState> {
        self.recent.back_mut()?.calls.get_mut(index)
    }

    /// Gives None for a fact that does not follow from the state, or is not about a conversation.
    pub(super) fn record(&mut self, fact: &Fact, at_ms: Millis) -> Option<()> {
        match fact.clone() {
            Fact::CallObserved { index, text, failed, cut, digest, .. } => {
                *self.call_mut(index as usize)? = CallState::Observed { text, failed, digest };
                self.recent.back_mut()?.changed_inputs.remove(&index);
                self.has_omissions |= cut;
            }
            Fact::AttachmentsObserved { index, attachments, .. } => {
                let attachments = Vec::deserialize(attachments.value()).ok()?;
                self.recent.back_mut()?.attachments.insert(index, attachments);
            }
            Fact::TurnEnded { signature, note, .. } => {
                self.recent.back_mut()?.note = note;
                self.stage = Stage::Ready;
                self.turn_hashes.push_back(signature);
                self.turn_hashes.drain(..self.turn_hashes.len().saturating_sub(TURN_HASHES_KEPT));
            }
            Fact::TurnsSummarised { lines, lines_dropped, .. } => {
                lines.into_iter().try_for_each(|line| self.summarise_oldest(line))?;
                self.summary.drain(..self.summary.len().min(lines_dropped as usize));
                self.has_omissions = true;
            }
            Fact::WindowNarrowed { bytes, .. } => {
                self.refused_bytes = Some(bytes);
                self.stage = Stage::Ready;
            }
            Fact::PlanRevised { plan, .. } => {
                // Stored format 1, whose replies have no raw form, dropped the old plan at once.
                if self.recent.back()?.reply.raw.reply().is_some() {
                    self.superseded_plan = self.opening_plan().cloned();
                }
                self.plan = plan;
                self.plan_turn = self.turn;
            }
            Fact::ThreadJoined { value, is_copy, .. } => {
                if let Some(saved) = Option::<Saved>::deserialize(value.value()).ok()? {
                    self.continue_from(saved);
                }
                self.thread_state = if is_copy { ThreadState::Copied } else { ThreadState::Held };
            }
            Fact::ThreadBlocked { .. } => self.thread_state = ThreadState::Blocked,
            Fact::DeadlinePassed { .. } => self.clock.has_run_out = true,
            Fact::AllowanceRenewed { .. } => self.renew(at_ms),
            _ => return None,
        }
        Some(())
    }

    /// Replaces the oldest recent turn by a line.
    pub fn summarise_oldest(&mut self, line: String) -> Option<()> {
        let turn = self.recent.pop_front()?;
        self.summary.push_back(line);
        self.superseded_plan = None;
        self.guidance.extend(turn.steering);
        // What people said about one goal ends with it.
        if turn.next_goal.is_some() {
            self.first_goal = turn.next_goal;
            self.guidance.clear();
        }
        Some(())
    }

    pub(super) fn steer(&mut self, value: &Json) {
        let text = value.value().as_str().unwrap_or(value.text()).to_owned();
        match self.recent.back_mut() {
            Some(Turn { next_goal: Some(goal), .. }) => goal.add(&text),
            Some(turn) => turn.steering.push(text),
            None => self.guidance.push(text),
        }
        self.turn_hashes.clear();
    }
}
